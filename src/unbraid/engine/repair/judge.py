"""The one place where a broken call becomes a whole one.

Each rule proposes rewrites of the call's text. A rewrite is read by the ordinary reader, and counts only if that takes
all of it and the tools accept what it gives. The call is repaired if exactly one reading is left.
"""

from collections import deque
from collections.abc import Iterable
from typing import Final, NamedTuple

from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.output.channel import Channel
from unbraid.engine.output.spans import Claim, SpanLog
from unbraid.engine.repair.rewrites import MASK, BrokenCall, Rewrite, rewrites
from unbraid.engine.scanning.scanner import NO_CHAR, Broken, Scanner, Steps
from unbraid.engine.slips import Fault, Slip
from unbraid.engine.syntax.delimiters import CLOSE, Reader
from unbraid.engine.syntax.styles import CallStyle
from unbraid.events import Content, Event
from unbraid.message import ToolCall, collect

_MOST_READINGS: Final = 24
"""A model that slips on one argument often slips on all, so a rewrite may be rewritten. This bounds the work."""


class Repaired(NamedTuple):
    calls: list[ToolCall]
    slips: list[Slip]
    spans: list[Claim]
    """Where the calls stood in the rewritten text."""
    length: int
    """Of that text."""


class Verdict(NamedTuple):
    repaired: Repaired | None
    needs_more: bool
    """A reading ran out of text, so the closer at which the text ends may stand inside a string."""


def repair(broken: BrokenCall, first: Iterable[Rewrite] | None = None) -> Verdict:
    """The one reading of a broken call that the tools accept. `first` takes the place of the rules' first rewrites."""
    readings: dict[tuple[tuple[str, str], ...], Repaired] = {}
    needs_more = False
    waiting = deque((rewrite, broken) for rewrite in (rewrites(broken) if first is None else first))
    for _ in range(_MOST_READINGS):
        if not waiting:
            break
        rewrite, before = waiting.popleft()
        result = _read_whole(rewrite, broken)
        if isinstance(result, Repaired):
            if all(broken.tools.accepts(call.name, call.arguments) for call in result.calls):
                readings.setdefault(tuple([(call.name, call.arguments) for call in result.calls]), result)
        elif result.fault in (Fault.UNCLOSED_STRING, Fault.UNCLOSED_VALUE):
            needs_more = True
        elif len(result.text) - result.offset < len(before.text) - before.offset:  # It got further.
            waiting += [(each._replace(slips=rewrite.slips + each.slips), result) for each in rewrites(result)]
    is_certain = len(readings) == 1 and not waiting
    return Verdict(readings.popitem()[1] if is_certain else None, needs_more)


def _read_whole(rewrite: Rewrite, broken: BrokenCall) -> Repaired | BrokenCall:
    scan = Scanner(rewrite.text, ended=True)
    events: list[Event] = []
    content = Channel(Content, [], holds_trailing=False)
    spans = SpanLog(scan, content)
    call = CallBuilder(broken.format, scan, events, content, broken.tools, None, broken.limits, spans)
    name = rewrite.name or broken.header_name
    try:
        next(_read(rewrite.reader or broken.style.reader, broken.style, call, name), None)
    except Broken as error:
        return broken._replace(
            text=rewrite.text, offset=scan.offset, fault=error.fault, subject=error.subject, name=call.name
        )
    message = collect(events)
    slips = [*rewrite.slips, *(Slip[each.code.upper()] for each in message.problems if each.kind == "repaired")]
    calls = message.tool_calls
    if rewrite.is_masked:
        calls = [ToolCall(each.id, each.name, each.arguments.replace(MASK, "")) for each in calls]
    return Repaired(calls, list(dict.fromkeys(slips)), spans.claims, len(rewrite.text))


def _read(reader: Reader, style: CallStyle, call: CallBuilder, header_name: str) -> Steps[None]:
    call.settle()
    if header_name:
        call.set_name(header_name)
    closer_is_due = yield from reader.read(call)
    if style.closer is not None:
        # If the closer is missing too, nothing shows that the model had finished.
        has_closer = (yield from call.scan.expect(style.closer)) is CLOSE if closer_is_due else call.had_closer
        if not has_closer:
            raise Broken(Fault.UNFINISHED_CALL)
    if not call.made or (yield from call.scan.skip_whitespace()) != NO_CHAR:
        raise Broken(Fault.LEFT_OVER)
