"""Read one value, in any syntax of literals, from where the scanner stands."""

import re
from typing import Final

from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.output.repairs import Repairs
from unbraid.engine.scanning.scanner import Broken, Scanner, Steps
from unbraid.engine.slips import Fault
from unbraid.engine.syntax.containers import ContainerReader
from unbraid.engine.syntax.fast_containers import FastContainerReader
from unbraid.engine.syntax.literals import Literals

_ESCAPE_OR_QUOTE: Final = re.compile(
    r"""["']|\\(?:["'\\/]|u[0-9a-fA-F]{4})"""
    r"|(?P<rare>\\[bf])|(?P<begins_word>\\[nrt](?=\w))|\\[nrt]"
    r"|(?P<word>\\(?:\w\w|(?<=\b[A-Za-z]:\\).))|(?P<sign>\\.)"
)
_DOUBTFUL_NEIGHBOURS: Final = ({"word", "begins_word"}, {"word", "rare"}, {"sign", "rare"})


def read_value(literals: Literals, scan: Scanner, out: list[str], repairs: Repairs, depth: int) -> Steps[None]:
    if scan.is_fast:
        return FastContainerReader(literals, scan, out, repairs, depth).read()
    return ContainerReader(literals, scan, out, repairs, depth).read()


def read_object(literals: Literals, scan: Scanner, call: CallBuilder) -> Steps[None]:
    """Read a call's arguments, whose opening brace has just been consumed. The closing brace is not written."""
    scan.back()
    start = scan.offset
    if scan.is_fast:
        yield from FastContainerReader(literals, scan, call.out, call.repairs, call.limits.depth).read_from_brace()
    else:
        yield from read_value(literals, scan, call.out, call.repairs, call.limits.depth)
    call.out.pop()
    if call.repairs.has_invalid_escape:
        check_backslashes(scan.since(start))


def check_backslashes(text: str) -> None:
    r"""An invalid escape shows that the model was not escaping backslashes, which casts doubt on its neighbours.

    `C:\Users\tom` holds no tab, and `\bword\s` no backspace. But in `\d+\n`, the newline is meant.
    """
    before = ""
    for found in _ESCAPE_OR_QUOTE.finditer(text):
        kind = found.lastgroup or ""
        if {before, kind} in _DOUBTFUL_NEIGHBOURS:
            raise Broken(Fault.AMBIGUOUS_BACKSLASHES)
        before = kind
