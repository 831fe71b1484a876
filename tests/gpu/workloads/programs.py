"""Python programs that a careless probe would harm. Each prints one line of JSON. Usage: programs.py NAME"""

import ctypes
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

Json = dict[str, Any]

# The probe comes back half a second after another profiler has finished.
PAUSE_S = 1.2


def ask_for_a_terabyte() -> None:
    import torch

    try:
        torch.empty(1 << 40, dtype=torch.uint8, device="cuda")
    except torch.OutOfMemoryError:
        pass


def profiled() -> Json:
    """Two sessions of torch.profiler, with 50 products and a failed allocation before, between and after them."""
    import torch

    x, graph, sessions = torch.randn(512, 512, device="cuda"), torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        for _ in range(10):
            x.sin_()

    def unprofiled() -> None:
        for _ in range(50):
            x * x
        torch.cuda.synchronize()
        ask_for_a_terabyte()

    for _ in range(2):
        unprofiled()
        activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
        with torch.profiler.profile(activities=activities) as profiler:
            for _ in range(100):
                x + x
            graph.replay()
            torch.cuda._sleep(2_000_000)
            torch.cuda.synchronize()
        events = profiler.profiler.kineto_results.events()
        on_gpu = [event for event in events if event.device_type() == torch.autograd.DeviceType.CUDA]
        counts = {word: sum(word in event.name() for event in on_gpu) for word in ["Functor_add", "sin_kernel"]}
        sessions.append(counts | {"spin_ns": sum(it.duration_ns() for it in on_gpu if "spin" in it.name())})
        time.sleep(PAUSE_S)
    unprofiled()
    torch.cuda._sleep(2_000_000)
    torch.cuda.synchronize()
    return {"sessions": sessions}


def cuda_before_torch() -> Json:
    assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    said = profiled()
    maps = Path("/proc/self/maps").read_text().splitlines()
    return said | {"cuptis": sorted({line.split()[-1] for line in maps if "libcupti" in line})}


def jax_profiled() -> Json:
    import jax

    x, sessions = jax.numpy.ones((256, 256)), []
    for _ in range(2):
        (x + x).block_until_ready()
        with tempfile.TemporaryDirectory() as directory:
            with jax.profiler.trace(directory):
                jax.block_until_ready([x + x for _ in range(100)])
            planes = jax.profiler.ProfileData.from_file(str(next(Path(directory).rglob("*.xplane.pb")))).planes
        streams = [line for plane in planes if "GPU" in plane.name for line in plane.lines if "Stream" in line.name]
        sessions.append(sum(len(list(stream.events)) for stream in streams))
        time.sleep(PAUSE_S)
    return {"sessions": sessions}


def numbered_ranges() -> Json:
    import nvtx

    def rss_bytes() -> int:
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    before_bytes = rss_bytes()
    for number in range(400_000):
        with nvtx.annotate(f"frame {number}"):
            pass
    return {"grown_bytes": rss_bytes() - before_bytes}


def retry() -> Json:
    """PyTorch's allocator meets a full GPU, frees its cache and succeeds."""
    import torch

    size_bytes = int(torch.cuda.mem_get_info()[0] * 0.55)
    torch.empty(size_bytes, dtype=torch.uint8, device="cuda")[:100].zero_()
    held_bytes = torch.cuda.memory_reserved()
    time.sleep(0.5)
    torch.empty(size_bytes + (1 << 28), dtype=torch.uint8, device="cuda")[:100].zero_()
    return {"held_bytes": held_bytes, "retries": torch.cuda.memory_stats()["num_alloc_retries"]}


def graphed() -> Json:
    """A ResNet-50 that is captured under a range for each of its ten parts, and then launched 200 times."""
    import torch
    import torchvision

    torch.set_grad_enabled(False)
    model, graph = torchvision.models.resnet50().cuda().half().eval(), torch.cuda.CUDAGraph()
    x = image = torch.randn(1, 3, 224, 224, device="cuda").half()
    model(image)
    with torch.cuda.graph(graph):
        for name, layer in model.named_children():
            with torch.cuda.nvtx.range(name):
                x = layer(x.flatten(1) if name == "fc" else x)
    if "WAITS_AFTER_CAPTURE" in os.environ:
        print("captured", flush=True)
        input()
    for _ in range(200):
        graph.replay()
        x.cpu()
    return {}


if __name__ == "__main__":
    programs = [profiled, cuda_before_torch, jax_profiled, numbered_ranges, retry, graphed]
    print(json.dumps({program.__name__: program for program in programs}[sys.argv[1]]()))
