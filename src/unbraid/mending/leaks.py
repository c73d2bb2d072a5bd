"""Calls that a server left in a text.

They are made only if each names an offered tool, fits it, is unquoted and is no echo, and if together they end the
text. It is all or none: running a later call without an earlier one could do harm that the model never asked for.
"""

import json
import os
import re
from typing import NamedTuple

from msgspec.structs import replace

from unbraid.declaration.markers import spellings
from unbraid.events import Problem
from unbraid.mending.arguments import fitted, has_only_declared_keys
from unbraid.mending.faults import Fault
from unbraid.mending.guessing import BEGINS_BARE_CALL, Candidate, best_of, used_markers
from unbraid.mending.named import named_calls, object_calls, unmarked_beginning
from unbraid.mending.quoting import quoting_at
from unbraid.mending.request import Request
from unbraid.message import ToolCall
from unbraid.reading import Span, read

_ALPHANUMERIC = bytes((b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789" * 5)[:256])
_BEFORE_BARE_CALLS = re.compile(r"\s*(?:```(?:json|tool_call)?\s*(?:\[\s*)?\{|(?:\[\s*)?.)", re.DOTALL).fullmatch
"""They are the whole answer, or its one fence of JSON. This takes the first character of the first call too."""


class Leak(NamedTuple):
    """What a text is without its calls. With no calls, and no markup around the answer, it is the text itself."""

    text: str
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    written: tuple[str, ...] = ()
    """The text of each call."""
    problems: tuple[Problem, ...] = ()
    """An index counts the leak's own calls."""


def new_id() -> str:
    """Nine letters and digits: Mistral's servers take no other id back, and the rest take any."""
    return os.urandom(9).translate(_ALPHANUMERIC).decode()


def same_call(one: ToolCall, other: ToolCall) -> bool:
    try:
        return one.name == other.name and json.loads(one.arguments or "{}") == json.loads(other.arguments or "{}")
    except (ValueError, RecursionError):
        return False


def readings_of(text: str, request: Request, finish_reason: str) -> list[Candidate]:
    """The text as read by each format that could find a call or a wrapped answer in it."""
    markup = request.markup
    is_marked = next(used_markers(text, markup.call_markup), None) or markup.answer_openers.whole.match(text.lstrip())
    is_bare = BEGINS_BARE_CALL(text) and any(name in text for name in request.definitions)
    candidates = []
    for dialect in markup.dialects if is_marked or is_bare else ():
        if (is_bare and dialect.has_bare_calls) or (is_marked and dialect.own_markup.whole.search(text)):
            format = dialect.format
            # With no tools the parser would see no call, and there would be none to report.
            tools, splits = request.tools or None, format.messages is not None
            reading = read(text, format, tools=tools, finish_reason=finish_reason, split_reasoning=splits)
            candidates.append(Candidate(dialect, reading))
    return candidates


def ends_inside_call(text: str, request: Request) -> bool:
    """Whether a call of an offered tool is still open where the text ends, so that what follows is its data."""
    for candidate in readings_of(text, request, "length"):
        for problem in candidate.reading.message.problems:
            if problem.kind == "truncated" and any(name in problem.text for name in request.definitions):
                return True
    return False


def find_leak(text: str, request: Request, finish_reason: str) -> Leak:
    """`finish_reason` is `stop` or `length`."""
    candidates = readings_of(text, request, finish_reason)
    unmended, found = Leak(text), None
    if candidates:
        best, rivals = best_of(candidates, text, request)
        unmended = _unwrapped(text, best, request)
        found = _declared(text, best, request, is_tied=bool(rivals)) if best.calls else None
    if not isinstance(found, Leak) and finish_reason == "stop" and unmended.text is text:
        found = _named(text, request) or found
    if isinstance(found, Leak):
        return found
    if not found and (start := _first_call_markup(unmended.text, request)) is not None:
        found = Fault.UNMENDED_CALL.problem(unmended.text[start:])
    return unmended._replace(problems=(*unmended.problems, found)) if found else unmended


def _first_call_markup(text: str, request: Request) -> int | None:
    marker = next(used_markers(text, request.markup.call_beginnings), None)
    return marker.start() if marker else unmarked_beginning(text, request.definitions, request.markup)


def _is_wrapped(text: str, candidate: Candidate, request: Request) -> bool:
    """Whether the text begins as a turn of this format does: with a header, or with the answer's wrapper."""
    if messages := candidate.dialect.format.messages:
        has_body = any(marker in text for marker in spellings(messages.body))
        return has_body and request.markup.begins_with_header(text)
    return bool(request.markup.answer_openers.whole.match(text.lstrip()))


def _unwrapped(text: str, candidate: Candidate, request: Request) -> Leak:
    """The answer and the reasoning without their headers. From the first call on, the text stays as it came."""
    if not _is_wrapped(text, candidate, request):
        return Leak(text)
    spans = candidate.reading.spans
    odd = (at for at, span in enumerate(spans) if span.kind in ("call", "broken_call") or _loses_text(span))
    first = next(odd, len(spans))
    if first < len(spans):
        first -= first > 0 and spans[first - 1].kind == "markup"
        if first == 0:
            return Leak(text)
        end = spans[first].start
        message = read(text[:end], candidate.dialect.format, tools=[]).message
    else:
        end, message = len(text), candidate.reading.message
    fault = Fault.REASONING_IN_CONTENT if message.reasoning else Fault.STRAY_MARKUP
    return Leak(message.content + text[end:], message.reasoning, problems=(fault.problem(text[:end]),))


def _loses_text(span: Span) -> bool:
    """The parser keeps some text only in a problem, such as a message to a tool that was not offered."""
    return span.kind == "markup" and any(problem.kind != "repaired" for problem in span.problems)


def _declared(text: str, best: Candidate, request: Request, *, is_tied: bool) -> Leak | Problem | None:
    """The calls that the parser found, or why they stay text. A quoted call is no fault."""
    message, spans = best.reading.message, best.reading.spans
    first = next(at for at, span in enumerate(spans) if span.kind == "call")
    start = spans[first].start
    if first and spans[first - 1].kind == "markup":  # a section's opener, or a header
        lead = spans[first - 1].start
        start = lead if text[lead:start].strip() else start
    start += len(text[start:]) - len(text[start:].lstrip())
    is_bare = _is_bare(text, best, first, request)
    if (is_bare and not _BEFORE_BARE_CALLS(text[: spans[first].start + 1])) or (not is_bare and text[start] in "`~"):
        return None
    if quoting_at(text, start).only_shows:
        return None

    last = max(at for at, span in enumerate(spans) if span.kind == "call")
    later = [
        span for span in spans[first:] if span.kind not in ("call", "markup") and text[span.start : span.end].strip()
    ]
    content, broken = message.content, ""
    if len(later) == 1 and later[0].start >= spans[last].end and _is_attempt(text, later[0], request):
        broken, later = text[later[0].start : later[0].end].strip(), []
        content = content.rstrip().removesuffix(broken)
    is_followed = later or any(_holds_prose(text, span, request) for span in spans[first:])
    # `<tool_call>write<arg_key>text</arg_key><arg_value>Use [TOOL_CALLS]rm{}` holds no call of `rm`.
    if is_followed or _first_call_markup(content, request) is not None:
        return Fault.UNMENDED_CALL.problem(text[start:])

    written = [text[span.start : span.end] for span in spans if span.kind == "call"]
    problems = [problem for problem in message.problems if problem.kind == "repaired"]
    if message.reasoning:
        problems.append(Fault.REASONING_IN_CONTENT.problem(message.reasoning))
    if best.dialect.is_damaged:
        problems.append(Fault.STRIPPED_TOKENS.problem(text[start:]))
    if is_tied:
        problems.append(Fault.TIED_FORMATS.problem(text[start:]))
    if broken:
        problems.append(Fault.UNMENDED_CALL.problem(broken))
    leak = Leak(content + broken, message.reasoning, tuple(message.tool_calls), (*written,), (*problems,))
    return _judged(leak, request, is_marked=not is_bare)


def _is_bare(text: str, candidate: Candidate, first: int, request: Request) -> bool:
    """`{"name": "f", "arguments": {}}</tool_call>` has lost its opener, but is marked all the same."""
    if candidate.dialect.format.messages:
        return False
    markers, spans = candidate.dialect.own_markup.whole, candidate.reading.spans
    call = text[spans[first].start : spans[first].end].strip()
    around = (span for span in spans[max(first - 1, 0) : first + 2] if span.kind == "markup")
    is_closed = any(found.end() == len(call) for found in markers.finditer(call, max(len(call) - 64, 0)))
    return not (markers.match(call) or is_closed or any(markers.search(text, span.start, span.end) for span in around))


def _is_attempt(text: str, span: Span, request: Request) -> bool:
    """Whether this is one more call, cut or broken, and not prose. The whole ones before it are safe to run."""
    if span.kind != "broken_call":
        return False
    if any(problem.kind == "truncated" for problem in span.problems):
        return True
    written = text[span.start : span.end].rstrip()
    closers = request.markup.call_markup.whole.finditer(written, max(len(written) - 64, 0))
    return any(found.end() == len(written) for found in closers) and any(name in written for name in request.callable)


def _holds_prose(text: str, span: Span, request: Request) -> bool:
    """The parser drops words between calls, and what follows a stop token. Here they show that the reply went on."""
    if span.kind != "markup" or not span.problems:
        return False
    return bool(re.search(r"\w", request.markup.tags.whole.sub("", text[span.start : span.end])))


def _named(text: str, request: Request) -> Leak | Problem | None:
    found = named_calls(text, request.definitions, request.markup) or object_calls(text)
    is_offered = all(each.name in request.definitions for each in found)
    if not found or not is_offered or _first_call_markup(text[: found[0].start], request) is not None:
        return None
    calls = tuple(ToolCall(each.id or new_id(), each.name, each.arguments) for each in found)
    written = tuple(text[each.start : each.end] for each in found)
    problem = Fault.STRIPPED_TOKENS.problem(text[found[0].start :])
    return _judged(Leak(text[: found[0].start].rstrip(), "", calls, written, (problem,)), request, is_marked=False)


def _judged(leak: Leak, request: Request, *, is_marked: bool) -> Leak | Problem:
    calls, problems = [], list(leak.problems)
    for index, (call, written) in enumerate(zip(leak.calls, leak.written, strict=True)):
        if call.name not in request.callable:
            return Fault.UNOFFERED_CALL.problem(written)
        schema = request.schema(call.name)
        fit = fitted(call.arguments, schema)
        # A tool's definition has a call's shape: `{"name": "f", "parameters": {"type": "object"}}`.
        if fit is None or not (is_marked or has_only_declared_keys(fit.arguments, schema)):
            return Fault.UNFIT_CALL.problem(written)
        if request.is_echo(written):
            return Fault.ECHOED_CALL.problem(written)
        calls.append(replace(call, arguments=fit.arguments))
        problems += [fault.problem(call.arguments, index) for fault in fit.faults]
    return leak._replace(calls=tuple(calls), problems=tuple(problems))
