"""How much of a streamed text can go out: all before the first thing that mending might take away.

A sign that is missed costs no call, since the whole reply is judged at its end. It only lets markup be seen.
"""

import functools
import re
from bisect import bisect_left
from itertools import product
from typing import NamedTuple

from unbraid.declaration.markers import without_suffix
from unbraid.mending.markup import Markers, Markup
from unbraid.mending.named import SENTENCE_ENDS, scraps_of
from unbraid.mending.quoting import Quoting
from unbraid.mending.request import Request

_AFTER_NAME = re.compile(r"(?::\d{0,6})?(?:\s{0,8}(?:`{1,3}[a-z]{0,4}\s{0,8})?)(?:([{<]|\[[A-Z])|\[?\Z)").match
_MAY_BE_JSON = re.compile(r"\s*(?:`{1,3}[a-z_]{0,9}\Z|(?:```(?:json|tool_call)?\s*)?(?:\[\s*)?(?:(\{)|\Z))").match
_HAS_CALL_KEY = re.compile(r'"(?:arguments|parameters)"').search
_LOOK_AT_JSON = 96
_LONGEST_BEGINNING = 512


class _Signs(NamedTuple):
    tags: Markers
    """These count anywhere."""
    beginnings: list[str]
    """How a call may begin with no tag, sorted. These count where a sentence could begin."""
    names: frozenset[str]
    """The beginnings that end in a tool's name, and are a sign only if arguments follow."""
    first_characters: re.Pattern[str]
    characters: frozenset[str]
    """Inside a sentence, a text with none of these holds no sign."""


@functools.lru_cache(maxsize=16)
def _tags_of(markup: Markup) -> Markers:
    tags = (each for each in markup.endings.spellings if not each[0].isalnum())
    return Markers(*tags, "<function=", "<function/", "<function>", "<tool_call ")


@functools.lru_cache(maxsize=64)
def _signs_of(markup: Markup, tools: frozenset[str]) -> _Signs:
    scraps, tags = scraps_of(markup), _tags_of(markup)
    leads = ("", *scraps.recipients, *scraps.openers, *scraps.other_openers, *scraps.prefixes)
    names = frozenset(map("".join, product(leads, tools)))
    headers = [
        *product(("", *scraps.header_words), scraps.header_words, " ", scraps.recipients),
        *product(scraps.recipients, scraps.prefixes),
    ]
    words = [
        *map("".join, headers),
        *(without_suffix(each) for each in markup.call_openers.spellings if each not in tags.spellings),
    ]
    bare = [form % name for form in ('{"name": "%s"', '{"name":"%s"', "[%s(") for name in tools]
    beginnings = sorted([*names, *bare, *words]) if tools else []

    def initials(texts: list[str] | tuple[str, ...]) -> str:
        return "[" + re.escape("".join(sorted({text[0] for text in texts}))) + "]" if texts else "(?!)"

    pattern = rf"[{SENTENCE_ENDS}][ \t]{{0,3}}{initials(beginnings)}|{initials(tags.spellings)}"
    return _Signs(
        tags, beginnings, names, re.compile(pattern), frozenset(SENTENCE_ENDS).union(each[0] for each in tags.spellings)
    )


class Watch:
    """Looks at one field's text."""

    def __init__(self, request: Request) -> None:
        self._tools = request.callable
        self._signs = _signs_of(request.markup, request.callable)
        self._search = self._signs.first_characters.search
        self._is_plain = self._signs.characters.isdisjoint
        self._quoting = Quoting()
        self._unread: list[str] = []  # Clear text, which the quoting reads only when a sign comes.
        self._sentence_end = "\n"  # or nothing, if the clear text does not end in one
        self._waiting = ""
        self._is_at_start = self._is_busy = True
        self._is_in_sentence = self._has_sign = False

    def feed(self, text: str) -> str:
        """Gives the text that may now go out. After a sign, none may."""
        if self._is_in_sentence and self._is_plain(text):
            self._unread.append(text)
            return text
        if self._is_busy or self._search(self._sentence_end + text):
            text = self._look_at(text)
        else:
            self._unread.append(text)
        if last := text.rstrip(" \t")[-1:]:
            self._sentence_end = last if last in SENTENCE_ENDS else ""
        self._is_in_sentence = not (self._is_busy or self._sentence_end)
        return text

    def _look_at(self, text: str) -> str:
        if self._has_sign:
            return ""
        text = self._waiting + text
        end = 0 if self._is_at_start and self._may_be_json(text) else self._clear_end(text)
        self._waiting = text[end:]
        self._is_at_start = self._is_at_start and not end
        self._is_busy = bool(self._waiting)
        return text[:end]

    def _clear_end(self, text: str) -> int:
        end, read = len(text), 0
        for found in self._signs.first_characters.finditer(self._sentence_end + text):
            at = found.end() - 1 - len(self._sentence_end)
            is_sign = self._is_tag(text, at)
            if not is_sign and len(found[0]) > 1 and (is_call := self._begins_call(text, at)) is not False:
                is_sign = is_call
            if is_sign:
                self._quoting.read("".join(self._unread) + text[read:at])
                self._unread, read = [], at
                self._has_sign = not self._quoting.only_shows
            if is_sign is None or self._has_sign:
                end = at
                break
        self._unread.append(text[read:end])
        return end

    def _is_tag(self, text: str, at: int) -> bool | None:
        """`None` while more text is needed."""
        if not self._signs.tags.begun.match(text, at):
            return False
        return True if self._signs.tags.whole.match(text, at) else None

    def _begins_call(self, text: str, at: int) -> bool | None:
        """`None` while more text is needed."""
        words, beginnings = text[at : at + _LONGEST_BEGINNING], self._signs.beginnings
        place = bisect_left(beginnings, words)
        if place < len(beginnings) and beginnings[place].startswith(words):
            return None
        while place and (beginning := beginnings[place - 1])[:2] == words[: len(beginning[:2])]:
            place -= 1
            if not words.startswith(beginning):
                continue
            if beginning not in self._signs.names:
                return True
            if after := _AFTER_NAME(words, len(beginning)):
                return True if after[1] else None
        return False

    def _may_be_json(self, text: str) -> bool:
        """Calls with no marker are the whole answer, so its start is looked at for longer."""
        start = _MAY_BE_JSON(text) if self._tools else None
        if start is None:
            return False
        self._has_sign = bool(start[1] and (_HAS_CALL_KEY(text) or any(f'"{name}"' in text for name in self._tools)))
        return self._has_sign or len(text) < _LOOK_AT_JSON
