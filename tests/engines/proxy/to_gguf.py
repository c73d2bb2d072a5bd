"""Convert a dense Granite 4.0 checkpoint to a Q8_0 GGUF file. conda-forge's llama.cpp ships no converter.

python to_gguf.py MODEL_FOLDER OUT.gguf
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np

TENSOR_NAMES = {
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "q_proj": "attn_q",
    "k_proj": "attn_k",
    "v_proj": "attn_v",
    "o_proj": "attn_output",
    "output_linear": "ffn_down",
}


def convert(folder, target):
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "granite")
    add_architecture(writer, config)
    add_vocabulary(writer, folder, config["vocab_size"])
    for name, weights in renamed(read_tensors(folder / "model.safetensors"), config):
        if weights.ndim == 1:
            writer.add_tensor(f"{name}.weight", weights)
        else:
            q8 = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(f"{name}.weight", gguf.quantize(weights, q8), raw_dtype=q8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_architecture(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])


def add_vocabulary(writer, folder, size):
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    tokens, kinds = [None] * size, [gguf.TokenType.NORMAL] * size
    for text, position in tokenizer["model"]["vocab"].items():
        tokens[position] = text
    for added in tokenizer["added_tokens"]:
        tokens[added["id"]] = added["content"]
        kinds[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def read_tensors(path):
    """Each bfloat16 tensor as float32. NumPy has no bfloat16, but it is the upper half of a float32."""
    file = np.memmap(path, np.uint8, "r")
    data_start = 8 + int(file[:8].view("<u8")[0])
    header = json.loads(bytes(file[8:data_start]))
    header.pop("__metadata__", None)
    for key, entry in header.items():
        start, end = entry["data_offsets"]
        halves = np.array(file[data_start + start : data_start + end]).view("<u2")
        yield key, (halves.astype("<u4") << 16).view("<f4").reshape(entry["shape"])


def renamed(tensors, config):
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for key, weights in tensors:
        path = key.split(".")
        block, kind = f"blk.{path[2]}." if path[1] == "layers" else "", path[-2]
        if kind == "input_linear":
            gate, up = np.split(weights, 2)
            yield f"{block}ffn_gate", gate
            yield f"{block}ffn_up", up
        else:
            yield block + TENSOR_NAMES[kind], interleaved(weights, heads[kind]) if kind in heads else weights


def interleaved(weights, heads):
    """llama.cpp rotates adjacent pairs of a head's rows, where transformers rotates its two halves."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


if __name__ == "__main__":
    convert(Path(sys.argv[1]), Path(sys.argv[2]))
