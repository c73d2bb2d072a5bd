"""Conversations as token ids. The tokenizer renders them, so that they are the ids on which the model was trained."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

from unbraid.declaration import Format
from unbraid.message import Message
from unbraid.templates.coded import CodedTemplate
from unbraid.templates.conversation import Conversation
from unbraid.templates.template import TemplateError
from unbraid.tools.definitions import as_sequence, field, qualified_names

_Turn = Mapping[str, Any]
_OTHER_TEXT = "Zq9other"


class Prompts:
    def __init__(self, tokenizer: Any, format: Format, turn_ends: list[int]) -> None:
        # The tokenizer changes messages before its template sees them, so trials go through it too.
        template = CodedTemplate(tokenizer)
        self._tokenizer = tokenizer
        self._style = template.history
        self._conversation = Conversation(template, format)
        self._turn_ends = turn_ends

    def render(self, messages: Sequence[_Turn], tools: Iterable[Any] | None, variables: dict[str, Any]) -> list[int]:
        turns = [self._with_arguments_as_wanted(turn) for turn in _checked(messages, "messages")]
        options = {"add_generation_prompt": True, **variables, "tokenize": True, "return_dict": False}
        definitions = None if tools is None else list(_without_namespaces(as_sequence(tools) or ()))
        try:
            ids = self._tokenizer.apply_chat_template(turns, tools=definitions, **options)
        except Exception as error:  # A template can raise whatever the Python operations in it raise.
            raise TemplateError(f"the chat template failed: {error}") from None
        return list(ids[0] if ids and isinstance(ids[0], list) else ids)  # A processor gives a batch.

    def _with_arguments_as_wanted(self, turn: _Turn) -> _Turn:
        """OpenAI's clients keep arguments as JSON text, which most templates would encode a second time."""
        has_text = any(isinstance(call.get("function", {}).get("arguments"), str) for call in _calls_of(turn))
        return self._style.adapt([turn])[0] if has_text and not self._style.arguments_as_text else turn

    def to_history(self, message: Message) -> dict[str, Any]:
        return self._conversation.reply(message.to_openai())

    def bridge(
        self, messages: Sequence[_Turn], later: Sequence[_Turn], tools: Iterable[Any] | None, variables: dict[str, Any]
    ) -> list[int]:
        """Two more renderings show where the reply and the later messages stand, whatever becomes of earlier turns."""
        *earlier, reply = _checked(messages, "messages")
        later = _checked(later, "tool_results")
        if reply.get("role") != "assistant":
            raise ValueError("messages must end with the model's reply: append `to_history(reading.message)` first")
        tools = as_sequence(tools)
        ids = self.render([*earlier, reply, *later], tools, variables)

        def first_difference(turns: list[_Turn]) -> int:
            other = self.render([*earlier, *turns], tools, variables)
            return sum(takewhile(bool, map(operator.eq, ids, other)))

        in_reply = first_difference([self._changed(reply), *later])
        in_later = first_difference([reply, *map(self._changed, later)])
        if in_later == len(ids):
            raise TemplateError("the chat template cannot be bridged: it leaves out the messages after the reply")
        for position in range(in_later - 1, in_reply - 1, -1):
            if ids[position] in self._turn_ends:
                return ids[position + 1 :]
        raise TemplateError(
            "the chat template cannot be bridged: it writes no stop token between the reply and the next message; "
            "`render` the whole conversation instead"
        )

    def _changed(self, turn: _Turn) -> _Turn:
        if calls := _calls_of(turn):
            renamed = [{**call, "function": {**call.get("function", {}), "name": _OTHER_TEXT}} for call in calls]
            return {**turn, "tool_calls": renamed}
        has_parts = isinstance(turn.get("content"), list)
        return {**turn, "content": [{"type": "text", "text": _OTHER_TEXT}] if has_parts else _OTHER_TEXT}


def _without_namespaces(tools: Sequence[Any]) -> Iterator[Any]:
    """No template knows them."""
    for tool in tools:
        if field(tool, "type") != "namespace":
            yield tool
            continue
        for member in field(tool, "tools"):
            given = {name: field(member, name) for name in ("name", "description", "parameters")}
            given["name"] = qualified_names(field(tool, "name"), given["name"])[0]
            yield {"type": "function", "function": {name: value for name, value in given.items() if value is not None}}


def _calls_of(turn: _Turn) -> Sequence[_Turn]:
    return turn.get("tool_calls") or ()


def _checked(turns: Sequence[_Turn], name: str) -> list[_Turn]:
    if not isinstance(turns, (list, tuple)) or not all(isinstance(turn, Mapping) for turn in turns):
        raise TypeError(f"{name} must be one list of messages, each a dict with a `role`")
    if not turns:
        raise ValueError(f"{name} is empty")
    return list(turns)
