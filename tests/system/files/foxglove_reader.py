"""Reads an export for Foxglove with the reference MCAP reader, validates each message, and holds them to the report.

Usage: foxglove_reader.py MCAP REPORT_JSON
"""

import json
import re
import sys
from collections import defaultdict
from datetime import datetime
from pathlib import Path

from jsonschema import Draft7Validator
from mcap.reader import make_reader

report = json.loads(Path(sys.argv[2]).read_text())
messages, values, times_ns = defaultdict(list), defaultdict(list), []
with open(sys.argv[1], "rb") as file:
    reader = make_reader(file, validate_crcs=True)
    assert reader.get_summary().chunk_indexes, "it has no index"
    schemas = {schema.id: json.loads(schema.data) for schema in reader.get_summary().schemas.values()}
    for schema in schemas.values():
        Draft7Validator.check_schema(schema)
        assert schema["type"] == "object" and all(re.fullmatch(r"[A-Za-z]\w*", it) for it in schema["properties"])
    for schema, channel, message in reader.iter_messages(log_time_order=False):
        assert (schema.encoding, channel.message_encoding) == ("jsonschema", "json")
        content = json.loads(message.data)
        Draft7Validator(schemas[schema.id]).validate(content)
        messages[channel.topic].append(content | {"time_ns": message.log_time})
        times_ns.append(message.log_time)
        for field, value in content.items():
            values[schemas[schema.id]["properties"][field].get("description", "")].append(value)


def unix_s(text: str) -> float:
    """A time without an offset is in this machine's zone, as the export takes it."""
    return datetime.fromisoformat(text).timestamp()


assert times_ns == sorted(times_ns)
assert unix_s(report["started_at"]) <= times_ns[0] / 1e9
assert abs(times_ns[-1] / 1e9 - unix_s(report["ended_at"])) < 0.002
for name, metric in report["metrics"].items():
    own = values[f"{name}, in {metric['unit']}"]
    assert [len(own), min(own), max(own)] == [metric["count"], metric["min"], metric["max"]], name
loops = [frames for topic, frames in messages.items() if topic.startswith("/tegralens/loops/")]
found = sorted((len(frames), sum(frame.get("dropped", 0) for frame in frames)) for frames in loops)
assert found == sorted((loop["count"], loop["dropped"] or 0) for loop in report["frames"])
lines = messages["/tegralens/findings"]
assert sorted(line["name"] for line in lines) == sorted(finding["kind"] for finding in report["findings"])
for finding in report["findings"]:
    assert any(abs(line["time_ns"] / 1e9 - unix_s(finding["at"])) < 0.002 for line in lines)
    assert any(counts[finding["severity"] + "s"] for counts in messages["/tegralens/open_findings"])
print(f"ok {len(times_ns)} messages: {len(report['metrics'])} metrics, {len(loops)} loops, {len(lines)} findings")
