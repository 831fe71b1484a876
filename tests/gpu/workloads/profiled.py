"""Programs that do the same work under tegralens and under torch.profiler. Usage: profiled.py NAME [TRACE.json]

With a file name, the whole program runs under torch.profiler. FRAMES sets the length, and STACKS=1 adds Python's calls.
"""

import contextlib
import json
import os
import sys
import time
from collections.abc import Iterator

import torch
import torchvision
from apps import camera
from torch.profiler import ProfilerActivity, profile, record_function

FRAMES = int(os.environ.get("FRAMES", "120"))


@contextlib.contextmanager
def named(name: str) -> Iterator[None]:
    """A range that both tools see."""
    with torch.cuda.nvtx.range(name), record_function(name):
        yield


def small_model() -> torch.nn.Sequential:
    layers = [torch.nn.Conv2d(3, 16, 3), torch.nn.ReLU(), torch.nn.AdaptiveAvgPool2d(4), torch.nn.Flatten()]
    return torch.nn.Sequential(*layers, torch.nn.Linear(256, 10)).cuda()


def detector(slow_frame: int | None = None) -> None:
    """Runs at 30 Hz, with two layers in each frame."""
    model, image = small_model().eval(), torch.randn(1, 3, 224, 224)

    @torch.no_grad()
    def step(index: int) -> None:
        with named("backbone"):
            features = model[:3](image.cuda())
        if index == slow_frame:
            time.sleep(0.08)
        with named("head"):
            model[3:](features).cpu()

    camera(step, 30, FRAMES)


def resnet() -> None:
    """Runs at 30 Hz, without any range."""
    model, image = torchvision.models.resnet18().cuda().half().eval(), torch.randn(1, 3, 224, 224).half()
    with torch.no_grad():
        camera(lambda _: model(image.cuda()).cpu(), 30, FRAMES)


def training() -> None:
    """Runs free. The backward pass is launched by another thread."""
    model = torchvision.models.resnet18(num_classes=10).cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    images, labels = torch.randn(16, 3, 64, 64), torch.randint(10, (16,), device="cuda")
    for _ in range(FRAMES):
        with named("forward"):
            loss = torch.nn.functional.cross_entropy(model(images.cuda()), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()


@torch.no_grad()
def graphed() -> None:
    """Launches one graph at 30 Hz."""
    model, image, graph = small_model().eval(), torch.randn(1, 3, 224, 224, device="cuda"), torch.cuda.CUDAGraph()
    model(image)
    with torch.cuda.graph(graph):
        result = model(image)
    camera(lambda _: (graph.replay(), result.cpu()), 30, FRAMES)


PROGRAMS = {
    "detector": detector,
    "stalled": lambda: detector(FRAMES // 2),
    "resnet": resnet,
    "training": training,
    "graphed": graphed,
}

if __name__ == "__main__":
    if len(sys.argv) > 2:
        has_stacks = "STACKS" in os.environ
        with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA], with_stack=has_stacks) as profiler:
            PROGRAMS[sys.argv[1]]()
        profiler.export_chrome_trace(sys.argv[2])
    else:
        PROGRAMS[sys.argv[1]]()
    print(json.dumps({"pid": os.getpid()}))
