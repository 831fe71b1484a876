"""ResNet-50 in fp16, with random weights.

resnet50.py plain      1,000 frames at batch 1; prints its pid and its GPU memory
resnet50.py profiled   the same under torch.profiler; prints each kernel's name and count
resnet50.py batches    a 30 Hz camera loop, then ever larger batches, with NVTX ranges
resnet50.py paced BATCH FRAMES [STALLED]
                       each frame in an NVTX range; the frame STALLED, counted from 1, sleeps for 20 ms after layer2
"""

import collections
import json
import os
import sys
import time

import torch
import torchvision

FRAMES = 1000


def load() -> torch.nn.Module:
    return torchvision.models.resnet50().eval().half()


def infer(model: torch.nn.Module, images: torch.Tensor) -> None:
    with torch.inference_mode():
        model(images.cuda()).cpu()


def batch(size: int) -> torch.Tensor:
    return torch.rand(size, 3, 224, 224).half().pin_memory()


def frames() -> None:
    model, image = load().cuda(), batch(1)
    for _ in range(FRAMES):
        infer(model, image)


def plain() -> None:
    frames()
    print(json.dumps({"pid": os.getpid(), "reserved_bytes": torch.cuda.memory_reserved()}))


def profiled() -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        frames()
    events = profiler.profiler.kineto_results.events()
    names = (event.name() for event in events if event.device_type() == torch.autograd.DeviceType.CUDA)
    print(json.dumps(collections.Counter(name for name in names if not name.startswith(("Memcpy ", "Memset ")))))


def mark(module: torch.nn.Module, name: str) -> None:
    # A hook that returns anything replaces the module's input or output.
    def push(*_: object) -> None:
        torch.cuda.nvtx.range_push(name)

    def pop(*_: object) -> None:
        torch.cuda.nvtx.range_pop()

    module.register_forward_pre_hook(push)
    module.register_forward_hook(pop)


def batches() -> None:
    model = load()
    print("ready to be recorded", flush=True)
    time.sleep(0.7)
    model.cuda()
    for name in ["layer1", "layer2", "layer3", "layer4"]:
        mark(model.get_submodule(name), name)
    for size, period_s, length_s in [(1, 1 / 30, 6), (32, 1 / 30, 4), (128, 0, 3), (256, 0, 3), (1, 1 / 30, 4)]:
        images = batch(size)
        torch.cuda.empty_cache()
        end_s = time.monotonic() + length_s
        while (started_s := time.monotonic()) < end_s:
            with torch.cuda.nvtx.range(f"frame, batch {size}"):
                infer(model, images)
            time.sleep(max(0, started_s + period_s - time.monotonic()))


def paced(size: int, count: int, stalled: int = 0) -> None:
    model, images = load().cuda(), batch(size)
    for number in range(1, count + 1):
        hook = model.layer2.register_forward_hook(lambda *_: time.sleep(0.02)) if number == stalled else None
        with torch.cuda.nvtx.range("frame"):
            infer(model, images)
        if hook:
            hook.remove()
    print(json.dumps({"pid": os.getpid()}))


if __name__ == "__main__":
    {"plain": plain, "profiled": profiled, "batches": batches, "paced": paced}[sys.argv[1]](*map(int, sys.argv[2:]))
