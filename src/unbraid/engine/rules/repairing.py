"""Gathers the text of a broken call for `repair`, and sends the call that comes of it."""

from typing import Final

from unbraid.declaration import Format
from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.repair.judge import Repaired, repair
from unbraid.engine.repair.rewrites import BrokenCall, inner_quotes
from unbraid.engine.repair.unclosed import TagIndex, best_reading
from unbraid.engine.scanning.markers import MarkerSet
from unbraid.engine.scanning.marks import END, OTHER
from unbraid.engine.scanning.scanner import NEVER, Broken, Steps
from unbraid.engine.slips import Fault
from unbraid.engine.syntax.delimiters import BOUNDARY, CLOSE
from unbraid.engine.syntax.styles import CallStyle
from unbraid.engine.syntax.value_end import RawValues

_MOST_CLOSERS: Final = 4
_NEAR: Final = 512
_NO_MARKERS: Final = MarkerSet()
_UNBALANCED: Final = (Fault.UNCLOSED_VALUE, Fault.LEFT_OVER, Fault.MISFIT)


class Repairer:
    def __init__(self, format: Format, call: CallBuilder) -> None:
        self._format = format
        self._call = call
        self._scan = call.scan
        self._index: TagIndex | None = None
        self._no_attempt_before = 0
        self._no_rest_before = 0

    def attempt(self, style: CallStyle, start: int, error: Broken, header_name: str = "") -> Steps[bool]:
        """`start` is where the reader began. The scanner stands at the fault, and does again if this fails."""
        call = self._call
        scan = self._scan
        is_past_limit = error.kind == "limit" and error.fault is not Fault.KEY_TOO_LONG
        if is_past_limit or call.bare or call.tentative is not None or scan.in_prompt():
            return False
        at_fault = scan.offset
        is_raw = style.values is not None and error.fault in _UNBALANCED
        text = "" if is_raw else scan.since(start)
        broken = BrokenCall(
            text, at_fault - start, error.fault, error.subject, call.name, header_name, call.started, style,
            self._format, call.offer, call.limits,
        )  # fmt: skip
        repaired: Repaired | None = None
        call.hold_back()
        try:
            if style.values is not None and is_raw:
                repaired = yield from self._by_best_reading(broken, style.values, start)
            elif start >= self._no_attempt_before and (yield from self._is_meant_as_call(broken)):
                repaired = yield from self._by_rewriting(broken, start)
                if repaired is None and style.quote_token:
                    repaired = yield from self._by_inner_quotes(broken, start)
        except Broken:  # The limit on the call's length.
            self._no_attempt_before = self._no_rest_before = scan.offset
        if repaired is None or not self._fits(repaired, start):
            # If a value never ended, or ended too soon, any call in the rest may be an example in it.
            takes_rest = is_raw and error.fault is not Fault.MISFIT and self._index is not None and scan.ended
            scan.rewind(self._index.start + len(self._index.text) if takes_rest and self._index else at_fault)
            return False
        end = scan.offset
        yield from style.delimiters.wait_past_closers(scan)
        for each in repaired.calls:
            call.recover_as(each, repaired.slips)
        if len(repaired.calls) > 1:
            call.spans.divide_calls(repaired.spans, end - repaired.length)
        return True

    def _fits(self, repaired: Repaired, start: int) -> bool:
        """In a sentence no grammar has held the call, so it must fit its whole schema."""
        call = self._call
        return start >= call.unconstrained_before or all(
            call.offer.validates(each.name, each.arguments) for each in repaired.calls
        )

    def _is_meant_as_call(self, broken: BrokenCall) -> Steps[bool]:
        """`<tool_call> is the tag` must not hold up the answer while a closer is awaited."""
        tools = broken.tools
        if not tools.is_known:
            return False
        if broken.subject or tools.has(broken.name) or broken.tool()[0]:
            return True
        words = broken.text.lstrip(WHITESPACE)
        if words:
            return words[0] in "{[,"
        scan = self._scan
        start = scan.offset
        following = yield from scan.skip_whitespace()
        is_second_opener = (yield from scan.expect(broken.style.delimiters.next_call)) is BOUNDARY
        is_third = is_second_opener and (yield from scan.expect(broken.style.delimiters.next_call)) is BOUNDARY
        scan.rewind(start)
        return following in ("{", "[") or (is_second_opener and not is_third)

    def _by_rewriting(self, broken: BrokenCall, start: int) -> Steps[Repaired | None]:
        """A closer may stand inside a string, so a few are tried in turn."""
        scan = self._scan
        style = broken.style
        ends = style.closer or style.delimiters.call_end
        at_fault = scan.offset
        if style.quote_token:  # A string that lacks its last quote token has run on past the call's end.
            scan.rewind(start)
        for tried in range(_MOST_CLOSERS + 1):
            _, mark = yield from scan.field(ends, NEVER)
            if mark is CLOSE:
                scan.take()
            elif style.closer is not None:
                break
            if style.quote_token and not (yield from self._may_end_here(broken, at_fault)):
                break
            verdict = repair(_with_text(broken, scan.since(start)))
            if verdict.repaired is not None:
                return verdict.repaired
            if not verdict.needs_more or mark is END or style.quote_token or tried == _MOST_CLOSERS:
                break
            if mark is not CLOSE:
                scan.take()
        # Attempts that ran far past the fault are not repeated for each call on their way.
        self._no_attempt_before = scan.offset - _NEAR
        return None

    def _may_end_here(self, broken: BrokenCall, at_fault: int) -> Steps[bool]:
        """The reader may have been right to go on: text after the closer is more of a file that was cut short."""
        if broken.fault in _UNBALANCED:
            return False
        end = self._scan.offset
        following = END if end >= at_fault else (yield from broken.style.delimiters.past_closers(self._scan))
        self._scan.rewind(end)
        return following is not OTHER

    def _by_best_reading(self, broken: BrokenCall, values: RawValues, start: int) -> Steps[Repaired | None]:
        scan = self._scan
        index = self._index
        if index is None or index.values is not values or index.start > start:
            if start < self._no_rest_before:
                return None
            yield from scan.field(_NO_MARKERS, NEVER)
            self._index = index = TagIndex(values, scan.since(start), start, broken.limits)
        found = best_reading(index, start, self._call.schema())
        if found is None:
            return None
        scan.rewind(found[1])
        return repair(broken._replace(text="", offset=-NEVER), [found[0]]).repaired

    def _by_inner_quotes(self, broken: BrokenCall, start: int) -> Steps[Repaired | None]:
        scan = self._scan
        if start < self._no_rest_before or not broken.tool()[0] or broken.text.count(broken.style.quote_token) < 1:
            return None
        yield from scan.field(_NO_MARKERS, NEVER)
        self._no_rest_before = scan.offset - _NEAR
        found = inner_quotes(broken._replace(text=scan.since(start)))
        if found is None:
            return None
        scan.rewind(start + found[1])
        return repair(broken._replace(text="", offset=-NEVER), [found[0]]).repaired


def _with_text(broken: BrokenCall, text: str) -> BrokenCall:
    """The calls before it in its list were whole, and have been sent: `, {"name": …}]` is read as a list of its own."""
    words = text.lstrip(WHITESPACE)
    if not words.startswith(","):
        return broken._replace(text=text)
    listed = broken._replace(text=text)
    in_brackets = text[: listed.body_end()].rstrip(WHITESPACE).endswith("]")
    return broken._replace(text=text.replace(",", "[" if in_brackets else " ", 1))
