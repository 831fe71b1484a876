"""A workload of bench.py that needs Python. Like workload.cu's, it takes one turn for each line of input.

turns.py resnet50 FRAMES plain|profiled
turns.py launch_turn|graph_turn COUNT profiled LIBWORKLOAD
"""

import contextlib
import ctypes
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import resnet50
import torch


def resnet_turn() -> Callable[[int], float]:
    model, image = resnet50.load().cuda(), resnet50.batch(1)

    def turn(frames: int) -> float:
        start_s = time.perf_counter()
        for _ in range(frames):
            resnet50.infer(model, image)
        return (time.perf_counter() - start_s) * 1e6 / frames

    return turn


def main(name: str, count: str, profiled: str, library: str = "") -> None:
    if library:
        torch.zeros(1).cuda()
        turn = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_long)((name, ctypes.CDLL(library)))
    else:
        turn = resnet_turn()
    turn(int(count))
    for core in sys.stdin:
        # The profiler keeps all that it sees, so each turn has its own. Starting and stopping it is not timed.
        activities = [torch.profiler.ProfilerActivity.CUDA]
        with torch.profiler.profile(activities=activities) if profiled == "profiled" else contextlib.nullcontext():
            os.sched_setaffinity(0, [int(core)])
            each_us = turn(int(count))
            rss_bytes = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        print(json.dumps({"us": each_us, "rss_bytes": rss_bytes}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
