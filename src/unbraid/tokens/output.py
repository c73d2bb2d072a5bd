"""One output in token ids: where its prompt leaves it, what of it is padding, and whether it stopped by itself."""

from typing import Any, Final

from unbraid.declaration import Format
from unbraid.events import Event, Problem
from unbraid.parser import PromptState, TracingParser
from unbraid.reading import Reading, prose_of, reading_of
from unbraid.tokens.decoder import Decoder
from unbraid.tokens.ids import as_ids, as_row
from unbraid.tokens.masking import STAND_IN, Mask
from unbraid.tokens.spelled import MaskedParser, Recovery, problem_of
from unbraid.tokens.vocabulary import Vocabulary
from unbraid.tools.definitions import as_sequence

_PROMPT_TAILS: Final = (8, 256, 16_384)


class TokenText:
    """The text of one output, without its padding."""

    def __init__(self, format: Format, vocabulary: Vocabulary, prompt: Any) -> None:
        self._vocabulary = vocabulary
        self.mask = Mask(vocabulary.spellings)
        self.prompt = prompt if isinstance(prompt, str) else self._end_of_prompt(format, prompt)
        continues_text = vocabulary.drops_first_space and bool(PromptState(format, self.prompt).turn)
        self.decoder = Decoder(vocabulary, self.mask, continues_text)
        self._trailing: list[int] = []  # stop tokens and padding, which are text if more follows
        self.unknown_id: int | None = None
        """The first id that has no token, and so no text."""

    def _end_of_prompt(self, format: Format, prompt: Any) -> str:
        """Prompts are long, and only the model's own turn counts."""
        vocabulary = self._vocabulary
        row = [] if prompt is None else as_row(prompt, "prompt")
        end = len(row)
        while end and row[end - 1] in vocabulary.padding and row[end - 1] not in vocabulary.stop_ids:
            end -= 1
        text = ""
        for length in _PROMPT_TAILS if end else ():
            text = Decoder(vocabulary, self.mask).decode(as_ids(row[max(end - length, 0) : end], "prompt"))
            self.mask.marker_came()
            if length >= end or PromptState(format, text).turn != text:
                break
        return text

    def decode(self, ids: list[int]) -> str:
        end = len(ids)
        while end and ids[end - 1] in self._vocabulary.padding:
            end -= 1
        text = ""
        if end:
            text = self.decoder.decode(self._trailing + ids[:end])
            self._trailing.clear()
        self._trailing += ids[end:]
        if self._vocabulary.unknown and self.unknown_id is None:
            self.unknown_id = next(filter(self._vocabulary.unknown.__contains__, ids), None)
        return text

    def finish(self) -> str:
        """The last text. A stop token that the format does not declare would be read as the answer."""
        declared = [id for id in self._trailing if id in self._vocabulary.declared_stops]
        return self.decoder.finish() + (self._vocabulary.markers[declared[0]] if declared else "")

    def finish_reason(self) -> str:
        return "length" if set(self._trailing).isdisjoint(self._vocabulary.stop_ids) else "stop"


class TokenParser:
    """A `Parser` that is fed token ids. `Codec.parser` makes one."""

    def __init__(self, format: Format, text: TokenText, **options: Any) -> None:
        self._parser = MaskedParser(format, text.mask, prompt=text.prompt, **options)
        self._text = text

    @property
    def in_reasoning(self) -> bool:
        return self._parser.in_reasoning

    def feed(self, ids: Any) -> list[Event]:
        """Read the next ids, and return the events that they settle."""
        return self._parser.feed(self._text.decode(as_ids(ids, "ids")))

    def finish(self, reason: str | None = None) -> list[Event]:
        """End the output. Without a reason, it was cut unless its last id before any padding is a stop token."""
        events = self._parser.feed(self._text.finish())
        events += self._parser.finish(self._text.finish_reason() if reason is None else reason)
        return events if self._text.unknown_id is None else [*events, _unknown_token(self._text.unknown_id)]


def _unknown_token(id: int) -> Problem:
    return Problem("malformed", f"the id {id} is not in the tokenizer, and was left out", "", code="unknown_token")


def read_whole(format: Format, output: TokenText, ids: list[int], finish_reason: str | None, **options: Any) -> Reading:
    options |= {"tools": as_sequence(options["tools"]), "prompt": output.prompt}
    parser = TracingParser(format, **options)
    text = output.decode(ids) + output.finish()
    *starts, end = output.decoder.offsets()
    starts += [end] * (len(ids) - len(starts))
    reason = output.finish_reason() if finish_reason is None else finish_reason

    recovery = None
    if not text.isascii() and STAND_IN.search(text):
        recovery = Recovery(format, output.mask.spellings, **options)
        text = recovery.finish(text, reason)
    message = parser.read_rest(text, reason)
    trace = parser.trace(text, message)
    prose = prose_of(text, message, format, **options)
    if recovery is not None:
        for slip, slip_end in recovery.slips:
            message.problems.append(problem_of(slip, len(message.tool_calls) - 1))
            trace.problem_ends.append(slip_end)
        message = output.mask.restored(message)
    if output.unknown_id is not None:
        message.problems.append(_unknown_token(output.unknown_id))
        trace.problem_ends.append(starts[ids.index(output.unknown_id)] + 1)
    return reading_of(message, trace, prose, cut=reason != "stop", token_starts=starts)
