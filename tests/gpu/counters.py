"""The checks of the hardware counters and of OpenCL, which check.py runs."""

import csv
import os
import shutil
import signal
import time

from rig import WORK, WORKLOAD, Claims, Json, Loads, Rig, build_opencl_program, children, counts, output_of, wait_until

SM_ACTIVE = "sm__cycles_active.avg.pct_of_peak_sustained_elapsed"


def top_means(report: Json) -> dict[str, float]:
    means = report["kernels"][0]["counters"]["means"]
    return {name.removeprefix("counter."): round(mean, 1) for name, mean in means.items()}


def counters_tell_three_loads_apart(rig: Rig) -> Claims:
    rig.hide_machine()
    rig.serve_counters()
    loads = Loads(rig, rig.variables("--trace", "kernels"))
    expected = {
        "tensor": lambda it: it["sm_active"] > 90 and it["tensor_active"] > 60,
        "fp32": lambda it: it["sm_active"] > 90 and it["tensor_active"] < 1,
        "spin": lambda it: it["sm_active"] < 2 and it["occupancy"] < 1,
    }
    for name in expected:
        loads.run(name, 0.01)
    stop_all = rig.record()
    for name, holds in expected.items():
        stop = rig.record()
        loads.run(name, 2)
        report = rig.report(stop()["path"], "--from", "0.7", "--to", "1.9")
        load, means = report["metrics"]["gpu.load"]["mean"], top_means(report)
        yield f"{name}: load {load:.0f}%, {means}", load > 95 and holds(means)
    report = stop_all()
    shutil.copy(report["path"], rig.output / "counters.mcap")
    yield f"lost: {report['lost']}", not any(report["lost"].values())


def counters_beside_nsight_compute(rig: Rig) -> Claims:
    """The kernel rests for as long as it runs, so samples whose clock had drifted would show less."""
    ncu = ("ncu", "--clock-control", "none", "--launch-count", 1, "--csv", "--metrics", SM_ACTIVE)
    rows = csv.DictReader(line for line in output_of(*ncu, WORKLOAD, "blocks", 50, 1).splitlines() if line[0] == '"')
    replayed = float(next(rows)["Metric Value"])
    rig.serve_counters()
    stop = rig.record()
    output_of(WORKLOAD, "blocks", 50, 60, env=rig.variables("--trace", "kernels"))
    path = stop()["path"]
    for span in [("--to", "5"), ("--from", "55")]:
        sampled = top_means(rig.report(path, *span))["sm_active"]
        yield f"{' '.join(span)} s: SMs {sampled}% active, and {replayed}% by ncu", abs(sampled - replayed) < 1


def counters_with_a_second_sampler_and_after_a_crash(rig: Rig) -> Claims:
    agent = rig.serve_counters()
    with Rig(rig.binaries) as other:
        other.serve("--counters")
        wait_until(lambda: "has the counters" in other.status()["unavailable"].get("counters.rate", ""))
        yield "the second is told why, and the first goes on", "counters.rate" in rig.status()["metrics"]
    os.kill(children(agent.pid)[0], signal.SIGKILL)
    wait_until(lambda: "crashed" in rig.status()["unavailable"].get("counters.rate", ""))
    started_s = time.monotonic()
    wait_until(lambda: "counter.sm_active" in rig.status()["metrics"])
    yield f"a killed one is back after {time.monotonic() - started_s:.0f} s", agent.poll() is None


def opencl_with_and_without_cupti(rig: Rig) -> Claims:
    """On PoCL. One that was built for CUDA, named by OCL_ICD_VENDORS, is seen by both CUPTI and the layer."""
    rig.hide_machine()
    build_opencl_program(program := WORK / "opencl")
    for title, env in [("with", {}), ("without", {"TEGRALENS_CUPTI": "absent"})]:
        _, report = rig.run("", program, "Portable", "whole", 1000, env=env)
        yield f"{title} CUPTI: {counts(report)}, {report['programs'][0]['notes']}", (
            counts(report) == dict.fromkeys(["no_event", "at_once", "late", "never"], 1000)
        )
    rig.keep("opencl")


CHECKS = [
    counters_tell_three_loads_apart,
    counters_beside_nsight_compute,
    counters_with_a_second_sampler_and_after_a_crash,
    opencl_with_and_without_cupti,
]
