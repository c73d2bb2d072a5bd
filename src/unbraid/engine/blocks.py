"""A block of calls, from its first marker to its last, and what becomes of it when it is broken, cut or quoted."""

import re

from unbraid.engine.builder import CallBuilder
from unbraid.engine.plan import SECTION, SECTION_END, Dialect, Opener, Plan
from unbraid.engine.prose import Prose
from unbraid.engine.scanner import END, NEVER, OTHER, TOO_LONG, Broken, Cut, Steps
from unbraid.engine.stops import WHITESPACE, RunEnd, Stops, Token
from unbraid.events import Problem
from unbraid.syntax.frame import CLOSE, MISSING_CLOSER

_LOOKAHEAD = 1024
"""How much text is held while looking for the end of stray text or of a broken call. Past this it streams."""

_NO_CALL = "there is no call where the tags around calls promise one"
_JSON = "json"
_JSON_BEGINS = Stops((_JSON, ("{", "[ {")))
_BRACKETS_END = RunEnd(r"}\])")
_is_blank = re.compile(f"[{WHITESPACE}]*").fullmatch


class Blocks:
    __slots__ = ("call", "owes_closer", "plan", "prose", "scan")

    def __init__(self, plan: Plan, call: CallBuilder, prose: Prose) -> None:
        self.plan = plan
        self.call = call
        self.prose = prose
        self.scan = call.scan
        self.owes_closer = False
        """Text followed a call before its closer did, so the closer may still come."""

    def read(self, attempt: Steps[None]) -> Steps[None]:
        """Run an attempt at real calls, and deal with its faults. The caller has set the mark."""
        try:
            try:
                yield from attempt
            except Broken as error:
                yield from self.recover(error)
        except Cut:
            self.truncate()
        self.scan.release()

    def attempt(self, first: Token | Dialect) -> Steps[None]:
        """Read the block whose first token has just been consumed. Only a section recovers from faults by itself."""
        self.owes_closer = False
        if isinstance(first, Dialect):
            return self._dialect(first)
        if self.plan.format.section is not None:
            return self._section(first)
        return self._call(first)

    def _call(self, opener: Opener) -> Steps[None]:
        """Read the call whose opener has just been consumed."""
        self.call.bare = opener.bare
        if not opener.is_marker:
            self.scan.back()
        if opener.json and opener.other:
            return self._either(opener.json, opener.other)
        return self._dialect(opener.json or opener.other)  # type: ignore[arg-type]

    def _either(self, json: Dialect, other: Dialect) -> Steps[None]:
        while (token := self.scan.expect(_JSON_BEGINS)) is None:
            yield None
        self.scan.back()
        yield from self._dialect(json if token is _JSON else other)

    def _dialect(self, dialect: Dialect) -> Steps[None]:
        scan, call = self.scan, self.call
        if not (yield from dialect.reader.read(call)) or call.bare:
            return
        if dialect.closer is None:
            yield from self._surplus_brackets()
            return
        while (token := scan.expect(dialect.closer)) is None:
            yield dialect.closer.undecided
        if token is OTHER and (yield from self._surplus_brackets()):
            while (token := scan.expect(dialect.closer)) is None:
                yield None
        if token is CLOSE:
            call.mark()
        else:
            scan.rewind(call.start)
            call.report_after_call(MISSING_CLOSER)
            self.owes_closer = True

    def _surplus_brackets(self) -> Steps[bool]:
        brackets, _ = yield from self.scan.field(_BRACKETS_END, _LOOKAHEAD)
        if brackets:
            self.call.report_after_call("there were more closing brackets than opening ones")
            self.call.mark()
        return bool(brackets)

    def _section(self, first: Token) -> Steps[None]:
        scan, call, plan = self.scan, self.call, self.plan
        opened, made_before, any_broken = first is SECTION, call.made, False
        if not opened:
            call.unwrapped = True
            call.repairs["the opening tag around the call was missing"] = None
        # A wrapper of single calls is also a tag that prose mentions, so it gets no benefit of the doubt.
        lenient = opened and not (plan.section_holds_one_call or call.on_trial)
        token = None if opened else first
        while True:
            any_whole = call.made > made_before
            try:
                while token is None and (token := scan.expect(plan.in_section)) is None:
                    yield plan.up_to_name
                if token is OTHER and lenient:
                    token = yield from self._stray_text(any_whole)
                if token is CLOSE:
                    call.mark()
                    token = None
                    continue
                if type(token) is Opener:
                    yield from self._call(token)
                    token = None
                    continue
                if token is SECTION_END and (any_whole or any_broken or lenient):
                    break
                scan.back()
                if not (any_whole or any_broken):
                    raise Broken(_NO_CALL)
                scan.rewind(call.start)
                self.owes_closer = any_whole
                if any_whole and opened:
                    call.report_after_call("the closing tag around the calls was missing")
                return
            except Broken as error:
                if call.on_trial:
                    raise
                any_broken = True
                token = yield from self.recover(error)
                call.mark()
                if token is END:
                    return
                if token is CLOSE:
                    token = None
                else:  # Taken here, since a tight limit could hide it from `expect`.
                    scan.take()
        if any_broken and not any_whole:
            self._write(scan.since(call.start))
        else:
            call.note_markup()
        self.owes_closer = False
        call.mark()

    def _stray_text(self, after_call: bool) -> Steps[Token]:
        """Skip text between the markers of a section. Returns the token that it consumes after it, or `OTHER`."""
        scan, call = self.scan, self.call
        start = scan.offset
        text, token = yield from scan.field(self.plan.stray_end, _LOOKAHEAD)
        closes = token is CLOSE or token is SECTION_END
        if type(token) is not Opener and not (closes and after_call):
            scan.rewind(start)
            if token is TOO_LONG or closes:
                raise Broken(_NO_CALL)
            return scan.expect(self.plan.in_section)
        if after_call:
            call.mark()
        marker = scan.take()
        if after_call:
            call.events.append(Problem("repaired", "there was stray text between calls", text or marker))
        else:  # It stays in the next call's raw text, with the section's opener.
            call.repairs["there was stray text before the call"] = None
        return token

    def recover(self, error: Broken) -> Steps[Token]:
        """Turn a broken call into content. It runs to the next closer or opener, whatever quotes it has.

        Returns the token at which it ends. Only the call's own closer is consumed.
        """
        scan, call = self.scan, self.call
        call.flush()  # So that whether it started depends on the text alone.
        was_named, call.ready = call.ready, False
        text = scan.since(call.start)
        scan.release()
        if scan.origin == NEVER:  # The prompt only mentions a marker.
            call.clear()
            return END
        if scan.ended and scan.pos == scan.end:
            tail = self.plan.final_stop_token.search(text, max(len(text) - _LOOKAHEAD, 0))
            text = text[: tail.start()] if tail else text
        # The problem waits a little for the call's end, so that it can give the whole text. A call that may have
        # started is withdrawn before that text is sent, but a mere mention of a marker does not hold up the answer.
        raw, sent, last = [text], 0, scan.offset + _LOOKAHEAD
        token = TOO_LONG if error.kind == "limit" else None
        while token is None and (token := self._to_end_of_broken(raw, last)) is None:
            if not was_named:
                self._write("".join(raw[sent:]))
                sent = len(raw)
            yield None
        call.withdraw(error.kind, error.message, "".join(raw))
        self._write("".join(raw[sent:]))
        while token is TOO_LONG or token is None:
            if token is None:
                yield None
            raw = []
            token = self._to_end_of_broken(raw, NEVER)
            self._write("".join(raw))
        return token

    def _to_end_of_broken(self, pieces: list[str], last: int) -> Token | None:
        token = self.scan.until(self.plan.broken_end, pieces, last)
        if token is CLOSE:
            pieces.append(self.scan.take())
        return token

    def truncate(self) -> None:
        """Report the call in which the output was cut."""
        scan, call = self.scan, self.call
        call.flush()
        scan.pos = scan.end
        raw = scan.since(call.start)
        call.note_markup()
        if call.index is not None or not _is_blank(raw):
            call.withdraw("truncated", "the output was cut before the call was finished", raw)

    def _write(self, text: str) -> None:
        self.prose.line_is_blank, self.prose.has_text = False, True
        if text := self.prose.without_prompt(text):
            self.call.content.write(text)
