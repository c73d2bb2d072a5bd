"""A Responses request, checked. Nothing is stored, so each request must hold its whole conversation."""

import json
from typing import Any

import msgspec
from msgspec import Struct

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
    tools_and_policy,
)
from unbraid.proxy.protocols.responses_input import InputReader
from unbraid.proxy.protocols.responses_tools import Toolbox
from unbraid.proxy.request import JsonObject, Notices, Request

_STATELESS = "this server stores nothing, so send the whole conversation in `input`"
_OWN_HINTS = "access_programs client_metadata image max_tool_calls storage_routing stream_options truncation"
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


class _Reasoning(Struct):
    effort: str | None = None


class _Text(Struct):
    format: AnswerFormat | None = None
    verbosity: Any = None


class _Fields(CommonFields, kw_only=True):
    input: str | list[JsonObject]
    instructions: str = ""
    include: tuple[str, ...] = ()
    max_output_tokens: Count | None = None
    tools: tuple[JsonObject, ...] = ()
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    reasoning: _Reasoning = msgspec.field(default_factory=_Reasoning)
    text: _Text = msgspec.field(default_factory=_Text)


def read_request(body: bytes) -> Request:
    notices: Notices = []
    fields, given = read_fields(body, _Fields, _OTHER_FIELDS, notices)
    if "message.output_text.logprobs" in fields.include:
        raise invalid("include", "asks for log probabilities, which are not supported")
    if fields.text.verbosity is not None:
        notices.append(hint_notice("text.verbosity"))
    toolbox = Toolbox(notices)
    toolbox.add(fields.tools, "tools")
    messages = _messages(fields, toolbox, notices)
    tool_choice = toolbox.plain_choice(fields.tool_choice)
    tools, policy = tools_and_policy(toolbox.functions(), tool_choice, fields.parallel_tool_calls)
    return Request(
        model=fields.model,
        messages=messages,
        tools=tools,
        policy=policy,
        answer_schema=None if fields.text.format is None else fields.text.format.answer_schema,
        template_variables=fields.chat_template_kwargs,
        reasoning_effort=fields.reasoning.effort,
        stream=fields.stream,
        max_tokens=fields.max_output_tokens,
        options=sampling_options(given),
        notices=notices,
        # Encoded once, since a stream repeats them several times.
        echo={name: msgspec.Raw(json.dumps(given.get(name, default))) for name, default in _ECHOED.items()},
        tool_origins=toolbox.origins(),
    )


def _messages(fields: _Fields, toolbox: Toolbox, notices: Notices) -> list[JsonObject]:
    items = [{"role": "user", "content": fields.input}] if isinstance(fields.input, str) else fields.input
    messages = InputReader(toolbox, notices).read(items)
    if fields.instructions:
        messages.insert(0, {"role": "system", "content": fields.instructions})
    if not messages:
        raise invalid("input", "holds no message")
    return messages
