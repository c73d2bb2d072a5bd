"""The reading rules for an output made of messages, each routed by its header:

    <|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary to=functions.f<|message|>{}<|call|>

Text with no header before it is the answer, so nothing is lost where a model forgets one.
"""

from typing import Final

from unbraid.declaration import BodyCall
from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.compiled import CompiledFormat, begins_block
from unbraid.engine.headers import BODY, FIELD, MAYBE_CALL, MESSAGE_END, RECIPIENT, START, STOP, WHOLE_HEADER, Kind
from unbraid.engine.markers import END, OTHER, TOO_LONG, Mark, MarkerSet, RunEnd
from unbraid.engine.output.text import Channel
from unbraid.engine.rules.markdown import Place
from unbraid.engine.rules.turn import Options, Turn
from unbraid.engine.scanner import NEVER, NO_CHAR, Search, Steps
from unbraid.engine.slips import Fault, MalformedCall, Slip, Truncated
from unbraid.events import Content, Event
from unbraid.message import collect
from unbraid.tools.offered import Tools

_WORD_END: Final = RunEnd(r"\w.:/\-")
_ROOM_FOR_FIELDS: Final = 256


class MessageTurn(Turn):
    def __init__(self, compiled: CompiledFormat, tools: Tools, options: Options) -> None:
        super().__init__(compiled, tools, options)
        assert compiled.headers is not None
        self._headers = compiled.headers
        self._longest_header = options.limits.name_length + _ROOM_FOR_FIELDS
        self._in_reasoning = False

    def in_reasoning(self) -> bool:
        return self._in_reasoning

    def resume_after_marker(self, prompt: str) -> bool:
        return prompt.endswith(self._headers.start)

    def read(self) -> Steps[None]:
        scan = self.scan
        headers = self._headers
        content = self._content
        is_data = self._constrained_answer
        mark = OTHER
        while True:
            previous = mark
            header, header_end = "", None
            with scan.lookahead() as markup:  # Unless markup follows, the whitespace here is text.
                mark = yield from scan.peek_marker(headers.between)
                is_markup = mark is START or mark is MESSAGE_END
                may_begin_with_word = mark is OTHER and (headers.name_leads or content.has_markup)
                if is_markup:
                    self._between_messages(markup.start, repeats=mark is previous)
                elif mark is FIELD or mark is BODY or (may_begin_with_word and (yield from self._word_then_header())):
                    header, header_end = yield from scan.until(headers.header_end, self._longest_header)
                    is_markup = True
                elif mark is OTHER and content.has_markup and self._is_cut_in_marker():
                    scan.advance(len(scan.unread()))
                    self.call.report(Fault.CUT_HEADER, scan.since(markup.start))
                    is_markup = True
                if is_markup:
                    markup.keep()
            if header_end is not None:
                yield from self._message(markup.start, header, header_end)
            elif not (is_markup or (yield from self._body(content, headers.in_plain_text, is_data=is_data))):
                return

    def _between_messages(self, start: int, *, repeats: bool) -> None:
        self.scan.take()
        if repeats and self.scan.since(start).strip(WHITESPACE) not in self._compiled.format.stop:
            self.spans.marker_repeats()
        self._content.markup(trims=False)

    def _is_cut_in_marker(self) -> bool:
        found = self.scan.match(self._headers.between.patterns().open_ended) if self.scan.cut else None
        return found is not None and not found.lastindex

    def _word_then_header(self) -> Steps[bool]:
        """`assistant<|channel|>`, or a tool's name and then the marker of a body."""
        scan = self.scan
        with scan.lookahead():
            word, _ = yield from scan.until(_WORD_END, self._longest_header)
            if not word or scan.try_peek() in (" ", "\n"):
                return False
            mark = yield from scan.peek_marker(self._headers.header_begins)
            return mark is BODY or mark is FIELD

    # One message

    def _message(self, start: int, header: str, header_end: Mark) -> Steps[None]:
        scan = self.scan
        call = self.call
        headers = self._headers
        has_body = header_end is BODY
        kind, recipient = headers.route(header, scan.take() if has_body else "")
        raw = scan.since(start)
        if has_body and kind != "unknown" and headers.has_unknown_words(header, kind, recipient):
            call.report(Slip.UNKNOWN_HEADER_WORDS, raw)
        if headers.repeats_channel(header):
            self.spans.marker_repeats()
        if header_end is END and scan.cut:
            if kind == "call":
                self.spans.broken_call(start, is_closed=False)
            call.report(Fault.CUT_HEADER, raw)
        elif not has_body:  # `<|channel|>final It is four.`
            call.report(
                Fault.NAME_TOO_LONG if header_end is TOO_LONG and kind == "call" else Fault.UNCLOSED_HEADER, raw
            )
            yield from self._text(kind, raw, raw if recipient else headers.after_channel(header))
        elif kind == "call" and self._is_built_in(recipient):  # `to=python`
            yield from self._unseen(raw, Fault.BUILT_IN_TOOL)
            self.spans.broken_call(start, is_closed=not scan.cut)
        elif kind == "call" and call.tools.allows_calls and scan.may_try(Search.CALL):
            call.begin_at(start)
            yield from self._blocks.read(self._call_body(recipient, start))
            yield from self._body(self._content, headers.in_content)
        elif kind == "hidden":
            yield from self._unseen(raw, Slip.HIDDEN_MESSAGE)
        else:
            if kind == "unknown":
                call.report(Slip.UNKNOWN_CHANNEL, raw)
            yield from self._text(kind, raw, raw if kind == "call" else "")

    def _is_built_in(self, recipient: str) -> bool:
        return not recipient.startswith(self._headers.prefix) and not self.call.tools.has(recipient)

    def _call_body(self, recipient: str, start: int) -> Steps[None]:
        compiled = self._compiled
        scan = self.scan
        if isinstance(compiled.format.calls[0], BodyCall):
            self.spans.call_opens(start)
            name = recipient.removeprefix(self._headers.prefix)
            if not name:
                raise MalformedCall(Fault.BAD_NAME, "the tool's name is empty")
            yield from self._blocks.calls_in(compiled.styles[0], name)
            return
        mark = yield from scan.peek_marker(compiled.block)
        if not begins_block(mark):
            raise MalformedCall(Fault.NO_CALL, "a message to a tool holds no call")
        while begins_block(mark):
            yield from self._blocks.attempt(mark)
            mark = yield from scan.peek_marker(compiled.block)
        scan.seek(self.call.start)

    def _unseen(self, header: str, cause: Slip | Fault) -> Steps[None]:
        """Read a message that goes only in a problem."""
        unseen: list[Event] = []
        for _ in self._body(Channel(Content, unseen, holds_trailing=False), self._headers.in_unseen):
            yield None  # and not what the body waits for, which would have its text sent
        self.call.report(cause, header + collect(unseen).content)

    def _text(self, kind: Kind, header: str, opening: str) -> Steps[None]:
        """Read a body as text. `opening` is the part of its header that is text too."""
        headers = self._headers
        self._in_reasoning = is_reasoning = kind == "reasoning"
        channel = self._reasoning if is_reasoning else self._content
        keeps_tags = is_reasoning and channel is self._content
        channel.markup(trims=False)
        opening = self._prose.without_prompt(header if keeps_tags else opening)
        self.spans.markup_of(channel, len(header))
        if opening:
            channel.write(opening)
            self.spans.text(channel, len(opening))
        is_data = self._constrained_answer and kind == "content" and header.strip() != headers.preamble
        yield from self._body(channel, headers.in_reasoning if is_reasoning else headers.in_content, is_data=is_data)
        if self.scan.try_peek() != NO_CHAR:
            self._in_reasoning = False
        if is_reasoning:
            self._end_reasoning(channel)

    def _end_reasoning(self, channel: Channel) -> None:
        """The marker that ends a message of reasoning belongs to it."""
        scan = self.scan
        if scan.try_peek_marker(self._headers.between) is not MESSAGE_END:
            return
        if channel is self._content:
            self._prose.write(scan.take())
            return
        with scan.lookahead():
            marker = scan.take()
            if marker not in self._compiled.format.stop:
                self.spans.markup_of(channel, len(marker))

    # The end of a body

    def _body(self, channel: Channel, markers: MarkerSet, *, is_data: bool = False) -> Steps[bool]:
        """Stream text up to the markup that ends its message. Returns whether there is any."""
        scan = self.scan
        prose = self._prose
        prose.enter(channel)
        if is_data:
            yield from self._answer_as_data()
            return False
        while (mark := (yield from prose.read(markers))) is not END:
            if mark is STOP:
                prose.pass_stop_tokens()
                continue
            if mark is MAYBE_CALL:
                yield from self._call_inside_message()
                continue
            with scan.lookahead() as look:
                marker = scan.take()
                is_over = mark is MESSAGE_END and (yield from self._other_role_follows(marker))
                ends_message = not is_over and (yield from self._ends_message(mark, marker))
                if is_over:
                    look.keep()
            if is_over:
                yield from self._invented_turn()
            elif not ends_message:
                scan.advance(len(marker))
                prose.write(marker)
            elif not (yield from self._passes_example()):
                return True
        channel.finish()
        return False

    def _other_role_follows(self, marker: str) -> Steps[bool]:
        """After a call: `<|call|><|start|>functions.f to=assistant`, and a result that the model makes up."""
        scan = self.scan
        if not self.call.made or self._prose.has_text:
            return False
        with scan.lookahead():
            if (yield from scan.peek_marker(self._headers.between)) is not OTHER or self._is_cut_in_marker():
                return False
            if marker not in self._compiled.format.stop:
                return (yield from scan.peek_marker(self._headers.other_role)) is START
            return not (self._headers.name_leads and (yield from self._word_then_header()))

    def _ends_message(self, mark: Mark, marker: str) -> Steps[bool]:
        prose = self._prose
        ends_reasoning = mark is MESSAGE_END and self._in_reasoning
        if prose.in_code() and not ends_reasoning:  # A transcript in a fence.
            return mark is MESSAGE_END and (yield from prose.only_stop_tokens_remain())
        if mark is RECIPIENT:
            return (yield from self._word_then_header())
        if mark is FIELD or mark is BODY or mark is WHOLE_HEADER:
            return True
        if self._in_reasoning and not prose.markdown().ticks() and marker not in self._compiled.format.stop:
            return True  # as a reasoning closer does, so that the answer is not swallowed
        # `A message ends with <|end|> and…` is text.
        if (yield from self.scan.peek_marker(self._headers.between)) is not OTHER or self._is_cut_in_marker():
            return True
        return mark is START and self._headers.name_leads and (yield from self._word_then_header())

    # Calls that may be text

    def _call_inside_message(self) -> Steps[None]:
        """A header with no end before it is like a call in open reasoning: real only if it ends the output."""
        if self.call.tools.allows_calls and self._speculator.may_be_draft():
            in_open_code = self._prose.in_code() and not self._in_reasoning
            yield from self._speculator.draft(self._last_call(), in_open_code=in_open_code)
        else:
            self._prose.write(self.scan.take())

    def _last_call(self) -> Steps[bool]:
        scan = self.scan
        start = scan.offset
        header, mark = yield from scan.until(self._headers.header_end, self._longest_header)
        if mark is not BODY:
            return False
        kind, recipient = self._headers.route(header, scan.take())
        if kind != "call" or self._is_built_in(recipient):
            return False
        yield from self._call_body(recipient, start)
        if (yield from scan.peek_marker(self._headers.between)) is MESSAGE_END:
            scan.take()
        return (yield from self._prose.only_stop_tokens_remain())

    def _passes_example(self) -> Steps[bool]:
        """In the answer, send as text the messages that begin in a quote or a sentence, if a call and prose follow."""
        scan = self.scan
        prose = self._prose
        is_answer = not self._in_reasoning and prose.channel is self._content and prose.has_text
        if not is_answer or not scan.may_try(Search.EXAMPLE) or prose.place() is Place.FREE:
            return False
        with scan.lookahead() as attempt:
            speculation = self.call.speculate()
            try:
                is_example = yield from self._call_then_prose()
            except MalformedCall:
                is_example = False
            except Truncated:  # Had the output gone on, prose might have followed a whole call.
                if is_example := self.call.made > speculation.made:
                    scan.rule_out(Search.CALL, NEVER)
            self.call.end_speculation(speculation, is_real=False)
            self._blocks.forget_closer()
            if is_example:
                attempt.keep()
                prose.write(scan.since(attempt.start))
            else:
                scan.rule_out(Search.EXAMPLE, scan.offset)
            return is_example

    def _call_then_prose(self) -> Steps[bool]:
        scan = self.scan
        headers = self._headers
        has_call = False
        while True:
            mark = yield from scan.peek_marker(headers.between)
            if mark is START or mark is MESSAGE_END:
                scan.take()
                continue
            if not (mark is FIELD or mark is BODY or (headers.name_leads and (yield from self._word_then_header()))):
                return has_call and mark is OTHER
            start = scan.offset
            header, mark = yield from scan.until(headers.header_end, self._longest_header)
            if mark is not BODY:
                return False
            kind, recipient = headers.route(header, scan.take())
            if kind == "call":
                has_call = True
                yield from self._whole_or_broken_call(recipient, start)
            elif (yield from scan.until(headers.line_or_end, self._longest_header))[1] is not MESSAGE_END:
                return False  # It is a real message, and must not wait beyond its first line.

    def _whole_or_broken_call(self, recipient: str, start: int) -> Steps[None]:
        try:
            yield from self._call_body(recipient, start)
        except MalformedCall as error:  # It may yet be repaired, so it counts like a whole one.
            if error.is_limit:
                raise
            self.call.clear()
            yield from self.scan.until(self._headers.message_end)
