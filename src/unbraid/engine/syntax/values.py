"""Read one value, in any syntax of literals, from where the scanner stands."""

from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.output.repairs import Repairs
from unbraid.engine.scanning.scanner import Scanner, Steps
from unbraid.engine.syntax.containers import ContainerReader
from unbraid.engine.syntax.fast_containers import FastContainerReader
from unbraid.engine.syntax.literals import Literals


def read_value(literals: Literals, scan: Scanner, out: list[str], repairs: Repairs, depth: int) -> Steps[None]:
    if scan.is_fast:
        return FastContainerReader(literals, scan, out, repairs, depth).read()
    return ContainerReader(literals, scan, out, repairs, depth).read()


def read_object(literals: Literals, scan: Scanner, call: CallBuilder) -> Steps[None]:
    """Read a call's arguments, whose opening brace has just been consumed. The closing brace is not written."""
    scan.back()
    if scan.is_fast:
        yield from FastContainerReader(literals, scan, call.out, call.repairs, call.limits.depth).read_from_brace()
    else:
        yield from read_value(literals, scan, call.out, call.repairs, call.limits.depth)
    call.out.pop()
