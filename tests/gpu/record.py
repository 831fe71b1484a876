"""Records programs of the folder `loops` or `requests` on a GPU, each as NAME.mcap beside its answer in NAME.json.

Usage: record.py BINARIES FOLDER OUTPUT NAME...
A name may end in a dash and a tracing mode, or in a dash and a number for repeated runs.
NAME=COMMAND records another program, which prints its own answer.
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BINARIES, FOLDER, OUTPUT = Path(sys.argv[1]).resolve(), sys.argv[2], Path(sys.argv[3]).resolve()


def descendants(pid: int) -> list[int]:
    listed = subprocess.run(["pgrep", "--parent", str(pid)], capture_output=True, text=True, check=False).stdout
    return [each for child in map(int, listed.split()) for each in [child, *descendants(child)]]


def record(argument: str) -> None:
    name, _, command = argument.partition("=")
    with tempfile.TemporaryDirectory() as state, (OUTPUT / f"{name}.json").open("w") as answer:
        # The agent sees the machine's memory and the workload, but no host name, boot id or other process.
        proc = Path(state, "root/proc")
        proc.mkdir(parents=True)
        (proc / "meminfo").symlink_to("/proc/meminfo")
        agent = [BINARIES / "tegralens-agent", "--state-dir", state, "--root", proc.parent]
        function, _, mode = name.partition("-")
        flags = ["--force", "--output", OUTPUT / f"{name}.mcap", "--trace", mode if mode.isalpha() else "kernels"]
        flags += ["--nvtx"] * (FOLDER == "loops")
        program = command.split() if command else ["python3", "program.py", function, OUTPUT / "lock"]
        log = Path(state, "log")
        pipes = {"stdout": answer, "stderr": log.open("w")}
        run = subprocess.Popen([*agent, "run", *flags, "--", *program], cwd=Path(__file__).parent / FOLDER, **pipes)
        while run.poll() is None:
            for pid in descendants(run.pid):
                with contextlib.suppress(FileExistsError):
                    (proc / str(pid)).mkdir()
                    for file in ["stat", "status", "cmdline"]:
                        (proc / str(pid) / file).symlink_to(f"/proc/{pid}/{file}")
            time.sleep(0.3)
        print(name, log.read_text()[-2500:] if run.returncode else "is recorded", flush=True)


OUTPUT.mkdir(parents=True, exist_ok=True)
with ThreadPoolExecutor(6) as pool:
    list(pool.map(record, sys.argv[4:]))
(OUTPUT / "lock").unlink(missing_ok=True)
