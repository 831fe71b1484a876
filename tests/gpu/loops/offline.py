"""Trainings and batch jobs, which run free. Each returns its right answer, with or without a planted fault."""

import time

import torch
from parts import Json, delayed, free, graphed, image, program, truth, vision


@program
def adversarial_training() -> Json:
    """A step updates two networks, each with its own optimiser."""
    maker, judge = (torch.nn.Sequential(*(torch.nn.Linear(4096, 4096) for _ in range(4))).cuda() for _ in range(2))
    optimizers, real = [torch.optim.Adam(it.parameters()) for it in [maker, judge]], torch.randn(512, 4096).pin_memory()

    @torch.enable_grad()
    def step(_: int) -> None:
        made = maker(torch.randn(512, 4096, device="cuda"))
        optimizers[1].zero_grad()
        (judge(made.detach()).mean() - judge(real.cuda(non_blocking=True)).mean()).backward()
        optimizers[1].step()
        optimizers[0].zero_grad()
        loss = -judge(made).mean()
        loss.backward()
        optimizers[0].step()
        loss.item()

    return truth(free(step, 300))


@program
def stalled_epoch() -> Json:
    """A training in mixed precision evaluates after each epoch, and stands still once within the third."""
    model, pixels = vision("resnet18").float(), torch.randn(64, 3, 128, 128).pin_memory()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    @torch.enable_grad()
    def step(_: int) -> None:
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            loss = model.train()(pixels.cuda()).square().mean()
        loss.backward()
        optimizer.step()

    for epoch in range(4):
        free(delayed(step, {60: 1.5} if epoch == 2 else {}), 90)
        free(lambda _: model.eval()(pixels[:16].cuda()).cpu(), 15)
        time.sleep(0.2)
    return truth({"frames": 360, "beat_hz": None, "dropped": None}, freeze=1)


@program
def prefetching() -> Json:
    """The next batch is uploaded on a stream of its own while this one runs."""
    model, pixels, uploads = vision("resnet50"), image(batch=96).pin_memory(), torch.cuda.Stream()
    batches = [pixels.cuda(), pixels.cuda()]

    def step(index: int) -> None:
        with torch.cuda.stream(uploads):
            batches[1 - index % 2].copy_(pixels, non_blocking=True)
        model(batches[index % 2]).argmax(1).cpu()
        uploads.synchronize()

    return truth(free(step, 350))


@program
def graph_waits_for_disk() -> Json:
    return truth(free(delayed(graphed("resnet101"), {900: 1.3}), 1600), freeze=1)
