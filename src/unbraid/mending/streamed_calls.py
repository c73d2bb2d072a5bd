"""The calls that a server streams. They run a little behind, so that a fault can be mended before it is sent."""

import json
import re
from typing import Any

from unbraid.mending.arguments import begins_well
from unbraid.mending.calls import Mended, mend_call, unmended_fault
from unbraid.mending.frames import CallDelta, data_of
from unbraid.mending.hosts import wire_call
from unbraid.mending.leaks import new_id
from unbraid.mending.request import Request
from unbraid.message import ToolCall

LAG = 256
"""Characters of arguments. A shorter call is mended whole, and a longer one at both its ends."""

_STRUCTURE = re.compile(r'\\.?|["{}]', re.DOTALL).findall


class _Call:
    def __init__(self, delta: CallDelta, frame: bytes, place: int) -> None:
        self.index = delta.index
        self.id = delta.id or ""
        self.name = ""
        self.pieces: list[tuple[int, str]] = []  # each with the length of all calls' arguments up to its end
        self.objects = 0
        """How many have begun in its arguments, outside any other. Two are two calls."""
        self._depth = 0
        self._in_string = False
        self._escape = ""  # a backslash that ended the last piece
        self._first = frame, place

    def count_objects(self, piece: str) -> None:
        for token in _STRUCTURE(self._escape + piece):
            self._escape = token if token == "\\" else ""
            if token == '"':
                self._in_string = not self._in_string
            elif token == "{" and not self._in_string:
                self.objects += self._depth == 0
                self._depth += 1
            elif token == "}" and not self._in_string:
                self._depth -= 1

    def is_continued_by(self, id: str | None, name: str) -> bool:
        """Some hosts number every call 0, and some repeat the name with each piece."""
        has_other_id = id and self.id and id != self.id
        return not (has_other_id or (self.pieces and name != self.name))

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
        self.count = self.length = 0
        self.glued: list[int] = []
        """The calls that came under an earlier one's index, so that a client would join them."""

    def take(self, deltas: list[CallDelta], frame: bytes) -> int:
        """Gives the length of the new arguments."""
        before = self.length
        for place, delta in enumerate(deltas):
            call, function = self._by_index.get(delta.index), delta.function
            if call is None or delta.id or (function and function.name):
                call = self._named(call, delta, frame, place)
            if function and (piece := function.arguments):
                self.length += len(piece)
                call.pieces.append((self.length, piece))
                call.count_objects(piece)
                self._must_wait |= call.objects > 1
        return self.length - before

    def _named(self, call: _Call | None, delta: CallDelta, frame: bytes, place: int) -> _Call:
        name = delta.function and delta.function.name
        if call is None or (name and not call.is_continued_by(delta.id, name)):
            call = self._begin(delta, frame, place)
        if name and name != call.name:
            call.name += name
        call.id = call.id or delta.id or ""
        return call

    def _begin(self, delta: CallDelta, frame: bytes, place: int) -> _Call:
        if delta.index is not None and delta.index in self._by_index:
            self.glued.append(len(self._calls))
            self._must_wait = True
        if self._calls and not self._must_wait:
            last = self._calls[-1].whole()
            self._must_wait = mend_call(last, self._request).calls != [last]
        call = self._by_index[delta.index] = _Call(delta, frame, place)
        self._calls.append(call)
        self.count += 1
        return call

    def release(self, count: int, length: int) -> bool:
        """Whether the frame may go after which there were this many calls, with arguments this long."""
        if self._must_wait or self.length - length < LAG:
            return False
        while self._sent_calls < count:
            call = self._calls[self._sent_calls]
            is_offered = call.name in self._request.definitions
            if not (is_offered and begins_well(call.arguments(), self._request.schema(call.name))):
                self._must_wait = True
                return False
            self._sent_calls += 1
        self._sent_length = length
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
        ids, next_index = {""}, 0
        for position, call in enumerate(reply):
            origin = origins[position] if position < len(origins) else None
            if origin is not None and position < self._sent_calls:
                index = position if origin.index is None else origin.index
                if rest := call.arguments[len(origin.arguments(self._sent_length)) :]:
                    deltas.append({"index": index, "function": {"arguments": rest}})
            else:
                index = next_index
                delta = wire_call(call, origin.first_delta() if origin else None)
                deltas.append(delta | {"index": index, "id": call.id if call.id not in ids else new_id()})
            ids.add(call.id)
            next_index = max(next_index, index + 1)
        return deltas
