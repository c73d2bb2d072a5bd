"""A call's arguments in JSON: an object, an object encoded in a string, null or nothing."""

from unbraid.engine.builder import CallBuilder
from unbraid.engine.scanner import END, OTHER, Broken, Scanner, Steps
from unbraid.engine.stops import Stops
from unbraid.syntax.frame import BOUNDARY, CLOSE, Frame
from unbraid.syntax.json_strings import JSON_STRING, decode
from unbraid.syntax.json_values import JSON, read_json_word
from unbraid.syntax.literals import unexpected
from unbraid.syntax.values import ValueReader


def read_arguments(call: CallBuilder, char: str) -> Steps[None]:
    """Read arguments whose first character has just been consumed: an object, an object in a string, or null."""
    scan, out = call.scan, call.out
    if char == "{":
        yield from ValueReader(JSON, scan, out, call.repairs, call.limits.depth).read(char)
        out.pop()
    elif char == '"':
        yield from _read_encoded(call)
    elif char in ("n", "N") and not call.bare:
        word: list[str] = []
        yield from read_json_word(scan, word, call.repairs)
        out.append("{")
    else:
        raise unexpected(scan, char, "the arguments, as a JSON object")


def _read_encoded(call: CallBuilder) -> Steps[None]:
    """Arguments written as a JSON string stream too: its text is decoded and fed to a second scanner."""
    inner = Scanner()
    inner.keep()
    reader = _read_decoded(inner, call)
    pieces: list[str] = []
    fault: Broken | None = None
    outer = JSON_STRING.read(call.scan, pieces, call.repairs)
    while not inner.ended:
        try:
            inner.ended = next(outer, END) is END
        finally:
            try:
                inner.run(reader, decode(pieces))
            except Broken as error:  # Raised only at the string's end, which is the same place in every chunking.
                fault = error
            pieces.clear()
        if not inner.ended:
            yield None
    if fault is not None:
        raise fault
    call.repairs.clear()  # Those of the two readers would be in an order that depends on the chunking.
    call.repairs["the arguments were written as a JSON string"] = None


def _read_decoded(scan: Scanner, call: CallBuilder) -> Steps[None]:
    while (char := scan.next_char()) is None:
        yield None
    if char is END and not call.bare:
        call.out.append("{")
        return
    if char != "{":
        raise Broken("the arguments are a string that holds no JSON object")
    yield from ValueReader(JSON, scan, call.out, call.repairs, call.limits.depth).read(char)
    call.out.pop()
    while (char := scan.next_char()) is None:
        yield None
    if char is not END:
        raise Broken("the arguments are a string that holds more than a JSON object")


class JsonArguments:
    """A JSON object after a name. The call is whole where the object ends."""

    def __init__(self, frame: Frame) -> None:
        self._absent = Stops((CLOSE, frame.closers), (BOUNDARY, frame.boundaries))

    def read(self, call: CallBuilder) -> Steps[bool]:
        scan = call.scan
        while (token := scan.expect(self._absent)) is None:
            yield self._absent.undecided
        if token is OTHER:
            yield from read_arguments(call, scan.next_char() or END)
        else:
            scan.back()
            call.out.append("{")
        call.end()
        return True
