"""What tracing costs on a real NVIDIA GPU, beside a bare CUPTI floor and the peers. Prints Markdown.

Needs nvcc, nsys, PyTorch with torchvision, and `cargo build --release --workspace`. All variants of a workload stay
alive and take short turns on one core, in a new order each round, so that drift meets them alike. Each set starts
them anew, since a process keeps the luck of its memory layout. A ratio is taken within a round.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rig import CUDA, HERE, MIB, WORK, WORKLOAD, Json, Rig, Word, build_workload, counts, machine, output_of

MODES = ["off", "memory", "sampled", "graphs", "kernels", "full"]
TURNS = (sys.executable, HERE / "turns.py")
LIBRARY, FLOOR = WORK / "libworkload.so", WORK / "floor.so"

# The plain command, the one under torch.profiler, and the unit.
WORKLOADS: dict[str, tuple[tuple[Word, ...], tuple[Word, ...], str]] = {
    "launches": ((WORKLOAD, "launch-turns", 15_000), (*TURNS, "launch_turn", 15_000, "profiled", LIBRARY), "launch"),
    "graph": ((WORKLOAD, "graph-turns", 400), (*TURNS, "graph_turn", 400, "profiled", LIBRARY), "kernel"),
    "resnet50": ((*TURNS, "resnet50", 20, "plain"), (*TURNS, "resnet50", 20, "profiled"), "frame"),
}


class Variant:
    """Talks through named pipes, since nsys writes to its program's output."""

    def __init__(self, rig: Rig, wrapper: tuple[Word, ...], command: tuple[Word, ...], env: dict[str, str]) -> None:
        self.pipes = [rig.path / f"{len(rig.started)}.{end}" for end in ["in", "out"]]
        for pipe in self.pipes:
            os.mkfifo(pipe)
        redirect = f'exec "$@" <{self.pipes[0]} >{self.pipes[1]}'
        self.process = rig.start(*wrapper, "sh", "-c", redirect, "sh", *command, env=env)

    def connect(self) -> None:
        self.orders, self.answers = self.pipes[0].open("w"), self.pipes[1].open()

    def turn(self) -> Json:
        print(max(os.sched_getaffinity(0)), file=self.orders, flush=True)
        return json.loads(self.answers.readline())


def one_set(workload: str, order: random.Random) -> dict[str, list[Json]]:
    plain, profiled, _ = WORKLOADS[workload]
    with Rig(arguments.binaries) as rig:
        rig.serve()
        rig.start(rig.binaries / "tegralens", "record", rig.ticket, "--output", rig.recording)
        nsys = (arguments.nsys, "profile", "--trace=cuda", "--sample=none", "--cpuctxsw=none", "-o", rig.path / "nsys")
        # Its default, like that of `graphs`, records a graph as one. By node it does what `kernels` does.
        nsys += ("--cuda-graph-trace=node",)
        variants = {
            "untraced": Variant(rig, (), plain, {}),
            "untraced again": Variant(rig, (), plain, {}),
            "floor": Variant(rig, (), plain, {"CUDA_INJECTION64_PATH": str(FLOOR)}),
            **{mode: Variant(rig, (), plain, rig.variables("--trace", mode)) for mode in MODES},
            "Nsight Systems": Variant(rig, nsys, plain, {}),
            "torch.profiler": Variant(rig, (), profiled, {}),
        }
        for variant in variants.values():
            variant.connect()
        for variant in variants.values():
            variant.turn()
        turns: dict[str, list[Json]] = {name: [] for name in variants}
        for _ in range(arguments.rounds):
            for name in order.sample(list(variants), len(variants)):
                turns[name].append(variants[name].turn())
        for variant in variants.values():
            variant.orders.close()
        for variant in variants.values():
            variant.process.communicate(timeout=60)
    return turns


def spread(values: list[float]) -> str:
    low, middle, high = statistics.quantiles(values, n=4)
    return f"{middle:.3f} ({low:.2f} to {high:.2f})"


def times(workload: str) -> None:
    order = random.Random(1)
    sets = [one_set(workload, order) for _ in range(arguments.sets)]
    us = {name: [turn["us"] for turns in sets for turn in turns[name]] for name in sets[0]}
    rss = {name: statistics.median(turns[name][-1]["rss_bytes"] for turns in sets) for name in sets[0]}
    print(f"\n| {workload} | µs a {WORKLOADS[workload][2]}, median | mean | × untraced | × floor | RSS added, MiB |")
    print("| --- " * 6 + "|")
    for name, values in us.items():
        ratios = [spread([ours / theirs for ours, theirs in zip(values, us[base])]) for base in ["untraced", "floor"]]
        is_other_program = name == "torch.profiler" and workload != "resnet50"
        added = "" if is_other_program else f"{(rss[name] - rss['untraced']) / MIB:.0f}"
        middle, mean = statistics.median(values), statistics.mean(values)
        print(f"| {name} | {middle:.3f} | {mean:.3f} | {' | '.join(ratios)} | {added} |", flush=True)
    (arguments.output / f"{workload}.json").write_text(json.dumps(us))


def cpu_s(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def soak() -> None:
    untraced = json.loads(output_of(WORKLOAD, "graph", 2000))
    with Rig(arguments.binaries) as rig:
        agent = rig.serve()
        stop, env = rig.record(), rig.variables("--trace", "kernels")
        started_s, before_s = time.monotonic(), cpu_s(agent.pid)
        said = json.loads(output_of(WORKLOAD, "graph", 200_000, env=env))
        load = (cpu_s(agent.pid) - before_s) / (time.monotonic() - started_s)
        report = stop()
    early, late = ((said[key] - untraced["rss_bytes"]) / MIB for key in ["early_rss_bytes", "rss_bytes"])
    print(
        f"\nGraph storm, {1e6 / said['us']:.0f} kernels a second: {sum(counts(report).values())} of {said['kernels']}"
        f" in the file, {report['lost']['kernels']} lost; the agent took {load:.1%} of a core."
        f" RSS added: {early:.1f} MiB after a twentieth, {late:.1f} MiB at the end.",
        flush=True,
    )


def delays() -> None:
    print("\n| Kernels a second, GPU never idle | Delay to the store, p50 | p99 |\n| --- | --- | --- |")
    with Rig(arguments.binaries) as rig:
        rig.serve()
        take, env = rig.watch(), rig.variables("--trace", "kernels")
        for per_second in [500, 5000, 50_000, 600_000]:
            said, seen = json.loads(output_of(WORKLOAD, "steady", per_second, 4, env=env)), take()
            assert seen["operations"] == said["kernels"], (seen, said)
            print(f"| {said['per_second']:.0f} | {seen['p50_ms']:.0f} ms | {seen['p99_ms']:.0f} ms |", flush=True)


def sizes() -> None:
    with Rig(arguments.binaries) as rig:
        rig.serve()
        take, stop = rig.watch(), rig.record()
        output_of(sys.executable, HERE / "resnet50.py", "plain", env=rig.variables("--trace", "kernels"))
        wire_bytes, report = take()["wire_bytes"], stop()
    kernels = sum(counts(report).values())
    print(
        f"\nResNet-50, {kernels} kernels: {wire_bytes / kernels:.2f} B each on the wire, and"
        f" {report['file_bytes'] / kernels:.2f} B on disk with the machine's readings.",
        flush=True,
    )


def main() -> None:
    print(f"{machine()}. {arguments.sets} sets of {arguments.rounds} rounds; ratios are medians, with quartiles.")
    arguments.output.mkdir(parents=True, exist_ok=True)
    cupti = [f"-I{CUDA}/include", f"-L{CUDA}/lib64", f"-Wl,-rpath,{CUDA}/lib64", "-lcupti"]
    with ThreadPoolExecutor() as pool:
        builds = [
            pool.submit(build_workload, WORKLOAD),
            pool.submit(build_workload, LIBRARY, "-shared", "-Xcompiler=-fPIC"),
            pool.submit(output_of, "cc", "-O2", "-shared", "-fPIC", "-o", FLOOR, HERE / "floor.c", *cupti),
            pool.submit(output_of, sys.executable, "-c", "import torchvision"),
        ]
    for build in builds:
        build.result()
    for part in arguments.parts:
        if part in WORKLOADS:
            times(part)
        else:
            {"soak": soak, "delays": delays, "sizes": sizes}[part]()


if __name__ == "__main__":
    parts = [*WORKLOADS, "soak", "delays", "sizes"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, nargs="?", default=HERE / "../../target/release")
    parser.add_argument("output", type=Path, nargs="?", default=HERE / "../../target/gpu")
    parser.add_argument("--nsys", default=shutil.which("nsys"), required=not shutil.which("nsys"))
    parser.add_argument("--sets", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--parts", nargs="*", choices=parts, default=parts)
    arguments = parser.parse_args()
    main()
