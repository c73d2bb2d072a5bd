"""What must hold for every output. `check` raises `Violation` where something does not."""

import itertools
import random
import traceback
from collections.abc import Sequence
from pathlib import Path

import unbraid
from benchmarks.timing import OverCap, cpu_cap
from fuzz.case import TRACER, Case
from tests.oracles import Violation, check_events, check_prefix, check_spans, is_json_object, layout_of, read_in_pieces
from unbraid import Event, Message

HANG = "the parser does not return"


def violation(case: Case, *, every_cut: bool) -> Violation | None:
    """What `check` raises, if anything. It also stops a parser that has gone into a loop."""
    try:
        with cpu_cap(60 if every_cut else 1):
            check(case, every_cut=every_cut)
    except OverCap:
        return Violation(HANG, case.text)
    except Violation as found:
        return found
    return None


def check(case: Case, *, every_cut: bool = True) -> None:
    """The fuzzer tries one chunking and one prefix of each text, for speed. A finding is confirmed with every cut."""
    text, rng = case.text, random.Random(len(case.text) + case.hold)
    places, holds, density = range(1, len(text)), (0, case.hold, None), rng.choice((1, 0.3, 0.3, 0.05))
    scattered = [0, *(place for place in places if rng.random() < density), len(text)]
    chunkings = [([text[start:end] for start, end in itertools.pairwise(scattered)], rng.choice((0, *holds)))]
    cuts = places if every_cut else rng.sample(places, min(1, len(places)))
    if every_cut:
        chunkings += [(["", *text, ""], hold) for hold in holds]
        chunkings += [([text[:cut], text[cut:]], hold) for cut in cuts for hold in holds]

    whole = _parse(case, text, case.finish_reason)
    for call in whole.tool_calls:
        if not is_json_object(call.arguments):
            raise Violation("arguments are no strict JSON object", call.arguments)
    # Whole calls and headers have fields, such as an id or a channel, in which any character is markup.
    if not whole.tool_calls and unbraid.get_format(case.format).messages is None:
        _check_nothing_lost(text, whole)
    for deltas, hold in chunkings:
        events = _stream(case, deltas, hold)
        check_events(events, hold)
        if (streamed := _outcome(unbraid.collect(events))) != _outcome(whole):
            raise Violation("chunking or hold changed the result", (deltas, hold, streamed, "whole", _outcome(whole)))
    _check_reading(case, whole, *chunkings[0])
    for cut in cuts:
        check_prefix(_parse(case, text[:cut], "length"), whole)


def _check_reading(case: Case, whole: Message, deltas: Sequence[str], hold: int | None) -> None:
    try:
        reading = unbraid.read(case.text, case.format, finish_reason=case.finish_reason, **case.options())
        streamed = read_in_pieces(deltas, case.format, case.finish_reason, hold=hold, **case.options())
    except Exception as error:
        raise _raised(error, deltas) from error
    check_spans(case.text, reading)
    if _outcome(reading.message) != _outcome(whole):
        raise Violation("asking for spans changed the result", reading)
    if layout_of(streamed) != layout_of(reading):
        raise Violation("chunking or hold changed the spans", (deltas, hold, streamed, "whole", reading))


def _check_nothing_lost(text: str, message: Message) -> None:
    places = [message.content, message.reasoning, *(problem.text for problem in message.problems)]
    if "".join(places).count(TRACER) < text.count(TRACER):
        raise Violation("text was lost", message)


def _parse(case: Case, text: str, finish_reason: str) -> Message:
    try:
        return unbraid.parse(text, case.format, finish_reason=finish_reason, **case.options())
    except Exception as error:
        raise _raised(error, text) from error


def _stream(case: Case, deltas: Sequence[str], hold: int | None) -> list[Event]:
    try:
        parser = unbraid.Parser(case.format, hold=hold, **case.options())
        return [event for delta in deltas for event in parser.feed(delta)] + parser.finish(case.finish_reason)
    except Exception as error:
        raise _raised(error, deltas) from error


def _raised(error: Exception, output: object) -> Violation:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return Violation(f"raised {type(error).__name__} in {Path(frame.filename).name}, {frame.name}", (error, output))


def _calls(message: Message) -> list[tuple[str, str]]:
    return [(call.name, call.arguments) for call in message.tool_calls]


def _outcome(message: Message) -> tuple[object, ...]:
    return message.content, message.reasoning, _calls(message)
