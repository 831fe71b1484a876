"""Programs of a robot's perception. Each returns its right answer, with or without a planted fault."""

import random
import time

import torch
import torchvision
from parts import (
    Json,
    Step,
    burn,
    camera,
    cameras,
    classifier,
    delayed,
    free,
    graphed,
    image,
    marked,
    products,
    program,
    rival,
    truth,
    vision,
)


def voxels(seed: int) -> Step:
    """Sorts a cloud of points, whose number varies, into cells."""
    cloud, chance = torch.rand(120_000, 3).pin_memory(), random.Random(seed)

    def step(_: int) -> None:
        points = cloud[: chance.randrange(90_000, 120_000)].cuda(non_blocking=True)
        cells = (points[points[:, 2] > 0.1] * 64).long()
        (cells[:, 0] * 64 + cells[:, 1]).unique(return_counts=True)[1].cpu()

    return step


@program
def tracker_between_detections() -> Json:
    """Every third frame runs a detector, and the others only a small tracker."""
    detect, track = classifier("resnet50", 320), classifier("alexnet", 96)
    detect(0), track(0)
    return truth(camera(lambda index: (track if index % 3 else detect)(index), 30, 180))


@program
def segmentation() -> Json:
    """A large mask is downloaded, and the CPU works on it for most of the period."""
    model = torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights=None, weights_backbone=None)
    model, pixels = model.cuda().half().eval(), image(720)

    def step(_: int) -> None:
        model(pixels.cuda())["out"].argmax(1).byte().cpu()
        burn(0.05)

    step(0)
    return truth(camera(step, 12, 72))


@program
def lidar_and_camera() -> Json:
    return truth(*cameras((classifier("resnet34"), 30, 180), (voxels(8), 10, 60)))


@program
def slow_stretch() -> Json:
    """For twelve frames in a row, the work after the model takes too long."""
    infer = classifier("mobilenet_v2")
    infer(0)
    return truth(camera(lambda index: (infer(index), 80 <= index < 92 and burn(0.045)), 30, 160), slow_frame=1)


@program
def hitch_and_two_freezes() -> Json:
    step = marked("Frame {}", delayed(classifier("alexnet"), {50: 0.06, 110: 1.1, 190: 1.4}))
    step(0)
    return truth(camera(step, 60, 260), slow_frame=1, freeze=2)


@program
def rival_among_holders() -> Json:
    """Of two other processes that hold the GPU, one uses it."""
    idle, take, step = rival(), rival(), products(6, 8192)
    step(0), idle(0, 0), take(2, 1.7)
    return truth(camera(step, 15, 85), gpu_contention=1)


@program
def tiles() -> Json:
    """A large picture goes through one model in six tiles."""
    model, pixels = vision("squeezenet1_1"), torch.randn(6, 1, 3, 256, 256).half()

    def step(_: int) -> None:
        torch.cat([model(tile) for tile in pixels.cuda()]).cpu()

    step(0)
    return truth(camera(step, 10, 60))


@program
def speech_chunks() -> Json:
    """Five times a second, an encoder runs, and then a decoder for some words."""
    encode, chance = classifier("resnet18"), random.Random(9)
    decoder, word = torch.nn.TransformerEncoderLayer(512, 8).cuda().eval(), torch.randn(1, 1, 512, device="cuda")

    def step(index: int) -> None:
        encode(index)
        free(lambda _: decoder(word).argmax().item(), chance.randrange(3, 12))

    step(0)
    return truth(camera(step, 5, 36))


@program
def camera_and_statistics() -> Json:
    """Twice a second, another thread takes a histogram for the exposure."""
    picture = torch.rand(1080, 1920, device="cuda")
    return truth(*cameras((graphed("resnet18"), 30, 200), (lambda _: picture.histc(64).cpu(), 2, 14)))


@program
def one_eye_stalls() -> Json:
    """Two cameras have one model and one rate."""
    stalling = delayed(classifier("resnet18"), {55: 0.22})
    return truth(*cameras((classifier("resnet18"), 20, 120), (stalling, 20, 116)), slow_frame=1)


@program
def lidar_blackout() -> Json:
    step = delayed(voxels(10), {45: 2.2})
    step(0)
    return truth(camera(step, 20, 90), freeze=1)


@program
def cache_trimming() -> Json:
    """Every 50th frame gives PyTorch's cache back, and writes a log."""
    infer = classifier("resnet34", batch=4)
    infer(0)

    def step(index: int) -> None:
        infer(index)
        if index % 50 == 30:
            torch.cuda.empty_cache()
            time.sleep(0.06)

    return truth(camera(step, 40, 230), slow_frame=1)
