"""Keeps the GPU busy. For each line "NAME SECONDS" it repeats that work, and prints the time of one."""

import json
import sys
import time
from functools import partial

import resnet50
import torch

SIDE = 8192
SPIN_CYCLES = 40_000_000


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
        start_s, count = time.perf_counter(), 0
        while time.perf_counter() < start_s + float(seconds):
            loads[name]()
            torch.cuda.synchronize()
            count += 1
        print(json.dumps({"ms": (time.perf_counter() - start_s) * 1e3 / count}), flush=True)


if __name__ == "__main__":
    main()
