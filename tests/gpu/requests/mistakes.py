"""Says what is wrong with the requests in a report, given the right answer."""

from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

# The GPU does not see how a program prepares a request before its first copy.
UNSEEN_MS = 8


def mistakes(report: Json, right: Json) -> Iterator[str]:
    found, wanted = report["requests"], right.get("requests", [])
    counts = [(it["tokens"], it["steps"]) for it in found]
    if counts != [(it["tokens"] if right["counts_tokens"] else None, it["tokens"]) for it in wanted]:
        yield f"tokens and steps {counts} instead of {[it['tokens'] for it in wanted]}"
        return
    for ours, theirs in zip(found, wanted, strict=True):
        if "tokens_per_s" in theirs and abs(ours["steps_per_s"] / theirs["tokens_per_s"] - 1) > 0.03:
            yield f"{ours['steps_per_s']:.1f} a second instead of {theirs['tokens_per_s']:.1f}"
        first_ms = (ours["first_token_ns"] or 0) / 1e6
        if not -1 - 0.05 * first_ms < theirs.get("first_token_ms", first_ms) - first_ms < UNSEEN_MS + 0.05 * first_ms:
            yield f"the first token after {first_ms:.1f} ms instead of {theirs['first_token_ms']:.1f}"
    loops = [loop["loop"] for loop in report["frames"] if loop["source"] == "steps"]
    yield from (it["summary"] for it in report["findings"] if it["severity"] != "hint" and it["loop"] in loops)
