"""What a request asks of the parsers, on the Chat and the Responses routes alike."""

from typing import Any

from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.tool_parsers.utils import get_function_tools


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
