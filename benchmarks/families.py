"""The nine model families that are benchmarked: their tokens, their prompts, and how their text is cut into deltas."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Tokenizer
from tokenizers.decoders import DecodeStream

TOKENIZER_REPO = "ibm-granite/granite-4.0-350m"


@dataclass(frozen=True, kw_only=True)
class Family:
    name: str
    """A name of unbraid's format."""
    markers: tuple[str, ...] = ()
    """Ordinary added tokens."""
    control: tuple[str, ...]
    """Special tokens."""
    prompt: str
    """The generation prompt with thinking off."""
    thinking_prompt: str | None = None
    """The same with thinking on. `None`: the family cannot think."""
    thought: str = "{}"
    """How reasoning is written after `thinking_prompt`."""
    stop: str
    call_stop: str | None = None
    """The stop token after a call, where it is not `stop`."""

    @property
    def tokenizer(self) -> Tokenizer:
        return load_tokenizer(self.markers, self.control)

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def split(self, text: str) -> list[str]:
        """One delta per token, as a server emits them: empty while a character is incomplete."""
        tokenizer, stream = self.tokenizer, DecodeStream(skip_special_tokens=False)
        return [stream.step(tokenizer, token) or "" for token in self.encode(text)]


@functools.cache
def load_tokenizer(markers: tuple[str, ...] = (), control: tuple[str, ...] = ()) -> Tokenizer:
    """Granite's BPE with a family's added tokens, so that markers arrive whole and the rest in realistic pieces."""
    tokenizer = Tokenizer.from_str(_without_added_tokens())
    tokenizer.add_tokens([AddedToken(marker, normalized=False) for marker in markers])
    tokenizer.add_special_tokens([AddedToken(marker, normalized=False, special=True) for marker in control])
    return tokenizer


@functools.cache
def _without_added_tokens() -> str:
    spec = json.loads(Path(hf_hub_download(TOKENIZER_REPO, "tokenizer.json")).read_bytes())
    for added in spec["added_tokens"]:
        spec["model"]["vocab"].pop(added["content"], None)
    return json.dumps({**spec, "added_tokens": []})


_THINK = ("<think>", "</think>")
_CALL = ("<tool_call>", "</tool_call>")
_CHATML = ("<|im_start|>", "<|im_end|>")
_QWEN_TURN = "<|im_start|>assistant\n"
_KIMI_TURN = "<|im_assistant|>assistant<|im_middle|><think>"

_ALL = (
    Family(
        name="hermes",
        markers=_THINK + _CALL,
        control=_CHATML,
        prompt=_QWEN_TURN + "<think>\n\n</think>\n\n",
        thinking_prompt=_QWEN_TURN,
        thought="<think>\n{}\n</think>\n\n",
        stop="<|im_end|>",
    ),
    Family(
        name="llama3_json",
        control=("<|python_tag|>", "<|eot_id|>", "<|start_header_id|>", "<|end_header_id|>"),
        prompt="<|start_header_id|>assistant<|end_header_id|>\n\n",
        stop="<|eot_id|>",
    ),
    Family(
        name="qwen3_coder",
        markers=_THINK + _CALL,
        control=_CHATML,
        prompt=_QWEN_TURN + "<think>\n\n</think>\n\n",
        thinking_prompt=_QWEN_TURN + "<think>\n",
        thought="{}\n</think>\n\n",
        stop="<|im_end|>",
    ),
    Family(
        name="glm47",
        markers=(*_THINK, *_CALL, "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"),
        control=("<|assistant|>", "<|user|>", "<|observation|>"),
        prompt="<|assistant|></think>",
        thinking_prompt="<|assistant|><think>",
        thought="{}</think>",
        stop="<|user|>",
        call_stop="<|observation|>",
    ),
    Family(
        name="kimi_k2",
        markers=(
            *_THINK,
            *("<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"),
            *("<|tool_call_begin|>", "<|tool_call_argument_begin|>", "<|tool_call_end|>"),
        ),
        control=("<|im_assistant|>", "<|im_middle|>", "<|im_end|>"),
        prompt=_KIMI_TURN + "</think>",
        thinking_prompt=_KIMI_TURN,
        thought="{}</think>",
        stop="<|im_end|>",
    ),
    Family(
        name="deepseek_v32",
        markers=(*_THINK, "｜DSML｜", "<｜Assistant｜>"),
        control=("<｜end▁of▁sentence｜>",),
        prompt="<｜Assistant｜></think>",
        thinking_prompt="<｜Assistant｜><think>",
        thought="{}</think>\n\n",
        stop="<｜end▁of▁sentence｜>",
    ),
    Family(
        name="pythonic",
        control=("<|python_start|>", "<|python_end|>", "<|eot|>", "<|header_start|>", "<|header_end|>"),
        prompt="<|header_start|>assistant<|header_end|>\n\n",
        stop="<|eot|>",
    ),
    Family(
        name="gemma4",
        control=(
            *("<|tool_call>", "<tool_call|>", '<|"|>', "<|channel>", "<channel|>"),
            *("<|turn>", "<turn|>", "<|tool_response>"),
        ),
        prompt="<|turn>model\n<|channel>thought\n<channel|>",
        thinking_prompt="<|turn>model\n",
        thought="<|channel>thought\n{}<channel|>",
        stop="<turn|>",
        call_stop="<|tool_response>",
    ),
    Family(
        name="harmony",
        control=("<|start|>", "<|end|>", "<|message|>", "<|channel|>", "<|constrain|>", "<|call|>", "<|return|>"),
        prompt="<|start|>assistant",
        thinking_prompt="<|start|>assistant",
        thought="<|channel|>analysis<|message|>{}<|end|><|start|>assistant",
        stop="<|return|>",
        call_stop="<|call|>",
    ),
)

FAMILIES = {family.name: family for family in _ALL}
