"""Python programs for tests/system/tracing/python.sh. Each starts the probe as the CUDA driver would.

program.py ranges COUNT    so many ranges of different names; prints by how many MiB that made it grow
program.py load LIBRARY    loads a library after CUDA has started, as `import torch` would
"""

import ctypes
import os
import sys
from pathlib import Path


def rss_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def ranges(count: str) -> None:
    import nvtx

    before_bytes = rss_bytes()
    for number in range(int(count)):
        with nvtx.annotate(f"frame {number}"):
            pass
    print((rss_bytes() - before_bytes) >> 20)


if __name__ == "__main__":
    ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]).InitializeInjection()
    {"ranges": ranges, "load": ctypes.CDLL}[sys.argv[1]](sys.argv[2])
