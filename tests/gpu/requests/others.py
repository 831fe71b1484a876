"""Programs that resemble a language model in some way, and have no requests."""

import functools
import random
import time
from collections.abc import Callable

import torch
import transformers
from models import SMALL, llama
from parts import WORDS, Json, captured, program, truth


def in_bursts(step: Callable[[int], object]) -> Json:
    """Runs free for a while, and pauses, as a server does with clips."""
    for frames in [30, 18, 25, 20]:
        for index in range(frames):
            step(index)
        time.sleep(0.3)
    return truth([])


def vit() -> torch.nn.Module:
    config = transformers.ViTConfig(num_hidden_layers=3, num_labels=21843)
    return transformers.ViTForImageClassification(config).half().cuda().eval()


@program
def classifying_camera() -> Json:
    """Its images are on the GPU already, and only the class comes back."""
    model, image = vit(), torch.randn(1, 3, 224, 224).half().cuda()
    return in_bursts(lambda _: model(image).logits.argmax().item())


@program
def graphed_clips() -> Json:
    """Each clip begins with other work, as a prompt does. Then each frame is one graph, and 4 bytes to the host."""
    model, image = vit(), torch.randn(1, 3, 224, 224).half().cuda()
    found = torch.zeros(1, dtype=torch.int32).cuda()
    graph = captured(lambda: found.copy_(model(image).logits.argmax()))

    def step(index: int) -> None:
        if index == 0:
            model(image.expand(8, -1, -1, -1))
        graph.replay()
        found.item()

    return in_bursts(step)


def classifying_texts(model: torch.nn.Module, length: Callable[[], int]) -> Json:
    model = model.half().cuda().eval()
    return in_bursts(lambda _: model(torch.ones(1, length()).long().cuda()).logits.argmax().item())


@program
def text_classifier() -> Json:
    model = transformers.BertForSequenceClassification(transformers.BertConfig(num_hidden_layers=3))
    return classifying_texts(model, functools.partial(random.Random(1).choice, [16, 16, 16, 90]))


@program
def scoring() -> Json:
    """A Llama reads texts, and writes none."""
    config = transformers.LlamaConfig(**SMALL, vocab_size=WORDS, pad_token_id=0)
    length = functools.partial(random.Random(2).randint, 20, 200)
    return classifying_texts(transformers.LlamaForSequenceClassification(config), length)


@program
def fine_tuning() -> Json:
    model = llama().float().cuda()
    optimizer = torch.optim.AdamW(model.parameters())

    def step(_: int) -> None:
        ids = torch.randint(0, WORDS, (2, 64)).cuda()
        with torch.enable_grad():
            out = model(ids, labels=ids)
            out.loss.backward()
        optimizer.step()
        (out.logits.argmax(-1) == ids).sum().item()

    return in_bursts(step)


@program
def policy() -> Json:
    """A controller: a few products with one vector, and the number of an action."""
    layers = [it for _ in range(6) for it in [torch.nn.Linear(1024, 1024), torch.nn.ReLU()]]
    model = torch.nn.Sequential(*layers).cuda()
    return in_bursts(lambda _: model(torch.randn(1, 1024).cuda()).argmax().item())
