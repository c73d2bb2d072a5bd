"""Calls of which only a tool's name and a JSON object are left, with scraps of markup around them.

    get_weather{"city": "Rome"}                              Mistral and DeepSeek, without their special tokens
    functions.get_weather:0{"city": "Rome"}                  Kimi K2
    commentary to=functions.get_weather json{"city": "Rome"}  Harmony
    <function=get_weather>{"city": "Rome"}</function>        what hosts prompt Llama to write

No declaration can read these, since no marker is sure to be there. So the JSON gets no repair.
"""

import functools
import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from unbraid.declaration import Json, NamedCall, Quoted, Tagged
from unbraid.declaration.markers import spellings, stripped_spellings, written
from unbraid.mending.arguments import value_end
from unbraid.mending.markup import SPECIAL_TOKEN, Markup, words_of
from unbraid.mending.quoting import Quoting, placed
from unbraid.tools.json_text import members_of

SENTENCE_ENDS = "\n.!?:…。！？："

_GAP = r"\s{0,8}"
_TOKENS = rf"(?:{_GAP}(?:{SPECIAL_TOKEN.pattern})){{0,4}}"
_HOSTS_OPENERS = r'<function[=/>]|<tool_call(?: id="[\w-]{1,64}")? name="'
_HOSTS_NAME_ENDS = r'"(?: id="[\w-]{1,64}")?>|</function>|[]>=(,":[ ]{1,3}'
_HOSTS_CLOSERS = r"[]);>]{0,2}\s{0,8}(?:</?function>|</tool_call>(?:\s{0,8}</tool_calls>)?)"
_TOKEN_AND_WORD = re.compile(r"(<[^<>]+>)([a-z:]*)").fullmatch
_OBJECT = re.compile(r'\{\s*["}]').finditer
_CUT_TAG = re.compile(r"</[\w:|]*\Z")
_LONGEST_HEAD = 128
_BETWEEN_OBJECTS = re.compile(r"[\s;]*")
_ENDS_SENTENCE = re.compile(rf"(?:\A|[{SENTENCE_ENDS}])[ \t]{{0,3}}\Z").search
_ENDS_IN_WORDS = re.compile(rf"(?:[A-Z]\w+|\w \w+|[^\0-~])[{SENTENCE_ENDS}]\s*\Z").search
_LEADS_UP_TO_TEXT = re.compile(r"[:：]\s+\Z").search


class NamedText(NamedTuple):
    name: str
    arguments: str
    id: str
    start: int
    end: int


class Scraps(NamedTuple):
    """The words that are left of the declared markers, by their place."""

    tokens: tuple[str, ...]
    """The openers themselves, which may be there when their section's are not."""
    openers: tuple[str, ...]
    prefixes: tuple[str, ...]
    name_ends: tuple[str, ...]
    closers: tuple[str, ...]
    header_words: tuple[str, ...]
    recipients: tuple[str, ...]
    other_openers: tuple[str, ...]
    """Those of calls whose values cannot be read without their tokens, such as Gemma's `call:`."""


@functools.lru_cache(maxsize=16)
def scraps_of(markup: Markup) -> Scraps:
    def words(markers: Iterable[str | tuple[str, ...]]) -> tuple[str, ...]:
        found = {words_of(spelling) for marker in markers for spelling in spellings(marker)}
        return tuple(sorted(found - {""}, key=lambda word: (-len(word), word)))

    named = [call for format in markup.formats for call in format.calls if isinstance(call, NamedCall)]
    calls = [
        call for call in named if isinstance(call.arguments, Json) and SPECIAL_TOKEN.match(spellings(call.open)[0])
    ]
    routes = [route for route in markup.routes if route.channel]
    headers = words(marker for route in routes for marker in (route.start, route.call, route.reasoning))
    others = (re.sub(r"^<[^<>]*>", "", spellings(call.open)[0]) for call in named if call not in calls)
    return Scraps(
        stripped_spellings(*(call.open for call in calls)),
        words(call.open for call in calls),
        words(call.name_prefix for call in calls),
        words(call.name_end for call in calls),
        words(call.close for call in calls),
        words(word for header in headers for word in re.sub(r"\S*\{name\}", " ", header).split()),
        words(route.recipient for route in routes),
        words(opener for opener in others if opener[:1].isalpha()),
    )


def one_of(words: Iterable[str]) -> str:
    return "(?:" + ("|".join(map(re.escape, sorted(words, key=len, reverse=True))) or "(?!)") + ")"


@functools.lru_cache(maxsize=256)
def _patterns(scraps: Scraps, names: frozenset[str]) -> tuple[re.Pattern[str], re.Pattern[str], re.Pattern[str]]:
    """What leads up to a call's JSON, what may follow it, and what begins a call in any syntax that has no marker."""
    name, prefix, word = one_of(names), one_of(scraps.prefixes), one_of(scraps.header_words)
    recipient = rf"(?:{word}{_TOKENS}{_GAP}){{0,2}}{one_of(scraps.recipients)}"
    head = (
        rf"(?P<lead>{one_of(scraps.tokens)})?"
        rf"(?:(?P<host>{_HOSTS_OPENERS})|(?P<header>{recipient})|(?P<word>{one_of(scraps.openers)}{_TOKENS}))?"
        rf"(?P<id>(?P<prefix>{prefix})?(?P<name>{name})(?P<counter>:\d{{1,6}})?)"
        rf"(?(host)(?:{_HOSTS_NAME_ENDS})?|(?(header)(?:{_TOKENS}{_GAP}(?:{word}|code)){{0,2}}))"
        rf"(?P<tokens>{_TOKENS})(?P<gap>{_GAP}(?:{one_of(scraps.name_ends)}{_GAP})?)(?=\{{)"
    )
    tail = rf"(?:{_GAP}{one_of(scraps.closers)})?(?:{_HOSTS_CLOSERS})?{_TOKENS}\s*"
    begun = (
        rf"""["']name["']{_GAP}:{_GAP}["']{name}["']{_GAP},{_GAP}["'](?:arg|param)|\[{_GAP}{name}\(\w+="""
        rf"|(?:{one_of(scraps.other_openers)}|{one_of(scraps.recipients)}{prefix}){name}|{name}(?::\d+)?\{{"
    )
    return re.compile(head), re.compile(tail), re.compile(begun)


def named_calls(text: str, names: Iterable[str], markup: Markup) -> list[NamedText]:
    """The calls that end a text. The first that is neither quoted nor in a sentence must lead to the end."""
    if "{" not in text or not (present := frozenset(name for name in names if name in text)):
        return []
    head, tail, _ = _patterns(scraps_of(markup), present)
    if not tail.fullmatch(text, text.rfind("}") + 1) or not _has_name_before_object(text, present):
        return []
    found = next((each for each, quoting in placed(head, text) if _stands_alone(each, quoting)), None)
    calls = []
    while found and (end := value_end(text, found.end())) and (after := tail.match(text, end)):
        own_id = found["id"] if found["prefix"] and found["counter"] else ""
        calls.append(NamedText(found["name"], text[found.end() : end], own_id, found.start(), after.end()))
        if after.end() == len(text):
            return calls
        found = head.match(text, after.end())
    return []


def _has_name_before_object(text: str, names: frozenset[str]) -> bool:
    """A quick look, which spares an answer that only ends in a brace the search for a call's head."""
    return any(
        name in text[max(at.start() - _LONGEST_HEAD - len(name), 0) : at.start()]
        for at in _OBJECT(text)
        for name in names
    )


def object_calls(text: str) -> list[NamedText]:
    """JSON calls that are all of a text. Beside one that has arguments, `{"name": "f"}` is a call too."""
    calls, at = [], len(text) - len(text.lstrip())
    while text.startswith("{", at) and (end := value_end(text, at)):
        members = dict(members_of(text[at:end]))
        if members.get("type") == '"function"':
            del members["type"]
        if members.keys() == {"function"} and members["function"].startswith("{"):  # as the protocol writes a call
            members = dict(members_of(members["function"]))
        name = members.pop("name", "")
        if not name.startswith('"') or len(members) > 1 or not members.keys() <= {"arguments", "parameters"}:
            return []
        calls.append(NamedText(json.loads(name), next(iter(members.values()), ""), "", at, end))
        gap = _BETWEEN_OBJECTS.match(text, end)
        at = gap.end() if gap else end
    if at < len(text) or not any(call.arguments for call in calls):
        return []
    return [call._replace(arguments=call.arguments or "{}") for call in calls]


def lost_opener(text: str, names: Iterable[str], markup: Markup) -> tuple[int, str] | None:
    """Where a call lacks only its first token, and that token: `call:f{a:<|"|>x<|"|>}`, `f<arg_key>a</arg_key>...`."""
    for call in (format.calls[0] for format in markup.formats):
        if not isinstance(call, NamedCall) or not isinstance(call.arguments, (Quoted, Tagged)):
            continue
        # These show that the values have kept their edges.
        edge = call.arguments.quote if isinstance(call.arguments, Quoted) else written(call.arguments.key_open)
        if edge in text and (opener := _TOKEN_AND_WORD(written(call.open))):
            found = re.search(rf"{opener[2]}{one_of(names)}{_GAP}(?:\{{|{re.escape(edge)})", text)
            if found and edge in text[found.start() :] and _ENDS_SENTENCE(text[: found.start()][-24:]):
                return found.start(), opener[1]
    return None


def unmarked_beginnings(text: str, names: Iterable[str], markup: Markup) -> Iterator[tuple[re.Match[str], Quoting]]:
    """Each place where a call with no marker begins, whole or not."""
    present = frozenset(name for name in names if name in text)
    return placed(_patterns(scraps_of(markup), present)[2], text) if present else iter(())


def without_markup(text: str, markup: Markup) -> str:
    return _CUT_TAG.sub(" ", SPECIAL_TOKEN.sub(" ", markup.tags.whole.sub(" ", text)))


def name_in(name: str, names: Collection[str], markup: Markup) -> str | None:
    """The offered name in `functions.f:0`, `f<|channel|>commentary` or `<tool_call>f`."""
    scraps = scraps_of(markup)
    filler = rf"{one_of(scraps.header_words + scraps.openers)}+"
    words = [word for word in without_markup(name, markup).split() if not re.fullmatch(filler, word)]
    if len(words) != 1:
        return None
    lead = one_of([*scraps.recipients, *scraps.other_openers, *(f"{word}=" for word in scraps.openers)])
    bare = re.sub(rf'\A{lead}?{one_of(scraps.prefixes)}?|(?::\d+|[">]+)\Z', "", words[0])
    return next((each for each in (words[0], bare) if each in names), None)


def _stands_alone(head: re.Match[str], quoting: Quoting) -> bool:
    if quoting.only_shows:
        return False
    if any(head[scrap] for scrap in ("lead", "host", "header", "tokens")) or (head["prefix"] and head["counter"]):
        return True
    before = head.string[max(head.start() - 24, 0) : head.start()]
    if not _ENDS_SENTENCE(before):
        return False
    if head["word"] or head["counter"]:
        return True
    if head.string.startswith("{}", head.end()) and before.strip() and not _ENDS_IN_WORDS(before):
        return False  # `div.status{}` is CSS.
    # A stripped token leaves no gap. `Call it so:\nget_weather {...}` is how people write.
    return not (re.search(r"\s", head["gap"]) or _LEADS_UP_TO_TEXT(before))
