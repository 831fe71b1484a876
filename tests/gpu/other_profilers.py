"""The checks of the import, which check.py runs: one program is traced by tegralens, and then by torch.profiler."""

import gzip
import sys
from functools import partial

from rig import PROGRAMS, Claims, Json, Rig, counts, output_of


def loops(report: Json) -> list[tuple[object, ...]]:
    return [(it["source"], it["range"], it["count"], it["beat_hz"] and round(it["beat_hz"])) for it in report["frames"]]


def own_layers(report: Json) -> dict[str, int]:
    """The runs of the layers that the program names. The trace has PyTorch's operators besides."""
    return {it["path"]: it["count"] for it in report["layers"] if it["path"] in ("backbone", "head", "forward")}


def warnings(report: Json) -> list[str]:
    return [finding["kind"] for finding in report["findings"] if finding["severity"] != "hint"]


def same_from_both(name: str, rig: Rig) -> Claims:
    program, frames = (sys.executable, PROGRAMS / "profiled.py", name), {"FRAMES": "60"}
    rig.hide_machine()
    _, own = rig.run("--trace kernels --nvtx", *program, env=frames)
    rig.keep(f"profiled-{name}")
    trace = rig.path / "trace.json"
    output_of(*program, trace, env=frames)
    (rig.output / f"profiled-{name}.json.gz").write_bytes(gzip.compress(trace.read_bytes()))
    imported = rig.report(trace)

    ours, theirs = counts(own), counts(imported)
    differences = {kernel[:200]: (ours.get(kernel), theirs.get(kernel)) for kernel in ours | theirs}
    differences = {kernel: pair for kernel, pair in differences.items() if pair[0] != pair[1]}
    yield f"{sum(ours.values())} kernels of {len(ours)} names, of which differ: {differences}", not differences
    ours, theirs = (counts(report, keys=("transfers",)) for report in (own, imported))
    yield f"copies: {ours} and {theirs}", ours == theirs
    yield f"loops: {loops(own)} and {loops(imported)}", loops(own) == loops(imported) != []
    yield f"layers: {own_layers(own)} and {own_layers(imported)}", own_layers(own) == own_layers(imported)
    expected = ["slow_frame"] if name == "stalled" else []
    yield f"warnings: {warnings(own)} and {warnings(imported)}", warnings(own) == warnings(imported) == expected


CHECKS = {
    f"import of {name}": partial(same_from_both, name)
    for name in ["detector", "stalled", "resnet", "training", "graphed"]
}
