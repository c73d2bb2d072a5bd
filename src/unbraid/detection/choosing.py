"""Choose, on evidence, the format that a template writes: a known one, or else a draft."""

from collections.abc import Callable, Iterator
from difflib import SequenceMatcher

from msgspec import Struct
from msgspec.structs import replace

from unbraid.declaration import Format, written
from unbraid.detection import clues, judging, probes
from unbraid.detection.drafting import propose
from unbraid.detection.judging import NO_MISTAKE, Mistake, ReadBack, count, finds_calls, read_back
from unbraid.detection.markers import packed
from unbraid.detection.transcripts import Transcriber, Transcript, TurnShape, study_turn
from unbraid.formats import ALL
from unbraid.formats.registry import get_format, list_formats
from unbraid.templates.template import ChatTemplate


class NoCallsError(ValueError):
    """The template renders no calls, and its instructions do not tell how they are written."""

    def __init__(self, message: str, turn: TurnShape | None = None) -> None:
        super().__init__(message)
        self._turn = turn

    def around_calls(self, base: Format) -> Format:
        """`base`, with the reasoning markers, the stop tokens and the turn's opening that the template does show."""
        turn = self._turn
        if turn is None:
            return base
        reasoning = (turn.reasoning, *base.reasoning) if turn.reasoning else base.reasoning
        opening = (turn.marker,) if turn.marker else ()
        return replace(base, reasoning=reasoning, stop=(*turn.stop, *base.stop), turn=(*opening, *base.turn))


class Finding(Struct, frozen=True):
    """A format, and the evidence for it."""

    format: Format
    readings: tuple[ReadBack, ...]
    additions: tuple[str, ...] = ()
    """What was added to a known format, for people to read."""
    also_fit: tuple[str, ...] = ()
    """Known formats that read the probes as well, but are further from the template or later in the list."""
    mistake: str = ""
    """What the template gets wrong in history, for people to read."""
    taught_by: str = ""
    """Where the template renders no call: the text in its instructions that told the format."""

    @property
    def flaws(self) -> tuple[int, int]:
        return count(self.readings, "misread", "unescaped", "ambiguous", "spoiled"), count(self.readings, "repaired")


def examine(template: ChatTemplate) -> Finding:
    """Raises `ValueError` if the template neither renders nor teaches calls, or if nothing reads them back."""
    try:
        return _Examination(template).finding()
    except ValueError as error:
        if template.origin:
            error.args = (f"{template.origin}: {error}",)
        raise


class _Examination:
    def __init__(self, template: ChatTemplate) -> None:
        self._transcriber = Transcriber(template)
        replies = probes.BASIC if template.history.renders_calls else (probes.PLAIN_ANSWER, probes.REASONED_ANSWER)
        basic = self._transcribe(replies)
        self._turn = study_turn(self._transcriber, basic)
        self._renders_calls = probes.ONE_CALL.about in basic
        self._basic = self._as_generated(basic)
        self._hard = self._as_generated(self._transcribe(probes.HARD if self._renders_calls else ()))
        if (thought := self._turn.reasoning) and not any(shown.reply.reasoning for shown in self._basic.values()):
            # The model reasons although its history never does, so this probe is put together here.
            answer = self._basic[probes.PLAIN_ANSWER.about]
            output = written(thought.open) + probes.THOUGHT + written(thought.close) + self._turn.body(answer)
            self._basic[probes.REASONED_ANSWER.about] = Transcript(probes.REASONED_ANSWER, self._turn.opening, output)

    def finding(self) -> Finding:
        if not self._renders_calls:
            return self._from_instructions()
        turn = self._turn
        call = self._basic[probes.ONE_CALL.about]
        with_tools = self._transcriber.instructions()
        known = (
            self._best_known(lambda format: judging.omitted_markers(format, turn, call, with_tools))
            or self._best_known(lambda format: judging.misplaced_markers(format, turn, call))
            or self._best_known(lambda _: NO_MISTAKE)
        )
        # A format that must repair even the simplest call only tolerates this template.
        if known is not None and known.readings[0].outcome == "exact":
            return known
        drafts = [self._judge(proposal) for proposal in propose(self._transcriber, turn, self._basic)]
        sound = [draft for draft in drafts if not count(draft.readings, "misread", "unescaped")]
        best = min([*filter(None, [known]), *sound], key=lambda finding: finding.flaws, default=None)
        best = best or self._best_known(lambda format: judging.omitted_punctuation(format, turn, call))
        if best is None:
            cause = self._unexplained(drafts)
            raise ValueError(f"no known format fits the chat template, and {cause}. {self._advice(call.output)}")
        return best

    def _from_instructions(self) -> Finding:
        """SmolLM3's and Granite 3.3's templates tell the model how to call, but skip the calls that it has made."""
        if taught := clues.taught(_known_formats(), self._transcriber.instructions(), self._turn.stop):
            format, evidence = taught
            for version, additions in self._amendments(format):
                if not count((finding := self._judge(version, additions)).readings, "misread"):
                    return replace(finding, taught_by=evidence)
        raise NoCallsError(self._without_calls(), self._turn)

    def _advice(self, call: str = "") -> str:
        text = "\n".join([self._transcriber.template.source, *self._turn.stop, call])
        names = ", ".join(clues.likeliest(_known_formats(), text))
        return (
            f"Name a format with --format, or with `format=` in Python. Likeliest: {names}; `unbraid formats` lists all"
        )

    def _best_known(self, mistake_for: Callable[[Format], Mistake | None]) -> Finding | None:
        """Of the formats for which the template makes a mistake of one kind, the one that fits best."""
        suspected = ((format, mistake_for(format)) for format in _known_formats())
        fits = (self._fit(format, mistake) for format, mistake in suspected if mistake is not None)
        ranked = sorted(filter(None, fits), key=self._rank)
        if not ranked:
            return None
        best, *others = ranked
        return replace(best, also_fit=tuple(fit.format.name for fit in others if fit.flaws == best.flaws))

    def _transcribe(self, replies: tuple[probes.Probe, ...]) -> dict[str, Transcript]:
        transcripts: dict[str, Transcript] = {}
        for transcript in filter(None, map(self._transcriber.transcribe, replies)):
            # Where the template drops the reasoning or the text, what is left is a probe that is already there.
            if not any(transcript.text == earlier.text for earlier in transcripts.values()):
                transcripts[transcript.reply.about] = transcript
        return transcripts

    def _as_generated(self, transcripts: dict[str, Transcript]) -> dict[str, Transcript]:
        return {shown.reply.about: shown for shown in map(self._turn.as_generated, transcripts.values()) if shown}

    def _judge(self, format: Format, additions: tuple[str, ...] = (), mistake: Mistake = NO_MISTAKE) -> Finding:
        """Stops at the first basic probe that is misread."""
        readings = []
        for transcript in self._basic.values():
            readings.append(self._read_back(format, transcript, mistake))
            if readings[-1].outcome == "misread":
                break
        else:
            readings += (self._read_back(format, transcript, mistake) for transcript in self._hard.values())
        return Finding(format, tuple(readings), additions, mistake=mistake.about)

    def _read_back(self, format: Format, transcript: Transcript, mistake: Mistake) -> ReadBack:
        reading = read_back(format, mistake.corrected(transcript), self._transcriber)
        has_arguments = any(arguments for _, arguments in transcript.reply.calls)
        if reading.fault and has_arguments and mistake.spoils_arguments:
            return ReadBack(transcript, "spoiled", mistake.about)
        return reading

    def _fit(self, format: Format, mistake: Mistake) -> Finding | None:
        call = mistake.corrected(self._basic[probes.ONE_CALL.about])
        outputs = {call.output, self._turn.body(call)}
        if not mistake.spoils_arguments and not any(finds_calls(format, call, output) for output in outputs):
            return None
        findings = (self._judge(version, additions, mistake) for version, additions in self._amendments(format))
        return next((finding for finding in findings if not count(finding.readings, "misread")), None)

    def _amendments(self, format: Format) -> Iterator[tuple[Format, tuple[str, ...]]]:
        """The format as it is, and then with what it lacks of this template's markup around the calls."""
        versions: list[tuple[Format, tuple[str, ...]]] = [(format, ())]
        if self._transcriber.template.history.nine_character_ids and format.ids == "random":
            versions = [(replace(format, ids="nine_alphanumerics"), ("ids of nine letters and digits",))]
        if stop := tuple(token for token in self._turn.stop if token not in format.stop):
            said = "the stop token " + " and ".join(stop)
            versions += [(replace(base, stop=(*stop, *base.stop)), (*rest, said)) for base, rest in versions]
        if (thought := self._turn.reasoning) and format.messages is None:
            said = f"reasoning between {self._reasoning_markers()}"
            versions += [
                (replace(base, reasoning=(thought, *base.reasoning)), (*rest, said)) for base, rest in versions
            ]
        for version, additions in versions:
            yield (replace(version, aliases=(), verified=()) if additions else version), additions

    def _rank(self, finding: Finding) -> tuple[int, ...]:
        """Lower is better. A stop token comes late, since it tells of the base model more than of the format."""
        distance, dialect = min(
            (self._distance(replace(finding.format, calls=(syntax,))), position)
            for position, syntax in enumerate(finding.format.calls)
        )
        is_named = clues.is_named_in(finding.format, self._transcriber.template.origin)
        return (*finding.flaws, distance, dialect, len(finding.additions), not is_named)

    def _distance(self, format: Format) -> int:
        """How many characters, whitespace aside, the format itself would write otherwise."""
        distance = 0
        for reply in (probes.ONE_CALL, probes.TWO_CALLS, probes.PLAIN_ANSWER):
            if reply.about not in self._basic:
                continue
            ours = packed(format.render(reply.message()))
            theirs = packed(self._turn.body(self._basic[reply.about]))
            blocks = SequenceMatcher(None, ours, theirs, autojunk=False).get_matching_blocks()
            distance += len(ours) + len(theirs) - 2 * sum(block.size for block in blocks)
        return distance

    def _unexplained(self, drafts: list[Finding]) -> str:
        if self._turn.has_messages:
            return "it writes a turn as several messages with headers, which cannot be drafted"
        if not drafts:
            call = probes.quoted(self._basic[probes.ONE_CALL.about].output)
            return f"its calls are in no syntax that can be drafted: one is written {call}"
        nearest = min(drafts, key=lambda draft: (-len(draft.readings), draft.flaws))
        failed = next(reading for reading in nearest.readings if reading.outcome in ("misread", "unescaped"))
        about, output = failed.transcript.reply.about, probes.quoted(failed.transcript.output)
        return f"a draft failed on the probe with {about}: {failed.fault[:200]}, in {output}"

    def _without_calls(self) -> str:
        refusal = self._transcriber.refusal(probes.ONE_CALL)
        cause = f" (given one, {refusal})" if refusal else ""
        reasoning = f", though it has reasoning between {self._reasoning_markers()}" if self._turn.reasoning else ""
        return f"the chat template renders no tool calls{cause}{reasoning}. {self._advice()}"

    def _reasoning_markers(self) -> str:
        thought = self._turn.reasoning
        return f"{written(thought.open).strip()} and {written(thought.close).strip()}" if thought else ""


def _known_formats() -> list[Format]:
    """The built-in formats in their order of precedence, and then those of other packages."""
    built_in = {format.name for format in ALL}
    return [*ALL, *(get_format(name) for name in list_formats() if name not in built_in)]
