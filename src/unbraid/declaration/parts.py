"""The parts of which a format is declared."""

import re
from typing import Literal

from msgspec import Struct
from msgspec.structs import force_setattr

from unbraid.declaration.markers import Marker, may_be_absent, spellings, stripped_spellings, without_suffix, written

_LONGEST_MARKER = 128


class Part(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    def __post_init__(self) -> None:
        self._require()

    def _require(self, *fields: str) -> None:
        """Check that these fields are not blank, and that no marker is too long for its beginnings to be held."""
        for field in self.__struct_fields__:
            value = getattr(self, field)
            if isinstance(value, list):  # so that a declaration can always be hashed
                value = tuple(value)
                force_setattr(self, field, value)
            options = spellings(value) if isinstance(value, (str, tuple)) and field != "models" else ()
            if any(isinstance(option, str) and len(option) > _LONGEST_MARKER for option in options):
                raise ValueError(f"`{field}` is longer than {_LONGEST_MARKER} characters")
        for field in fields:
            options = spellings(getattr(self, field))
            if not options or not all(without_suffix(option).strip() for option in options):
                raise ValueError(f"`{field}` needs a marker that is more than whitespace")


class Tags(Part, frozen=True):
    """A pair of markers around something."""

    open: Marker
    close: Marker

    def __post_init__(self) -> None:
        self._require("open", "close")


class Answer(Tags, frozen=True):
    """A wrapper around the answer. An answer without it is read all the same.

    If the first spelling of both markers is blank, the wrapper is read but never written. It may have no closer.
    """

    always: bool = False
    """It is written even when the answer is empty."""
    holds_calls: bool = False
    """Calls are written inside it, not after it."""

    def __post_init__(self) -> None:
        self._require()
        if not stripped_spellings(self.open):
            self._require("open")


class Section(Tags, frozen=True):
    """A wrapper around calls that have markers of their own."""

    each: bool = False
    """Every call is written in a section of its own."""
    optional: bool = False
    """A call counts even when the model leaves the opener out."""


# Argument syntaxes


class Json(Part, frozen=True, tag="json"):
    """A JSON object."""


class TypeFlag(Tags, frozen=True):
    """A word between an argument's name and its value that gives the value's type. It replaces `value_open`."""

    string: str = "string"
    """The word for raw text."""
    other: str | None = None
    """The word for any JSON value. `None`: the value's JSON type is named."""
    rendered: bool = True
    """False where only a dialect writes the flag."""


class Tagged(Part, frozen=True, tag="tagged"):
    """`key_open` NAME `value_open` VALUE `value_close`, for each argument.

    Values are raw text, typed by `flag` or else by the tool's schema. The whitespace in which `value_open` ends, and
    that with which `value_close` begins, is markup. Any more is the value's.
    """

    key_open: Marker
    value_open: Marker
    value_close: Marker
    separator: str = ""
    """Whitespace written between arguments."""
    flag: TypeFlag | None = None
    whole_lines: bool = False
    """In a value that begins on a line of its own, a closing tag counts only at the start of a line."""
    xml_escapes: bool = False
    """Values use CDATA sections and character entities."""
    or_json: bool = False
    """A JSON object may stand in place of the tags."""

    def __post_init__(self) -> None:
        self._require("key_open", "value_open", "value_close")


class Nested(Part, frozen=True, tag="nested"):
    """Elements named after their keys, with child elements for objects and lists. `prefix` precedes every tag."""

    prefix: str
    item: str = "item"
    """The element for a list's entry."""


class Quoted(Part, frozen=True, tag="quoted"):
    """An object with bare keys, whose strings are raw text between two `quote` tokens."""

    quote: str

    def __post_init__(self) -> None:
        self._require("quote")


Arguments = Json | Tagged | Nested | Quoted


# Call syntaxes


class JsonCall(Part, frozen=True, tag="json"):
    """A JSON object that holds the name and the arguments. A list of such objects is always read too.

    With no `open` and no section around it, the call is bare: it counts only if it has a call's shape.
    """

    open: Marker = ""
    close: Marker = ""
    separator: str | None = None
    """What is written between calls that share one opener. `None`: each call has its own."""
    brackets: Tags | None = None
    """How the list's brackets are written. `None`: without any."""
    name_key: str | None = "name"
    """`None`: the name is the object's only key, and the arguments are its value."""
    arguments_key: Marker = ("arguments", "parameters")
    id_key: str | None = None
    """The member in which the model numbers its calls."""
    compact: bool = False
    """Written without spaces."""
    literals: Literal["json", "python"] = "json"
    """`python`: a dict as Python prints it, `{'name': 'f', 'arguments': {'on': True}}`."""

    def __post_init__(self) -> None:
        self._require("arguments_key")


class PythonCall(Part, frozen=True, tag="python"):
    """Python calls with literal keyword arguments. They share one opener, and are bare without one."""

    open: Marker = ""
    close: Marker = ""
    separator: str = ", "
    brackets: Tags | None = Tags("[", "]")
    literals: Literal["python", "json"] = "python"
    """How values are written. Both spellings are read."""
    loose_quotes: bool = False
    """The model may leave quotes unescaped, so a quote ends a string only where the call can go on."""

    def __post_init__(self) -> None:
        self._require()
        if self.brackets is None and may_be_absent(self.open):
            raise ValueError("Python calls need `open` or `brackets`, or nothing tells them from prose")


class Label(Part, frozen=True):
    """Something that follows the name, after `open` and before `name_end`."""

    open: str
    kind: Literal["id", "position", "counter"]
    """`id`: the call's id, which may be absent and is not rendered. `position`: counts from 1 and is dropped.
    `counter`: counts from 0, and `name_prefix`, name and counter together are the call's id."""

    def __post_init__(self) -> None:
        self._require("open")


class NamedCall(Part, frozen=True, tag="named"):
    """`open` NAME `name_end` ARGUMENTS `close`. If one spelling of `name_end` is blank, the marker may be absent."""

    open: Marker
    name_end: Marker
    arguments: Arguments
    close: Marker = ""
    name_prefix: str = ""
    """Written before the name, and not part of it."""
    label: Label | None = None
    self_closing: Marker = ()
    """Stands for `name_end` and `close` together in a call without arguments."""
    escaped_names: bool = False
    """Names of tools and arguments write `&` and `"` as entities."""

    def __post_init__(self) -> None:
        self._require("open")


class BodyCall(Part, frozen=True, tag="body"):
    """In a format of messages: the header names the tool, and the body is the arguments."""

    arguments: Arguments


CallSyntax = JsonCall | PythonCall | NamedCall | BodyCall


class Messages(Part, frozen=True, kw_only=True):
    """An output made of messages, `start` HEADER BODY `end`, where the header says what the body is.

    The prompt writes the first `start`. Headers are given whole, up to and including their `body` marker, and are
    recognised by their recipient, their channel or that marker, in whatever order the model writes the fields.
    """

    start: str
    end: Marker
    body: Marker
    """The markers that end a header."""
    reasoning: Marker
    content: Marker
    call: Marker
    """The header of a call, with `{name}` for the tool's name."""
    hidden: Marker = ()
    """Headers of messages that are not for the user. They go only in a problem."""
    preamble: str = ""
    """The header of text that comes before calls, where it is not `content`."""
    call_end: str = ""
    """What ends a call that another message follows, where it is not `end`."""
    channel: str = ""
    """What introduces a header's channel."""
    recipient: str = ""
    """What introduces a header's recipient."""
    bare_headers: bool = False
    """A header with a recipient may begin a message with no `end` or `start` before it."""

    def __post_init__(self) -> None:
        self._require("start", "end", "body", "reasoning", "content", "call")
        for field in ("reasoning", "content", "call", "hidden"):
            if not all(header.endswith(spellings(self.body)) for header in spellings(getattr(self, field))):
                raise ValueError(f"each header in `{field}` must end with a `body` marker")

    @property
    def role(self) -> str:
        """The model's own name in `start`: the `assistant` of `<|start|>assistant`, or nothing."""
        return re.split("[<>|]", self.start)[-1].strip()

    @property
    def names_tools(self) -> bool:
        """Whether each call is a message of its own. Otherwise one message holds them all."""
        return "{name}" in written(self.call)
