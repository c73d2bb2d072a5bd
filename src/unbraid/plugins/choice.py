"""One choice of one request: the model's output in, and OpenAI's deltas or message out, which both engines take."""

import json
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from unbraid.events import CallArguments, Content, Event, Reasoning
from unbraid.message import collect
from unbraid.parser import Parser
from unbraid.plugins.request import Asked
from unbraid.plugins.settings import PluginSettings
from unbraid.serving.output import Output, Reader
from unbraid.serving.witness import Witness
from unbraid.surrogates import encodable_text
from unbraid.tokens.engine_text import EngineText
from unbraid.tokens.spelled import MaskedParser
from unbraid.wire.chat import OpenAIStream

Fields = dict[str, Any]
"""An OpenAI message or delta: `reasoning`, `content` and `tool_calls`, each possibly absent."""

_may_hold = re.compile(r"[\ud800-\udfff]|\\u").search  # The wire keeps half a surrogate pair for the other half.


class Choice:
    """`is_final`: no other parser reads the content afterwards, so what is left in it can be reviewed for the log."""

    def __init__(
        self, settings: PluginSettings, asked: Asked, witness: Witness, *, split_reasoning: bool, is_final: bool = True
    ) -> None:
        options: dict[str, Any] = {
            "tools": asked.tools,
            "prompt": asked.prompt,
            "hold": settings.hold,
            "split_reasoning": split_reasoning,
            "constrained_answer": asked.answer_is_json,
        }
        self._read: Callable[[str, Sequence[int]], str] = lambda text, ids: text
        if settings.vocabulary is None:
            parser: Reader = Parser(settings.format, **options)
        else:
            closer = settings.reasoning[1] if settings.reasoning and asked.follows_reasoning else ""
            text = EngineText(settings.vocabulary, after=settings.marker_ids.get(closer))
            parser, self._read = MaskedParser(settings.format, text.mask, **options), text.read
        reviewed = settings.format if is_final and not asked.answer_is_json else None
        self._output = Output(parser, asked.policy, witness, asked.tools, format=reviewed)
        self._wire = OpenAIStream(id="", created=0, reasoning_field="reasoning")
        self._finished = False
        self._wire_may_hold = False

    @property
    def called(self) -> bool:
        """A whole call has been sent. The engines take any piece of one as a reason to finish with `tool_calls`."""
        return self._output.whole_calls > 0

    def feed(self, text: str, ids: Sequence[int], finish_reason: str | None = None) -> list[Fields]:
        """The deltas for the next step, which is the last if there is a reason.

        Engines flush more than once, so nothing after the end is an error.
        """
        if self._finished:
            return []
        events = self._output.feed(self._read(text, ids))
        if finish_reason is not None:
            events += self._finish(finish_reason)
        elif len(events) == 1 and (delta := self._plain_delta(events[0])):
            return [delta]
        if not events:
            return []
        self._wire_may_hold = len(events) > 1 or bool(_may_hold(getattr(events[0], "text", "")))
        return [chunk["choices"][0]["delta"] for chunk in self._wire.feed(events)]

    def whole(self, text: str, ids: Sequence[int], finish_reason: str) -> Fields:
        """The message for a whole output."""
        events = self._output.feed(self._read(text, ids)) + self._finish(finish_reason)
        return collect(events).to_openai(reasoning_field="reasoning")

    def _plain_delta(self, event: Event) -> Fields | None:
        """Nearly every token gives one piece of text to which no rule of the wire applies, and which can skip it."""
        if self._wire_may_hold:
            return None
        if type(event) is Reasoning or type(event) is Content:
            if event.text.isascii() or not _may_hold(event.text):
                return {"reasoning" if type(event) is Reasoning else "content": event.text}
        elif type(event) is CallArguments and not _may_hold(event.text):
            return {"tool_calls": [{"index": event.index, "function": {"arguments": event.text}}]}
        return None

    def _finish(self, reason: str) -> list[Event]:
        self._finished = True
        return self._output.finish(reason)


def portable_arguments(arguments: str) -> str:
    """The same JSON, without the valid values that make that round trip fail.

    A number that Python cannot hold becomes a string of its digits, and half a surrogate pair becomes U+FFFD.
    """
    try:
        value = json.loads(arguments, parse_int=_integer, parse_float=_real)
    except json.JSONDecodeError:
        return arguments
    return encodable_text(json.dumps(value, ensure_ascii=False))


def make_portable(response: Any) -> Any:
    """Apply `portable_arguments` to the calls of a chat completion that is about to become an Anthropic message.

    The engines' Messages routes decode arguments into Python values, and encode those again.
    """
    for choice in response.choices:
        for call in choice.message.tool_calls or ():
            call.function.arguments = portable_arguments(call.function.arguments)
    return response


def _integer(digits: str) -> int | str:
    try:
        return int(digits)
    except ValueError:
        return digits


def _real(digits: str) -> float | str:
    return value if math.isfinite(value := float(digits)) else digits
