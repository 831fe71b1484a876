"""What the checks and the benchmarks share: the real binaries, each set with an agent and a directory of its own."""

import atexit
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

REPOSITORY = Path(__file__).resolve().parents[2]
PROGRAMS = REPOSITORY / "tests/gpu/workloads"
CUDA = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
WORK = Path(tempfile.mkdtemp())
WORKLOAD, FLOOR = WORK / "workload", WORK / "floor.so"
MODES = ["off", "memory", "sampled", "graphs", "kernels", "full"]
MIB = 1 << 20

Json = dict[str, Any]
Word = str | int | Path
Claims = Iterator[tuple[str, object]]
RESNET = (sys.executable, PROGRAMS / "resnet50.py")

atexit.register(shutil.rmtree, WORK)


def words(command: tuple[Word, ...]) -> list[str]:
    return [str(word) for word in command]


def output_of(*command: Word, env: dict[str, str] | None = None) -> str:
    env = os.environ | (env or {})
    done = subprocess.run(words(command), capture_output=True, text=True, env=env, timeout=200, check=False)
    if done.returncode:
        raise RuntimeError(f"{' '.join(words(command))} gave {done.returncode}: {done.stderr[-1500:]}")
    return done.stdout


def build_workload(output: Path, *flags: str) -> None:
    output_of("nvcc", "-O2", "-arch=native", *flags, "-o", output, PROGRAMS / "workload.cu", "-lcuda")


def build_layers(output: Path) -> None:
    output_of("nvcc", "-O2", "-arch=native", "-o", output, PROGRAMS / "layers.cu", "-ldl")


def build_with_cupti(output: Path, source: str, *flags: str) -> None:
    cupti = [f"-I{CUDA}/include", f"-L{CUDA}/lib64", f"-Wl,-rpath,{CUDA}/lib64", "-lcupti"]
    output_of("cc", "-O2", "-o", output, PROGRAMS / source, *cupti, *flags)


def build_floor() -> None:
    build_with_cupti(FLOOR, "floor.c", "-shared", "-fPIC")


def build_opencl_program(output: Path) -> None:
    """With the system's loader, since CUDA's has no layers."""
    directory = f"/usr/lib/{output_of('cc', '-print-multiarch').strip()}"
    loader = (f"{directory}/libOpenCL.so.1", f"-Wl,--disable-new-dtags,-rpath,{directory}")
    output_of("cc", "-O2", "-pthread", "-o", output, REPOSITORY / "tests/system/programs/opencl/program.c", *loader)


def children(pid: int) -> list[int]:
    return [int(child) for child in output_of("pgrep", "--parent", pid).split()]


def cpu_s(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def machine() -> str:
    gpu = output_of("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader", "--id=0").strip()
    model = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line)
    return f"{gpu}; {model.split(': ')[1]}, {os.cpu_count()} cores"


def wait_until(holds: Callable[[], object]) -> None:
    deadline_s = time.monotonic() + 60
    while time.monotonic() < deadline_s:
        if holds():
            return
        time.sleep(0.05)
    raise TimeoutError("waited in vain")


def counts(report: Json, pid: int | None = None, keys: tuple[str, ...] = ("kernels",)) -> dict[str, int]:
    totals: dict[str, int] = {}
    for row in (row for key in keys for row in report[key] if pid in (None, row["pid"])):
        totals[row["name"]] = totals.get(row["name"], 0) + row["count"]
    return totals


def exact(said: Json, report: Json) -> tuple[str, bool]:
    """The claim that the report has each kernel, and no word of a problem."""
    found, lost = sum(counts(report).values()), report["lost"]["kernels"]
    remarks = [row["reason"] for row in report["untraced"]] + [it for row in report["programs"] for it in row["notes"]]
    claim = "; ".join([f"{found} of {said['kernels']} kernels, {lost} lost", *remarks])
    return claim, (found, lost, remarks) == (said["kernels"], 0, [])


class Rig:
    def __init__(self, binaries: Path, output: Path = WORK) -> None:
        self.binaries, self.output = binaries.resolve(), output
        self.path = Path(tempfile.mkdtemp(dir=WORK))
        self.agent: list[Word] = [self.binaries / "tegralens-agent", "--state-dir", self.path]
        self.recording = self.path / "run.mcap"
        self.started: list[subprocess.Popen[str]] = []
        self.ticket = ""
        os.environ["TEGRALENS_CONFIG_DIR"] = str(WORK / "config")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.started:
            process.kill()
            process.wait()

    def hide_machine(self) -> None:
        """The agent then sees the machine's memory and its GPU, but no host name, boot id or process."""
        (self.path / "root/proc").mkdir(parents=True)
        (self.path / "root/proc/meminfo").symlink_to("/proc/meminfo")
        self.agent += ["--root", self.path / "root"]

    def start(self, *command: Word, env: dict[str, str] | None = None) -> subprocess.Popen[str]:
        with (self.path / "log").open("a") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self.started.append(subprocess.Popen(words(command), text=True, env=os.environ | (env or {}), **pipes))
        return self.started[-1]

    def log(self) -> str:
        return (self.path / "log").read_text()

    def serve(self, *flags: str) -> subprocess.Popen[str]:
        """Keeps its address when it is started again."""
        address = self.ticket.split("/")[2] if self.ticket else "127.0.0.1:0"
        agent = self.start(*self.agent, "serve", "--listen", address, *flags)
        wait_until(lambda: self.start(*self.agent, "ticket").wait() == 0)
        self.ticket = output_of(*self.agent, "ticket").strip()
        return agent

    def serve_counters(self) -> subprocess.Popen[str]:
        agent = self.serve("--counters")
        wait_until(lambda: "counter.sm_active" in self.status()["metrics"])
        return agent

    def status(self) -> Json:
        """The agent's, which it would not be with a --root."""
        return json.loads(output_of(*self.agent[:3], "status", "--json"))

    def variables(self, *flags: str) -> dict[str, str]:
        return dict(line.split("=", 1) for line in output_of(*self.agent, "env", *flags).splitlines())

    def record(self) -> Callable[[], Json]:
        """Gives what stops it and gives the report."""
        path = Path(tempfile.mkdtemp(dir=self.path)) / "live.mcap"
        recorder = self.start(self.binaries / "tegralens", "record", self.ticket, "--output", path)
        wait_until(lambda: path.exists() and path.stat().st_size)

        def stop() -> Json:
            time.sleep(1)
            recorder.terminate()
            recorder.wait()
            return self.report(path) | {"path": path, "file_bytes": path.stat().st_size}

        return stop

    def watch(self) -> Callable[[], Json]:
        """Gives what says what a viewer has had since it was last called."""
        viewer = self.start(self.binaries / "watch-kernels", self.ticket)

        def take() -> Json:
            time.sleep(0.6)
            print(file=viewer.stdin, flush=True)
            return json.loads(viewer.stdout.readline())

        take()
        return take

    def launch(self, flags: str, *command: Word, env: dict[str, str] | None = None) -> subprocess.Popen[str]:
        return self.start(*self.agent, "run", *flags.split(), "--force", "-o", self.recording, "--", *command, env=env)

    def finish(self, run: subprocess.Popen[str]) -> tuple[Json, Json]:
        """The last line that the program printed, and the report on it."""
        printed, _ = run.communicate(timeout=120)
        if run.returncode:
            raise RuntimeError(f"{run.args} gave {run.returncode}: {self.log()[-1500:]}")
        return json.loads(printed.splitlines()[-1]), self.report(self.recording)

    def run(self, flags: str, *command: Word, env: dict[str, str] | None = None) -> tuple[Json, Json]:
        return self.finish(self.launch(flags, *command, env=env))

    def keep(self, name: str) -> Path:
        """Copies the last run's recording to the output."""
        return Path(shutil.copy(self.recording, self.output / f"{name}.mcap"))

    def report(self, path: Path, *flags: str) -> Json:
        return json.loads(output_of(self.binaries / "tegralens", "report", "--json", path, *flags))


class Loads:
    """A running loads.py."""

    def __init__(self, rig: Rig, env: dict[str, str]) -> None:
        self.process = rig.start(sys.executable, PROGRAMS / "loads.py", env=env)

    def run(self, name: str, seconds: float) -> float:
        """Gives the median milliseconds of one."""
        print(name, seconds, file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())["ms"]
