"""What a template writes around the calls: the turn's opening, reasoning markers, an answer's wrapper, stop tokens."""

import re
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from unbraid.declaration import Answer, Tags, written
from unbraid.detection import probes
from unbraid.detection.markers import markers_in, packed, shared_end, shared_start
from unbraid.detection.probes import ANSWER, NAME, THOUGHT
from unbraid.detection.transcripts import Transcriber, Transcript

_SPLIT_ARGUMENT = re.compile(r"""\.r?(?:split|partition)\(\s*(['"])([^'"\\\n]{2,80})\1""")
_REASONING_WORD = re.compile("think|thought|reason", re.IGNORECASE)
# Anything longer is prose that the template writes beside the turn.
_MAX_MARKER_CHARACTERS = 120


class TurnShape(Struct, frozen=True):
    opening: str
    """From the end of the user's words to where the model's own markup starts."""
    marker: str
    """The part of `opening` that is not the end of the user's turn."""
    reasoning: Tags | None
    answer: Answer | None = None
    stop: tuple[str, ...] = ()

    @property
    def has_messages(self) -> bool:
        """The turn is opened anew after the reasoning."""
        return bool(self.marker and self.reasoning and self.marker in written(self.reasoning.close))

    def as_generated(self, transcript: Transcript) -> Transcript | None:
        """Undo what history has and a model's turn does not. `None` if the template made two turns of the reply."""
        output = packed(transcript.output)
        new_turns = (packed(stop + self.marker) for stop in self.stop)
        has_both = transcript.reply.content and transcript.reply.calls
        if has_both and self.marker and not self.has_messages and any(joint in output for joint in new_turns):
            return None
        if self.reasoning and not transcript.reply.reasoning:
            prompt, opener, _ = transcript.prompt.rpartition(written(self.reasoning.open).strip())
            if opener and written(self.reasoning.close).strip() not in transcript.text[len(prompt) :]:
                # The prompt opens a thought, and history leaves out both the thought and its closer.
                return replace(transcript, prompt=prompt)
        return transcript

    def body(self, transcript: Transcript) -> str:
        """An output without the stop tokens, and without the empty thought that some templates put first."""
        text = transcript.output
        if self.reasoning is not None:
            opener, closer = written(self.reasoning.open).strip(), written(self.reasoning.close).strip()
            text = re.sub(rf"\A\s*(?:{re.escape(opener)})?\s*{re.escape(closer)}", "", text)
        for _ in self.stop:
            text = next((text.removesuffix(stop) for stop in self.stop if text.endswith(stop)), text).rstrip()
        return text.strip()


def study_turn(transcriber: Transcriber, basic: Mapping[str, Transcript]) -> TurnShape:
    """`basic` holds the transcripts of the basic probes, by what they are about."""
    answer = basic[probes.PLAIN_ANSWER.about]
    calls = basic.get(probes.TWO_CALLS.about) or basic.get(probes.ONE_CALL.about)
    thinking, not_thinking = transcriber.generation_prompt(True), transcriber.generation_prompt(False)
    answering = answer.text.partition(ANSWER)[0]
    opening = shared_start(thinking, not_thinking, answering)
    reasoning = _rendered_reasoning(opening, basic) or _implied_reasoning(
        transcriber, *(text[len(opening) :] for text in (thinking, not_thinking, answering))
    )
    if reasoning is not None:
        opening = opening.partition(written(reasoning.open).strip())[0]
    marker = opening.removeprefix(transcriber.user_end).strip() or opening.strip()
    turn = TurnShape(opening, marker if _are_markers(marker) else "", reasoning)

    before, _, ending = turn.body(answer).partition(ANSWER)
    wrapper = None
    if before and ending.strip():
        stop = shared_end(ending, calls.output) if calls else ""
        close = ending.removesuffix(stop) if ending.removesuffix(stop).strip() else _through_first_marker(ending)
        if _are_markers(before, close):
            wrapper, ending = Answer(before, close), ending.removeprefix(close)
    return replace(turn, answer=wrapper, stop=_stop_tokens(transcriber, ending.strip(), calls))


def _rendered_reasoning(opening: str, basic: Mapping[str, Transcript]) -> Tags | None:
    """The markers around reasoning that the template writes."""
    shown = [basic.get(reply.about) for reply in (probes.REASONED_ANSWER, probes.REASONED_CALL)]
    texts = [transcript.text for transcript in shown if transcript and transcript.reply.reasoning]
    if not texts:
        return None
    before = texts[0].partition(THOUGHT)[0]
    opener = before.removeprefix(opening).lstrip()
    if not opener and before.strip():
        opener = before[before.rindex(markers_in(before)[-1]) :]
    afters = [re.split(f"{ANSWER}|{NAME}", text.partition(THOUGHT)[2])[0] for text in texts]
    closer = shared_start(*afters) if len(afters) > 1 else _through_first_marker(afters[0])
    return Tags(opener, closer) if _are_markers(opener, closer) else None


def _implied_reasoning(transcriber: Transcriber, thinking: str, not_thinking: str, answering: str) -> Tags | None:
    """The markers of a template that never writes reasoning, but opens it, closes it, or cuts it from history.

    The three texts are what follows the turn's opening: in a prompt with reasoning on, with it off, before an answer.
    """
    source = transcriber.template.source
    closed = markers_in(not_thinking) if not_thinking != thinking else []
    closers = [match[2] for match in _SPLIT_ARGUMENT.finditer(source) if _cuts_history(transcriber, match[2])]
    closers += closed[-1:] or [marker for marker in markers_in(not_thinking + answering) if "/" in marker]
    openers = [text.partition(closers[0])[0] if closers else text for text in (thinking, not_thinking)]
    openers = [opener.lstrip() for opener in openers if opener.strip()]
    if closers and not openers and "/" in closers[0]:
        openers = [closers[0].replace("/", "", 1)]
    if openers and not closers:
        closer = re.sub(r"(?=\w)", "/", openers[0].strip(), count=1)
        closers = [closer] if closer in source or _REASONING_WORD.search(closer) else []
    return Tags(openers[0], closers[0]) if openers and closers and _are_markers(openers[0], closers[0]) else None


def _cuts_history(transcriber: Transcriber, marker: str) -> bool:
    text = transcriber.earlier_turn(THOUGHT + marker + ANSWER)
    return bool(marker.strip()) and ANSWER in text and THOUGHT not in text


def _stop_tokens(transcriber: Transcriber, ending: str, calls: Transcript | None) -> tuple[str, ...]:
    tokens = markers_in(ending)
    if "".join(tokens) != packed(ending):
        tokens = [ending]
    if ending and calls and calls.output and not calls.output.endswith(tokens[-1]):
        # A turn with calls may have a stop token of its own. A marker that also occurs earlier closes a call.
        last = markers_in(calls.output)[-1]
        if calls.output.endswith(last) and calls.output.count(last) == 1 and probes.OTHER_VALUE not in last:
            tokens.append(last)
    if not ending and "eos_token" not in transcriber.template.source:
        # With no stop token in the template, the model stops by opening the user's turn.
        tokens = markers_in(transcriber.earlier_turn(ANSWER).partition(ANSWER)[2])[:1]
    return tuple(dict.fromkeys(filter(_are_markers, tokens)))


def _are_markers(*texts: str) -> bool:
    return all(text.strip() and len(text) <= _MAX_MARKER_CHARACTERS for text in texts)


def _through_first_marker(text: str) -> str:
    if not text.strip():
        return text
    rest = text.partition(markers_in(text)[0])[2].lstrip()
    return text[: len(text) - len(rest)]
