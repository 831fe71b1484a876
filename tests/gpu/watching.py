"""The checks of `tegralens watch` on real programs, which check.py runs. Each needs the GPU to itself."""

import json
import shutil
import sys
import time
from pathlib import Path

from rig import PROGRAMS, Claims, Json, Rig, wait_until


def watched(rig: Rig, *command: str | Path) -> list[Json]:
    """Traces a program while nothing but a watcher runs, which has its own agent. Returns the alerts."""
    alerts, own = rig.path / "alerts", {"TEGRALENS_RUNTIME_DIR": str(rig.path / "run")}
    alerts.write_text("")
    started = rig.log().count("Watching") if (rig.path / "log").exists() else 0
    flags = ["--output", rig.path / "incidents", "--exec", f"cat >>{alerts}"]
    watcher = rig.start(rig.binaries / "tegralens", "watch", *flags, env=own)
    wait_until(lambda: rig.log().count("Watching") > started)
    rig.start(*rig.agent, "run", "--", sys.executable, *command).communicate()
    time.sleep(8)
    watcher.terminate()
    watcher.wait()
    shutil.copytree(rig.path / "incidents", rig.output / "incidents", dirs_exist_ok=True)
    shutil.rmtree(rig.path / "incidents")
    return [json.loads(line) for line in alerts.read_text().splitlines()]


def the_incident_of_a_hiccup(rig: Rig) -> Claims:
    alerts = watched(rig, PROGRAMS / "apps.py", "hiccup")
    yield f"{[alert['text'] for alert in alerts]}", [alert["kind"] for alert in alerts] == ["slow_frame"]
    stem = rig.output / "incidents" / alerts[0]["incident"]
    yield "its page names the function", "flush_detections" in stem.with_suffix(".html").read_text()
    report, count = rig.report(stem.with_suffix(".mcap")), json.loads(stem.with_suffix(".json").read_text())["count"]
    yield f"it happened {count} times, and {report['duration_s']:.1f} s are whole", count == 4 and report["complete"]


def no_incident_of_a_healthy_camera(rig: Rig) -> Claims:
    alerts = watched(rig, PROGRAMS / "apps.py", "steady")
    yield f"{[alert['text'] for alert in alerts]}", not alerts


CHECKS = [the_incident_of_a_hiccup, no_incident_of_a_healthy_camera]
