"""What the OpenCL layer adds to a program with kernels of 100 µs. Prints Markdown.

Needs an OpenCL device, a loader with layers and its headers, and `cargo build --release --workspace`; no GPU. As in
bench.py, the variants stay alive and take short turns in a new order each round, and each set starts them anew.
"""

import argparse
import json
import random
import statistics
import subprocess
from pathlib import Path

from rig import REPOSITORY, WORK, Rig, build_opencl_program, counts

SETS, ROUNDS, KERNEL_US = 5, 30, 100
PROGRAM = WORK / "opencl"


def turn_us(program: subprocess.Popen[str], loops: int, waits: int) -> float:
    print(loops, waits, file=program.stdin, flush=True)
    return json.loads(program.stdout.readline())["us"]


def one_set(order: random.Random, waits: int) -> tuple[dict[str, float], float]:
    """Each variant's mean time for a kernel, and the traced kernel's own."""
    with Rig(arguments.binaries) as rig:
        rig.serve()
        variants = {"untraced": {}, "untraced again": {}, "kernels": rig.variables("--trace", "kernels")}
        programs = {name: rig.start(PROGRAM, arguments.platform, "turns", env=env) for name, env in variants.items()}
        for program in programs.values():
            turn_us(program, 1, waits)
        loops = round(200_000 * KERNEL_US / min(turn_us(programs["untraced"], 200_000, 0) for _ in range(3)))
        stop, times_us = rig.record(), {name: [] for name in programs}
        for _ in range(ROUNDS):
            for name in order.sample(list(programs), len(programs)):
                times_us[name].append(turn_us(programs[name], loops, waits))
        report = stop()
    assert counts(report) == {"spin": 200 * ROUNDS}, counts(report)
    return {name: statistics.mean(its) for name, its in times_us.items()}, report["kernels"][0]["p50_ns"] / 1e3


def main() -> None:
    build_opencl_program(PROGRAM)
    order = random.Random(1)
    print("| Program | Kernel, µs | Untraced, µs | Untraced again | `kernels` |\n" + "| --- " * 5 + "|")
    for waits, title in enumerate(["queues 200", "waits for each"]):
        sets, kernels_us = zip(*(one_set(order, waits) for _ in range(SETS)), strict=True)
        cells = [title, f"{statistics.mean(kernels_us):.0f}", f"{statistics.mean(us['untraced'] for us in sets):.0f}"]
        for name in ["untraced again", "kernels"]:
            ratios = [us[name] / us["untraced"] for us in sets]
            cells.append(f"{statistics.mean(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})")
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, nargs="?", default=REPOSITORY / "target/release")
    parser.add_argument("--platform", default="Portable", help="a word of its name")
    arguments = parser.parse_args()
    main()
