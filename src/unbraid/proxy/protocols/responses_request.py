"""A Responses request, checked. Nothing is stored, so each request must hold its whole conversation."""

import json
from typing import Any

import msgspec

from unbraid.proxy.errors import invalid
from unbraid.proxy.protocols.fields import (
    OPENAI_HINTS,
    AnswerFormat,
    CommonFields,
    Count,
    OtherFields,
    hint_notice,
    read_fields,
    sampling_options,
    tool_fields,
)
from unbraid.proxy.protocols.history import History
from unbraid.proxy.protocols.responses_input import InputReader, Reasoning, Text
from unbraid.proxy.protocols.responses_tools import Toolbox
from unbraid.proxy.request import JsonObject, Notices, Request

_STATELESS = "this server stores nothing, so send the whole conversation in `input`"
_OWN_HINTS = (
    "access_programs client_metadata image max_tool_calls personality storage_routing stream_options truncation"
)
_OTHER_FIELDS = OtherFields(
    hints=OPENAI_HINTS | set(_OWN_HINTS.split()),
    harmless={"background": (False,), "top_logprobs": (0,)},
    advice={"previous_response_id": _STATELESS, "conversation": _STATELESS, "messages": "use `input`"},
)
# The fields that a response repeats, each with what it says if the request had none.
_ECHOED: JsonObject = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "reasoning": None,
    "temperature": None,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
    "top_p": None,
}


_ASK_FOR_SUMMARY = (
    "Create a detailed summary of this conversation, which will replace it. Keep the user's requests and constraints, "
    "what has been done and found, the exact names, paths and values that are still needed, and what is left to do. "
    "Write only the summary, and call no tool."
)


class _Fields(CommonFields, kw_only=True):
    input: str | tuple[JsonObject, ...] = ()
    instructions: str = ""
    include: tuple[str, ...] = ()
    max_output_tokens: Count | None = None
    tools: tuple[JsonObject, ...] = ()
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    reasoning: Reasoning = msgspec.field(default_factory=Reasoning)
    text: Text = msgspec.field(default_factory=Text)


def read_request(body: bytes, *, compacts: bool = False) -> Request:
    notices: Notices = []
    fields, given = read_fields(body, _Fields, _OTHER_FIELDS, notices)
    if "message.output_text.logprobs" in fields.include:
        raise invalid("include", "asks for log probabilities, which are not supported")
    if fields.text.verbosity is not None:
        notices.append(hint_notice("text.verbosity"))
    toolbox = Toolbox(notices)
    toolbox.add(fields.tools, "tools")
    items = [{"role": "user", "content": fields.input}] if isinstance(fields.input, str) else list(fields.input)
    if items and items[-1].get("type") == "compaction_trigger":
        items, compacts = items[:-1], True
    history = History(notices)
    reader = InputReader(toolbox, history, fields.reasoning.effort, fields.text.format or AnswerFormat())
    reader.read(items)
    kept = reader.kept() if compacts else ""
    if fields.instructions:
        history.messages.insert(0, {"role": "system", "content": fields.instructions})
    if not history.messages:
        raise invalid("input", "holds no message")
    if compacts:
        history.add("user", _ASK_FOR_SUMMARY)
    answer_format = AnswerFormat() if compacts else reader.format
    history.add_instruction(answer_format.instruction)
    tool_choice = "none" if compacts else toolbox.plain_choice(fields.tool_choice)
    return Request(
        model=fields.model,
        messages=history.messages,
        **tool_fields(
            toolbox.functions(), tool_choice, parallel=fields.parallel_tool_calls, some_removed=bool(toolbox.removed)
        ),
        answer_schema=answer_format.answer_schema,
        template_variables=fields.chat_template_kwargs,
        reasoning_effort=reader.effort,
        thinking_budget=fields.budget(fields.reasoning.max_tokens),
        stream=fields.stream,
        max_tokens=fields.max_output_tokens,
        options=sampling_options(given),
        notices=notices,
        # Encoded once, since a stream repeats them several times.
        echo={name: msgspec.Raw(json.dumps(given.get(name, default))) for name, default in _ECHOED.items()},
        tool_origins=toolbox.origins(),
        purpose="summary" if compacts else "answer",
        kept_with_summary=kept,
    )
