"""A second look at a marked call that its reader has refused.

The readers stay strict. Here the call's text is read again, by a reader for a related syntax or after one small edit,
and the call is recovered if exactly one of those readings fits an offered tool.
"""

from typing import Final, NamedTuple

from unbraid.declaration import BodyCall, Format, NamedCall, Nested, Tagged
from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.output.channel import Channel
from unbraid.engine.output.spans import Claim, SpanLog
from unbraid.engine.rules.styles import OTHER_ARGUMENT_KEYS, CallStyle
from unbraid.engine.scanning.scanner import NO_CHAR, Broken, Scanner, Steps
from unbraid.engine.syntax.call_end import BrokenToItsCloser
from unbraid.engine.syntax.delimiters import BOUNDARY, CLOSE, KEY_TOO_LONG, MISSING_CLOSER, Reader
from unbraid.events import Content, Event
from unbraid.message import ToolCall, collect
from unbraid.tools.guessing import keys_fit

_FIRST_SLICE: Final = 16
_NEAR: Final = 512
_PAST_THE_FAULT: Final = 128
_OPENED_TWICE: Final = "the call's opening tag was written twice"
_OTHER_SYNTAX: Final = "the call was not written in the syntax of its format"


class _Attempt(NamedTuple):
    """A reader, and the text for it: `head`, and then the output from the offset `rest` on."""

    reader: Reader
    head: str
    rest: int
    mistake: str


class _Reading(NamedTuple):
    calls: list[ToolCall]
    end: int
    mistake: str
    claims: list[Claim]
    shift: int
    """From the offsets of the claims to those of the output."""


class Recovery:
    def __init__(self, format: Format, call: CallBuilder) -> None:
        self._format = format
        self._call = call
        self._scan = call.scan
        self._reached = 0  # by any attempt
        self._no_attempt_before = 0

    def recover(self, style: CallStyle, start: int, fault: Broken | None) -> Steps[bool]:
        """`start` is where the reader began. The scanner stands at the fault, and does again if this fails."""
        call = self._call
        scan = self._scan
        at_fault = scan.offset
        is_past_limit = fault is not None and fault.kind == "limit" and fault.message != KEY_TOO_LONG
        is_marked = not call.bare and call.tentative is None and not scan.in_prompt()
        if is_past_limit or not is_marked or not call.offer.is_known or start < self._no_attempt_before:
            return False
        if isinstance(fault, BrokenToItsCloser):  # It was read well, and it is the tool that does not take it.
            return False
        call.hold_back()
        try:
            reading = yield from self._only_reading(style, start, at_fault)
        except Broken:  # The limit on the call's length.
            reading = None
            self._reached = scan.offset
        if reading is None:
            # Attempts that ran far past the fault are not repeated for each call on their way.
            self._no_attempt_before = self._reached - _NEAR
            scan.rewind(at_fault)
            return False
        scan.rewind(reading.end)
        yield from style.delimiters.wait_past_closers(scan)
        for recovered in reading.calls:
            call.recover_as(recovered, reading.mistake)
        if len(reading.calls) > 1:
            call.spans.divide_calls(reading.claims, reading.shift)
        return True

    def _only_reading(self, style: CallStyle, start: int, at_fault: int) -> Steps[_Reading | None]:
        readings: dict[tuple[tuple[str, str], ...], _Reading] = {}
        for attempt in (yield from self._attempts(style, start)):
            reading = yield from self._read(style, attempt)
            if reading is not None and self._accounts_for(style, reading, at_fault):
                readings.setdefault(tuple([(call.name, call.arguments) for call in reading.calls]), reading)
        return next(iter(readings.values())) if len(readings) == 1 else None

    def _accounts_for(self, style: CallStyle, reading: _Reading, at_fault: int) -> bool:
        """A reading must go as far as the strict one did, unless that ran on in a string that was never closed."""
        if reading.end >= at_fault:
            return True
        self._scan.rewind(at_fault)
        rest = self._scan.since(reading.end).lstrip(WHITESPACE)
        is_next_call = rest.startswith(style.delimiters.call_openers)
        return bool(style.quote_token) and (is_next_call or rest.count(style.quote_token) <= 1)

    def _attempts(self, style: CallStyle, start: int) -> Steps[list[_Attempt]]:
        scan = self._scan
        at_fault = scan.offset
        text = scan.since(start)
        if style.is_json:  # The calls before it in its list were whole.
            text = text.lstrip(WHITESPACE).removeprefix(",")
        attempts = []
        if (yield from self._may_be_related(style, text)):
            attempts = [_Attempt(reader, text, at_fault, _OTHER_SYNTAX) for reader in style.relatives()]
        if not text.strip(WHITESPACE):
            attempts += yield from self._after_second_opener(style)
        elif style.is_json and style.closer is not None and text.rstrip(WHITESPACE).endswith("}"):
            attempts.append(_Attempt(style.relatives()[0], text + "}", at_fault, "the call's last brace was missing"))
        scan.rewind(at_fault)
        return attempts + (yield from self._edited(style, text))

    def _after_second_opener(self, style: CallStyle) -> Steps[list[_Attempt]]:
        scan = self._scan
        if (yield from scan.expect(style.delimiters.next_call)) is not BOUNDARY:
            return []
        rest = scan.offset
        if (yield from scan.expect(style.delimiters.next_call)) is BOUNDARY:  # No reader takes a third.
            return []
        readers = [style.reader] if style.quote_token else [style.reader, *style.relatives()]
        return [_Attempt(reader, "", rest, _OPENED_TWICE) for reader in readers]

    def _may_be_related(self, style: CallStyle, text: str) -> Steps[bool]:
        """A quick look that spares most broken calls a second reading."""
        if style.is_json and any(f'"{key}"' in text for key in OTHER_ARGUMENT_KEYS):
            return True
        if style.quote_token:
            return any(map(text.lstrip(WHITESPACE).startswith, self._call.offer.by_name()))
        start = self._scan.offset
        following = yield from self._scan.skip_whitespace()
        self._scan.rewind(start)
        return following in ("{", "[") and not (style.is_json and text.strip(WHITESPACE))

    def _edited(self, style: CallStyle, text: str) -> Steps[list[_Attempt]]:
        syntax = style.syntax
        call = self._call
        scan = self._scan
        if not isinstance(syntax, (NamedCall, BodyCall)) or not isinstance(syntax.arguments, (Tagged, Nested)):
            return []
        from unbraid.engine.rules.edits import Scene, nested_edits, tagged_edits

        words = text.lstrip(WHITESPACE)
        begun = [name for name in call.offer.by_name() if words.startswith(name)]
        name = call.name if call.offer.has(call.name) else max(begun, key=len, default="")
        if not name:
            return []
        at_fault = scan.offset
        # An element's name is found only in its closer, which may be far.
        reach = call.limits.call_length if isinstance(syntax.arguments, Nested) else _PAST_THE_FAULT
        ahead, _ = yield from scan.field(style.delimiters.call_end, reach)
        name_end = len(text) - len(words) + len(name) if name in begun else len(text)
        scene = Scene(text + ahead, len(text), name_end, call.offer.schema(name))
        if isinstance(syntax.arguments, Tagged):
            edits = tagged_edits(scene, syntax.arguments, style.delimiters)
        else:
            edits = nested_edits(scene, syntax.arguments)
        heads = [(scene.text[: edit.start] + edit.insertion + scene.text[edit.end :], edit.mistake) for edit in edits]
        return [_Attempt(style.reader, head, at_fault + len(ahead), mistake) for head, mistake in heads]

    def _read(self, style: CallStyle, attempt: _Attempt) -> Steps[_Reading | None]:
        """Feed a reader of its own, for as long as it goes on."""
        scan = self._scan
        inner = Scanner(longest_name=self._call.limits.name_length)
        events: list[Event] = []
        content = Channel(Content, [], False)
        spans = SpanLog(inner, content)
        call = CallBuilder(self._format, inner, events, content, self._call.offer, None, self._call.limits, spans)
        reader = self._read_strictly(style, attempt.reader, call)
        scan.rewind(attempt.rest)
        goes_on = _feed(inner, reader, attempt.head)
        while goes_on and not events:
            if (yield from scan.peek()) == NO_CHAR:
                inner.close(cut=False)
            goes_on = _feed(inner, reader, scan.take_some(_FIRST_SLICE + scan.offset - attempt.rest))
        shift = attempt.rest - len(attempt.head)
        end = inner.offset + shift
        self._reached = max(self._reached, scan.offset if inner.ended else end)
        message = collect(events)
        if not message.tool_calls or any(MISSING_CLOSER in problem.message for problem in message.problems):
            return None
        if not all(keys_fit(call.name, call.arguments, self._call.offer) for call in message.tool_calls):
            return None
        return _Reading(message.tool_calls, end, attempt.mistake, spans.claims, shift)

    def _read_strictly(self, style: CallStyle, reader: Reader, call: CallBuilder) -> Steps[None]:
        attempt = call.begin_tentative(())  # so that no value is repaired as well
        if isinstance(style.syntax, BodyCall):
            call.set_name(self._call.name)
        closer_is_due = yield from reader.read(call)
        if closer_is_due and style.closer is not None and (yield from call.scan.expect(style.closer)) is not CLOSE:
            raise Broken(MISSING_CLOSER)
        if not call.made:
            raise Broken("there is no call")
        call.keep(attempt)


def _feed(scan: Scanner, reader: Steps[None], chunk: str) -> bool:
    try:
        scan.run(reader, chunk)
    except Broken:
        return False
    return True
