"""Language models with random weights. Those named after a runtime imitate its documented steps in PyTorch."""

import threading
import time
from collections.abc import Callable, Iterator

import torch
import torchvision
import transformers
from parts import WORDS, Decoder, Json, captured, generator, marked, program, request, served, timed, truth

PLAN = [(40, 24), (200, 12), (7, 30), (120, 16)]
SMALL = {"hidden_size": 512, "intermediate_size": 1408, "num_hidden_layers": 3, "num_attention_heads": 8}


def llama(**settings: int) -> torch.nn.Module:
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SMALL | settings, vocab_size=WORDS)).half()


def gpt2() -> torch.nn.Module:
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=3))


@program
def sampling() -> Json:
    config = transformers.Qwen2Config(**SMALL, num_key_value_heads=2, vocab_size=50000)
    answer = generator(transformers.Qwen2ForCausalLM(config).bfloat16(), do_sample=True, top_p=0.9, top_k=40)
    return truth(served(PLAN, 0.4, answer))


@program
def back_to_back() -> Json:
    return truth(served([(5, 20), (5, 20), (30, 10), (3, 15)], 0, generator(gpt2())))


@program
def batched() -> Json:
    return truth(served(PLAN, 0.3, generator(llama(), batch=4)), counts_tokens=False)


@program
def beams() -> Json:
    return truth(served(PLAN, 0.3, generator(llama(), streams=False, num_beams=3)), counts_tokens=False)


@program
def experts() -> Json:
    """Each layer asks the host which experts to run."""
    config = transformers.MixtralConfig(**SMALL, num_key_value_heads=2, experts_implementation="eager")
    return truth(served(PLAN, 0.3, generator(transformers.MixtralForCausalLM(config).half())))


@program
def without_cache() -> Json:
    """Each step reads all tokens again, and only the whole answer is copied to the host."""
    model = gpt2().cuda().eval()

    def answer(prompt: int, tokens: int) -> Json:
        ids = torch.randint(0, 1000, (1, prompt)).cuda()
        for _ in range(tokens):
            chances = model(ids, use_cache=False).logits[:, -1].softmax(-1)
            ids = torch.cat([ids, torch.multinomial(chances, 1)], 1)
        ids.tolist()
        return {"tokens": tokens}

    return truth(served(PLAN, 0.3, answer))


@program
def speech() -> Json:
    """Whisper: each request begins with an encoder that has convolutions."""
    config = transformers.WhisperConfig(encoder_layers=2, decoder_layers=2)
    model = transformers.WhisperForConditionalGeneration(config).half().cuda().eval()

    def steps(tokens: int) -> Iterator[int]:
        heard = model.model.encoder(torch.randn(1, 80, 3000).half().cuda())
        ids, cache = [1, 2, 3], None
        for _ in range(tokens):
            out = model(encoder_outputs=heard, decoder_input_ids=torch.tensor([ids]).cuda(), past_key_values=cache)
            ids, cache = [out.logits[0, -1].argmax().item()], out.past_key_values
            yield ids[0]

    return truth(served(PLAN, 0.3, lambda _, tokens: timed(steps(tokens))))


@program
def beside_a_camera() -> Json:
    """A robot: one thread classifies images on a stream of its own, while another answers."""
    classifier, image = torchvision.models.resnet18().half().cuda().eval(), torch.randn(1, 3, 224, 224).half()
    answer, done = generator(llama(), do_sample=True), threading.Event()

    def camera() -> None:
        with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
            while not done.wait(0.03):
                classifier(image.cuda()).argmax().item()

    threading.Thread(target=camera).start()
    time.sleep(1.5)
    requests = served([(12, 20), (2, 14), (300, 25)], 0.3, answer)
    done.set()
    return truth(requests)


def graph_steps(batch: int, names: Callable[[int], str | None]) -> list[Json]:
    """One graph for each step, sampling on the GPU, and 4 bytes for each sequence to the host."""
    model, host = Decoder(batch), torch.zeros(batch, 1, dtype=torch.int32).pin_memory()
    graph = captured(model.decode)
    time.sleep(0.5)

    def steps(prompt: int, tokens: int) -> Iterator[None]:
        for index in range(tokens):
            with marked(names(index)):
                graph.replay() if index else model.prefill(prompt)
                model.token.copy_(model.logits.topk(1).indices)
                host.copy_(model.token, non_blocking=True)
                torch.cuda.current_stream().synchronize()
            yield

    return served([(prompt, 3 * tokens) for prompt, tokens in PLAN], 0.3, lambda *asked: timed(steps(*asked)))


@program
def edge_llm() -> Json:
    return truth(graph_steps(1, lambda _: None))


@program
def edge_llm_batched() -> Json:
    requests = graph_steps(3, lambda it: f"VANILLA_DECODING[R{it},3]" if it else "SPEC_DECODE_BASE_PREFILL[3]")
    return truth(requests, counts_tokens=False)


@program
def mlc() -> Json:
    return truth(graph_steps(1, lambda it: "BatchDecode num_seqs=1" if it else "BatchPrefill num_seq=1 total_len=40"))


@program
def vllm() -> Json:
    """A prefill is many small graphs. Tokens reach the host on a stream of their own, while the next step runs."""
    model, copier = Decoder(), torch.cuda.Stream()
    host, position = torch.zeros(1, 1, dtype=torch.int32).pin_memory(), torch.zeros(1, dtype=torch.long).pin_memory()
    graph, x = captured(model.decode), torch.zeros(1, 256, model.WIDTH).half().cuda()
    pieces = [captured(lambda it=it: x.copy_(model.block(it, x, model.places[:256]))) for it in range(model.LAYERS)]
    time.sleep(0.5)

    def answer(_: int, tokens: int) -> Json:
        start_s, ends_s, waiting = time.perf_counter(), [], []
        for index in range(tokens):
            model.position.copy_(position.fill_(256 + index), non_blocking=True)
            for part in [graph] if index else pieces:
                part.replay()
            model.token.copy_(model.logits.float().argmax(-1, keepdim=True))
            copier.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(copier):
                host.copy_(model.token, non_blocking=True)
                waiting.append(copier.record_event())
            while len(waiting) > (index < tokens - 1):
                waiting.pop(0).synchronize()
                ends_s.append(time.perf_counter())
        return {"tokens": request(start_s, ends_s)["tokens"]}

    return truth(served([(prompt, 3 * tokens) for prompt, tokens in PLAN], 0.3, answer))
