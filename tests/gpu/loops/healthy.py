"""Programs with nothing wrong. A report on them must have their loops, and no warning."""

import queue
import random
import time

import torch
from parts import (
    Json,
    camera,
    cameras,
    classifier,
    free,
    image,
    marked,
    products,
    program,
    rival,
    sleep_until,
    threads,
    truth,
    vision,
)


@program
def twin_cameras() -> Json:
    """The same model at nearly the same rate."""
    return truth(*cameras((classifier("resnet18"), 30, 180), (classifier("resnet18"), 29, 174)))


@program
def pipeline() -> Json:
    """One loop on three threads and streams, whose frames take longer than the beat."""
    model, pixels, work = vision("resnet18"), image(), products(110)
    prepared, inferred = queue.Queue(), queue.Queue()

    def prepare(_: int) -> None:
        prepared.put((pixels.cuda() * 0.5 + 1).clamp(0, 1))
        torch.cuda.current_stream().synchronize()

    def infer(_: int) -> None:
        result = model(prepared.get())
        torch.cuda.current_stream().synchronize()
        inferred.put(result)

    def publish(index: int) -> None:
        inferred.get().float().softmax(1)
        work(index)

    loop, *_ = threads(lambda: camera(prepare, 25, 200), lambda: free(infer, 200), lambda: free(publish, 200))
    return truth(loop)


@program
def image_server() -> Json:
    """Requests come at random, some of them seconds apart."""
    step, chance = classifier("resnet34"), random.Random(1)
    waits_s = [chance.expovariate(12) if index % 25 else 1.6 for index in range(70)]
    return truth(free(lambda index: (time.sleep(waits_s[index]), step(index)), 70))


@program
def growing_input() -> Json:
    """The input doubles half-way, beside a process that only holds the GPU."""
    idle_rival = rival()
    small, large = products(10, 3072), products(10, 5120)
    small(0), large(0)
    loop = camera(lambda index: (small if index < 120 else large)(index), 40, 240)
    idle_rival(0, 0)
    return truth(loop)


@program
def jittery_camera() -> Json:
    """Frames come up to 10 ms late, and have a varying number of crops."""
    detect, crop, chance = classifier("resnet18"), torch.randn(64, 64, device="cuda"), random.Random(2)
    detect(0), crop.sigmoid()
    start = time.perf_counter()
    for index in range(180):
        sleep_until(start + index / 30 + chance.uniform(0, 0.01))
        detect(index)
        for _ in range(chance.randrange(6)):
            crop.sigmoid().sum().item()
    return truth({"frames": 180, "beat_hz": 30, "dropped": 0})


@program
def marked_cameras() -> Json:
    """Two threads give their frames the same name."""
    front, rear = (marked("frame {}", classifier(name)) for name in ["resnet18", "squeezenet1_1"])
    return truth(*cameras((front, 20, 120), (rear, 15, 90)))
