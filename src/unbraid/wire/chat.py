"""Events as OpenAI `chat.completion.chunk` objects."""

import os
import time
from collections.abc import Iterable
from itertools import groupby
from typing import Any

import msgspec

from unbraid.events import CallArguments, CallEnd, CallStart, Content, Event, Problem, Reasoning
from unbraid.surrogates import encodable_text
from unbraid.wire.pieces import Pieces
from unbraid.wire.withdrawal import spoiler

Chunk = dict[str, Any]

_encode = msgspec.json.Encoder().encode
_TEXT = "Zq9text"


def finish_reason(reason: str, called: bool) -> str:
    """The reason to report, given the model's own and whether a whole call was sent. A cut wins over a call."""
    return "tool_calls" if called and reason == "stop" else reason


class OpenAIStream:
    """Turns the events of one choice into chunks.

    The wire cannot withdraw a call: it can only spoil its arguments. So give the parser a `hold` that keeps short
    broken calls from starting.
    """

    def __init__(
        self,
        model: str = "unbraid",
        *,
        id: str | None = None,
        created: int | None = None,
        choice: int = 0,
        reasoning_field: str = "reasoning_content",
    ) -> None:
        self._envelope = {
            "id": f"chatcmpl-{os.urandom(12).hex()}" if id is None else id,
            "object": "chat.completion.chunk",
            "created": int(time.time()) if created is None else created,
            "model": model,
        }
        self._choice = choice
        self._reasoning_field = reasoning_field
        self._role_sent = self._called = self._finished = False
        self._pieces = Pieces()
        self._open: int | None = None  # the call that has started and not ended
        self._sent: list[str] = []  # its arguments

    def start(self) -> list[Chunk]:
        """A chunk with only the role, unless one has been sent. Optional: with several choices, clients need to meet
        them in order."""
        return [] if self._role_sent else [self._chunk({})]

    def feed(self, events: Iterable[Event]) -> list[Chunk]:
        """The chunks for these events, in order. A problem gives none, unless it withdraws a call."""
        if self._finished:
            raise RuntimeError("this stream has finished")
        deltas: list[Chunk] = []
        for kind, run in groupby(events, type):
            if kind is Content or kind is Reasoning:
                field = "content" if kind is Content else self._reasoning_field
                self._add_text(deltas, field, "".join([event.text for event in run]))  # type: ignore[union-attr]
                continue
            for event in run:
                if type(event) is CallArguments:
                    self._sent.append(event.text)
                    self._add_arguments(deltas, event.index, event.text)
                elif type(event) is CallStart:
                    self._open = event.index
                    self._sent = []
                    function = {"name": encodable_text(event.name), "arguments": ""}
                    call = {"index": event.index, "id": encodable_text(event.id), "type": "function"}
                    deltas.append({"tool_calls": [{**call, "function": function}]})
                elif type(event) is CallEnd:
                    self._called = True
                    self._open = None
                    self._sent = []
                elif type(event) is Problem and self._open is not None and event.index == self._open:
                    self._add_arguments(deltas, self._open, spoiler("".join(self._sent)))
                    self._open = None
        return [self._chunk(delta) for delta in deltas]

    def finish(self, reason: str = "stop") -> list[Chunk]:
        """The closing chunks. `reason` is the one given to `Parser.finish`, whose events must be fed first."""
        if self._finished:
            raise RuntimeError("this stream has finished")
        self._finished = True
        chunks = [self._chunk({field: "\ufffd"}) for field in self._pieces.unfinished_fields()]
        return [*chunks, self._chunk({}, finish_reason(reason, self._called))]

    def _add_text(self, deltas: list[Chunk], field: str, text: str) -> None:
        if text := self._pieces.text(field, text):
            deltas.append({field: text})

    def _add_arguments(self, deltas: list[Chunk], index: int, text: str) -> None:
        if not (text := self._pieces.arguments(index, text)):
            return
        last = deltas[-1].get("tool_calls") if deltas else None
        if last and last[0]["index"] == index:
            last[0]["function"]["arguments"] += text
        else:
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": text}}]})

    def _chunk(self, delta: Chunk, reason: str | None = None) -> Chunk:
        if not self._role_sent:
            self._role_sent, delta = True, {"role": "assistant", **delta}
        return {**self._envelope, "choices": [{"index": self._choice, "delta": delta, "finish_reason": reason}]}


class EncodingStream(OpenAIStream):
    """Gives the commonest chunk straight as bytes, which only skips work.

    It is for the events of a server's `Output`, which has already dealt with withdrawn calls.
    """

    def __init__(self, model: str, *, id: str, created: int, choice: int) -> None:
        super().__init__(model, id=id, created=created, choice=choice)
        self._around_text: dict[type[Event] | int, tuple[bytes, bytes]] = {}  # by kind of text, or by call

    def encoded(self, event: Event) -> bytes | None:
        """The one chunk that `feed` would give, encoded. `None` if `feed` is needed."""
        key: type[Event] | int
        if type(event) is Content or type(event) is Reasoning:
            key = type(event)
        elif type(event) is CallArguments and "\\u" not in event.text:
            key = event.index
        else:
            return None
        if not self._role_sent or self._pieces.held:
            return None
        try:
            text = _encode(event.text)
        except UnicodeEncodeError:  # Half a surrogate pair.
            return None
        before, after = self._around_text.get(key) or self._learn(key, event)
        return before + text + after

    def _learn(self, key: type[Event] | int, event: Content | Reasoning | CallArguments) -> tuple[bytes, bytes]:
        (chunk,) = self.feed([msgspec.structs.replace(event, text=_TEXT)])
        before, _, after = _encode(chunk).rpartition(_encode(_TEXT))
        self._around_text[key] = before, after
        return before, after
