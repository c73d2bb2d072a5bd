"""Whether a format reads back what a template wrote, and which differences are the template's own mistakes.

Some templates write an earlier turn's calls in a way that their model does not. They are written by hand, for a model
that learns its format from the instructions in the prompt. Only a known format is given the benefit of that doubt: a
draft has nothing but the history to go by.
"""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from unbraid.declaration import BodyCall, Format, JsonCall, PythonCall, written
from unbraid.declaration.properties import is_bare
from unbraid.detection import probes
from unbraid.detection.markers import packed
from unbraid.detection.probes import Call
from unbraid.detection.transcripts import Transcriber, Transcript, TurnShape
from unbraid.parser import parse

Outcome = Literal["exact", "repaired", "ambiguous", "unescaped", "spoiled", "misread"]
_BARE_CALLS = re.compile(r"[\[{].*[\]}]", re.DOTALL)
_PUNCTUATION = re.compile(r"""[\s,"']""")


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
    names = [name for name, _ in transcript.reply.calls]
    # Functionary's prompt ends with the first call's opener.
    messages = (parse(output, format, tools=transcript.reply.tools(), prompt=text) for text in ("", transcript.prompt))
    return any([call.name for call in message.tool_calls] == names for message in messages)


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


class Mistake(Struct, frozen=True):
    about: str = ""
    """For people to read."""
    correct: Callable[[Transcript], str] | None = None
    """Gives the output of a reply with calls as the model would write it."""
    spoils_arguments: bool = False
    """It cannot be corrected, so a probe with arguments proves nothing."""

    def corrected(self, transcript: Transcript) -> Transcript:
        if self.correct is None or not transcript.reply.calls:
            return transcript
        return replace(transcript, output=self.correct(transcript))


NO_MISTAKE = Mistake()


def omitted_markers(format: Format, turn: TurnShape, call: Transcript, instructions: str) -> Mistake | None:
    """History has bare calls, although the instructions spell out how this format begins one."""
    syntax = format.calls[0]
    if isinstance(syntax, BodyCall) or is_bare(format, syntax) or not _BARE_CALLS.fullmatch(turn.body(call)):
        return None
    before, _, after = format.render(probes.ONE_CALL.message()).partition(probes.NAME)
    if not after or packed(before).rstrip('"') not in packed(instructions):
        return None

    def correct(transcript: Transcript) -> str:
        calls = "".join(_BARE_CALLS.findall(turn.body(transcript)))
        return transcript.output.replace(calls, written(syntax.open) + calls + written(syntax.close), 1)

    about = f"history leaves out {written(syntax.open).strip()}, which the instructions ask for"
    return Mistake(about, correct)


def misplaced_markers(format: Format, turn: TurnShape, call: Transcript) -> Mistake | None:
    """History puts the markers of a call around the text before it."""
    pairs = [
        (written(syntax.open).strip(), written(syntax.close).strip())
        for syntax in format.calls
        if not isinstance(syntax, BodyCall)
    ]
    empty = [pair for pair in pairs if all(pair) and packed(turn.body(call)).startswith("".join(pair))]
    if not empty:
        return None
    opener, closer = empty[0]
    return Mistake(
        f"history puts {opener} and {closer} around the text before a call",
        lambda transcript: transcript.output.replace(opener, "", 1).replace(closer, "", 1),
    )


def omitted_punctuation(format: Format, turn: TurnShape, call: Transcript) -> Mistake | None:
    """History writes a call as this format does, but without the quotes or the commas of its arguments."""
    ours = format.render(probes.ONE_CALL.message())
    theirs = turn.body(call)
    if len(packed(theirs)) >= len(packed(ours)) or _PUNCTUATION.sub("", ours) != _PUNCTUATION.sub("", theirs):
        return None
    return Mistake("history leaves quotes or commas out of the arguments", spoils_arguments=True)
