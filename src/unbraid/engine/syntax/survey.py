"""Where raw values end in an output in which one has no closer that balances its opener.

That is known only at the output's natural end. The rest of the output is then surveyed once, for this value and all
later ones, so the time stays linear however many closers are missing.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import Final, Literal, NamedTuple

_NONE: Final = -1
_is_header: Final = re.compile(r"[^\s`]*(?: [^\s`]*)?\s*").fullmatch
_LONGEST_HEADER: Final = 256

Follower = Literal["", "key", "end", "itself"]
"""The valid markup after a closer: none, the next key, the call's end, or the same closer and then one of those."""


class Landmark(NamedTuple):
    """Markup that a raw value may hold, or end at."""

    kind: Literal["opener", "closer", "call opener", "call closer"]
    start: int
    end: int
    before: str
    """The character before it."""
    key: str = ""
    follower: Follower = ""


class Survey:
    def __init__(self, start: int, text: str, landmarks: list[Landmark]) -> None:
        self.start = start
        self.end = start + len(text)
        self._text = text
        self._landmarks = landmarks
        self._starts = [landmark.start for landmark in landmarks]
        # For a value whose first landmark has this position, the position of:
        self._balancing = [_NONE] * (len(landmarks) + 1)
        self._after_mention = [_NONE] * (len(landmarks) + 1)
        self._link()

    def text(self, start: int, end: int) -> str:
        return self._text[start - self.start : end - self.start]

    def landmarks_from(self, offset: int) -> Iterator[Landmark]:
        for position in range(bisect_left(self._starts, offset), len(self._landmarks)):
            yield self._landmarks[position]

    def balancing_closer(self, offset: int) -> Landmark | None:
        """The closer that balances the opener of a value which begins here, and that valid markup follows."""
        return self._at(self._balancing[bisect_left(self._starts, offset)])

    def closer_after_mention(self, offset: int) -> Landmark | None:
        """The next closer that ends a call's arguments, although its opener only stands in a sentence."""
        return self._at(self._after_mention[bisect_left(self._starts, offset)])

    def _at(self, position: int) -> Landmark | None:
        return None if position == _NONE else self._landmarks[position]

    def _link(self) -> None:
        landmarks = self._landmarks
        balancing = self._balancing
        closer_of = self._pair_up()
        opener_of = {closer: opener for opener, closer in closer_of.items()}
        leads_to_end = set()  # closers after which there are only arguments, up to the end of a call
        for position in range(len(landmarks) - 1, -1, -1):
            landmark = landmarks[position]
            balancing[position] = balancing[position + 1]
            self._after_mention[position] = self._after_mention[position + 1]
            if landmark.kind == "opener":
                balancing[position] = balancing[closer_of[position] + 1] if position in closer_of else _NONE
            elif landmark.kind == "closer" and landmark.follower:
                balancing[position] = position
                next_closer = balancing[min(position + 2, len(landmarks))]
                if landmark.follower == "end" or (landmark.follower == "key" and next_closer in leads_to_end):
                    leads_to_end.add(position)
                    if position in opener_of and self._is_mention(opener_of[position]):
                        self._after_mention[position] = position

    def _pair_up(self) -> dict[int, int]:
        closer_of = {}
        unclosed = []
        for position, landmark in enumerate(self._landmarks):
            if landmark.kind == "opener":
                unclosed.append(position)
            elif landmark.kind == "closer" and unclosed:
                closer_of[unclosed.pop()] = position
        return closer_of

    def _is_mention(self, opener: int) -> bool:
        """Whether an opener follows neither another argument nor a call's name."""
        if not opener:
            return True
        previous = self._landmarks[opener - 1]
        start = self._landmarks[opener].start
        if previous.kind == "call opener":
            return start - previous.end > _LONGEST_HEADER or not _is_header(self.text(previous.end, start))
        return previous.follower != "key"
