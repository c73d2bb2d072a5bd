"""Have a template write a reply, and tell what the model would have generated from what it would have been given."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from unbraid.detection.markers import in_layout_of, markers_in, shared_end, shared_start
from unbraid.detection.probes import ANSWER, NAME, ONE_CALL, PLAIN_ANSWER, VALUE, Probe
from unbraid.templates.history import THINKING_SWITCHES
from unbraid.templates.template import ChatTemplate, RunawayTemplateError, TemplateError

_QUESTION, _FOLLOW_UP, _FILLER = "Uq7question", "Uq7more", "Xq7filler"
_MAX_TURN_CHARACTERS = 16 * 1024
ID_PREFIX = "functions."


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
        # Reasoning is switched on, because some templates show their markers only then.
        self._thinking: bool | None = True
        if self._render(PLAIN_ANSWER) is None:
            self._thinking = None
        if (answer := self._render(PLAIN_ANSWER)) is None or ANSWER not in answer:
            raise self.refusal(PLAIN_ANSWER) or TemplateError(
                "the text is not a chat template: it does not write the messages that it is given"
            )

        call = self._render(ONE_CALL) or ""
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

    @staticmethod
    def _after_question(rendered: str | TemplateError) -> str | None:
        if isinstance(rendered, TemplateError):
            return None
        text = rendered.rpartition(_QUESTION)[2].replace(_FILLER, "")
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
