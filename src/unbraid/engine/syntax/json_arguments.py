"""A call's arguments in JSON: an object, an object encoded in a string, null or nothing."""

from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.scanning.marks import OTHER
from unbraid.engine.scanning.scanner import NO_CHAR, Broken, Scanner, Steps
from unbraid.engine.slips import Fault, Slip
from unbraid.engine.syntax.call_end import check_nothing_follows, check_unclosed, end_call
from unbraid.engine.syntax.delimiters import CLOSE, Delimiters, Reader
from unbraid.engine.syntax.json_strings import JSON_STRING, decode
from unbraid.engine.syntax.json_values import JSON, read_json_word
from unbraid.engine.syntax.literals import unexpected
from unbraid.engine.syntax.values import read_object


class JsonArguments(Reader):
    """A JSON object after a name. The call is whole where the object ends."""

    def __init__(self, delimiters: Delimiters) -> None:
        self._delimiters = delimiters

    def read(self, call: CallBuilder) -> Steps[bool]:
        scan = call.scan
        mark = yield from scan.expect(self._delimiters.call_end)
        if mark is OTHER:
            first = yield from scan.char()
            yield from read_arguments(call, first)
            yield from check_nothing_follows(call, self._delimiters)
        else:
            scan.back()
            call.out.append("{")
            if mark is not CLOSE:
                yield from check_unclosed(call, self._delimiters, has_arguments=False)
        yield from end_call(call, self._delimiters)
        return True


def read_arguments(call: CallBuilder, first: str) -> Steps[None]:
    """Read arguments whose first character has just been consumed."""
    if first == "{":
        return read_object(JSON, call.scan, call)
    if first == '"':
        return _read_encoded(call)
    if first in ("n", "N") and not call.bare:
        return _read_null(call)
    raise unexpected(call.scan, first, "the arguments, as a JSON object")


def _read_null(call: CallBuilder) -> Steps[None]:
    yield from read_json_word(call.scan, [], call.repairs)
    call.out.append("{")


def _read_encoded(call: CallBuilder) -> Steps[None]:
    """Arguments written as a JSON string stream too: its text is decoded and fed to a second scanner."""
    inner = Scanner()
    inner.keep()
    reader = _read_decoded(inner, call)
    pieces: list[str] = []
    faults: list[Broken] = []
    while not inner.ended:
        try:
            if JSON_STRING.advance(call.scan, pieces, call.repairs):
                inner.close(cut=False)
        finally:
            try:
                inner.run(reader, decode(pieces))
            except Broken as error:  # Raised only at the string's end, which is the same place in every chunking.
                faults.append(error)
            pieces.clear()
        if not inner.ended:
            yield None
    if faults:
        raise faults[0]
    call.repairs.clear()  # Those of the two readers would be in an order that depends on the chunking.
    call.repairs.note(Slip.ENCODED_ARGUMENTS)


def _read_decoded(scan: Scanner, call: CallBuilder) -> Steps[None]:
    first = yield from scan.char()
    if first == NO_CHAR and not call.bare:
        call.out.append("{")
        return
    if first != "{":
        raise Broken(Fault.BAD_SYNTAX, "the arguments are a string that holds no JSON object")
    yield from read_object(JSON, scan, call)
    following = yield from scan.char()
    if following != NO_CHAR:
        raise Broken(Fault.BAD_SYNTAX, "the arguments are a string that holds more than a JSON object")
