"""The structural tag of one request: its calls, its answer, and the reasoning before them.

An engine can keep a grammar waiting until reasoning closes. A model that skips its reasoning, or that ends it with a
call, would then never be constrained. So these tags apply from the first token, and themselves allow for reasoning.

A tag's markers have private spellings, so that they go by id: see `tokens.respelling`. The tag lists these in a member
of its own, and a hook in the process that compiles it gives it a compiler with that vocabulary.
"""

import dataclasses
import functools
import json
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from unbraid.declaration import BodyCall, Format, Marker
from unbraid.grammar import log_loosened, tag_for
from unbraid.grammar.answer import (
    Node,
    after_any_reasoning,
    after_reasoning,
    as_message,
    as_tag,
    either,
    ending_reasoning,
    wrapped,
)
from unbraid.grammar.start import start_of
from unbraid.plugins.request import Asked, as_prompt_spells, may_open_reasoning, owed_closer, past_any_reasoning
from unbraid.plugins.settings import PluginSettings
from unbraid.tokens.respelling import Respelling
from unbraid.tools.definitions import field, index_tools
from unbraid.tools.policy import ToolPolicy

SPELLINGS = "unbraid_spellings"


def needs_grammar(asked: Asked, has_answer: bool, *, always: bool) -> bool:
    """Whether the calls are to be constrained. `always`: even if the request does not ask for that.

    Beside a constrained answer, only a grammar makes calls possible at all, so a mere limit on them asks for none.
    """
    policy = asked.policy
    if not policy.names:
        return False
    if always or policy.required:
        return True
    if any(field(definition, "strict") for definition in index_tools(asked.tools or ()).values()):
        return True
    return not has_answer and (not policy.parallel or policy.only is not None)


def calls_tag(settings: PluginSettings, asked: Asked) -> dict[str, Any]:
    """The format's own grammar for the calls, from where the prompt leaves the model."""
    return tag_for(settings.format, asked.tools, asked.policy, asked.prompt, on_loosened=log_loosened(settings.logger))


def request_tag(
    settings: PluginSettings, asked: Asked, answer: Node | None, *, with_calls: bool, can_wait: bool, has_budget: bool
) -> dict[str, Any] | None:
    """`answer` is the client's own constraint, and the result is `None` if that is enough as it is.

    `can_wait`: the engine would start it only when the reasoning that the prompt opened has closed.
    `has_budget`: the engine may force the reasoning's closer on the model, whatever the grammar allows there.
    """
    respelled_settings, respelled_asked, spellings = by_ids(settings, asked, answer)
    builder = _Builder(respelled_settings, respelled_asked, has_budget=has_budget)
    try:
        tag = builder.tag(answer, with_calls=with_calls, can_wait=can_wait)
    except ValueError as error:
        if not with_calls or needs_grammar(asked, answer is not None, always=False):
            raise
        settings.logger.warning("the calls of a request that asked for no grammar get none: %s", error)
        tag = builder.tag(answer, with_calls=False, can_wait=can_wait)
    return tag and listing(spellings, tag)


def by_ids(settings: PluginSettings, asked: Asked, answer: Node | None) -> tuple[PluginSettings, Asked, dict[int, str]]:
    """The settings and the request to derive a grammar from, and the spellings that it is to be compiled with."""
    tokens = list(settings.marker_ids)
    if answer is not None and answer["type"] != "json_schema":
        # A client's tag, or another tool parser's, may mean a call's tokens by their text.
        own, reasoning = json.dumps(answer, ensure_ascii=False), "".join(settings.reasoning or ())
        tokens = [token for token in tokens if token in reasoning]
        tokens = [] if any(token in own for token in tokens) else tokens
    respelling, respelled = _respelled(settings, tuple(tokens))
    return respelled, replace(asked, prompt=respelling.text(asked.prompt)), respelling.spellings


@functools.cache
def _respelled(settings: PluginSettings, tokens: tuple[str, ...]) -> tuple[Respelling, PluginSettings]:
    respelling = Respelling(settings.format, {token: settings.marker_ids[token] for token in tokens})
    reasoning = settings.reasoning and (respelling.text(settings.reasoning[0]), respelling.text(settings.reasoning[1]))
    return respelling, dataclasses.replace(settings, format=respelling.format, reasoning=reasoning)


def listing(spellings: Mapping[int, str], tag: dict[str, Any]) -> dict[str, Any]:
    """The tag, with these spellings among those that it lists. They come first, where `listed_spellings` looks."""
    listed = {**tag.pop(SPELLINGS, {}), **spellings}
    return {SPELLINGS: listed, **tag} if listed else tag


def listed_spellings(tag: str) -> dict[int, str]:
    """Those of a tag as JSON text, which may be any grammar that the engine compiles."""
    beginning = f'{{"{SPELLINGS}": '
    if not tag.startswith(beginning):
        return {}
    listed, _ = json.JSONDecoder().raw_decode(tag, len(beginning))
    return msgspec.convert(listed, dict[Annotated[int, msgspec.Meta(ge=0)], str], str_keys=True)


class _Builder:
    def __init__(self, settings: PluginSettings, asked: Asked, *, has_budget: bool) -> None:
        self._settings = settings
        self._asked = asked
        self._has_budget = has_budget
        self._start = start_of(settings.format, asked.prompt)
        self._opener, self._usual_closer = settings.reasoning or ("", "")
        self._closer = owed_closer(settings.format, asked.prompt) or self._usual_closer
        self._is_open = self._start.reasoning is not None
        self._may_open = may_open_reasoning(settings, asked.prompt)

    def tag(self, answer: Node | None, *, with_calls: bool, can_wait: bool) -> dict[str, Any] | None:
        if answer is None:
            return as_tag(self._calls_or_text()) if with_calls else None
        format = self._settings.format
        if format.messages is not None and not self._start.answering:
            message = as_message(format.messages, answer, in_header=self._start.in_header)
            return as_tag(either(message, self._only_calls()) if with_calls else message)
        answer = wrapped(format.answer, answer)
        if with_calls:
            return as_tag(self._or_ending_in_calls(self._framed(either(answer, self._only_calls()))))
        # An engine that waits knows only the usual closer, and would refuse a wrapper around the answer.
        can_wait = can_wait and self._closer == self._usual_closer and format.answer is None
        needs_frame = self._may_open or (self._is_open and not can_wait)
        return as_tag(self._framed(answer)) if needs_frame else None

    def _calls_or_text(self) -> Node:
        policy = self._asked.policy
        if self._has_budget and (self._is_open or self._may_open):
            # The format's own grammar may hold a drafted call to its syntax, in which no closer has a place.
            return self._or_ending_in_calls(self._framed(self._calls(policy, self._past_reasoning())))
        output = self._calls(policy, self._asked.prompt)
        return self._or_ending_in_calls(output) if policy.required else output  # Otherwise reasoning may stay open.

    def _or_ending_in_calls(self, output: Node) -> Node:
        """Models forget to close reasoning that they did not open, and the parser reads a call that ends it."""
        opener = as_prompt_spells(_call_opener(self._settings.format), self._start)
        if not (self._is_open and opener):
            return output
        # Until a literal opener has come, xgrammar has nothing of the calls to follow, and the reasoning stays cheap.
        return either(output, ending_reasoning(self._closer, opener, self._only_calls(begun=opener)))

    def _only_calls(self, begun: str = "") -> Node:
        policy = self._asked.policy
        required = policy if policy.required else replace(policy, mode="required")
        return self._calls(required, self._past_reasoning() + begun)

    def _calls(self, policy: ToolPolicy, prompt: str) -> Node:
        output: Node = calls_tag(self._settings, replace(self._asked, policy=policy, prompt=prompt))["format"]
        return output

    def _past_reasoning(self) -> str:
        return past_any_reasoning(self._settings, self._asked.prompt)

    def _framed(self, rest: Node) -> Node:
        if self._is_open:
            return after_reasoning(self._closer, rest)
        return after_any_reasoning(self._opener, self._closer, rest) if self._may_open else rest


def _call_opener(format: Format) -> Marker:
    """What begins a block of calls. It is blank if they are bare."""
    syntax = format.calls[0]
    if format.section is not None:
        return format.section.open
    return "" if isinstance(syntax, BodyCall) else syntax.open
