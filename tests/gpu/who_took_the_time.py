"""The checks of the CPU's samples and of GPU time by process, which check.py runs. Each needs the GPU to itself."""

import json
import sys
import time

from rig import PROGRAMS, WORK, Claims, Rig, output_of

APPS = (sys.executable, PROGRAMS / "apps.py")

# Each program's period and its busy time, in milliseconds.
TURN_TAKERS = [(2000, 900), (3300, 700)]
AT_THE_SAME_TIME = [[(100, 30), (70, 10.5)], [(33.3, 13), (16.67, 3)], [(10, 10), (10, 10)], [(16.67, 3.3), (20, 20)]]


def the_function_of_a_hiccup(rig: Rig) -> Claims:
    _, report = rig.run("", *APPS, "hiccup")
    named = [finding for finding in report["findings"] if "flush_detections" in finding["summary"]]
    frames = [fact["text"] for finding in named for fact in finding["evidence"] if fact["label"] == "Frames"]
    yield f"{[finding['summary'] for finding in named]}", frames == ["52, 152, 252 and 352"]


def the_rival_of_a_victim(rig: Rig) -> Claims:
    bully = rig.start(*APPS, "bully")
    idler = rig.start(sys.executable, "-c", "import torch\ntorch.zeros(1).cuda()\nwhile True: pass")
    _, report = rig.run("", *APPS, "victim")
    findings = [finding for finding in report["findings"] if finding["kind"] == "gpu_contention"]
    suspects = [[suspect["pid"] for suspect in finding["suspects"]] for finding in findings]
    yield f"{[finding['summary'] for finding in findings]}, and not {idler.pid}", suspects == [[bully.pid]]


def shares_of(rig: Rig, plan: list[tuple[float, float]]) -> tuple[str, list[float]]:
    """Runs untraced programs for 10 s. Returns a line on their true and estimated shares, and the errors."""
    programs = []
    for period_ms, busy_ms in plan:
        programs.append(rig.start(WORK / "duty", str(period_ms), str(busy_ms), 10))
        programs[-1].stdout.readline()
    time.sleep(1)
    stop = rig.record()
    for program in programs:
        print(file=program.stdin, flush=True)
    busy_s = [json.loads(program.stdout.readline())["busy_s"] for program in programs]
    time.sleep(1)
    report = stop()
    for program in programs:
        program.stdin.close()
        program.wait()
    percents = {row["pid"]: row["gpu_percent"] for row in report["processes"]}
    found = [percents[program.pid] * report["gpu_time"]["seconds"] / 10 for program in programs]
    true = [10 * seconds for seconds in busy_s]
    line = f"{plan}: {[round(it, 1) for it in found]}% for a true {[round(it, 1) for it in true]}%"
    return line, [estimate - truth for estimate, truth in zip(found, true, strict=True)]


def shares_of_untraced_programs(rig: Rig) -> Claims:
    output_of("nvcc", "-O2", "-arch=native", "-o", WORK / "duty", PROGRAMS / "duty.cu")
    rig.serve()
    for plan in [TURN_TAKERS[:1], TURN_TAKERS]:
        line, errors = shares_of(rig, plan)
        yield line, max(map(abs, errors)) <= 5
    # NVML cannot tell these apart well, so only their sum is held to the truth. docs/performance.md has their errors.
    for plan in AT_THE_SAME_TIME:
        line, errors = shares_of(rig, plan)
        yield f"in sum, {line}", abs(sum(errors)) <= 10


CHECKS = [the_function_of_a_hiccup, the_rival_of_a_victim, shares_of_untraced_programs]
