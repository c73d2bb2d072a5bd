"""Where raw values end in a call whose tags do not balance.

A value may lack its closer, or hold a part of an example: `<arg_value>cut here: <arg_value></arg_value>`. Every way of
cutting the call into values is a reading. The best has the fewest missing closers and unbalanced tags, gives every
required key, and leaves nothing of the call over. That takes the rest of the output, whose tags are indexed once for
all its calls.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import Final, NamedTuple

from unbraid.declaration.markers import WHITESPACE, any_of, without_suffix
from unbraid.engine.repair.near_misses import without_near_miss
from unbraid.engine.repair.rewrites import MASK, Rewrite, is_stray_text
from unbraid.engine.slips import Slip
from unbraid.engine.syntax.nested import NestedValues
from unbraid.engine.syntax.raw_end import RawValues, Tag, words_in
from unbraid.engine.syntax.tagged import TaggedValues
from unbraid.limits import Limits
from unbraid.tools.schema import Schema

# A missing closer is likelier than a value that names the next key's opener and never closes it.
_SLIP: Final = 1
_UNBALANCED: Final = 2
_NO_READING: Final = 1 << 30
_STEPS_FOR_EACH_TAG: Final = 16
_STEPS_FOR_ANY_OUTPUT: Final = 4096
_LAST_LINE_END: Final = re.compile(r"(\r?\n)[ \t]*\Z")
_is_header: Final = re.compile(r"[^\s`]{0,128}(?: [^\s`]{0,128})?\s*").fullmatch
_KEY_BEFORE: Final = re.compile(r">([\w.-]+)</[^<>]+>\s*\Z")
_ROOM_FOR_SIGNS: Final = 5
_REACH: Final = 128


class _Value(NamedTuple):
    """One value of a reading, after all those before it."""

    previous: "_Value | None"
    opener: int
    """Its position among the tags."""
    start: int
    end: int
    following: int
    """The position of the tag after it and its closer."""
    is_last: bool
    cost: int
    """With that of the values before it."""
    slips: tuple[Slip, ...]
    nesting: "_Nesting"


class _Nesting(NamedTuple):
    """The tags inside a value, so far."""

    unclosed: tuple[int, ...] = ()
    """The positions of openers."""
    strays: int = 0
    """Closers that had no opener."""
    holds_calls: bool = False
    follows_value: bool = False
    """A stray closer stood where the value's own would."""

    def cost(self) -> int:
        return _UNBALANCED * (len(self.unclosed) + self.strays)


class TagIndex:
    """The tags of an output that has ended, from the offset `start` on."""

    def __init__(self, values: RawValues, text: str, start: int, limits: Limits) -> None:
        self.values = values
        self.text = text
        self.start = start
        self.end = start + len(text)
        self.tags = values.tags_in(text, limits)
        self.starts = [tag.start for tag in self.tags]
        self._steps = _STEPS_FOR_ANY_OUTPUT + _STEPS_FOR_EACH_TAG * len(self.tags)
        self.orphans = [0] * (len(self.tags) + 1)
        """For each position, how many calls' closers from there on have no opener from there on."""
        for position in range(len(self.tags) - 1, -1, -1):
            tag = self.tags[position]
            change = 0 if tag.level != "call" else -1 if tag.opens else 1
            self.orphans[position] = max(self.orphans[position + 1] + change, 0)

    def take_step(self) -> bool:
        """Whether the search may go on. All the calls of an output share one budget, which keeps the time linear."""
        self._steps -= 1
        return self._steps >= 0


def best_reading(index: TagIndex, start: int, schema: Schema) -> tuple[Rewrite, int] | None:
    """The call that begins at an offset, with its values' ends made plain, and the offset at which it ends."""
    search = _Search(index, schema)
    last = search.best(bisect_left(index.starts, start - index.start))
    if last is None or search.hides_argument(last):
        return None
    return search.rewritten(start - index.start, last)


class _Search:
    def __init__(self, index: TagIndex, schema: Schema) -> None:
        self._index = index
        self._tags = index.tags
        self._text = index.text
        self._values = index.values
        self._schema = schema
        self._best_cost = _NO_READING
        self._last_tag = len(index.tags)
        delimiters = index.values.delimiters
        self._has_closer = bool(delimiters.closers)
        self._closer = re.compile(rf"\s*(?:{any_of(delimiters.closers)})")
        self._outer_closer = re.compile(rf"\s*(?:{any_of(delimiters.outer_closers)})")
        closing = any_of(delimiters.closers + delimiters.outer_closers + delimiters.stop_tokens)
        self._closing_markup = re.compile(rf"(?:\s*(?:{closing})){{0,16}}\s*")
        self._next_call = re.compile(rf"\Z|{any_of(delimiters.next_calls + delimiters.message_starts)}")

    def best(self, first: int) -> _Value | None:
        """The last value of the cheapest reading, unless another is as cheap."""
        if not self._opens_argument(first):
            return None
        best: _Value | None = None
        waiting = [self._ends_of(first, None)]
        while waiting:
            value = next(waiting[-1], None)
            if not self._index.take_step():
                return None
            if value is None:
                waiting.pop()
            elif value.cost > self._best_cost or not self._may_stand(value):
                continue
            elif not value.is_last:
                waiting.append(self._ends_of(value.following, value))
            elif self._ends_call(value):
                best = value if value.cost < self._best_cost else None
                self._best_cost = value.cost
        return best if best is None or best.following <= self._last_tag else None

    def _ends_of(self, opener: int, previous: _Value | None) -> Iterator[_Value]:
        """Each place at which the value of an opener may end."""
        tags = self._tags
        key = tags[opener].key
        has_lead = self._text.startswith(("\n", "\r\n"), tags[opener].end)
        before = previous.cost if previous else 0
        value = _Value(previous, opener, tags[opener].end, 0, 0, False, before, (), _Nesting())
        first = opener + 1
        if first < len(tags) and self._repeats(tags[opener], tags[first]):
            value = value._replace(start=tags[first].end, cost=before + _SLIP, slips=(Slip.REPEATED_OPENER,))
            first += 1
        nesting = value.nesting
        for position in range(first, len(tags)):
            tag = tags[position]
            is_too_dear = value.cost + _UNBALANCED * nesting.strays >= self._best_cost
            if is_too_dear or position > self._last_tag or not self._index.take_step():
                return
            if tag.level == "value" and not tag.opens and self._values.closes(tag, key, has_lead=has_lead):
                yield from self._closed(value._replace(nesting=nesting), position)
            elif not (nesting.cost() or nesting.holds_calls or tags[position - 1].next_tag):
                yield from self._unclosed(value, position)
                if tag.opens and tag.key == key and tag.before == "\n":
                    return  # The argument begins again inside its own value.
            nesting = self._nested(nesting, position)

    def _repeats(self, first: Tag, second: Tag) -> bool:
        """`<parameter=s><parameter=s>x`, or `</arg_key><arg_value>` twice."""
        if not (second.level == "value" and second.opens):
            return False
        between = self._text[first.end : second.start].strip()
        if not between:
            return second.is_own and second.key in ("", first.key)
        values = self._values
        return isinstance(values, TaggedValues) and not second.key and between == without_suffix(values.key_closer)

    def _closed(self, value: _Value, position: int) -> Iterator[_Value]:
        closer = self._tags[position]
        following = position + 1
        value = value._replace(end=closer.start, following=following, cost=value.cost + value.nesting.cost())
        if closer.next_tag == "end":
            yield value._replace(is_last=True)
        elif closer.next_tag == "key" and self._opens_argument(following):
            if not self._text[closer.end : self._tags[following].start].strip(WHITESPACE):
                yield value
        elif not value.nesting.cost() and self._closes_call(following):
            between = self._text[closer.end : self._tags[following].start]
            if is_stray_text(between):  # `</arg_value> ok </tool_call>`
                yield value._replace(is_last=True, cost=value.cost + _SLIP, slips=(*value.slips, Slip.STRAY_TEXT))

    def _unclosed(self, value: _Value, position: int) -> Iterator[_Value]:
        """A value that lacks its closer ends at the next argument, at the call's end, or at a misspelled closer."""
        tag = self._tags[position]
        slips = (*value.slips, Slip.DAMAGED_VALUE_CLOSER)
        value = value._replace(end=tag.start, following=position, cost=value.cost + _SLIP, slips=slips)
        if self._closes_call(position):
            yield value._replace(is_last=True)
        elif self._opens_argument(position):
            if self._schema.declares(tag.key) or (self._schema.is_open() and tag.before == "\n"):
                yield value
        elif tag.level == "value" and tag.key and tag.next_tag and not self._schema.declares(tag.key):
            is_last = tag.next_tag == "end"
            if is_last or self._opens_argument(position + 1):
                yield value._replace(following=position + 1, is_last=is_last)

    def _nested(self, nesting: _Nesting, position: int) -> _Nesting:
        tag = self._tags[position]
        unclosed, strays, holds_calls, follows_value = nesting
        holds_calls = holds_calls or tag.level != "value"
        if tag.opens:
            if len(unclosed) < _REACH:
                return _Nesting((*unclosed, position), strays, holds_calls, follows_value)
            return _Nesting(unclosed, strays + 1, holds_calls, follows_value)
        for depth in range(len(unclosed) - 1, -1, -1):
            if self._tags[unclosed[depth]].level == tag.level:
                return _Nesting(unclosed[:depth] + unclosed[depth + 1 :], strays, holds_calls, follows_value)
        return _Nesting(unclosed, strays + 1, holds_calls, follows_value or self._values.stands_as_markup(tag))

    def _opens_argument(self, position: int) -> bool:
        return position < len(self._tags) and self._tags[position].opens and bool(self._tags[position].key)

    def _closes_call(self, position: int) -> bool:
        if position == len(self._tags):
            return False
        tag = self._tags[position]
        return tag.level != "value" and not tag.opens and bool(tag.next_tag)

    def _may_stand(self, value: _Value) -> bool:
        key = self._tags[value.opener].key
        if not self._values.has_named_closers and key in self._keys(value.previous):
            return False
        if not value.nesting.cost():
            # The judge will refuse an undeclared key. Even so that is likelier than a value that swallows the key.
            return True
        # Where elements nest, one with unbalanced children is a damaged object, unless it may be a string.
        types = self._schema.member(key).types if self._values.has_named_closers else None
        return self._schema.allows(key) and (types is None or "string" in types)

    def _keys(self, last: _Value | None) -> list[str]:
        return [self._tags[value.opener].key for value in _in_order(last) if self._index.take_step()]

    def _ends_call(self, last: _Value) -> bool:
        start = self._after(last)
        closer = self._closer.match(self._text, start) or self._outer_closer.match(self._text, start)
        if closer is None and self._has_closer:
            return False
        end = closer.end() if closer else start
        if self._index.orphans[bisect_left(self._index.starts, end)]:
            return False
        if not any(self._tags[position].level == "call" for position in last.nesting.unclosed):
            # Nothing is left over here. Even if this reading is refused, none may run on into the next call.
            self._last_tag = min(self._last_tag, last.following)
        unbalanced = [value for value in _in_order(last) if value.nesting.cost()]
        # Where the old and the new text of an edit both end so, the call plainly quotes parts of examples.
        if len(unbalanced) == 1 and self._ends_in_example(unbalanced[0]):
            return False
        if not set(self._keys(last)).issuperset(self._schema.required()):
            return False
        # A file that holds a stop token ends the output, and the text after its last example is all that shows so.
        closing_markup = self._closing_markup.match(self._text, end)
        has_no_more_text = self._next_call.match(self._text, closing_markup.end() if closing_markup else end)
        return bool(has_no_more_text) or not self._slips(last)

    def _ends_in_example(self, last: _Value) -> bool:
        """Whether the closers may as well be those of a whole example, or of the call begun again."""
        tags = self._tags
        position = last.following - 2
        if last.nesting.unclosed[-1:] != (position,) or not self._opens_argument(position):
            return False
        if "\n\n" in self._text[tags[position].end : last.end].strip():
            return False  # Whole paragraphs follow the opener, so they are the file's, and not the example's value.
        while position - 2 > last.opener and tags[position - 1].next_tag == "key" and tags[position - 2].opens:
            position -= 2
        if not self._has_closer:
            return tags[position].before in (">", "\n")
        before = tags[position - 1]
        return (
            before.level == "call" and before.opens and bool(_is_header(self._text, before.end, tags[position].start))
        )

    def hides_argument(self, last: _Value) -> bool:
        """Whether a value may have swallowed an argument whose tags are damaged."""
        absent = set(self._schema.declared()).difference(self._keys(last))
        for value in _in_order(last):
            nesting = value.nesting
            if nesting.follows_value and nesting.unclosed and not nesting.holds_calls:
                return True
            for position in () if nesting.holds_calls else nesting.unclosed:
                tag = self._tags[position]
                if not absent.isdisjoint(words_in(self._text[tag.start : tag.end])[1:]):
                    return True
                key = _KEY_BEFORE.search(self._text, max(tag.start - _REACH, value.start), tag.start)
                if key and key[1] in absent:  # `<key>where</key><arg_value>`
                    return True
        return False

    def _after(self, last: _Value) -> int:
        """Where the markup that ends the call begins."""
        if last.slips and self._closes_call(last.following):
            return self._tags[last.following].start
        return self._tags[last.following - 1].end

    def _slips(self, last: _Value) -> list[Slip]:
        slips: list[Slip] = []
        for value in _in_order(last):
            slips += value.slips
            # `usage: cut <parameter>` holds none of the format's own markup.
            if value.nesting.strays or any(self._tags[position].is_own for position in value.nesting.unclosed):
                slips.append(Slip.UNBALANCED_VALUE)
        return slips

    def rewritten(self, start: int, last: _Value) -> tuple[Rewrite, int] | None:
        values = _in_order(last)
        pieces = [self._text[start : self._tags[values[0].opener].start]]
        for value in values:
            opener = self._tags[value.opener]
            text = self._text[value.start : value.end]
            if Slip.DAMAGED_VALUE_CLOSER in value.slips:
                text = self._without_loose_end(text, opener.key)
            if value.nesting.cost():
                text = self._values.markers.whole().sub(_masked, text)
            pieces += self._text[opener.start : opener.end], text, self._values.closers(opener.key)[0]
        slips = self._slips(last)
        end = self._after(last)
        if self._has_closer:
            closer = self._closer.match(self._text, end)
            pieces.append(without_suffix(self._values.delimiters.closers[0]))
            slips += [] if closer else [Slip.MISSING_CLOSER]
            end = closer.end() if closer else end
        if MASK in self._text[start:end]:
            return None
        return Rewrite(tuple(slips), "".join(pieces), is_masked=True), self._index.start + end

    def _without_loose_end(self, text: str, key: str) -> str:
        """Leave out what the model wrote in place of the closer: a near miss of it, or the end of the line."""
        trimmed = self._without_near_miss(text.rstrip(WHITESPACE), key)
        if trimmed is not None:
            return trimmed
        line_end = _LAST_LINE_END.search(text, max(len(text) - _REACH, 0))
        if line_end is None:
            return text
        return text[: line_end.end(1) if self._values.layout.is_padded else line_end.start()]

    def _without_near_miss(self, text: str, key: str) -> str | None:
        values = self._values
        if not isinstance(values, NestedValues):
            return without_near_miss(text, [*values.closers(key), f"</{key}>"])
        # The prefix is a token of its own, so the little that follows it was meant as a tag.
        before, prefix, rest = text.rpartition(values.prefix) if values.prefix else ("", "", "")
        return before if prefix and len(rest) <= len(key) + _ROOM_FOR_SIGNS else without_near_miss(text, [f"</{key}>"])


def _in_order(last: _Value | None) -> list[_Value]:
    values = []
    while last is not None:
        values.append(last)
        last = last.previous
    return values[::-1]


def _masked(marker: re.Match[str]) -> str:
    """An escape stays as it is."""
    return marker[0] if marker[0] in ("&", "<![CDATA[") else MASK.join(marker[0])
