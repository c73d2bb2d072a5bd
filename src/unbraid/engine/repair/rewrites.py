"""The rules of repair. Each looks at a broken call, and writes it as it would have been without one slip.

A rule need not be sure. `judge.repair` reads what it proposes, and keeps only what the tools accept.
"""

import re
from collections.abc import Callable, Iterator
from json.encoder import encode_basestring
from typing import Final, NamedTuple

from unbraid.declaration import JsonCall, NamedCall, Nested, Tagged
from unbraid.declaration.markers import WHITESPACE, any_of, stripped_spellings, without_suffix
from unbraid.engine.repair.loose import loose_readings, with_inner_quotes
from unbraid.engine.repair.near_misses import key_without_opener, near_miss_length
from unbraid.engine.slips import Fault, Slip
from unbraid.engine.syntax.delimiters import Reader
from unbraid.engine.syntax.style import CallStyle
from unbraid.engine.syntax.tagged import TaggedValues
from unbraid.limits import Limits
from unbraid.tools.guessing import tools_in_id, tools_named, without_quotes
from unbraid.tools.offered import Tools
from unbraid.tools.schema import Schema

MASK: Final = "\ufdd0"
"""A noncharacter. A rewrite puts it inside markup that is data, so that the reader does not see it as markup."""

is_stray_text: Final = re.compile(r"[\w\s.,!]{1,64}").fullmatch
_TAG: Final = r"[^<>\n]{1,64}>"
_REACH: Final = 128
_OTHER_NAME_KEY: Final = re.compile(r'\s*\[?\s*\{\s*"(function|tool|tool_name|name)"\s*:\s*"')


class BrokenCall(NamedTuple):
    text: str
    """From after the call's opener to after its closer."""
    offset: int
    """Where in the text the reader met the fault."""
    fault: Fault
    subject: str
    """The name or the key that the reader refused, if it refused one."""
    name: str
    """The tool's name, if the reader got so far."""
    header_name: str
    """The name in a message's header, which is no part of the text."""
    number: int
    """How many calls have started before it."""
    style: CallStyle
    tools: Tools
    limits: Limits

    def left(self) -> int:
        """How much of the text lies after the fault."""
        return len(self.text) - self.offset

    def with_text(self, text: str) -> "BrokenCall":
        """The calls before it in its list were whole, and have been sent. So `, {"name": …}]` is a list of its own."""
        whole = self._replace(text=text)
        if not text.lstrip(WHITESPACE).startswith(","):
            return whole
        in_brackets = text[: whole.body_end()].rstrip(WHITESPACE).endswith("]")
        return self._replace(text=text.replace(",", "[" if in_brackets else " ", 1))

    def edited(self, slip: Slip, start: int, end: int, insertion: str = "") -> "Rewrite":
        return Rewrite((slip,), self.text[:start] + insertion + self.text[end:])

    def tool(self) -> tuple[str, int]:
        """The offered tool whose name the text begins with, and where that name ends."""
        words = self.text.lstrip(WHITESPACE)
        begun = [name for name in self.tools.by_name() if words.startswith(name)]
        name = self.name if self.tools.has(self.name) else max(begun, key=len, default="")
        return name, len(self.text) - len(words) + len(name) if name in begun else self.offset

    def body_end(self) -> int:
        """Where the closer begins."""
        closer = re.compile(rf"(?:{any_of(self.style.delimiters.closers)})\Z")
        found = closer.search(self.text, max(len(self.text) - _REACH, 0))
        return found.start() if found else len(self.text)


class Rewrite(NamedTuple):
    slips: tuple[Slip, ...]
    text: str
    reader: Reader | None = None
    """For a text that is in another syntax than the call's own."""
    name: str = ""
    """In place of the name in a message's header."""
    is_masked: bool = False


def rewrites(broken: BrokenCall) -> Iterator[Rewrite]:
    for rule in _RULES:
        yield from rule(broken)


def _offered_name(broken: BrokenCall) -> Iterator[Rewrite]:
    """`"read_file"` or `functions.read_file` for `read_file`; `functions_read_file_3` for `functions.read_file:3`."""
    if broken.fault is not Fault.BAD_NAME or not broken.subject:
        return
    syntax = broken.style.syntax
    written = broken.subject
    names = tools_named(written, broken.tools)
    if written == broken.header_name:
        yield from (Rewrite((Slip.MISSPELLED_NAME,), broken.text, name=name) for name in names)
        return
    if isinstance(syntax, NamedCall) and syntax.label and syntax.label.kind == "counter" and not names:
        counter = f"{syntax.label.open}{broken.number}"
        names = [syntax.name_prefix + name + counter for name in tools_in_id(written, syntax.name_prefix, broken.tools)]
    if isinstance(syntax, JsonCall):
        written = encode_basestring(written)[1:-1]
    start = broken.text.rfind(written, 0, broken.offset)
    for name in names if start >= 0 else ():
        yield broken.edited(Slip.MISSPELLED_NAME, start, start + len(written), name)


def _unquoted_key(broken: BrokenCall) -> Iterator[Rewrite]:
    """`<parameter="path">`"""
    key = without_quotes(broken.subject)
    start = broken.text.rfind(broken.subject, 0, broken.offset)
    if broken.fault is Fault.BAD_KEY and key != broken.subject and start >= 0:
        yield broken.edited(Slip.QUOTED_KEY, start, start + len(broken.subject), key)


def _single_opener(broken: BrokenCall) -> Iterator[Rewrite]:
    """`<tool_call><tool_call>{"name": …`"""
    found = re.match(rf"\s*(?:{any_of(broken.style.delimiters.next_calls)})", broken.text)
    if found and not broken.text[: broken.offset].strip(WHITESPACE):
        yield broken.edited(Slip.REPEATED_OPENER, 0, found.end())


def _unfenced(broken: BrokenCall) -> Iterator[Rewrite]:
    """`<tool_call>```json {"name": …} ```</tool_call>`"""
    end = broken.body_end()
    body = broken.text[:end].strip(WHITESPACE)
    if broken.style.is_json and body.startswith("```") and body.endswith("```"):
        yield broken.edited(Slip.STRAY_TEXT, 0, end, body[3:-3].removeprefix("json"))


def _other_syntax(broken: BrokenCall) -> Iterator[Rewrite]:
    """`{"name": "f", "args": {…}}`, or JSON between the markers of tags: `<tool_call>f{"s": "x"}</tool_call>`."""
    is_whole = broken.fault in (Fault.LEFT_OVER, Fault.MISFIT)
    if "{" in broken.text and not (is_whole or broken.style.quote_token):
        for reader in broken.style.json_readers():
            yield Rewrite((Slip.OTHER_SYNTAX,), broken.text, reader)


def _name_key(broken: BrokenCall) -> Iterator[Rewrite]:
    """`{"function": "run_shell", "arguments": {…}}`"""
    syntax = broken.style.syntax
    found = _OTHER_NAME_KEY.match(broken.text)
    if isinstance(syntax, JsonCall) and syntax.name_key and found and found[1] != syntax.name_key:
        yield broken.edited(Slip.OTHER_SYNTAX, found.start(1), found.end(1), syntax.name_key)


def _last_brace(broken: BrokenCall) -> Iterator[Rewrite]:
    """`{"name": "f", "arguments": {"s": "x"}</tool_call>`"""
    style = broken.style
    at = broken.offset
    is_at_closer = bool(style.delimiters.closers) and at == broken.body_end()
    if style.is_json and is_at_closer and broken.text[:at].rstrip(WHITESPACE).endswith("}"):
        yield broken.edited(Slip.MISSING_BRACE, at, at, "}")._replace(reader=style.json_readers()[0])


def _tags(broken: BrokenCall) -> Iterator[Rewrite]:
    syntax = broken.style.arguments
    is_about_name = broken.fault is Fault.BAD_NAME and bool(broken.subject)
    name, name_end = broken.tool() if isinstance(syntax, (Tagged, Nested)) and not is_about_name else ("", 0)
    if name and isinstance(syntax, Tagged):
        yield from _tagged(broken, syntax, name_end, broken.tools.schema(name))
    elif name and isinstance(syntax, Nested):
        yield from _nested(broken, syntax, name_end)


def _tagged(broken: BrokenCall, syntax: Tagged, name_end: int, schema: Schema) -> Iterator[Rewrite]:
    tags = broken.style.values
    assert isinstance(tags, TaggedValues)
    text = broken.text
    at = broken.offset
    value_closer = any_of(stripped_spellings(syntax.value_close))
    key_opener = re.compile(any_of(stripped_spellings(syntax.key_open)))
    follows_value = re.search(rf"(?:{value_closer})\s*\Z", text[max(at - _REACH, 0) : at]) is not None

    # `<tool_call>list_rooms</arg_value></tool_call>`
    may_be_behind = not (follows_value and key_opener.search(text, 0, at))
    yield from _surplus_closer(broken, f"(?:{value_closer}|</{_TAG})", may_be_behind=may_be_behind)

    # `<arg_key><arg_key>path`
    repeated = key_opener.match(text, at)
    if repeated and text.endswith(repeated[0], 0, at):
        yield broken.edited(Slip.REPEATED_OPENER, at, repeated.end())

    # `</arg_value>limit</arg_key>`, or `<argkey>limit</arg_key>`
    for place in dict.fromkeys((at, name_end)):
        key_start = key_without_opener(text[place:], tags.key_open, schema.declared(), tags.after_key)
        if key_start is not None and not key_opener.search(text, place, place + key_start):
            yield broken.edited(Slip.DAMAGED_KEY_OPENER, place, place + key_start, tags.key_open)

    # `<arg_key>command</arg_key>df -h</arg_value>`
    key_closers = list(re.finditer(any_of([tags.key_closer]), text[:at])) if tags.key_closer else []
    if key_closers:
        place = key_closers[-1].end()
        place += text.startswith("\n", place)
        opener = without_suffix(tags.value_opener)
        length = near_miss_length(text[place:], opener)
        if text[place : place + length].strip() != opener:
            yield broken.edited(Slip.DAMAGED_VALUE_OPENER, place, place + length, opener)


def _nested(broken: BrokenCall, syntax: Nested, name_end: int) -> Iterator[Rewrite]:
    text = broken.text
    at = broken.offset
    closer = re.escape(syntax.prefix) + f"</({_TAG})"
    yield from _surplus_closer(broken, closer, may_be_behind=False)

    # `a.md</path>`: only its closer says which element this is.
    next_tag = text.find(syntax.prefix + "<", at, broken.body_end())
    found = re.compile(closer).match(text, next_tag) if next_tag > at else None
    if found:
        # The prefix is a token of its own, and is often written all the same.
        end = at + len(syntax.prefix) if text.startswith(syntax.prefix, at) else at
        damaged = re.compile(rf"[^>\n]{{0,4}}{re.escape(found[1])}").match(text, end, next_tag)
        opener = f"{syntax.prefix}<{found[1]}"
        yield broken.edited(Slip.DAMAGED_KEY_OPENER, at, damaged.end() if damaged else end, opener)
    elif syntax.prefix in text[name_end:at] and is_stray_text(text[at : broken.body_end()]):
        yield broken.edited(Slip.STRAY_TEXT, at, broken.body_end())


def _surplus_closer(broken: BrokenCall, closer: str, *, may_be_behind: bool) -> Iterator[Rewrite]:
    """The closer at the fault, or else the one that the reader took for a part of a name."""
    found = re.compile(closer).match(broken.text, broken.offset, broken.body_end())
    if found is None and may_be_behind:
        before = broken.text[: broken.offset].rstrip(WHITESPACE)
        found = re.compile(rf"{closer}\Z").search(before, max(len(before) - _REACH, 0))
    if found:
        yield broken.edited(Slip.SURPLUS_CLOSER, found.start(), found.end())


def _quote_tokens(broken: BrokenCall) -> Iterator[Rewrite]:
    """`call:f(s='x')` where `call:f{s:<|"|>x<|"|>}` was due."""
    quote = broken.style.quote_token
    name, name_end = broken.tool() if quote else ("", 0)
    if not name:
        return
    end = broken.body_end()
    body = broken.text[name_end:end].strip(WHITESPACE)
    if re.search(any_of(broken.style.delimiters.call_openers), body):  # Its closer may be that of an example.
        return
    for arguments in loose_readings(body, quote, broken.tools.schema(name), broken.limits.depth):
        rewrite = broken.edited(Slip.OTHER_SYNTAX, name_end, end, arguments)
        yield rewrite._replace(reader=broken.style.json_readers()[0])


def inner_quotes(broken: BrokenCall) -> tuple[Rewrite, int] | None:
    """Strings that hold quote tokens or a call's markers. The text is the rest of the output; so much is the call."""
    name, name_end = broken.tool()
    if not name or MASK in broken.text:
        return None
    quote = broken.style.quote_token
    found = with_inner_quotes(broken.text, name_end, quote, broken.style.delimiters, broken.tools.schema(name), MASK)
    return None if found is None else (Rewrite((Slip.UNBALANCED_VALUE,), found[0], is_masked=True), found[1])


_RULES: Final[tuple[Callable[[BrokenCall], Iterator[Rewrite]], ...]] = (
    _offered_name,
    _unquoted_key,
    _single_opener,
    _unfenced,
    _other_syntax,
    _name_key,
    _last_brace,
    _tags,
    _quote_tokens,
)
