"""Holds the report that check.sh made to what the workloads and torch.profiler said."""

import json
import sys
from pathlib import Path
from typing import Any


def counts(rows: list[dict[str, Any]], pid: int) -> dict[str, int]:
    return {row["name"]: row["count"] for row in rows if row["pid"] == pid}


def same(ours: dict[str, int], theirs: dict[str, int]) -> bool:
    for name in sorted(ours.keys() | theirs.keys()):
        if ours.get(name) != theirs.get(name):
            print(f"  recorded {ours.get(name)}, expected {theirs.get(name)}: {name}")
    return bool(ours) and ours == theirs


def main() -> int:
    report, known, resnet, profiler = (json.loads(Path(path).read_text()) for path in sys.argv[1:])
    launches = counts(report["kernels"] + report["transfers"], known["pid"])
    kernels = counts(report["kernels"], resnet["pid"])
    load = report["metrics"].get("gpu.load", {"min": 0, "max": 0})
    held = max((row["peak_gpu_bytes"] or 0 for row in report["processes"] if row["pid"] == resnet["pid"]), default=0)
    reserved = resnet["reserved_bytes"]

    checks = {
        f"nothing is lost: {report['lost']}": report["complete"] and not any(report["lost"].values()),
        f"{sum(launches.values())} known operations match": same(launches, known["counts"]),
        f"{sum(kernels.values())} kernels of {len(kernels)} names match torch.profiler": same(kernels, profiler),
        f"GPU load goes from {load['min']}% to {load['max']}%": load["max"] > load["min"],
        f"ResNet-50 held {held >> 20} MiB, of which PyTorch reserved {reserved >> 20} MiB": held >= reserved > 0,
    }
    for claim, holds in checks.items():
        print("ok    " if holds else "FAILED", claim)
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
