"""The fields of a request that all protocols treat alike.

A field is honoured; or it only asks for a hint, and is taken with a notice; or it is refused with a 400 that names it.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta, Struct

from unbraid.proxy.errors import invalid
from unbraid.proxy.protocols.bodies import checked, decode_body
from unbraid.proxy.request import JsonObject, Notices
from unbraid.proxy.upstream.dialects import GENERIC
from unbraid.tools.policy import ToolChoiceError, ToolPolicy, policy_of

Name = Annotated[str, Meta(min_length=1)]
Count = Annotated[int, Meta(ge=1)]

_OUR_VARIABLES = ("messages", "tools", "add_generation_prompt")

OPENAI_HINTS = frozenset(
    {
        "context_management",
        "metadata",
        "prompt_cache_key",
        "prompt_cache_options",
        "prompt_cache_retention",
        "safety_identifier",
        "service_tier",
        "store",
        "verbosity",
    }
)


class CommonFields(Struct, kw_only=True):
    model: Annotated[str, Meta(max_length=4096)] = ""  # Every chunk repeats it.
    stream: bool = False
    stop_token_ids: list[int] = []
    chat_template_kwargs: JsonObject = {}


class OtherFields(Struct, frozen=True):
    """What a protocol does with the fields that it does not read."""

    hints: frozenset[str]
    harmless: Mapping[str, tuple[Any, ...]] = {}
    """Fields that cannot be honoured, with the values at which they ask for nothing. Clients often send those."""
    advice: Mapping[str, str] = {}


class Thinking(Struct):
    """Anthropic's switch, which other vendors have added to the chat protocol."""

    type: str = "enabled"
    budget_tokens: int | None = None

    @property
    def is_on(self) -> bool:
        return self.type != "disabled"

    @property
    def effort(self) -> str | None:
        """No template counts tokens, so a budget is taken for a level."""
        if self.budget_tokens is None:
            return None
        if self.budget_tokens < 4096:
            return "low"
        return "medium" if self.budget_tokens < 16384 else "high"


class AnswerFormat(Struct):
    type: Literal["text", "json_object", "json_schema"]
    schema: JsonObject | None = None

    @property
    def answer_schema(self) -> JsonObject | None:
        return None if self.type == "text" else self.schema or {"type": "object"}


_Fields = TypeVar("_Fields", bound=CommonFields)


def read_fields(body: bytes, shape: type[_Fields], others: OtherFields, notices: Notices) -> tuple[_Fields, JsonObject]:
    """The fields in their shape, and as they were given. A null is a field that was left out."""
    given = {name: value for name, value in decode_body(body).items() if value is not None}
    for name, value in given.items():
        if name in shape.__struct_fields__ or name in GENERIC.options:
            continue
        if name in others.hints:
            notices.append(hint_notice(name))
        elif value not in others.harmless.get(name, ()):
            raise invalid(name, "is not supported" + (f"; {others.advice[name]}" if name in others.advice else ""))
    fields = checked(given, shape)
    for name in _OUR_VARIABLES:
        if name in fields.chat_template_kwargs:
            raise invalid(f"chat_template_kwargs.{name}", "is set by the server")
    return fields, given


def hint_notice(name: str) -> str:
    return f"`{name}` is only a hint, and is not acted on"


def sampling_options(given: JsonObject) -> JsonObject:
    return {name: value for name, value in given.items() if name in GENERIC.options}


def function_tool(name: str, description: str | None, parameters: JsonObject | None, strict: bool | None) -> JsonObject:
    """A tool in the chat protocol's shape, which is the one that templates know."""
    members = {"name": name, "description": description, "parameters": parameters, "strict": strict or None}
    return {"type": "function", "function": {key: value for key, value in members.items() if value is not None}}


def hosted_tool_notice(kind: str) -> str:
    return f"tools of the type {kind[:64]!r} are left out, as only their vendor can run or describe them"


def tools_and_policy(tools: list[JsonObject], tool_choice: Any, parallel: bool) -> tuple[list[JsonObject], ToolPolicy]:
    """The tools to show to the model, and what it may do with them."""
    try:
        policy = policy_of(tools, tool_choice, parallel)
    except ToolChoiceError as error:
        raise invalid(error.field, f"is not valid: {error}") from None
    except ValueError as error:
        raise invalid("tools", f"is not valid: {error}") from None
    if policy.mode == "named":
        return tools, policy
    return [tool for tool in tools if not policy.rules_out(tool["function"]["name"])], policy
