"""What becomes of a call that is broken, or in which the output is cut."""

from typing import Final

from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.output.channel import Channel
from unbraid.engine.rules.compiled import SECTION, CompiledFormat
from unbraid.engine.rules.prose import Prose
from unbraid.engine.scanning.marks import END, TOO_LONG, Mark
from unbraid.engine.scanning.scanner import NEVER, Broken, Steps
from unbraid.engine.slips import Fault
from unbraid.engine.syntax.delimiters import BOUNDARY, CLOSE
from unbraid.engine.syntax.styles import CallOpener

LOOKAHEAD: Final = 1024
"""How much text is held while looking for the end of stray text or of a broken call. Past this it streams."""


class BrokenCalls:
    def __init__(self, compiled: CompiledFormat, call: CallBuilder, prose: Prose, content: Channel) -> None:
        self._compiled = compiled
        self._call = call
        self._scan = call.scan
        self._prose = prose
        self._content = content
        self.any_begun = False
        """A broken call holds the opener of another, so later calls may be examples in one of its strings."""

    def turn_into_text(self, error: Broken) -> Steps[Mark]:
        """Turn a broken call into content. It runs to the next closer or opener, whatever quotes it has.

        Returns the mark at which it ends. Only the call's own closer is consumed.
        """
        scan = self._scan
        call = self._call
        may_have_started = call.give_up()
        start = call.start
        text = scan.since(start)
        scan.release()
        if scan.in_prompt():  # The prompt only mentions a marker.
            call.clear()
            return END
        if scan.ended and not scan.available():
            text = self._before_final_stop_token(text)
        # The problem waits a little for the call's end, so that it can give the whole text. A call that may have
        # started is withdrawn before that text is sent, but a mere mention of a marker does not hold up the answer.
        pieces = [text]
        sent = 0
        last = scan.offset + LOOKAHEAD
        mark: Mark | None = TOO_LONG
        if error.kind != "limit":
            mark = self._try_to_end(pieces, last)
        while mark is None:
            if not may_have_started:
                self.write("".join(pieces[sent:]))
                sent = len(pieces)
            yield None
            mark = self._try_to_end(pieces, last)
        call.withdraw(error.fault, "".join(pieces), error.detail)
        self.write("".join(pieces[sent:]))
        if mark is TOO_LONG:
            mark = yield from self._stream_to_end()
        holds_opener = len(self._compiled.call_opener.findall(text)) > 1
        self.any_begun = self.any_begun or (
            may_have_started and (holds_opener or isinstance(mark, CallOpener) or mark is SECTION)
        )
        call.spans.broken_call(start, is_closed=mark is not END and mark is not BOUNDARY)
        return mark

    def _stream_to_end(self) -> Steps[Mark]:
        while True:
            pieces: list[str] = []
            mark = self._try_to_end(pieces, NEVER)
            self.write("".join(pieces))
            if mark is not None:
                return mark
            yield None

    def _try_to_end(self, pieces: list[str], last: int) -> Mark | None:
        mark = self._scan.try_until(self._compiled.broken_end, pieces, last)
        if mark is CLOSE:
            pieces.append(self._scan.take())
        return mark

    def _before_final_stop_token(self, text: str) -> str:
        """Give back the stop token that a reader has taken for a part of the call."""
        stop_token = self._compiled.final_stop_token.search(text, max(len(text) - LOOKAHEAD, 0))
        if stop_token is None:
            return text
        self._scan.move(stop_token.start() - len(text))
        return text[: stop_token.start()]

    def report_cut(self) -> None:
        call = self._call
        call.flush()
        self._scan.move(self._scan.available())
        text = self._scan.since(call.start)
        call.note_markup()
        if call.index is not None or text.strip(WHITESPACE):
            call.spans.broken_call(call.start, is_closed=False)
            call.withdraw(Fault.CUT_CALL, text)

    def write(self, text: str) -> None:
        self._prose.write_to(self._content, text)
