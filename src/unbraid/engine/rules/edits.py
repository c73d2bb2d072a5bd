"""Small changes to the text of a broken call, each of which would undo one slip. `recovery` tries them."""

import re
from collections.abc import Iterator
from typing import Final, NamedTuple

from unbraid.declaration import Nested, Tagged
from unbraid.declaration.markers import WHITESPACE, any_of, stripped_spellings, without_suffix
from unbraid.engine.syntax.delimiters import Delimiters
from unbraid.engine.syntax.near_misses import key_without_opener, near_miss_length
from unbraid.engine.syntax.tags import TagSets
from unbraid.engine.syntax.value_end import is_stray_text
from unbraid.tools.schema import Schema

_TAG: Final = r"[^<>\n]{1,64}>"
_REACH: Final = 128


class Edit(NamedTuple):
    start: int
    end: int
    insertion: str
    mistake: str


class Scene(NamedTuple):
    """A broken call from after its opener to a little past its fault, and the tool whose name it begins with."""

    text: str
    fault: int
    name_end: int
    schema: Schema


def tagged_edits(scene: Scene, syntax: Tagged, delimiters: Delimiters) -> Iterator[Edit]:
    tags = TagSets(syntax, delimiters)
    text, fault, name_end, schema = scene
    value_closer = any_of(stripped_spellings(syntax.value_close))
    key_opener = any_of(stripped_spellings(syntax.key_open))
    follows_value = re.search(rf"(?:{value_closer})\s*\Z", text[max(fault - _REACH, 0) : fault])
    has_key = re.search(key_opener, text[:fault]) is not None
    yield from _surplus_closer(scene, f"(?:{value_closer}|</{_TAG})", may_be_last=not (has_key and follows_value))

    repeated = re.compile(key_opener).match(text, fault)
    if repeated and text[:fault].endswith(repeated[0]):
        yield Edit(fault, repeated.end(), "", "an opening tag was written twice")

    for place in dict.fromkeys((fault, name_end)):
        key_start = key_without_opener(text[place:], tags.key_open, schema.declared(), tags.after_key)
        if key_start is not None:
            yield Edit(place, place + key_start, tags.key_open, "an argument's opening tag was missing or damaged")

    key_closers = list(re.finditer(any_of([tags.key_closer]), text[:fault])) if tags.key_closer else []
    if key_closers:
        place = key_closers[-1].end()
        place += text.startswith("\n", place)
        opener = without_suffix(tags.value_opener)
        yield Edit(
            place,
            place + near_miss_length(text[place:], opener),
            opener,
            "a value's opening tag was missing or damaged",
        )

    if follows_value and is_stray_text(text[fault:]):
        yield Edit(fault, len(text), "", "there was stray text after the arguments")


def nested_edits(scene: Scene, syntax: Nested) -> Iterator[Edit]:
    text, fault, name_end, _ = scene
    closer = re.escape(syntax.prefix) + f"</({_TAG})"
    yield from _surplus_closer(scene, closer, may_be_last=False)

    next_tag = text.find(syntax.prefix + "<", fault)
    found = re.compile(closer).match(text, next_tag) if next_tag > fault else None
    if found:
        # The prefix is a token of its own, and is often written all the same.
        end = fault + len(syntax.prefix) if text.startswith(syntax.prefix, fault) else fault
        damaged = re.compile(rf"[^>\n]{{0,4}}{re.escape(found[1])}").match(text, end, next_tag)
        mistake = "an argument's opening tag was missing or damaged"
        yield Edit(fault, damaged.end() if damaged else end, f"{syntax.prefix}<{found[1]}", mistake)
    elif text[name_end:fault].count(syntax.prefix) and is_stray_text(text[fault:]):
        yield Edit(fault, len(text), "", "there was stray text after the arguments")


def _surplus_closer(scene: Scene, closer: str, may_be_last: bool) -> Iterator[Edit]:
    """The closer at the fault, or else the one that the reader took for a part of a name."""
    text, fault, _, _ = scene
    found = re.compile(closer).match(text, fault)
    if found is None and may_be_last:
        before = text[:fault].rstrip(WHITESPACE)
        found = re.compile(rf"{closer}\Z").search(before, max(len(before) - _REACH, 0))
    if found:
        yield Edit(found.start(), found.end(), "", "there was a closing tag where nothing was open")
