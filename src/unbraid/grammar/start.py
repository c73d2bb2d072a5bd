"""Where a prompt leaves the model."""

from msgspec import Struct

from unbraid.declaration import BodyCall, Format, Marker, Messages, Tags, spellings, written
from unbraid.declaration.properties import has_bare_calls
from unbraid.grammar.markers import suffix_in, triggers
from unbraid.grammar.prose import ends_in_fence, ends_in_quote
from unbraid.parser import PromptState


class Start(Struct, frozen=True):
    suffix: str | None = None
    """The suffix of this checkpoint's markers, if the prompt shows it."""
    reasoning: Tags | None = None
    """The pair of markers that the prompt has opened."""
    answering: bool = False
    """The prompt has closed the reasoning, or begun a message's body."""
    in_wrapper: bool = False
    """The prompt has opened the format's wrapper around the answer."""
    in_fence: bool = False
    """The prompt has begun the answer, and may have left a code fence open."""
    in_quote: bool = False
    """The prompt has begun the answer, and a marker on its last line may be a quotation."""
    in_header: bool = False
    """The prompt has opened a message."""
    unfinished: str = ""
    """The message that the prompt has begun, or what may be the beginning of a call."""
    in_call: bool = False
    """`unfinished` is a call for certain."""


def start_of(format: Format, prompt: str) -> Start:
    if not prompt:
        return Start()
    state = PromptState(format, prompt)
    suffix = suffix_in(format, state.tail)
    turn = state.turn
    if format.messages is not None:
        return _in_messages(format.messages, suffix, state.tail, turn)
    if state.in_reasoning():
        return Start(suffix, reasoning=max(format.reasoning, key=lambda pair: _last(turn, pair.open)))
    answering = any(_last(turn, pair.close) >= 0 for pair in format.reasoning)
    in_call = state.in_call()
    if in_call and (opened := _last_block(format, turn)) >= 0:
        return Start(suffix, answering=answering, unfinished=turn[opened:], in_call=True)
    if turn.startswith(("{", "[")) and has_bare_calls(format):
        return Start(suffix, answering=answering, unfinished=turn, in_call=in_call)
    wrapper = format.answer
    in_wrapper = wrapper is not None and _last(turn, wrapper.open) > _last(turn, wrapper.close)
    begun = turn[max((_last(turn, pair.close) for pair in format.reasoning), default=0) if answering else 0 :]
    return Start(
        suffix, answering=answering, in_wrapper=in_wrapper, in_fence=ends_in_fence(begun), in_quote=ends_in_quote(begun)
    )


def _in_messages(layout: Messages, suffix: str | None, prompt: str, turn: str) -> Start:
    before = prompt.removesuffix(turn).rstrip()
    opened = before.endswith(written(layout.start).strip())
    if not turn or _last(turn, (*triggers(layout.body, layout.channel), layout.recipient if opened else "")) < 0:
        return Start(suffix, in_header=opened)
    # A header can begin with a space, which the turn leaves out.
    message = prompt[len(before) :] if opened else turn
    begun = next((message.partition(header)[2] for header in spellings(layout.content) if header in message), "")
    return Start(
        suffix,
        answering=_last(turn, layout.body) >= 0,
        in_fence=ends_in_fence(begun),
        in_quote=ends_in_quote(begun),
        in_header=True,
        unfinished=message,
    )


def _last_block(format: Format, turn: str) -> int:
    if format.section is not None:
        return _last(turn, format.section.open)
    return max(_last(turn, syntax.open) for syntax in format.calls if not isinstance(syntax, BodyCall))


def _last(text: str, marker: Marker) -> int:
    return max((text.rfind(trigger) for trigger in triggers(marker)), default=-1)
