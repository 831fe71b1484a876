"""Writes a small Llama with random 8-bit weights, for llama.cpp. Usage: llama_model.py FILE [WIDTH]"""

import functools
import sys

import gguf
import numpy as np

LAYERS, WORDS, HEAD_WIDTH = 16, 32000, 128
WIDTH = int(sys.argv[2]) if len(sys.argv) > 2 else 512
KIND = gguf.GGMLQuantizationType.Q8_0


@functools.cache
def weights(rows: int, columns: int) -> np.ndarray:
    return gguf.quants.quantize(np.random.default_rng(1).standard_normal((rows, columns), np.float32) * 0.02, KIND)


def main(path: str) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(4096)
    writer.add_embedding_length(WIDTH)
    writer.add_block_count(LAYERS)
    writer.add_feed_forward_length(4 * WIDTH)
    writer.add_head_count(WIDTH // HEAD_WIDTH)
    writer.add_head_count_kv(WIDTH // HEAD_WIDTH)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_dimension_count(HEAD_WIDTH)
    writer.add_vocab_size(WORDS)
    writer.add_tokenizer_model("no_vocab")

    matrices, norms = {"token_embd": (WORDS, WIDTH), "output": (WORDS, WIDTH)}, ["output_norm"]
    for block in (f"blk.{layer}" for layer in range(LAYERS)):
        norms += [f"{block}.attn_norm", f"{block}.ffn_norm"]
        matrices |= {f"{block}.attn_{part}": (WIDTH, WIDTH) for part in ["q", "k", "v", "output"]}
        matrices |= {f"{block}.ffn_{part}": (4 * WIDTH, WIDTH) for part in ["gate", "up"]}
        matrices[f"{block}.ffn_down"] = (WIDTH, 4 * WIDTH)
    for name, shape in matrices.items():
        writer.add_tensor(f"{name}.weight", weights(*shape), raw_dtype=KIND)
    for name in norms:
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(sys.argv[1])
