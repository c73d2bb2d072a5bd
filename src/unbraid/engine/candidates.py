"""Text that looks like calls but may not be: calls with no marker, and calls that are quoted.

A candidate that fails is read again as text. No candidate may begin inside a failed one, which keeps the time linear.
"""

from unbraid.engine.blocks import Blocks
from unbraid.engine.plan import ANSWER_END, ESCAPE, QUOTE, SECTION, Opener
from unbraid.engine.scanner import END, NEVER, Broken, Cut, Steps
from unbraid.engine.stops import WHITESPACE, RunEnd
from unbraid.events import Event, Problem

_TICKS_END = RunEnd("`~")
_LANGUAGE_END = RunEnd(r"\w")
_LONGEST_FENCE_LINE = 32
_JSON_WORDS_END = RunEnd(WHITESPACE + r",:0-9.+\-eEtrufalsn")


class Candidates:
    __slots__ = ("_first_end", "blocks", "no_call_before", "no_fence_before", "no_trial_before")

    def __init__(self, blocks: Blocks) -> None:
        self.blocks = blocks
        self.no_call_before = self.no_trial_before = self.no_fence_before = 0
        self._first_end: int | None = None  # of the first block on trial

    def bare(self, opener: Opener) -> Steps[None]:
        """Read calls that have no marker, or find that this is an ordinary answer."""
        blocks = self.blocks
        scan, call = blocks.scan, blocks.call
        start, made_before = scan.offset, call.made
        call.mark()
        scan.take()
        try:
            yield from blocks.attempt(opener)
        except Broken as error:
            if call.ready or error.kind == "limit":
                call.flush()
                call.withdraw(error.kind, error.message, scan.since(call.start))
            self.no_call_before = max(scan.offset, start + 1)
            scan.rewind(call.start)
        except Cut:
            if call.ready or call.offers(call.name) or call.made > made_before:
                blocks.truncate()
            else:
                self.no_call_before = NEVER
                scan.rewind(call.start)
        call.clear()
        scan.release()

    def trial(self, calls_end_output: Steps[bool], fenced: bool = False) -> Steps[bool]:
        """Run steps that read quoted calls, which are real only if they end the output. Returns whether they were."""
        blocks = self.blocks
        scan, call, prose = blocks.scan, blocks.call, blocks.prose
        events, counts = call.events, (call.started, call.made)
        held: list[Event] = []
        start = scan.keep()
        call.on_trial, call.events = True, held
        call.region_ends = ("`", "~~~") if prose.quoted else blocks.plan.reasoning_closers
        self._first_end = None
        call.mark()
        try:
            real = (yield from calls_end_output) and not scan.cut and call.made > counts[1]
            real = real and not any(type(event) is Problem and event.kind == "unknown_tool" for event in held)
        except Broken:
            real = False
        except Cut:
            # Had the output gone on, what looks like a call in the rest might have proved to be inside a string.
            real, self.no_call_before = False, NEVER
        call.on_trial, call.events = False, events
        call.clear()
        if real:
            events += held
        else:
            (call.started, call.made), blocks.owes_closer = counts, False
            reached = max(scan.offset, start + 1)
            if fenced:
                self.no_fence_before = reached
                scan.rewind(start)
            else:
                # Markers inside whole calls are data. Inline code, though, ends with the line of its first call.
                self.no_trial_before = reached
                scan.rewind(self._first_end if self._first_end and prose.ticks else call.start)
                prose.write(scan.since(start))
        scan.release()
        return real

    def calls_to_the_end(self, fenced: bool) -> Steps[bool]:
        blocks = self.blocks
        scan, call, plan = blocks.scan, blocks.call, blocks.plan
        if fenced:
            fence, _ = yield from scan.field(_TICKS_END, _LONGEST_FENCE_LINE)
            if len(fence) < 3:
                return False
            yield from scan.field(_LANGUAGE_END, _LONGEST_FENCE_LINE)
        while True:
            while (token := scan.expect(plan.block)) is None:
                yield None
            if type(token) is not Opener and token is not SECTION:
                break
            yield from blocks.attempt(token)
            self._first_end = self._first_end or call.start
        if fenced:
            yield from scan.field(_TICKS_END, _LONGEST_FENCE_LINE)
        while (token := scan.expect(plan.answer_end)) is None:
            yield None
        if token is not ANSWER_END:
            scan.back()
        return (yield from blocks.prose.only_stop_tokens_remain())

    def pass_json(self) -> Steps[None]:
        """Stream a JSON answer as text, so that nothing inside it is taken for a call. Stops where it is not JSON."""
        scan, prose = self.blocks.scan, self.blocks.prose
        depth, previous = 0, ":"
        pieces: list[str] = []
        while True:
            token = scan.until(_JSON_WORDS_END, pieces)
            if pieces:
                previous = pieces[0].rstrip(WHITESPACE)[-1:] or previous
                prose.write(pieces.pop())
            if token is None:
                yield None
                continue
            char = scan.peek() or END
            if char in ("{", "[") and previous in ":,[":
                depth += 1
            elif char in ("}", "]"):
                depth -= 1
            elif char != '"':
                return
            previous = scan.take()
            prose.write(previous)
            if not depth or (char == '"' and not (yield from self._pass_string())):
                return

    def _pass_string(self) -> Steps[bool]:
        scan, prose, stops = self.blocks.scan, self.blocks.prose, self.blocks.plan.json_string_end
        while True:
            token = yield from prose.read(stops)
            if token is not QUOTE and token is not ESCAPE:
                return False
            prose.write(scan.take())
            if token is QUOTE:
                return True
            while (char := scan.peek()) is None:
                yield None
            if char in ('"', "\\"):
                scan.pos += 1
                prose.write(char)
