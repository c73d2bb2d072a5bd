"""The end of a call that has been read: whether all of it has been, and whether it is what the model meant.

A call can look whole before the model has finished it: a brace comes early, a quote lacks its backslash, or a file
holds the call's closer. So a call ends only when what follows it shows that nothing of it is left over.
"""

import re
from typing import Final

from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.markers import END, OTHER, Mark, RunEnd
from unbraid.engine.output.call import CallBuilder
from unbraid.engine.scanner import Scanner, Search, Steps
from unbraid.engine.slips import GUESSES, Fault, MalformedCall, Slip, Truncated
from unbraid.engine.syntax.delimiters import BOUNDARY, CLOSE, Delimiters
from unbraid.tools.guessing import NAMESPACE, absent_keys, has_required_keys, runs_into_key, unwrapped
from unbraid.tools.json_text import members_of

_NAME_END: Final = RunEnd(r"\w.\-")
_PUNCTUATION_END: Final = RunEnd(WHITESPACE + r"}\]),;")
_BEFORE_KEY_END: Final = RunEnd(WHITESPACE + r"""{}\]),;"'""")
_AFTER_KEY_END: Final = RunEnd(""" "'""")
_KEYS_OF_CALLS: Final = ("name", "arguments", "parameters", "type", "id")
_LONGEST_PUNCTUATION: Final = 1024
_SURPLUS: Final = WHITESPACE + "}])"
_MEMBER: Final = re.compile(r'[\s,{]*"[^"\n]*"\s*:')
_STRING_AND_CALL_END: Final = re.compile(r"""["'](?:\s*\}|\)\s*\])[\s}\]]*\Z""")
_ENDS_LIKE_A_CALL: Final = re.compile(r"""["']\s*[})]|[})][\s\]]*\Z""")
_UNESCAPED_QUOTE: Final = re.compile(r'\\.|(")', re.DOTALL)
_LIKE_A_FILE: Final = re.compile(r"""\\[n"]|['`<]""")


def end_call(call: CallBuilder, delimiters: Delimiters) -> Steps[None]:
    tools = call.tools
    if tools.is_known and call.may_be_wrapped() and not tools.accepts(call.name, call.arguments()):
        inside = unwrapped(call.arguments(), call.schema())
        if inside is not None and tools.accepts(call.name, inside):  # `{"input": {"path": "a"}}`
            yield from delimiters.after_closers(call.scan)
            call.notes.add(Slip.WRAPPED_ARGUMENTS)
            call.replace(call.name, inside)
    slips = call.notes.slips
    if slips and not GUESSES.isdisjoint(slips) and not tools.accepts(call.name, call.arguments()):
        raise MalformedCall(Fault.MISFIT)
    if Slip.UNESCAPED_QUOTES in slips and any(runs_into_key(call.arguments(), call.schema(), mark) for mark in "'\""):
        raise MalformedCall(Fault.MISFIT)
    call.end()


# After JSON or Python


def check_nothing_follows(call: CallBuilder, delimiters: Delimiters) -> Steps[None]:
    """Raise at the rest of `{"table": "users"}, "where": "id = 7"}`, or of `{"code": "d = {k: "}; go()"}`."""
    scan = call.scan
    call.read_part(None)
    if scan.match(delimiters.plain_end()) or (scan.ended and not scan.unread(1)):
        return
    yield from check_no_argument_follows(call)
    call.hold_if_in_prompt()
    with scan.lookahead():
        try:
            punctuation, _ = yield from scan.until(_PUNCTUATION_END, _LONGEST_PUNCTUATION)
            if (yield from scan.peek_marker(delimiters.call_end)) is not OTHER:
                return
        except (Truncated, MalformedCall):  # The call itself is whole, and within the limit.
            return
        # The rest of a string has no raw newline. Where no closer will come, prose does not wait beyond its first line.
        has_closer = bool(delimiters.closers) and not call.is_markerless
        text, _ = yield from scan.until(delimiters.call_end if has_closer else delimiters.call_or_line_end)
    if _is_rest_of_call((punctuation + text).lstrip(_SURPLUS)):
        raise MalformedCall(Fault.LEFT_OVER)


def check_no_argument_follows(call: CallBuilder) -> Steps[None]:
    """Raise where a key that the call lacks is given after it, in any syntax: `f(table="users"), where="id = 7"`."""
    scan = call.scan
    absent = absent_keys(call.arguments(), call.schema())
    if not absent:
        return
    call.hold_if_in_prompt()
    with scan.lookahead():
        try:
            signs, _ = yield from scan.until(_BEFORE_KEY_END, _LONGEST_PUNCTUATION)
            key, _ = yield from scan.until(_NAME_END, max(map(len, absent)))
            is_next_call = "{" in signs and key in _KEYS_OF_CALLS
            if key not in absent or is_next_call:
                return
            yield from scan.until(_AFTER_KEY_END, _LONGEST_PUNCTUATION)
            is_given = (yield from scan.peek()) in (":", "=")
        except (Truncated, MalformedCall):  # The call itself is whole, and within the limit.
            return
    if is_given:
        raise MalformedCall(Fault.LEFT_OVER)


def _is_rest_of_call(text: str) -> bool:
    """`Fetching the {latest} table.` is not."""
    if _MEMBER.match(text) or _STRING_AND_CALL_END.search(text):
        return True
    has_odd_quotes = "".join(_UNESCAPED_QUOTE.findall(text)).count('"') % 2 == 1
    closes_more = text.count("}") > text.count("{") or text.count(")") > text.count("(")
    return (has_odd_quotes or closes_more) and _ENDS_LIKE_A_CALL.search(text) is not None


# After raw values


def end_at(
    call: CallBuilder, delimiters: Delimiters, mark: Mark, *, has_arguments: bool, holds_tags: bool = False
) -> Steps[Mark]:
    """End a call whose arguments have no end of their own, at the marker that has been found after them."""
    scan = call.scan
    call.read_part(None)
    if mark is OTHER:
        raise MalformedCall(Fault.BAD_SYNTAX, "expected an argument or the call's closing tag")
    start = scan.offset
    if mark is CLOSE:
        scan.take()
    elif delimiters.closers:
        yield from check_unclosed(call, delimiters, has_arguments=has_arguments, holds_tags=holds_tags)
        call.notes.add(Slip.MISSING_CLOSER)
    try:
        if has_arguments:
            yield from _check_raw_values(call, delimiters, holds_tags=holds_tags)
        yield from end_call(call, delimiters)
    except MalformedCall as error:
        if not error.is_limit:  # The closer ends the broken call, too.
            scan.seek(start)
        raise
    if mark is CLOSE:
        return CLOSE
    if delimiters.closers:
        call.spans.closer_is_due()
    return BOUNDARY


def _check_raw_values(call: CallBuilder, delimiters: Delimiters, *, holds_tags: bool) -> Steps[None]:
    """A value that holds a part of an example may swallow the next argument, or end the call before the model does."""
    scan = call.scan
    arguments = call.arguments()
    lacks_keys = not has_required_keys(arguments, call.schema()) and unwrapped(arguments, call.schema()) is None
    if lacks_keys and holds_tags:
        raise MalformedCall(Fault.MISFIT)
    # A call whose last value is a few plain words ends at once.
    if not (lacks_keys or _ends_like_a_file(arguments)):
        return
    if call.speculation is not None or not scan.may_try(Search.LEFTOVERS):
        return
    call.hold_if_in_prompt()
    with scan.lookahead():
        try:
            is_suspect = (yield from delimiters.after_closers(scan)) is OTHER or lacks_keys
            is_left_over = is_suspect and (yield from _finds_end_without_start(scan, delimiters))
        except (Truncated, MalformedCall):  # The call itself is whole, and within the limit.
            scan.rule_out(Search.LEFTOVERS, scan.offset)
            return
    if is_left_over:
        raise MalformedCall(Fault.LEFT_OVER)


def _ends_like_a_file(arguments: str) -> bool:
    return bool(_LIKE_A_FILE.search(arguments)) and any(_LIKE_A_FILE.search(v) for _, v in members_of(arguments)[-1:])


def _finds_end_without_start(scan: Scanner, delimiters: Delimiters) -> Steps[bool]:
    """Whether a value and a call end further on that never began: `…</arg_value></tool_call>`."""
    depth = 0
    while True:
        text, mark = yield from scan.until(delimiters.call_tags)
        if mark is END:
            scan.rule_out(Search.LEFTOVERS, scan.offset)
            return False
        scan.take()
        if mark is not CLOSE:
            depth += 1
        elif depth:
            depth -= 1
        elif text.rstrip(WHITESPACE).endswith(delimiters.value_ends):
            return True


# With no closer


def check_unclosed(
    call: CallBuilder, delimiters: Delimiters, *, has_arguments: bool, holds_tags: bool = False
) -> Steps[None]:
    """Nothing shows that the model has finished this call, so it is whole only with its required arguments."""
    if call.lacks_section:  # `The tag <function=f> begins a call`
        raise MalformedCall(Fault.UNFINISHED_CALL, "the call has neither its wrapper nor its closing tag")
    if delimiters.closers and not has_arguments:
        if not call.tools.has(call.name):
            raise MalformedCall(Fault.UNFINISHED_CALL, "the call has only a name")
        if (yield from _is_begun_again(call, delimiters)):
            raise MalformedCall(Fault.UNFINISHED_CALL, "the call was begun again")
    arguments = call.arguments()
    if not has_required_keys(unwrapped(arguments, call.schema()) or arguments, call.schema()):
        raise MalformedCall(Fault.MISFIT if holds_tags else Fault.UNFINISHED_CALL)


def _is_begun_again(call: CallBuilder, delimiters: Delimiters) -> Steps[bool]:
    """`<tool_call>wait<tool_call>wait</tool_call>` is one call, not two."""
    scan = call.scan
    with scan.lookahead():
        if (yield from scan.expect(delimiters.next_call)) is not BOUNDARY:
            return False
        yield from scan.peek_char()
        name, _ = yield from scan.until(_NAME_END, len(NAMESPACE + call.name) + 1)
        return name.removeprefix(NAMESPACE) == call.name
