"""What the programs of this folder are made of. Each part returns what it did, by the program's own clock."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import torch
import torchvision

Json = dict[str, Any]
Step = Callable[[int], object]
PROGRAMS: dict[str, Callable[[], Json]] = {}

RIVAL = """
import sys, time, torch
x = torch.randn(6144, 6144, device="cuda"); (x @ x).sum().item(); print(flush=True)
delay_s, length_s = map(float, sys.stdin.readline().split())
time.sleep(delay_s); end = time.time() + length_s
while time.time() < end: (x @ x)[0, 0].item()
sys.stdin.read()
"""


def program(function: Callable[[], Json]) -> Callable[[], Json]:
    PROGRAMS[function.__name__] = function
    return function


def truth(*loops: Json, **warnings: int) -> Json:
    """The right answer: the loops, and how many warnings there are of each kind."""
    return {"loops": list(loops), "warnings": warnings}


def vision(name: str) -> torch.nn.Module:
    return getattr(torchvision.models, name)(weights=None).cuda().half().eval()


def image(size: int = 224, batch: int = 1) -> torch.Tensor:
    return torch.randn(batch, 3, size, size).half()


def classifier(name: str, size: int = 224, batch: int = 1) -> Step:
    """Uploads an image, runs a model, and downloads the result."""
    model, pixels = vision(name), image(size, batch)
    torch.cuda.synchronize()
    return lambda _: model(pixels.cuda()).cpu()


def graphed(name: str) -> Step:
    """The same, with the model in a CUDA graph."""
    model, pixels, graph = vision(name), image().pin_memory(), torch.cuda.CUDAGraph()
    on_gpu = pixels.cuda()
    model(on_gpu)
    with torch.cuda.graph(graph):
        result = model(on_gpu)
    # The graph needs the model's weights to stay.
    return lambda _: (model, on_gpu.copy_(pixels, non_blocking=True), graph.replay(), result.cpu())


def products(count: int, size: int = 4096) -> Step:
    """Work that the GPU bounds: about 0.2 ms for each product on an H100."""
    matrix = torch.randn(size, size, device="cuda").half()
    return lambda _: [(matrix @ matrix).tanh_() for _ in range(count)][-1][0, 0].item()


def burn(seconds: float) -> None:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def sleep_until(moment: float) -> None:
    time.sleep(max(0, moment - time.perf_counter()))


def delayed(step: Step, seconds: dict[int, float], wait: Callable[[float], None] = time.sleep) -> Step:
    """Waits before some frames."""
    return lambda index: (wait(seconds[index]) if index in seconds else None, step(index))


def camera(step: Step, hz: float, frames: int) -> Json:
    """Runs on a fixed beat, and skips the beats that it misses."""
    start, beat, dropped = time.perf_counter(), 0, 0
    for index in range(frames):
        sleep_until(start + beat / hz)
        dropped = beat - index
        step(index)
        beat = max(beat + 1, int((time.perf_counter() - start) * hz) + 1)
    return {"frames": frames, "beat_hz": hz, "dropped": dropped}


def paced(step: Step, hz: float, frames: int) -> Json:
    """Sleeps for what is left of each period, as a rate limiter does, so that it drifts."""
    dropped = 0
    for index in range(frames):
        start = time.perf_counter()
        step(index)
        sleep_until(start + 1 / hz)
        dropped += round((time.perf_counter() - start) * hz) - 1
    return {"frames": frames, "beat_hz": hz, "dropped": dropped}


def free(step: Step, frames: int) -> Json:
    for index in range(frames):
        step(index)
    return {"frames": frames, "beat_hz": None, "dropped": None}


def threads(*jobs: Callable[[], Any], has_streams: bool = True) -> list[Any]:
    """Runs each job on a thread, by default with a stream of its own."""
    results: list[Any] = [None] * len(jobs)

    def run(index: int) -> None:
        with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream() if has_streams else None):
            results[index] = jobs[index]()

    started = [threading.Thread(target=run, args=(index,)) for index in range(len(jobs))]
    for thread in started:
        thread.start()
    for thread in started:
        thread.join()
    return results


def cameras(*plans: tuple[Step, float, int], has_streams: bool = True) -> list[Json]:
    """Runs cameras side by side, once each has warmed up."""
    ready = threading.Barrier(len(plans))

    def job(step: Step, hz: float, frames: int) -> Callable[[], Json]:
        return lambda: (step(-1), ready.wait(), camera(step, hz, frames))[-1]

    return threads(*(job(*plan) for plan in plans), has_streams=has_streams)


def marked(name: str, step: Step) -> Step:
    def run(index: int) -> None:
        with torch.cuda.nvtx.range(name.format(index)):
            step(index)

    return run


def rival(is_traced: bool = False) -> Callable[[float, float], None]:
    """Starts another process with a CUDA context. Returns what makes it take the GPU after a delay, for a time."""
    env = {name: value for name, value in os.environ.items() if is_traced or "INJECTION" not in name}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen([sys.executable, "-c", RIVAL], env=env, text=True, **pipes)
    process.stdout.readline()
    return lambda delay_s, length_s: print(delay_s, length_s, file=process.stdin, flush=True)
