"""Conversations as token ids. The tokenizer renders them, so that they are the ids on which the model was trained."""

import functools
import itertools
import json
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any

from unbraid.declaration import Format
from unbraid.message import Message
from unbraid.parser import parse
from unbraid.templates.conversation import Conversation
from unbraid.templates.prompt import Placeholders
from unbraid.templates.template import CodedTemplate, TemplateError
from unbraid.templates.turns import Turn, in_order_of_calls
from unbraid.tokens.vocabulary import Vocabulary
from unbraid.tools.definitions import as_sequence, field, qualified_names

_OTHER_TEXT = "Zq9other"
_PART_TYPES = ("text", "thinking", "image", "image_url", "video", "audio")


class Prompts:
    def __init__(self, tokenizer: Any, format: Format, vocabulary: Vocabulary) -> None:
        # The tokenizer changes messages before its template sees them, so trials go through it too.
        self._template = CodedTemplate(tokenizer)
        self._template.source = str(getattr(tokenizer, "chat_template", None) or "")
        self._template.added_tokens = vocabulary.added
        self._tokenizer = tokenizer
        self.name = str(getattr(getattr(tokenizer, "tokenizer", tokenizer), "name_or_path", "") or "this tokenizer")
        self._format = format
        self._vocabulary = vocabulary
        self.style = self._template.history
        self._conversation = Conversation(self._template, format)
        self._spellings = self._conversation.spellings
        self._added_ids = frozenset(vocabulary.added.values())
        self._writes_as_json: Callable[[type], bool] = functools.cache(self._tries_result)

    def render(self, messages: Sequence[Mapping[str, Any]], tools: Iterable[Any] | None, variables: Turn) -> list[int]:
        return self.ids_of(self.prepared(checked(messages, "messages")), definitions(tools), variables)

    def prepared(self, turns: list[Turn]) -> list[Turn]:
        """With each result after its call, and in a form that the template writes."""
        turns = [self._with_content_shown(turn) for turn in in_order_of_calls(turns)]
        calls = (call for turn in turns for call in _calls_of(turn))
        # An id that holds the tool's name is the model's own, and keeps the number that the model gave it.
        has_foreign_ids = any(str(call["function"].get("name")) not in str(call.get("id")) for call in calls)
        return self._conversation.with_own_ids(turns) if has_foreign_ids else turns

    def ids_of(self, prepared: list[Turn], tools: list[Any] | None, variables: Turn) -> list[int]:
        placeholders = Placeholders(self._spellings)
        options = {"add_generation_prompt": True, **placeholders.variables(variables)}
        options.update(tools=placeholders.tools(tools), tokenize=True, return_dict=False)
        with placeholders.kept_out_of_errors():
            turns = [self._for_template(turn, placeholders) for turn in prepared]
            if not self.style.renders_calls:
                turns = self._conversation.with_tool_loop_shown(turns)
            try:
                ids = self._tokenizer.apply_chat_template(turns, **options)
            except Exception as error:  # A template can raise whatever the Python operations in it raise.
                raise TemplateError(f"the chat template failed: {error}") from None
        row = list(ids[0] if ids and isinstance(ids[0], list) else ids)  # A processor gives a batch.
        return self._resolved(row, placeholders) if placeholders.are_used else row

    def _resolved(self, ids: list[int], placeholders: Placeholders) -> list[int]:
        """Only the runs of plain tokens that hold a placeholder are tokenized again, so a picture's tokens stay."""
        groups = itertools.groupby(ids, lambda id: id if id in self._added_ids else None)
        runs = [list(run) for _, run in groups]
        texts = [self._vocabulary.text_of(run) for run in runs]
        known = dict(zip(texts, runs, strict=True))
        pieces = placeholders.resolve(placeholders.cut().join(texts)).pieces()
        return [id for piece in pieces for id in known.get(piece) or self._vocabulary.ids_of(piece)]

    def _for_template(self, turn: Turn, placeholders: Placeholders) -> Turn:
        conversation = self._conversation
        may_hold_calls = turn["role"] == "assistant" and not _calls_of(turn) and not conversation.renders_calls(2)
        if may_hold_calls and (hidden := self._text_with_real_calls(turn.get("content"), placeholders)):
            return placeholders.message({**turn, "content": ""}) | {"content": hidden}
        turn = placeholders.message(turn)
        if not (calls := _calls_of(turn)):
            return turn
        if not self.style.renders_calls:
            return self.style.adapt([conversation.with_calls_as_text(turn)])[0]
        if conversation.misplaces_text:
            turn = conversation.with_text_before_calls(turn, placeholders)
        # OpenAI's clients keep arguments as JSON text, which most templates would encode a second time.
        has_other_form = any(
            isinstance(call["function"].get("arguments"), str) != self.style.arguments_as_text for call in calls
        )
        # DeepSeek-R1's template skips the calls of a message whose content is not null.
        return self.style.adapt([turn])[0] if has_other_form or not self.style.text_with_calls else turn

    def _text_with_real_calls(self, content: Any, placeholders: Placeholders) -> Any:
        """Where the template cannot write a turn's calls, they stand in its text, as `to_history` puts them."""
        if isinstance(content, list) and len(content) == 1 and field(content[0], "type") == "text":
            hidden = self._text_with_real_calls(content[0].get("text"), placeholders)
            return None if hidden is None else [{"type": "text", "text": hidden}]
        message = parse(content, self._format) if isinstance(content, str) else Message()
        if not message.tool_calls or message.problems or self._conversation.renders_calls(len(message.tool_calls)):
            return None
        turn = {**message.to_openai(), "content": message.content}
        if self._conversation.with_calls_as_text(turn)["content"] == content:
            return self._conversation.with_calls_as_text(placeholders.message(turn))["content"]
        return placeholders.text(content, self._spellings.teachable)

    def _with_content_shown(self, turn: Turn) -> Turn:
        """Many templates write nothing for content that is not a string."""
        content = turn.get("content", "")
        if isinstance(content, str):
            return turn
        if has_parts(content):
            is_text = all(part["type"] == "text" for part in content)
            if is_text and not self._shows_parts:
                return {**turn, "content": "\n".join(str(part.get("text", "")) for part in content)}
            return turn
        if turn.get("role") != "tool":
            return turn
        text = json.dumps(content, ensure_ascii=False, default=_as_json)
        value = json.loads(text)
        if value is not None and self._writes_as_json(dict) and self._writes_as_json(type(value)):
            return {**turn, "content": value}
        return {**turn, "content": [{"type": "text", "text": text}] if self.style.content_as_parts else text}

    @functools.cached_property
    def _shows_parts(self) -> bool:
        parts = [{"type": "text", "text": _OTHER_TEXT}]
        text = self._template.attempt({"messages": [{"role": "user", "content": parts}]})
        return isinstance(text, str) and _OTHER_TEXT in text and not re.search("""type['"]: """, text)

    def _tries_result(self, kind: type) -> bool:
        """Llama's and gpt-oss's templates write a result as JSON themselves, so JSON text would be quoted again."""
        example = {dict: {_OTHER_TEXT: True}, list: [{_OTHER_TEXT: True}], int: 7395, float: 73.95}.get(kind)
        call = {"id": "call00000", "function": {"name": "look", "arguments": {}}}
        messages: list[Turn] = [{"role": "user", "content": "Why?"}, {"role": "assistant", "tool_calls": [call]}]
        result = {"role": "tool", "tool_call_id": "call00000", "name": "look", "content": example}
        text = self._template.attempt({"messages": [*self.style.adapt(messages), result]})
        return example is not None and isinstance(text, str) and json.dumps(example) in text

    def to_history(self, message: Message) -> dict[str, Any]:
        return self._conversation.reply(message.to_openai())

    def bridge(
        self,
        messages: Sequence[Mapping[str, Any]],
        later: Sequence[Mapping[str, Any]],
        tools: Iterable[Any] | None,
        variables: Turn,
    ) -> list[int]:
        """Two more renderings show where the reply and the later messages stand, whatever becomes of earlier turns."""
        *earlier, reply = checked(messages, "messages")
        following = checked(later, "tool_results")
        if reply.get("role") != "assistant":
            raise ValueError("messages must end with the model's reply: append `to_history(reading.message)` first")
        earlier, (reply, *following) = self.prepared(earlier), self.prepared([reply, *following])
        offered = definitions(tools)
        ids = self.ids_of([*earlier, reply, *following], offered, variables)

        def first_difference(turns: list[Turn]) -> int:
            other = self.ids_of([*earlier, *turns], offered, variables)
            return sum(itertools.takewhile(bool, map(operator.eq, ids, other)))

        in_reply = first_difference([self._changed(reply), *following])
        in_later = first_difference([reply, *map(self._changed, following)])
        if in_later == len(ids):
            raise TemplateError("the chat template cannot be bridged: it leaves out the messages after the reply")
        for position in range(in_later - 1, in_reply - 1, -1):
            if ids[position] in self._vocabulary.turn_ends:
                return ids[position + 1 :]
        raise TemplateError(
            "the chat template cannot be bridged: it writes no stop token between the reply and the next message; "
            "`render` the whole conversation instead"
        )

    def _changed(self, turn: Turn) -> Turn:
        if calls := _calls_of(turn):
            renamed = [{**call, "function": {**call.get("function", {}), "name": _OTHER_TEXT}} for call in calls]
            return {**turn, "tool_calls": renamed}
        parts = [{"type": "text", "text": _OTHER_TEXT}]
        return {**turn, "content": parts if has_parts(turn.get("content")) else _OTHER_TEXT}


def has_parts(content: Any) -> bool:
    """A tool's result may be any other list too."""
    is_list = isinstance(content, (list, tuple)) and len(content) > 0
    return is_list and all(isinstance(part, Mapping) and part.get("type") in _PART_TYPES for part in content)


def definitions(tools: Iterable[Any] | None) -> list[Any] | None:
    """As JSON values."""
    if tools is None:
        return None
    # The tokenizer would do the same to a function, but only after its docstring's spellings had to be hidden.
    return [
        import_module("transformers.utils").get_json_schema(tool) if callable(tool) else tool
        for tool in _without_namespaces(as_sequence(tools) or ())
    ]


def _as_json(value: Any) -> Any:
    """For an array, a tensor, or one of their numbers."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"a tool's result must be text or a JSON value, but it holds a {type(value).__name__}")
    return value.tolist()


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


def _calls_of(turn: Turn) -> Sequence[Turn]:
    return turn.get("tool_calls") or ()


def checked(turns: Sequence[Mapping[str, Any]], name: str) -> list[Turn]:
    if not isinstance(turns, (list, tuple)) or not all(isinstance(turn, Mapping) and "role" in turn for turn in turns):
        raise TypeError(f"{name} must be one list of messages, each a dict with a `role`")
    if not turns:
        raise ValueError(f"{name} is empty")
    return [
        {**turn, "tool_calls": [*map(_nested, turn["tool_calls"])]} if turn.get("tool_calls") else dict(turn)
        for turn in turns
    ]


def _nested(call: Any) -> Turn:
    """Some data sets keep `name` and `arguments` in the call itself."""
    if not isinstance(call, Mapping) or not isinstance(field(call.get("function", call), "name"), str):
        raise TypeError("each of a message's `tool_calls` must be a dict whose `function` has a `name`")
    if "function" in call:
        return dict(call)
    return {"type": "function", **call, "function": {"name": call["name"], "arguments": call.get("arguments") or {}}}
