"""A chat completion request, checked. A field is honoured, or else refused with a 400 that names it."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from unbraid.proxy.errors import invalid
from unbraid.proxy.protocols.bodies import checked, decode_body
from unbraid.proxy.protocols.chat_messages import plain_messages
from unbraid.proxy.request import JsonObject, Request
from unbraid.proxy.upstream.dialects import GENERIC
from unbraid.tools.policy import ToolChoiceError, ToolPolicy, policy_of

_Name = Annotated[str, Meta(min_length=1)]
_Count = Annotated[int, Meta(ge=1)]

# Fields that we cannot honour, with the values at which they ask for nothing. Clients often send those.
_HARMLESS: dict[str, tuple[Any, ...]] = {
    "logprobs": (False,),
    "top_logprobs": (0,),
    "modalities": (["text"],),
    "store": (False,),
    "service_tier": ("auto", "default"),
    "verbosity": ("medium",),
    "functions": ([],),
    "echo": (False,),
    "add_generation_prompt": (True,),
    "continue_final_message": (False,),
    "skip_special_tokens": (False,),
}
# These tag a request for OpenAI's accounts and caches, and have no effect on the reply there either.
_LABELS = frozenset({"metadata", "safety_identifier", "prompt_cache_key", "prompt_cache_retention"})
_INSTEAD = {"functions": "tools", "function_call": "tool_choice", "documents": "chat_template_kwargs"}
_OUR_VARIABLES = ("messages", "tools", "add_generation_prompt")


class _Function(Struct):
    name: _Name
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


class _Fields(Struct):
    messages: Annotated[list[JsonObject], Meta(min_length=1)]
    model: str = ""
    stream: bool = False
    stream_options: _StreamOptions = msgspec.field(default_factory=_StreamOptions)
    n: Annotated[int, Meta(ge=1, le=128)] = 1
    max_tokens: _Count | None = None
    max_completion_tokens: _Count | None = None
    stop: str | list[str] = []
    stop_token_ids: list[int] = []
    tools: list[_Tool] = []
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    response_format: _ResponseFormat | None = None
    chat_template_kwargs: JsonObject = {}
    reasoning_effort: str | None = None


def read_request(body: bytes) -> Request:
    given = {name: value for name, value in decode_body(body).items() if value is not None}
    if "messages" not in given:
        raise invalid("messages", "is required")
    for name, value in given.items():
        known = name in _Fields.__struct_fields__ or name in GENERIC.options or name in _LABELS
        if not known and value not in _HARMLESS.get(name, ()):
            raise invalid(name, "is not supported" + (f"; use `{_INSTEAD[name]}`" if name in _INSTEAD else ""))
    fields = checked(given, _Fields)
    if fields.stream_options.continuous_usage_stats:
        raise invalid("stream_options.continuous_usage_stats", "is not supported")
    for name in _OUR_VARIABLES:
        if name in fields.chat_template_kwargs:
            raise invalid(f"chat_template_kwargs.{name}", "is set by the server")
    policy = _policy(fields, given.get("tools", []))
    return Request(
        model=fields.model,
        messages=plain_messages(fields.messages),
        tools=_shown(given.get("tools", []), policy),
        policy=policy,
        answer_schema=_answer_schema(fields.response_format),
        template_variables=fields.chat_template_kwargs,
        reasoning_effort=fields.reasoning_effort,
        stream=fields.stream,
        include_usage=bool(fields.stream_options.include_usage),
        n=fields.n,
        max_tokens=fields.max_completion_tokens or fields.max_tokens,
        # llama-server ignores a stop string that is not in a list.
        stop=[text for text in ([fields.stop] if isinstance(fields.stop, str) else fields.stop) if text],
        options={name: value for name, value in given.items() if name in GENERIC.options},
    )


def _policy(fields: _Fields, tools: list[JsonObject]) -> ToolPolicy:
    for position, tool in enumerate(fields.tools):
        if tool.function is None:
            raise invalid(f"tools[{position}].function", "is required")
    try:
        return policy_of(tools, fields.tool_choice, fields.parallel_tool_calls)
    except ToolChoiceError as error:
        raise invalid(error.field, f"is not valid: {error}") from None


def _shown(tools: list[JsonObject], policy: ToolPolicy) -> list[JsonObject]:
    return [tool for tool in tools if policy.mode == "named" or not policy.rules_out(tool["function"]["name"])]


def _answer_schema(response_format: _ResponseFormat | None) -> JsonObject | None:
    if response_format is None or response_format.type == "text":
        return None
    if response_format.type == "json_object":
        return {"type": "object"}
    if response_format.json_schema is None:
        raise invalid("response_format.json_schema", "is required")
    return response_format.json_schema.schema or {"type": "object"}
