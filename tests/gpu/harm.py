"""The checks that the probe harms no program and says when it cannot see, which check.py runs."""

import json
import signal
import sys
import time
from pathlib import Path

from answers import findings
from rig import (
    FLOOR,
    MIB,
    MODES,
    PROGRAMS,
    RESNET,
    WORKLOAD,
    Claims,
    Json,
    Rig,
    Word,
    counts,
    exact,
    output_of,
    wait_until,
)

PROGRAM = (sys.executable, PROGRAMS / "programs.py")


def profiler_got_all(said: Json) -> tuple[str, bool]:
    """Its spin of two million cycles takes about a millisecond, which a mixed-up clock would not give."""
    sessions = said["sessions"]
    has_all = all((it["Functor_add"], it["sin_kernel"]) == (100, 10) and 5e5 < it["spin_ns"] < 5e7 for it in sessions)
    return f"torch.profiler got {sessions}", has_all


def torch_profiler(mode: str, env: dict[str, str], rig: Rig) -> Claims:
    """With a libcupti in LD_PRELOAD the program has two, since PyTorch loads its own too."""
    rig.hide_machine()
    said, report = rig.run(f"--trace {mode}", *PROGRAM, "profiled", env=env)
    yield profiler_got_all(said)
    if mode == "off":
        return
    failures = sum(row["asked_bytes"] == 1 << 40 for row in report["events"])
    yield f"{failures} failed allocations were seen before, between and after", failures >= 3
    spans = [span for row in report["untraced"] for span in row["spans"]]
    yield f"not traced: {spans}", len(spans) == 2 and len(report["untraced"]) == 1 and len(report["warnings"]) == 1
    if mode in ["graphs", "kernels", "full"]:
        found = [sum(count for name, count in counts(report).items() if word in name) for word in ["Mul", "_add"]]
        spin_ns = sum(row["total_ns"] for row in report["kernels"] if "spin" in row["name"])
        yield f"the probe got {found} of its own and the profiler's, and a spin of {spin_ns} ns", (
            found == [150, 0] and report["lost"]["kernels"] == 0 and 5e5 < spin_ns < 5e7
        )
    if mode == "kernels" and not env:
        rig.keep("profiled")


def cuda_before_torch(rig: Rig) -> Claims:
    said, report = rig.run("--trace memory", *PROGRAM, "cuda_before_torch")
    yield profiler_got_all(said)
    yield f"it uses {said['cuptis']}", len(said["cuptis"]) == 1 and "site-packages" in said["cuptis"][0]
    yield "it is traced", report["programs"][0]["cuda_memory"]["failed"] >= 3


def jax_profiler(rig: Rig) -> Claims:
    env = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    said, report = rig.run("", *PROGRAM, "jax_profiled", env=env)
    yield f"it got {said['sessions']}", said["sessions"] == [100, 100]
    yield f"the probe says {[row['reason'] for row in report['untraced']]}", report["untraced"]


def numbered_ranges(rig: Rig) -> Claims:
    for mode in ["off", "memory", "kernels"]:
        grown_mib = rig.run(f"--trace {mode}", *PROGRAM, "numbered_ranges")[0]["grown_bytes"] / MIB
        yield f"400,000 names in {mode} add {grown_mib:.1f} MiB", grown_mib < 4


def through_the_agent(rig: Rig, *command: Word) -> tuple[Json, Json, tuple[str, bool]]:
    """Runs it once under floor.c, which only counts CUPTI's records, and once with the variables of `env`."""
    count_file = rig.path / "count"
    output_of(*command, env={"CUDA_INJECTION64_PATH": str(FLOOR), "FLOOR_COUNT_FILE": str(count_file)})
    rig.serve()
    stop = rig.record()
    said = json.loads(output_of(*command, env=rig.variables("--trace", "kernels")).splitlines()[-1])
    report = stop()
    return said, report, exact({"kernels": int(count_file.read_text())}, report)


def pytorch_through_the_agent(rig: Rig) -> Claims:
    _, report, claim = through_the_agent(rig, *RESNET, "paced", 1, 200)
    yield claim
    yield f"no stack advice: {report['programs'][0]['stacks'][0]['summary']}", not findings(report, "stack_reservation")


def llama_cpp_through_the_agent(program: Path, rig: Rig) -> Claims:
    output_of(sys.executable, PROGRAMS / "llama_model.py", model := rig.path / "model.gguf")
    said, report, claim = through_the_agent(rig, program, model, "40:200", "300:100")
    yield claim
    tokens = sum(request["tokens"] for request in said["requests"])
    copies = counts(report, keys=("transfers",))["[CUDA memcpy DtoH]"]
    yield f"{copies} copies to the host for {tokens} tokens", copies == tokens


def failed_allocation_knows_what_was_held(rig: Rig) -> Claims:
    rig.serve()
    for mode in ["memory", "kernels"]:
        said, report = rig.run(f"--trace {mode}", *PROGRAM, "retry")
        failure = findings(report, "allocation_failed")[0]
        yield f"{mode}: its severity is {failure['severity']}", failure["severity"] == "warning"
        held_bytes = failure["figures"]["held_bytes"]
        yield f"{mode}: {held_bytes:.0f} B, and {said['held_bytes']} by PyTorch", (
            said["retries"] == 1 and 0 <= held_bytes - said["held_bytes"] < MIB
        )
    events = [row["summary"] for row in rig.status()["events"] if row["kind"] == "allocation_failed"]
    yield f"status has {events}", len(events) == 2


def unseen_work_is_named(rig: Rig) -> Claims:
    program = rig.path / "children"
    output_of("nvcc", "-arch=native", "-rdc=true", "-o", program, PROGRAMS / "children.cu", "-lcudadevrt")
    notes = rig.run("", program)[1]["programs"][0]["notes"]
    yield f"{notes}", len(notes) == 1 and "dynamic parallelism" in notes[0]


def launcher_leaves_a_child(rig: Rig) -> Claims:
    run = rig.launch("", "sh", "-c", f"(sleep 1; exec {WORKLOAD} launches 5000) &")
    yield exact(*rig.finish(run))


def stalled_agent_delays_no_frame(rig: Rig) -> Claims:
    agent, env, runs = rig.serve(), rig.variables("--trace", "kernels"), []
    stop = rig.record()
    for is_stalled in [False, True]:
        program = rig.start(WORKLOAD, "mixed", 4, env=env)
        wait_until(lambda pid=program.pid: f"({pid})" in output_of(*rig.agent, "trace"))
        if is_stalled:
            agent.send_signal(signal.SIGSTOP)
        said, ended_s = json.loads(program.stdout.readline()), time.monotonic()
        program.wait()
        runs.append(said | {"exit_s": time.monotonic() - ended_s})
    running, stalled = runs
    yield f"{stalled['kernels']} kernels, and {running['kernels']} beside a running agent", (
        stalled["kernels"] > 0.85 * running["kernels"]
    )
    yield f"the longest frame took {stalled['longest_frame_ms']:.1f} ms against {running['longest_frame_ms']:.1f}", (
        stalled["longest_frame_ms"] < running["longest_frame_ms"] + 20
    )
    yield f"it took {stalled['exit_s']:.2f} s to end, against {running['exit_s']:.2f}", (
        stalled["exit_s"] < running["exit_s"] + 2
    )
    agent.send_signal(signal.SIGCONT)
    time.sleep(4)
    report = stop()
    found, lost = sum(counts(report).values()), report["lost"]["kernels"]
    # Each run also copies its counter to the host.
    copies = sum(counts(report, keys=("transfers",)).values())
    launched = running["kernels"] + stalled["kernels"]
    yield f"{found} arrived and {lost} were counted", found + copies + lost == launched + 2


def soak(library: Path, mode: str, seconds: int, rig: Rig) -> Claims:
    """Launches, graphs and allocations for so long, and then threads that come and go, and resets."""
    env = {"TEGRALENS_CUPTI": str(library)}
    for command in [("mixed", seconds), ("threads", 32, 2000), ("resets", 2)]:
        said, report = rig.run(f"--trace {mode}", WORKLOAD, *command, env=env)
        whole = sum(row["count"] for row in report["graphs"])
        found = sum(counts(report).values()) + 200 * whole
        lost, program = report["lost"]["kernels"], report["programs"][0]
        if program["estimated"] or mode == "sampled" and not program["notes"]:
            is_right = found < 1.2 * said["kernels"]
        else:
            is_right = found == (0 if mode in MODES[:2] else said["kernels"])
        other_notes = [note for note in program["notes"] if "in place of a sample" not in note]
        yield f"{command[0]}: {found} of {said['kernels']} kernels, {lost} lost, {program['notes']}", (
            is_right and not lost and not report["untraced"] and not other_notes
        )


def long_graph_run(library: Path, launches: int, rig: Rig) -> Claims:
    said, report = rig.run("", WORKLOAD, "graph", launches, env={"TEGRALENS_CUPTI": str(library)})
    yield exact(said, report)
    yield f"{said['us']:.2f} µs a kernel, and {said['early_us']:.2f} at first", said["us"] < 1.3 * said["early_us"]
    grown_mib = (said["rss_bytes"] - said["early_rss_bytes"]) / MIB
    yield f"RSS grew by {grown_mib:.1f} MiB", grown_mib < 8


SHARED = [cuda_before_torch, jax_profiler, numbered_ranges, pytorch_through_the_agent, unseen_work_is_named]
SHARED += [launcher_leaves_a_child]
ALONE = [failed_allocation_knows_what_was_held, stalled_agent_delays_no_frame]
