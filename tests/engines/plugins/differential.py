"""The same requests to the engine's own parsers and to ours. Every difference must be one that the manual lists."""

import itertools
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import openai

from tests.engines.plugins.cases import OSLO, Result, in_the_sweep
from tests.engines.plugins.clients import chat_choices
from tests.engines.plugins.constrained import ANSWER, FORMAT, NAMED, tools

MANUAL = Path(__file__).parents[3] / "docs" / "engines.md"


class Case(NamedTuple):
    choice: str
    strict: bool
    json: bool
    thinking: bool
    wants: str
    """What the model would write if it were free to."""

    @property
    def forces_call(self):
        return self.choice in ("required", "named")


class Outcome(NamedTuple):
    status: int
    found: Result = Result()
    finish_reason: str = ""
    prompt: str = ""


_BOTH = False, True
_WISHES = "call", "other tool", "wrong key", "json", "prose"
_ALL = itertools.product(("auto", "required", "named", "none"), _BOTH, _BOTH, _BOTH, _WISHES)
# A script has one fallback, and that wish would need two: a call where calls are possible, and JSON elsewhere.
CASES = [case for case in map(Case._make, _ALL) if (case.choice, case.json, case.wants) != ("auto", True, "wrong key")]


def outcome(server, family, case, respell):
    """Refused a token, the model does as the request asks."""
    texts = {
        "call": family.call(),
        "other tool": family.call("time", "zone"),
        "wrong key": family.call(key="town"),
        "json": ANSWER,
        "prose": "It rains.",
    }
    reasoning = family.reasoning if case.thinking else ""
    fallback = texts["json" if case.json and not case.forces_call else "call"]
    server.say(reasoning + respell(texts[case.wants]), fallback=reasoning + respell(fallback))
    try:
        ((found, finish_reason, _),) = chat_choices(
            server,
            stream=False,
            tools=tools(case.strict),
            tool_choice=NAMED if case.choice == "named" else case.choice,
            response_format=FORMAT if case.json else openai.omit,
            max_tokens=80,
            extra_body={"chat_template_kwargs": {"enable_thinking": case.thinking}},
        )
    except openai.APIStatusError as error:
        return Outcome(error.status_code)
    return Outcome(200, found.stripped(), finish_reason, server.seen["prompt"])


def topic_of(case, theirs, ours):
    """The row of the manual's table that explains a difference, if one does."""
    if ours.status == 400 and theirs.status == 200 and case.json and case.forces_call:
        return "A forced call with `response_format`"
    if (ours.status, ours.prompt, ours.found.reasoning) != (theirs.status, theirs.prompt, theirs.found.reasoning):
        return None
    if (
        case.choice == "none"
        and not ours.found.calls
        and not theirs.found.content
        and "tool_call" in ours.found.content
    ):
        return 'No tools, or `tool_choice="none"`'
    if case.choice == "named" and ours.found.calls == (OSLO,) and theirs.found.calls[0][0] != "weather":
        return "A named tool"
    if case.wants == "wrong key" and not case.strict and ours.found.calls == (OSLO,):
        return "Tools that are not strict"
    if case.forces_call and ours == theirs._replace(found=theirs.found._replace(content="")):
        return "Text before a forced call"
    wants_call = case.wants in ("call", "other tool")
    if case.choice == "auto" and wants_call and theirs.found.content == ANSWER and len(ours.found.calls) == 1:
        return "Tools beside `response_format`"
    return None


class BesideTheirParsers:
    @staticmethod
    def respell(text):
        """Where the engine's own grammar allows one layout only, both sides hear that one."""
        return text

    def test_every_difference_is_in_the_manual(self, ours, family, launch):
        with launch(family, *family.own_parsers[self.engine]) as theirs:
            pairs = {case: [outcome(server, family, case, self.respell) for server in (theirs, ours)] for case in CASES}
        topics = {case: topic_of(case, *pair) for case, pair in pairs.items() if pair[0] != pair[1]}
        print(f"{self.engine}, {family.name}: {len(topics)} of {len(CASES)} differ", dict(Counter(topics.values())))
        assert [(case, *pairs[case]) for case, topic in topics.items() if topic is None] == []
        manual = MANUAL.read_text(encoding="utf-8")
        assert [topic for topic in topics.values() if f"\n| {topic} |" not in manual] == []


class InTheSweep(BesideTheirParsers):
    @in_the_sweep
    def test_every_difference_is_in_the_manual(self, ours, family, launch):
        super().test_every_difference_is_in_the_manual(ours, family, launch)
