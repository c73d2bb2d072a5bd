"""The turns of an Anthropic Messages request as plain messages."""

import re
from typing import Any, Literal

from msgspec import Struct

from unbraid.proxy.protocols.history import History
from unbraid.proxy.request import JsonObject
from unbraid.wire.sealed import unsealed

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
    signature: str | None = None
    id: str | None = None
    name: str = ""
    input: Any = None
    tool_use_id: str | None = None
    is_error: bool | None = None
    status: str | None = None
    content: "str | list[ContentBlock] | JsonObject | None" = None
    source: _Source | str | None = None
    title: str | None = None
    tool_name: str = ""
    tool: ToolChange | None = None
    tool_changes: "list[ContentBlock] | None" = None


class _TurnConfig(Struct):
    effort: str | None = None


class Turn(Struct):
    role: Literal["user", "assistant", "system"]
    content: str | list[ContentBlock] = ""
    clear_at: Literal["next_user_message", "never"] | None = None
    output_config: _TurnConfig | None = None

    @property
    def blocks(self) -> list[ContentBlock]:
        return [ContentBlock("text", self.content)] if isinstance(self.content, str) else self.content


class TurnReader:
    def __init__(self, history: History) -> None:
        self._history = history

    def read(self, turns: list[Turn]) -> None:
        last_of_user = max((position for position, turn in enumerate(turns) if turn.role == "user"), default=0)
        for position, turn in enumerate(turns):
            if turn.role == "assistant":
                self._add_assistant(turn.blocks)
            elif turn.role == "user":
                self._add_user(turn.blocks)
            elif turn.clear_at != "next_user_message" or position > last_of_user:
                self._add_system(turn.blocks)

    def _add_assistant(self, blocks: list[ContentBlock]) -> None:
        self._history.add_answer("")  # An empty turn is still one.
        for block in blocks:
            if block.type in ("text", "compaction"):
                self._history.add_answer(self._text_of(block))
            elif block.type == "thinking":
                self._history.add_reasoning(block.thinking or unsealed(block.signature or "") or "")
            elif block.type == "tool_use":
                self._history.add_call(block.id, block.name, block.input)
            else:
                self._history.omit(block.type)

    def _add_user(self, blocks: list[ContentBlock]) -> None:
        """Results come first, since templates want them right after their calls."""
        for block in blocks:
            if block.type == "tool_result":
                label = "Error: " if block.is_error or block.status == "failed" else ""
                self._history.add("tool", label + self._text(block.content), tool_call_id=block.tool_use_id)
        said = [block for block in blocks if block.type != "tool_result"]
        if said or not blocks:
            self._history.add("user", self._text(said))

    def _add_system(self, blocks: list[ContentBlock]) -> None:
        texts = [_BILLING_LINE.sub("", self._text_of(block)) for block in blocks if block.tool is None]
        if any(texts):
            self._history.add("system", "\n\n".join(filter(None, texts)))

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
        return self._history.note_in_place_of(block.type)
