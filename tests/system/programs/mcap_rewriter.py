"""Writes a recording anew with the reference MCAP writer, as its tools do.

Usage: mcap_rewriter.py RECORDING OUTPUT lz4|zstd|none crc|no-crc
"""

import sys

from mcap.reader import NonSeekingReader
from mcap.writer import CompressionType, Writer

recording, output, compression, checksums = sys.argv[1:]
with open(recording, "rb") as source, open(output, "wb") as target:
    writer = Writer(target, compression=CompressionType[compression.upper()], enable_crcs=checksums == "crc")
    writer.start(profile="tegralens/1")
    channel = writer.register_channel("frames", "tegralens-frames", 0)
    for _, _, message in NonSeekingReader(source).iter_messages(log_time_order=False):
        writer.add_message(channel, message.log_time, message.data, message.publish_time)
    writer.finish()
