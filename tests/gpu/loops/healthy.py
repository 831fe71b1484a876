"""Programs with nothing wrong. A report on them must have their loops, and no warning."""

import io
import queue
import random
import threading
import time

import torch
import torchvision
from parts import (
    Json,
    burn,
    camera,
    cameras,
    classifier,
    free,
    graphed,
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

    warm = threading.Barrier(3)
    loop, *_ = threads(
        lambda: (prepare(0), warm.wait(), camera(prepare, 25, 200))[-1],
        lambda: (infer(0), warm.wait(), free(infer, 200)),
        lambda: (publish(0), warm.wait(), free(publish, 200)),
    )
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


@program
def double_buffered() -> Json:
    """One camera alternates between two streams."""
    step, streams = classifier("resnet34"), [torch.cuda.Stream(), torch.cuda.Stream()]

    def alternate(index: int) -> None:
        with torch.cuda.stream(streams[index % 2]):
            step(index)

    alternate(0), alternate(1)
    return truth(camera(alternate, 30, 180))


@program
def train_and_validate() -> Json:
    """Validation has the batch size of the training, and each epoch ends with a checkpoint."""
    model, pixels = vision("resnet18").float().train(), torch.randn(48, 3, 160, 160).pin_memory()
    optimizer, labels = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9), torch.zeros(48).long().cuda()
    for _ in range(5):
        with torch.enable_grad():
            for _ in range(60):
                optimizer.zero_grad()
                loss = torch.nn.functional.cross_entropy(model.train()(pixels.cuda()), labels)
                loss.backward()
                optimizer.step()
                loss.item()
        for _ in range(8):
            model.eval()(pixels.cuda()).argmax(1).cpu()
        torch.save(model.state_dict(), io.BytesIO())
        time.sleep(0.3)
    return truth({"frames": 300, "beat_hz": None, "dropped": None})


@program
def one_kernel() -> Json:
    """A frame is one kernel, thirty times, and no copy."""
    values = torch.randn(1 << 26, device="cuda")
    return truth(camera(lambda _: ([values.sin_() for _ in range(30)], torch.cuda.synchronize()), 50, 250))


@program
def varying_sizes() -> Json:
    """Each input has one of six sizes."""
    model, chance = vision("resnet18"), random.Random(3)
    images = [image(size) for size in [160, 224, 288, 352, 448, 640]]
    for pixels in images:
        model(pixels.cuda()).cpu()
    return truth(camera(lambda _: model(chance.choice(images).cuda()).cpu(), 24, 150) | {"frames": 156})


@program
def changing_rate() -> Json:
    """A camera goes from 30 to 20 Hz, and the program works on for a moment after it."""
    step = classifier("shufflenet_v2_x1_0")
    step(0)
    first, second = camera(step, 30, 120), camera(step, 20, 60)
    time.sleep(1.2)
    return truth(first | {"frames": 180, "dropped": first["dropped"] + second["dropped"]})


@program
def unharmed() -> Json:
    """Another process takes the GPU, but this loop's kernels are too short to lose by it."""
    take, step = rival(), classifier("resnet50")
    step(0)
    take(2, 2)
    return truth(camera(step, 10, 60))


@program
def loader_fed() -> Json:
    """Offline inference waits for two workers that decode images."""
    model = vision("resnet18")
    data = torchvision.datasets.FakeData(16 * 250, (3, 192, 192), 10, torchvision.transforms.ToTensor())
    for pixels, _ in torch.utils.data.DataLoader(data, 16, num_workers=2):
        model(pixels.cuda().half()).argmax(1).cpu()
    return truth({"frames": 250, "beat_hz": None, "dropped": None})


@program
def crops() -> Json:
    """A detector, and then a classifier on each of up to seven crops."""
    detect, classify, chance = classifier("resnet18", 320), classifier("alexnet", 96), random.Random(4)
    detect(0), classify(0)
    return truth(camera(lambda index: (detect(index), free(classify, chance.randrange(8))), 20, 120))


@program
def slow_beside_fast() -> Json:
    """A map is updated twice a second, beside a loop that runs free."""
    fast, slow = classifier("resnet18"), products(20)
    fast(0), slow(0)
    done = threading.Event()

    def track() -> Json:
        count = 0
        while not done.is_set():
            fast(count)
            count += 1
        return {"frames": count, "beat_hz": None, "dropped": None}

    return truth(*threads(track, lambda: (camera(slow, 2, 16), done.set())[0]))


@program
def chat_server() -> Json:
    """A prompt, then a graph for each token, and seconds between requests."""
    layer = torch.nn.TransformerEncoderLayer(2048, 16, 8192, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 12).cuda().half().eval()
    token, graph = torch.randn(1, 1, 2048, device="cuda").half(), torch.cuda.CUDAGraph()
    model(token)
    with torch.cuda.graph(graph):
        result = model(token)
    for prompt, tokens, wait_s in [(300, 900, 2.5), (40, 1200, 2)]:
        model(torch.randn(1, prompt, 2048, device="cuda").half())
        free(lambda _: (graph.replay(), result.argmax().item()), tokens)
        time.sleep(wait_s)
    return truth({"frames": 2100, "beat_hz": None, "dropped": None})


@program
def worker_pool() -> Json:
    """Whichever of three workers is free takes a camera's next frame."""
    step, frames = classifier("resnet50"), queue.Queue()
    step(0)

    def work() -> None:
        step(0)
        warm.wait()
        for index in iter(frames.get, None):
            step(index)

    warm = threading.Barrier(4)

    def feed() -> Json:
        warm.wait()
        loop = camera(frames.put, 30, 180)
        for _ in range(3):
            frames.put(None)
        return loop | {"frames": 183}

    return truth(threads(feed, work, work, work)[0])


@program
def twins_on_one_stream() -> Json:
    """The same model at nearly the same rate, on the default stream."""
    return truth(*cameras((classifier("resnet18"), 30, 210), (classifier("resnet18"), 27, 189), has_streams=False))


@program
def late_camera() -> Json:
    """A second camera joins after three seconds, and only the first has marks."""
    first, second = marked("frame", classifier("mnasnet1_0")), classifier("vgg11", 160)
    warm = threading.Barrier(2)
    loops = threads(
        lambda: (first(0), warm.wait(), camera(first, 30, 210))[-1],
        lambda: (second(0), warm.wait(), time.sleep(3), camera(second, 12.5, 50))[-1],
    )
    return truth(*loops)


@program
def keyframes() -> Json:
    """Every fifth frame also runs a larger model, and still keeps the beat."""
    light, heavy = classifier("squeezenet1_0"), classifier("resnet50", 320)
    light(0), heavy(0)
    return truth(camera(lambda index: (light(index), heavy(index) if index % 5 == 0 else None), 25, 150))


@program
def batch_jobs() -> Json:
    """Jobs of different lengths come from a queue that is often empty."""
    step = products(12)
    step(0)
    for frames, wait_s in [(150, 1.4), (400, 2.1), (60, 1.2), (250, 1.6), (90, 0)]:
        free(step, frames)
        time.sleep(wait_s)
    return truth({"frames": 950, "beat_hz": None, "dropped": None})


@program
def stereo() -> Json:
    """One thread runs two branches on streams of their own, and joins their results."""
    model, pixels, branches = vision("resnet18"), image(batch=2), [torch.cuda.Stream(), torch.cuda.Stream()]

    def step(_: int) -> None:
        on_gpu, results = pixels.cuda(), []
        for eye, branch in zip(on_gpu, branches, strict=True):
            branch.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(branch):
                results.append(model(eye[None]))
        for branch in branches:
            torch.cuda.current_stream().wait_stream(branch)
        (results[0] - results[1]).abs().cpu()

    step(0)
    return truth(camera(step, 20, 130))


@program
def audio_chunks() -> Json:
    """A recurrent network takes 20 ms of sound at a time, and keeps its state on the GPU."""
    model, sound = torch.nn.GRU(161, 512, 3).cuda(), torch.randn(320).pin_memory()
    state = [torch.zeros(3, 1, 512, device="cuda")]

    def step(_: int) -> None:
        spectrum = torch.fft.rfft(sound.cuda(non_blocking=True)).abs().log1p()
        result, state[0] = model(spectrum[None, None], state[0])
        result.argmax().item()

    step(0)
    return truth(camera(step, 50, 300))


@program
def boxes() -> Json:
    """The kernels after the model depend on how many boxes it finds, and are left out if it finds none."""
    model, pixels, chance = vision("mobilenet_v2"), image(320), random.Random(5)
    corners = torch.rand(900, 4, device="cuda").cumsum(1)

    def step(index: int) -> None:
        scores = model(pixels.cuda())[0, : chance.choice([0, 0, 5, 70, 900]) if index else 900].float()
        if len(scores):
            corners[torchvision.ops.nms(corners[: len(scores)], scores, 0.5)].cpu()
        torch.cuda.synchronize()

    step(0)
    return truth(camera(step, 15, 100))


@program
def batched_cameras() -> Json:
    """Four images are uploaded and scaled one by one, go through the model together, and are downloaded one by one."""
    model, images = vision("resnet18"), [image(480).pin_memory() for _ in range(4)]

    def step(_: int) -> None:
        scaled = [torch.nn.functional.interpolate(pixels.cuda(non_blocking=True), 224) for pixels in images]
        for result in model(torch.cat(scaled)):
            result.softmax(0).cpu()

    step(0)
    return truth(camera(step, 29.97, 180))


@program
def three_rates() -> Json:
    return truth(*cameras((products(5), 60, 360), (classifier("alexnet"), 20, 120), (classifier("resnet34"), 5, 30)))


@program
def optical_flow() -> Json:
    """Each frame refines its estimate eight times, with the same kernels."""
    pixels, previous = image(256).float(), torch.randn(1, 3, 256, 256, device="cuda")
    refine = torch.nn.Sequential(torch.nn.Conv2d(6, 32, 3, 1, 1), torch.nn.ReLU(), torch.nn.Conv2d(32, 2, 3, 1, 1))
    refine.cuda()

    def step(_: int) -> None:
        current, flow = pixels.cuda(), torch.zeros(1, 256, 256, 2, device="cuda")
        for _ in range(8):
            warped = torch.nn.functional.grid_sample(previous, flow, align_corners=False)
            flow += refine(torch.cat([current, warped], 1)).permute(0, 2, 3, 1)
        previous.copy_(current)
        flow.cpu()

    step(0)
    return truth(camera(step, 45, 270))


@program
def text_embeddings() -> Json:
    """Each batch of a file has another length."""
    layer, chance = torch.nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True), random.Random(6)
    model = torch.nn.Sequential(torch.nn.Embedding(30000, 768), torch.nn.TransformerEncoder(layer, 6))
    model.cuda().half().eval()
    batches = [torch.randint(30000, (64, length)) for length in range(32, 257, 32)]
    for batch in batches:
        model(batch.cuda()).mean(1).cpu()
    return truth(free(lambda _: model(chance.choice(batches).cuda()).mean(1).cpu(), 900) | {"frames": 908})


@program
def two_graphs() -> Json:
    """A frame launches one graph, does something on the CPU, and launches another."""
    detect, describe = graphed("resnet34"), graphed("squeezenet1_1")
    return truth(camera(lambda index: (detect(index), burn(0.004), describe(index)), 30, 190))
