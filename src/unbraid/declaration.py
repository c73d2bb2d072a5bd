"""The vocabulary in which a format is declared. Everything here is frozen data made of literal markers.

A marker is a string, or a tuple of spellings of which the first is the one written. Whitespace in a marker is layout:
it is written as declared, and on reading it may be longer or absent. `{suffix}` stands for a checkpoint's optional
`:word`, and is written as nothing.
"""

import os
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from msgspec.structs import force_setattr

if TYPE_CHECKING:
    from unbraid.message import Message

Marker = str | tuple[str, ...]
_LONGEST_MARKER = 128


def spellings(marker: Marker) -> tuple[str, ...]:
    """Every way in which a marker may be spelled."""
    return (marker,) if isinstance(marker, str) else marker


def may_be_absent(marker: Marker) -> bool:
    """Whether a marker has no spelling, or a blank one."""
    return not all(option.strip() for option in spellings(marker) or ("",))


def written(marker: Marker) -> str:
    """A marker as it is rendered."""
    return (marker if isinstance(marker, str) else marker[0] if marker else "").replace("{suffix}", "")


class _Part(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    def __post_init__(self) -> None:
        self._require()

    def _require(self, *fields: str) -> None:
        """Check that these fields are not blank, and that no marker is too long for its beginnings to be held."""
        for field in self.__struct_fields__:
            if isinstance(value := getattr(self, field), list):  # so that a declaration can always be hashed
                force_setattr(self, field, value := tuple(value))
            options = spellings(value) if isinstance(value, (str, tuple)) and field != "models" else ()
            if any(isinstance(option, str) and len(option) > _LONGEST_MARKER for option in options):
                raise ValueError(f"`{field}` is longer than {_LONGEST_MARKER} characters")
        for field in fields:
            options = spellings(getattr(self, field))
            if not options or not all(option.replace("{suffix}", "").strip() for option in options):
                raise ValueError(f"`{field}` needs a marker that is more than whitespace")


class Tags(_Part, frozen=True):
    """A pair of markers around something."""

    open: Marker
    close: Marker

    def __post_init__(self) -> None:
        self._require("open", "close")


class Answer(Tags, frozen=True):
    """A wrapper around the answer. An answer without it is read all the same."""

    always: bool = False
    """It is written even when the answer is empty."""
    holds_calls: bool = False
    """Calls are written inside it, not after it."""


class Section(Tags, frozen=True):
    """A wrapper around calls that have markers of their own."""

    each: bool = False
    """Every call is written in a section of its own."""
    optional: bool = False
    """A call counts even when the model leaves the opener out."""


# Argument syntaxes


class Json(_Part, frozen=True, tag="json"):
    """A JSON object."""


class TypeFlag(Tags, frozen=True):
    """A word between an argument's name and its value that gives the value's type. It replaces `value_open`."""

    string: str = "string"
    """The word for raw text."""
    other: str | None = None
    """The word for any JSON value. `None`: the value's JSON type is named."""
    rendered: bool = True
    """False where only a dialect writes the flag."""


class Tagged(_Part, frozen=True, tag="tagged"):
    """`key_open` NAME `value_open` VALUE `value_close`, for each argument.

    Values are raw text, typed by `flag` or else by the tool's schema. If `value_close` starts with a newline, each tag
    has its own line: one newline on each side of a value is markup, and an opening tag that starts a line ends a value.
    """

    key_open: Marker
    value_open: Marker
    value_close: Marker
    separator: str = ""
    """Whitespace written between arguments."""
    flag: TypeFlag | None = None
    whole_lines: bool = False
    """A closing tag counts only at the start of a line."""
    xml_escapes: bool = False
    """Values use CDATA sections and character entities."""
    or_json: bool = False
    """A JSON object may stand in place of the tags."""

    def __post_init__(self) -> None:
        self._require("key_open", "value_open", "value_close")


class Nested(_Part, frozen=True, tag="nested"):
    """Elements named after their keys, with child elements for objects and lists. `prefix` precedes every tag."""

    prefix: str
    item: str = "item"
    """The element for a list's entry."""


class Quoted(_Part, frozen=True, tag="quoted"):
    """An object with bare keys, whose strings are raw text between two `quote` tokens."""

    quote: str

    def __post_init__(self) -> None:
        self._require("quote")


Arguments = Json | Tagged | Nested | Quoted


# Call syntaxes


class JsonCall(_Part, frozen=True, tag="json"):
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

    def __post_init__(self) -> None:
        self._require("arguments_key")


class PythonCall(_Part, frozen=True, tag="python"):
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


class Label(_Part, frozen=True):
    """Something that follows the name, after `open` and before `name_end`."""

    open: str
    kind: Literal["id", "position", "counter"]
    """`id`: the call's id, which may be absent and is not rendered. `position`: counts from 1 and is dropped.
    `counter`: counts from 0, and `name_prefix`, name and counter together are the call's id."""

    def __post_init__(self) -> None:
        self._require("open")


class NamedCall(_Part, frozen=True, tag="named"):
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


class BodyCall(_Part, frozen=True, tag="body"):
    """In a format of messages: the header names the tool, and the body is the arguments."""

    arguments: Arguments


CallSyntax = JsonCall | PythonCall | NamedCall | BodyCall


class Messages(_Part, frozen=True, kw_only=True):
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


class Format(_Part, frozen=True, kw_only=True, dict=True):
    """How one family of models writes reasoning, answers and calls."""

    name: str
    aliases: tuple[str, ...] = ()
    models: str = ""
    """The models that write it, for people to read."""
    verified: tuple[Literal["fixtures", "template", "recordings"], ...] = ()
    """What it was checked against, besides model-labelled cases."""
    draft: bool = False
    """Derived from a chat template, and not yet reviewed by anyone."""

    calls: tuple[CallSyntax, ...]
    """The ways of writing a call. All are read; the first is written."""
    section: Section | None = None
    before_calls: str = ""
    """Whitespace written between the answer and the first call."""
    between_calls: str = ""
    """Whitespace written between calls, or between their sections."""
    keeps_space: bool = False
    """Whitespace between the answer and a call is part of the answer."""
    fenced_calls: bool = False
    """Bare calls in a code fence that ends the output are real, even after other text."""
    ids: Literal["random", "nine_alphanumerics"] = "random"

    reasoning: tuple[Tags, ...] = ()
    """The marker pairs around reasoning. All are read; the first is written."""
    reasons_once: bool = False
    """After the first reasoning has closed, an opener is text."""
    calls_in_reasoning: bool = False
    """Calls inside reasoning are real, and the reasoning goes on after them."""
    answer: Answer | None = None
    messages: Messages | None = None

    stop: tuple[str, ...] = ()
    """Tokens that end a turn. They are markup at the end of an output, and text elsewhere."""
    turn: tuple[str, ...] = ()
    """What opens the model's turn in a prompt, where that is not a `<|special|>` token."""

    def __post_init__(self) -> None:
        if not self.name.strip():
            raise ValueError("`name` is empty")
        self._require(*(field for field in ("stop", "turn") if getattr(self, field)))
        if not self.calls:
            raise ValueError("`calls` needs at least one way of writing a call")
        if self.messages is None and any(isinstance(call, BodyCall) for call in self.calls):
            raise ValueError("a call of type `body` in `calls` needs `messages`")
        if self.messages is not None and (self.reasoning or self.answer or len(self.calls) > 1):
            raise ValueError("with `messages`, there is one entry in `calls`, and no `reasoning` or `answer`")
        for field in ("before_calls", "between_calls"):
            if getattr(self, field).strip():
                raise ValueError(f"`{field}` may hold only whitespace")

    def render(self, message: "Message") -> str:
        """The text that a model would write for this message, without a stop token."""
        from unbraid.rendering import render

        return render(self, message)

    def to_json(self) -> str:
        """The text of a format file."""
        from unbraid.format_file import encode

        return encode(self)

    @staticmethod
    def from_json(text: str | bytes) -> "Format":
        """Read the text of a format file. A `ValueError` names the field at fault."""
        from unbraid.format_file import decode

        return decode(text)

    def save(self, path: "str | os.PathLike[str]") -> None:
        """Write a format file."""
        with open(path, "w", encoding="utf-8") as file:
            file.write(self.to_json())

    @staticmethod
    def load(path: "str | os.PathLike[str]") -> "Format":
        """Read a format file. A `ValueError` names the file and the field at fault."""
        with open(path, "rb") as file:
            data = file.read()
        try:
            return Format.from_json(data)
        except ValueError as error:
            raise ValueError(f"{os.fspath(path)}: {error}") from None
