"""A model with random weights, for tests of what happens around one."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM


def tiny_model(vocabulary_size):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    return AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", vocab_size=vocabulary_size, **sizes))
