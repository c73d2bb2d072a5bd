"""Whether a format reads back what a template wrote."""

import json
from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from unbraid.declaration import Format, JsonCall, PythonCall
from unbraid.detection.probes import Call
from unbraid.detection.transcripts import Transcriber, Transcript
from unbraid.parser import parse

Outcome = Literal["exact", "repaired", "ambiguous", "unescaped", "spoiled", "misread"]


class ReadBack(Struct, frozen=True):
    """Three outcomes are the template's fault. `ambiguous`: it writes the same text for what was read. `unescaped`: it
    left a quoted string raw. `spoiled`: it cannot write arguments at all.
    """

    transcript: Transcript
    outcome: Outcome
    fault: str = ""


def read_back(format: Format, transcript: Transcript, transcriber: Transcriber) -> ReadBack:
    """A difference that the template itself causes is told apart from a misreading."""
    reply = transcript.reply
    message = parse(transcript.output, format, tools=reply.tools(), prompt=transcript.prompt)
    calls = tuple((call.name, json.loads(call.arguments)) for call in message.tool_calls)
    if _canonical(calls) != _canonical(reply.calls):
        fault = f"the calls were read as {_canonical(calls)}" if calls else "no call was found"
    elif message.content.strip() != reply.content:
        fault = f"the answer was read as {message.content!r}"
    elif message.reasoning.strip() != reply.reasoning:
        fault = f"the reasoning was read as {message.reasoning!r}"
    elif serious := [problem for problem in message.problems if problem.kind != "repaired"]:
        fault = serious[0].message
    else:
        return ReadBack(transcript, "repaired" if message.problems else "exact")

    if _canonical(calls) != _canonical(reply.calls):
        same_calls = [name for name, _ in calls] == [name for name, _ in reply.calls]
        again = transcriber.transcribe(replace(reply, calls=calls)) if same_calls else None
        if again is not None and again.output == transcript.output:
            return ReadBack(transcript, "ambiguous", "the template writes other values in the same way")
        if _quotes_strings(format) and _has_raw_string(transcript):
            return ReadBack(transcript, "unescaped", "the template does not escape its strings")
    return ReadBack(transcript, "misread", fault)


def finds_calls(format: Format, transcript: Transcript, output: str) -> bool:
    """A quick first test, which does not mind what else is in the output."""
    message = parse(output, format, tools=transcript.reply.tools())
    return [call.name for call in message.tool_calls] == [name for name, _ in transcript.reply.calls]


def count(readings: Iterable[ReadBack], *outcomes: Outcome) -> int:
    return sum(reading.outcome in outcomes for reading in readings)


def _canonical(calls: Iterable[Call]) -> str:
    # As text, so that `true` and `1` differ.
    return json.dumps(list(calls), sort_keys=True, ensure_ascii=False)


def _quotes_strings(format: Format) -> bool:
    return isinstance(format.calls[0], (JsonCall, PythonCall))


def _has_raw_string(transcript: Transcript) -> bool:
    values: list[Any] = [value for _, arguments in transcript.reply.calls for value in arguments.values()]
    return any(
        f"{quote}{value}{quote}" in transcript.output
        for value in values
        for quote in "\"'"
        if isinstance(value, str) and any(special in value for special in (quote, "\\", "\n"))
    )
