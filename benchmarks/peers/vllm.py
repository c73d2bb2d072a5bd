"""vLLM: the parser that `ParserManager` composes, behind `ChatStreamProcessor`."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from openai_harmony import HarmonyEncodingName, load_harmony_encoding
from vllm.entrypoints.openai.chat_completion.message_assembly import assemble_chat_message_fields
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.chat_completion.stream_processor import ChatStreamProcessor
from vllm.parser import ParserManager
from vllm.tokenizers.hf import get_cached_tokenizer

from benchmarks.driver import Driver, Piece
from benchmarks.families import Family
from benchmarks.peers._shared import MESSAGES, transformers_tokenizer
from benchmarks.workloads import TOOLS, Result, Workload

PARSERS = {
    "hermes": ("hermes", "qwen3"),
    "llama3_json": ("llama3_json", None),
    "qwen3_coder": ("qwen3_coder", "qwen3"),
    "glm47": ("glm47", "glm47"),
    "kimi_k2": ("kimi_k2", "kimi_k2"),
    "deepseek_v32": ("deepseek_v32", "deepseek_v3"),
    "pythonic": ("llama4_pythonic", None),
    "gemma4": ("gemma4", "gemma4"),
    "harmony": ("openai", "openai_gptoss"),
}
"""Each family's `--tool-call-parser` and `--reasoning-parser`."""


class Peer(Driver):
    def __init__(self, workload: Workload, parsers: tuple[str, str | None] | None = None) -> None:
        """`parsers` names other registered parsers than vLLM's own, such as a plugin's."""
        super().__init__(workload)
        tool, reasoning = parsers or PARSERS[workload.family.name]
        is_harmony = tool == "openai"
        self.tokenizer = _tokenizer(workload.family)
        self.parser_class = ParserManager.get_parser(tool, reasoning, enable_auto_tools=True, is_harmony=is_harmony)
        self.request = ChatCompletionRequest(
            model="model",
            messages=MESSAGES,
            tools=TOOLS,
            tool_choice="auto",
            chat_template_kwargs={"enable_thinking": workload.thinking, "thinking": workload.thinking},
        )
        self.template_options = dict(self.request.build_chat_params().chat_template_kwargs)
        self.request = self.parser().adjust_request(self.request)

        encode = functools.cache(_harmony_encoder() if is_harmony else workload.family.encode)
        self.prompt_ids = encode(workload.prompt)
        self.chunks = [(delta, encode(delta), None) for delta in workload.deltas]
        self.chunks[-1] = (*self.chunks[-1][:2], "stop")
        self.output_ids = [token for _, tokens, _ in self.chunks for token in tokens]

    def parser(self) -> Any:
        return self.parser_class(
            self.tokenizer, self.request.tools, chat_template_kwargs=self.template_options, model_config=None
        )

    def steps(self) -> Iterator[Any]:
        stream = ChatStreamProcessor(self.request, self.parser(), enable_auto_tools=True, parser_cls=self.parser_class)
        step, prompt_ids = stream.step, self.prompt_ids
        for delta, tokens, finish_reason in self.chunks:
            yield step(delta, tokens, finish_reason, prompt_ids)

    def pieces(self, step: Any) -> Iterator[Piece]:
        if (delta := step[0]) is None:
            return
        yield "content", 0, delta.content
        yield "reasoning", 0, delta.reasoning
        for call in delta.tool_calls or ():
            if call.function is not None:
                yield "name", call.index, call.function.name
                yield "arguments", call.index, call.function.arguments

    def whole(self) -> Any:
        parser, request = self.parser(), self.request
        parser.set_prompt_token_ids(self.prompt_ids)
        parts = parser.parse(
            self.workload.text, request, enable_auto_tools=True, model_output_token_ids=self.output_ids
        )
        return assemble_chat_message_fields(request, *parts, enable_auto_tools=True, parser_cls=self.parser_class)

    def whole_result(self, parsed: Any) -> Result:
        calls = [(call.function.name, call.function.arguments) for call in parsed.tool_calls]
        return Result(parsed.content or "", parsed.reasoning or "", calls)


@functools.cache
def _tokenizer(family: Family) -> Any:
    return get_cached_tokenizer(transformers_tokenizer(family))


@functools.cache
def _harmony_encoder() -> Callable[[str], list[int]]:
    """vLLM's Harmony parser reads gpt-oss token ids, not text."""
    return functools.partial(load_harmony_encoding(HarmonyEncodingName.HARMONY_GPT_OSS).encode, allowed_special="all")
