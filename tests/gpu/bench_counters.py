"""What the hardware counters cost a program that is not traced, and the machine. Prints Markdown.

Needs a GPU, PyTorch with torchvision, and `cargo build --release --workspace`. One process runs all loads, beside an
agent that is started anew for each turn, in a new order each round. A ratio is taken within a round.
"""

import argparse
import os
import random
import statistics
import time
from pathlib import Path

from rig import CUDA, MIB, REPOSITORY, Loads, Rig, build_with_cupti, children, cpu_s, machine, output_of

LOADS = {
    "resnet1": "ResNet-50, batch 1",
    "graph": "The same as a CUDA graph",
    "resnet64": "ResNet-50, batch 64",
    "tensor": "A product of 16,384², fp16",
}
VARIANTS = ["off", "off again", "counters"]
TURN_S = 0.5


def baseline_memory(rig: Rig) -> None:
    build_with_cupti(program := rig.path / "plain", "plain_sampler.cpp", f"-L{CUDA}/lib64/stubs", "-lcuda")
    print(f"| A plain sampler, once | RSS, MiB |\n| --- | --- |\n{output_of(program)}", flush=True)


def own_cost(rig: Rig) -> None:
    agent = rig.serve_counters()
    [sampler], stop = children(agent.pid), rig.record()
    before_s = [cpu_s(pid) for pid in [sampler, agent.pid]]
    time.sleep(10)
    for name, pid, earlier_s in zip(["sampler", "agent"], [sampler, agent.pid], before_s, strict=True):
        rss_bytes = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096
        print(f"The {name} takes {(cpu_s(pid) - earlier_s) / 10:.1%} of a core and {rss_bytes / MIB:.0f} MiB.")
    report = stop()
    print(f"A recording takes {report['file_bytes'] / report['duration_s'] / 1000:.1f} kB a second.", flush=True)


def main() -> None:
    print(machine())
    order, times_ms = random.Random(1), {(name, variant): [] for name in LOADS for variant in VARIANTS}
    with Rig(arguments.binaries) as outer:
        baseline_memory(outer)
        loads = Loads(outer, {})
        for name in LOADS:
            loads.run(name, 1)
        # Python's pace depends on its core, and on what else runs there.
        *others, its_own = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(loads.process.pid, {its_own})
        os.sched_setaffinity(0, others[:-1] or {its_own})
        for _ in range(arguments.rounds):
            for variant in order.sample(VARIANTS, len(VARIANTS)):
                with Rig(arguments.binaries) as rig:
                    rig.serve_counters() if variant == "counters" else rig.serve()
                    # The wait for the sampler lets the GPU cool, so each turn begins with the same warming up.
                    loads.run("tensor", TURN_S)
                    for name in reversed(LOADS):
                        times_ms[name, variant].append(loads.run(name, TURN_S))
        print(f"| {arguments.rounds} rounds | Off, ms | Off again | Counters |\n| --- | --- | --- | --- |")
        for name, title in LOADS.items():
            cells = [title, f"{statistics.mean(times_ms[name, 'off']):.2f}"]
            for variant in VARIANTS[1:]:
                pairs = zip(times_ms[name, variant], times_ms[name, "off"], strict=True)
                ratios = [ms / off_ms for ms, off_ms in pairs]
                cells.append(f"{statistics.mean(ratios):.3f} ± {statistics.stdev(ratios) / len(ratios) ** 0.5:.3f}")
            print(f"| {' | '.join(cells)} |", flush=True)
        print("resnet64 12", file=loads.process.stdin, flush=True)
        own_cost(outer)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, nargs="?", default=REPOSITORY / "target/release")
    parser.add_argument("--rounds", type=int, default=24)
    arguments = parser.parse_args()
    main()
