"""Messages and tools as the model's prompt.

Many templates skip what they do not know, without a word. Trial renderings find out what this one skips, and that is
then said in a way that it does render.
"""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from unbraid.declaration import Format
from unbraid.message import Message, ToolCall
from unbraid.surrogates import encodable_text
from unbraid.templates.template import ChatTemplate, TemplateError

JsonObject = dict[str, Any]

_MARK = "Zq9mark"
_QUESTION = {"role": "user", "content": "Why?"}


class Conversation:
    def __init__(self, template: ChatTemplate, format: Format) -> None:
        self._template, self._format, self._style = template, format, template.history
        system, marked_system = {"role": "system", "content": "Be brief."}, {"role": "system", "content": _MARK}
        call = {"id": "call00000", "type": "function", "function": {"name": "look", "arguments": "{}"}}
        calling = {"role": "assistant", "content": "", "tool_calls": [call]}
        result = {"role": "tool", "tool_call_id": "call00000", "content": _MARK}
        answer = {"role": "assistant", "content": "Because."}
        bare_tool = {"type": "function", "function": {"name": _MARK}}

        self.shows_tools = self._shows([_QUESTION], [_with_all_members(bare_tool)])
        self._shows_bare_tools = self._shows([_QUESTION], [bare_tool])
        self._shows_results = self._shows([_QUESTION, calling if self._style.renders_calls else answer, result])
        self._shows_system = self._shows([marked_system, _QUESTION])
        self._shows_every_system = all(
            self._shows([first, _QUESTION, answer, later, _QUESTION])
            for first, later in itertools.permutations([system, marked_system])
        )
        # Many templates write any role's name into the prompt, but only a model that was trained on it knows this one.
        knows_developer = re.search("""["']developer["']""", template.source) is not None
        self._shows_developer = knows_developer and self._shows([{"role": "developer", "content": _MARK}, _QUESTION])
        talking = {**calling, "content": "One moment."}
        self._refuses_text_beside_reasoning = self._shows([_QUESTION, talking, result]) and not self._shows(
            [_QUESTION, {**talking, "reasoning_content": "Hm."}, result]
        )

    def prompt(self, messages: list[JsonObject], tools: list[JsonObject], variables: JsonObject) -> str:
        """Messages and tools are in OpenAI's chat shapes, with text as content and JSON text as arguments."""
        if tools and not self.shows_tools:
            messages, tools = self._with_tools_described(messages, tools), []
        elif not self._shows_bare_tools:
            tools = [_with_all_members(tool) for tool in tools]
        if not self._style.renders_calls:
            messages = [self._with_calls_as_text(message) for message in messages]
        elif not self._style.parallel_calls:
            messages = list(_one_call_a_turn(messages))
        if self._refuses_text_beside_reasoning:
            messages = [_with_text_as_reasoning(message) for message in messages]
        if not self._shows_results:
            messages = list(_results_from_user(messages))
        variables = {
            **variables,
            "messages": self._style.adapt(self._with_known_instructions(messages)),
            "tools": tools or None,
            "add_generation_prompt": True,
        }
        return encodable_text(self._template.render_within(10, variables))

    def _shows(self, messages: list[JsonObject], tools: list[JsonObject] | None = None) -> bool:
        variables = {"messages": self._style.adapt(messages), "tools": tools, "add_generation_prompt": True}
        text = self._template.attempt(variables)
        return isinstance(text, str) and _MARK in text

    def effort_variables(self, effort: str | None) -> JsonObject:
        if effort is None:
            return {}
        meanings = {"reasoning_effort": effort, "enable_thinking": effort != "none"}
        variables = {name: value for name, value in meanings.items() if name in self._template.source}
        if not variables and effort != "none":
            raise TemplateError("this model's chat template has no such setting")
        return variables

    def _with_known_instructions(self, messages: list[JsonObject]) -> list[JsonObject]:
        """Give system and developer messages a role and a place that the template renders."""
        if not self._shows_developer:
            messages = [{**each, "role": "system"} if each["role"] == "developer" else each for each in messages]
        instructions = [message for message in messages if message["role"] in ("system", "developer")]
        if not instructions or self._shows_every_system:
            return messages
        rest = [message for message in messages if message["role"] not in ("system", "developer")]
        if self._shows_system:
            return [{**instructions[0], "content": _joined(instructions)}, *rest]
        if rest and rest[0]["role"] == "user":
            instructions.append(rest.pop(0))
        return [{"role": "user", "content": _joined(instructions)}, *rest]

    def _with_tools_described(self, messages: list[JsonObject], tools: list[JsonObject]) -> list[JsonObject]:
        example = self._format.render(Message(tool_calls=[ToolCall("", "tool_name", '{"parameter": "value"}')]))
        definitions = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
        note = {
            "role": "system",
            "content": f"You can call these tools:\n{definitions}\n\nA call is written:\n{example}",
        }
        if messages[0]["role"] in ("system", "developer"):
            return [{**messages[0], "content": _joined([messages[0], note])}, *messages[1:]]
        return [note, *messages]

    def _with_calls_as_text(self, message: JsonObject) -> JsonObject:
        if "tool_calls" not in message:
            return message
        calls = [ToolCall(call.get("id", ""), **call["function"]) for call in message["tool_calls"]]
        return {**message, "content": self._format.render(Message(message["content"], "", calls)), "tool_calls": None}


def _joined(messages: list[JsonObject]) -> str:
    return "\n\n".join(message["content"] for message in messages)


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


def _one_call_a_turn(messages: list[JsonObject]) -> Iterator[JsonObject]:
    """Turn parallel calls and their results into alternating turns."""
    position = 0
    while position < len(messages):
        message = messages[position]
        position += 1
        if len(message.get("tool_calls", ())) < 2:
            yield message
            continue
        results: dict[str | None, list[JsonObject]] = {}
        while position < len(messages) and messages[position]["role"] == "tool":
            results.setdefault(messages[position].get("tool_call_id"), []).append(messages[position])
            position += 1
        for call in message["tool_calls"]:
            yield {**message, "tool_calls": [call]}
            message = {"role": "assistant", "content": ""}
            if answers := results.get(call.get("id")):
                yield answers.pop(0)
        yield from itertools.chain.from_iterable(results.values())


def _results_from_user(messages: list[JsonObject]) -> Iterator[JsonObject]:
    for are_results, group in itertools.groupby(messages, lambda message: message["role"] == "tool"):
        if are_results:
            yield {"role": "user", "content": "\n\n".join(f"Tool result:\n{result['content']}" for result in group)}
        else:
            yield from group
