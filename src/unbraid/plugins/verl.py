"""The tool parser `unbraid` for verl, which imports this module through its entry point."""

import os
import re
from typing import Any

from verl.experimental.agent_loop.tool_parser import FunctionCall, ToolParser

from unbraid.declaration import Format, written
from unbraid.formats.registry import format_from_name_or_file
from unbraid.message import Message
from unbraid.tokens.codec import Codec

# verl makes a parser for each rollout, and detecting a format takes longer than reading one.
_readers: dict[int, "_Reader"] = {}


def _opener_in(template: str, format: Format) -> str | None:
    """The opener of reasoning that a prompt may end with. Without a template, code writes the prompts, and may too."""
    openers = [written(tags.open) for tags in format.reasoning]
    whole = [opener for opener in openers if opener.strip() in template]
    # Hy3's template puts its opener together, as `'<think{}>'.format(suffix)`.
    in_pieces = [opener for opener in openers if all(word in template for word in re.findall(r"\w+", opener))]
    return next(iter((whole or in_pieces) if template else openers), None)


class _Reader:
    """verl passes neither the prompt nor the template's variables, which may open reasoning. The output must tell."""

    def __init__(self, tokenizer: Any) -> None:
        name = os.environ.get("UNBRAID_FORMAT")
        self.codec = Codec(tokenizer, format_from_name_or_file(name) if name else None)
        self._opener = _opener_in(str(tokenizer.chat_template or ""), self.codec.format)

    def read(self, ids: list[int], tools: Any) -> Message:
        if self._opener is not None:
            opened = self.codec.read(ids, prompt=self._opener, tools=tools)
            # Only a natural stop with no closer shows that no reasoning was open. A cut one may hold a drafted call.
            if opened.cut or opened.left_open != "reasoning":
                return opened.message
        return self.codec.read(ids, tools=tools).message


class UnbraidToolParser(ToolParser):
    def __init__(self, tokenizer: Any) -> None:
        super().__init__(tokenizer)
        if id(tokenizer) not in _readers:  # The codec keeps the tokenizer alive, so its id is never reused.
            _readers[id(tokenizer)] = _Reader(tokenizer)
        self._reader = _readers[id(tokenizer)]

    @property
    def stop_token_ids(self) -> list[int]:
        return self._reader.codec.stop_ids

    async def extract_tool_calls(self, responses_ids: list[int], tools: Any = None) -> tuple[str, list[FunctionCall]]:
        message = self._reader.read(responses_ids, tools)
        return message.content, [
            FunctionCall(name=call.name, arguments=call.arguments, tool_call_id=call.id) for call in message.tool_calls
        ]


ToolParser.register("unbraid")(UnbraidToolParser)
