"""What a template wants of the conversation that it is given. Templates disagree, and none says: so we try."""

import hashlib
import itertools
import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking", "thought", "tool_plan")
THINKING_PART = "content[].thinking"
THINKING_SWITCHES = ("enable_thinking", "thinking")
"""The variables with which templates turn reasoning on and off."""


class HistoryStyle(Struct, frozen=True):
    """The shape of messages that a template renders faithfully."""

    renders_calls: bool = False
    arguments_as_text: bool = False
    """Arguments are JSON text, not an object."""
    empty_content: str | None = ""
    """The content of a message that has only calls."""
    text_with_calls: bool = True
    """False where a message with text has its calls ignored or refused."""
    content_as_parts: bool = False
    """Content is a list of typed parts, not a string."""
    nine_character_ids: bool = False
    parallel_calls: bool = True
    reasoning_field: str | None = None
    """The member that holds reasoning; `THINKING_PART` for a part of the content; `None` if none is rendered."""
    reasoning_required: bool = False
    """That member must be there even when it is empty."""

    def adapt(self, messages: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Messages as OpenAI's clients send them, in this style. The originals are left as they are."""
        names: dict[str, Any] = {}
        adapted = []
        for position, original in enumerate(messages):
            message = {key: value for key, value in original.items() if value is not None}
            message["content"] = _flattened(message.get("content", ""))
            if calls := message.pop("tool_calls", None):
                message["tool_calls"] = [self._call(call, position, names) for call in calls]
                if not message["content"] or not self.text_with_calls:
                    message["content"] = self.empty_content
            if isinstance(call_id := message.get("tool_call_id"), str):
                message["tool_call_id"] = self._id(call_id)
                if call_id in names:
                    message.setdefault("name", names[call_id])
            if self.content_as_parts and isinstance(message["content"], str):
                message["content"] = [{"type": "text", "text": message["content"]}]
            if message.get("role") == "assistant":
                self._move_reasoning(message)
            adapted.append(message)
        return adapted

    def _call(self, call: Any, position: int, names: dict[str, Any]) -> dict[str, Any]:
        function = call.get("function") if isinstance(call, Mapping) else None
        if not isinstance(function, Mapping):
            raise ValueError(f"a call in messages[{position}].tool_calls has no `function` object")
        arguments = function.get("arguments") or {}
        if self.arguments_as_text:
            arguments = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        elif isinstance(arguments, str):
            try:
                arguments = json.loads(arguments.strip() or "{}", strict=False)
            except (ValueError, RecursionError) as error:
                raise ValueError(f"the arguments of a call in messages[{position}] are not JSON: {error}") from None
            arguments = {} if arguments is None else arguments
            if not isinstance(arguments, dict):
                raise ValueError(f"the arguments of a call in messages[{position}] are not a JSON object")
        adapted = {"type": "function", **call, "function": {**function, "arguments": arguments}}
        if isinstance(call_id := call.get("id"), str):
            names[call_id] = function.get("name")
            adapted["id"] = self._id(call_id)
        return adapted

    def _id(self, call_id: str) -> str:
        if not self.nine_character_ids or re.fullmatch("[A-Za-z0-9]{9}", call_id):
            return call_id
        return hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:9]

    def _move_reasoning(self, message: dict[str, Any]) -> None:
        given = next((field for field in _REASONING_FIELDS if message.get(field)), None)
        if self.reasoning_field is None or not (given or self.reasoning_required):
            return
        reasoning = message.pop(given) if given else ""
        if self.reasoning_field != THINKING_PART:
            message[self.reasoning_field] = reasoning
            return
        content = message["content"] or []
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
        message["content"] = [{"type": "thinking", "thinking": reasoning}, *parts]


def _flattened(content: Any) -> Any:
    if isinstance(content, list) and all(isinstance(part, Mapping) and part.get("type") == "text" for part in content):
        return "\n".join(str(part.get("text", "")) for part in content)
    return content


_QUESTION = {"role": "user", "content": "Uq7question"}
_ARGUMENTS = {"kq7key": "Vq7value"}
_SCHEMA = {"type": "object", "properties": {"kq7key": {"type": "string", "description": "A word."}}, "required": []}
_TOOLS = [{"type": "function", "function": {"name": "fq7tool", "description": "A tool.", "parameters": _SCHEMA}}]


def _ink(text: str) -> str:
    return "".join(text.split())


def learn_style(attempt: Callable[[Mapping[str, Any]], str | Exception]) -> HistoryStyle:
    """Find the style by rendering with `attempt`, which returns the template's refusal where there is one."""

    def shown(style: HistoryStyle, calls: int = 0, answered: bool = False, think: bool = False, **members: str) -> str:
        ids = [f"call_q7identifier{number}" for number in range(calls)]
        function = {"name": "fq7tool", "arguments": _ARGUMENTS}
        reply = {"role": "assistant", "tool_calls": [{"id": id, "function": function} for id in ids], **members}
        results = [{"role": "tool", "tool_call_id": id, "content": "Done."} for id in ids if answered]
        switches = dict.fromkeys(THINKING_SWITCHES if think else (), True)
        text = attempt({"messages": style.adapt([_QUESTION, reply, *results]), "tools": _TOOLS, **switches})
        return text if isinstance(text, str) else ""

    def writes_call(style: HistoryStyle, content: str = "") -> bool:
        return "Vq7value" in shown(style, 1, content=content)

    plains = [HistoryStyle(), HistoryStyle(content_as_parts=True)]
    plains += [HistoryStyle(reasoning_field=field, reasoning_required=True) for field in _REASONING_FIELDS]
    plain = next((style for style in plains if "Uq7question" in shown(style, content="Yes.")), plains[0])

    trials = (
        replace(plain, renders_calls=True, empty_content=content, nine_character_ids=nine, arguments_as_text=as_text)
        for content, nine, as_text in itertools.product(("", None, " ", "."), (False, True), (False, True))
    )
    style = next(filter(writes_call, trials), plain)
    if style.renders_calls:
        # A template that prints the arguments as they come would show an object as Python writes it. Sarashina's
        # means to, and shows the name so too.
        as_text = replace(style, arguments_as_text=True)
        written = shown(style, 1)
        if (
            repr(_ARGUMENTS) in written
            and "'fq7tool', 'arguments'" not in written
            and json.dumps(_ARGUMENTS) in shown(as_text, 1)
        ):
            style = as_text
        # An empty string can be written out as an empty answer of its own. But null can cost the turn its end.
        null_content = replace(style, empty_content=None)
        with_null, with_empty = _ink(shown(null_content, 1)), _ink(shown(style, 1))
        if writes_call(null_content) and len(with_null) < len(with_empty) and not with_empty.startswith(with_null):
            style = null_content
        short_ids = replace(style, nine_character_ids=True)
        if not shown(style, 1, answered=True) and shown(short_ids, 1, answered=True):
            style = short_ids
        style = replace(
            style,
            text_with_calls=writes_call(style, content="Yes."),
            parallel_calls=shown(style, 2).count("Vq7value") > shown(style, 1).count("Vq7value"),
        )

    think = bool(shown(plain, think=True, content="Yes."))
    for field in (*_REASONING_FIELDS, THINKING_PART):
        trial = replace(style, reasoning_field=field)
        texts = [shown(trial, think=think, content="Yes.", reasoning="Rq7thought")]
        if style.renders_calls:
            texts.append(shown(trial, 1, think=think, reasoning="Rq7thought"))
        # A template that knows no parts prints the whole list, the word `type` included.
        if any("Rq7thought" in text and not re.search(r"""type['"]: ?['"]thinking""", text) for text in texts):
            return trial
    return style
