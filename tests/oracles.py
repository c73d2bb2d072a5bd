"""What must hold for the events of every output. The tests and the fuzzer both ask here."""

import json
from collections.abc import Iterable

from unbraid import CallArguments, CallEnd, CallStart, Content, Event, Message, Problem, Reading, Reasoning, collect
from unbraid.formats.registry import get_format
from unbraid.parser import TracingParser
from unbraid.reading import prose_of, reading_of

_SEEN_LATE = ("left_over", "late_argument", "unbalanced_value", "no_call", "cut_call")


class Violation(AssertionError):
    def __init__(self, rule: str, detail: object) -> None:
        super().__init__(f"{rule}: {detail!a}")
        self.rule = rule


def check_events(events: Iterable[Event], hold: int | None = 0) -> None:
    started, open_call, arguments = 0, None, ""
    for event in events:
        match event:
            case Content("") | Reasoning("") | CallArguments(_, ""):
                raise Violation("an empty event", event)
            case Content() | Reasoning() if open_call is not None:
                raise Violation("text inside a call", event)
            case CallStart(index, id, name):
                if open_call is not None or index != started:
                    raise Violation("a call starts out of order", event)
                if not id or not name:
                    raise Violation("a call has no id or no name", event)
                started, open_call, arguments = started + 1, index, ""
            case CallArguments(index, _) | CallEnd(index) if index != open_call:
                raise Violation("an event for a call that is not open", event)
            case CallArguments(_, text):
                arguments += text
            case CallEnd():
                if not is_json_object(arguments):
                    raise Violation("arguments are no strict JSON object", arguments)
                open_call = None
            case Problem(index=int(index)) if index >= started:
                raise Violation("a problem names a call that never started", event)
            case Problem(kind, _, _, index) if open_call is not None:
                if index != open_call or kind not in ("malformed", "truncated", "limit"):
                    raise Violation("a problem inside a call does not withdraw it", event)
                if hold is None:
                    raise Violation("a call was withdrawn although only whole calls were wanted", event)
                if _strict_json(arguments) is not None:
                    raise Violation("a withdrawn call's arguments parse", arguments)
                open_call = None
    if open_call is not None:
        raise Violation("a call neither ended nor was withdrawn", open_call)


def _strict_json(text: str) -> object:
    """The value; `None` if RFC 8259 does not allow the text."""

    def refuse(constant: str) -> None:
        raise ValueError(constant)

    try:
        return json.loads(text, parse_constant=refuse, parse_int=str)
    except ValueError:
        return None


def is_json_object(text: str) -> bool:
    return isinstance(_strict_json(text), dict)


def check_prefix(cut: Message, whole: Message) -> None:
    """A cut invents no call. It may only hide what would have shown that a call which looks whole had more to it."""
    calls, all_calls = ([(call.name, call.arguments) for call in each.tool_calls] for each in (cut, whole))
    if calls != all_calls[: len(calls)] and not any(problem.code in _SEEN_LATE for problem in whole.problems):
        raise Violation("a cut prefix has a call that the whole lacks", (calls, all_calls))


def check_spans(text: str, reading: Reading, length: int | None = None) -> None:
    """`length` is that of the output in tokens, if the spans count those."""
    spans, message = reading.spans, reading.message
    edges = [0, *(span.end for span in spans)]
    if [span.start for span in spans] != edges[:-1] or edges[-1] != (len(text) if length is None else length):
        raise Violation("the spans do not tile the output", spans)
    if any(span.start >= span.end for span in spans if span.call is None):
        raise Violation("an empty span", spans)
    if [span.call for span in spans if span.kind == "call"] != list(range(len(message.tool_calls))):
        raise Violation("the calls and their spans differ", spans)
    if text and sorted(repr(p) for span in spans for p in span.problems) != sorted(map(repr, message.problems)):
        raise Violation("a problem is in no span, or in two", spans)
    if length is not None:
        return
    joined = {
        kind: "".join(text[s.start : s.end] for s in spans if s.kind == kind) for kind in ("content", "reasoning")
    }
    if all(span.kind != "broken_call" for span in spans) and joined["content"] != message.content:
        raise Violation("the content and its spans differ", spans)
    rest = iter(joined["reasoning"])
    if not all(char in rest for char in "".join(message.reasoning.split())):
        raise Violation("reasoning is outside its spans", spans)


def read_in_pieces(pieces: Iterable[str], format: str, finish_reason: str = "stop", **options: object) -> Reading:
    """What `unbraid.read` gives, from an output that arrives in pieces."""
    pieces = list(pieces)
    parser = TracingParser(format, **options)
    message = collect([event for piece in pieces for event in parser.feed(piece)] + parser.finish(finish_reason))
    prose = prose_of("".join(pieces), message, get_format(format), **options)
    return reading_of(message, parser.trace("".join(pieces), message), prose, cut=finish_reason != "stop")


def layout_of(reading: Reading) -> tuple[object, ...]:
    """What must not depend on the chunking or on `hold`."""
    return reading.spans, reading.left_open, reading.well_formed
