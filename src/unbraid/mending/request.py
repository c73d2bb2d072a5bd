"""What a request tells mending: which calls are possible, and which texts the model may only be repeating."""

import functools
import html
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from unbraid.declaration import Format
from unbraid.mending.markup import SPECIAL_TOKEN, known_markup
from unbraid.tools.definitions import as_sequence, field, index_tools, parameters_of
from unbraid.tools.policy import policy_of

_UNICODE_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")
_LINE_NUMBER = re.compile(r"(?:^|(?<=\\n))(?:[ \t]{0,8}|[\w./-]{1,200}[:-])\d{1,7}(?:[\t→:|-]|\\t)", re.MULTILINE)
_LAYOUT = re.compile(r"\\[nrt]|[\s\\>+#]")
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060-\u2064\ufeff]")
_DEEPEST = 8


class Request:
    """`tools` is `None` where they are not known. No leaked call is made then, and no parsed one is judged."""

    def __init__(
        self,
        tools: Iterable[Any] | None = None,
        *,
        format: str | Format | None = None,
        messages: Iterable[Any] = (),
        tool_choice: Any = None,
        parallel_tool_calls: bool | None = None,
    ) -> None:
        if isinstance(messages, (str, bytes, Mapping)):
            raise TypeError(f"messages must be a list of chat messages, not {type(messages).__name__}")
        self.markup = known_markup(format)
        self.tools = as_sequence(tools)
        self.definitions = index_tools(self.tools or ())
        policy = policy_of(self.tools, tool_choice, parallel_tool_calls)
        self.callable = frozenset(policy.names)
        self.allows_several = parallel_tool_calls is not False
        self._messages = list(messages or ())

    def schema(self, name: str) -> Any:
        return parameters_of(self.definitions[name]) if name in self.definitions else None

    def is_echo(self, call: str) -> bool:
        """Whether a call's text stands in a message or a tool's result."""
        return _skeleton(call) in self._skeletons

    def asks_for(self, tag: str) -> bool:
        """Whether the instructions spell a tag, as in "Put your reasoning in <reasoning> tags"."""
        written = (each for each in self._messages if field(each, "role") in ("system", "developer", "user"))
        return any(tag in text for message in written for text in _texts(field(message, "content")))

    @functools.cached_property
    def _skeletons(self) -> str:
        return "\0".join(map(_skeleton, _texts(self._messages)))


def _texts(value: Any, depth: int = 0) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, (list, tuple)) and depth < _DEEPEST:
        for child in value:
            yield from _texts(child, depth + 1)
    elif value is not None and depth < _DEEPEST:
        for name in ("content", "text", "output", "tool_calls", "function", "arguments"):
            yield from _texts(field(value, name), depth + 1)


def _skeleton(text: str) -> str:
    """A text less what changes when a model copies it from a page, a listing, a diff or a JSON string."""
    text = _UNICODE_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), _LINE_NUMBER.sub("", text))
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return _LAYOUT.sub("", SPECIAL_TOKEN.sub("", _INVISIBLE.sub("", html.unescape(text))))
