"""A mended chat reply, whole or streamed, as the events that a protocol's writer takes.

Text streams. Calls are sent whole at the end, and are held to the request as a parser's are: the Responses and Messages
protocols cannot carry arguments that are no JSON object.
"""

import json
import logging
import re
from typing import Any, NoReturn

import msgspec
from msgspec import Struct

from unbraid.events import CallArguments, CallEnd, CallStart, Content, Event, Reasoning
from unbraid.mending.leaks import new_id
from unbraid.proxy.chat_route.endpoint import Answer, ChatEndpoint, StreamedAnswer
from unbraid.proxy.chat_route.translation import Translated
from unbraid.proxy.errors import ApiError, broken_upstream, reported_error
from unbraid.proxy.metrics import CountingWitness
from unbraid.proxy.protocols import Writer
from unbraid.proxy.protocols.history import REASONING_PARTS, History
from unbraid.proxy.request import JsonObject, Request, Sampled
from unbraid.proxy.upstream.sse import EventDecoder
from unbraid.proxy.upstream.usage import checked_usage, finite_numbers
from unbraid.serving.endings import STOP_STRING, Ending
from unbraid.serving.witness import MISSING_CALL, RULED_OUT_CALL, SURPLUS_CALL, UNFIT_STRICT_CALL
from unbraid.tools.validation import fits
from unbraid.wire.chat import finish_reason

_logger = logging.getLogger("unbraid.proxy")


class _Function(Struct):
    name: str | None = None
    arguments: str | JsonObject | None = None


class _CallPiece(Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Delta(Struct):
    """Or a whole message."""

    content: str | list[JsonObject] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[JsonObject] | None = None
    tool_calls: list[_CallPiece] | None = None

    def texts(self) -> tuple[str, str]:
        """The reasoning and the answer. Mistral's API sends both as parts."""
        reasoning = self.reasoning_content or self.reasoning
        parts = self.content if isinstance(self.content, list) else []
        if not reasoning and (parts or self.reasoning_details):
            pieces = self.reasoning_details or [part for part in parts if part.get("type") in REASONING_PARTS]
            reasoning = "".join(map(History([]).reasoning_in, pieces))
        said = [str(part.get("text") or "") for part in parts if part.get("type") == "text"]
        return reasoning or "", (self.content if isinstance(self.content, str) else "".join(said)) or self.refusal or ""


class _Logprobs(Struct):
    content: list[JsonObject] | None = None


class _Choice(Struct):
    index: int | None = 0
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    stop_reason: Any = None
    """vLLM's: the stop string that matched."""
    matched_stop: Any = None
    """SGLang's."""
    logprobs: _Logprobs | None = None
    token_ids: list[int] | None = None


class _Chunk(Struct):
    choices: list[_Choice] | None = None
    usage: JsonObject | None = None
    timings: JsonObject | None = None
    prompt_token_ids: list[int] | None = None
    error: Any = None


class _Call(Struct):
    id: str
    name: str = ""
    pieces: list[str] = []


class _Calls:
    """Those of one choice, gathered from their pieces."""

    def __init__(self) -> None:
        self.all: list[_Call] = []
        self._by_index: dict[int | None, _Call] = {}

    def add(self, piece: _CallPiece, *, is_whole: bool) -> None:
        function = piece.function or _Function()
        call = self._by_index.get(piece.index)
        # Some hosts give every call the index 0, or none. A name with another id then tells that the next has begun.
        if call is None or is_whole or (function.name and call.name and piece.id and piece.id != call.id):
            call = self._by_index[piece.index] = _Call(piece.id or "")
            self.all.append(call)
        if function.name and function.name != call.name:  # Others repeat the name in every piece.
            call.name += function.name
        if isinstance(function.arguments, dict):
            call.pieces.append(json.dumps(function.arguments, ensure_ascii=False))
        elif function.arguments:
            call.pieces.append(function.arguments)


class ChatReply:
    """A `Source`. The caller closes it."""

    def __init__(
        self, endpoint: ChatEndpoint, answer: Answer, request: Request, sent: Translated, writer: Writer
    ) -> None:
        if request.thinking_budget is not None:
            endpoint.notices.add("on a chat route, a thinking budget only sets the effort, and is not enforced")
        self._answer = answer
        self._request = request
        self._writer = writer
        self._metrics = endpoint.metrics
        self._key = endpoint.settings.upstream_api_key
        self._witness = CountingWitness(_logger, endpoint.settings.log_text, writer.id, endpoint.metrics)
        self._used_ids = set(sent.call_ids)
        self._invisible = sent.invisible
        self._decoder = EventDecoder()
        self._unfinished = {index: _Calls() for index in range(request.n)}
        self._blanks = [""] * request.n
        """Whitespace waits, since before a call it is markup, and alone it would be a block with nothing in it."""
        self._has_choices = False
        self._usage: JsonObject | None = None
        self._timings: JsonObject | None = None

    async def advance(self) -> bool:
        answer = self._answer
        if not isinstance(answer, StreamedAnswer):
            self._take(self._decoder.feed(answer.body) if answer.has_events else [answer.body, b"[DONE]"])
            return self._ended()
        try:
            received = await answer.read()
        except ApiError:
            if self._unfinished:
                raise
            return False  # Only the usage can be missing.
        if received is None:
            self._take(self._decoder.feed(answer.rest() + b"\n\n"))
            return self._ended()
        return self._take(self._decoder.feed(received))

    def end(self) -> None:
        self._writer.end(self._usage, self._timings)

    def close(self) -> None:
        self._answer.close()
        if self._usage:
            for kind in ("prompt", "completion"):
                self._metrics.tokens.labels(kind).inc(self._usage[f"{kind}_tokens"])

    def _ended(self) -> bool:
        if self._unfinished:
            raise broken_upstream("disconnected", f"ended its answer before choice {min(self._unfinished)} finished")
        return False

    def _take(self, documents: list[bytes]) -> bool:
        """False once the upstream has said that it is done."""
        for document in documents:
            if document.strip() == b"[DONE]":
                if not self._has_choices:
                    _unreadable()
                for index in list(self._unfinished):  # Some gateways never give a reason.
                    self._finish(index, Ending("stop"))
                return False
            chunk = _decoded(document)
            if chunk.error:
                raise reported_error(None, document, self._key)
            self._usage = checked_usage(chunk.usage) if chunk.usage else self._usage
            self._timings = finite_numbers(chunk.timings) if chunk.timings else self._timings
            for choice in chunk.choices or ():
                if (choice.index or 0) in self._unfinished:
                    self._add(choice.index or 0, choice, chunk)
        return True

    def _add(self, index: int, choice: _Choice, chunk: _Chunk) -> None:
        request = self._request
        if request.logprobs is not None or request.return_token_ids:
            logprobs = (choice.logprobs and choice.logprobs.content) or []
            sampled = Sampled(logprobs=logprobs, ids=choice.token_ids or [], prompt_ids=chunk.prompt_token_ids or [])
            if sampled != Sampled():
                self._writer.add_sampled(index, sampled)
        if delta := choice.delta or choice.message:
            self._has_choices = True
            reasoning, content = (text.replace(self._invisible, "") for text in delta.texts())
            events: list[Event] = [Reasoning(reasoning)] if reasoning else []
            if words := content.rstrip():
                events.append(Content(self._blanks[index] + words))
                self._blanks[index] = ""
            self._blanks[index] += content[len(words) :]
            if events:
                self._writer.add(index, events, None)
            for piece in delta.tool_calls or ():
                self._unfinished[index].add(piece, is_whole=delta is choice.message)
        if choice.finish_reason:
            self._finish(index, self._ending(choice.finish_reason, choice.stop_reason or choice.matched_stop))

    def _ending(self, reason: str, matched: Any) -> Ending:
        if reason in ("abort", "error", "cancelled"):
            raise broken_upstream("aborted", f"gave up before the end of its answer (finish reason {reason!r})")
        if not self._has_choices:
            _unreadable()
        if isinstance(matched, str) and matched in self._request.stop:
            return Ending(STOP_STRING, matched)
        word = Ending(reason).for_client()
        return Ending(word if word in ("stop", "content_filter") else "length")

    def _finish(self, index: int, ending: Ending) -> None:
        calls = self._unfinished.pop(index).all
        events: list[Event] = [Content(self._blanks[index])] if self._blanks[index] and not calls else []
        count = 0
        is_cut = ending.reason != "stop"
        for call in calls:
            arguments = self._without_invisible("".join(call.pieces)).strip() or ("" if is_cut else "{}")
            if not (call.name and _is_object(arguments)):
                # As from a parser: a broken call is text, so that the user sees it. A cut shows in the finish reason.
                events += [] if is_cut else [Content(f"{self._blanks[index]}{call.name}({arguments})")]
            elif self._allows(call.name, arguments, count):
                events += [CallStart(count, self._unique(call.id), call.name), CallArguments(count, arguments)]
                events.append(CallEnd(count))
                count += 1
                self._witness.whole_call()
        if self._request.policy.required and not (count or is_cut):
            self._witness.report(MISSING_CALL)
        self._writer.add(index, events, ending)
        self._metrics.choices.labels(finish_reason(ending.for_client(), count > 0)).inc()

    def _allows(self, name: str, arguments: str, earlier_calls: int) -> bool:
        policy = self._request.policy
        strict = (tool["function"] for tool in self._request.strict_tools if tool["function"]["name"] == name)
        if policy.rules_out(name):
            self._witness.report(RULED_OUT_CALL)
        elif earlier_calls and not policy.parallel:
            self._witness.report(SURPLUS_CALL)
        elif not all(fits(function.get("parameters"), arguments) for function in strict):
            self._witness.report(UNFIT_STRICT_CALL)
        else:
            return True
        return False

    def _unique(self, id: str) -> str:
        """Some hosts call every first call `call_0`, and Claude Code then pairs results with the wrong one."""
        id = id if id and id not in self._used_ids else new_id()
        self._used_ids.add(id)
        return id

    def _without_invisible(self, arguments: str) -> str:
        if not self._invisible:
            return arguments
        escaped = rf"(\\\\)|\\u{ord(self._invisible):04x}|{self._invisible}"
        return re.sub(escaped, r"\1", arguments, flags=re.IGNORECASE)


def _decoded(document: bytes) -> _Chunk:
    try:
        # Not msgspec's decoder, which refuses the half characters that servers send when a token ends inside one.
        return msgspec.convert(json.loads(document.decode(errors="replace").strip() or "{}"), _Chunk)
    except (ValueError, RecursionError):
        _unreadable()


def _unreadable() -> NoReturn:
    raise broken_upstream("unreadable", "sent something that is not a chat completion")


def _is_object(arguments: str) -> bool:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a number")

    try:
        return isinstance(json.loads(arguments, parse_constant=refuse), dict)
    except (ValueError, RecursionError):
        return False
