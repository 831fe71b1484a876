"""A camera with a slow function, its healthy twin, and one that loses the GPU. Usage: apps.py NAME"""

import json
import os
import sys
import time
from collections.abc import Callable

import torch
import torchvision


def camera(step: Callable[[int], object], hz: float, frames: int) -> None:
    """Runs on a fixed beat after one frame that warms up, and skips the beats that it misses."""
    step(0)
    start_s = time.perf_counter()
    for index in range(frames):
        step(index)
        time.sleep(1 / hz - (time.perf_counter() - start_s) % (1 / hz))


def flush_detections() -> None:
    end_s = time.perf_counter() + 0.04
    while time.perf_counter() < end_s:
        json.dumps([{"box": [1.5] * 4}] * 50)


def hiccup() -> None:
    model, image = torchvision.models.resnet18().cuda().half().eval(), torch.randn(1, 3, 224, 224).half()

    def step(index: int) -> None:
        result = model(image.cuda())
        if index % 100 == 50:
            flush_detections()
        result.cpu()

    camera(step, 60, 400)


def steady() -> None:
    model, image = torchvision.models.resnet18().cuda().half().eval(), torch.randn(1, 3, 224, 224).half()
    camera(lambda _: model(image.cuda()).cpu(), 30, 30 * int(os.environ.get("SECONDS_TO_RUN", "30")))


def victim() -> None:
    matrix = torch.randn(4096, 4096, device="cuda").half()
    camera(lambda _: [(matrix @ matrix).relu() for _ in range(12)][-1][0, 0].item(), 40, 480)


def bully() -> None:
    """Takes the GPU for 2 s. Start it without the probe."""
    matrix = torch.randn(8192, 8192, device="cuda")
    (matrix @ matrix)[0, 0].item()
    time.sleep(5)
    end_s = time.time() + 2
    while time.time() < end_s:
        (matrix @ matrix)[0, 0].item()
    time.sleep(6)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    {"hiccup": hiccup, "steady": steady, "victim": victim, "bully": bully}[sys.argv[1]]()
    print(json.dumps({"pid": os.getpid()}))
