"""A request's JSON body, and the fields of it that all protocols treat alike.

A field is honoured; or it only asks for a hint, and is taken with a notice; or it is refused with a 400 that names it.
"""

import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NoReturn, TypeVar, cast

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from unbraid.proxy.errors import ApiError, invalid
from unbraid.proxy.request import JsonObject, Notices
from unbraid.proxy.upstream.dialects import GENERIC
from unbraid.tools.policy import ToolChoiceError, policy_of
from unbraid.wire.responses import CUSTOM_INPUT

Name = Annotated[str, Meta(min_length=1)]
Count = Annotated[int, Meta(ge=1)]
Limit = Annotated[int, Meta(ge=-1)]
"""To llama-server and vLLM, -1 is no limit."""
Alternatives = Annotated[int, Meta(ge=0, le=20)]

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
_T = TypeVar("_T")

_MOST_VALUES = 1_000_000
"""A conversation of 100,000 messages has half as many."""
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[{,:'))
_SLICE_BYTES = 1 << 20


class ValueBudget:
    """Counts the keys and values of JSON before it is decoded. Decoded, the 3 bytes of `{},` take 72."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._left = _MOST_VALUES

    def spend(self, document: bytes) -> None:
        """One of `[{,:` stands before each key and value. In a string it stands for nothing."""
        marks = document.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
        quotes = 0
        for start in range(0, len(marks), _SLICE_BYTES):
            runs = marks[start : start + _SLICE_BYTES].split(b'"')
            self._left -= sum(map(len, runs[quotes % 2 :: 2]))
            quotes += len(runs) - 1
            if self._left < 0:
                raise ApiError(400, f"{self._subject} may hold at most {_MOST_VALUES:,} JSON keys and values")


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


def decode_body(body: bytes) -> JsonObject:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a number")

    try:
        if not (encoding := json.detect_encoding(body)).startswith("utf-8"):
            body = body.decode(encoding, "surrogatepass").encode(errors="surrogatepass")
        ValueBudget("a body").spend(body)
        # Not msgspec, which refuses the half surrogate pairs that JavaScript clients send when they cut a string.
        document = json.loads(body, parse_constant=refuse)
    except (ValueError, RecursionError) as error:
        raise ApiError(400, f"the body is not JSON: {error}") from None
    if not isinstance(document, dict):
        raise ApiError(400, "the body must be a JSON object")
    return cast(JsonObject, document)


class CommonFields(Struct, kw_only=True):
    model: Annotated[str, Meta(max_length=4096)] = ""  # Every chunk repeats it.
    stream: bool = False
    stop_token_ids: list[int] = []
    chat_template_kwargs: JsonObject = {}
    # The thinking budget, as vLLM, llama-server and Qwen's API name it.
    thinking_token_budget: Limit | None = None
    reasoning_budget_tokens: Limit | None = None
    thinking_budget_tokens: Limit | None = None
    thinking_budget: Limit | None = None

    def budget(self, *protocols_own: int | None) -> int | None:
        llama_servers = self.reasoning_budget_tokens, self.thinking_budget_tokens
        budgets = *protocols_own, self.thinking_token_budget, *llama_servers, self.thinking_budget
        return next((budget for budget in budgets if budget is not None and budget >= 0), None)


class OtherFields(Struct, frozen=True):
    """What a protocol does with the fields that it does not read."""

    hints: frozenset[str]
    harmless: Mapping[str, tuple[Any, ...]] = {}
    """Fields that cannot be honoured, with the values at which they ask for nothing. Clients often send those."""
    advice: Mapping[str, str] = {}


class Thinking(Struct):
    """Anthropic's switch, which other vendors have added to the chat protocol."""

    type: str = "enabled"
    budget_tokens: Limit | None = None
    display: str | None = None

    @property
    def is_on(self) -> bool:
        return self.type != "disabled"

    @property
    def is_hidden(self) -> bool:
        return self.display == "omitted"


def effort_within(budget: int | None) -> str | None:
    """The level at which a model is likely to end its reasoning by itself, before the budget does."""
    if budget is None or budget < 0:
        return None
    if budget < 4096:
        return "low"
    return "medium" if budget < 16384 else "high"


class AnswerFormat(Struct):
    type: Literal["text", "json_object", "json_schema"] = "text"
    schema: JsonObject | None = None
    description: str | None = None

    @property
    def answer_schema(self) -> JsonObject | None:
        return None if self.type == "text" else self.schema or {"type": "object"}

    @property
    def instruction(self) -> str:
        """A grammar only forces the keys. What belongs in them, the model learns from the descriptions."""
        lines = [self.description] if self.description else []
        if self.schema:
            schema = json.dumps(self.schema, ensure_ascii=False)
            lines += ["Give your final answer as JSON that fits this schema:", schema]
        return "" if self.type == "text" else "\n".join(lines)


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
    return {name: value for name, value in given.items() if name in GENERIC.options and value != ""}


def function_tool(name: str, description: str | None, parameters: JsonObject | None, strict: bool | None) -> JsonObject:
    """A tool in the chat protocol's shape, which is the one that templates know."""
    members = {"name": name, "description": description, "parameters": parameters, "strict": strict or None}
    return {"type": "function", "function": {key: value for key, value in members.items() if value is not None}}


class InputGrammar(Struct):
    syntax: str = ""
    definition: str = ""


def custom_tool(name: str, description: str | None, grammar: InputGrammar | None, notices: Notices) -> JsonObject:
    """A tool that takes plain text, as a function of one string."""
    text = {"type": "string", "description": "The tool's whole input, as plain text."}
    if grammar is not None and grammar.definition:
        text["description"] += f" It must follow this {grammar.syntax} grammar:\n{grammar.definition}"
        notices.append("the grammar of a custom tool is shown to the model, but is not enforced")
    # Strict, so that a call without this one string is never returned.
    return function_tool(name, description, closed_object({CUSTOM_INPUT: text}, CUSTOM_INPUT), strict=True)


def closed_object(properties: JsonObject, *required: str) -> JsonObject:
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def hosted_tool_notice(kind: str) -> str:
    return f"tools of the type {kind[:64]!r} are left out, as only their vendor can run or describe them"


def tool_fields(tools: list[JsonObject], tool_choice: Any, *, parallel: bool, some_removed: bool = False) -> JsonObject:
    """The fields of a `Request` that say which tools the model is shown, and what it may do with them."""
    try:
        policy = policy_of(tools, tool_choice, parallel)
    except ToolChoiceError as error:
        raise invalid(error.field, f"is not valid: {error}") from None
    except ValueError as error:
        raise invalid("tools", f"is not valid: {error}") from None
    if some_removed and policy.only is None:
        # A call to an unknown tool is returned, for the client to refuse. One that it has removed, it could still run.
        policy = replace(policy, only=policy.offered)
    allowed = [tool for tool in tools if policy.mode == "named" or not policy.rules_out(tool["function"]["name"])]
    return {"tools": allowed, "withheld_tools": tools if policy.mode == "none" else [], "policy": policy}
