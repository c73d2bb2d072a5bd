"""The reading rules for an output made of messages, each routed by its header."""

from typing import Final

from unbraid.declaration import BodyCall
from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.output.calls import NAME_TOO_LONG
from unbraid.engine.output.channel import Channel
from unbraid.engine.rules.blocks import begins_block
from unbraid.engine.rules.compiled import CompiledFormat
from unbraid.engine.rules.routes import BODY, FIELD, MAYBE_CALL, MESSAGE_END, RECIPIENT, START, WHOLE_HEADER, Kind
from unbraid.engine.rules.turn import Options, Turn
from unbraid.engine.scanning.markers import MarkerSet, RunEnd
from unbraid.engine.scanning.marks import END, OTHER, TOO_LONG, Mark
from unbraid.engine.scanning.scanner import NO_CHAR, Broken, Steps
from unbraid.events import Content, Event, ProblemKind
from unbraid.message import collect
from unbraid.tools.offer import Offer

_CUT_HEADER: Final = "the output was cut inside a message's header"
_WORD_END: Final = RunEnd(r"\w.:/\-")
_ROOM_FOR_FIELDS: Final = 256


class MessageTurn(Turn):
    def __init__(self, compiled: CompiledFormat, offer: Offer, options: Options) -> None:
        super().__init__(compiled, offer, options)
        assert compiled.routes is not None
        self._routes = compiled.routes
        self._longest_header = options.limits.name_length + _ROOM_FOR_FIELDS
        self._in_reasoning = False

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
                self.call.report("truncated", _CUT_HEADER, scan.since(start))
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
            call.report("repaired", "a message's header held words that mean nothing, which were left out", raw)
        if self._routes.repeats_channel(header):
            self.spans.marker_repeats()
        if mark is END and scan.cut:
            if kind == "call":
                self.spans.broken_call(start, is_closed=False)
            call.report("truncated", _CUT_HEADER, raw)
        elif mark is not BODY:
            if mark is TOO_LONG and kind == "call":
                call.report("limit", NAME_TOO_LONG, raw)
            else:
                call.report("malformed", "a message's header never ends", raw)
            yield from self._text(kind, raw, raw if recipient else self._routes.after_channel(header))
        elif kind == "call" and self._is_built_in(recipient):
            yield from self._unseen(start, "unknown_tool", "the model addressed a built-in tool that was not offered")
            self.spans.broken_call(start, is_closed=not scan.cut)
        elif kind == "call" and call.offer.allows_calls and self._candidates.allows_call_at(start):
            call.begin_at(start)
            yield from self._blocks.read(self._call_body(recipient, start))
            yield from self._body(self._content, self._routes.in_content)
        elif kind == "hidden":
            yield from self._unseen(start, "repaired", "a message that is not for the user was left out")
        else:
            if kind == "unknown":
                call.report("repaired", "a message on an unknown channel was read as the answer", raw)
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
            if mark is MAYBE_CALL:
                yield from self._unrouted_call()
                continue
            start = scan.keep()
            marker = scan.take()
            if (yield from self._ends_message(mark, marker)):
                scan.rewind(start)
                return True
            scan.rewind(start + len(marker))
            scan.release()
            self._prose.write(marker)

    def _ends_message(self, mark: Mark, marker: str) -> Steps[bool]:
        if mark is not MESSAGE_END and self._prose.is_quoted():
            return False
        if mark is RECIPIENT:
            return (yield from self._word_then_header())
        if mark is FIELD or mark is BODY or mark is WHOLE_HEADER:
            return True
        if self._in_reasoning and not self._prose.quoting.ticks and marker not in self._compiled.format.stop:
            return True  # as a reasoning closer does, so that the answer is not swallowed
        follower = yield from self.scan.expect(self._routes.between)
        if follower is not OTHER or self._is_cut_in_marker():
            return True
        return mark is START and self._routes.name_leads and (yield from self._word_then_header())

    def _unrouted_call(self) -> Steps[None]:
        """A header in the middle of a message is like a call in open reasoning: real only if it ends the output."""
        if self.call.offer.allows_calls and self._candidates.allows_tentative_at(self.scan.offset):
            yield from self._candidates.tentative(self._last_call())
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
            self.call.set_name(recipient.removeprefix(self._routes.prefix))
            yield from self._blocks.calls_in(compiled.styles[0])
            return
        mark = yield from self.scan.expect(compiled.block)
        if not begins_block(mark):
            raise Broken("a message to a tool holds no call")
        while begins_block(mark):
            yield from self._blocks.attempt(mark)
            mark = yield from self.scan.expect(compiled.block)
        self.scan.rewind(self.call.start)

    def _unseen(self, start: int, kind: ProblemKind, message: str) -> Steps[None]:
        header = self.scan.since(start)
        unseen: list[Event] = []
        for _ in self._body(Channel(Content, unseen, holds_trailing=False), self._routes.in_unseen):
            yield None  # without its fast path, which would send the text on
        self.call.report(kind, message, header + collect(unseen).content)
