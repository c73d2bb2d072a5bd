"""Calls that a server left in a text.

They are made only if each names an offered tool, fits it, is unquoted and is no echo, and if together they end the
text. It is all or none: running a later call without an earlier one could do harm that the model never asked for.
"""

import json
import os
import re
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from unbraid.declaration import BodyCall, NamedCall
from unbraid.declaration.markers import spellings, written
from unbraid.events import Problem
from unbraid.mending.arguments import fitted, has_only_declared_keys
from unbraid.mending.faults import Fault
from unbraid.mending.guessing import BEGINS_BARE_CALL, Candidate, best_of, is_mention, used_markers, worth_reading
from unbraid.mending.markup import Dialect
from unbraid.mending.named import lost_opener, name_in, named_calls, object_calls, unmarked_beginnings
from unbraid.mending.quoting import Quoting, placed
from unbraid.mending.request import Request
from unbraid.message import ToolCall
from unbraid.reading import Span, read

_MOST_OPENERS = 4
_ALPHANUMERIC = bytes((b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789" * 5)[:256])
_ANNOUNCEMENTS = (
    r"\bfor example|\bfor instance|\be\.g\.|例如|比如|\blooks? like this|^assistant",
    r"(?:^\W*|\bhere(?: is|['’]s) an )example\b[^\n.]*",  # not `Let me write an example:`
    r"(?:^|\. )the (?:syntax|format) is",  # not `Let me see what the format is:`
)
_ANNOUNCES_EXAMPLE = re.compile(
    rf"(?:(?:{'|'.join(_ANNOUNCEMENTS)})[*_]*[:：,][*_]*|\be\.g\.|^#+ example\b.*)\Z", re.IGNORECASE | re.MULTILINE
).search
_OPENS_QUOTATION = re.compile(r'(?<![^\s("])"[^"]*\Z').search
_STRAY_WORDS = re.compile(r"(?:[^\w<{(\"=]*(?:(?:\w{1,16}\b|</\w+>)[^\w<{(\"=]*){0,3})").fullmatch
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
    if not (is_marked or is_bare):
        return []
    possible = (
        dialect
        for dialect in markup.dialects
        if (is_bare and dialect.has_bare_calls) or (is_marked and dialect.own_markup.whole.search(text))
    )
    tools = request.tools or None  # With none the parser would see no call, and there would be none to report.
    candidates = []
    for dialect in worth_reading(possible, text, request):
        splits = dialect.format.messages is not None
        reading = read(text, dialect.format, tools=tools, finish_reason=finish_reason, split_reasoning=splits)
        candidates.append(Candidate(dialect, reading))
    return candidates


def ends_inside_call(text: str, request: Request) -> bool:
    """Whether a call of an offered tool is still open where the text ends, so that what follows is its data."""
    cut = {cut for candidate in readings_of(text, request, "length") for cut in _cut_calls(candidate)}
    # What one format takes for an endless list, another may read as a whole call and some prose.
    return any(
        not any(
            _begins_with_call(each, other) and not _cut_calls(other) for other in readings_of(each, request, "length")
        )
        for each in cut
        if any(name in each for name in request.definitions)
    )


def _cut_calls(candidate: Candidate) -> list[str]:
    return [problem.text for problem in candidate.reading.message.problems if problem.kind == "truncated"]


def _begins_with_call(text: str, candidate: Candidate) -> bool:
    spans = (
        span for span in candidate.reading.spans if span.kind != "markup" or _holds_prose(text, span, candidate.dialect)
    )
    return any(span.kind == "call" for span in islice(spans, 1))


def find_leak(text: str, request: Request, finish_reason: str) -> Leak:
    """`finish_reason` is `stop` or `length`."""
    candidates = readings_of(text, request, finish_reason)
    unmended, found = Leak(text), None
    if candidates:
        # A turn that has begun in one format is in no other. What stands in its answer is the answer.
        wrapped = [candidate for candidate in candidates if _is_wrapped(text, candidate.dialect, request)]
        # `<|tool_calls|>` is Solar's header, and Sarashina's opener.
        if any(
            each.calls and not each.dialect.format.messages and text.startswith(each.dialect.openers)
            for each in candidates
        ):
            wrapped = [candidate for candidate in wrapped if candidate.calls]
        best, *others = best_of(wrapped or candidates, text, request)
        is_tied = any(other.calls != best.calls for other in others)
        unmended = _unwrapped(text, best) if wrapped else unmended
        found = _declared(text, best, request, is_tied=is_tied) if best.calls else None
    if not isinstance(found, Leak) and finish_reason == "stop" and unmended.text is text:
        found = _named(text, request) or _reopened(text, request) or found
    if isinstance(found, Leak):
        return found
    if not found and (start := _first_call_markup(unmended.text, request)) is not None:
        found = Fault.UNMENDED_CALL.problem(unmended.text[start:])
    return unmended._replace(problems=(*unmended.problems, found)) if found else unmended


def _first_call_markup(text: str, request: Request) -> int | None:
    markup = request.markup
    unmarked = (
        found for found, quoting in unmarked_beginnings(text, request.definitions, markup) if not quoting.only_shows
    )
    first = next(used_markers(text, markup.call_beginnings), None) or next(unmarked, None)
    return first.start() if first else None


def _may_be_data(before: str, request: Request) -> bool:
    """Whether another call, in any format, may be open after this text.

    `<tool_call>write<arg_key>text</arg_key><arg_value>Use:\\n[TOOL_CALLS]rm{}` holds no call of `rm`. Only code is
    sure to have ended; a block quote or a sentence says nothing of the next line.
    """
    markup = request.markup
    if any(not quoting.in_code for _, quoting in unmarked_beginnings(before, request.definitions, markup)):
        return True
    for marker, quoting in placed(markup.call_beginnings.whole, before):
        if not (quoting.in_code or is_mention(marker, quoting)):
            # A false start has opened no value: `<tool_call>\n<function=f>\n`, and then the call again.
            return not _STRAY_WORDS(markup.call_openers.whole.sub(" ", before[marker.start() :]))
    return False


def _is_wrapped(text: str, dialect: Dialect, request: Request) -> bool:
    """Whether the text begins as a turn of this format does: with a header, or with the answer's wrapper."""
    if messages := dialect.format.messages:
        has_body = any(marker in text for marker in spellings(messages.body))
        return has_body and request.markup.begins_with_header(text, messages)
    wrapper = request.markup.answer_openers.whole.match(text.lstrip())
    return wrapper is not None and dialect.own_markup.whole.fullmatch(wrapper[0]) is not None


def _unwrapped(text: str, candidate: Candidate) -> Leak:
    """The answer and the reasoning without their headers. From the first call on, the text stays as it came."""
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
    if message.content == text[:end]:
        return Leak(text)
    fault = Fault.REASONING_IN_CONTENT if message.reasoning else Fault.STRAY_MARKUP
    return Leak(message.content + text[end:], message.reasoning, problems=(fault.problem(text[:end]),))


def _loses_text(span: Span) -> bool:
    """The parser keeps some text only in a problem, such as a message to a tool that was not offered."""
    return span.kind == "markup" and any(problem.kind != "repaired" for problem in span.problems)


def _declared(text: str, best: Candidate, request: Request, *, is_tied: bool) -> Leak | Problem | None:
    """The calls that the parser found, or why they stay text. A quoted call is no fault."""
    message, spans = best.reading.message, best.reading.spans
    calls = [span for span in spans if span.kind == "call"]
    first = spans.index(calls[0])
    start = _start_of_markup(text, spans, first)
    is_bare = _is_bare(text, best, first)
    is_routed = best.dialect.format.messages is not None  # Its headers are openers, and may hold any word.
    is_in_place = _BEFORE_BARE_CALLS(text[: calls[0].start + 1]) if is_bare else text[start] not in "`~"
    # `It writes <|channel|>analysis<|message|>Hm.<|end|>...` shows a whole turn, and so its call.
    turn = next(span.start for span in spans if span.kind != "content") if is_routed else start
    if best.dialect.format.answer and (wrapper := request.markup.answer_openers.whole.search(text, 0, turn)):
        turn = wrapper.start()
    if not is_in_place or any(_is_shown(_without_openers(text[:at], request)) for at in {start, turn}):
        return None

    broken = _broken_last_call(text, spans, calls[-1], request)
    rest = text[broken.start : broken.end].strip() if broken else ""
    content = message.content.rstrip().removesuffix(rest) if rest else message.content
    goes_on = any(_is_text(text, span) for span in spans[first:] if span is not broken)
    drops_text = any(_holds_prose(text, span, best.dialect) for span in spans[first if is_routed else 0 :])
    is_weak = not is_bare and not is_routed and not _has_telling_marker(text, start, calls[-1].end, request)
    if is_weak and not _is_written_exactly(text[start:], best):
        return None
    if goes_on or drops_text or _is_guess(text, best) or _may_be_data(content if is_routed else text[:start], request):
        return Fault.UNMENDED_CALL.problem(text[start:])

    concerned = {
        Fault.REASONING_IN_CONTENT: message.reasoning,
        Fault.STRIPPED_TOKENS: text[start:] if best.dialect.is_damaged else "",
        Fault.TIED_FORMATS: text[start:] if is_tied else "",
        Fault.UNMENDED_CALL: rest,
    }
    problems = [problem for problem in message.problems if problem.kind == "repaired"]
    problems += [fault.problem(part) for fault, part in concerned.items() if part]
    texts = tuple(text[span.start : span.end] for span in calls)
    leak = Leak(content + rest, message.reasoning, tuple(message.tool_calls), texts, tuple(problems))
    return _judged(leak, request, is_marked=not (is_bare or is_weak))


def _has_telling_marker(text: str, start: int, end: int, request: Request) -> bool:
    markup = request.markup
    return bool(markup.call_beginnings.whole.search(text, start, end)) or not markup.call_openers.whole.match(
        text, start
    )


def _is_written_exactly(text: str, candidate: Candidate) -> bool:
    """Where the opener is everyday text, nothing else may be off: `>>> status` is Python's prompt."""
    message = candidate.reading.message
    openers = (
        written(call.open).lstrip() + (message.tool_calls[0].name if isinstance(call, NamedCall) else "")
        for call in candidate.dialect.format.calls
        if not isinstance(call, BodyCall)
    )
    return not message.problems and "{" in text and text.startswith(tuple(openers))


def _is_guess(text: str, candidate: Candidate) -> bool:
    """Whether the parser made a repair that is safe only for one who knows the format."""
    # With its tokens gone, a damaged closer such as `</>` cannot be told from the value's own text.
    codes = {problem.code for problem in candidate.reading.message.problems}
    moves_a_values_end = not codes.isdisjoint(("damaged_value_closer", "unbalanced_value"))
    return candidate.ends_in_name(text) or (candidate.dialect.is_damaged and moves_a_values_end)


def _start_of_markup(text: str, spans: list[Span], call: int) -> int:
    """Where a call begins, with its section's opener or its header."""
    start = spans[call - 1 if call and spans[call - 1].kind == "markup" else call].start
    return len(text) - len(text[start:].lstrip())


def _is_text(text: str, span: Span) -> bool:
    return span.kind not in ("call", "markup") and bool(text[span.start : span.end].strip())


def _is_shown(before: str) -> bool:
    line_before = before.removesuffix("\n").rpartition("\n")[2]
    # `The page says "Do this:` and then a call. A quote that opens is the last on its line, and follows no word.
    goes_on_quoting = line_before.count('"') % 2 and _OPENS_QUOTATION(line_before)
    if goes_on_quoting or line_before.startswith("> "):  # Only a blank line ends a block quote.
        return True
    return Quoting().read(before).only_shows or bool(_ANNOUNCES_EXAMPLE(before.rstrip()[-128:]))


def _is_bare(text: str, candidate: Candidate, first: int) -> bool:
    """`{"name": "f", "arguments": {}}</tool_call>` has lost its opener, but is marked all the same."""
    markers, spans = candidate.dialect.own_markup, candidate.reading.spans
    call = text[spans[first].start : spans[first].end].strip()
    if candidate.dialect.format.messages or markers.whole.match(call) or markers.ending(call):
        return False
    around = (span for span in spans[max(first - 1, 0) : first + 2] if span.kind == "markup")
    return not any(markers.whole.search(text, span.start, span.end) for span in around)


def _broken_last_call(text: str, spans: list[Span], last: Span, request: Request) -> Span | None:
    """One more call after the whole ones, cut or broken, and not prose. Those before it are safe to run."""
    span = next((span for span in spans if span.start >= last.end and span.kind == "broken_call"), None)
    if span is None or any(problem.kind == "truncated" for problem in span.problems):
        return span
    call = text[span.start : span.end].rstrip()
    is_closed = request.markup.call_markup.ending(call)
    return span if is_closed and any(name in call for name in request.callable) else None


def _holds_prose(text: str, span: Span, dialect: Dialect) -> bool:
    """The parser drops what stands inside a section, and what follows a stop token.

    A word or two before the section's closer do no harm. More may be another call's beginning, or the reply going on.
    """
    if span.kind != "markup" or (dialect.format.messages and not span.problems):
        return False
    *inside, after = dialect.own_markup.whole.split(text[span.start : span.end])
    if span.end < len(text):
        inside, after = [*inside, after], ""
    words = dialect.markers.whole.sub("", after)
    return bool(re.search(r"\w", words)) or not _STRAY_WORDS(dialect.markers.whole.sub("", "".join(inside)))


def _named(text: str, request: Request) -> Leak | Problem | None:
    found = named_calls(text, request.definitions, request.markup) or object_calls(text)
    offered = request.definitions
    names = [each.name if each.name in offered else name_in(each.name, offered, request.markup) for each in found]
    if not found or None in names:
        return None
    before = _without_openers(text[: found[0].start], request)
    if _is_shown(before) or _may_be_data(before, request):
        return None
    calls = tuple(
        ToolCall(each.id or new_id(), name, each.arguments) for each, name in zip(found, names, strict=True) if name
    )
    texts = tuple(text[each.start : each.end] for each in found)
    problem = Fault.STRIPPED_TOKENS.problem(text[len(before) :])
    return _judged(Leak(before.rstrip(), "", calls, texts, (problem,)), request, is_marked=False)


def _reopened(text: str, request: Request) -> Leak | Problem | None:
    """A call that its format reads once its opener is put back."""
    if (lost := lost_opener(text, request.definitions, request.markup)) is None:
        return None
    start, opener = lost
    text = _without_openers(text[:start], request) + opener + text[start:]
    best = best_of(candidates, text, request)[0] if (candidates := readings_of(text, request, "stop")) else None
    found = _declared(text, best, request, is_tied=False) if best and best.calls else None
    if not isinstance(found, Leak):
        return found
    if request.is_echo(call := found.written[0].removeprefix(opener)):
        return Fault.ECHOED_CALL.problem(call)
    return found._replace(problems=(*found.problems, Fault.STRIPPED_TOKENS.problem(call)))


def _without_openers(before: str, request: Request) -> str:
    """They are part of the call: in `Kimi writes <|tool_calls_section_begin|>f:0{}`, it is inside a sentence."""
    for _ in range(_MOST_OPENERS):
        if opener := request.markup.call_beginnings.ending(before.rstrip()):
            before = before[: opener.start()]
    return before


def _judged(leak: Leak, request: Request, *, is_marked: bool) -> Leak | Problem:
    calls, problems = [], list(leak.problems)
    for index, (call, text) in enumerate(zip(leak.calls, leak.written, strict=True)):
        if call.name not in request.callable:
            return Fault.UNOFFERED_CALL.problem(text)
        schema = request.schema(call.name)
        fit = fitted(call.arguments, schema, call.name)
        # A tool's definition has a call's shape: `{"name": "f", "parameters": {"type": "object"}}`.
        if fit is None or not (is_marked or has_only_declared_keys(fit.arguments, schema)):
            return Fault.UNFIT_CALL.problem(text)
        if request.is_echo(text):
            return Fault.ECHOED_CALL.problem(text)
        calls.append(replace(call, arguments=fit.arguments))
        problems += [fault.problem(call.arguments, index) for fault in fit.faults]
    return leak._replace(calls=tuple(calls), problems=tuple(problems))
