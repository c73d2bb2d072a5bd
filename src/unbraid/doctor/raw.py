"""The same questions without the server's parser: the prompt goes to `/completions`, and unbraid reads the text.

That shows what the model writes, which is the only way to see a call that the chat route drops without a trace.
"""

import re
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from unbraid.declaration import Format
from unbraid.doctor import probes
from unbraid.doctor.checks import Outcome, Replies
from unbraid.doctor.endpoint import Endpoint
from unbraid.doctor.findings import Cure, Finding, Observation, is_own_call, quoted
from unbraid.doctor.probes import Probe
from unbraid.doctor.replies import Json, Reply, decoded
from unbraid.extras import MissingExtraError, require
from unbraid.mending import guess
from unbraid.message import Message
from unbraid.parser import parse
from unbraid.proxy.upstream.dialects import GENERIC, marker_tokens

if TYPE_CHECKING:
    from unbraid.templates.template import ChatTemplate

PROBES = (probes.ONE_CALL, probes.PARALLEL, probes.TYPED)
REQUESTS = 1 + 2 * len(PROBES)
"""At most: one for the template, and for each probe one for its prompt and one for its output."""
NAME = "raw_route"


class RawOutput(Struct, frozen=True):
    probe: Probe
    text: str
    counts: Reply
    """Only its usage is filled in."""
    prompt: str
    """Its end is enough to tell whether reasoning is open."""
    format: Format | None
    """`None` also where a format reads the text, but would not have written it."""
    message: Message

    @property
    def calls(self) -> list[tuple[str, Any]]:
        return [(call.name, decoded(call.arguments)) for call in self.message.tool_calls]

    def to_record(self) -> Json:
        """As a line of a log for `unbraid parse`."""
        return {"output": self.text, "prompt": self.prompt, "tools": self.probe.tools}


class RawRoute:
    def __init__(self, endpoint: Endpoint, template: "ChatTemplate | None", format: Format | None) -> None:
        self.format = format
        """The model's, if it was given, or its template or its output tells."""
        self.outputs: list[RawOutput] = []
        self._endpoint = endpoint
        self._template = template
        self._is_served_template = template is None
        self._hides_tools = self._hides_results = False
        self._obstacle = ""

    def ask(self, max_tokens: int) -> None:
        try:
            self._find_template()
            for probe in PROBES:
                self.outputs.append(self._complete(probe, max_tokens))
        except (ValueError, MissingExtraError) as error:
            self._obstacle = str(error)
        self.format = self.format or next(
            (output.format for output in self.outputs if output.format and output.calls), None
        )

    def compare(self, replies: Replies) -> Outcome:
        if self._hides_tools and not replies.parses_calls(streamed=False):
            finding = Finding("server", "the server's chat template leaves the tools out of the prompt", Cure.TEMPLATE)
            return Outcome(NAME, finding, [replies.pairs[probes.ONE_CALL][0]])
        second_turn = replies.pairs[probes.RESULT][0]
        if self._hides_results and probes.FORECAST not in second_turn.reply.content.lower():
            finding = Finding("server", "the server's chat template leaves a tool's result out", Cure.TEMPLATE)
            return Outcome(NAME, finding, [second_turn])
        pairs = [(raw, replies.pairs[raw.probe][0]) for raw in self.outputs]
        pairs = [(raw, chat) for raw, chat in pairs if not chat.exchange.unanswered]
        for raw, chat in pairs:
            if raw.format and _is_lost(raw, chat):
                detail = f"the model writes a right call in the format {raw.format.name}, which the chat route "
                detail += f"{'changes' if chat.calls else 'does not send'}: {quoted(raw.text)}"
                cure = Cure.BETTER_PARSER if replies.parses_calls(streamed=False) else Cure.CALL_PARSER
                return Outcome(NAME, Finding("server", detail, cure, raw.format), [chat])
        if not pairs:
            return Outcome(NAME, Finding("skipped", self._obstacle or "the chat route did not answer"))
        same = sum(raw.calls == chat.calls for raw, chat in pairs)
        if not same:
            return Outcome(NAME, Finding("skipped", "the model wrote other outputs on the two routes"))
        written = f" in the format {self.format.name}" if self.format else ""
        return Outcome(NAME, Finding("pass", f"{same} of {len(pairs)} raw outputs{written} give the same calls"))

    def _find_template(self) -> None:
        if self._template is None:
            properties = self._endpoint.look_up(f"{self._endpoint.root}/props")  # llama-server's
            source = properties.get("chat_template_tool_use") or properties.get("chat_template")
            if not (source and isinstance(source, str)):
                return
            require("detect", "jinja2")
            from unbraid.templates.template import ChatTemplate

            self._template = ChatTemplate(source, {"eos_token": str(properties.get("eos_token", ""))})
            history = probes.RESULT.request(1, probes.turn_with_result(Reply(), ""), stream=False)["messages"]
            prompt = self._template.attempt({"messages": history, "tools": probes.RESULT.tools})
            if isinstance(prompt, str):  # A template that refuses has shown that on the chat route, if it matters.
                self._hides_results = probes.FORECAST not in prompt
        if self.format is None:
            from unbraid.detection import detect

            try:
                self.format = detect(self._template)
            except ValueError:
                self.format = None  # A template that writes no calls. The output may still show a format.

    def _prompt(self, probe: Probe) -> str | list[Any]:
        messages = [{"role": "user", "content": probe.question}]
        if self._template is not None:
            # Servers add the first token themselves.
            prompt = self._template.render(messages, probe.tools, add_generation_prompt=True, bos_token="")
            self._hides_tools = self._is_served_template and probe.tools[0]["function"]["name"] not in prompt
            return prompt
        # vLLM and SGLang render a chat here, with the template that they serve.
        question = {"model": self._endpoint.model, "messages": messages, "tools": probe.tools}
        ids = self._endpoint.look_up(f"{self._endpoint.root}/tokenize", question).get("tokens")
        if not (ids and isinstance(ids, list)):
            raise ValueError("the endpoint does not give its chat template; --template names it")
        return ids

    def _complete(self, probe: Probe, max_tokens: int) -> RawOutput:
        prompt = self._prompt(probe)
        request = {"model": self._endpoint.model, "prompt": prompt, "max_tokens": max_tokens, "temperature": 0}
        request |= {**GENERIC.raw_text, "preserved_tokens": marker_tokens(self.format) if self.format else []}
        match self._endpoint.look_up(f"{self._endpoint.url}/completions", request, generates=True):
            case {"choices": [{"text": str(text), **choice}, *_], **completion}:
                ending = "length" if choice.get("finish_reason") == "length" else "stop"
                usage = completion.get("usage")
            case _:
                raise ValueError("the endpoint does not complete raw text")
        found = guess(text, tools=probe.tools, finish_reason=ending, format=self.format)
        format = self.format or (found.format if found else None)
        tail = prompt if isinstance(prompt, str) else found.prompt if found else ""
        message = parse(text, format, tools=probe.tools, prompt=tail, finish_reason=ending) if format else Message(text)
        if format and not is_own_call(text, format, self.format):
            format = None
        return RawOutput(probe, text, Reply(usage=usage if isinstance(usage, dict) else {}), tail, format, message)


def _is_lost(raw: RawOutput, chat: Observation) -> bool:
    """The model wrote just what was asked, and the chat route gave something else for that same output."""
    if raw.message.problems or not raw.probe.is_met_by(raw.calls) or raw.probe.is_met_by(chat.calls):
        return False
    if failure := chat.without_reply():
        return failure.verdict == "server"
    # The parser reads `functions.get_weather` as the tool that it means. A server may pass on what the model wrote.
    has_other_names = not {name for name, _ in chat.calls} <= {name for name, _ in raw.calls}
    if chat.reply.is_cut or has_other_names or not _is_left_of(raw, chat):
        return False
    counts = [(raw.counts.tokens(kind), chat.reply.tokens(kind)) for kind in ("prompt", "completion")]
    # One route may count the first or the last token, and the other not.
    if any(one and other and abs(one - other) > 1 for one, other in counts):
        return False
    # With no count of its tokens, a reply with fewer calls may be all that the model wrote that time.
    return all(counts[1]) or not chat.calls


def _is_left_of(raw: RawOutput, chat: Observation) -> bool:
    """Whether the reply could be made of the raw text: a parser loses words, but has none of its own."""
    parts = chat.reply.content, *(str(arguments) for _, arguments in chat.calls)
    return all(word in raw.text.lower() for part in parts for word in re.findall(r"\w+", part.lower()))
