"""Mistakes that a template makes when it writes an earlier turn's calls, and that its model does not make.

Such templates are written by hand, for a model that learns its format from the instructions in the prompt. Only a
known format is given the benefit of the doubt: a draft has nothing but the history to go by.
"""

import re
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from unbraid.declaration import BodyCall, Format, written
from unbraid.declaration.properties import is_bare
from unbraid.detection import probes
from unbraid.detection.markers import packed
from unbraid.detection.transcripts import Transcript
from unbraid.detection.turns import TurnShape

_BARE_CALLS = re.compile(r"[\[{].*[\]}]", re.DOTALL)
_PUNCTUATION = re.compile(r"""[\s,"']""")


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


NONE = Mistake()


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
