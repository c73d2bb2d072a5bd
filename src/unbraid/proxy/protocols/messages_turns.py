"""The turns of an Anthropic Messages request as plain messages."""

import re
from typing import Any, Literal

from msgspec import Struct

from unbraid.proxy.protocols.history import add_text, assistant_turn, note_in_place_of, omission_notice, plain_call
from unbraid.proxy.request import JsonObject, Notices

# Claude Code's first system block is meant for Anthropic's billing. It varies, which would spoil the prompt's cache.
_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*\n*")


class _Source(Struct):
    type: str = ""
    data: str = ""
    content: "str | list[ContentBlock] | None" = None


class ToolChange(Struct):
    name: str | None = None
    definition: JsonObject | None = None


class ContentBlock(Struct):
    """The members that are read of any type of block."""

    type: str
    text: str | None = None
    thinking: str = ""
    id: str | None = None
    name: str = ""
    input: Any = None
    tool_use_id: str | None = None
    is_error: bool | None = None
    content: "str | list[ContentBlock] | JsonObject | None" = None
    source: _Source | str | None = None
    title: str | None = None
    tool_name: str = ""
    tool: ToolChange | None = None


class Turn(Struct):
    role: Literal["user", "assistant", "system"]
    content: str | list[ContentBlock] = ""

    @property
    def blocks(self) -> list[ContentBlock]:
        return [ContentBlock("text", self.content)] if isinstance(self.content, str) else self.content


class TurnReader:
    def __init__(self, notices: Notices) -> None:
        self._notices = notices
        self._messages: list[JsonObject] = []

    def read(self, turns: list[Turn]) -> list[JsonObject]:
        for turn in turns:
            if turn.role == "assistant":
                self._add_assistant(turn.blocks)
            elif turn.role == "user":
                self._add_user(turn.blocks)
            else:
                self._add_system(turn.blocks)
        return self._messages

    def _add_assistant(self, blocks: list[ContentBlock]) -> None:
        message = assistant_turn(self._messages)
        for block in blocks:
            if block.type in ("text", "compaction"):
                add_text(message, "content", self._text_of(block))
            elif block.type == "thinking":
                add_text(message, "reasoning_content", block.thinking)
            elif block.type == "tool_use":
                call = plain_call(block.id, block.name, block.input, self._notices)
                message.setdefault("tool_calls", []).append(call)
            else:
                self._notices.append(omission_notice(block.type))

    def _add_user(self, blocks: list[ContentBlock]) -> None:
        """Results come first, since templates want them right after their calls."""
        for block in blocks:
            if block.type == "tool_result":
                text = "Error: " * bool(block.is_error) + self._text(block.content)
                self._messages.append({"role": "tool", "tool_call_id": block.tool_use_id, "content": text})
        said = [block for block in blocks if block.type != "tool_result"]
        if said or not blocks:
            self._messages.append({"role": "user", "content": self._text(said)})

    def _add_system(self, blocks: list[ContentBlock]) -> None:
        texts = [_BILLING_LINE.sub("", self._text_of(block)) for block in blocks if block.tool is None]
        if any(texts):
            self._messages.append({"role": "system", "content": "\n\n".join(filter(None, texts))})

    def _text(self, content: str | list[ContentBlock] | JsonObject | None) -> str:
        if isinstance(content, list):
            return "\n".join(map(self._text_of, content))
        return content if isinstance(content, str) else ""

    def _text_of(self, block: ContentBlock) -> str:
        if block.type == "text":
            return block.text or ""
        if block.type == "tool_reference":
            return f"The tool {block.tool_name} can now be called."
        if block.type == "compaction":
            return self._text(block.content)
        if block.type == "search_result":
            return f"{block.title} ({block.source})\n{self._text(block.content)}"
        if block.type == "document" and isinstance(block.source, _Source) and block.source.type in ("text", "content"):
            return "\n".join(filter(None, (block.title, block.source.data, self._text(block.source.content))))
        return note_in_place_of(block.type, self._notices)
