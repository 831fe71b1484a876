"""The checks of findings, frames, energy and `compare`, which check.py runs."""

import ctypes
import json
import subprocess
import time
from pathlib import Path

from rig import RESNET, WORKLOAD, Claims, Json, Rig, output_of


def findings(report: Json, kind: str) -> list[Json]:
    return [finding for finding in report["findings"] if finding["kind"] == kind]


def frames_with_and_without_marks(rig: Rig) -> Claims:
    rig.hide_machine()
    marked, unmarked = (rig.run(flags, *RESNET, "paced", 1, 1000)[1]["frames"][0] for flags in ["--nvtx", ""])
    for frames, source, slack in [(marked, "nvtx", 0), (unmarked, "sequence", 10)]:
        yield f"{frames['count']} of 1000 from {frames['source']}, p50 {frames['p50_ns'] / 1e6:.2f} ms", (
            frames["source"] == source and abs(frames["count"] - 1000) <= slack
        )


def planted_stall(rig: Rig) -> Claims:
    rig.hide_machine()
    for flags in ["--nvtx", ""]:
        found = findings(rig.run(flags, *RESNET, "paced", 1, 120, 80)[1], "slow_frame")
        named = [it for it in found if abs(it["figures"]["frame_number"] - 80) <= 1 and "a gap of" in it["summary"]]
        yield f"of {len(found)}: {[it['summary'] for it in named or found]}", (
            len(named) == 1 and 18e6 < named[0]["figures"]["gap_ns"] < 23e6
        )
    rig.keep("stall")
    rig.run("", *RESNET, "paced", 128, 40)
    rig.keep("slowed")


def planted_leak(rig: Rig) -> Claims:
    rig.hide_machine()
    said, report = rig.run("", WORKLOAD, "leak", 64)
    rig.keep("leak")
    [leak] = findings(report, "memory_leak")
    yield f"{said['mib_per_hour']:.0f} MiB per hour planted: {leak['summary']}", (
        leak["pid"] == said["pid"] and abs(leak["figures"]["mib_per_hour"] / said["mib_per_hour"] - 1) < 0.1
    )
    yield "its twin has none", not findings(rig.run("", WORKLOAD, "leak", 0)[1], "memory_leak")


def energy_beside_nvml(rig: Rig) -> Claims:
    nvml, gpu, millijoules = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p(), ctypes.c_ulonglong()
    assert nvml.nvmlInit_v2() == nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(gpu)) == 0

    def counter_j() -> float:
        assert nvml.nvmlDeviceGetTotalEnergyConsumption(gpu, ctypes.byref(millijoules)) == 0
        return millijoules.value / 1e3

    rig.serve()
    stop, before_j = rig.record(), counter_j()
    time.sleep(3)
    output_of(*RESNET, "paced", 128, 600, env=rig.variables("--trace", "kernels"))
    time.sleep(1)
    report, counted_j = stop(), counter_j() - before_j
    energy, frames = report["energy"]["rails"][0], report["frames"][0]
    measured_j = report["energy_j"]
    yield f"{measured_j:.0f} J, and {counted_j:.0f} J by the counter", abs(measured_j / counted_j - 1) < 0.05
    yield f"{frames['energy_j']:.2f} J a frame, {energy['above_idle_joules']:.0f} J above idle in all", (
        0 < frames["energy_j"] * frames["count"] < measured_j
    )


def gate(rig: Rig) -> Claims:
    def run(name: str, size: int, count: int) -> Path:
        rig.run("", *RESNET, "paced", size, count)
        return rig.recording.rename(rig.path / name)

    for size, count, larger in [(64, 400, 72), (1, 1000, 64)]:
        runs = [run(f"{index}.mcap", size, count) for index in range(3)] + [run("slowed.mcap", larger, 400)]
        for before, after in [(0, 1), (1, 0), (0, 2), (2, 0), (1, 2), (2, 1), (0, 3)]:
            command = [rig.binaries / "tegralens", "compare", runs[before], runs[after], "--fail-over", "5%", "--json"]
            done = subprocess.run(command, capture_output=True, check=False)
            comparison = json.loads(done.stdout)
            [p50] = [change for change in comparison["changes"] if change["name"] == "frame_time_p50"]
            claim = f"batch {size} and {larger if after == 3 else size}: p50 {p50['change_percent']:+.1f}%"
            # At batch 1 the CPU sets the pace, and one run a side may be too noisy to judge.
            is_too_noisy = size == 1 and all("noise" in doubt for doubt in comparison["doubts"])
            right = [3] if after == 3 else [0, 1] if is_too_noisy else [0]
            yield f"{claim}, {comparison['regressions']}", done.returncode in right


CHECKS = [frames_with_and_without_marks, planted_stall, planted_leak, energy_beside_nvml, gate]
