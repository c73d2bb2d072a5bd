"""The end of a call that has been read: whether it is whole, and what it means if its tool does not take it."""

from typing import Final

from unbraid.engine.output.calls import CallBuilder, Doubt
from unbraid.engine.scanning.markers import MarkerSet, RunEnd
from unbraid.engine.scanning.marks import OTHER, Mark
from unbraid.engine.scanning.scanner import Broken, Steps
from unbraid.engine.syntax.delimiters import BOUNDARY, CLOSE, MISSING_CLOSER, Delimiters
from unbraid.tools.guessing import NAMESPACE, has_required_keys, keys_fit, unwrapped

_NAME_END: Final = RunEnd(r"\w.\-")


class BrokenToItsCloser(Broken):
    """The fault has shown only after the call's closer, which has been consumed."""


def end_call(call: CallBuilder, delimiters: Delimiters) -> Steps[None]:
    if call.doubt is not None:
        yield from _settle_doubt(call, call.doubt, delimiters)
    if call.may_be_wrapped():
        inside = unwrapped(call.arguments(), call.schema())
        if inside is not None and keys_fit(call.name, inside, call.offer):
            yield from delimiters.wait_past_closers(call.scan)
            call.repairs.note("the arguments were wrapped in one more")
            call.replace(call.name, inside)
    call.end()


def end_at(call: CallBuilder, delimiters: Delimiters, mark: Mark, has_arguments: bool) -> Steps[bool]:
    """End a call whose arguments have no end of their own, at the mark that `expect` found after them."""
    if mark is OTHER:
        raise Broken("expected an argument or the call's closing tag")
    if mark is not CLOSE:
        call.scan.back()
        if delimiters.closers:
            yield from check_unclosed(call, delimiters, has_arguments)
            call.repairs.note(MISSING_CLOSER)
    try:
        yield from end_call(call, delimiters)
    except Broken as fault:
        if mark is CLOSE and fault.kind == "malformed":
            raise BrokenToItsCloser(fault.message) from None
        raise
    if mark is not CLOSE and delimiters.closers:
        call.spans.closer_is_due()
    return False


def check_unclosed(call: CallBuilder, delimiters: Delimiters, has_arguments: bool) -> Steps[None]:
    """Nothing shows that the model has finished this call."""
    if call.unwrapped:
        raise Broken("the call has neither its wrapper nor its closing tag")
    call.require_keys()
    if has_arguments or not delimiters.closers:
        return
    if not call.offer.has(call.name):
        raise Broken("the call has only a name")
    if (yield from _is_false_start(call, delimiters.next_call)):
        raise Broken("the call was begun again")


def _is_false_start(call: CallBuilder, next_call: MarkerSet) -> Steps[bool]:
    scan = call.scan
    start = scan.offset
    name = ""
    if (yield from scan.expect(next_call)) is BOUNDARY:
        yield from scan.skip_whitespace()
        name, _ = yield from scan.field(_NAME_END, len(NAMESPACE + call.name) + 1)
    scan.rewind(start)
    return name.removeprefix(NAMESPACE) == call.name


def _settle_doubt(call: CallBuilder, doubt: Doubt, delimiters: Delimiters) -> Steps[None]:
    arguments = call.arguments()
    if not doubt.mistake:
        if not has_required_keys(unwrapped(arguments, call.schema()) or arguments, call.schema()):
            raise Broken("the call is damaged or unfinished, and lacks a required argument")
        return
    fitting = [name for name in doubt.names or [call.name] if keys_fit(name, arguments, call.offer)]
    if len(fitting) == 1:
        yield from delimiters.wait_past_closers(call.scan)
        call.repairs.note(doubt.mistake)
        call.replace(fitting[0], arguments)
    elif doubt.written_name:
        call.replace(doubt.written_name, arguments)
    else:
        raise Broken(f"{doubt.mistake}, and the arguments do not show what was meant")
