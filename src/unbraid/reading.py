"""A message together with where each of its parts stood, and with how well the output kept to its format."""

import functools
import itertools
import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from unbraid.declaration import Format
from unbraid.declaration.markers import any_of, stripped_spellings
from unbraid.declaration.properties import has_bare_calls, markup_of
from unbraid.events import Problem
from unbraid.formats.registry import get_format
from unbraid.limits import Limits
from unbraid.message import Message
from unbraid.parser import SpanKind, Trace, TracingParser, parse
from unbraid.tools.definitions import parameters_of

_DEFAULT_LIMITS = Limits()
_KEYWORDS_FOR_ONE_ARGUMENT = ("properties", "patternProperties", "additionalProperties", "$defs", "definitions")

_TAG = re.compile(r"<[^<>\n]+[>=]|\[/?[A-Z_]{3,}\]")
_CONTROL_TOKEN = r"<[|｜][^<>\s]{1,64}>|<[^<>\s]{1,64}[|｜]>|<(?:ctrl|SPECIAL_)\d+>"
_USUAL_CALL = ("<tool_call>", "</tool_call>")  # A model of any format has seen these, and may try them.
_OWN_ROLE = re.compile("assistant|model", re.IGNORECASE)
_ROLES = "assistant|model|user|human|system|tool|observation"
# A format declares only what its model writes. These are what the other roles write, in any family.
_OTHER_ROLE = r"<start_of_turn>|\[/?(?:INST|SYSTEM_PROMPT)\]|\]~b\]|<seed:bos>"
_RESULT = r"(?i:</?[\w:|]{0,32}(?:tool|function)_(?:response|result|output)s?(?:[: ][^<>]{1,128})?>|\[/?TOOL_RESULTS\])"
_BEGINS_AS_DATA = re.compile(r'\s*(<\w[^<>]*>|\[?\{\s*")')
_FENCE = re.compile(r"\s*(?:(`{3,})[^`]*$|(~{3,}))")
_INLINE_CODE = re.compile(r"(?<!`)(`{1,2})[^`\n]+\1")
_EXAMPLE_LINE = re.compile(r"^(?: {4}|\t|>).*", re.MULTILINE)
_BEFORE_A_MENTION = re.compile(r"""(?:[\w,:] |["'“‘(*])\Z""")
_AFTER_A_MENTION = re.compile(r"""["'”’)*.,;:!?]| \w""")


class Span(Struct):
    """The characters or tokens from `start` up to `end`. `call` is a position in the message's `tool_calls`."""

    kind: SpanKind
    start: int
    end: int
    call: int | None = None
    problems: list[Problem] = []


class Fault(Struct, frozen=True):
    """One reason why an output is not well formed. `call` is a position in the message's `tool_calls`.

    `code` is `cut`, `left_open`, `empty`, `repeated_marker`, `stray_marker` or `misfit`, or else that of a problem.
    """

    code: str
    message: str
    call: int | None = None


class Prose(Struct, frozen=True):
    """The output and its parts as the parser saw them: a marker that was spelled in plain tokens is none here."""

    format: Format
    output: str
    answer: str
    reasoning: str


@dataclass(frozen=True)
class Reading:
    """One output, read. The spans are in order, and cover all of it."""

    message: Message
    spans: list[Span]
    cut: bool
    """The output did not stop by itself."""
    left_open: Literal["reasoning", "call"] | None
    _has_repeats: bool = field(repr=False)
    _schemas: list[Any] = field(repr=False)
    _prose: Prose = field(repr=False)
    _tiles: Sequence[tuple[SpanKind, int, int]] = field(repr=False)
    """The spans, in characters of the prose's `output`."""

    @property
    def well_formed(self) -> bool:
        """It has no `faults`."""
        return not self.faults

    @functools.cached_property
    def faults(self) -> list[Fault]:
        """Each way in which the output departs from its format, or from its tools' schemas."""
        return [*self._faults_of_form(), *self._strays(), *self._misfits()]

    def _faults_of_form(self) -> Iterator[Fault]:
        message = self.message
        if self.cut:
            yield Fault("cut", "the output did not stop by itself")
        if self.left_open:
            yield Fault("left_open", f"the output ends without the closer of its {self.left_open}")
        for span in self.spans:
            yield from (Fault(problem.code or problem.kind, problem.message, span.call) for problem in span.problems)
        if not self.spans:
            yield from (Fault(problem.code or problem.kind, problem.message) for problem in message.problems)
        if self._has_repeats:
            yield Fault("repeated_marker", "a marker is repeated")
        if not (message.tool_calls or any(char.isprintable() for char in "".join(message.content.split()))):
            yield Fault("empty", "the output has neither an answer nor a call")

    def _strays(self) -> Iterator[Fault]:
        markers = _markers_of(self._prose.format)
        strays = {
            "reasoning": _first_stray(markers.of_turns, self._prose.reasoning),
            "answer": _first_stray(markers.of_others, self._prose.answer)
            or _first_stray_of_calls(markers.own, self._prose.answer),
        }
        for part, marker in strays.items():
            if marker:
                yield Fault("stray_marker", f"{marker} stands in the {part}, neither quoted nor in a sentence")
        parts = [(kind, self._prose.output[start:end]) for kind, start, end in self._tiles]
        if not strays["answer"] and (marker := _invented_result(markers, parts)):
            yield Fault("stray_marker", f"{marker} follows a call, where only its result may")
        if marker := _out_of_order(markers, parts):
            yield Fault("stray_marker", f"{marker} stands after the answer or a call")

    def _misfits(self) -> Iterator[Fault]:
        if has_bare_calls(self._prose.format):  # The parser takes one for the answer if its tool is not offered.
            for call in parse(self._prose.answer, self._prose.format).tool_calls:
                yield Fault("misfit", f"the answer is a call of {call.name}, which no tool takes")
        for position, (schema, call) in enumerate(zip(self._schemas, self.message.tool_calls, strict=True)):
            if schema and (cause := _misfit(schema, call.arguments)):
                yield Fault("misfit", f"the call of {call.name} does not fit its schema: {cause}", position)


def _misfit(schema: Any, arguments: str) -> str | None:
    from unbraid.tools.validation import fits  # Its library is slow to import, and most readings are never judged.

    if fits(schema, arguments):
        return None
    given = json.loads(arguments)
    required = schema["required"] if isinstance(schema.get("required"), list) else []
    if missing := [str(name) for name in required if str(name) not in given]:
        return f"it lacks {', '.join(missing)}"
    for_one = {keyword: value for keyword, value in schema.items() if keyword in _KEYWORDS_FOR_ONE_ARGUMENT}
    for name, value in given.items():
        if not fits(for_one, json.dumps({name: value})):
            is_declared = name in (schema.get("properties") or ())
            return f"the value of {name} is not allowed" if is_declared else "it has an argument that is not declared"
    return "its arguments are not allowed together"


class _Markers(NamedTuple):
    own: re.Pattern[str]
    """Those of the model's calls and reasoning."""
    of_turns: re.Pattern[str]
    of_others: re.Pattern[str]
    """Those of turns, and of results."""
    of_reasoning: re.Pattern[str]
    """Those that have no place once the answer or the calls have begun."""
    of_headers: re.Pattern[str]


@functools.lru_cache(maxsize=64)
def _markers_of(format: Format) -> _Markers:
    stops = any_of(marker for marker in stripped_spellings(format.stop) if re.search(r"[<\[\]]", marker))
    turns = _OWN_ROLE.sub(_any_role, any_of(stripped_spellings(format.turn)))  # `<role>HUMAN</role>`
    of_reasoning = stripped_spellings(*(marker for tags in format.reasoning for marker in (tags.open, tags.close)))
    tags = {tag for markup in markup_of(format) for tag in _TAG.findall(markup)}
    own = any_of(tags.union(_USUAL_CALL, (marker for marker in of_reasoning if " " not in marker)))
    of_turns = f"{stops}|{turns}|{_OTHER_ROLE}|(?!{own})(?:{_CONTROL_TOKEN})"
    # Kimi K3's and HyperCLOVA X's reasoning ends with a marker that their answers use too.
    of_answer = "".join(stripped_spellings(format.answer.open, format.answer.close)) if format.answer else ""
    only_first = [] if format.calls_in_reasoning else [marker for marker in of_reasoning if marker not in of_answer]
    headers = stripped_spellings(format.messages.start, format.messages.body) if format.messages else ()
    return _Markers(*map(re.compile, (own, of_turns, f"{of_turns}|{_RESULT}", any_of(only_first), any_of(headers))))


def _any_role(own: re.Match[str]) -> str:
    as_own = str.upper if own[0].isupper() else str.title if own[0].istitle() else str.lower
    return f"(?:{as_own(_ROLES)})"


def _invented_result(markers: _Markers, parts: list[tuple[SpanKind, str]]) -> str | None:
    """After a call, a fence or a sentence excuses nothing: `It gave: <tool_response> Sunny </tool_response>.`"""
    from_call = itertools.dropwhile(lambda part: part[0] != "call", parts)
    text = "".join(text for kind, text in from_call if kind == "content")
    if data := _BEGINS_AS_DATA.match(text):
        return data[1]
    return next((found[0] for found in markers.of_others.finditer(text) if not _is_in_ticks(found)), None)


def _is_in_ticks(found: re.Match[str]) -> bool:
    return found.string.endswith("`", 0, found.start()) and found.string.startswith("`", found.end())


def _out_of_order(markers: _Markers, parts: list[tuple[SpanKind, str]]) -> str | None:
    """The parser passes over the closer in `CALL</think>`, and over a header that no message follows."""
    replied = list(itertools.dropwhile(lambda part: part[0] in ("reasoning", "markup") or part[1].isspace(), parts))
    found = markers.of_reasoning.search("".join(text for kind, text in replied if kind in ("reasoning", "markup")))
    if not found and replied and replied[-1][0] == "markup":
        found = markers.of_headers.search(replied[-1][1])
    return found and found[0]


def _first_stray(markers: re.Pattern[str], text: str) -> str | None:
    """Each must be in code, or stand as a word does: `A turn ends with <|im_end|>.`"""
    prose = _without_code(text) if markers.search(text) else ""
    return next((found[0] for found in markers.finditer(prose) if not _is_mention(found, found)), None)


def _first_stray_of_calls(markers: re.Pattern[str], text: str) -> str | None:
    """A sentence, a block quote or an indented block may hold a whole example: `Write <think>so</think> first.`"""
    prose = _EXAMPLE_LINE.sub("", _without_code(text)) if markers.search(text) else ""
    for paragraph in prose.split("\n\n"):
        if (found := list(markers.finditer(paragraph))) and not _is_mention(found[0], found[-1]):
            return found[-1][0]
    return None


def _is_mention(first: re.Match[str], last: re.Match[str]) -> bool:
    before = first.string[max(first.start() - 3, 0) : first.start()]
    return bool(_BEFORE_A_MENTION.search(before) and _AFTER_A_MENTION.match(last.string, last.end()))


def _without_code(text: str) -> str:
    return _INLINE_CODE.sub("code", "\n".join(_lines_outside_fences(text)))


def _lines_outside_fences(text: str) -> Iterator[str]:
    """A fence that never closes quotes nothing."""
    fence, inside = "", []
    for line in text.split("\n"):
        if fence:
            inside.append(line)
            if line.strip().startswith(fence) and not line.strip().strip(fence[0]):
                fence, inside = "", []
        elif opened := _FENCE.match(line):
            fence, inside = opened[1] or opened[2], [line]
        else:
            yield line
    yield from inside


def read(
    text: str,
    format: str | Format,
    *,
    tools: Iterable[Any] | None = None,
    prompt: str = "",
    finish_reason: str = "stop",
    hold: int | None = 0,
    split_reasoning: bool = True,
    constrained_answer: bool = False,
    limits: Limits = _DEFAULT_LIMITS,
) -> Reading:
    """`parse`, with the spans of the output in characters."""
    parser = TracingParser(
        format,
        tools=tools,
        prompt=prompt,
        hold=hold,
        split_reasoning=split_reasoning,
        constrained_answer=constrained_answer,
        limits=limits,
    )
    message = parser.read_rest(text, finish_reason)
    prose = prose_of(
        text, message, get_format(format), split_reasoning=split_reasoning, constrained_answer=constrained_answer
    )
    return reading_of(message, parser.trace(text, message), prose, cut=finish_reason != "stop")


def prose_of(text: str, message: Message, format: Format, **options: Any) -> Prose:
    """`options` are those with which the message was parsed."""
    answer = "" if options.get("constrained_answer") else message.content  # Its strings may hold anything.
    if options.get("split_reasoning", True):
        return Prose(format, text, answer, message.reasoning)
    closers = any_of(stripped_spellings(*(tags.close for tags in format.reasoning)))
    *reasoning, answer = re.split(closers, answer, maxsplit=1)
    return Prose(format, text, answer, "".join(reasoning))


def reading_of(
    message: Message, trace: Trace, prose: Prose, *, cut: bool, token_starts: Sequence[int] | None = None
) -> Reading:
    """With the offset at which each token starts, the spans count tokens."""
    spans = [Span(*tile) for tile in trace.tiles]
    calls = [span for span in spans if span.kind == "call"]
    for position, span in enumerate(calls):
        span.call = position
    if message.problems:
        _place_problems(spans, calls, zip(message.problems, trace.problem_ends, strict=True))
    if token_starts is not None:
        spans = _in_tokens(spans, token_starts)
    tools = [trace.tools.by_name().get(call.name) for call in message.tool_calls]
    schemas = [None if tool is None else parameters_of(tool) for tool in tools]
    return Reading(message, spans, cut, trace.left_open, trace.has_repeats, schemas, prose, trace.tiles)


def _place_problems(spans: list[Span], calls: list[Span], problems: Iterable[tuple[Problem, int]]) -> None:
    """A problem lies with its call, or else with the span in which the last word of its text stands."""
    starts = [span.start for span in spans]
    for problem, end in problems:
        if problem.index is not None:
            calls[problem.index].problems.append(problem)
        elif spans:
            last_word = end - 1 - (len(problem.text) - len(problem.text.rstrip()))
            spans[max(bisect_right(starts, last_word) - 1, 0)].problems.append(problem)


def _in_tokens(spans: list[Span], starts: Sequence[int]) -> list[Span]:
    """A token belongs to the span in which it starts. Those after the text, which pad it, are markup."""
    result: list[Span] = []
    reached = 0
    for span in spans:
        span.start = reached
        span.end = reached = bisect_left(starts, span.end, reached)
        _add(result, span)
    if reached < len(starts):
        _add(result, Span("markup", reached, len(starts)))
    return result


def _add(spans: list[Span], span: Span) -> None:
    goes_on = bool(spans) and spans[-1].kind == span.kind and span.kind not in ("call", "broken_call")
    if goes_on or (spans and span.start == span.end and span.call is None):
        spans[-1].end = span.end
        spans[-1].problems += span.problems
    else:
        spans.append(span)
