"""A chat completion request, checked. A field is honoured, or else refused with a 400 that names it."""

import json
import re
from typing import Annotated, Any, Literal, NoReturn, TypeVar, cast

import msgspec
from msgspec import Meta, Struct

from unbraid.proxy.dialects import GENERIC
from unbraid.proxy.errors import ApiError, invalid

Json = dict[str, Any]
_T = TypeVar("_T")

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
    parameters: Json | None = None
    strict: bool | None = None


class _Tool(Struct):
    type: Literal["function"] = "function"
    function: _Function | None = None


class _AllowedTools(Struct):
    mode: Literal["auto", "required"]
    tools: list[_Tool]


class _ToolChoice(Struct):
    type: Literal["function", "allowed_tools"] = "function"
    function: _Function | None = None
    allowed_tools: _AllowedTools | None = None


class _JsonSchema(Struct):
    schema: Json = {}


class _ResponseFormat(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None


class _StreamOptions(Struct):
    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None


class _Fields(Struct):
    messages: Annotated[list[Json], Meta(min_length=1)]
    model: str = ""
    stream: bool = False
    stream_options: _StreamOptions = msgspec.field(default_factory=_StreamOptions)
    n: Annotated[int, Meta(ge=1, le=128)] = 1
    max_tokens: _Count | None = None
    max_completion_tokens: _Count | None = None
    stop: str | list[str] = []
    stop_token_ids: list[int] = []
    tools: list[_Tool] = []
    tool_choice: Literal["none", "auto", "required"] | _ToolChoice = "auto"
    parallel_tool_calls: bool = True
    response_format: _ResponseFormat | None = None
    chat_template_kwargs: Json = {}
    reasoning_effort: str | None = None


class ToolPolicy(Struct, frozen=True):
    """What `tools`, `tool_choice` and `parallel_tool_calls` come to."""

    tools: list[Json] = []
    """What the model is shown. With `tool_choice: "none"`, nothing."""
    required: bool = False
    only: frozenset[str] | None = None
    """The names to which `tool_choice` narrows the calls."""
    parallel: bool = True

    @property
    def callable(self) -> list[Json]:
        return [tool for tool in self.tools if self.only is None or tool["function"]["name"] in self.only]


class ChatRequest(Struct, frozen=True, kw_only=True):
    model: str
    messages: list[Json]
    policy: ToolPolicy
    answer_schema: Json | None
    template_variables: Json
    reasoning_effort: str | None
    stream: bool
    include_usage: bool
    n: int
    max_tokens: int | None
    stop: list[str]
    options: Json
    """Sampling options, which the upstream checks."""


def read_request(body: bytes) -> ChatRequest:
    given = {name: value for name, value in _decode(body).items() if value is not None}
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
    return ChatRequest(
        model=fields.model,
        messages=fields.messages,
        policy=_tool_policy(fields, given.get("tools", [])),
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


def checked(value: Any, shape: type[_T], where: str = "") -> _T:
    """`value`, found in the request at `where`, as a `shape`."""
    try:
        return msgspec.convert(value, shape)
    except UnicodeEncodeError:
        raise invalid(where or "body", "has half a surrogate pair in a field's name or in a keyword") from None
    except msgspec.ValidationError as error:
        complaint, _, path = str(error).partition(" - at `$")
        missing = re.fullmatch(r"Object missing required field `(\w+)`", complaint)
        param = (where + path.rstrip("`") + (f".{missing[1]}" if missing else "")).lstrip(".")
        if missing:
            raise invalid(param, "is required") from None
        complaint = complaint.replace("Invalid enum value", "unsupported value").replace("Expected", "expected")
        raise invalid(param, f"is not valid: {complaint}") from None


def _decode(body: bytes) -> Json:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a number")

    try:
        # Not msgspec, which refuses the half surrogate pairs that JavaScript clients send when they cut a string.
        document = json.loads(body, parse_constant=refuse)
    except (ValueError, RecursionError) as error:
        raise ApiError(400, f"the body is not JSON: {error}") from None
    if not isinstance(document, dict):
        raise ApiError(400, "the body must be a JSON object")
    return cast(Json, document)


def _tool_policy(fields: _Fields, tools: list[Json]) -> ToolPolicy:
    offered, choice = _names(fields.tools, "tools"), fields.tool_choice
    if choice == "none":
        return ToolPolicy()
    if isinstance(choice, str):
        required, only = choice == "required", None
    elif choice.type == "function":
        required, only = True, _names([_Tool(function=choice.function)], "tool_choice", indexed=False)
    elif choice.allowed_tools is None:
        raise invalid("tool_choice.allowed_tools", "is required")
    else:
        allowed = choice.allowed_tools
        required, only = allowed.mode == "required", _names(allowed.tools, "tool_choice.allowed_tools.tools")
    if only is not None and (unknown := only - offered):
        raise invalid("tool_choice", f"names {min(unknown)!r}, which is not in `tools`")
    if required and not (offered if only is None else only):
        raise invalid("tool_choice", "requires a call, but there are no `tools` to call")
    if isinstance(choice, _ToolChoice) and choice.type == "allowed_tools":
        # Without a grammar, not showing a tool is the only way to keep the model from calling it.
        tools = [tool for tool in tools if tool["function"]["name"] in (only or ())]
    return ToolPolicy(tools, required, only, fields.parallel_tool_calls)


def _names(tools: list[_Tool], where: str, indexed: bool = True) -> frozenset[str]:
    names = []
    for position, tool in enumerate(tools):
        if tool.function is None:
            raise invalid(f"{where}[{position}].function" if indexed else f"{where}.function", "is required")
        names.append(tool.function.name)
    return frozenset(names)


def _answer_schema(response_format: _ResponseFormat | None) -> Json | None:
    if response_format is None or response_format.type == "text":
        return None
    if response_format.type == "json_object":
        return {"type": "object"}
    if response_format.json_schema is None:
        raise invalid("response_format.json_schema", "is required")
    return response_format.json_schema.schema or {"type": "object"}
