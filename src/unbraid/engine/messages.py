"""The reading rules for an output made of messages, each routed by its header."""

from unbraid.declaration import BodyCall
from unbraid.engine.blocks import Blocks
from unbraid.engine.builder import CallBuilder
from unbraid.engine.candidates import Candidates
from unbraid.engine.plan import SECTION, Opener, Plan
from unbraid.engine.prose import Channel, Prose
from unbraid.engine.routes import (
    BODY,
    CALL,
    FIELD,
    HIDDEN,
    MAYBE_CALL,
    MESSAGE_END,
    REASONING,
    RECIPIENT,
    START,
    WHOLE_HEADER,
)
from unbraid.engine.scanner import END, OTHER, TOO_LONG, Broken, Steps
from unbraid.engine.stops import RunEnd, Stops, Token
from unbraid.events import Content, Problem, ProblemKind

_CUT_HEADER = "the output was cut inside a message's header"
_WORD_END = RunEnd(r"\w.:/\-")
_ROOM_FOR_FIELDS = 256


class MessageTurn:
    __slots__ = (
        "blocks",
        "call",
        "candidates",
        "content",
        "in_reasoning",
        "plan",
        "prose",
        "reasoning",
        "routes",
        "scan",
    )

    def __init__(self, plan: Plan, call: CallBuilder, reasoning: Channel) -> None:
        self.routes = plan.routes
        self.plan = plan
        self.call = call
        self.scan = call.scan
        self.content = call.content
        self.reasoning = reasoning
        self.prose = Prose(self.scan, self.content, plan.stop_tokens)
        self.blocks = Blocks(plan, call, self.prose)
        self.candidates = Candidates(self.blocks)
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
            if token is START or token is MESSAGE_END:
                content.markup(trims=False)
                continue
            scan.back()
            if token is OTHER and (routes.name_leads or content.touched) and (yield from self._word_then_header()):
                token = FIELD
            if token is FIELD or token is BODY:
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
        return token is BODY or token is FIELD

    def _header(self) -> Steps[tuple[str, Token]]:
        return self.scan.field(self.routes.header_end, self.call.limits.name_length + _ROOM_FOR_FIELDS)

    def _message(self, start: int) -> Steps[None]:
        scan, call, routes = self.scan, self.call, self.routes
        header, token = yield from self._header()
        kind, recipient = routes.route(header, scan.take() if token is BODY else "")
        raw = scan.since(start)
        if token is END and scan.cut:
            call.events.append(Problem("truncated", _CUT_HEADER, raw))
        elif token is not BODY:
            too_long = token is TOO_LONG and kind is CALL
            message = "the tool's name is longer than the limit" if too_long else "a message's header never ends"
            call.events.append(Problem("limit" if too_long else "malformed", message, raw))
            yield from self._text(kind, raw, raw if recipient else routes.after_channel(header))
        elif kind is CALL and self._is_built_in(recipient):
            yield from self._unseen(start, "unknown_tool", "the model addressed a built-in tool that was not offered")
        elif kind is CALL and call.possible and start >= self.candidates.no_call_before:
            yield from self._call(start, recipient)
        elif kind is HIDDEN:
            yield from self._unseen(start, "repaired", "a message that is not for the user was left out")
        else:
            if not kind:
                call.events.append(Problem("repaired", "a message on an unknown channel was read as the answer", raw))
            yield from self._text(kind, raw, raw if kind is CALL else "")

    def _text(self, kind: str, header: str, opening: str) -> Steps[None]:
        """Read a body as text. `opening` is the part of its header that is text too."""
        scan, prose = self.scan, self.prose
        self.in_reasoning = kind is REASONING
        channel = self.reasoning if self.in_reasoning else self.content
        keeps_tags = self.in_reasoning and channel is self.content
        channel.markup(trims=False)
        if opening := prose.without_prompt(header if keeps_tags else opening):
            channel.write(opening)
        yield from self._body(channel, self.routes.in_reasoning if self.in_reasoning else self.routes.in_content)
        if keeps_tags and scan.expect(self.routes.between) is MESSAGE_END:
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
            if token is MAYBE_CALL:
                yield from self._unrouted_call()
                continue
            start, marker = scan.keep(), scan.take()
            if token is not MESSAGE_END and prose.quoted:
                ends = False
            elif token is RECIPIENT:
                ends = yield from self._word_then_header()
            elif token is FIELD or token is BODY or token is WHOLE_HEADER:
                ends = True
            elif self.in_reasoning and not prose.ticks and marker not in self.plan.format.stop:
                ends = True  # as a reasoning closer does, so that the answer is not swallowed
            else:
                while (follower := scan.expect(routes.between)) is None:
                    yield None
                ends = follower is not OTHER or (scan.cut and scan.ends_in_beginning_of(routes.between))
                ends = ends or (token is START and routes.name_leads and (yield from self._word_then_header()))
            if ends:
                scan.rewind(start)
                return True
            scan.rewind(start + len(marker))
            scan.release()
            prose.write(marker)
        channel.finish()
        return False

    def _unrouted_call(self) -> Steps[None]:
        """A header in the middle of a message is like a call in open reasoning: real only if it ends the output."""
        candidates = self.candidates
        if not self.call.possible or self.scan.offset < max(candidates.no_trial_before, candidates.no_call_before):
            self.prose.write(self.scan.take())
        else:
            yield from candidates.trial(self._last_call())

    def _last_call(self) -> Steps[bool]:
        header, token = yield from self._header()
        kind, recipient = self.routes.route(header, self.scan.take() if token is BODY else "")
        if token is not BODY or kind is not CALL or self._is_built_in(recipient):
            return False
        yield from self._call_body(recipient)
        while (token := self.scan.expect(self.routes.between)) is None:
            yield None
        if token is not MESSAGE_END:
            self.scan.back()
        return (yield from self.prose.only_stop_tokens_remain())

    def _is_built_in(self, recipient: str) -> bool:
        return not recipient.startswith(self.routes.prefix) and not self.call.offers(recipient)

    def _call(self, start: int, recipient: str) -> Steps[None]:
        scan, call = self.scan, self.call
        call.start = start
        scan.set_ceiling(max(start + call.limits.call_length, scan.offset))
        yield from self.blocks.read(self._call_body(recipient))
        yield from self._body(self.content, self.routes.in_content)

    def _call_body(self, recipient: str) -> Steps[None]:
        if isinstance(self.plan.format.calls[0], BodyCall):
            self.call.set_name(recipient.removeprefix(self.routes.prefix))
            yield from self.blocks.attempt(self.plan.dialects[0])
            return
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

    def _unseen(self, start: int, kind: ProblemKind, message: str) -> Steps[None]:
        header = self.scan.since(start)
        unseen = Channel(Content, [], holds_trailing=False)
        for _ in self._body(unseen, self.routes.in_unseen):
            yield None  # without its lane, which would send the text on
        text = "".join(event.text for event in unseen.events)  # type: ignore[union-attr]
        self.call.events.append(Problem(kind, message, header + text))
