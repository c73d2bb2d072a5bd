"""How servers differ in what they take with a raw prompt."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from unbraid.declaration import Format
from unbraid.declaration.markers import without_suffix
from unbraid.declaration.properties import markup_of


class Dialect(Struct, frozen=True, kw_only=True):
    name: str
    owners: tuple[str, ...] = ()
    """What the server writes as `owned_by` in its list of models."""
    options: frozenset[str]
    """The sampling options that it takes."""
    spellings: Mapping[str, str] = {}
    """Its own names for some of them."""
    raw_text: Mapping[str, Any] = {}
    """The fields that keep special tokens as the model wrote them."""
    preserved_tokens: bool = False
    """It keeps only the special tokens that a request lists."""
    running_usage: bool = False
    """It can say with each chunk how many tokens it has written, which may be several a chunk."""
    logprobs: bool = True
    token_ids: bool = False
    """It can return the ids of the prompt and of all that it samples."""
    progress: Mapping[str, Any] = {}
    """The fields that make it report while it reads a prompt, which can take longer than any timeout."""
    grammar: Literal["structural_tag", "gbnf"] | None = None
    json_field: Literal["response_format", "json_schema", "format"] | None = None
    """The field that constrains the output to JSON."""
    tokenize_field: str | None = None
    """The field for text at its `/tokenize`."""
    needs_max_tokens: bool = True
    needs_sampling_defaults: bool = False
    """It samples as the model's makers advise only on its chat route."""
    serves_adapters: bool = False
    """All the models that it lists share one chat template."""
    own_name: str | None = None
    """What means the model that it was started with. Given any other name, it loads that model."""


def _options(names: str) -> frozenset[str]:
    common = "temperature top_p top_k min_p seed frequency_penalty presence_penalty repetition_penalty logit_bias user"
    return frozenset(f"{common} ignore_eos {names}".split())


_ENGINE_OPTIONS = "min_tokens stop_token_ids priority cache_salt"
_KEEP_SPECIAL_TOKENS = {"skip_special_tokens": False, "spaces_between_special_tokens": False}

VLLM = Dialect(
    name="vllm",
    owners=("vllm", "vllm-frontend-rs"),
    options=_options(f"{_ENGINE_OPTIONS} allowed_token_ids bad_words length_penalty repetition_detection vllm_xargs"),
    raw_text={**_KEEP_SPECIAL_TOKENS, "add_special_tokens": False},
    running_usage=True,
    token_ids=True,
    grammar="structural_tag",
    json_field="response_format",
    tokenize_field="prompt",
    serves_adapters=True,
)

SGLANG = Dialect(
    name="sglang",
    owners=("sglang",),
    options=_options(f"{_ENGINE_OPTIONS} custom_params"),
    raw_text={"skip_special_tokens": False},
    running_usage=True,
    token_ids=True,
    needs_sampling_defaults=True,
    grammar="structural_tag",
    json_field="response_format",
    tokenize_field="prompt",
    serves_adapters=True,
)

LLAMA_CPP = Dialect(
    name="llama.cpp",
    owners=("llamacpp",),
    options=_options(
        "repeat_penalty repeat_last_n typical_p top_n_sigma mirostat mirostat_tau mirostat_eta dynatemp_range "
        "dynatemp_exponent xtc_probability xtc_threshold dry_multiplier dry_base dry_allowed_length "
        "dry_penalty_last_n dry_sequence_breakers min_keep samplers cache_prompt adaptive_target adaptive_decay "
        "backend_sampling id_slot lora n_cache_reuse n_discard n_indent n_keep n_probs t_max_predict_ms "
        "t_max_prompt_ms timings_per_token grammar speculative.n_max speculative.n_min speculative.p_min"
    ),
    spellings={"repetition_penalty": "repeat_penalty"},
    preserved_tokens=True,
    progress={"return_progress": True},
    grammar="gbnf",
    json_field="json_schema",
    tokenize_field="content",
    needs_max_tokens=False,
)

OLLAMA = Dialect(
    name="ollama",
    owners=("library",),
    options=_options("repeat_penalty repeat_last_n typical_p") - {"logit_bias", "ignore_eos"},
    spellings={"repetition_penalty": "repeat_penalty"},
    json_field="format",
    needs_max_tokens=False,
)

MLX_LM = Dialect(
    name="mlx-lm",
    options=_options(
        "repetition_context_size presence_context_size frequency_context_size xtc_probability xtc_threshold"
    )
    - {"ignore_eos"},
    logprobs=False,
    own_name="default_model",
)

# It may well be one of the others behind a gateway, so it is asked for raw text in each of their ways.
GENERIC = Dialect(
    name="generic",
    options=VLLM.options | SGLANG.options | LLAMA_CPP.options | MLX_LM.options,
    raw_text=_KEEP_SPECIAL_TOKENS,
    token_ids=True,
    preserved_tokens=True,
)

DIALECTS = {dialect.name: dialect for dialect in (VLLM, SGLANG, LLAMA_CPP, OLLAMA, MLX_LM, GENERIC)}

_TOKEN_SHAPES = (r"<[^<>]+>|\[[^\[\]]+\]|◁[^◁▷]+▷", "｜[^<>｜]+｜", r"<\w+(?= )")


def marker_tokens(format: Format) -> list[str]:
    """The parts of a format's markers that may be special tokens. llama-server ignores those that are not."""
    tokens: set[str] = set()
    for declared in (*markup_of(format), *format.stop):
        marker = without_suffix(declared).strip()
        for shape in _TOKEN_SHAPES:
            tokens.update(re.findall(shape, marker))
        if not marker.replace("_", "").isalnum():
            tokens.add(marker)
    return sorted(tokens - {""})
