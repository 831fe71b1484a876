"""Keeps the GPU busy. For each line "NAME SECONDS" it repeats that work, and prints the median time of one."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import resnet50
import torch

SIDE = 8192
SPIN_CYCLES = 40_000_000


def as_graph(model: torch.nn.Module) -> Callable[[], None]:
    """At batch 1 only a graph is bound by the GPU, and not by Python."""
    image, graph = resnet50.batch(1).cuda(), torch.cuda.CUDAGraph()
    with torch.inference_mode():
        model(image)
        with torch.cuda.graph(graph):
            model(image)
    # The graph reads the image's memory, which must stay.
    graph.image = image
    return graph.replay


def main() -> None:
    halves, floats = torch.rand(2 * SIDE, 2 * SIDE, device="cuda").half(), torch.rand(SIDE, SIDE, device="cuda")
    model = resnet50.load().cuda()
    loads = {
        "tensor": lambda: halves @ halves,
        "fp32": lambda: floats @ floats,
        "spin": partial(torch.cuda._sleep, SPIN_CYCLES),
        **{f"resnet{size}": partial(resnet50.infer, model, resnet50.batch(size)) for size in [1, 64]},
    }
    for name, seconds in map(str.split, sys.stdin):
        if name == "graph" and name not in loads:
            loads[name] = as_graph(model)
        end_s, times_ms = time.perf_counter() + float(seconds), []
        while (start_s := time.perf_counter()) < end_s:
            loads[name]()
            torch.cuda.synchronize()
            times_ms.append((time.perf_counter() - start_s) * 1e3)
        print(json.dumps({"ms": statistics.median(times_ms)}), flush=True)


if __name__ == "__main__":
    main()
