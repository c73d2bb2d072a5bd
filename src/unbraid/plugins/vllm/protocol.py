"""vLLM's requests and messages."""

from typing import Any

from vllm.entrypoints.generate.base.protocol import DeltaMessage, FunctionCall
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.tool_parsers.utils import get_function_tools

from unbraid.plugins.choice import Fields


def callable_tools(request: Any) -> list[Any]:
    """The tools whose calls the route will return, named as the prompt names them."""
    if not request.tools or request.tool_choice in (None, "none"):
        return []
    return list(get_function_tools(request.tools))


def keep_special_tokens(request: Any) -> None:
    request.skip_special_tokens = False
    request.spaces_between_special_tokens = False


def grammar_may_wait(request: Any) -> bool:
    """Chat starts the grammar at the first token when the reasoning is not to be shown, open or not."""
    return isinstance(request, ResponsesRequest) or bool(request.include_reasoning)


def delta_message(deltas: list[Fields], *, with_reasoning: bool = True) -> DeltaMessage | None:
    """One step's deltas as the one message that vLLM takes."""
    fields: Fields = {}
    for delta in deltas:
        for name, value in delta.items():
            fields[name] = fields[name] + value if name in fields else value
    fields.pop("role", None)
    if not with_reasoning:
        fields.pop("reasoning", None)
    return DeltaMessage(**fields) if fields else None


def function_calls(message: Fields) -> list[FunctionCall]:
    return [FunctionCall(id=call["id"], **call["function"]) for call in message.get("tool_calls", ())]
