"""Writes a SmolLM model as a GGUF file for llama.cpp, without PyTorch.

    uv run --no-project --with gguf,safetensors,ml_dtypes,huggingface_hub tests/models/to_gguf.py OUT.gguf [MODEL]

MODEL is HuggingFaceTB/SmolLM2-135M-Instruct (the default, written as Q8_0) or HuggingFaceTB/SmolLM3-3B (as Q4_0).
It knows these two models' layouts. For other models, use the converter that comes with llama.cpp.
"""

import json
import sys
from pathlib import Path
from typing import NamedTuple

import gguf
import ml_dtypes  # noqa: F401 (teaches NumPy the bfloat16 that the weights are stored in)
import numpy as np
from huggingface_hub import snapshot_download
from safetensors import safe_open

Kind = gguf.GGMLQuantizationType


class Layout(NamedTuple):
    architecture: str
    word_splitter: str
    kind: Kind


DEFAULT = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYOUTS = {
    DEFAULT: Layout("llama", "smollm", Kind.Q8_0),
    "HuggingFaceTB/SmolLM3-3B": Layout("smollm3", "llama-bpe", Kind.Q4_0),
}
FILES = [
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "model*.safetensors",
]


def add_shape(writer, config):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer, folder, layout):
    tokenizer = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    added = tokenizer["added_tokens"]
    vocabulary = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in added}
    # A control token is left out of a reply's text, so tags such as <tool_call> must not be marked as one.
    kinds = {
        t["content"]: gguf.TokenType.CONTROL if t["special"] else gguf.TokenType.USER_DEFINED for t in added
    }
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(layout.word_splitter)
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.get(token, gguf.TokenType.NORMAL) for token in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def stored_weights(folder):
    """One tensor at a time, so that a large model is never in memory at full precision."""
    for path in sorted(folder.glob("model*.safetensors")):
        with safe_open(path, framework="numpy") as file:
            for name in file.offset_keys():
                yield name, file.get_tensor(name)


def add_weights(writer, folder, config, layout):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, stored in stored_weights(folder):
        weights = stored.astype(np.float32)
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # Transformers rotates the two halves of a head against each other, and llama.cpp its neighbours.
            weights = weights.reshape(-1, 2, half, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        # The embeddings are the output layer too, which suffers most from rounding.
        kind = Kind.F32 if weights.ndim == 1 else Kind.Q8_0 if "embed_tokens" in name else layout.kind
        writer.add_tensor(names.get_name(name, [".weight"]), gguf.quantize(weights, kind), raw_dtype=kind)


def main(target, model=DEFAULT):
    if model not in LAYOUTS:
        sys.exit(__doc__)
    layout = LAYOUTS[model]
    folder = Path(snapshot_download(model, allow_patterns=FILES))
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    writer = gguf.GGUFWriter(target, layout.architecture)
    add_shape(writer, config)
    add_tokenizer(writer, folder, layout)
    add_weights(writer, folder, config, layout)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else sys.exit(__doc__)
