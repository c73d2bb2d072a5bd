"""A whole format, and the file in which users store one."""

import json
import os
from typing import Any, Literal

import msgspec

from unbraid.declaration.parts import Answer, BodyCall, CallSyntax, Messages, Part, Section, Tags
from unbraid.declaration.writing import render
from unbraid.message import Message

_FILE_VERSION = 1


class Format(Part, frozen=True, kw_only=True, dict=True):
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
    json_without_opener: bool | None = None
    """A JSON call with no opener is real if it is the whole answer, or if a closer follows it. `None`: where calls open
    with `<tool_call>`, after which so many models have learned JSON that they write it there in any format."""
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

    def render(self, message: Message) -> str:
        """The text that a model would write for this message, without a stop token."""
        return render(self, message)

    def to_json(self) -> str:
        """The text of a format file."""
        fields = {"version": _FILE_VERSION, **msgspec.to_builtins(self)}
        return json.dumps(fields, ensure_ascii=False, indent=2) + "\n"

    @staticmethod
    def from_json(text: str | bytes) -> "Format":
        """Read the text of a format file. A `ValueError` names the field at fault."""
        try:
            return msgspec.convert(_fields_in(text), Format)
        except msgspec.ValidationError as error:
            raise ValueError(str(error)) from None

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


def _fields_in(file: str | bytes) -> dict[str, Any]:
    try:
        # Given bytes, the standard decoder recognises UTF-16 and byte order marks.
        fields = json.loads(file.removeprefix("\ufeff") if isinstance(file, str) else file)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"a format file must be JSON: {error}") from None
    if not isinstance(fields, dict):
        raise ValueError("a format file must hold one JSON object")
    if "version" not in fields:
        raise ValueError(f"the field `version` is missing; this release reads version {_FILE_VERSION}")
    version = fields.pop("version")
    if type(version) is not int or version != _FILE_VERSION:
        raise ValueError(f"`version` is {version!r}, but this release reads version {_FILE_VERSION}")
    return fields
