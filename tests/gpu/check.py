"""Traces real programs on a real NVIDIA GPU, and holds the reports to what the programs know.

Needs nvcc, ncu, PyTorch with torchvision, JAX, Python's nvtx, PoCL, ocl-icd with its headers, and
`cargo build --release --workspace`. Each --cupti adds a libcupti to try, and each --soak one to soak in every mode:
`pip install --target DIR nvidia-cuda-cupti==13.0.48` gets JetPack 7.0's, and 13.2.75 is JetPack 7.2's.
--llama names llama_chat.cpp, built against a llama.cpp with -DGGML_CUDA=ON. It needs Python's gguf too.
The recordings of some checks are left in OUTPUT; tests/data/fixtures has copies.
"""

import argparse
import itertools
import json
import re
import signal
import sys
import time
import traceback
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import answers
import counters
import harm
import layers_and_tokens
import other_profilers
import watching
import who_took_the_time
from rig import (
    MIB,
    MODES,
    PROGRAMS,
    REPOSITORY,
    RESNET,
    WORKLOAD,
    Claims,
    Json,
    Rig,
    build_floor,
    build_workload,
    counts,
    exact,
    machine,
    output_of,
    wait_until,
)

Check = Callable[[Rig], Claims]


def known_launches_through_the_agent(rig: Rig) -> Claims:
    rig.serve()
    stop = rig.record()
    known = json.loads(output_of(rig.binaries / "known-launches", env=rig.variables("--trace", "kernels")))
    found = counts(stop(), known["pid"], ("kernels", "transfers"))
    yield f"{sum(found.values())} operations match", found == known["counts"]


def resnet_beside_torch_profiler(rig: Rig) -> Claims:
    said, report = rig.run("", *RESNET, "plain")
    ours, memory = counts(report), report["programs"][0]["cuda_memory"]
    rig.keep("resnet50")
    theirs, _ = rig.run("--trace off", *RESNET, "profiled")
    yield f"{sum(ours.values())} kernels of {len(ours)} names match torch.profiler's under off", ours and ours == theirs
    held_bytes = memory["kinds"]["device"]["peak_bytes"]
    yield f"{held_bytes >> 20} MiB allocated, {said['reserved_bytes'] >> 20} by PyTorch", (
        0 <= held_bytes - said["reserved_bytes"] < 100 * MIB
    )
    yield "the GPU's load was read", report["metrics"]["gpu.load"]["max"] > 0
    yield "NVML sees no less", max(row["peak_gpu_bytes"] or 0 for row in report["processes"]) >= held_bytes


def black_box(rig: Rig) -> Claims:
    rig.serve("--black-box", "256MiB")
    laptop, pulled, table = rig.binaries / "tegralens", rig.path / "pulled.mcap", rig.path / "kernels.csv"

    def pull() -> Json:
        output_of(laptop, "pull", rig.ticket, "--force", "--output", pulled)
        return rig.report(pulled)

    said, live = rig.run("", *RESNET, "plain")
    expected = {(row["name"], row["count"], row["total_ns"], row["max_ns"]) for row in live["kernels"]}
    for moment in ["before", "after"]:
        rows = [row for row in pull()["kernels"] if row["pid"] == said["pid"]]
        found = {(row["name"], row["count"], row["total_ns"], row["max_ns"]) for row in rows}
        yield f"{sum(counts(live).values())} kernels' totals match {moment} a failure", expected and found == expected
        output_of(laptop, "export", pulled, "--format", "csv", "--table", "kernels", "--force", "--output", table)
        singles = table.read_text().count(",close_up,")
        yield f"{singles} single ones, in {pulled.stat().st_size} bytes", (singles > 1000) == (moment == "after")
        rig.run("--trace memory", WORKLOAD, "memory")


def prometheus(rig: Rig) -> Claims:
    rig.serve("--prometheus", "127.0.0.1:0")
    _, report = rig.run("", *RESNET, "plain")
    time.sleep(1.5)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    page = opener.open(re.findall(r"http://\S+/metrics", rig.log())[0]).read().decode()
    rows = report["kernels"] + report["transfers"]
    for name, key, scale in [("executions", "count", 1), ("duration_seconds", "total_ns", 1e9)]:
        values = [float(it) for it in re.findall(rf"^tegralens_kernel_{name}_total.* (\S+)$", page, re.MULTILINE)]
        expected = sum(row[key] for row in rows)
        yield f"{len(values)} series of {name} add up to {expected}", expected == round(sum(values) * scale) > 0


def container_without_cupti(rig: Rig) -> Claims:
    """In mount and pid namespaces that have what `env --docker` prints, and none of the toolkit's libraries."""
    rig.serve()
    stop, flags = rig.record(), output_of(*rig.agent, "env", "--docker", "--trace", "kernels").split()
    mounts, variables = ([value for flag, value in itertools.pairwise(flags) if flag == it] for it in ["-v", "-e"])
    script = ["set -e", "mount -t tmpfs none /opt", "mount -t tmpfs none /run"]
    for outer, inner, _ in (mount.split(":") for mount in mounts):
        make = "mkdir -p" if Path(outer).is_dir() else "install -D /dev/null"
        script += [f"{make} {inner}", f"mount --bind {outer} {inner}"]
    script += ['for toolkit in /usr/local/cuda*/; do mount -t tmpfs none "$toolkit"; done']
    script += [f"exec env -i {' '.join(variables)} {WORKLOAD} launches 5000"]
    namespaces = ["--map-root-user", "--mount", "--pid", "--fork", "--mount-proc"]
    printed = output_of("unshare", *namespaces, "sh", "-c", "\n".join(script))
    said, report = json.loads(printed.splitlines()[-1]), stop()
    yield exact(said, report)
    yield "under the host's pid", said["pid"] == 1 and all(row["pid"] > 1 for row in report["kernels"])


def jax_autotuning(rig: Rig) -> Claims:
    rig.hide_machine()
    _, report = rig.run("", sys.executable, PROGRAMS / "autotune.py")
    rig.keep("jax")
    tuning = {row["short_name"]: row["count"] for row in report["kernels"] if row["class"] == "tuning"}
    yield f"tuning kernels: {tuning}", any("edzone" in name for name in tuning) and "DelayKernel" in tuning
    shown = rig.report(rig.recording, "--hide-tuning")["kernels"]
    yield f"{len(shown)} others remain", shown and all(row["class"] != "tuning" for row in shown)


def whole_graphs(rig: Rig) -> Claims:
    rig.hide_machine()
    _, report = rig.run("--trace graphs", WORKLOAD, "graph", 1000)
    rig.keep("graphs")
    found = counts(report, keys=("kernels", "graphs"))
    yield f"{found}", list(found.values()) == [1000] and not report["programs"][0]["notes"]


def memory_and_exit_with_nothing_released(rig: Rig) -> Claims:
    rig.hide_machine()
    _, report = rig.run("--trace memory", WORKLOAD, "memory")
    rig.keep("memory")
    kinds = report["programs"][0]["cuda_memory"]["kinds"]
    found = {kind: (row["bytes"] >> 20, row["peak_bytes"] >> 20) for kind, row in kinds.items() if kind != "static"}
    yield f"{found}", found == {"device": (64, 320), "pinned": (8, 8), "pool": (32, 32), "mapped": (16, 16)}
    failures = [row for row in report["events"] if row["kind"] == "allocation_failed"]
    yield f"{[row['summary'] for row in failures]}", [row["asked_bytes"] for row in failures] == [1 << 40]


def calls_and_ranges(rig: Rig) -> Claims:
    rig.hide_machine()
    said, report = rig.run("--trace full", WORKLOAD, "mixed", 1)
    rig.keep("full")
    yield exact(said, report)
    launched = {row["name"]: row["gpu_count"] for row in report["calls"] + report["ranges"] if row["gpu_count"]}
    frames = said["kernels"] // 250
    expected = {"frame": 250 * frames, "cuLaunchKernel": 50 * frames, "cuGraphLaunch": 200 * frames}
    yield f"launched by {launched}", expected.items() <= launched.items()


def occupancy(rig: Rig) -> Claims:
    for variant in range(6):
        said, report = rig.run("", WORKLOAD, "occupancy", variant)
        found = {f"grid {row['launch']['grid'][0]}": row["occupancy"] for row in report["kernels"]}
        ours = [(row["blocks_per_multiprocessor"], row["limit"]) for row in found.values()]
        yield f"as the driver says: {ours}", len(ours) == 6 and [it[0] for it in ours] == [said[key] for key in found]


def agent_killed_stalled_and_restarted(rig: Rig) -> Claims:
    agent = rig.serve()
    run = rig.launch("", WORKLOAD, "mixed", 12)
    wait_until(lambda: "workload" in output_of(*rig.agent, "trace"))
    for step in [signal.SIGSTOP, signal.SIGCONT, signal.SIGKILL]:
        time.sleep(2)
        agent.send_signal(step)
    agent.wait()
    rig.serve()
    stop = rig.record()
    yield exact(*rig.finish(run))
    later = sum(counts(stop()).values())
    yield f"the new agent gets {later} kernels", later > 0


def switching(first_mode: str, env: dict[str, str], rig: Rig) -> Claims:
    rig.serve()
    run = rig.launch(f"--trace {first_mode}", WORKLOAD, "mixed", 14, env=env)
    wait_until(lambda: "workload" in output_of(*rig.agent, "trace"))
    switches = 0
    for mode in itertools.cycle([*MODES[2:], "sampled", "off", "graphs", "memory", "full", "off", "kernels", "graphs"]):
        if rig.start(*rig.agent, "trace", mode).wait():
            break
        switches += 1
    _, report = rig.finish(run)
    lost, folded = report["lost"]["kernels"], sum(row["count"] for row in report["graphs"])
    yield f"{switches} switches, {lost} lost, {folded} graph launches", switches >= 12 and folded > 0
    yield f"each mode was seen; problems: {report['untraced']}", (
        report["programs"][0]["modes"] == MODES and not report["untraced"]
    )


def forks(rig: Rig) -> Claims:
    yield exact(*rig.run("--trace full", WORKLOAD, "forks", 100))


def threads_streams_and_processes(rig: Rig) -> Claims:
    script = f"for i in 1 2 3 4; do {WORKLOAD} threads 32 2000 & done; wait"
    _, report = rig.run("--trace full", "sh", "-c", script)
    yield exact({"kernels": 4 * 32 * 2000}, report)
    yield "each is tied to its range", [row["gpu_count"] for row in report["ranges"]] == [32 * 2000] * 4


def device_resets(rig: Rig) -> Claims:
    said, report = rig.run("", WORKLOAD, "resets", 3)
    yield exact(said, report)
    device = report["programs"][0]["cuda_memory"]["kinds"]["device"]
    yield f"{device}", (device["bytes"], device["peak_bytes"]) == (0, 64 * MIB)


def a_million_names(rig: Rig) -> Claims:
    said, report = rig.run("--trace full", WORKLOAD, "names", 1_000_000)
    yield exact(said, report)
    grown_mib, ranges = (said["rss_bytes"] - said["early_rss_bytes"]) / MIB, report["ranges"]
    yield f"RSS grew by {grown_mib:.1f} MiB over the last 800,000", grown_mib < 8
    yield f"{len(ranges)} rows hold them all", sum(row["count"] for row in ranges) == 1_000_000


def other_cupti(library: Path, rig: Rig) -> Claims:
    env = {"TEGRALENS_CUPTI": str(library)}
    if any(old in library.name for old in ["10.2", "11.4"]):
        _, report = rig.run("", WORKLOAD, "mixed", 1, env=env)
        yield "refused, and the program runs", "too old" in report["untraced"][0]["reason"]
        return
    runs = [("full", "mixed", 1), ("kernels", "graph", 3000), ("graphs", "graph", 1000)]
    runs += [("kernels", "launches", 99_999)]
    for mode, *command in runs:
        said, report = rig.run(f"--trace {mode}", WORKLOAD, *command, env=env)
        found, lost = sum(counts(report).values()), report["lost"]["kernels"]
        whole = sum(row["count"] for row in report["graphs"])
        # Some releases deliver a whole graph before it has run, without times. That must be counted.
        is_accounted = found + 200 * (whole + lost) == said["kernels"] and (whole or not lost)
        yield f"{mode}: {found} kernels and {whole} whole graphs, {lost} lost", is_accounted
    said, report = rig.run("--trace sampled", WORKLOAD, "launches", 600_000, env=env)
    share = sum(counts(report).values()) / said["kernels"]
    yield f"sampled gives {share:.2f} of the count", 0.6 < share < 1.1


def sigkill(rig: Rig) -> Claims:
    rig.serve()
    take = rig.watch()
    for per_second in [500, 200_000]:
        program = rig.start(WORKLOAD, "killed", per_second, env=rig.variables("--trace", "kernels"))
        missing_ms = 1e3 * (json.loads(program.communicate()[0])["killed_at_s"] - take()["last_end_s"])
        yield f"at {per_second} kernels a second the last {missing_ms:.0f} ms are missing", missing_ms <= 250


def stack_limit(rig: Rig) -> Claims:
    stack = rig.run("", WORKLOAD, "stack", 1024, 0)[1]["programs"][0]["stacks"][0]
    said, report = rig.run("", WORKLOAD, "stack", stack["advised_limit_bytes"], 0)
    yield f"{stack['summary'][:215]}…", (stack["most_local_bytes"], stack["advised_limit_bytes"]) == (64, 128)
    yield f"it freed {said['freed_bytes'] >> 20} MiB", abs(said["freed_bytes"] - stack["savable_bytes"]) <= 2 * MIB
    yield "the new limit is seen", report["programs"][0]["stacks"][0]["limit_bytes"] == 128
    said, report = rig.run("", WORKLOAD, "stack", 1024, 1)
    yield "so is one that a kernel raised", report["programs"][0]["stacks"][0]["limit_bytes"] == said["limit_bytes"]


def sampled_totals(rig: Rig) -> Claims:
    # What comes after the last burst, up to 0.6 s, is not in an estimate.
    for command in [("launches", 1_500_000), ("graph", 45_000), ("steady", 2000, 6)]:
        said, report = rig.run("--trace sampled", WORKLOAD, *command)
        share, busy = sum(counts(report).values()) / said["kernels"], report["programs"][0]["gpu_busy_percent"]
        yield f"{command[0]}: {share:.2f} of the count, {busy:.0f}% busy", 0.8 < share < 1.1


def perform(name: str, check: Check) -> bool:
    started_s, claims = time.monotonic(), []
    with Rig(arguments.binaries, arguments.output) as rig:
        try:
            claims.extend(check(rig))
        except Exception:  # noqa: BLE001 - whatever went wrong, the other checks are still worth their GPU time
            claims.append((traceback.format_exc(limit=-2), False))
    lines = [f"  {'ok    ' if holds else 'FAILED'} {claim}" for claim, holds in claims]
    print("\n".join([f"{name} ({time.monotonic() - started_s:.0f} s)", *lines]), flush=True)
    return all(holds for _, holds in claims)


def main() -> int:
    print(machine(), flush=True)
    arguments.output.mkdir(parents=True, exist_ok=True)
    build_workload(WORKLOAD)
    build_floor()
    # Sharing the GPU makes launches queue up, which is when CUPTI's faults show.
    together = [
        *[resnet_beside_torch_profiler, *harm.SHARED, *layers_and_tokens.CHECKS],
        *[a_million_names, known_launches_through_the_agent, agent_killed_stalled_and_restarted],
        *[occupancy, forks, threads_streams_and_processes, device_resets],
    ]
    shared: dict[str, Check] = {check.__name__: check for check in together}
    shared |= {f"torch.profiler in {mode}": partial(harm.torch_profiler, mode, {}) for mode in MODES}
    shared |= {f"switching from {mode}": partial(switching, mode, {}) for mode in ["off", "graphs"]}
    shared |= {f"cupti {library.name}": partial(other_cupti, library.resolve()) for library in arguments.cupti}
    if arguments.llama:
        shared["llama.cpp through the agent"] = partial(harm.llama_cpp_through_the_agent, arguments.llama.resolve())
        shared["requests, live"] = partial(layers_and_tokens.requests_of_llama_cpp_live, arguments.llama.resolve())
    one_by_one = [jax_autotuning, whole_graphs, memory_and_exit_with_nothing_released, calls_and_ranges, *harm.ALONE]
    one_by_one += [black_box, prometheus, container_without_cupti, sigkill, stack_limit, sampled_totals]
    one_by_one += who_took_the_time.CHECKS + watching.CHECKS
    alone: dict[str, Check] = {check.__name__: check for check in [*one_by_one, *answers.CHECKS, *counters.CHECKS]}
    alone |= other_profilers.CHECKS
    # Its recording is kept, and should show no other check's programs.
    alone["torch.profiler in kernels"] = shared.pop("torch.profiler in kernels")
    for library in arguments.soak:
        title, path = f"soak of {library}", library.resolve()
        shared |= {f"{title} in {mode}": partial(harm.soak, path, mode, arguments.soak_seconds) for mode in MODES}
        shared[f"{title}, switching"] = partial(switching, "graphs", {"TEGRALENS_CUPTI": str(path)})
        shared[f"{title} beside torch.profiler"] = partial(harm.torch_profiler, "kernels", {"LD_PRELOAD": str(path)})
        alone[f"{title}, a long graph run"] = partial(harm.long_graph_run, path, 5000 * arguments.soak_seconds)
    passed = []
    for checks, threads in [(shared, arguments.threads), (alone, 1)]:
        chosen = [name for name in checks if not arguments.only or any(word in name for word in arguments.only)]
        with ThreadPoolExecutor(threads) as pool:
            passed += pool.map(perform, chosen, [checks[name] for name in chosen])
    print(f"{sum(passed)} of {len(passed)} checks passed")
    return 0 if passed and all(passed) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, nargs="?", default=REPOSITORY / "target/release")
    parser.add_argument("output", type=Path, nargs="?", default=REPOSITORY / "target/gpu")
    parser.add_argument("--cupti", type=Path, nargs="*", default=[])
    parser.add_argument("--soak", type=Path, nargs="*", default=[])
    parser.add_argument("--soak-seconds", type=int, default=30)
    parser.add_argument("--llama", type=Path)
    parser.add_argument("--threads", type=int, default=6, help="how many checks share the GPU")
    parser.add_argument("--only", nargs="*", help="the checks whose names hold one of these words")
    arguments = parser.parse_args()
    sys.exit(main())
