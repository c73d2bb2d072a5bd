"""What one reply shows, as `mend` and the parser read it.

The server is blamed only for what no model could have caused: markup that is well formed and was not parsed, a call
that no client can use, a promise of the protocol that was broken. What a weak model could have written is the model's.
"""

import json
import re
from enum import Enum, auto
from typing import Any, Literal

from msgspec import Struct

from unbraid.declaration import Format
from unbraid.declaration.properties import has_bare_calls, markup_of
from unbraid.doctor.endpoint import Exchange
from unbraid.doctor.probes import CUT, Probe
from unbraid.doctor.replies import decoded
from unbraid.events import Problem
from unbraid.formats import ALL
from unbraid.mending import Fault, guess, mend
from unbraid.mending.guessing import has_spelling_of
from unbraid.message import Message, ToolCall
from unbraid.parser import parse

Verdict = Literal["pass", "server", "model", "skipped"]

_QUOTED_CHARACTERS = 100
_LEAKS = (
    Fault.CALL_IN_CONTENT,
    Fault.STRIPPED_TOKENS,
    Fault.UNMENDED_CALL,
    Fault.UNOFFERED_CALL,
    Fault.UNFIT_CALL,
)
_SPECIAL_TOKEN = re.compile(r"<[|｜][^<>|｜\s]+[|｜]?>|<\w+\|>|｜[A-Z]+｜|\[/?[A-Z_]{4,}\]")
# More than an end token and an empty block of reasoning.
_TOKENS_OF_AN_EMPTY_REPLY = 8


class Cure(Enum):
    CALL_PARSER = auto()
    """The server has no parser for the model's calls, or the wrong one."""
    REASONING_PARSER = auto()
    BETTER_PARSER = auto()
    """Its parser or its wire has a fault that only other code can avoid."""
    MEND = auto()
    TEMPLATE = auto()
    MORE_TOKENS = auto()


class Finding(Struct, frozen=True):
    verdict: Verdict
    detail: str
    cure: Cure | None = None
    format: Format | None = None
    """What the leaked markup looks like."""
    can_mend: bool = False


class Observation:
    """A probe's exchange, and what `mend` finds in the reply."""

    def __init__(self, probe: Probe, exchange: Exchange, format: Format | None) -> None:
        self.probe = probe
        self.exchange = exchange
        self.reply = reply = exchange.reply
        self.calls: list[tuple[str, Any]] = [(call.name, decoded(call.arguments)) for call in reply.calls]
        self._hint = format
        self._ending = "length" if reply.is_cut else "stop"
        self.problems: list[Problem] = []
        if reply.error is None:
            self.problems = mend(reply.message, tools=probe.tools, finish_reason=reply.ending, format=format).problems

    def problem(self, *faults: Fault) -> Problem | None:
        return next((problem for problem in self.problems if problem.code in faults), None)

    def looks_like(self, text: str) -> Format | None:
        found = guess(text, tools=self.probe.tools or None, finish_reason=self._ending, format=self._hint)
        return found.format if found else None

    def without_reply(self, cure: Cure | None = Cure.BETTER_PARSER) -> Finding | None:
        error = self.reply.error
        if self.exchange.unanswered:
            return Finding("skipped", self.exchange.unanswered)
        if error is None:
            return None
        if self.reply.status in (400, 413) and any(
            words in error.lower() for words in ("context", "too long", "too large")
        ):
            return Finding("skipped", f"the request does not fit: {quoted(error, 200)}", Cure.MORE_TOKENS)
        if self.reply.refused_text is not None:
            return self._refused_call(self.reply.refused_text)
        return Finding("server", f"a valid request failed: {quoted(error, 200)}", cure)

    def _refused_call(self, text: str) -> Finding:
        """Groq answers 400 where a call does not parse or does not fit, which is mostly the model's doing."""
        if self.probe is CUT:
            return Finding("pass", "a cut call is refused with an error")
        mended = mend({"content": text}, tools=self.probe.tools, format=self._hint)
        if mended.tool_calls and all(problem.code == Fault.CALL_IN_CONTENT for problem in mended.problems):
            format = self.looks_like(text)
            if format and _is_marked(text, format):
                detail = f"a sound call{in_format(format)} was refused: {quoted(text)}"
                return Finding("server", detail, Cure.BETTER_PARSER, format, can_mend=True)
        cure = Cure.MEND if mended.tool_calls else None
        return Finding("model", f"the host refused what the model wrote: {quoted(text)}", cure, can_mend=bool(cure))

    def damaged_call(self) -> Finding | None:
        """A call that the server sent as one, and that a client cannot run."""
        # `get_weather<|channel|>json` and `functions.get_weather:0` are markup. `functions.get_weather` is a slip.
        has_markup = any(re.search("[<|:]", call.name) for call in self.reply.calls)
        damage = [Fault.GLUED_CALLS, Fault.DUPLICATE_CALL, *([Fault.MARKUP_IN_NAME] if has_markup else [])]
        # A string in place of the object is the server's. `{"arguments": {...}}` is a model's slip.
        if any(isinstance(arguments, str) for _, arguments in self.calls):
            damage.append(Fault.DOUBLE_ENCODED)
        if problem := self.problem(*damage):
            return Finding("server", f"{problem.message}: {quoted(problem.text)}", Cure.BETTER_PARSER, can_mend=True)
        # After a cut, the last call may be half of one. OpenAI's own API sends that.
        for call in self.reply.calls[:-1] if self.reply.is_cut else self.reply.calls:
            if not isinstance(decoded(call.arguments), dict):
                detail = f"the arguments of {quoted(call.name)} are no JSON object: {quoted(call.arguments)}"
                return Finding("server", detail, Cure.BETTER_PARSER)
        return None

    def lost_call(self, *, parses_others: bool) -> Finding | None:
        """A call that the model wrote, and that the server did not send as one."""
        reply = self.reply
        if problem := self.problem(Fault.CALL_IN_REASONING):
            format = self.looks_like(reply.reasoning)
            detail = f"a call{in_format(format)} was left in the reasoning: {quoted(problem.text)}"
            return Finding("server", detail, Cure.BETTER_PARSER, format, can_mend=True)
        if reply.content.strip() and not reply.is_cut and (leak := self._leak(parses_others=parses_others)):
            return leak
        if reply.calls or reply.is_cut:
            return None
        if reply.finish_reason == "tool_calls":
            return Finding("server", "the finish reason is `tool_calls`, but there is no call", Cure.CALL_PARSER)
        written = (reply.tokens("completion") or 0) - (reply.tokens("reasoning") or 0)
        if written > _TOKENS_OF_AN_EMPTY_REPLY and not (reply.content.strip() or reply.reasoning.strip()):
            return Finding("server", f"the model wrote {written} tokens, and the reply is empty", Cure.CALL_PARSER)
        return None

    def _leak(self, *, parses_others: bool) -> Finding | None:
        text = self.reply.content
        can_mend = self.problem(Fault.CALL_IN_CONTENT) is not None
        mending = Cure.MEND if can_mend else None
        found = guess(text, tools=self.probe.tools, format=self._hint) if self.problem(*_LEAKS) else None
        read = parse(text, found.format, tools=self.probe.tools, prompt=found.prompt) if found else Message()
        slip = next((slip for slip in read.problems if slip.kind != "unknown_tool"), None)
        is_read = bool(read.tool_calls) and slip is None
        # Many formats leave bare JSON when their tokens are stripped, so that proves something only of a known one.
        formats = [] if is_read and not self._hint else _stripped_formats(text, self.probe, self._hint)
        if found and is_read and is_own_call(text, found.format, self._hint):
            format: Format | None = found.format
            what, is_plain = f"a call{in_format(format)} is in the answer", can_mend and _is_marked(text, found.format)
        elif is_read and not formats:
            detail = f"the call lacks the markup that a parser waits for, so it came as text: {self._leaked()}"
            return Finding("model", detail, mending, can_mend=can_mend)
        elif formats or self.problem(Fault.STRIPPED_TOKENS):
            format = formats[0] if len(formats) == 1 else None
            what, is_plain = f"a call{in_format(*formats)} is in the answer, less its special tokens", False
        elif slip:
            detail = f"the model broke its call ({slip.message}), so it came as text: {self._leaked()}"
            return Finding("model", detail, mending, can_mend=can_mend)
        else:
            return None
        # `{"name": "get_weather", ...}` with no tags is what a weak model writes in place of its own format. So is a
        # call to no tool. A server may pass those on, if its parser is seen to work.
        if parses_others and not is_plain:
            return Finding("model", f"other calls were parsed, but {what}: {self._leaked()}", mending, None, can_mend)
        cure = Cure.BETTER_PARSER if parses_others else Cure.CALL_PARSER
        return Finding("server", f"{what}: {self._leaked()}", cure, format, can_mend)

    def _leaked(self) -> str:
        """The answer from a little before the call, where its markers are."""
        text, problem = self.reply.content, self.problem(*_LEAKS)
        return quoted(text[max(text.find(problem.text) - _QUOTED_CHARACTERS // 2, 0) :] if problem else text)

    def miss(self) -> Finding:
        """The reply is sound, but not what was asked."""
        if self.reply.is_cut:
            return self.out_of_tokens()
        if not self.calls:
            return Finding("model", f"the model made no call: {quoted(self.reply.content or self.reply.reasoning)}")
        given = spelled(self.calls)
        if problem := self.problem(Fault.WRONG_TYPE, Fault.DOUBLE_ENCODED, Fault.MARKUP_IN_NAME):
            return Finding("model", f"{problem.message}: {quoted(given, 200)}", Cure.MEND, can_mend=True)
        if len(self.calls) != len(self.probe.wanted) > 0:
            return Finding("model", f"{len(self.calls)} of {len(self.probe.wanted)} calls: {quoted(given)}")
        return Finding("model", f"the model called {quoted(given, 200)}")

    def out_of_tokens(self) -> Finding:
        if self.reply.finish_reason == "length":
            return Finding("skipped", "the model ran into the token limit", Cure.MORE_TOKENS)
        return Finding("skipped", "the reply did not come to its end")

    def argument(self, key: str) -> str | None:
        """A string of the first call."""
        arguments = self.calls[0][1] if self.calls else None
        value = arguments.get(key) if isinstance(arguments, dict) else None
        return value if isinstance(value, str) else None


def quoted(text: str, limit: int = _QUOTED_CHARACTERS) -> str:
    """A short piece of evidence, on one line."""
    text = text.strip()
    shown = text[:limit].replace("\n", "\\n")
    return f"`{shown}`{'...' if len(text) > limit else ''}" if text else "nothing"


def spelled(calls: list[tuple[str, Any]]) -> str:
    return " ".join(f"{name}({json.dumps(arguments, ensure_ascii=False)})" for name, arguments in calls)


def in_format(*formats: Format | None) -> str:
    names = " or ".join(format.name for format in formats if format)
    return f" in the format {names}" if names else ""


def is_own_call(text: str, format: Format, known: Format | None) -> bool:
    """Whether some server's parser had to read this call. `known` is the model's format, if anything has shown it.

    `{"name": "f", "parameters": {}}` is how Llama calls. With `arguments`, or in a fence, it is any weak model's slip.
    """
    return _is_marked(text, format) or (known in (None, format) and "```" not in text and has_spelling_of(format, text))


def _is_marked(text: str, format: Format) -> bool:
    return not has_bare_calls(format) or any(marker[:1] == "<" and marker in text for marker in markup_of(format))


def _stripped_formats(text: str, probe: Probe, hint: Format | None) -> list[Format]:
    """The formats in which the right answer is this very text, once a detokenizer has skipped the special tokens.

    `call:get_weather{city:Paris}` is Gemma 4's. Nobody can read that in general, but here the call is known.
    """
    text = "".join(text.split())
    if not (probe.wanted and probe.wanted[0][0] in text):
        return []
    calls = [ToolCall("", name, json.dumps(arguments, ensure_ascii=False)) for name, arguments in probe.wanted]
    endings: dict[int, list[Format]] = {}
    for format in [hint] if hint else ALL:
        stripped, tokens = _SPECIAL_TOKEN.subn("", format.render(Message(tool_calls=calls)))
        if tokens and text.endswith(ending := "".join(stripped.split())):
            endings.setdefault(len(ending), []).append(format)
    return endings[max(endings)] if endings else []
