"""The reading rules for an output made of messages, each routed by its header."""

from typing import Final

from unbraid.declaration import BodyCall
from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.output.channel import Channel
from unbraid.engine.rules.blocks import begins_block
from unbraid.engine.rules.compiled import CompiledFormat
from unbraid.engine.rules.markdown import Place
from unbraid.engine.rules.prose import STOP
from unbraid.engine.rules.routes import BODY, FIELD, MAYBE_CALL, MESSAGE_END, RECIPIENT, START, WHOLE_HEADER, Kind
from unbraid.engine.rules.turn import Options, Turn
from unbraid.engine.scanning.markers import MarkerSet, RunEnd
from unbraid.engine.scanning.marks import END, OTHER, TOO_LONG, Mark
from unbraid.engine.scanning.scanner import NEVER, NO_CHAR, Broken, Cut, Steps
from unbraid.engine.slips import Fault, Slip
from unbraid.events import Content, Event
from unbraid.message import collect
from unbraid.tools.offer import Offer

_WORD_END: Final = RunEnd(r"\w.:/\-")
_ROOM_FOR_FIELDS: Final = 256


class MessageTurn(Turn):
    def __init__(self, compiled: CompiledFormat, offer: Offer, options: Options) -> None:
        super().__init__(compiled, offer, options)
        assert compiled.routes is not None
        self._routes = compiled.routes
        self._longest_header = options.limits.name_length + _ROOM_FOR_FIELDS
        self._in_reasoning = False
        self._no_example_before = 0

    def in_reasoning(self) -> bool:
        return self._in_reasoning

    def resume_after_marker(self, prompt: str) -> bool:
        return prompt.endswith(self._routes.start)

    def read(self) -> Steps[None]:
        scan = self.scan
        routes = self._routes
        content = self._content
        mark = OTHER
        while True:
            start = scan.keep()
            previous = mark
            mark = yield from scan.expect(routes.between)
            if mark is START or mark is MESSAGE_END:
                if mark is previous and scan.since(start).strip(WHITESPACE) not in self._compiled.format.stop:
                    self.spans.marker_repeats()
                content.markup(trims=False)
                continue
            scan.back()
            may_be_header = mark is OTHER and (routes.name_leads or content.touched)
            if mark is FIELD or mark is BODY or (may_be_header and (yield from self._word_then_header())):
                yield from self._message(start)
            elif mark is OTHER and content.touched and self._is_cut_in_marker():
                scan.move(scan.available())
                self.call.report(Fault.CUT_HEADER, scan.since(start))
            else:
                scan.rewind(start)
                if not (yield from self._body(content, routes.in_plain_text, self._constrained_answer)):
                    return

    def _is_cut_in_marker(self) -> bool:
        return self.scan.cut and self.scan.ends_in_beginning_of(self._routes.between)

    def _word_then_header(self) -> Steps[bool]:
        scan = self.scan
        start = scan.offset
        word, _ = yield from scan.field(_WORD_END, self._longest_header)
        mark = OTHER
        if word and scan.try_peek() not in (" ", "\n"):
            mark = yield from scan.expect(self._routes.header_begins)
        scan.rewind(start)
        return mark is BODY or mark is FIELD

    def _message(self, start: int) -> Steps[None]:
        scan = self.scan
        call = self.call
        header, mark = yield from scan.field(self._routes.header_end, self._longest_header)
        kind, recipient = self._routes.route(header, scan.take() if mark is BODY else "")
        raw = scan.since(start)
        if mark is BODY and kind != "unknown" and self._routes.has_unknown_words(header, kind, recipient):
            call.report(Slip.UNKNOWN_HEADER_WORDS, raw)
        if self._routes.repeats_channel(header):
            self.spans.marker_repeats()
        if mark is END and scan.cut:
            if kind == "call":
                self.spans.broken_call(start, is_closed=False)
            call.report(Fault.CUT_HEADER, raw)
        elif mark is not BODY:
            if mark is TOO_LONG and kind == "call":
                call.report(Fault.NAME_TOO_LONG, raw)
            else:
                call.report(Fault.UNCLOSED_HEADER, raw)
            yield from self._text(kind, raw, raw if recipient else self._routes.after_channel(header))
        elif kind == "call" and self._is_built_in(recipient):
            yield from self._unseen(start, Fault.BUILT_IN_TOOL)
            self.spans.broken_call(start, is_closed=not scan.cut)
        elif kind == "call" and call.offer.allows_calls and self._candidates.allows_call_at(start):
            call.begin_at(start)
            yield from self._blocks.read(self._call_body(recipient, start))
            yield from self._body(self._content, self._routes.in_content)
        elif kind == "hidden":
            yield from self._unseen(start, Slip.HIDDEN_MESSAGE)
        else:
            if kind == "unknown":
                call.report(Slip.UNKNOWN_CHANNEL, raw)
            yield from self._text(kind, raw, raw if kind == "call" else "")

    def _text(self, kind: Kind, header: str, opening: str) -> Steps[None]:
        """Read a body as text. `opening` is the part of its header that is text too."""
        scan = self.scan
        routes = self._routes
        self._in_reasoning = is_reasoning = kind == "reasoning"
        channel = self._reasoning if is_reasoning else self._content
        keeps_tags = is_reasoning and channel is self._content
        channel.markup(trims=False)
        opening = scan.without_prompt(header if keeps_tags else opening)
        self.spans.markup_of(channel, len(header))
        if opening:
            channel.write(opening)
            self.spans.text(channel, len(opening))
        is_data = self._constrained_answer and kind == "content" and header.strip() != routes.preamble
        yield from self._body(channel, routes.in_reasoning if is_reasoning else routes.in_content, is_data)
        if scan.try_peek() != NO_CHAR:
            self._in_reasoning = False
        if is_reasoning:
            self._end_reasoning(channel)

    def _end_reasoning(self, channel: Channel) -> None:
        """The marker that ends a message of reasoning belongs to it."""
        scan = self.scan
        mark = scan.try_expect(self._routes.between)
        scan.back()
        if mark is not MESSAGE_END:
            return
        marker = scan.take()
        if channel is self._content:
            self._prose.write(marker)
            return
        if marker not in self._compiled.format.stop:
            self.spans.markup_of(channel, len(marker))
        scan.back()

    def _body(self, channel: Channel, markers: MarkerSet, is_data: bool = False) -> Steps[bool]:
        """Stream text up to the markup that ends its message. Returns whether there is any."""
        scan = self.scan
        scan.release()
        self._prose.enter(channel)
        if is_data:
            yield from self._answer_as_data()
            return False
        while True:
            mark = yield from self._prose.read(markers)
            if mark is END:
                channel.finish()
                return False
            if mark is STOP:
                self._prose.pass_stop_tokens()
                continue
            if mark is MAYBE_CALL:
                yield from self._unrouted_call()
                continue
            start = scan.keep()
            marker = scan.take()
            if mark is MESSAGE_END and (yield from self._other_role_follows(marker)):
                scan.release()
                yield from self._invented_turn()
                continue
            ends = yield from self._ends_message(mark, marker)
            scan.rewind(start)
            scan.release()
            if ends and not (yield from self._passes_example()):
                return True
            if not ends:
                self._prose.write(scan.take_some(len(marker)))

    def _other_role_follows(self, marker: str) -> Steps[bool]:
        """After a call: `<|call|><|start|>functions.f to=assistant`. Unless so, nothing is consumed."""
        scan = self.scan
        if not self.call.made or self._prose.has_text:
            return False
        start = scan.offset
        is_other = (yield from scan.expect(self._routes.between)) is OTHER and not self._is_cut_in_marker()
        if is_other and marker not in self._compiled.format.stop:
            is_other = (yield from scan.expect(self._routes.other_role)) is START
        elif is_other and self._routes.name_leads:
            is_other = not (yield from self._word_then_header())
        scan.rewind(start)
        return is_other

    def _passes_example(self) -> Steps[bool]:
        """In the answer, send as text the messages that begin in a quote or a sentence, if a call and prose follow."""
        scan = self.scan
        start = scan.offset
        is_answer = not self._in_reasoning and self._prose.channel is self._content and self._prose.has_text
        if not is_answer or start < self._no_example_before or self._prose.place() is Place.FREE:
            return False
        attempt = self.call.begin_tentative()
        try:
            is_example = yield from self._call_then_prose()
        except (Broken, Cut):
            is_example = False
        self.call.discard(attempt)
        self._blocks.forget_closer()
        if is_example:
            self._prose.write(scan.since(start))
        else:
            self._no_example_before = scan.offset
            scan.rewind(start)
        scan.release()
        return is_example

    def _call_then_prose(self) -> Steps[bool]:
        scan = self.scan
        routes = self._routes
        has_call = False
        while True:
            mark = yield from scan.expect(routes.between)
            if mark is START or mark is MESSAGE_END:
                continue
            scan.back()
            is_header = mark is FIELD or mark is BODY or (routes.name_leads and (yield from self._word_then_header()))
            if not is_header:
                return has_call and mark is OTHER
            start = scan.offset
            header, mark = yield from scan.field(routes.header_end, self._longest_header)
            kind, recipient = routes.route(header, scan.take() if mark is BODY else "")
            if mark is BODY and kind == "call":
                has_call = True
                try:
                    yield from self._call_body(recipient, start)
                except Broken as error:  # It may yet be repaired, so it counts like a whole one.
                    if error.kind == "limit":
                        raise
                    self.call.clear()
                    yield from scan.field(routes.message_end, NEVER)
            elif (
                mark is not BODY
                or (yield from scan.field(routes.line_or_end, self._longest_header))[1] is not MESSAGE_END
            ):
                return False

    def _ends_message(self, mark: Mark, marker: str) -> Steps[bool]:
        if self._prose.is_quoted() and not (mark is MESSAGE_END and self._in_reasoning):
            return mark is MESSAGE_END and (yield from self._prose.only_stop_tokens_remain())
        if mark is RECIPIENT:
            return (yield from self._word_then_header())
        if mark is FIELD or mark is BODY or mark is WHOLE_HEADER:
            return True
        if self._in_reasoning and not self._prose.markdown.ticks() and marker not in self._compiled.format.stop:
            return True  # as a reasoning closer does, so that the answer is not swallowed
        follower = yield from self.scan.expect(self._routes.between)
        if follower is not OTHER or self._is_cut_in_marker():
            return True
        return mark is START and self._routes.name_leads and (yield from self._word_then_header())

    def _unrouted_call(self) -> Steps[None]:
        """A header in the middle of a message is like a call in open reasoning: real only if it ends the output."""
        if self.call.offer.allows_calls and self._candidates.allows_tentative_at(self.scan.offset):
            in_open_code = self._prose.is_quoted() and not self._in_reasoning
            yield from self._candidates.tentative(self._last_call(), in_open_code=in_open_code)
        else:
            self._prose.write(self.scan.take())

    def _last_call(self) -> Steps[bool]:
        scan = self.scan
        start = scan.offset
        header, mark = yield from scan.field(self._routes.header_end, self._longest_header)
        if mark is not BODY:
            return False
        kind, recipient = self._routes.route(header, scan.take())
        if kind != "call" or self._is_built_in(recipient):
            return False
        yield from self._call_body(recipient, start)
        if (yield from scan.expect(self._routes.between)) is not MESSAGE_END:
            scan.back()
        return (yield from self._prose.only_stop_tokens_remain())

    def _is_built_in(self, recipient: str) -> bool:
        return not recipient.startswith(self._routes.prefix) and not self.call.offer.has(recipient)

    def _call_body(self, recipient: str, start: int) -> Steps[None]:
        compiled = self._compiled
        if isinstance(compiled.format.calls[0], BodyCall):
            self.spans.call_opens(start)
            name = recipient.removeprefix(self._routes.prefix)
            if not name:
                raise Broken(Fault.BAD_NAME, "the tool's name is empty")
            yield from self._blocks.calls_in(compiled.styles[0], name)
            return
        mark = yield from self.scan.expect(compiled.block)
        if not begins_block(mark):
            raise Broken(Fault.NO_CALL, "a message to a tool holds no call")
        while begins_block(mark):
            yield from self._blocks.attempt(mark)
            mark = yield from self.scan.expect(compiled.block)
        self.scan.rewind(self.call.start)

    def _unseen(self, start: int, cause: Slip | Fault) -> Steps[None]:
        header = self.scan.since(start)
        unseen: list[Event] = []
        for _ in self._body(Channel(Content, unseen, holds_trailing=False), self._routes.in_unseen):
            yield None  # without its fast path, which would send the text on
        self.call.report(cause, header + collect(unseen).content)
