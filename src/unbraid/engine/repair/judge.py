"""The one place where a broken call becomes a whole one.

Each rule proposes rewrites of the call's text. A rewrite is read by the ordinary reader, and counts only if that takes
all of it and the tools accept what it gives. The call is repaired if exactly one reading is left.
"""

from collections import deque
from typing import Final, NamedTuple

from unbraid.engine.output.call import CallBuilder
from unbraid.engine.output.spans import Span, SpanLog
from unbraid.engine.output.text import Channel
from unbraid.engine.repair.near_misses import has_debris
from unbraid.engine.repair.rewrites import MASK, BrokenCall, Rewrite, rewrites
from unbraid.engine.scanner import NO_CHAR, Scanner, Steps, run_to_end
from unbraid.engine.slips import Fault, MalformedCall, Slip
from unbraid.engine.syntax.delimiters import CLOSE, Delimiters, Reader
from unbraid.engine.syntax.json import decode
from unbraid.events import Content, Event
from unbraid.message import ToolCall, collect
from unbraid.tools.guessing import runs_into_key
from unbraid.tools.json_text import members_of

_MOST_READINGS: Final = 24
"""A model that slips on one argument often slips on all, so a rewrite may be rewritten. This bounds the work."""
_DAMAGED_TAGS: Final = frozenset({Slip.DAMAGED_KEY_OPENER, Slip.DAMAGED_VALUE_OPENER, Slip.DAMAGED_VALUE_CLOSER})


class Repaired(NamedTuple):
    calls: list[ToolCall]
    slips: list[Slip]
    spans: list[Span]
    """Where the calls stood in the rewritten text."""
    length: int
    """Of that text."""


class Verdict(NamedTuple):
    repaired: Repaired | None
    needs_more: bool
    """A reading ran out of text, so the closer at which the text ends may stand inside a string."""


def repair(broken: BrokenCall, found: Rewrite | None = None) -> Verdict:
    """The one reading of a broken call that the tools accept. `found` replaces what the rules would propose."""
    readings: dict[tuple[tuple[str, str], ...], Repaired] = {}
    needs_more = False
    # Each rewrite, with how much of its text the reader had left at the fault.
    waiting = deque([(found, len(found.text) + 1)] if found else [(each, broken.left()) for each in rewrites(broken)])
    for _ in range(_MOST_READINGS):
        if not waiting:
            break
        rewrite, left_before = waiting.popleft()
        result = read_whole(rewrite, broken)
        if isinstance(result, Repaired):
            if all(_is_explained(call, result.slips, broken) for call in result.calls):
                readings.setdefault(tuple([(call.name, call.arguments) for call in result.calls]), result)
        elif result.fault in (Fault.UNCLOSED_STRING, Fault.UNCLOSED_VALUE):
            needs_more = True
        elif result.left() < left_before:
            waiting += [(each._replace(slips=rewrite.slips + each.slips), result.left()) for each in rewrites(result)]
    is_certain = len(readings) == 1 and not waiting
    return Verdict(readings.popitem()[1] if is_certain else None, needs_more)


def _is_explained(call: ToolCall, slips: list[Slip], broken: BrokenCall) -> bool:
    """The tool accepts it, and no value has taken in what was meant as markup or as the next argument."""
    style = broken.style
    if not broken.tools.accepts(call.name, call.arguments):
        return False
    if style.quote_token and runs_into_key(call.arguments, broken.tools.schema(call.name), style.quote_token):
        return False
    lacked_markup = not _DAMAGED_TAGS.isdisjoint(slips) or (style.quote_token and Slip.OTHER_SYNTAX in slips)
    if not lacked_markup:
        return True
    strings = [decode(value[1:-1]) for _, value in members_of(call.arguments) if value.startswith('"')]
    return not any(has_debris(text, style.arguments) for text in strings)


def read_whole(rewrite: Rewrite, broken: BrokenCall) -> Repaired | BrokenCall:
    """What the reader makes of all of a rewrite, or else its next fault."""
    style = broken.style
    scan = Scanner(rewrite.text, ended=True)
    events: list[Event] = []
    content = Channel(Content, [], holds_trailing=False)
    spans = SpanLog(scan, content)
    call = CallBuilder(style.format, scan, events, content, broken.tools, None, broken.limits, spans)
    try:
        run_to_end(_read(rewrite.reader or style.reader, style.delimiters, call, rewrite.name or broken.header_name))
    except MalformedCall as error:
        return broken._replace(
            text=rewrite.text, offset=scan.offset, fault=error.fault, subject=error.subject, name=call.name
        )
    message = collect(events)
    slips = [*rewrite.slips, *(Slip[each.code.upper()] for each in message.problems if each.kind == "repaired")]
    calls = message.tool_calls
    if rewrite.is_masked:
        calls = [ToolCall(each.id, each.name, each.arguments.replace(MASK, "")) for each in calls]
    return Repaired(calls, list(dict.fromkeys(slips)), spans.logged, len(rewrite.text))


def _read(reader: Reader, delimiters: Delimiters, call: CallBuilder, header_name: str) -> Steps[None]:
    call.begin()
    if header_name:
        call.set_name(header_name)
    closer = yield from reader.read(call)
    # If the closer is missing too, nothing shows that the model had finished.
    if delimiters.closers and (closer or (yield from call.scan.expect(delimiters.closer))) is not CLOSE:
        raise MalformedCall(Fault.UNFINISHED_CALL)
    if not call.made or (yield from call.scan.peek_char()) != NO_CHAR:
        raise MalformedCall(Fault.LEFT_OVER)
