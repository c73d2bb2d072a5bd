"""The tool parser `unbraid` for verl, which imports this module through its entry point."""

import os
from typing import Any

from verl.experimental.agent_loop.tool_parser import FunctionCall, ToolParser

from unbraid.formats.registry import format_from_name_or_file
from unbraid.tokens.codec import Codec

# verl makes a parser for each rollout, and detecting a format takes longer than reading one.
_codecs: dict[int, tuple[Codec, list[int]]] = {}


class UnbraidToolParser(ToolParser):
    def __init__(self, tokenizer: Any) -> None:
        super().__init__(tokenizer)
        if id(tokenizer) not in _codecs:  # The codec keeps the tokenizer alive, so its id is never reused.
            name = os.environ.get("UNBRAID_FORMAT")
            codec = Codec(tokenizer, format_from_name_or_file(name) if name else None)
            prompt = codec.render([{"role": "user", "content": "Hello."}]) if tokenizer.chat_template else []
            _codecs[id(tokenizer)] = codec, prompt
        self._codec, self._usual_prompt = _codecs[id(tokenizer)]

    @property
    def stop_token_ids(self) -> list[int]:
        return self._codec.stop_ids

    async def extract_tool_calls(self, responses_ids: list[int], tools: Any = None) -> tuple[str, list[FunctionCall]]:
        # verl does not pass the prompt. The template's usual one may open reasoning that this one left closed.
        reading = self._codec.read(responses_ids, prompt=self._usual_prompt, tools=tools)
        if reading.left_open == "reasoning" and not reading.cut:
            reading = self._codec.read(responses_ids, tools=tools)
        calls = reading.message.tool_calls
        return reading.message.content, [
            FunctionCall(name=call.name, arguments=call.arguments, tool_call_id=call.id) for call in calls
        ]


ToolParser.register("unbraid")(UnbraidToolParser)
