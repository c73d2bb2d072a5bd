"""The end of a call that has been read: whether all of it has been, and whether it is what the model meant."""

import re
from typing import Final

from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.output.calls import CallBuilder
from unbraid.engine.scanning.markers import MarkerSet, RunEnd
from unbraid.engine.scanning.marks import END, OTHER, Mark
from unbraid.engine.scanning.scanner import NEVER, Broken, Cut, Steps
from unbraid.engine.slips import GUESSES, Fault, Slip
from unbraid.engine.syntax.delimiters import BOUNDARY, CLOSE, Delimiters
from unbraid.tools.guessing import NAMESPACE, has_required_keys, unwrapped
from unbraid.tools.json_text import members_of

_NAME_END: Final = RunEnd(r"\w.\-")
_SURPLUS: Final = WHITESPACE + "}])"
_PUNCTUATION_END: Final = RunEnd(WHITESPACE + r"}\]),;")
_LONGEST_PUNCTUATION: Final = 1024
_MEMBER: Final = re.compile(r'[\s,{]*"[^"\n]*"\s*:')
_ENDS_LIKE_A_CALL: Final = re.compile(r"""["']\s*[})]|[})][\s\]]*\Z""")
_STRING_AND_CALL_END: Final = re.compile(r"""["'](?:\s*\}|\)\s*\])[\s}\]]*\Z""")
_UNESCAPED_QUOTE: Final = re.compile(r'\\.|(")', re.DOTALL)
_FILE_LIKE: Final = re.compile(r"""\\[n"]|['`<]""")
_LAST_CHARACTERS: Final = 256


def end_call(call: CallBuilder, delimiters: Delimiters) -> Steps[None]:
    tools = call.offer
    if call.may_be_wrapped() and tools.is_known and not tools.accepts(call.name, call.arguments()):
        inside = unwrapped(call.arguments(), call.schema())
        if inside is not None and tools.accepts(call.name, inside):
            yield from delimiters.wait_past_closers(call.scan)
            call.repairs.note(Slip.WRAPPED_ARGUMENTS)
            call.replace(call.name, inside)
    is_guess = call.repairs.notes and not GUESSES.isdisjoint(call.repairs.notes)
    if is_guess and not tools.accepts(call.name, call.arguments()):
        raise Broken(Fault.MISFIT)
    call.end()


def check_nothing_follows(call: CallBuilder, delimiters: Delimiters) -> Steps[None]:
    """After JSON or Python. A brace too early or a quote with no backslash ends a call before the model does:

    {"table": "users"}, "where": "id = 7"}
    {"code": "d = {\\"k\\": \\"v"}; go()"}
    """
    scan = call.scan
    start = scan.offset
    call.hold_if_in_prompt()
    rest = ""
    try:
        rest, mark = yield from scan.field(_PUNCTUATION_END, _LONGEST_PUNCTUATION)
        mark = yield from scan.expect(delimiters.call_end)
    except (Cut, Broken):  # The call itself is whole, and within the limit.
        mark = END
    if mark is OTHER:
        # The rest of a string has no raw newline. Where no closer will come, prose does not wait beyond its first line.
        is_closed = bool(delimiters.closers) and not call.bare
        more, _ = yield from scan.field(delimiters.call_end if is_closed else delimiters.call_or_line_end, NEVER)
        rest += more
    scan.rewind(start)
    if mark is OTHER and _is_rest_of_call(rest.lstrip(_SURPLUS)):
        raise Broken(Fault.LEFT_OVER)


def _is_rest_of_call(text: str) -> bool:
    if _MEMBER.match(text) or _STRING_AND_CALL_END.search(text):
        return True
    has_odd_quotes = "".join(_UNESCAPED_QUOTE.findall(text)).count('"') % 2 == 1
    closes_more = text.count("}") > text.count("{") or text.count(")") > text.count("(")
    return (has_odd_quotes or closes_more) and _ENDS_LIKE_A_CALL.search(text) is not None


def end_at(call: CallBuilder, delimiters: Delimiters, mark: Mark, has_arguments: bool) -> Steps[bool]:
    """End a call whose arguments have no end of their own, at the mark that `expect` found after them."""
    scan = call.scan
    if mark is OTHER:
        raise Broken(Fault.BAD_SYNTAX, "expected an argument or the call's closing tag")
    if mark is not CLOSE:
        scan.back()
        if delimiters.closers:
            yield from check_unclosed(call, delimiters, has_arguments)
            call.repairs.note(Slip.MISSING_CLOSER)
    end = scan.offset
    try:
        if has_arguments:
            yield from _check_raw_values(call, delimiters)
        call.note_closer(mark is CLOSE)
        yield from end_call(call, delimiters)
    except Broken as error:
        if error.kind == "malformed":
            scan.rewind(end)
            closer = delimiters.last_closer.search(scan.since(max(end - _LAST_CHARACTERS, call.start)))
            scan.rewind(end - len(closer[0]) if closer and mark is CLOSE else end)
        raise
    if mark is not CLOSE and delimiters.closers:
        call.spans.closer_is_due()
    return False


def _check_raw_values(call: CallBuilder, delimiters: Delimiters) -> Steps[None]:
    """A value that holds a part of an example may swallow the next argument, or end the call before the model does."""
    arguments = call.arguments()
    lacks_keys = not has_required_keys(arguments, call.schema()) and unwrapped(arguments, call.schema()) is None
    if lacks_keys and call.has_tag_in_value:
        raise Broken(Fault.MISFIT)
    may_be_file = any(_FILE_LIKE.search(value) for _, value in members_of(arguments)[-1:])
    if not (lacks_keys or may_be_file) or call.tentative is not None or not call.may_look_for_leftovers():
        return
    scan = call.scan
    end = scan.offset
    call.hold_if_in_prompt()
    is_left_over = False
    try:
        following = yield from delimiters.past_closers(scan)
        if lacks_keys or following is OTHER:
            scan.rewind(end)
            is_left_over = yield from _finds_end_without_start(call, delimiters)
    except (Cut, Broken):  # The call itself is whole, and within the limit.
        call.note_no_leftovers()
    scan.rewind(end)
    if is_left_over:
        raise Broken(Fault.LEFT_OVER)


def _finds_end_without_start(call: CallBuilder, delimiters: Delimiters) -> Steps[bool]:
    """Whether a value and a call end further on that never began: `…</arg_value></tool_call>`."""
    scan = call.scan
    depth = 0
    while True:
        text, mark = yield from scan.field(delimiters.call_tags, NEVER)
        if mark is END:
            call.note_no_leftovers()
            return False
        scan.take()
        if mark is CLOSE and not depth and text.rstrip(WHITESPACE).endswith(delimiters.value_ends):
            return True
        depth = max(depth - 1, 0) if mark is CLOSE else depth + 1


def check_unclosed(call: CallBuilder, delimiters: Delimiters, has_arguments: bool) -> Steps[None]:
    """Nothing shows that the model has finished this call."""
    if call.unwrapped:
        raise Broken(Fault.UNFINISHED_CALL, "the call has neither its wrapper nor its closing tag")
    if not has_arguments and delimiters.closers:
        if not call.offer.has(call.name):
            raise Broken(Fault.UNFINISHED_CALL, "the call has only a name")
        if (yield from _is_false_start(call, delimiters.next_call)):
            raise Broken(Fault.UNFINISHED_CALL, "the call was begun again")
    arguments = call.arguments()
    if not has_required_keys(unwrapped(arguments, call.schema()) or arguments, call.schema()):
        raise Broken(Fault.MISFIT if call.has_tag_in_value else Fault.UNFINISHED_CALL)


def _is_false_start(call: CallBuilder, next_call: MarkerSet) -> Steps[bool]:
    scan = call.scan
    start = scan.offset
    name = ""
    if (yield from scan.expect(next_call)) is BOUNDARY:
        yield from scan.skip_whitespace()
        name, _ = yield from scan.field(_NAME_END, len(NAMESPACE + call.name) + 1)
    scan.rewind(start)
    return name.removeprefix(NAMESPACE) == call.name
