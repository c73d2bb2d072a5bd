"""How much of a streamed text can go out: all before the first thing that mending might take away.

A sign that is missed costs no call, since the whole reply is judged at its end. It only lets markup be seen.
"""

import functools
import re
from bisect import bisect_left

from unbraid.mending.markup import Markers, Markup
from unbraid.mending.named import scraps_of
from unbraid.mending.quoting import Quoting
from unbraid.mending.request import Request

_SENTENCE_START = re.compile(r"[\n.!?:…。！？：][ \t]{0,3}")
_AFTER_NAME = re.compile(r"(?::\d{0,6})?(?:\s{0,8}(?:`{1,3}[a-z]{0,4}\s{0,8})?)(?:([{<])|\Z)").match
_MAY_BE_JSON = re.compile(r"\s*(?:`{1,3}[a-z_]{0,9}\Z|(?:```(?:json|tool_call)?\s*)?(?:\[\s*)?(?:(\{)|\Z))").match
_HAS_CALL_KEY = re.compile(r'"(?:arguments|parameters)"').search
_LOOK_AT_JSON = 96
_LONGEST_WAIT = 512


@functools.lru_cache(maxsize=16)
def _signs(markup: Markup) -> Markers:
    scraps = scraps_of(markup)
    headers = (recipient + prefix for recipient in scraps.recipients for prefix in scraps.prefixes)
    return Markers(markup.endings.spellings, *headers, "<function=", "<function/", "<tool_call ")


@functools.lru_cache(maxsize=64)
def _beginnings(markup: Markup, names: frozenset[str]) -> tuple[list[str], frozenset[str]]:
    """How a call with no marker may begin, in order; and those of them that are a name and need more to be a sign."""
    scraps = scraps_of(markup)
    named = frozenset(
        lead + name for lead in ("", *scraps.openers, *scraps.prefixes, *scraps.recipients) for name in names
    )
    headers = [f"{word} {recipient}" for word in scraps.header_words for recipient in scraps.recipients]
    objects = [form % name for form in ('{"name": "%s"', '{"name":"%s"', "[%s(") for name in names]
    return sorted([*named, *objects, *(headers if names else ())]), named


class Watch:
    """Looks at one field's text."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._markers = _signs(request.markup)
        self._beginnings, self._named = _beginnings(request.markup, request.callable)
        self._quoting = Quoting()
        self._unread: list[str] = []  # Clear text, which the quoting reads only when it is asked.
        self._waiting = ""
        self._is_at_start = True
        self._starts_sentence = True
        self._has_sign = False

    def feed(self, text: str) -> str:
        """Gives the text that may now go out. After a sign, none may."""
        if self._has_sign:
            return ""
        text = self._waiting + text
        end = self._clear_end(text)
        clear, self._waiting = text[:end], text[end:]
        if clear:
            self._unread.append(clear)
            self._is_at_start = False
            if words := clear.rstrip(" \t"):
                self._starts_sentence = bool(_SENTENCE_START.match(words[-1]))
        return clear

    def _clear_end(self, text: str) -> int:
        if self._is_at_start and self._may_be_json(text):
            return 0
        marker = self._markers.begun.search(text)
        if marker is None and not (self._beginnings and (self._starts_sentence or _SENTENCE_START.search(text))):
            return len(text)
        places = (
            [(found.start(), self._is_marker(found)) for found in self._markers.begun.finditer(text)] if marker else []
        )
        if self._beginnings:
            starts = [found.end() for found in _SENTENCE_START.finditer(text)]
            if self._starts_sentence:
                starts.append(len(text) - len(text.lstrip(" \t")))
            places += [(at, verdict) for at in starts if (verdict := self._begins_call(text, at)) is not False]
        return self._first_live(text, sorted(places, key=lambda place: place[0]))

    def _first_live(self, text: str, places: list[tuple[int, bool | None]]) -> int:
        """A verdict is `None` while more text is needed."""
        if not places:
            return len(text)
        self._quoting.read("".join(self._unread))
        self._unread.clear()
        quoting, at = self._quoting.copy(), 0
        for start, verdict in places:
            quoting.read(text[at:start])
            at = start
            if verdict is not False and not quoting.only_shows:
                self._has_sign = bool(verdict) or len(text) - start > _LONGEST_WAIT
                return start
        return len(text)

    def _is_marker(self, found: re.Match[str]) -> bool | None:
        if found.end() < len(found.string) or self._markers.whole.fullmatch(found[0]):
            return True
        # No word ends with the start of `functools[`.
        return False if found[0][0].isalpha() and found.string[: found.start()][-1:].isalpha() else None

    def _begins_call(self, text: str, at: int) -> bool | None:
        words = text[at : at + _LONGEST_WAIT]
        if not words:
            return False
        place = bisect_left(self._beginnings, words)
        if place < len(self._beginnings) and self._beginnings[place].startswith(words):
            return None
        while place and (beginning := self._beginnings[place - 1])[0] == words[0]:
            place -= 1
            if words.startswith(beginning):
                if beginning not in self._named:
                    return True
                if after := _AFTER_NAME(words, len(beginning)):
                    return True if after[1] else None
        return False

    def _may_be_json(self, text: str) -> bool:
        """Calls with no marker are the whole answer, so its start is looked at for longer."""
        start = _MAY_BE_JSON(text) if self._beginnings else None
        if start is None:
            return False
        is_call = start[1] and (_HAS_CALL_KEY(text) or any(f'"{name}"' in text for name in self._request.callable))
        self._has_sign = bool(is_call)
        return self._has_sign or len(text) < _LOOK_AT_JSON
