"""For TRL's trainers: unbraid as the `parse_response` with which they read a policy's calls, and a format reward."""

import functools
import json
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from unbraid.declaration import Format
from unbraid.message import Message
from unbraid.parser import parse
from unbraid.tokens.codec import Codec
from unbraid.tokens.ids import as_ids
from unbraid.tools.definitions import as_sequence

__all__ = ["FormatReward", "use_unbraid"]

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


class FormatReward:
    """A reward function for `GRPOTrainer`: the share of a rollout's turns that are well formed.

    The trainer does not pass its `tools` or its `chat_template_kwargs` to a reward function, so give the same here.
    """

    def __init__(
        self,
        tokenizer: Any,
        tools: Iterable[Any] | None = None,
        *,
        format: str | Format | None = None,
        chat_template_kwargs: dict[str, Any] | None = None,
    ) -> None:
        self.__name__ = "format_reward"  # The trainer logs it under this name.
        self._codec = Codec(tokenizer, format)
        self._tools = as_sequence(tools)
        self._variables = chat_template_kwargs or {}

    def __call__(
        self,
        *,
        completion_ids: Sequence[Any],
        prompts: Sequence[Any] | None = None,
        completions: Sequence[Any] | None = None,
        **columns: Any,
    ) -> list[float]:
        unknown = [None] * len(completion_ids)
        rollouts = zip(completion_ids, prompts or unknown, completions or unknown, strict=True)
        return [self._score(*rollout) for rollout in rollouts]

    def _score(self, ids: Any, prompt: Any, completion: Any) -> float:
        if not isinstance(prompt, str):
            # Only where the prompt leaves the model matters here, so pictures are left out.
            messages = [_text_only(message) for message in prompt or [{"role": "user", "content": "Hello."}]]
            prompt = self._codec.render(messages, self._tools, **self._variables)
        if isinstance(completion, str):  # Without a conversation, the trainer runs no tools.
            return float(self._codec.read(ids, prompt=prompt, tools=self._tools).well_formed)
        readings = self._codec.read_turns(ids, prompt=prompt, tools=self._tools, messages=completion)
        return sum(reading.well_formed for reading in readings) / len(readings)


def _text_only(message: dict[str, Any]) -> dict[str, Any]:
    if message["role"] == "tool" or not isinstance(message.get("content"), list):
        return message
    parts = [part for part in message["content"] if part.get("type") == "text"]
    return {**message, "content": parts or [{"type": "text", "text": ""}]}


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

    def parse_response(self, response: Any, schema: Any = None, *, prefix: Any = None, tools: Any = None) -> Any:
        if schema:  # A caller who brings a response template wants it used.
            return type(self._tokenizer).parse_response(self._tokenizer, response, schema, prefix=prefix, tools=tools)
        if _is_batch(response):
            prefixes = list(prefix) if _is_batch(prefix) else [prefix]
            prefixes *= len(response) if len(prefixes) == 1 else 1
            rows = zip(response, prefixes, strict=True)
            return [self.parse_response(row, prefix=prompt, tools=tools) for row, prompt in rows]
        if not isinstance(response, str):
            return _as_dict(self._codec.read(response, prompt=prefix, tools=tools).message)
        if prefix is not None and not isinstance(prefix, str):
            prefix = self._tokenizer.decode(as_ids(prefix, "prefix"))
        return _as_dict(parse(response, self._format, prompt=prefix or "", tools=tools))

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
