"""A chat completion request, checked."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from unbraid.proxy.errors import invalid
from unbraid.proxy.protocols.chat_messages import plain_messages
from unbraid.proxy.protocols.fields import (
    OPENAI_HINTS,
    AnswerFormat,
    CommonFields,
    Count,
    Name,
    OtherFields,
    Thinking,
    read_fields,
    sampling_options,
    tools_and_policy,
)
from unbraid.proxy.request import JsonObject, Notices, Request

_OTHER_FIELDS = OtherFields(
    hints=OPENAI_HINTS | {"cache_control"},
    harmless={
        "logprobs": (False,),
        "top_logprobs": (0,),
        "modalities": (["text"],),
        "functions": ([],),
        "echo": (False,),
        "add_generation_prompt": (True,),
        "continue_final_message": (False,),
        "skip_special_tokens": (False,),
    },
    advice={
        "functions": "use `tools`",
        "function_call": "use `tool_choice`",
        "documents": "use `chat_template_kwargs`",
    },
)


class _Function(Struct):
    name: Name
    description: str | None = None
    parameters: JsonObject | None = None
    strict: bool | None = None


class _Tool(Struct):
    type: Literal["function"] = "function"
    function: _Function | None = None


class _JsonSchema(Struct):
    schema: JsonObject = {}


class _ResponseFormat(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None


class _StreamOptions(Struct):
    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None


class _Reasoning(Struct):
    """As OpenRouter's clients send it."""

    effort: str | None = None
    enabled: bool | None = None


class _Fields(CommonFields, kw_only=True):
    messages: Annotated[list[JsonObject], Meta(min_length=1)]
    stream_options: _StreamOptions = msgspec.field(default_factory=_StreamOptions)
    n: Annotated[int, Meta(ge=1, le=128)] = 1
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    stop: str | tuple[str, ...] = ()
    tools: tuple[_Tool, ...] = ()
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    response_format: _ResponseFormat | None = None
    reasoning_effort: str | None = None
    reasoning: _Reasoning = msgspec.field(default_factory=_Reasoning)
    thinking: Thinking | bool | None = None
    enable_thinking: bool | None = None


def read_request(body: bytes) -> Request:
    notices: Notices = []
    fields, given = read_fields(body, _Fields, _OTHER_FIELDS, notices)
    if fields.stream_options.continuous_usage_stats:
        raise invalid("stream_options.continuous_usage_stats", "is not supported")
    for position, tool in enumerate(fields.tools):
        if tool.function is None:
            raise invalid(f"tools[{position}].function", "is required")
    tools, policy = tools_and_policy(given.get("tools", []), fields.tool_choice, fields.parallel_tool_calls)
    effort, thinking = _effort_and_switch(fields)
    return Request(
        model=fields.model,
        messages=plain_messages(fields.messages, notices),
        tools=tools,
        policy=policy,
        answer_schema=_answer_schema(fields.response_format),
        template_variables=fields.chat_template_kwargs,
        reasoning_effort=effort,
        thinking=thinking,
        stream=fields.stream,
        include_usage=bool(fields.stream_options.include_usage),
        n=fields.n,
        max_tokens=fields.max_completion_tokens or fields.max_tokens,
        # llama-server ignores a stop string that is not in a list.
        stop=[text for text in ([fields.stop] if isinstance(fields.stop, str) else fields.stop) if text],
        options=sampling_options(given),
        notices=notices,
    )


def _effort_and_switch(fields: _Fields) -> tuple[str | None, bool | None]:
    effort = fields.reasoning_effort or fields.reasoning.effort
    if isinstance(fields.thinking, Thinking):
        return effort or fields.thinking.effort, fields.thinking.is_on
    switches = fields.thinking, fields.enable_thinking, fields.reasoning.enabled
    return effort, next((switch for switch in switches if switch is not None), None)


def _answer_schema(response_format: _ResponseFormat | None) -> JsonObject | None:
    if response_format is None:
        return None
    if response_format.type != "json_schema":
        return AnswerFormat(response_format.type).answer_schema
    if response_format.json_schema is None:
        raise invalid("response_format.json_schema", "is required")
    return AnswerFormat(response_format.type, response_format.json_schema.schema).answer_schema
