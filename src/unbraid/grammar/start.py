"""Where a prompt leaves the model."""

from msgspec import Struct

from unbraid.declaration import Format, Marker, Messages, Tags
from unbraid.grammar.markers import triggers
from unbraid.parser import Parser


class Start(Struct, frozen=True):
    prompt: str
    reasoning: Tags | None = None
    """The pair of markers that the prompt has opened."""
    answering: bool = False
    """The prompt has closed the reasoning, or begun the answer."""
    in_header: bool = False
    """The prompt has opened a message."""
    unfinished: str = ""
    """The call, or the message, that the prompt has begun."""


def start_of(format: Format, prompt: str) -> Start:
    if not prompt:
        return Start(prompt)
    from unbraid.engine.prompt import current_turn

    turn = current_turn(format, prompt)
    if format.messages is not None:
        return _message_start(format.messages, prompt, turn)
    if Parser(format, prompt=prompt).in_reasoning:
        return Start(prompt, reasoning=max(format.reasoning, key=lambda pair: _last(turn, pair.open)))
    answering = any(_last(turn, pair.close) >= 0 for pair in format.reasoning)
    return Start(prompt, answering=answering, unfinished=_unfinished_call(format, turn))


def _message_start(layout: Messages, prompt: str, turn: str) -> Start:
    opener = triggers(layout.start)[0]
    message = turn.rpartition(opener)[2]
    if _last(message, layout.end) >= 0 or not message.strip():
        return Start(prompt, in_header=prompt.rstrip().endswith(opener))
    return Start(prompt, answering=_last(message, layout.body) >= 0, in_header=True, unfinished=message)


def _unfinished_call(format: Format, turn: str) -> str:
    return ""


def _last(text: str, marker: Marker) -> int:
    return max((text.rfind(trigger) for trigger in triggers(marker)), default=-1)
