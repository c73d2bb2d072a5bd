"""Mending a stream. Bytes go in and bytes come out, and those of a healthy reply are the same.

Frames wait in one queue, and leave it in order when nothing in them could still change. At the finish reason the whole
reply is mended, and if the result is not what came, the frames that still wait are replaced. Time is linear.
"""

import re
from collections import deque
from collections.abc import Callable
from itertools import takewhile
from typing import Any

from msgspec import Struct

from unbraid.mending.calls import Mended
from unbraid.mending.faults import Fault
from unbraid.mending.frames import (
    DONE,
    CallDelta,
    Delta,
    FrameCutter,
    chunk_of,
    data_of,
    frame_like,
    frame_of,
    rewritten,
)
from unbraid.mending.hosts import finish_reason_of, new_completion, reasoning_fields, reply_in_error, wire_call
from unbraid.mending.opening import Opening
from unbraid.mending.reply import REASONING_FIELDS, mend_reply
from unbraid.mending.request import Request
from unbraid.mending.streamed_calls import StreamedCalls
from unbraid.mending.watch import Watch
from unbraid.message import Message

Report = Callable[[Message | None, Message], None]
"""Is given a reply as it came, if it came whole, and as it was mended."""

_BATCH = 48
"""Characters of arguments whose frames wait as one."""

_NO_DELTA = Delta()
_TEXTS_AND_CALLS = ("content", *REASONING_FIELDS, "tool_calls")


class MendedStream:
    """One reply's server-sent events. What it gives ends at the edge of a frame, unless the input itself does not."""

    def __init__(self, reply: "StreamedReply | None", hold: int) -> None:
        self._reply = reply
        self._hold = hold
        self._cutter = FrameCutter()
        self._finish_reason: str | None = None
        self._is_done = False  # An error has become the reply's end, with a `[DONE]` of its own.

    @property
    def holding(self) -> bool:
        """Whether the last frame was kept back, so that a client may need a keep-alive."""
        return self._reply is not None and self._reply.is_holding

    def feed(self, data: bytes) -> bytes:
        """Take the next bytes, cut anywhere, and give those that can be sent."""
        if data.find(b"\n") == len(data) - 2 and data[-2:] == b"\n\n" and not self._cutter.rest:
            return self._take(data)  # Most reads are one frame.
        out = b"".join(map(self._take, self._cutter.feed(data)))
        if len(self._cutter.rest) > self._hold:
            return out + self._give_up(Fault.HOLD_EXCEEDED) + self._cutter.take_rest()
        return out

    def finish(self) -> bytes:
        """The input has ended or broken. Gives what is still held: with no finish reason, as it came."""
        rest = self._cutter.take_rest()
        out = self._take(rest) if rest else b""
        return out + self._give_up()

    def _take(self, frame: bytes) -> bytes:
        reply = self._reply
        if reply is None:
            return self._after_end(frame)
        chunk = chunk_of(frame)
        if chunk is None:
            out = reply.end_with_error(frame)
            if not out:
                return self._give_up() + frame
            self._reply, self._is_done = None, True
            return out
        delta = _NO_DELTA
        if chunk.choices:
            choice = chunk.choices[0]
            delta = choice.delta or delta
            if choice.finish_reason:
                self._reply = None
                out, self._finish_reason = reply.end(frame, delta, choice.finish_reason)
                return out
        out = reply.take(frame, delta)
        if reply.size > self._hold:
            return out + self._give_up(Fault.HOLD_EXCEEDED if reply.is_holding else None)
        return out

    def _after_end(self, frame: bytes) -> bytes:
        """Some hosts repeat the finish reason beside the usage."""
        if self._is_done:
            return b""
        chunk = chunk_of(frame) if self._finish_reason else None
        is_repeat = chunk and chunk.choices and chunk.choices[0].finish_reason
        return rewritten(frame, (), finish_reason=self._finish_reason) if is_repeat else frame

    def _give_up(self, fault: Fault | None = None) -> bytes:
        reply, self._reply = self._reply, None
        return b"" if reply is None else reply.give_up(fault)


class _Held(Struct, gc=False):
    frames: list[bytes]
    reasoning: str
    content: str
    calls: tuple[int, int] | None
    """If it has pieces of calls: how many calls, and how much of their arguments, have come with it."""

    def without_content(self) -> list[bytes]:
        return [rewritten(frame, ("content",)) for frame in self.frames] if self.content else self.frames


class _Field:
    """The reasoning or the content."""

    def __init__(self, request: Request) -> None:
        self.watch = Watch(request)
        self.received: list[str] = []
        self.sent: list[str] = []
        self.allowance = 0
        """How many more of the received characters may be sent."""

    def unsent(self, mended: str) -> str:
        """What completes the mended text. If what was sent is not its start, all that can be done is to go on."""
        sent = "".join(self.sent)
        if mended.startswith(sent):
            return mended[len(sent) :]
        sent_words, words = "".join(sent.split()), "".join(mended.split())
        if words in sent_words:
            return ""
        received = "".join(self.received)
        if not words.startswith(sent_words) and received.startswith(sent):
            return received[len(sent) :]
        pairs = zip(re.finditer(r"\S", mended), sent_words, strict=False)
        shared = takewhile(lambda pair: pair[0][0] == pair[1], pairs)
        rest = mended[max((character.end() for character, _ in shared), default=0) :]
        return rest.lstrip() if sent[-1].isspace() else rest


class StreamedReply:
    """What has come of one reply, and what has been sent."""

    def __init__(self, request: Request, report: Report, *, expects_closer: bool) -> None:
        self._request = request
        self._report = report
        self._opening = Opening(request, expects_closer=expects_closer)
        self._reasoning, self._content = _Field(request), _Field(request)
        self._moved_watch = Watch(request)  # for reasoning that comes in the content
        self._calls = StreamedCalls(request)
        self._queue: deque[_Held] = deque()
        self._batch: _Held | None = None  # the queue's last entry, if more pieces of arguments may join it
        self._batch_end = 0
        self._last_frame = b""
        self._reasoning_fields = [REASONING_FIELDS[0]]
        self._is_answered = False
        self._holds_moved_text = False
        self.size = 0
        """Bytes of the frames that wait, and characters of all texts."""

    def take(self, frame: bytes, delta: Delta) -> bytes:
        """Gives the frames that this one frees."""
        if delta.tool_calls:
            return self._take_calls(frame, delta, delta.tool_calls)
        reasoning = delta.reasoning_content or delta.reasoning
        if reasoning:
            field, text, is_usual = self._reasoning, reasoning, not delta.content and bool(self._reasoning.received)
        else:
            field, text, is_usual = self._content, delta.content or "", self._opening.is_plain
        if self._queue or field.allowance or not (is_usual and text):
            return self._take_texts(self._add(frame, delta))
        # Nothing waits, so a piece of healthy text needs no queue.
        clear = field.watch.feed(text)
        if clear is not text:
            field.allowance += len(clear)
            self._add(frame, delta)
            return self._release()
        field.received.append(text)
        field.sent.append(text)
        self.size += len(text)
        return frame

    def _take_calls(self, frame: bytes, delta: Delta, deltas: list[CallDelta]) -> bytes:
        calls = self._calls
        if (batch := self._batch) and not (delta.content or delta.reasoning_content or delta.reasoning):
            self.size += len(frame) + calls.take(deltas, frame)
            batch.frames.append(frame)
            batch.calls = calls.count, calls.length
            if calls.length < self._batch_end:
                return b""
            self._batch = None
            return self._release()
        is_first = not calls.count
        held = self._add(frame, delta)
        out = self._take_texts(held) if held.content or held.reasoning else b""
        if is_first and not self._opening.has_changed and self._content_is_sound():
            self._content.allowance += sum(len(each.content) for each in self._queue)
        if not (held.content or held.reasoning):
            self._batch, self._batch_end = held, calls.length + _BATCH
        self._is_answered = True
        return out + self._release()

    def _take_texts(self, held: _Held) -> bytes:
        if held.reasoning:
            self._reasoning.allowance += len(self._reasoning.watch.feed(held.reasoning))
        moved = self._take_content(held.content) if held.content else b""
        return self._release() + moved

    @property
    def is_holding(self) -> bool:
        return bool(self._queue) or self._holds_moved_text

    def _add(self, frame: bytes, delta: Delta) -> _Held:
        reasoning, content, calls = delta.reasoning_content or delta.reasoning or "", delta.content or "", None
        if reasoning:
            if not self._reasoning.received:
                self._reasoning_fields = reasoning_fields(delta)
            self._reasoning.received.append(reasoning)
        if content:
            self._content.received.append(content)
        if delta.tool_calls:
            self.size += self._calls.take(delta.tool_calls, frame)
            calls = self._calls.count, self._calls.length
        if delta is not _NO_DELTA:
            self._last_frame = frame
        self.size += len(frame) + len(reasoning) + len(content)
        self._queue.append(held := _Held([frame], reasoning, content, calls))
        self._batch = None
        return held

    def _take_content(self, content: str) -> bytes:
        """Gives new frames for content that has become something else."""
        opening, reasoning = self._opening, ""
        if not opening.is_plain:
            reasoning, content = opening.feed(content, has_own_reasoning=bool(self._reasoning.received))
        content = self._content.watch.feed(content) if content else ""
        self._is_answered = self._is_answered or bool(content.strip())  # A lone stop token is no answer.
        if not opening.has_changed:
            self._content.allowance += len(content)
            return b""
        reasoning = self._moved_watch.feed(reasoning) if reasoning else ""
        self._holds_moved_text = not (reasoning or content)
        self._reasoning.sent.append(reasoning)
        self._content.sent.append(content)
        return b"".join(frame_like(self._last_frame, delta) for delta in self._deltas(reasoning, content))

    def _content_is_sound(self) -> bool:
        """Asked when calls begin, so that they need not wait behind an answer that only names a marker."""
        received = Message("".join(self._content.received), "", self._calls.received())
        parsed = [Mended([call]) for call in received.tool_calls]
        return mend_reply(received, parsed, self._request, "stop").content == received.content

    def _release(self) -> bytes:
        queue, reasoning, content, out = self._queue, self._reasoning, self._content, []
        is_moved = self._opening.has_changed
        while queue:
            held = queue[0]
            # A call in the reasoning counts only if nothing follows it.
            if len(held.reasoning) > max(reasoning.allowance, 0) and not self._is_answered:
                break
            if len(held.content) > content.allowance and not is_moved:
                break
            if held.calls and not self._calls.release(*held.calls):
                break
            queue.popleft()
            self.size -= sum(map(len, held.frames))
            if held.reasoning:
                reasoning.allowance -= len(held.reasoning)
                reasoning.sent.append(held.reasoning)
            if held.content and not is_moved:
                content.allowance -= len(held.content)
                content.sent.append(held.content)
            out += held.without_content() if is_moved else held.frames
        return b"".join(out)

    def _deltas(self, reasoning: str, content: str) -> list[dict[str, Any]]:
        deltas = dict.fromkeys(self._reasoning_fields, reasoning), {"content": content}
        return [delta for delta in deltas if any(delta.values())]

    def _waiting(self) -> list[bytes]:
        return [frame for held in self._queue for frame in held.frames]

    def _received(self) -> Message:
        return Message("".join(self._content.received), "".join(self._reasoning.received), self._calls.received())

    def end(self, frame: bytes, delta: Delta, reason: str) -> tuple[bytes, str | None]:
        """The rest of the reply, and its finish reason if that has changed."""
        self._add(frame, delta)
        received, parsed = self._received(), self._calls.mended()
        has_begun = not self._opening.has_changed and any(map(str.strip, self._content.sent))
        reply = mend_reply(received, parsed, self._request, reason, answer_has_begun=has_begun)
        reply.problems += [Fault.GLUED_CALLS.problem(received.tool_calls[at].arguments) for at in self._calls.glued]
        self._report(received, reply)
        is_same = Message(reply.content, reply.reasoning, reply.tool_calls) == received
        if is_same and not (self._opening.has_changed or self._calls.glued):
            return b"".join(self._waiting()), None

        new_reason = finish_reason_of(reason, received, reply)
        deltas = self._deltas(self._reasoning.unsent(reply.reasoning), self._content.unsent(reply.content))
        deltas += [{"tool_calls": [call]} for call in self._calls.unsent(parsed, reply.tool_calls)]
        out = [rewritten(each, _TEXTS_AND_CALLS) for each in self._waiting()[:-1]]
        out += [frame_like(frame, delta) for delta in deltas]
        out.append(rewritten(frame, _TEXTS_AND_CALLS, finish_reason=new_reason))
        return b"".join(out), new_reason if new_reason != reason else None

    def end_with_error(self, frame: bytes) -> bytes:
        """The rest of the reply, if the error holds its calls. Its texts have come already, or never will."""
        reply = None if self._calls.count else reply_in_error(data_of(frame), self._request)
        if reply is None:
            return b""
        out = self.give_up(None)
        self._report(None, reply)
        return out + frames_of_calls(reply, self._last_frame, with_texts=not self._content.received)

    def give_up(self, fault: Fault | None) -> bytes:
        """What waits, as it came. Only reasoning that has begun to move is moved to its end."""
        problems = [fault.problem("")] if fault else []
        out = self._waiting()
        if self._opening.has_changed:
            for held in self._queue:
                self._reasoning.sent.append(held.reasoning)
            texts = Message("".join(self._content.received), "".join(self._reasoning.received))
            reply = mend_reply(texts, [], Request(format=self._request.markup.hint), "length")
            deltas = self._deltas(self._reasoning.unsent(reply.reasoning), self._content.unsent(reply.content))
            out = [frame_like(self._last_frame, delta) for delta in deltas]
            out += [frame for held in self._queue for frame in held.without_content()]
            problems += [problem for problem in reply.problems if problem.kind == "repaired"]
        self._report(None, Message(problems=problems))
        return b"".join(out)


def frames_of_calls(reply: Message, earlier: bytes, *, model: Any = "", with_texts: bool = True) -> bytes:
    """A stream's last frames, for a reply that came in an error. `earlier` is one of its frames, if it has any."""
    like = earlier or frame_of(new_completion("chat.completion.chunk", model, {}))
    texts = {REASONING_FIELDS[0]: reply.reasoning, "content": reply.content} if with_texts else {}
    deltas: list[dict[str, Any]] = [] if earlier else [{"role": "assistant"}]
    deltas += [{name: text} for name, text in texts.items() if text]
    deltas += [{"tool_calls": [wire_call(call) | {"index": index}]} for index, call in enumerate(reply.tool_calls)]
    return b"".join(frame_like(like, delta) for delta in deltas) + frame_like(like, {}, "tool_calls") + DONE
