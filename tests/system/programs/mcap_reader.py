"""Reads recordings with the reference MCAP reader, and their envelopes as docs/format.md describes them.

Usage: mcap_reader.py [--in-time-order] RECORDING...
"""

import argparse
import struct
from collections.abc import Iterator

from mcap.reader import NonSeekingReader, make_reader

ENVELOPE = struct.Struct("<IHHIQQQ")
BOARD, READINGS = 3, 4


def kinds(message: bytes) -> Iterator[int]:
    offset = 0
    while offset < len(message):
        length, kind, *_ = ENVELOPE.unpack_from(message, offset)
        offset += ENVELOPE.size + length
        yield kind
    assert offset == len(message), "a message ends within a frame"


def check(path: str, in_time_order: bool) -> None:
    with open(path, "rb") as file:
        reader = make_reader(file, validate_crcs=True)
        assert reader.get_header().profile == "tegralens/1"
        expected_messages = reader.get_summary().statistics.message_count
        assert sum(1 for _ in reader.iter_messages()) == expected_messages
    with open(path, "rb") as file:
        messages = list(NonSeekingReader(file, validate_crcs=True).iter_messages(log_time_order=False))
    assert len(messages) == expected_messages
    assert {(channel.topic, channel.message_encoding) for _, channel, _ in messages} == {("frames", "tegralens-frames")}
    times_ns = [message.log_time for _, _, message in messages]
    assert not in_time_order or times_ns == sorted(times_ns), f"sorting {path} by time would reorder its frames"
    found = [kind for _, _, message in messages for kind in kinds(message.data)]
    assert found[0] == BOARD and READINGS in found
    print(f"ok {path}: {len(found)} frames in {len(messages)} messages")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--in-time-order", action="store_true", help="fail if a message's time is before the last one's")
parser.add_argument("recordings", nargs="+")
arguments = parser.parse_args()
for recording in arguments.recordings:
    check(recording, arguments.in_time_order)
