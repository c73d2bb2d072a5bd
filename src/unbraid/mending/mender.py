"""Mending the answer to one chat request, as bytes. A reply with nothing to mend keeps them."""

from collections.abc import Callable, Mapping
from typing import Any

from unbraid.declaration import Format
from unbraid.events import Problem
from unbraid.mending.calls import Mended, mend_call
from unbraid.mending.frames import encoded
from unbraid.mending.hosts import decoded, finish_reason_of, new_completion, reasoning_fields, reply_in_error, wire_call
from unbraid.mending.markup import known_markup
from unbraid.mending.reasoning import split_reasoning
from unbraid.mending.reply import mend_reply, message_from
from unbraid.mending.request import Request
from unbraid.mending.stream import MendedStream, StreamedReply, frames_of_calls
from unbraid.message import Message
from unbraid.tools.definitions import field

HOLD = 16 * 1024 * 1024
"""Bytes of a stream that are held at most."""

_CONSTRAINTS = ("guided_json", "guided_regex", "guided_choice", "guided_grammar", "structured_outputs", "grammar")
_MOST_MODELS = 256


class Habits:
    """The models whose last reply began inside reasoning that only its closer revealed.

    Their next stream waits for that closer. A wrong expectation costs time and changes no result.
    """

    def __init__(self) -> None:
        self._models: set[str] = set()

    def expects_closer(self, model: str) -> bool:
        return model in self._models

    def learn(self, model: str, *, began_in_reasoning: bool) -> None:
        if not began_in_reasoning:
            self._models.discard(model)
        elif len(self._models) < _MOST_MODELS:
            self._models.add(model)


class Mender:
    """Mends what a chat endpoint answers to one request.

    Args:
        request: The decoded chat request. If it is not understood, the reply passes untouched.
        format: A hint, which wins ties.
        on_problem: Is called for each change, and for each fault that is passed on.
        hold: Past this many bytes, a stream is released as it came.
        habits: One object for all requests to an endpoint.
    """

    def __init__(
        self,
        request: Any,
        *,
        format: str | Format | None = None,
        on_problem: Callable[[Problem], object] | None = None,
        hold: int = HOLD,
        habits: Habits | None = None,
    ) -> None:
        self._request = _understood(request, known_markup(format).hint)
        self._model = str(field(request, "model") or "")
        self._is_streamed = bool(field(request, "stream"))
        self._on_problem = on_problem
        self._hold = hold
        self._habits = habits

    def completion(self, body: bytes) -> bytes:
        """The body of a whole reply: the same object, if nothing in it changes."""
        request, completion = self._request, decoded(body)
        choices = field(completion, "choices")
        if choices is None and not self._is_streamed:  # A router has sent its status before it knows of an error.
            return self.error(body) or body
        if request is None or not isinstance(choices, list) or len(choices) != 1:
            return body
        message, reason = field(choices[0], "message"), field(choices[0], "finish_reason")
        if not _is_plain(message):
            return body
        received = message_from(message)
        parsed = [mend_call(call, request) for call in received.tool_calls]
        reply = mend_reply(received, parsed, request, reason)
        self._report(received, reply)
        if Message(reply.content, reply.reasoning, reply.tool_calls) == received:
            return body
        _update(message, received, parsed, reply)
        choices[0]["finish_reason"] = finish_reason_of(reason, received, reply)
        return encoded(completion)

    def error(self, body: bytes) -> bytes | None:
        """The body of a good reply, streamed if the request asked for that, where an error holds the model's calls."""
        reply = reply_in_error(body, self._request) if self._request else None
        if reply is None:
            return None
        self._report(None, reply)
        if self._is_streamed:
            return frames_of_calls(reply, b"", model=self._model)
        choice = {"message": reply.to_openai(), "finish_reason": "tool_calls"}
        return encoded(new_completion("chat.completion", self._model, choice))

    def stream(self) -> MendedStream:
        expects_closer = self._habits is not None and self._habits.expects_closer(self._model)
        reply = StreamedReply(self._request, self._report, expects_closer=expects_closer) if self._request else None
        return MendedStream(reply, self._hold)

    def _report(self, received: Message | None, reply: Message) -> None:
        if self._habits and self._request and received and received.content:
            split = split_reasoning(received.content, self._request)
            self._habits.learn(self._model, began_in_reasoning=bool(split and split.reasoning and not split.is_opened))
        if self._on_problem:
            for problem in reply.problems:
                self._on_problem(problem)


def _understood(request: Any, hint: Format | None) -> Request | None:
    """`None` where the text is constrained, is one of several, or must stay in step with its log probabilities."""
    if not isinstance(request, Mapping) or request.get("n") not in (None, 1) or request.get("logprobs"):
        return None
    if field(request.get("response_format"), "type") not in (None, "text") or any(map(request.get, _CONSTRAINTS)):
        return None
    try:
        return Request(
            request.get("tools") or [],
            format=hint,
            messages=request.get("messages") or (),
            tool_choice=request.get("tool_choice"),
            parallel_tool_calls=request.get("parallel_tool_calls"),
        )
    except (TypeError, ValueError):  # The endpoint is the judge of its requests.
        return None


def _is_plain(message: Any) -> bool:
    """Whether it is made of text and calls of functions, which is all that can be written back."""
    if not isinstance(message, dict) or not isinstance(message.get("content"), (str, type(None))):
        return False
    calls = message.get("tool_calls") or []
    is_other = message.get("refusal") or message.get("function_call") or message.get("audio")
    return not is_other and isinstance(calls, list) and all(isinstance(field(call, "function"), dict) for call in calls)


def _update(message: dict[str, Any], received: Message, parsed: list[Mended], reply: Message) -> None:
    if reply.content != received.content:
        message["content"] = reply.content if reply.content or not reply.tool_calls else None
    if reply.reasoning != received.reasoning:
        message |= dict.fromkeys(reasoning_fields(message), reply.reasoning)
    if reply.tool_calls != received.tool_calls:
        pairs = zip(message.get("tool_calls") or (), parsed, strict=True)
        origins = iter([None if extra else call for call, mended in pairs for extra in range(len(mended.calls))])
        message["tool_calls"] = [wire_call(call, next(origins, None)) for call in reply.tool_calls]
