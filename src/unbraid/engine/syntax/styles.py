"""One way of writing a call, ready to be read, and the other ways into which a model may slip."""

from typing import Final

from msgspec.structs import replace

from unbraid.declaration import BodyCall, CallSyntax, Format, Json, JsonCall, NamedCall, PythonCall, Quoted
from unbraid.declaration.markers import Marker, spellings
from unbraid.engine.scanning.markers import MarkerSet
from unbraid.engine.scanning.marks import Mark
from unbraid.engine.syntax.delimiters import CLOSE, Delimiters, Reader
from unbraid.engine.syntax.value_end import RawValues

OTHER_ARGUMENT_KEYS: Final = ("args", "input")


class CallStyle:
    """One way of writing a call."""

    def __init__(self, format: Format, syntax: CallSyntax) -> None:
        self.syntax = syntax
        self.delimiters = delimiters = Delimiters(format, syntax)
        self._json_readers: list[Reader] | None = None
        self.is_json = isinstance(syntax, JsonCall)
        self.arguments = arguments = None if isinstance(syntax, (JsonCall, PythonCall)) else syntax.arguments
        self.quote_token = arguments.quote if isinstance(arguments, Quoted) else ""
        self.closer = MarkerSet((CLOSE, delimiters.closers)) if delimiters.closers else None
        self.reader = _reader(syntax, delimiters)
        values = getattr(getattr(self.reader, "arguments", self.reader), "values", None)
        self.values: RawValues | None = values

    def json_readers(self) -> list[Reader]:
        """Readers for the JSON that models write between the same markers."""
        if self._json_readers is None:
            self._json_readers = self._compile_json_readers()
        return self._json_readers

    def json_arguments_reader(self) -> Reader:
        assert isinstance(self.syntax, (NamedCall, BodyCall))
        return _reader(replace(self.syntax, arguments=Json()), self.delimiters)

    def _compile_json_readers(self) -> list[Reader]:
        syntax = self.syntax
        if isinstance(syntax, JsonCall):
            keys = spellings(syntax.arguments_key) + OTHER_ARGUMENT_KEYS
            return [_reader(replace(syntax, arguments_key=keys), self.delimiters)]
        if isinstance(syntax, PythonCall) or isinstance(syntax.arguments, (Json, Quoted)):
            return []
        if isinstance(syntax, BodyCall):
            return [self.json_arguments_reader()]
        return [self.json_arguments_reader(), _reader(json_call(), self.delimiters)]


class CallOpener(Mark):
    """Where styles share an opener, JSON is told from the other by how it begins."""

    def __init__(self, style: CallStyle, is_marker: bool, bare: bool, is_damaged: bool = False) -> None:
        super().__init__("a call's opener")
        self.style = style
        self.json_too: CallStyle | None = None
        self.is_marker = is_marker
        """False for the bracket that begins a call with no opener of its own."""
        self.bare = bare
        self.is_damaged = is_damaged

    def share_with(self, style: CallStyle) -> None:
        if self.json_too is not None or style.is_json == self.style.is_json:
            return
        if style.is_json:
            self.json_too = style
        else:
            self.json_too = self.style
            self.style = style


def json_call(close: Marker = "") -> JsonCall:
    """A call in JSON, as models write it where their format has none."""
    return JsonCall(close=close, arguments_key=("arguments", "parameters", *OTHER_ARGUMENT_KEYS))


def _reader(syntax: CallSyntax, delimiters: Delimiters) -> Reader:
    # Each syntax compiles its patterns when it is imported, and a process seldom needs more than one.
    if isinstance(syntax, JsonCall):
        from unbraid.engine.syntax.json_call import JsonCallReader

        return JsonCallReader(syntax, delimiters)
    if isinstance(syntax, PythonCall):
        from unbraid.engine.syntax.python_call import PythonCallReader

        return PythonCallReader(syntax, delimiters)
    from unbraid.engine.syntax.named import NamedCallReader, arguments_reader

    if isinstance(syntax, BodyCall):
        return arguments_reader(syntax.arguments, delimiters)
    return NamedCallReader(syntax, delimiters)
