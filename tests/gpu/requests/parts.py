"""What the programs of this folder are made of. Each part returns what it did, by the program's own clock."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Json = dict[str, Any]
PROGRAMS: dict[str, Callable[[], Json]] = {}
WORDS = 32000


def program(function: Callable[[], Json]) -> Callable[[], Json]:
    PROGRAMS[function.__name__] = function
    return function


def truth(requests: list[Json], counts_tokens: bool = True) -> Json:
    """The right answer. `counts_tokens` says that each step makes one token."""
    return {"requests": requests, "counts_tokens": counts_tokens}


def timed(steps: Iterator[object]) -> Json:
    """Runs one request, which yields after each step."""
    start_s = time.perf_counter()
    return request(start_s, [time.perf_counter() for _ in steps])


def request(start_s: float, ends_s: list[float]) -> Json:
    rate = (len(ends_s) - 1) / (ends_s[-1] - ends_s[0])
    return {"tokens": len(ends_s), "first_token_ms": (ends_s[0] - start_s) * 1e3, "tokens_per_s": rate}


def served(plan: list[tuple[int, int]], pause_s: float, answer: Callable[[int, int], Json]) -> list[Json]:
    """Answers each prompt length and token count of the plan, with a pause after each."""
    requests = []
    for prompt, tokens in plan:
        requests.append(answer(prompt, tokens))
        time.sleep(pause_s)
    return requests


class Streamer:
    """Notes when `generate` gives each token. Its first call brings the prompt."""

    def __init__(self) -> None:
        self.times_s: list[float] = []

    def put(self, _: Tensor) -> None:
        self.times_s.append(time.perf_counter())

    def end(self) -> None:
        pass


def generator(
    model: torch.nn.Module, batch: int = 1, streams: bool = True, **settings: object
) -> Callable[[int, int], Json]:
    """Answers with the `generate` of transformers. Without a streamer only the number of tokens is known."""
    model = model.cuda().eval()

    def answer(prompt: int, tokens: int) -> Json:
        streamer, start_s = Streamer() if streams else None, time.perf_counter()
        ids = torch.randint(10, 1000, (batch, prompt)).cuda()
        model.generate(ids, max_new_tokens=tokens, min_new_tokens=tokens, streamer=streamer, **settings)
        return request(start_s, streamer.times_s[1:]) if streamer else {"tokens": tokens}

    return answer


def marked(name: str | None) -> contextlib.AbstractContextManager[object]:
    return torch.cuda.nvtx.range(name.replace("{", "{{").replace("}", "}}")) if name else contextlib.nullcontext()


def captured(work: Callable[[], object]) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    work()
    with torch.cuda.graph(graph):
        work()
    return graph


class Decoder:
    """A transformer whose cache has a fixed size, so that a step can be a CUDA graph."""

    LAYERS, WIDTH, HEADS, CONTEXT = 4, 1024, 8, 512

    def __init__(self, batch: int = 1) -> None:
        def weights(*shape: int) -> Tensor:
            return (torch.randn(*shape) * 0.02).half().cuda()

        width, self.batch = self.WIDTH, batch
        self.embedding, self.output = weights(WORDS, width), weights(WORDS, width)
        shapes = [(3 * width, width), (width, width), (4 * width, width), (width, 4 * width)]
        self.blocks = [[weights(*shape) for shape in shapes] for _ in range(self.LAYERS)]
        shape = (self.LAYERS, 2, batch, self.HEADS, self.CONTEXT, width // self.HEADS)
        self.cache = torch.zeros(shape, device="cuda", dtype=torch.half)
        self.places = torch.arange(self.CONTEXT, device="cuda")
        self.token = torch.zeros(batch, 1, device="cuda", dtype=torch.int32)
        self.position = torch.zeros(1, device="cuda", dtype=torch.long)
        self.logits = torch.zeros(batch, WORDS, device="cuda", dtype=torch.half)

    def block(self, index: int, x: Tensor, positions: Tensor) -> Tensor:
        qkv, out, up, down = self.blocks[index]
        parts = functional.linear(functional.layer_norm(x, [self.WIDTH]), qkv).chunk(3, -1)
        query, key, value = (part.unflatten(-1, (self.HEADS, -1)).transpose(1, 2) for part in parts)
        keys, values = self.cache[index]
        keys.index_copy_(2, positions, key)
        values.index_copy_(2, positions, value)
        mask = self.places <= positions[:, None]
        x = x + functional.linear(
            functional.scaled_dot_product_attention(query, keys, values, mask).transpose(1, 2).flatten(2), out
        )
        return x + functional.linear(functional.gelu(functional.linear(x, up)), down)

    def forward(self, ids: Tensor, positions: Tensor) -> None:
        x = functional.embedding(ids, self.embedding)
        for index in range(self.LAYERS):
            x = self.block(index, x, positions)
        self.logits.copy_(functional.linear(x[:, -1], self.output))

    def prefill(self, prompt: int) -> None:
        self.forward(torch.randint(0, WORDS, (self.batch, prompt), dtype=torch.int32).cuda(), self.places[:prompt])
        self.position.fill_(prompt)

    def decode(self) -> None:
        self.forward(self.token, self.position)
        self.position += 1
