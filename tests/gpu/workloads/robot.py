"""What `tegralens demo` shows: two cameras whose models have random weights, and a rival for the GPU.

robot.py perception FILE a front camera at 30 Hz that saves a snapshot now and then, and a rear one at 10 Hz
robot.py map_update FILE takes the GPU for 3 s; start it without the probe

Each prints a line once it has loaded, and goes on when the file that follows its name exists.
"""

import ctypes
import os
import random
import sys
import threading
import time
import zlib
from collections.abc import Callable

import torch
import torchvision

LENGTH_S = 24
PR_SET_NAME = 15
PIXELS = bytes(random.Random(1).choices(range(64), k=2_400_000))


def name_thread(name: str) -> None:
    ctypes.CDLL(None).prctl(PR_SET_NAME, name.encode())


def wait_for_start() -> None:
    print("ready", flush=True)
    while not os.path.exists(sys.argv[2]):
        time.sleep(0.02)


def detector(model: torch.nn.Module, width: int, height: int) -> Callable[[], None]:
    """Captures a ResNet in a CUDA graph, with an NVTX range around each stage. Returns what runs one frame."""
    model = model.cuda().half().eval()
    image = torch.rand(1, 3, height, width).half().pin_memory()
    on_gpu, graph = image.cuda(), torch.cuda.CUDAGraph()
    stages = {"stem": torch.nn.Sequential(model.conv1, model.bn1, model.relu, model.maxpool)}
    stages |= {name: model.get_submodule(name) for name in ["layer1", "layer2", "layer3", "layer4"]}
    stages["head"] = torch.nn.Sequential(model.avgpool, torch.nn.Flatten(), model.fc)
    model(on_gpu)
    with torch.cuda.graph(graph):
        result = on_gpu
        for name, stage in stages.items():
            with torch.cuda.nvtx.range(name):
                result = stage(result)

    def detect() -> None:
        # The graph needs the model's weights to stay.
        assert model
        on_gpu.copy_(image, non_blocking=True)
        graph.replay()
        result.cpu()

    return detect


def save_snapshot() -> None:
    zlib.compress(PIXELS)


def camera(name: str, detect: Callable[[], None], rate_hz: int, snapshots: list[int]) -> None:
    """Runs on a fixed beat, and skips the beats that it misses."""
    name_thread(name)
    start_s, index = time.perf_counter(), 0
    with torch.cuda.stream(torch.cuda.Stream()):
        while time.perf_counter() < start_s + LENGTH_S:
            index += 1
            with torch.cuda.nvtx.range(name):
                detect()
                if index in snapshots:
                    save_snapshot()
            time.sleep(1 / rate_hz - (time.perf_counter() - start_s) % (1 / rate_hz))


def perception() -> None:
    front = detector(torchvision.models.resnet50(), 2560, 1440)
    rear = detector(torchvision.models.resnet18(), 1280, 720)
    front()
    rear()
    wait_for_start()
    plans = [("front camera", front, 30, [120, 240, 630]), ("rear camera", rear, 10, [])]
    threads = [threading.Thread(target=camera, args=plan) for plan in plans]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def map_update() -> None:
    matrix = torch.randn(8192, 8192, device="cuda").half()
    (matrix @ matrix)[0, 0].item()
    wait_for_start()
    time.sleep(12)
    end_s = time.monotonic() + 3
    while time.monotonic() < end_s:
        [matrix @ matrix for _ in range(8)][-1][0, 0].item()
    time.sleep(LENGTH_S - 15)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    name_thread(sys.argv[1])
    {"perception": perception, "map_update": map_update}[sys.argv[1]]()
