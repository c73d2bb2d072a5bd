"""The calls that a server streams. They run a little behind, so that a fault can be mended before it is sent."""

import json
import re
from typing import Any

from unbraid.mending.arguments import begins_well
from unbraid.mending.calls import Mended, mend_call, unmended_fault
from unbraid.mending.frames import CallDelta, data_of
from unbraid.mending.hosts import wire_call
from unbraid.mending.request import Request
from unbraid.message import ToolCall

LAG = 256
"""Characters of arguments. A shorter call is mended whole, and a longer one at both its ends."""

_GLUE = re.compile(r'\}\s*\{\s*"').search


class _Call:
    def __init__(self, delta: CallDelta, frame: bytes, place: int) -> None:
        self.index = delta.index
        self.id = delta.id or ""
        self.name = ""
        self.pieces: list[tuple[int, str]] = []  # each with the length of all calls' arguments up to its end
        self.tail = ""
        self._first = frame, place

    def is_continued_by(self, delta: CallDelta) -> bool:
        """Some hosts number every call 0, and some repeat the name with each piece."""
        name = delta.function and delta.function.name
        has_other_id = delta.id and self.id and delta.id != self.id
        return not name or not (has_other_id or (self.pieces and name != self.name))

    def arguments(self, up_to: float = float("inf")) -> str:
        return "".join(piece for end, piece in self.pieces if end <= up_to)

    def whole(self) -> ToolCall:
        return ToolCall(self.id, self.name, self.arguments())

    def first_delta(self) -> Any:
        return json.loads(data_of(self._first[0]))["choices"][0]["delta"]["tool_calls"][self._first[1]]


class StreamedCalls:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._calls: list[_Call] = []
        self._by_index: dict[int | None, _Call] = {}
        self._must_wait = False
        self._sent_calls = self._sent_length = 0
        self.length = 0
        self.glued: list[int] = []
        """The calls that came under an earlier one's index, so that a client would join them."""

    def __len__(self) -> int:
        return len(self._calls)

    def take(self, deltas: list[CallDelta], frame: bytes) -> None:
        for place, delta in enumerate(deltas):
            call = self._by_index.get(delta.index)
            if call is None or not call.is_continued_by(delta):
                call = self._begin(delta, frame, place)
            if delta.function is None:
                continue
            call.id = call.id or delta.id or ""
            if delta.function.name and delta.function.name != call.name:
                call.name += delta.function.name
            if piece := delta.function.arguments:
                self.length += len(piece)
                call.pieces.append((self.length, piece))
                text = call.tail + piece
                call.tail = text[-16:]
                self._must_wait = self._must_wait or bool(_GLUE(text))

    def _begin(self, delta: CallDelta, frame: bytes, place: int) -> _Call:
        if delta.index is not None and delta.index in self._by_index:
            self.glued.append(len(self._calls))
            self._must_wait = True
        if self._calls and not self._must_wait:
            last = self._calls[-1].whole()
            self._must_wait = mend_call(last, self._request).calls != [last]
        call = self._by_index[delta.index] = _Call(delta, frame, place)
        self._calls.append(call)
        return call

    def release(self, count: int, length: int) -> bool:
        """Whether the frame may go after which there were this many calls, with arguments this long."""
        if self._must_wait or self.length - length < LAG:
            return False
        for call in self._calls[self._sent_calls : count]:
            is_offered = call.name in self._request.definitions
            if not (is_offered and begins_well(call.arguments(), self._request.schema(call.name))):
                self._must_wait = True
                return False
        self._sent_calls, self._sent_length = count, length
        return True

    def received(self) -> list[ToolCall]:
        return [call.whole() for call in self._calls]

    def mended(self) -> list[Mended]:
        """What has been sent cannot change."""
        results = []
        for position, call in enumerate(self._calls):
            whole = call.whole()
            mended = mend_call(whole, self._request)
            first = mended.calls[0]
            goes_on = first.name == call.name and first.arguments.startswith(call.arguments(self._sent_length))
            moves_sent_calls = len(mended.calls) > 1 and position + 1 < self._sent_calls
            if position < self._sent_calls and (moves_sent_calls or not goes_on):
                mended = Mended([whole], (unmended_fault(whole, self._request),))
            results.append(mended)
        return results

    def unsent(self, mended: list[Mended], reply: list[ToolCall]) -> list[dict[str, Any]]:
        """The deltas that complete the reply's calls."""
        origins = [
            None if extra else call
            for call, each in zip(self._calls, mended, strict=True)
            for extra in range(len(each.calls))
        ]
        deltas = []
        next_index = 0
        for position, call in enumerate(reply):
            origin = origins[position] if position < len(origins) else None
            if origin is not None and position < self._sent_calls:
                index = position if origin.index is None else origin.index
                if rest := call.arguments[len(origin.arguments(self._sent_length)) :]:
                    deltas.append({"index": index, "function": {"arguments": rest}})
            else:
                index = next_index
                deltas.append(wire_call(call, origin.first_delta() if origin else None) | {"index": index})
            next_index = max(next_index, index + 1)
        return deltas
