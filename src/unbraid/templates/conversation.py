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

from unbraid.declaration import Format, NamedCall, Tags, written
from unbraid.declaration.markers import any_of, stripped_spellings
from unbraid.declaration.properties import has_bare_calls
from unbraid.message import Message, ToolCall
from unbraid.surrogates import encodable_text
from unbraid.templates import schemas, turns
from unbraid.templates.effort import Efforts
from unbraid.templates.prompt import Placeholders, Prompt, Spellings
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
# Models that write `<tool_call>` were trained on results in these tags, even where their template forgets them.
_TAGGED_RESULT = "<tool_response>\n{}\n</tool_response>"
_LARGEST_REMEMBERED_TOOL = 32_768


class Conversation:
    """Writes the prompts of one model. It can be shared between threads."""

    def __init__(self, template: ChatTemplate, format: Format) -> None:
        self._template = template
        self._format = format
        self._style = template.history
        self.efforts = Efforts(template)
        self._tags_results = "<tool_call>" in template.source or "<tool_response>" in template.added_tokens
        markup = [template.source, *template.special_tokens.values(), _TAGGED_RESULT * self._tags_results]
        self.spellings = Spellings(format, "\n".join(markup), template.added_tokens)
        before_name = format.render(Message(tool_calls=[ToolCall("", _MARK, "{}")])).partition(_MARK)[0]
        self._call_opener = "".join(before_name.partition(">")[:2])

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
        self._shows_any_schema = schemas.shows_any_schema(self._with_tool)
        self._remembered_tool = functools.lru_cache(maxsize=512)(self._shown_whole)
        self._loses_text_before_calls = self._misplaces_text(talking)
        # Llama's makers train on calls with no text, and ids for training must be theirs.
        self.misplaces_text = self._loses_text_before_calls and not has_bare_calls(format)
        drops_text = self._style.renders_calls and not self._shows([_QUESTION, _marked(talking), _RESULT])
        self._has_only_reasoning_beside_calls = drops_text and not self.misplaces_text and self._style.reasoning_field
        self._opens_calls_once = self._style.renders_calls and self._omits_later_openers()
        self._exchange = [_QUESTION, _CALLING if self._style.renders_calls else _ANSWER]
        with_result = self._rendered([*self._exchange, _marked(_RESULT)]) or ""
        is_as_from_user = with_result == self._rendered([*self._exchange, _marked(_QUESTION)])
        self._shows_results = _MARK in with_result and not is_as_from_user
        self._inline_reasoning = self._tags_for_inline_reasoning()
        self._rearrangements = list(self._needed_rearrangements())

    def render(self, messages: list[JsonObject], tools: list[JsonObject], variables: JsonObject) -> Prompt:
        """Messages and tools are in OpenAI's chat shapes, with text as content and JSON text as arguments."""
        # First of all: whatever is added to the messages from here on is markup.
        placeholders = Placeholders(self.spellings)
        messages = [placeholders.message(message) for message in turns.in_order_of_calls(messages)]
        tools = placeholders.tools([self._as_shown(tool) for tool in tools])
        if tools and not self.shows_tools:
            messages = self._with_tools_described(messages, tools)
            tools = []
        messages = self._rearranged(messages)
        if self._opens_calls_once:
            second = next((at + 1 for at, message in enumerate(messages) if message.get("tool_calls")), 0)
            messages[second:] = map(self.with_calls_as_text, messages[second:])
        if self._loses_text_before_calls:
            messages = [self.with_text_before_calls(message, placeholders) for message in messages]
        with placeholders.kept_out_of_errors():
            variables = placeholders.variables(variables)
            variables.update(messages=self._style.adapt(messages), tools=tools or None, add_generation_prompt=True)
            return placeholders.resolve(encodable_text(self._template.render_within(10, variables)))

    def begun(self, text: str) -> Prompt:
        """The beginning of reasoning or of an answer, which the model is to go on with."""
        placeholders = Placeholders(self.spellings)
        return placeholders.resolve(encodable_text(placeholders.text(text)))

    def reply(self, message: JsonObject) -> JsonObject:
        """An assistant message in OpenAI's shape, as one turn that the template takes without any other change."""
        message = {**message, "content": message["content"] or ""}
        if self.misplaces_text and self._style.reasoning_field:
            message = _with_text_as_reasoning(message)
        message = self._with_text_placed(message)
        if not self.renders_calls(len(message.get("tool_calls", ()))):
            message = self.with_calls_as_text(message)
        return self._style.adapt([message])[0]

    def renders_calls(self, count: int) -> bool:
        """Whether the template itself writes so many calls in one turn."""
        return self._style.renders_calls and not (count > 1 and self._refuses_several_calls)

    def with_calls_as_text(self, message: JsonObject) -> JsonObject:
        if not message.get("tool_calls"):
            return message
        calls = [_as_tool_call(call) for call in message["tool_calls"]]
        text = self._format.render(Message(message.get("content") or "", "", calls))
        return {**message, "content": text, "tool_calls": None}

    def with_text_before_calls(self, message: JsonObject, placeholders: Placeholders) -> JsonObject:
        # `One moment.[look()]` is a sentence: a call with no marker needs a line of its own.
        gap = "\n\n" if has_bare_calls(self._format) else ""
        return placeholders.with_text_before_calls(message, self._call_opener, gap)

    def with_own_ids(self, messages: list[JsonObject]) -> list[JsonObject]:
        """Kimi's template prints a call's id in place of its name, and the model copies the form that it sees."""
        syntax = self._format.calls[0]
        if not (isinstance(syntax, NamedCall) and (label := syntax.label) and label.kind == "counter"):
            return messages
        return list(
            turns.with_counted_ids(messages, lambda name, count: f"{syntax.name_prefix}{name}{label.open}{count}")
        )

    def with_tool_loop_shown(self, messages: list[JsonObject]) -> list[JsonObject]:
        """For a template that renders no calls: its results marked, and the current loop's reasoning inline."""
        if not all(isinstance(message.get("content"), str) for message in messages):
            return messages
        if any(message["role"] == "tool" for message in messages[_loop_start(messages) :]):
            messages = self._with_loop_inline(messages)
        return messages if self._shows_results else list(self._results_from_user(messages))

    def _with_loop_inline(self, messages: list[JsonObject]) -> list[JsonObject]:
        if (tags := self._inline_reasoning) is None:
            return messages
        start = _loop_start(messages)
        return [*messages[:start], *(_with_reasoning_inline(message, tags) for message in messages[start:])]

    def _results_from_user(self, messages: list[JsonObject]) -> Iterator[JsonObject]:
        if self._tags_results:
            return turns.results_from_user(messages, _TAGGED_RESULT)
        return turns.results_from_user(messages)

    def _with_text_placed(self, message: JsonObject) -> JsonObject:
        """gpt-oss's template refuses a call that has both text and reasoning, and Muse Glimmer's drops the text."""
        is_refused = self._refuses_text_beside_reasoning and message.get("reasoning_content")
        return _with_text_as_reasoning(message) if is_refused or self._has_only_reasoning_beside_calls else message

    def _rearranged(self, messages: list[JsonObject]) -> list[JsonObject]:
        if not self._shows_developer:
            messages = [{**each, "role": "system"} if each["role"] == "developer" else each for each in messages]
        if not all(map(turns.has_distinct_ids, messages)):
            # Gemma 4's template finds a result's tool by its id, and Muse's raises if it cannot.
            messages = list(turns.with_counted_ids(messages, lambda _, count: f"call{count:05}"))
        messages = self.with_own_ids(messages)
        if not self._style.renders_calls:
            messages = [self.with_calls_as_text(message) for message in messages]
        messages = [self._with_text_placed(message) for message in self._with_loop_inline(messages)]
        for rearranged in self._rearrangements:
            messages = list(rearranged(messages))
        return messages

    def _as_shown(self, tool: JsonObject) -> JsonObject:
        if not self.shows_tools:
            return tool
        if not self._shows_bare_tools:
            tool = _with_all_members(tool)
        if self._shows_any_schema:
            return tool
        text = json.dumps(tool)
        return (self._remembered_tool if len(text) <= _LARGEST_REMEMBERED_TOOL else self._shown_whole)(text)

    def _shown_whole(self, tool: str) -> JsonObject:
        return schemas.shown_whole(json.loads(tool), self._with_tool)

    def _with_tool(self, tool: JsonObject) -> str | None:
        return self._rendered([_QUESTION], [tool])

    def _misplaces_text(self, talking: JsonObject) -> bool:
        """Whether text beside a call must be put before it afterwards.

        Gemma 4's template writes the call, its result, the text and then the turn's end, and opens no new turn.
        DeepSeek-R1's and Llama's drop the text.
        """
        before = (self._rendered([_QUESTION, _marked(talking), _RESULT]) or "").partition(_RESULT["content"])[0]
        turn = before.rpartition(_QUESTION["content"])[2]
        can_precede = self._format.messages is None and self._style.renders_calls
        return can_precede and _MARK not in turn and self._call_opener in turn

    def _omits_later_openers(self) -> bool:
        """DeepSeek V3's template writes all later calls as more of the first turn's, without their turn or text."""
        exchange: list[JsonObject] = [_CALLING, _RESULT]
        texts = (self._rendered([_QUESTION, *exchange * count]) or "" for count in range(3))
        before, once, twice = (text.count(self._call_opener) for text in texts)
        return before < once == twice

    def _tags_for_inline_reasoning(self) -> Tags | None:
        """For a template that asks for reasoning, has no member for it, and leaves it in a message's text."""
        if self._style.reasoning_field is not None:
            return None
        source = self._template.source
        tags = next((each for each in self._format.reasoning if written(each.open).strip() in source), None)
        if tags is None:
            return None
        calling = _CALLING if self._style.renders_calls else _ANSWER
        reasoned = _with_reasoning_inline({**calling, "reasoning_content": _MARK}, tags)
        before, shown, _ = (self._rendered([_QUESTION, reasoned, _RESULT]) or "").partition(_MARK)
        # DeepSeek V3.1 writes a `</think>` of its own first.
        markers = re.findall(
            any_of(stripped_spellings(tags.open, tags.close)), before.rpartition(_QUESTION["content"])[2]
        )
        return tags if shown and len(markers) == 1 else None

    @functools.cached_property
    def _refuses_several_calls(self) -> bool:
        return not self._shows([_marked(_QUESTION), {**_CALLING, "tool_calls": [_CALL, _CALL]}])

    def _needed_rearrangements(self) -> Iterator[_Rearrangement]:
        """In the order in which they must be made."""
        exchange, shows_results = self._exchange, self._shows_results
        histories = [[_QUESTION], [_QUESTION, _ANSWER], [*exchange, _RESULT] if shows_results else [_QUESTION]]
        if not all(self._shows_instruction_after(history) for history in histories):
            yield turns.one_instruction
        if not self._shows([_marked(_SYSTEM), _QUESTION]):
            yield turns.instruction_from_user
        if self._style.renders_calls and not self._style.parallel_calls:
            yield turns.one_call_a_turn
        if not shows_results:
            yield self._results_from_user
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
        return _MARK in (self._rendered(messages, tools) or "")

    def _rendered(self, messages: list[JsonObject], tools: list[JsonObject] | None = None) -> str | None:
        variables = {"messages": self._style.adapt(messages), "tools": tools, "add_generation_prompt": True}
        text = self._template.attempt(variables)
        return text if isinstance(text, str) else None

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


def _loop_start(messages: list[JsonObject]) -> int:
    return max((position for position, message in enumerate(messages) if message["role"] == "user"), default=0)


def _marked(message: JsonObject) -> JsonObject:
    return {**message, "content": _MARK}


def _with_all_members(tool: JsonObject) -> JsonObject:
    function = tool["function"]
    parameters = {"type": "object", "properties": {}, **(function.get("parameters") or {})}
    return {
        **tool,
        "function": {**function, "description": function.get("description") or "", "parameters": parameters},
    }


def _as_tool_call(call: JsonObject) -> ToolCall:
    arguments = call["function"].get("arguments") or {}
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return ToolCall(call.get("id", ""), call["function"]["name"], text)


def _with_text_as_reasoning(message: JsonObject) -> JsonObject:
    if not (message.get("tool_calls") and message["content"]):
        return message
    reasoning = "\n\n".join(filter(None, [message.get("reasoning_content"), message["content"]]))
    return {**message, "reasoning_content": reasoning, "content": ""}


def _with_reasoning_inline(message: JsonObject, tags: Tags) -> JsonObject:
    if not message.get("reasoning_content") or message["content"].lstrip().startswith(written(tags.open).strip()):
        return message
    thought = written(tags.open) + message["reasoning_content"] + written(tags.close)
    return {**message, "content": thought + message["content"], "reasoning_content": None}
