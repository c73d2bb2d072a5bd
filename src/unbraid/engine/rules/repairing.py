"""Gathers the text of a broken call for `repair`, and sends the call that comes of it.

The hard point is where a broken call ends, since a closer may stand inside a string. Most are read up to their first
closer, and a few more are tried if that was too soon. One whose raw values do not balance takes the rest of the output.
"""

from typing import Final

from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.markers import END, NO_MARKERS, OTHER, Mark, MarkerSet
from unbraid.engine.output.call import CallBuilder
from unbraid.engine.repair.judge import Repaired, repair
from unbraid.engine.repair.rewrites import BrokenCall, Rewrite, inner_quotes
from unbraid.engine.repair.unclosed import TagIndex, best_reading
from unbraid.engine.scanner import NEVER, Search, Steps
from unbraid.engine.slips import Fault, MalformedCall
from unbraid.engine.syntax.delimiters import BOUNDARY, CLOSE
from unbraid.engine.syntax.raw_end import RawValues
from unbraid.engine.syntax.style import CallStyle

_MOST_CLOSERS: Final = 5
_NEAR: Final = 512
"""An attempt that ran further than this past a later call is not repeated for that call."""
_JSON: Final = Mark("the start of JSON")
_JSON_BEGINS: Final = MarkerSet((_JSON, ("{", "[", "```json", "``` {")))
_UNBALANCED: Final = (Fault.UNCLOSED_VALUE, Fault.LEFT_OVER, Fault.MISFIT)


class Repairer:
    def __init__(self, call: CallBuilder) -> None:
        self._call = call
        self._scan = call.scan
        self._index: TagIndex | None = None

    def attempt(self, style: CallStyle, start: int, error: MalformedCall, header_name: str) -> Steps[bool]:
        """`start` is where the reader began. If this fails, the scanner stands where the broken call's text goes on."""
        call = self._call
        scan = self._scan
        call.read_part(None)
        # A key that is too long is often a value after a missing tag.
        is_past_limit = error.is_limit and error.fault is not Fault.KEY_TOO_LONG
        is_real = call.speculation is None and not call.is_markerless and scan.origin != NEVER
        if is_past_limit or not is_real:
            return False
        at_fault = scan.offset
        values = style.values if error.fault in _UNBALANCED else None
        text = scan.since(start) if values is None else ""
        broken = BrokenCall(
            text,
            len(text),
            error.fault,
            error.subject,
            call.name,
            header_name,
            call.started,
            style,
            call.tools,
            call.limits,
        )
        repaired: Repaired | None = None
        call.hold_back()
        try:
            if values is not None:
                repaired = yield from self._by_best_reading(broken, values, start)
            elif scan.may_try(Search.REWRITE, start) and (yield from self._is_meant_as_call(broken)):
                repaired = yield from self._by_rewriting(broken, start)
                repaired = repaired or (yield from self._by_inner_quotes(broken, start))
        except MalformedCall:  # The limit on the call's length.
            scan.rule_out(Search.REWRITE, scan.offset)
            scan.rule_out(Search.REST_OF_OUTPUT, scan.offset)
        if repaired is not None and self._fits(repaired, start):
            yield from self._send(repaired, style)
            return True
        # If a value never ended, or ended too soon, any call in the rest may be an example in it.
        may_go_on = values is not None and error.fault is not Fault.MISFIT
        scan.seek(self._index.end if may_go_on and self._index is not None else at_fault)
        return False

    def _send(self, repaired: Repaired, style: CallStyle) -> Steps[None]:
        call = self._call
        yield from style.delimiters.after_closers(self._scan)
        for each in repaired.calls:
            call.end_as(each, repaired.slips)
        if len(repaired.calls) > 1:
            call.spans.divide_calls(repaired.spans, self._scan.offset - repaired.length)

    def _fits(self, repaired: Repaired, start: int) -> bool:
        """Where a call might have been an example, no grammar has held it, so it must fit its whole schema."""
        if self._scan.may_try(Search.EXAMPLE, start):
            return True
        return all(self._call.tools.validates(each.name, each.arguments) for each in repaired.calls)

    def _is_meant_as_call(self, broken: BrokenCall) -> Steps[bool]:
        """`<tool_call> is the tag` must not hold up the answer while a closer is awaited."""
        if not broken.tools.is_known:
            return False
        if broken.subject or broken.tool()[0]:
            return True
        words = broken.text.lstrip(WHITESPACE)
        if words:
            return words[0] in "{[,"
        scan = self._scan
        next_call = broken.style.delimiters.next_call
        with scan.lookahead():
            if (yield from scan.peek_marker(_JSON_BEGINS)) is _JSON:
                return True
            is_second_opener = (yield from scan.expect(next_call)) is BOUNDARY
            is_third_next = is_second_opener and (yield from scan.expect(next_call)) is BOUNDARY
        return is_second_opener and not is_third_next

    def _by_rewriting(self, broken: BrokenCall, start: int) -> Steps[Repaired | None]:
        scan = self._scan
        delimiters = broken.style.delimiters
        has_quote_tokens = bool(broken.style.quote_token)
        at_fault = scan.offset
        if has_quote_tokens:  # A string that lacks its last quote token has run on past the call's end.
            scan.seek(start)
        for tries_left in reversed(range(1 if has_quote_tokens else _MOST_CLOSERS)):
            _, mark = yield from scan.until(delimiters.closer if delimiters.closers else delimiters.call_end)
            if mark is CLOSE:
                scan.take()
            elif delimiters.closers:
                break
            if has_quote_tokens and not (yield from self._may_end_here(broken, at_fault)):
                break
            verdict = repair(broken.with_text(scan.since(start)))
            if verdict.repaired is not None:
                return verdict.repaired
            if not (verdict.needs_more and tries_left) or mark is END:
                break
            if mark is not CLOSE:
                scan.take()
        scan.rule_out(Search.REWRITE, scan.offset - _NEAR)
        return None

    def _may_end_here(self, broken: BrokenCall, at_fault: int) -> Steps[bool]:
        """The reader may have been right to go on: text after the closer is more of a file that was cut short."""
        if broken.fault in _UNBALANCED:
            return False
        scan = self._scan
        return scan.offset >= at_fault or (yield from broken.style.delimiters.after_closers(scan)) is not OTHER

    def _by_best_reading(self, broken: BrokenCall, values: RawValues, start: int) -> Steps[Repaired | None]:
        scan = self._scan
        index = self._index
        if index is None or index.values is not values or index.start > start:
            if not scan.may_try(Search.REST_OF_OUTPUT, start):
                return None
            yield from scan.until(NO_MARKERS)
            self._index = index = TagIndex(values, scan.since(start), start, broken.limits)
        return self._judged(broken, best_reading(index, start, self._call.schema()), 0)

    def _by_inner_quotes(self, broken: BrokenCall, start: int) -> Steps[Repaired | None]:
        scan = self._scan
        quote = broken.style.quote_token
        if not (quote and quote in broken.text and broken.tool()[0] and scan.may_try(Search.REST_OF_OUTPUT, start)):
            return None
        yield from scan.until(NO_MARKERS)
        scan.rule_out(Search.REST_OF_OUTPUT, scan.offset - _NEAR)
        return self._judged(broken, inner_quotes(broken._replace(text=scan.since(start))), start)

    def _judged(self, broken: BrokenCall, found: tuple[Rewrite, int] | None, shift: int) -> Repaired | None:
        if found is None:
            return None
        rewrite, end = found
        self._scan.seek(shift + end)
        return repair(broken, rewrite).repaired
