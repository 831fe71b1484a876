"""Programs with a planted fault. A report on them must have their loops, and that warning alone."""

import time

import torch
from parts import (
    Json,
    burn,
    camera,
    cameras,
    classifier,
    delayed,
    free,
    image,
    paced,
    products,
    program,
    rival,
    truth,
    vision,
)


@program
def one_stream_stall() -> Json:
    """Two cameras share the default stream, and one of them stalls."""
    stalling = delayed(classifier("resnet18"), {90: 0.15})
    return truth(*cameras((stalling, 25, 150), (classifier("alexnet"), 11, 66), has_streams=False), slow_frame=1)


@program
def two_freezes() -> Json:
    """A rate limiter around a CUDA graph."""
    model, pixels, graph = vision("resnet50"), image().pin_memory(), torch.cuda.CUDAGraph()
    on_gpu = pixels.cuda()
    model(on_gpu)
    with torch.cuda.graph(graph):
        result = model(on_gpu)
    step = delayed(lambda _: (on_gpu.copy_(pixels, non_blocking=True), graph.replay(), result.cpu()), {80: 1.3, 210: 2})
    return truth(paced(step, 50, 300), freeze=2)


@program
def dead_camera() -> Json:
    """One of two cameras stops for good."""
    loops = cameras((classifier("resnet18"), 30, 240), (classifier("vgg11"), 12, 36))
    return truth(loops[0], loops[1] | {"dropped": "any"}, freeze=1)


@program
def traced_rival() -> Json:
    """A loop that runs free loses the GPU to a traced process."""
    take, step = rival(is_traced=True), products(30)
    step(0)
    take(2, 1.5)
    return truth(free(step, 700), gpu_contention=1)


@program
def periodic_flush() -> Json:
    step = delayed(classifier("mobilenet_v3_small"), dict.fromkeys(range(25, 150, 30), 0.09), burn)
    step(0)
    return truth(camera(step, 20, 150), slow_frame=1)


@program
def free_freeze() -> Json:
    """A loop that runs free stands still in the middle of a frame."""
    model, pixels = vision("resnet50"), image(batch=32).pin_memory()

    def step(index: int) -> None:
        result = model(pixels.cuda())
        time.sleep(2 if index == 400 else 0)
        result.cpu()

    return truth(free(step, 600), freeze=1)
