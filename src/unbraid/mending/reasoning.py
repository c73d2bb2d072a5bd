"""Reasoning at the start of an answer, in any format's tags, and markup at its end."""

import functools
import re
import unicodedata
from typing import NamedTuple

from unbraid.declaration import Format, JsonCall, Tags
from unbraid.mending.faults import Fault
from unbraid.mending.guessing import used_markers
from unbraid.mending.markup import HOSTS_REASONING, SPECIAL_TOKEN, Markers, Thought
from unbraid.mending.quoting import placed, quoting_at
from unbraid.mending.request import Request
from unbraid.parser import parse

_OPENER = "<|reasoning|>"
_IS_SUBJECT = re.compile(r" [a-z(]|[,.:;)]").match  # `<think> is the tag that ...`
_ENDS_LITERAL = re.compile(r"""['"`/](?![\w`/])|[|\\][^(\[]""").match
_BLANK_LINES = re.compile(r"\s*\n|[ \t]*")
_SHORTEST_SCRAP = 4
_MOST_ENDINGS = _MOST_THOUGHTS = 8


class Opening(NamedTuple):
    thought: Thought
    end: int
    is_sure: bool
    """It opens reasoning even if no closer comes."""


class Split(NamedTuple):
    reasoning: str
    rest: str
    is_opened: bool
    is_closed: bool
    is_final: bool = False
    """The rest is the answer, and holds no call."""


def opening_of(text: str, request: Request) -> Opening | None:
    start = len(text) - len(text.lstrip())
    if not request.markup.reasoning_openers.whole.match(text, start):
        return None
    for thought in request.markup.thoughts:
        if not (opener := thought.openers.whole.match(text, start)):
            continue
        if any(opener[0] == tags.open for tags in HOSTS_REASONING) and request.asks_for(opener[0]):
            return None
        if thought.needs_closer and not text[opener.end() : opener.end() + 1].strip():
            return None
        return Opening(thought, opener.end(), not thought.needs_closer and not _IS_SUBJECT(text, opener.end()))
    return None


def split_reasoning(text: str, request: Request) -> Split | None:
    """Some models think twice before they answer."""
    split = _split_once(text, request)
    for _ in range(_MOST_THOUGHTS):
        again = _split_once(split.rest, request) if split and opening_of(split.rest, request) else None
        if split is None or again is None or request.markup.call_openers.whole.search(split.reasoning):
            break
        split = again._replace(reasoning=f"{split.reasoning}\n{again.reasoning}".strip(), is_opened=split.is_opened)
    return split


def _split_once(text: str, request: Request) -> Split | None:
    markup = request.markup
    opening = opening_of(text, request)
    if opening:
        text = text[opening.end :]
        closer = _closer_in(text, opening.thought.closers) or _closer_in(text, markup.lone_closers)
        if closer is None:
            return Split(text.strip(), "", is_opened=True, is_closed=False) if opening.is_sure else None
    elif (closer := _lone_closer_in(text, request)) is None:
        return None
    # What ends the reasoning may begin the next thing: Kimi K3's answer, or Harmony's `assistant to=`.
    begins_next = markup.answer_openers.whole.fullmatch(closer[0]) or closer[0].endswith("=")
    end = closer.start() if begins_next else closer.end()
    reasoning, rest = text[: closer.start()].strip(), without_blank_start(text[end:])
    is_final = markup.final_headers.ending(closer[0]) is not None
    return Split(reasoning, rest, is_opened=opening is not None, is_closed=True, is_final=is_final)


def without_blank_start(text: str) -> str:
    """The first line keeps its indentation."""
    blank = _BLANK_LINES.match(text)
    return text[blank.end() :] if blank else text


def _closer_in(reasoning: str, closers: Markers) -> re.Match[str] | None:
    """The closer at which the parser would end this reasoning."""
    if not closers.whole.search(reasoning):
        return None
    inside = parse(reasoning, _format_closed_by(closers), tools=[], prompt=_OPENER).reasoning
    return closers.whole.search(reasoning, max(reasoning.find(inside), 0) + len(inside))


@functools.lru_cache(maxsize=256)
def _format_closed_by(closers: Markers) -> Format:
    return Format(name="reasoning", calls=(JsonCall("<|call|>"),), reasoning=(Tags(_OPENER, closers.spellings),))


def _lone_closer_in(text: str, request: Request) -> re.Match[str] | None:
    markup = request.markup
    if markup.begins_with_header(text) or markup.answer_openers.whole.match(text.lstrip()):
        return None
    for closer, quoting in placed(markup.lone_closers.whole, text):
        if not quoting.only_shows and not _is_named(closer):
            # In `It writes:\n<think>\nHm.\n</think>`, the closer has an opener, and both are part of the answer.
            own = [each.openers.whole for each in markup.thoughts if each.closers.whole.fullmatch(closer[0])]
            return (
                None if any(openers.search(text, 0, closer.start()) for openers in own if "<" in closer[0]) else closer
            )
    return None


def _is_named(closer: re.Match[str]) -> bool:
    """`r'.*</think>'`, or a sentence in a script that has no spaces to show where it goes on."""
    text, start, end = closer.string, closer.start(), closer.end()
    around = text[start - 1 : start] + text[end : end + 1]
    is_between_letters = len(around) == 2 and all(unicodedata.category(each) == "Lo" for each in around)
    return is_between_letters or bool(_IS_SUBJECT(text, end) or _ENDS_LITERAL(text, end))


def without_ending(text: str, request: Request, *, beside_calls: bool) -> tuple[str, Fault | None]:
    """An answer less the stop token or the scraps of markup in which it ends.

    Where the reply has no call, an opener is all that is left of one, and stays to show that.
    """
    markup = request.markup
    end, fault = len(text), None
    for _ in range(_MOST_ENDINGS):
        ending = markup.endings.ending(text[:end].rstrip(), may_be_cut=beside_calls and fault is None)
        if ending is None or len(ending[0]) < _SHORTEST_SCRAP or ending[0].isalpha():
            break
        if markup.call_beginnings.whole.match(ending[0]) and not beside_calls:
            break
        end = ending.start()
        fault = fault or (Fault.STOP_TOKEN if markup.stops.whole.fullmatch(ending[0]) else Fault.STRAY_MARKUP)
    if (
        fault is None
        or quoting_at(text, end).only_shows
        or _belongs_to(text[:end], text[end:], request, beside_calls=beside_calls)
    ):
        return text, None
    return text[:end].rstrip(), fault


def _belongs_to(text: str, ending: str, request: Request, *, beside_calls: bool) -> bool:
    """`<s>old</s>` is HTML, and `<|im_start|>user\\nHi<|im_end|>` a transcript."""
    if any(re.search(rf"<{re.escape(element)}[\s>=]", text) for element in re.findall(r"</([^<>]+)>", ending)):
        return True
    markup = request.markup
    if (text.rstrip().endswith(":") and not beside_calls) or next(used_markers(text, markup.call_beginnings), None):
        return True
    if markup.call_beginnings.whole.search(text) and not (beside_calls or markup.stops.ending(ending.rstrip())):
        return True  # It closes a call that is only shown.
    return any(token[0][0] == "<" and not quoting.only_shows for token, quoting in placed(SPECIAL_TOKEN, text))
