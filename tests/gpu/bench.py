"""What tracing costs on a real NVIDIA GPU, beside a bare CUPTI floor and the peers. Prints Markdown.

Needs nvcc, nsys, PyTorch with torchvision, and `cargo build --release --workspace`. The part `tokens` also needs
--llama, as check.py does, and `cpu_py_spy` needs py-spy.
All variants of a workload stay alive and take short turns on one core, in a new order each
round, so that drift meets them alike. Each set starts them anew, since a process keeps the luck of its memory layout.
A ratio is taken within a set. Its mean over the sets is shown with its standard error, and a variant that runs twice
shows the noise.
"""

import argparse
import json
import os
import random
import shutil
import signal
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rig import (
    FLOOR,
    MIB,
    MODES,
    PROGRAMS,
    REPOSITORY,
    WORK,
    WORKLOAD,
    Json,
    Rig,
    Word,
    build_floor,
    build_layers,
    build_workload,
    counts,
    cpu_s,
    machine,
    output_of,
)

TURNS = (sys.executable, PROGRAMS / "turns.py")
LIBRARY, LAYERS = WORK / "libworkload.so", WORK / "layers"

# The plain command, the one under torch.profiler, the unit, and how many rounds a set has.
WORKLOADS: dict[str, tuple[tuple[Word, ...], tuple[Word, ...], str, int]] = {
    "launches": ((WORKLOAD, "launch-turns", 4000), (*TURNS, "launch_turn", 4000, "profiled", LIBRARY), "launch", 16),
    "graph": ((WORKLOAD, "graph-turns", 100), (*TURNS, "graph_turn", 100, "profiled", LIBRARY), "kernel", 8),
    "resnet50": ((*TURNS, "resnet50", 6, "plain"), (*TURNS, "resnet50", 6, "profiled"), "frame", 16),
}

# The variants whose NVTX calls go to no tool, and so take no labels.
WITHOUT_LABELS = {"memory without labels": "memory", "kernels without labels": "kernels"}

# Starting and stopping torch.profiler takes far longer than a turn, so it joins only so many rounds of a set.
PROFILED_ROUNDS = 6
SETS_AT_ONCE = 4
NSYS, TORCH = "Nsight Systems", "torch.profiler"
IDLE_CUPTI = "CUPTI, asked for nothing"
NSYS_GRAPHS, NSYS_NVTX = "Nsight Systems, whole graphs", "Nsight Systems, with NVTX"

# The variants with samples of the CPU: ours by their mode, and py-spy's by its flags at our rate.
WITH_CPU = {"kernels with --cpu": "kernels", "memory with --cpu": "memory"}
PY_SPY = {"py-spy": (), "py-spy --nonblocking": ("--nonblocking",)}
NSYS_SAMPLING = "Nsight Systems, sampling too"

# What each variant of one set said of each of its turns.
Turns = dict[str, list[Json]]

# A workload's plain command, and the one under torch.profiler.
Commands = tuple[tuple[Word, ...], tuple[Word, ...]]


class Variant:
    """Talks through named pipes, since nsys writes to its program's output."""

    def __init__(self, rig: Rig, wrapper: tuple[Word, ...], command: tuple[Word, ...], env: dict[str, str]) -> None:
        self.pipes = [rig.path / f"{len(rig.started)}.{end}" for end in ["in", "out"]]
        for pipe in self.pipes:
            os.mkfifo(pipe)
        redirect = f'exec "$@" <{self.pipes[0]} >{self.pipes[1]}'
        same_layout = ("setarch", "--addr-no-randomize", "env", "PYTHONHASHSEED=0")
        self.process = rig.start(*wrapper, "sh", "-c", redirect, "sh", *same_layout, *command, env=env)

    def connect(self) -> None:
        self.orders, self.answers = self.pipes[0].open("w"), self.pipes[1].open()

    def turn(self) -> Json:
        print(max(os.sched_getaffinity(0)), file=self.orders, flush=True)
        return json.loads(self.answers.readline())


def start_variant(rig: Rig, plain: tuple[Word, ...], profiled: tuple[Word, ...], name: str) -> Variant:
    if name.removesuffix(" again") in MODES:
        return Variant(rig, (), plain, rig.variables("--trace", name.removesuffix(" again")))
    if name in WITH_CPU:
        return Variant(rig, (), plain, rig.variables("--trace", WITH_CPU[name], "--cpu"))
    if name == NSYS_SAMPLING:
        nsys = (arguments.nsys, "profile", "--trace=cuda", "--sample=process-tree", "--cpuctxsw=process-tree")
        # Naming the addresses in PyTorch's libraries would take minutes at the end, and is no part of a turn.
        nsys += ("--backtrace=dwarf", "--resolve-symbols=false")
        return Variant(rig, (*nsys, "-o", rig.path / f"nsys{len(rig.started)}"), plain, {})
    if name in WITHOUT_LABELS:
        return Variant(rig, (), plain, rig.variables("--trace", WITHOUT_LABELS[name]) | {"NVTX_INJECTION64_PATH": ""})
    if name in (NSYS_GRAPHS, NSYS_NVTX):
        nsys = (arguments.nsys, "profile", "--trace=cuda,nvtx", "--sample=none", "--cpuctxsw=none")
        level = f"--cuda-graph-trace={'graph' if name == NSYS_GRAPHS else 'node'}"
        return Variant(rig, (*nsys, level, "-o", rig.path / f"nsys{len(rig.started)}"), plain, {})
    if name == NSYS:
        nsys = (arguments.nsys, "profile", "--trace=cuda", "--sample=none", "--cpuctxsw=none")
        # Its default, like that of `graphs`, records a graph as one. By node it does what `kernels` does.
        return Variant(rig, (*nsys, "--cuda-graph-trace=node", "-o", rig.path / f"nsys{len(rig.started)}"), plain, {})
    if name == IDLE_CUPTI:
        return Variant(rig, (), plain, {"CUDA_INJECTION64_PATH": str(FLOOR), "FLOOR_IS_IDLE": "1"})
    env = {"CUDA_INJECTION64_PATH": str(FLOOR)} if name.startswith("floor") else {}
    return Variant(rig, (), profiled if name == TORCH else plain, env)


def attach_py_spy(rig: Rig, variant: Variant, flags: tuple[str, ...]) -> subprocess.Popen:
    """It attaches by pid, since it would not follow the shell's exec."""
    output = rig.path / f"spy{len(rig.started)}"
    return rig.start(arguments.py_spy, "record", "--rate=199", *flags, "-o", output, "--pid", variant.process.pid)


def take_turns(variants: dict[str, Variant], rounds: int, order: random.Random) -> Turns:
    for variant in variants.values():
        variant.turn()
    turns: Turns = {name: [] for name in variants}
    for index in range(rounds):
        for name in order.sample(list(variants), len(variants)):
            if name != TORCH or index < PROFILED_ROUNDS:
                turns[name].append(variants[name].turn())
    return turns


def run_sets(commands: Commands, names_by_set: list[list[str]], rounds: int, order: random.Random) -> list[Turns]:
    """The sets start and end together, which takes as long as the turns, but take their turns one after another."""
    with Rig(arguments.binaries) as rig:
        rig.serve()
        rig.start(rig.binaries / "tegralens", "record", rig.ticket, "--output", rig.recording)
        sets = [{name: start_variant(rig, *commands, name) for name in names} for names in names_by_set]
        everyone = [variant for variants in sets for variant in variants.values()]
        for variant in everyone:
            variant.connect()
        for variant in everyone:
            variant.turn()
        turns = []
        for variants in sets:
            spies = [attach_py_spy(rig, variants[name], PY_SPY[name]) for name in variants if name in PY_SPY]
            turns.append(take_turns(variants, rounds, order))
            assert all(spy.poll() is None for spy in spies), "py-spy has ended early"
            for spy in spies:
                spy.send_signal(signal.SIGINT)
        for variant in everyone:
            variant.orders.close()
        # nsys leaves its helpers behind if it is killed.
        for variant in everyone:
            variant.process.wait(timeout=60)
    return turns


def ratio(sets: list[Turns], name: str, base: str) -> str:
    """Of sums, so that a burst or a flush that meets only some turns is in it."""
    pairs = [list(zip(turns[name], turns[base], strict=False)) for turns in sets if name in turns]
    ratios = [sum(turn["us"] for turn, _ in it) / sum(turn["us"] for _, turn in it) for it in pairs]
    error = f" ± {statistics.stdev(ratios) / len(ratios) ** 0.5:.3f}" if len(ratios) > 1 else ""
    return f"{statistics.mean(ratios):.3f}{error}"


def times(workload: str) -> None:
    """Every mode and peer."""
    _, _, unit, rounds = WORKLOADS[workload]
    names = ["untraced", "untraced again", "floor", *MODES, NSYS]
    names_by_set = [[*names, TORCH], *[names] * (arguments.sets - 1)]
    sets = run_sets(WORKLOADS[workload][:2], names_by_set, rounds, random.Random(1))
    (arguments.output / f"{workload}.json").write_text(json.dumps(sets))
    print(f"\n| {workload}: {len(sets)} sets of {rounds} | µs a {unit} | × untraced | RSS added, MiB |")
    print("| --- " * 4 + "|")
    for name, its in sets[0].items():
        mean_us = statistics.mean(turn["us"] for turns in sets for turn in turns.get(name, []))
        is_other_program = name == TORCH and workload != "resnet50"
        added = "" if is_other_program else round((its[-1]["rss_bytes"] - sets[0]["untraced"][-1]["rss_bytes"]) / MIB)
        print(f"| {name} | {mean_us:.2f} | {ratio(sets, name, 'untraced')} | {added} |", flush=True)


def targets() -> None:
    """Telling 1.00 from 1.02 takes many more turns and processes, so only the variants with a target take part."""
    print(f"\n| Workload | Sets | `kernels` × floor | `kernels` × {NSYS} | Floor again × floor |")
    print("| --- " * 5 + "|")
    names, order = ["floor", "floor again", "kernels", NSYS], random.Random(1)
    for workload, (*_, rounds) in WORKLOADS.items():
        deadline_s, sets = time.monotonic() + arguments.seconds, []
        while time.monotonic() < deadline_s:
            sets += run_sets(WORKLOADS[workload][:2], [names] * SETS_AT_ONCE, 2 * rounds, order)
        (arguments.output / f"{workload}-targets.json").write_text(json.dumps(sets))
        ratios = [ratio(sets, *pair) for pair in [("kernels", "floor"), ("kernels", NSYS), ("floor again", "floor")]]
        print(f"| {workload} | {len(sets)} of {2 * rounds} | {' | '.join(ratios)} |", flush=True)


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


def beside(title: str, command: tuple[Word, ...], names: list[str], rounds: int) -> list[Turns]:
    """Prints what some variants cost beside an untraced one."""
    names = ["untraced", "untraced again", *names]
    sets = run_sets((command, ()), [names] * arguments.sets, rounds, random.Random(3))
    print(f"\n| {title}: {len(sets)} sets of {rounds} | µs | × untraced |\n| --- | --- | --- |")
    for name in names:
        mean_us = statistics.mean(turn["us"] for turns in sets for turn in turns[name])
        print(f"| {name} | {mean_us:.2f} | {ratio(sets, name, 'untraced')} |", flush=True)
    return sets


def tokens() -> None:
    if not arguments.llama:
        return print("\nThe part `tokens` is left out: it needs --llama.")
    output_of(sys.executable, PROGRAMS / "llama_model.py", model := WORK / "model.gguf", 2048)
    names = [IDLE_CUPTI, "memory", "graphs", "kernels", NSYS_GRAPHS, NSYS]
    beside("A token of llama.cpp", (arguments.llama.resolve(), model, "turns", 100), names, 4)


def labels() -> None:
    names = [*WITHOUT_LABELS, *WITHOUT_LABELS.values(), NSYS_NVTX]
    for title, workload, count in [("An eager layer", "layer-turns", 40), ("A layer in a graph", "graphed-turns", 100)]:
        sets = beside(title, (LAYERS, workload, count), names, 40)
        for without, mode in WITHOUT_LABELS.items():
            print(f"Labels in `{mode}`: × {ratio(sets, mode, without)}", flush=True)


def sizes() -> None:
    with Rig(arguments.binaries) as rig:
        rig.serve()
        take, stop = rig.watch(), rig.record()
        output_of(sys.executable, PROGRAMS / "resnet50.py", "plain", env=rig.variables("--trace", "kernels"))
        wire_bytes, report = take()["wire_bytes"], stop()
    kernels = sum(counts(report).values())
    print(
        f"\nResNet-50, {kernels} kernels: {wire_bytes / kernels:.2f} B each on the wire, and"
        f" {report['file_bytes'] / kernels:.2f} B on disk with the machine's readings.",
        flush=True,
    )


def cpu() -> None:
    """What the samples of the CPU add to ResNet-50 at batch 1. As for `targets`, that takes many sets."""
    pairs = [("kernels again", "kernels"), ("kernels with --cpu", "kernels")]
    sampling_costs(pairs, SETS_AT_ONCE, time.monotonic() + arguments.seconds)


def cpu_py_spy() -> None:
    """The same in the mode `memory`, beside py-spy."""
    sampling_costs([("memory with --cpu", "memory"), *((name, "untraced") for name in PY_SPY)], 2)


def cpu_nsys() -> None:
    """The same beside Nsight Systems' sampling."""
    sampling_costs([("kernels with --cpu", "kernels"), (NSYS_SAMPLING, NSYS)], 2)


def sampling_costs(pairs: list[tuple[str, str]], sets_at_once: int, deadline_s: float = 0) -> None:
    """Each pair has a variant, and the one that it is measured against."""
    names, order, sets = list(dict.fromkeys(name for pair in pairs for name in pair)), random.Random(1), []
    while not sets or time.monotonic() < deadline_s:
        sets += run_sets(WORKLOADS["resnet50"][:2], [names] * sets_at_once, 40, order)
        print(f"After {len(sets)} sets:", *(f"{it[0]} {ratio(sets, *it)};" for it in pairs), file=sys.stderr)
    usual_us = statistics.median(turn["us"] for turns in sets for turn in turns[pairs[0][1]])
    print(f"\nResNet-50 at batch 1, {usual_us:.0f} µs a frame as {pairs[0][1]}, {len(sets)} sets\n")
    print("| Variant | Against | Time | More resident memory |\n| --- | --- | --- | --- |")
    for name, base in pairs:
        more_mib = statistics.mean(turns[name][-1]["rss_bytes"] - turns[base][-1]["rss_bytes"] for turns in sets) / MIB
        print(f"| {name} | {base} | {ratio(sets, name, base)} | {more_mib:.1f} MiB |", flush=True)


def cpu_sizes() -> None:
    """The bytes and the helper threads' time of the CPU's samples, while ResNet-50 runs without a pause."""
    with Rig(arguments.binaries) as rig:
        rig.serve()
        command = (sys.executable, PROGRAMS / "resnet50.py", "paced", 1, 100_000)
        program, take = rig.start(*command, env=rig.variables("--trace", "memory", "--cpu")), rig.watch()
        time.sleep(10)
        helpers = [
            it for it in Path(f"/proc/{program.pid}/task").iterdir() if "tegralens-" in (it / "comm").read_text()
        ]

        def helpers_s() -> list[float]:
            return [int((helper / "schedstat").read_text().split()[0]) / 1e9 for helper in helpers]

        take()
        stop, before_s, start_s = rig.record(), helpers_s(), time.monotonic()
        time.sleep(15)
        wire_bytes, length_s = take()["wire_bytes"], time.monotonic() - start_s
        naming, sampling = (100 * (now - then) / length_s for now, then in zip(helpers_s(), before_s, strict=True))
        maps = Path(f"/proc/{program.pid}/maps").read_text().splitlines()
        rings = [line.split()[0] for line in maps if "perf_event" in line]
        ring_mib = sum(int(ring.split("-")[1], 16) - int(ring.split("-")[0], 16) for ring in rings) / MIB
        (samples,) = stop()["cpu"]
    print(f"\nThe CPU's samples: {wire_bytes / length_s / 1000:.1f} kB/s, {sampling:.1f}% of a core to sample and")
    print(f"{naming:.1f}% to name, {ring_mib:.1f} MiB of perf rings, {len(samples['threads'])} threads.")
    print(*samples["notes"], flush=True)


def main() -> None:
    print(machine())
    arguments.output.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor() as pool:
        builds = [
            pool.submit(build_workload, WORKLOAD),
            pool.submit(build_workload, LIBRARY, "-shared", "-Xcompiler=-fPIC"),
            pool.submit(build_floor),
            pool.submit(build_layers, LAYERS),
            pool.submit(output_of, sys.executable, "-c", "import torchvision"),
        ]
    for build in builds:
        build.result()
    for part in arguments.parts:
        if part in WORKLOADS:
            times(part)
        else:
            other_parts[part]()


if __name__ == "__main__":
    other_parts = {
        part.__name__: part
        for part in [targets, tokens, labels, soak, delays, sizes, cpu, cpu_py_spy, cpu_nsys, cpu_sizes]
    }
    parts = [*WORKLOADS, *other_parts]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, nargs="?", default=REPOSITORY / "target/release")
    parser.add_argument("output", type=Path, nargs="?", default=REPOSITORY / "target/gpu")
    parser.add_argument("--nsys", default=shutil.which("nsys"), required=not shutil.which("nsys"))
    parser.add_argument("--py-spy", default=shutil.which("py-spy"), help="for the part `cpu_py_spy`")
    parser.add_argument(
        "--seconds", type=float, default=300, help="how long `targets` and `cpu` start sets of a workload"
    )
    parser.add_argument("--llama", type=Path, help="llama_chat.cpp, built")
    parser.add_argument("--sets", type=int, default=5, help="for the table of all modes")
    parser.add_argument("--parts", nargs="*", choices=parts, default=parts)
    arguments = parser.parse_args()
    main()
