"""Says what is wrong with the loops and findings in a report, given the right answer."""

import collections
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

# Frames that warm up are not in a program's own count.
WARM_UP_FRAMES = 3


def fits(found: Json, right: Json) -> bool:
    if abs(found["count"] - right["frames"]) > WARM_UP_FRAMES + right["frames"] // 100:
        return False
    if right["beat_hz"] is None or found["beat_hz"] is None:
        return right["beat_hz"] == found["beat_hz"]
    has_drops = right["dropped"] == "any" or abs(found["dropped"] - right["dropped"]) <= right["dropped"] / 20
    return has_drops and abs(found["beat_hz"] / right["beat_hz"] - 1) < 0.015


def mistakes(report: Json, right: Json) -> Iterator[str]:
    pid = next((loop["pid"] for loop in report["frames"] if fits(loop, right["loops"][0])), None)
    loops = [loop for loop in report["frames"] if pid in (None, loop["pid"])]
    if len(loops) != len(right["loops"]) or not all(any(fits(it, loop) for it in loops) for loop in right["loops"]):
        yield f"loops {[(it['count'], it['beat_hz'], it['dropped']) for it in loops]} instead of {right['loops']}"
    warnings = [finding for finding in report["findings"] if finding["severity"] != "hint"]
    found = dict(collections.Counter(finding["kind"] for finding in warnings))
    # A busy host can make any camera drop a frame, which the program then has counted.
    has_dropped = any(loop["dropped"] not in (None, 0, "any") for loop in right["loops"])
    if found != right["warnings"] and not (has_dropped and found == {"slow_frame": 1} | right["warnings"]):
        yield f"warnings {[finding['summary'] for finding in warnings]} instead of {right['warnings']}"
