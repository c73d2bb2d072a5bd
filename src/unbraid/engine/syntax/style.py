"""One way of writing a call, ready to be read, and the JSON into which a model may slip between the same markers."""

from typing import Final

from msgspec.structs import replace

from unbraid.declaration import BodyCall, CallSyntax, Format, Json, JsonCall, NamedCall, PythonCall, Quoted
from unbraid.declaration.markers import WHITESPACE, Marker, spellings
from unbraid.engine.syntax.delimiters import Delimiters, Reader
from unbraid.engine.syntax.json import JSON, JsonCallReader
from unbraid.engine.syntax.named import NamedCallReader, arguments_reader
from unbraid.engine.syntax.nested import NestedArguments
from unbraid.engine.syntax.python import PYTHON, PythonCallReader
from unbraid.engine.syntax.raw_end import RawValues
from unbraid.engine.syntax.tagged import TaggedArguments

_OTHER_ARGUMENT_KEYS: Final = ("args", "input")


class CallStyle:
    def __init__(self, format: Format, syntax: CallSyntax) -> None:
        self.format = format
        self.syntax = syntax
        self.is_json = isinstance(syntax, JsonCall)
        self.delimiters = Delimiters(format, syntax)
        self.reader = _reader(syntax, self.delimiters)
        self.arguments = syntax.arguments if isinstance(syntax, (NamedCall, BodyCall)) else None
        self.quote_token = self.arguments.quote.strip(WHITESPACE) if isinstance(self.arguments, Quoted) else ""
        inner = self.reader.arguments if isinstance(self.reader, NamedCallReader) else self.reader
        self.values: RawValues | None = inner.values if isinstance(inner, (TaggedArguments, NestedArguments)) else None
        self._json_readers: list[Reader] | None = None

    def json_readers(self) -> list[Reader]:
        """The first reads the call with its arguments in JSON, or under another key. A second reads a JSON call."""
        if self._json_readers is None:
            self._json_readers = [_reader(syntax, self.delimiters) for syntax in self._json_syntaxes()]
        return self._json_readers

    def _json_syntaxes(self) -> list[CallSyntax]:
        syntax = self.syntax
        if isinstance(syntax, JsonCall):
            return [replace(syntax, arguments_key=spellings(syntax.arguments_key) + _OTHER_ARGUMENT_KEYS)]
        if isinstance(syntax, PythonCall) or isinstance(syntax.arguments, Json):
            return []
        if isinstance(syntax, BodyCall):
            return [replace(syntax, arguments=Json())]
        return [replace(syntax, arguments=Json()), json_call()]


def json_call(close: Marker = "") -> JsonCall:
    """A call in JSON, as models write it where their format has none."""
    return JsonCall(close=close, arguments_key=("arguments", "parameters", *_OTHER_ARGUMENT_KEYS))


def _reader(syntax: CallSyntax, delimiters: Delimiters) -> Reader:
    if isinstance(syntax, JsonCall):
        return JsonCallReader(syntax, delimiters, PYTHON if syntax.literals == "python" else JSON)
    if isinstance(syntax, PythonCall):
        return PythonCallReader(syntax, delimiters)
    if isinstance(syntax, BodyCall):
        return arguments_reader(syntax.arguments, delimiters)
    return NamedCallReader(syntax, delimiters)
