"""One choice of a reply: raw text in, the events that the client may see out."""

import logging

from msgspec import UNSET
from msgspec.structs import replace

from unbraid.declaration import Format
from unbraid.events import CallArguments, CallEnd, CallStart, Content, Event, Problem, Reasoning
from unbraid.parser import Parser
from unbraid.proxy.completion import Piece
from unbraid.proxy.errors import broken_upstream
from unbraid.proxy.metrics import TOOL_CHOICE_PROBLEM, Metrics
from unbraid.proxy.request import ChatRequest
from unbraid.proxy.settings import Settings
from unbraid.serving import log_problem
from unbraid.wire import finish_reason

_END_OF_SEQUENCE = ("eos", "eos_token")
_TAIL_CHARACTERS = 256
_logger = logging.getLogger("unbraid.proxy")


class Choice:
    def __init__(self, request: ChatRequest, prompt: str, format: Format, settings: Settings, metrics: Metrics) -> None:
        self._policy, self._metrics, self._log_text = request.policy, metrics, settings.log_text
        self._parser = Parser(format, tools=request.policy.tools, prompt=prompt, hold=settings.hold)
        self._stop_tokens = tuple(token.replace("{suffix}", "") for token in format.stop)
        self._stop_ids = request.options.get("stop_token_ids") or ()
        self._has_stops = bool(request.stop or self._stop_ids)
        self._tail = ""
        self._started = self._ended = 0
        self._dropping = False
        self.reason: str | None = None
        """Once the choice has finished: `stop`, `length` or `content_filter`."""

    def feed(self, piece: Piece) -> list[Event]:
        text = piece.text or ""
        if self._has_stops:
            self._tail = (self._tail + text)[-_TAIL_CHARACTERS:]
        events = self._parser.feed(text)
        for event in events:
            if type(event) is not Content and type(event) is not Reasoning:
                return self._vetted(events)
        return events

    def finish(self, piece: Piece) -> list[Event]:
        """End at the piece that has a `finish_reason`, after feeding it."""
        given = piece.finish_reason
        if given in ("abort", "error", "cancelled"):
            raise broken_upstream("aborted", f"gave up before the end of its answer (finish reason {given!r})")
        stopped = given in ("stop", "stop_sequence", *_END_OF_SEQUENCE)
        natural = given in _END_OF_SEQUENCE or (given == "stop" and self._stopped_by_itself(piece))
        events = self._vetted(self._parser.finish("stop" if natural else "cut"))
        self.reason = "stop" if stopped else "content_filter" if given == "content_filter" else "length"
        if self._policy.required and natural and not self._ended:
            self._note_tool_choice("the model wrote no whole call, although one was required")
        self._metrics.choices.labels(finish_reason(self.reason, self._ended > 0)).inc()
        return events

    def abort(self) -> list[Event]:
        """End after the upstream has failed."""
        self.reason = "length"
        return self._vetted(self._parser.finish("abort"))

    def _stopped_by_itself(self, piece: Piece) -> bool:
        """Servers also say `stop` at a client's stop string. That is a cut, which must not complete half a call."""
        matched = piece.stop_reason if piece.stop_reason is not UNSET else piece.matched_stop
        if isinstance(matched, str):
            return matched in self._stop_tokens
        if matched is not UNSET:
            return matched not in self._stop_ids
        return not self._has_stops or self._tail.rstrip().endswith(self._stop_tokens)

    def _vetted(self, events: list[Event]) -> list[Event]:
        """Count calls and problems. Leave out calls that the request rules out, and number the rest without gaps."""
        kept: list[Event] = []
        for event in events:
            if type(event) is CallStart:
                self._dropping = not self._allows(event.name)
                self._started += not self._dropping
            elif type(event) is Problem:
                self._metrics.problems.labels(event.kind).inc()
                log_problem(_logger, event, self._log_text)
                continue
            if isinstance(event, (CallStart, CallArguments, CallEnd)):
                if self._dropping:
                    continue
                if type(event) is CallEnd:
                    self._ended += 1
                    self._metrics.calls.inc()
                if event.index != self._started - 1:
                    event = replace(event, index=self._started - 1)
            kept.append(event)
        return kept

    def _allows(self, name: str) -> bool:
        if self._policy.only is not None and name not in self._policy.only:
            self._note_tool_choice("a call to a tool that was ruled out is not returned")
        elif self._ended and not self._policy.parallel:
            self._note_tool_choice("a further call is not returned, as `parallel_tool_calls` is false")
        else:
            return True
        return False

    def _note_tool_choice(self, message: str) -> None:
        self._metrics.problems.labels(TOOL_CHOICE_PROBLEM).inc()
        _logger.warning("%s: %s", TOOL_CHOICE_PROBLEM, message)
