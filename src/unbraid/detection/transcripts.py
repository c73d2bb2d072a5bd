"""Have a template write a reply, and learn from it the shape of a turn.

A transcript tells what the model would have generated from what it would have been given. A turn's shape is what the
template writes around the calls: the turn's opening, reasoning markers, an answer's wrapper, stop tokens.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from unbraid.declaration import Answer, Tags, written
from unbraid.detection import probes
from unbraid.detection.markers import in_layout_of, markers_in, packed, shared_end, shared_start
from unbraid.detection.probes import ANSWER, NAME, ONE_CALL, PLAIN_ANSWER, THOUGHT, VALUE, Probe
from unbraid.templates.history import THINKING_SWITCHES
from unbraid.templates.template import ChatTemplate, RunawayTemplateError, TemplateError

_QUESTION, _FOLLOW_UP, _FILLER = "Uq7question", "Uq7more", "Xq7filler"
_MAX_TURN_CHARACTERS = 16 * 1024
ID_PREFIX = "functions."
_SPLIT_ARGUMENT = re.compile(r"""\.r?(?:split|partition)\(\s*(['"])([^'"\\\n]{2,80})\1""")
_REASONING_WORD = re.compile("think|thought|reason", re.IGNORECASE)
# Anything longer is prose that the template writes beside the turn.
_MAX_MARKER_CHARACTERS = 120


class Transcript(Struct, frozen=True):
    """A reply as text. `prompt` starts at the end of the user's words. `reply` has only what the text shows."""

    reply: Probe
    prompt: str
    output: str

    @property
    def text(self) -> str:
        return self.prompt + self.output


class Transcriber:
    """Raises `TemplateError` if the template cannot write the simplest conversation."""

    def __init__(self, template: ChatTemplate) -> None:
        self.template = template
        self.ids_name_the_tool = False
        self._epilogue = ""
        # Reasoning is switched on, because some templates show their markers only then.
        self._thinking: bool | None = True
        if self._render(PLAIN_ANSWER) is None:
            self._thinking = None
        if (answer := self._render(PLAIN_ANSWER)) is None or ANSWER not in answer:
            raise self.refusal(PLAIN_ANSWER) or TemplateError(
                "the text is not a chat template: it does not write the messages that it is given"
            )

        call = self._render(ONE_CALL) or ""
        # Command R's template ends every conversation with a turn of instructions.
        epilogue = shared_end(answer, call)
        if len(epilogue) > _MAX_MARKER_CHARACTERS and epilogue in self._question(self._thinking):
            self._epilogue = epilogue
            answer, call = answer.replace(epilogue, ""), call.replace(epilogue, "")
        self.ids_name_the_tool = VALUE in call and NAME not in call and self.call_id(NAME, 0) in call
        self.user_end = self._question(self._thinking, add_generation_prompt=False)
        self.prompt = self._question(self._thinking, add_generation_prompt=True)
        self._unasked_prompt = ""
        if self.prompt == self.user_end:
            # The template ignores `add_generation_prompt`: it opens the model's turn always, or never.
            self._unasked_prompt = _next_turn(answer.partition(ANSWER)[2], self.prompt)
            if not self._unasked_prompt and VALUE in call:
                self.prompt = shared_start(answer.partition(ANSWER)[0], call)

    def transcribe(self, reply: Probe) -> Transcript | None:
        """`None` if the template refuses the reply, or has no way to write it."""
        style = self.template.history
        if (len(reply.calls) > 1 and not style.parallel_calls) or (text := self._render(reply)) is None:
            return None
        content, reasoning = (
            words if words.partition("\n")[0] in text else "" for words in (reply.content, reply.reasoning)
        )
        if reply.calls and content and not reasoning and text == self._render(Probe("", reply.calls, "", content)):
            # The template takes text beside a call for reasoning.
            content, reasoning = "", content
        shown = Probe(reply.about, reply.calls, content, reasoning)
        # Hand-written templates indent a turn's opening differently in each place where they write it.
        text = in_layout_of(self.prompt, text)
        # History may lack what the generation prompt ends with, such as an opened thought.
        prompt = self.prompt if text.startswith(self.prompt) else shared_start(self.prompt, text)
        return Transcript(shown, prompt, text[len(prompt) :].removesuffix(self._unasked_prompt).rstrip())

    def refusal(self, reply: Probe) -> TemplateError | None:
        """The error that the template raises for this reply."""
        rendered = self._attempt(reply, [self._message(reply)], self._thinking)
        return rendered if isinstance(rendered, TemplateError) else None

    def instructions(self) -> str:
        """The whole prompt of a request with tools."""
        rendered = self._attempt(ONE_CALL, [], self._thinking, add_generation_prompt=True)
        return rendered if isinstance(rendered, str) else ""

    def generation_prompt(self, thinking: bool) -> str:
        """`prompt` with reasoning switched on or off, less anything that the switch adds to the user's own turn."""
        user_end, prompt = (self._question(thinking, add_generation_prompt=asked) for asked in (False, True))
        if prompt == user_end or not prompt.startswith(user_end):
            return self.prompt
        return self.user_end + prompt[len(user_end) :]

    def earlier_turn(self, content: str) -> str:
        """What stands between two messages of the user's, when the model answered the first with `content`."""
        turns = (("assistant", content), ("user", _FOLLOW_UP), ("assistant", "Yes."))
        later = [{"role": role, "content": text} for role, text in turns]
        return (self._after_question(self._attempt(PLAIN_ANSWER, later, None)) or "").partition(_FOLLOW_UP)[0]

    def call_id(self, name: str, position: int) -> str:
        return f"{ID_PREFIX}{name}:{position}" if self.ids_name_the_tool else f"iq7d{position:05}"

    def _question(self, thinking: bool | None, **variables: Any) -> str:
        return self._after_question(self._attempt(PLAIN_ANSWER, [], thinking, **variables)) or ""

    def _render(self, reply: Probe) -> str | None:
        return self._after_question(self._attempt(reply, [self._message(reply)], self._thinking))

    def _message(self, reply: Probe) -> dict[str, Any]:
        calls = [
            {"id": self.call_id(name, position), "function": {"name": name, "arguments": arguments}}
            for position, (name, arguments) in enumerate(reply.calls)
        ]
        message = {"role": "assistant", "content": reply.content, "tool_calls": calls}
        if not reply.content and (self.template.history.empty_content or "").strip():
            # The template insists on text beside calls. It gets a word that can be taken out again.
            message["content"] = _FILLER
        if reply.reasoning and self.template.history.reasoning_field:
            message["reasoning"] = reply.reasoning
        return message

    def _attempt(
        self, reply: Probe, later: Sequence[dict[str, Any]], thinking: bool | None, **variables: Any
    ) -> str | TemplateError:
        style = self.template.history
        variables["messages"] = style.adapt([{"role": "user", "content": _QUESTION}, *later])
        variables["tools"] = reply.tools() if style.renders_calls or reply.calls else None
        if thinking is not None:
            variables.update(dict.fromkeys(THINKING_SWITCHES, thinking))
        return self.template.attempt(variables)

    def _after_question(self, rendered: str | TemplateError) -> str | None:
        if isinstance(rendered, TemplateError):
            return None
        text = rendered.rpartition(_QUESTION)[2].replace(_FILLER, "").replace(self._epilogue, "")
        if len(text) > _MAX_TURN_CHARACTERS:
            raise RunawayTemplateError(f"the chat template writes {len(text):,} characters for one short reply")
        return text


def _next_turn(after_answer: str, prompt: str) -> str:
    """The opening of a further turn that follows the answer's stop token, if the template writes one."""
    shared = shared_end(after_answer, prompt)
    markers = markers_in(after_answer)
    if len(markers) < 2 or not shared.strip():
        return ""
    # Where the user's turn ends as the model's does, the shared text starts with the stop token.
    stop = next((marker for marker in markers_in(shared) if prompt.lstrip().startswith(marker)), "")
    return shared.partition(stop)[2] if stop else shared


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
        for stop in self.stop:  # DeepSeek's distilled models get an empty turn after their calls.
            if self.marker and transcript.output.endswith(stop + self.marker + stop):
                transcript = replace(transcript, output=transcript.output.removesuffix(self.marker + stop))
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
