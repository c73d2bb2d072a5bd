"""The reading rules for an output made of messages, each routed by its header."""

import re

from unbraid.declaration import BodyCall, Format, Messages, spellings
from unbraid.engine.blocks import Blocks
from unbraid.engine.builder import CallBuilder
from unbraid.engine.plan import SECTION, Opener, Plan
from unbraid.engine.prose import STOP, TICKS, Channel, Prose
from unbraid.engine.scanner import END, OTHER, TOO_LONG, Broken, Cut, Steps
from unbraid.engine.stops import WHITESPACE, RunEnd, Stops, Token, cores
from unbraid.events import Content, Problem

_START, _MESSAGE_END, _FIELD, _BODY = "start", "message end", "field", "body"
_REASONING, _CONTENT, _CALL, _HIDDEN = "reasoning", "content", "call", "hidden"
_WORD = r"[^\s<]+"
_WORD_END = RunEnd(r"\w.:/\-")
_ROOM_FOR_FIELDS = 256


class Routes:
    """What each header means, worked out from the headers that the format declares."""

    def __init__(self, format: Format, layout: Messages) -> None:
        self._recipient = re.compile(re.escape(layout.recipient) + f"({_WORD})" if layout.recipient else "(?!)")
        self._channel = re.compile(re.escape(layout.channel) + r"\s*(\w+)" if layout.channel else "(?!)")
        self._by_recipient: dict[str, str] = {}
        self._by_channel: dict[str, str] = {}
        self._by_body: dict[str, str] = {}
        self.prefix = ""
        """What stands before the name of an offered tool in a recipient."""
        fields = {layout.channel, layout.recipient}
        for kind in (_REASONING, _CONTENT, _HIDDEN, _CALL):
            for header in spellings(getattr(layout, kind)):
                body = next(marker for marker in spellings(layout.body) if header.endswith(marker))
                fields.update(re.findall("<[^<>]+>", header.removesuffix(body)))
                recipient, channel = self._fields(header)
                if "{name}" in recipient:
                    self.prefix = recipient.partition("{name}")[0]
                elif recipient:
                    self._by_recipient.setdefault(recipient, kind)
                elif channel:
                    self._by_channel.setdefault(channel, kind)
                else:
                    self._by_body.setdefault(body.strip(WHITESPACE), kind)
        self.start = layout.start
        self._role = re.split("[<>|]", layout.start)[-1].strip()
        self.name_leads = any(header.startswith("{name}") for header in spellings(layout.call))

        ends, starts, bodies = (_MESSAGE_END, cores(layout.end)), (_START, cores(layout.start)), cores(layout.body)
        header_begins, stop = ((_BODY, bodies), (_FIELD, cores(*sorted(fields)))), (STOP, cores(format.stop))
        self.between = Stops(starts, ends, *header_begins, stop)
        self.header_begins = Stops(*header_begins)
        self.header_end = Stops((_BODY, bodies), ends, starts, stop)
        self.in_body = Stops(
            ends, starts, (_FIELD, cores(layout.recipient) if layout.bare_headers else ()), stop, TICKS
        )
        self.in_plain_text = Stops(ends, starts, *header_begins, stop, TICKS)

    def _fields(self, header: str) -> tuple[str, str]:
        """The first recipient and the last channel: models double their headers."""
        recipient, channels = self._recipient.search(header), self._channel.findall(header)
        return recipient[1] if recipient else "", channels[-1] if channels else ""

    def route(self, header: str, body: str) -> tuple[str, str]:
        """The kind of message, and its recipient. The kind is empty if the header does not say."""
        recipient, channel = self._fields(header)
        if recipient and recipient != self._role:
            return self._by_recipient.get(recipient, _CALL), recipient
        if channel:
            return next((kind for name, kind in self._by_channel.items() if channel.startswith(name)), ""), ""
        return self._by_body.get(body, _CONTENT), ""

    def after_channel(self, header: str) -> str:
        """The text that a header with no body marker runs on into."""
        channel = self._channel.search(header)
        if channel is None:
            return header
        known = next((name for name in self._by_channel if channel[1].startswith(name)), "")
        return header[channel.start(1) + len(known) :]


class MessageTurn:
    __slots__ = ("blocks", "call", "content", "in_reasoning", "plan", "prose", "reasoning", "routes", "scan")

    def __init__(self, plan: Plan, call: CallBuilder, reasoning: Channel) -> None:
        format = plan.format
        assert format.messages is not None
        cache = format.__dict__
        self.routes: Routes = cache.get("_routes") or cache.setdefault("_routes", Routes(format, format.messages))
        self.plan = plan
        self.call = call
        self.scan = call.scan
        self.content = call.content
        self.reasoning = reasoning
        self.prose = Prose(self.scan, self.content, plan.stop_tokens)
        self.blocks = Blocks(plan, call, self.prose)
        self.in_reasoning = False

    def resume_after_marker(self, prompt: str) -> bool:
        """Whether the prompt ends where a header begins, which is the starting state."""
        return prompt.endswith(self.routes.start)

    def read(self) -> Steps[None]:
        scan, routes, content = self.scan, self.routes, self.content
        while True:
            start = scan.keep()
            while (token := scan.expect(routes.between)) is None:
                yield None
            if token is _START or token is _MESSAGE_END:
                content.markup(trims=False)
                continue
            scan.back()
            if token is OTHER and routes.name_leads and (yield from self._word_then_header()):
                token = _FIELD
            if token is _FIELD or token is _BODY:
                yield from self._message(start)
            elif token is OTHER and scan.cut and content.touched and scan.ends_in_beginning_of(routes.between):
                scan.pos = scan.end
                self.call.events.append(Problem("truncated", _CUT_HEADER, scan.since(start)))
            else:
                scan.rewind(start)
                if not (yield from self._body(content, routes.in_plain_text)):
                    return

    def _word_then_header(self) -> Steps[bool]:
        scan = self.scan
        start = scan.offset
        word, _ = yield from scan.field(_WORD_END, self.call.limits.name_length + _ROOM_FOR_FIELDS)
        token: Token = OTHER
        if word and scan.peek() not in (" ", "\n"):
            while (token := scan.expect(self.routes.header_begins)) is None:
                yield None
        scan.rewind(start)
        return token is _BODY or token is _FIELD

    def _message(self, start: int) -> Steps[None]:
        scan, call, routes = self.scan, self.call, self.routes
        header, token = yield from scan.field(routes.header_end, call.limits.name_length + _ROOM_FOR_FIELDS)
        kind, recipient = routes.route(header, scan.take() if token is _BODY else "")
        raw = scan.since(start)
        if token is END and scan.cut:
            call.events.append(Problem("truncated", _CUT_HEADER, raw))
        elif token is not _BODY:
            too_long = token is TOO_LONG and kind is _CALL
            message = "the tool's name is longer than the limit" if too_long else "a message's header never ends"
            call.events.append(Problem("limit" if too_long else "malformed", message, raw))
            yield from self._text(kind, raw, raw if recipient else routes.after_channel(header))
        elif kind is _CALL and call.possible:
            yield from self._call(start, recipient)
        elif kind is _HIDDEN:
            yield from self._unseen(start, "repaired", "a message that is not for the user was left out")
        else:
            if not kind:
                call.events.append(Problem("repaired", "a message on an unknown channel was read as the answer", raw))
            yield from self._text(kind, raw, raw if kind is _CALL else "")

    def _text(self, kind: str, header: str, opening: str) -> Steps[None]:
        """Read a body as text. `opening` is the part of its header that is text too."""
        scan, prose = self.scan, self.prose
        self.in_reasoning = kind is _REASONING
        channel = self.reasoning if self.in_reasoning else self.content
        keeps_tags = self.in_reasoning and channel is self.content
        channel.markup(trims=False)
        if opening := prose.without_prompt(header if keeps_tags else opening):
            channel.write(opening)
        yield from self._body(channel, self.routes.in_body)
        if keeps_tags and scan.expect(self.routes.between) is _MESSAGE_END:
            prose.write(scan.buffer[scan.marker_edge : scan.pos])
        elif keeps_tags:
            scan.back()
        self.in_reasoning &= scan.peek() is END

    def _body(self, channel: Channel, stops: Stops) -> Steps[bool]:
        """Stream text up to the markup that ends its message. Returns whether there is any."""
        scan, prose, routes = self.scan, self.prose, self.routes
        scan.release()
        prose.enter(channel)
        while (token := (yield from prose.read(stops))) is not END:
            start, marker = scan.keep(), scan.take()
            if token is not _MESSAGE_END and prose.quoted:
                ends = False
            elif token is _FIELD and marker == self.plan.format.messages.recipient:  # type: ignore[union-attr]
                ends = yield from self._word_then_header()
            elif token is _FIELD or token is _BODY:
                ends = True
            else:
                while (follower := scan.expect(routes.between)) is None:
                    yield None
                ends = follower is not OTHER or (scan.cut and scan.ends_in_beginning_of(routes.between))
                ends = ends or (token is _START and routes.name_leads and (yield from self._word_then_header()))
            if ends:
                scan.rewind(start)
                return True
            scan.rewind(start + len(marker))
            scan.release()
            prose.write(marker)
        channel.finish()
        return False

    def _call(self, start: int, recipient: str) -> Steps[None]:
        scan, call, plan, prefix = self.scan, self.call, self.plan, self.routes.prefix
        is_body = isinstance(plan.format.calls[0], BodyCall)
        if is_body and not recipient.startswith(prefix) and not call.offers(recipient):
            yield from self._unseen(start, "unknown_tool", "the model addressed a built-in tool that was not offered")
            return
        call.start = start
        scan.set_ceiling(max(start + call.limits.call_length, scan.offset))
        try:
            try:
                if is_body:
                    call.set_name(recipient.removeprefix(prefix))
                    yield from self.blocks.attempt(plan.dialects[0])
                else:
                    yield from self._blocks()
            except Broken as error:
                yield from self.blocks.recover(error)
        except Cut:
            self.blocks.truncate()
        yield from self._body(self.content, self.routes.in_body)

    def _blocks(self) -> Steps[None]:
        scan, call = self.scan, self.call
        any_block = False
        while True:
            while (token := scan.expect(self.plan.block)) is None:
                yield None
            if type(token) is not Opener and token is not SECTION:
                break
            yield from self.blocks.attempt(token)
            any_block = True
        if not any_block:
            raise Broken("a message to a tool holds no call")
        scan.rewind(call.start)

    def _unseen(self, start: int, kind: str, message: str) -> Steps[None]:
        header = self.scan.since(start)
        unseen = Channel(Content, [], holds_trailing=False)
        for _ in self._body(unseen, self.routes.in_body):
            yield None  # without its lane, which would send the text on
        text = "".join(event.text for event in unseen.events)  # type: ignore[union-attr]
        self.call.events.append(Problem(kind, message, header + text))  # type: ignore[arg-type]


_CUT_HEADER = "the output was cut inside a message's header"
