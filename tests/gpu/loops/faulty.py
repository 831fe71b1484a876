"""Programs with a planted fault. A report on them must have their loops, and that warning alone."""

import gc
import json
import os
import queue
import random
import signal
import threading
import time

import torch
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
    paced,
    products,
    program,
    rival,
    sleep_until,
    threads,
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
    return truth(paced(delayed(graphed("resnet50"), {80: 1.3, 210: 2}), 50, 300), freeze=2)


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


@program
def queued_camera() -> Json:
    """A camera keeps its frames during a stall, so that the loop catches up and drops none."""
    step = classifier("resnet18")
    step(0)
    start = time.perf_counter()
    for index in range(200):
        sleep_until(start + index / 40)
        time.sleep(0.25 if index == 111 else 0)
        step(index)
    return truth({"frames": 200, "beat_hz": 40, "dropped": 0}, slow_frame=1)


@program
def overloaded() -> Json:
    """For a time, the work takes longer than the beat."""
    usual, heavy = products(40), products(130)
    usual(0)
    return truth(camera(lambda index: (heavy if 100 <= index < 140 else usual)(index), 50, 260), slow_frame=1)


@program
def marked_hang() -> Json:
    """A marked loop hangs for good, until its watchdog kills it."""
    step = marked("infer", classifier("googlenet"))
    step(0)
    print(json.dumps(truth(camera(step, 15, 60) | {"dropped": "any"}, freeze=1)), flush=True)
    time.sleep(4)
    os.kill(os.getpid(), signal.SIGKILL)
    return {}


@program
def twin_freeze() -> Json:
    """Of three cameras with one model, one goes dark for a time."""
    dark = delayed(classifier("squeezenet1_1"), {70: 1.5})
    plans = [(classifier("squeezenet1_1"), 25, 175), (dark, 24, 132), (classifier("squeezenet1_1"), 25, 175)]
    return truth(*cameras(*plans), freeze=1)


@program
def saturated_victim() -> Json:
    """A loop that keeps the GPU full shares it with a process that is not traced."""
    take, step = rival(), products(60)
    step(0)
    take(2.5, 2)
    return truth(free(step, 450), gpu_contention=1)


@program
def copy_streams_stall() -> Json:
    """Uploads, kernels and downloads have a stream each, and the results are once fetched late."""
    model, pixels, results = vision("resnet18"), image(batch=4).pin_memory(), torch.empty(4, 1000).half().pin_memory()
    up, run, down = (torch.cuda.Stream() for _ in range(3))

    def step(index: int) -> None:
        with torch.cuda.stream(up):
            on_gpu = pixels.cuda(non_blocking=True)
        run.wait_stream(up)
        with torch.cuda.stream(run):
            result = model(on_gpu)
        time.sleep(0.12 if index == 77 else 0)
        down.wait_stream(run)
        with torch.cuda.stream(down):
            results.copy_(result, non_blocking=True)
        down.synchronize()

    step(0)
    return truth(camera(step, 30, 170), slow_frame=1)


@program
def random_hitches() -> Json:
    """Marks cover only the launches, and the program sleeps at random."""
    model, pixels = vision("resnet34"), image(batch=8).pin_memory()
    launch = marked("frame", lambda _: model(pixels.cuda(non_blocking=True)))
    step = delayed(lambda index: (launch(index), torch.cuda.synchronize()), {31: 0.07, 44: 0.2, 120: 0.11, 157: 0.09})
    step(0)
    return truth(camera(step, 30, 190), slow_frame=1)


@program
def stuck_training() -> Json:
    """A training stands still once, in the middle of its only epoch."""
    model, pixels = vision("mobilenet_v2").float().train(), torch.randn(32, 3, 128, 128).pin_memory()
    optimizer = torch.optim.AdamW(model.parameters())

    def step(_: int) -> None:
        with torch.enable_grad():
            optimizer.zero_grad()
            model(pixels.cuda()).square().mean().backward()
            optimizer.step()

    return truth(free(delayed(step, {131: 2.5}), 220), freeze=1)


@program
def stream_for_each_frame() -> Json:
    """Each frame takes a new stream, and the camera is dark for a while."""
    infer = classifier("resnet18")

    def step(index: int) -> None:
        with torch.cuda.stream(torch.cuda.Stream()):
            infer(index)

    free(step, 32)
    return truth(camera(delayed(step, {100: 1.2}), 30, 200) | {"frames": 232}, freeze=1)


@program
def two_causes() -> Json:
    """Every 40th frame begins late, and one has far more work."""
    infer, heavy = classifier("efficientnet_b0"), products(500)
    late_s = dict.fromkeys(range(10, 170, 40), 0.06)
    step = delayed(lambda index: (infer(index), heavy(index) if index == 63 else None), late_s)
    infer(0), products(1)(0)
    return truth(camera(step, 25, 170), slow_frame=2)


@program
def twin_on_one_stream_dark() -> Json:
    """Two cameras have one model and one stream, and one of them goes dark."""
    dark = delayed(classifier("alexnet"), {60: 1.6})
    return truth(*cameras((classifier("alexnet"), 25, 190), (dark, 20, 120), has_streams=False), freeze=1)


@program
def graph_victim() -> Json:
    """A camera's graph has long kernels, and loses the GPU twice to a traced process and to one that is not."""
    first, second = rival(is_traced=True), rival()
    model, pixels, graph = vision("vit_b_16"), image(batch=48).cuda(), torch.cuda.CUDAGraph()
    model(pixels)
    with torch.cuda.graph(graph):
        result = model(pixels)
    first(1.5, 1), second(4.5, 1.2)
    return truth(camera(lambda _: (graph.replay(), result.cpu()), 20, 150), gpu_contention=2)


@program
def stage_stall() -> Json:
    """The second of two stages stalls, and its queue fills and drains."""
    detect, track, detections = classifier("resnet18"), classifier("squeezenet1_1", 128), queue.Queue()
    warm, follow = threading.Barrier(2), lambda index: (detections.get(), time.sleep(0.3 * (index == 90)), track(index))
    loop, _ = threads(
        lambda: (detect(0), warm.wait(), camera(lambda index: detections.put(detect(index)), 30, 190))[-1],
        lambda: (track(0), warm.wait(), free(follow, 190)),
    )
    return truth(loop, slow_frame=1)


@program
def free_hitches() -> Json:
    """A marked loop that runs free stops for 150 ms once a second."""
    step, last = marked("step {}", classifier("regnet_y_400mf", batch=4)), [time.perf_counter() + 1.5]

    def hitching(index: int) -> None:
        if time.perf_counter() - last[0] > 1:
            last[0] = time.perf_counter()
            burn(0.15)
        step(index)

    return truth(free(hitching, 520), slow_frame=1)


@program
def slow_sensor() -> Json:
    """A sensor at 4 Hz misses one beat, and later ten."""
    step = delayed(classifier("densenet121"), {9: 0.26, 20: 2.5})
    step(0)
    return truth(camera(step, 4, 32), slow_frame=1, freeze=1)


@program
def garbage_collection() -> Json:
    """Python's collector goes through a large heap every 45th frame."""
    heap, step = [[index] for index in range(3_000_000)], classifier("resnet18")
    step(len(heap))
    return truth(camera(lambda index: (step(index), index % 45 == 20 and gc.collect()), 30, 190), slow_frame=1)


@program
def held_lock() -> Json:
    """Two cameras wait for a lock that a third thread holds."""
    lock = threading.Lock()

    def guarded(step: Step) -> Step:
        return lambda index: (lock.acquire(), lock.release(), step(index))

    def hold(index: int) -> None:
        if index == 70:
            lock.acquire()
            threading.Timer(1.6, lock.release).start()

    first, second = guarded(classifier("resnet18")), guarded(classifier("mobilenet_v3_small"))
    return truth(*cameras((lambda index: (first(index), hold(index)), 25, 140), (second, 10, 55)), freeze=2)


@program
def victim_beside_another() -> Json:
    """Of two cameras, only one has kernels that are long enough to lose by a rival."""
    take, heavy = rival(), products(8, 8192)
    step = lambda index: (index == 50 and take(0, 2), heavy(index))
    return truth(*cameras((step, 20, 140), (products(1, 512), 8, 56)), gpu_contention=1)


@program
def burst_of_hitches() -> Json:
    """A graph's loop with a rate limiter stumbles five times within a second."""
    step = delayed(graphed("resnet18"), dict.fromkeys([120, 123, 131, 133, 140], 0.05))
    return truth(paced(step, 40, 250), slow_frame=1)


@program
def marked_stages_freeze() -> Json:
    """Only the stages of a frame have marks, and the last one stands still once."""
    model, pixels, kept = vision("resnet18"), image(), {}
    stages = [
        marked("preprocess", lambda _: kept.update(pixels=pixels.cuda() * 0.5)),
        marked("inference", lambda _: kept.update(result=model(kept["pixels"]))),
        marked("postprocess", delayed(lambda _: kept["result"].topk(5)[1].cpu(), {83: 1.7})),
    ]
    step = lambda index: [stage(index) for stage in stages]
    step(0)
    return truth(camera(step, 30, 160), freeze=1)


@program
def fast_control() -> Json:
    """A controller at 200 Hz is held up three times."""
    model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(3))).cuda()
    state = torch.randn(256)
    step = delayed(lambda _: model(state.cuda()).tanh().cpu(), {200: 0.032, 610: 0.052, 850: 0.042})
    step(0)
    return truth(camera(step, 200, 1100), slow_frame=1)


@program
def snapshots() -> Json:
    """One of two cameras downloads and saves a picture every 20th frame."""
    infer, picture = classifier("resnet18"), torch.rand(3, 1080, 1920, device="cuda")
    save = lambda: ((picture * 255).byte().cpu(), time.sleep(0.11))
    saving = lambda index: (infer(index), index % 20 == 19 and save())
    return truth(*cameras((classifier("resnet34"), 30, 200), (saving, 15, 95)), slow_frame=1)


@program
def stuck_batch_job() -> Json:
    """A loop that runs free hangs for good, until it is killed."""
    print(json.dumps(truth(free(classifier("resnet34", batch=16), 700), freeze=1)), flush=True)
    time.sleep(4)
    os.kill(os.getpid(), signal.SIGTERM)
    return {}


@program
def video_file() -> Json:
    """The GPU waits while a file is decoded, and every twelfth picture takes longer to decode."""
    step, chance = classifier("resnet18"), random.Random(7)
    decoding_s = {index: chance.uniform(0.003, 0.005) * (1 if index % 12 else 3) for index in range(600)}
    return truth(free(delayed(step, decoding_s, burn), 600), gpu_starved=1)
