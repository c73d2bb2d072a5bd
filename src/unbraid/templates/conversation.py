"""Messages and tools as the model's prompt.

Many templates skip what they do not know, without a word. Trial renderings find out what this one skips, and that is
then said in a way that it does render.
"""

import functools
import itertools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from unbraid.declaration import Format
from unbraid.message import Message, ToolCall
from unbraid.surrogates import encodable_text
from unbraid.templates import turns
from unbraid.templates.effort import Efforts
from unbraid.templates.template import ChatTemplate

JsonObject = dict[str, Any]

_Rearrangement = Callable[[list[JsonObject]], Iterator[JsonObject]]

_MARK = "Zq9mark"
_SYSTEM = {"role": "system", "content": "Be brief."}
_QUESTION = {"role": "user", "content": "Why?"}
_ANSWER = {"role": "assistant", "content": "Because."}
_CALL = {"id": "call00000", "type": "function", "function": {"name": "look", "arguments": "{}"}}
_CALLING = {"role": "assistant", "content": "", "tool_calls": [_CALL]}
_RESULT = {"role": "tool", "tool_call_id": "call00000", "content": "Done."}
_STRAY_RESULT = {"role": "tool", "content": _MARK}
_TOOL = {"type": "function", "function": {"name": "look"}}


class Conversation:
    def __init__(self, template: ChatTemplate, format: Format) -> None:
        self._template = template
        self._format = format
        self._style = template.history
        self.efforts = Efforts(template)

        bare_tool = {"type": "function", "function": {"name": _MARK}}
        self.shows_tools = self._shows([_QUESTION], [_with_all_members(bare_tool)])
        self._shows_bare_tools = self._shows([_QUESTION], [bare_tool])
        # Many templates write any role's name into the prompt, but only a model that was trained on it knows this one.
        knows_developer = re.search("""["']developer["']""", template.source) is not None
        self._shows_developer = knows_developer and self._shows([{"role": "developer", "content": _MARK}, _QUESTION])
        talking = {**_CALLING, "content": "One moment."}
        self._refuses_text_beside_reasoning = self._shows([_QUESTION, talking, _marked(_RESULT)]) and not self._shows(
            [_QUESTION, {**talking, "reasoning_content": "Hm."}, _marked(_RESULT)]
        )
        self._rearrangements = list(self._needed_rearrangements())

    def prompt(self, messages: list[JsonObject], tools: list[JsonObject], variables: JsonObject) -> str:
        """Messages and tools are in OpenAI's chat shapes, with text as content and JSON text as arguments."""
        if tools and not self.shows_tools:
            messages = self._with_tools_described(messages, tools)
            tools = []
        elif not self._shows_bare_tools:
            tools = [_with_all_members(tool) for tool in tools]
        if not self._shows_developer:
            messages = [{**each, "role": "system"} if each["role"] == "developer" else each for each in messages]
        if not self._style.renders_calls:
            messages = [self._with_calls_as_text(message) for message in messages]
        if self._refuses_text_beside_reasoning:
            messages = [_with_text_as_reasoning(message) for message in messages]
        for rearranged in self._rearrangements:
            messages = list(rearranged(messages))
        variables = {
            **variables,
            "messages": self._style.adapt(messages),
            "tools": tools or None,
            "add_generation_prompt": True,
        }
        return encodable_text(self._template.render_within(10, variables))

    def reply(self, message: JsonObject) -> JsonObject:
        """An assistant message in OpenAI's shape, as one turn that the template takes without any other change."""
        message = {**message, "content": message["content"] or ""}
        if self._refuses_text_beside_reasoning:
            message = _with_text_as_reasoning(message)
        has_several = len(message.get("tool_calls", ())) > 1
        if not self._style.renders_calls or (has_several and self._refuses_several_calls):
            message = self._with_calls_as_text(message)
        return self._style.adapt([message])[0]

    @functools.cached_property
    def _refuses_several_calls(self) -> bool:
        return not self._shows([_marked(_QUESTION), {**_CALLING, "tool_calls": [_CALL, _CALL]}])

    def _needed_rearrangements(self) -> Iterator[_Rearrangement]:
        """In the order in which they must be made."""
        exchange = [_QUESTION, _CALLING if self._style.renders_calls else _ANSWER]
        shows_results = self._shows([*exchange, _marked(_RESULT)])
        histories = [[_QUESTION], [_QUESTION, _ANSWER], [*exchange, _RESULT] if shows_results else [_QUESTION]]
        if not all(self._shows_instruction_after(history) for history in histories):
            yield turns.one_instruction
        if not self._shows([_marked(_SYSTEM), _QUESTION]):
            yield turns.instruction_from_user
        if self._style.renders_calls and not self._style.parallel_calls:
            yield turns.one_call_a_turn
        if not shows_results:
            yield turns.results_from_user
        elif not all(self._shows([*history, _STRAY_RESULT]) for history in (*histories[:2], exchange)):
            yield turns.stray_results_from_user
        if not self._shows([_QUESTION, {**_ANSWER, "content": ""}, _marked(_QUESTION)]):
            yield turns.without_empty_replies
        may_lack_user = self._shows([_marked(_SYSTEM)], [_with_all_members(_TOOL)])
        if not (may_lack_user and self._shows([_ANSWER, _marked(_QUESTION)])):
            yield turns.user_first
        if shows_results and not self._shows([*exchange, _RESULT, _marked(_QUESTION)]):
            yield turns.user_within_results
        if not self._shows([_QUESTION, _marked(_QUESTION), _ANSWER, _ANSWER, _QUESTION]):
            yield turns.alternating

    def _shows_instruction_after(self, history: list[JsonObject]) -> bool:
        """And keeps the first."""
        rest = [_QUESTION] if history[-1] is _ANSWER else []
        pairs = itertools.permutations([_SYSTEM, _marked(_SYSTEM)])
        return all(self._shows([first, *history, later, *rest]) for first, later in pairs)

    def _shows(self, messages: list[JsonObject], tools: list[JsonObject] | None = None) -> bool:
        variables = {"messages": self._style.adapt(messages), "tools": tools, "add_generation_prompt": True}
        text = self._template.attempt(variables)
        return isinstance(text, str) and _MARK in text

    def _with_tools_described(self, messages: list[JsonObject], tools: list[JsonObject]) -> list[JsonObject]:
        example = self._format.render(Message(tool_calls=[ToolCall("", "tool_name", '{"parameter": "value"}')]))
        definitions = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
        note = {
            "role": "system",
            "content": f"You can call these tools:\n{definitions}\n\nA call is written:\n{example}",
        }
        if turns.is_instruction(messages[0]):
            return [{**messages[0], "content": turns.joined([messages[0], note])}, *messages[1:]]
        return [note, *messages]

    def _with_calls_as_text(self, message: JsonObject) -> JsonObject:
        if "tool_calls" not in message:
            return message
        calls = [ToolCall(call.get("id", ""), **call["function"]) for call in message["tool_calls"]]
        return {**message, "content": self._format.render(Message(message["content"], "", calls)), "tool_calls": None}


def _marked(message: JsonObject) -> JsonObject:
    return {**message, "content": _MARK}


def _with_all_members(tool: JsonObject) -> JsonObject:
    function = tool["function"]
    parameters = {"type": "object", "properties": {}, **(function.get("parameters") or {})}
    return {
        **tool,
        "function": {**function, "description": function.get("description") or "", "parameters": parameters},
    }


def _with_text_as_reasoning(message: JsonObject) -> JsonObject:
    if not (message.get("tool_calls") and message.get("reasoning_content") and message["content"]):
        return message
    return {**message, "reasoning_content": f"{message['reasoning_content']}\n\n{message['content']}", "content": ""}
