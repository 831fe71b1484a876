"""The checks of layers and of a language model's requests, which check.py runs."""

import csv
import json
import sys
from pathlib import Path

from rig import FLOOR, MIB, PROGRAMS, WORK, Claims, Json, Rig, build_layers, output_of, wait_until

GRAPHED = (sys.executable, PROGRAMS / "programs.py", "graphed")
RESNET_LAYERS = ["conv1", "bn1", "relu", "maxpool", "layer1", "layer2", "layer3", "layer4", "avgpool", "fc"]


def ten_layers(rig: Rig, report: Json) -> Claims:
    layers = report["layers"][:-1]
    counts = {row["name"]: row["count"] for row in layers}
    yield f"{counts}", counts == dict.fromkeys(RESNET_LAYERS, 200)
    laptop, table = rig.binaries / "tegralens", rig.path / "kernels.csv"
    output_of(laptop, "export", rig.recording, "--format", "csv", "--table", "kernels", "--force", "--output", table)
    # The nodes of one launch share its correlation id, and nothing else has more than a few rows with one.
    launches: dict[str, list[int]] = {}
    for row in csv.DictReader(table.open()):
        launches.setdefault(row["correlation"], []).append(int(row["total_ns"]))
    graphs_ns = sum(sum(nodes) for nodes in launches.values() if len(nodes) > 100)
    layers_ns = sum(row["gpu_ns"] for row in layers)
    yield f"they add up to {layers_ns} ns, and the graph's nodes to {graphs_ns} ns", layers_ns == graphs_ns


def layers_of_a_graph(rig: Rig) -> Claims:
    yield from ten_layers(rig, rig.run("", *GRAPHED)[1])


def layers_of_a_graph_after_a_switch(rig: Rig) -> Claims:
    rig.serve()
    run = rig.launch("--trace memory", *GRAPHED, env={"WAITS_AFTER_CAPTURE": "1"})
    run.stdout.readline()
    wait_until(lambda: "python" in output_of(*rig.agent, "trace"))
    output_of(*rig.agent, "trace", "kernels")
    print(file=run.stdin, flush=True)
    yield from ten_layers(rig, rig.finish(run)[1])


def layers_without_end(rig: Rig) -> Claims:
    """CUPTI itself keeps some bytes for each node that was ever captured."""
    build_layers(program := WORK / "endless")
    command = (program, "endless", 2_000_000)
    for mode, floor in [("memory", {"FLOOR_IS_IDLE": "1"}), ("kernels", {})]:
        bare = json.loads(output_of(*command, env={"CUDA_INJECTION64_PATH": str(FLOOR)} | floor))
        said, report = rig.run(f"--trace {mode}", *command)
        ours_mib, cuptis_mib = ((it["rss_bytes"] - it["early_rss_bytes"]) / MIB for it in [said, bare])
        yield f"{mode}: 1,500,000 more names add {ours_mib:.1f} MiB, and {cuptis_mib:.1f} under CUPTI alone", (
            ours_mib - cuptis_mib < 8
        )
    runs, lost = sum(row["count"] for row in report["layers"][:-1]), report["lost"]["kernels"]
    yield f"{len(report['layers'])} rows have {runs} runs, and {lost} are lost", runs + lost == said["names"]


def requests_of_llama_cpp_live(program: Path, rig: Rig) -> Claims:
    output_of(sys.executable, PROGRAMS / "llama_model.py", model := rig.path / "model.gguf")
    rig.serve()
    for mode in ["graphs", "kernels"]:
        stop = rig.record()
        asked = ["50:300", "900:80:100", "2:150:0", "17:600"]
        said = json.loads(output_of(program, model, *asked, env=rig.variables("--trace", mode)).splitlines()[-1])
        found = stop()["requests"][-len(asked) :]
        tokens = [request["tokens"] for request in found]
        yield f"{mode}: {tokens} tokens", tokens == [request["tokens"] for request in said["requests"]]
        pairs = zip(found, said["requests"], strict=True)
        worst = max(abs(ours["tokens_per_s"] / theirs["tokens_per_s"] - 1) for ours, theirs in pairs)
        yield f"{mode}: the rates are within {worst:.2%}", worst < 0.03


CHECKS = [layers_of_a_graph, layers_of_a_graph_after_a_switch, layers_without_end]
