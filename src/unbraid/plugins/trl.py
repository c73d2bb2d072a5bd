"""unbraid as a tokenizer's `parse_response`, with which TRL's trainers read a policy's calls."""

import functools
import json
from typing import Any, TypeVar

from unbraid.declaration import Format
from unbraid.message import Message
from unbraid.parser import parse
from unbraid.tokens.codec import Codec

__all__ = ["use_unbraid"]

_Tokenizer = TypeVar("_Tokenizer")


def use_unbraid(tokenizer: _Tokenizer, format: str | Format | None = None) -> _Tokenizer:
    """Make a tokenizer, or a processor's, read responses with unbraid. Returns what it is given."""
    inner: Any = getattr(tokenizer, "tokenizer", tokenizer)
    hook = _Hook(inner, Codec(tokenizer, format).format)
    inner.parse_response = hook.parse_response
    if getattr(inner, "response_template", None) is None:
        inner.response_template = {}  # TRL uses the hook only if there is one.
        inner.save_pretrained = hook.save_pretrained
    return tokenizer


class _Hook:
    def __init__(self, tokenizer: Any, format: Format) -> None:
        self._tokenizer = tokenizer
        self._format = format

    def __getstate__(self) -> dict[str, Any]:
        """A codec cannot be made while its tokenizer is still being copied."""
        return {"_tokenizer": self._tokenizer, "_format": self._format}

    @functools.cached_property
    def _codec(self) -> Codec:
        return Codec(self._tokenizer, self._format)

    def parse_response(self, response: Any, *, prefix: Any = None, tools: Any = None) -> Any:
        if _is_batch(response):
            prefixes = prefix if _is_batch(prefix) else [prefix] * len(response)
            rows = zip(response, prefixes, strict=True)
            return [self.parse_response(row, prefix=prompt, tools=tools) for row, prompt in rows]
        if not isinstance(response, str):
            return _as_dict(self._codec.read(response, prompt=prefix, tools=tools).message)
        prompt = "" if prefix is None else prefix if isinstance(prefix, str) else self._tokenizer.decode(prefix)
        return _as_dict(parse(response, self._format, prompt=prompt, tools=tools))

    def save_pretrained(self, *arguments: Any, **options: Any) -> Any:
        """A checkpoint must not claim to have a response template."""
        self._tokenizer.response_template = None
        try:
            return type(self._tokenizer).save_pretrained(self._tokenizer, *arguments, **options)
        finally:
            self._tokenizer.response_template = {}


def _is_batch(value: Any) -> bool:
    if value is None or isinstance(value, str) or not len(value):
        return False
    return isinstance(value[0], (str, list, tuple)) or bool(getattr(value[0], "shape", ()))


def _as_dict(message: Message) -> dict[str, Any]:
    reply = message.to_openai()
    for call in reply.get("tool_calls", ()):
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return reply | {"content": reply["content"] or ""}
