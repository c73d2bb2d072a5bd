"""Put the parsers in vLLM's registries, and join the two roles when they are selected.

vLLM has no registry for one parser in both roles. Its tool parsers never see the prompt, its reasoning parsers never
see the tools, and neither learns how the output ended. So `ParserManager.get_parser` is wrapped: for a selection with
one of our names it returns a subclass of what vLLM composed, and for any other exactly what vLLM composed.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from vllm.parser import DelegatingParser, ParserManager
from vllm.reasoning import ReasoningParserManager
from vllm.tool_parsers import ToolParserManager
from vllm.v1.structured_output.backend_xgrammar import XgrammarBackend

from unbraid.plugins.launch import parser_names
from unbraid.plugins.vllm import SUPPORTED
from unbraid.plugins.vllm.composed import AfterReasoningParser, BeforeToolParser, HarmonyChat, WholeOutput
from unbraid.plugins.vllm.reasoning import UnbraidReasoningParser
from unbraid.plugins.vllm.routes import repair_routes
from unbraid.plugins.vllm.special_tokens import honour_token_lists
from unbraid.plugins.vllm.tool_calls import UnbraidToolParser

_NEEDED_PARAMETERS = (
    (ParserManager.get_parser, {"tool_parser_name", "reasoning_parser_name", "is_harmony", "tokenizer"}),
    (DelegatingParser.parse, {"model_output_token_ids"}),
    (DelegatingParser.parse_delta, {"delta_token_ids", "prompt_token_ids", "finished"}),
    (DelegatingParser.set_prompt_token_ids, {"prompt_token_ids"}),
    (XgrammarBackend.compile_grammar, {"request_type", "grammar_spec", "stop_token_ids"}),
)


@functools.cache  # vLLM may load its plugins more than once.
def install() -> None:
    for method, needed in _NEEDED_PARAMETERS:
        if missing := needed - inspect.signature(method).parameters.keys():
            raise TypeError(f"{method.__qualname__} does not take {', '.join(sorted(missing))}")
    for manager, adapter in ((ToolParserManager, UnbraidToolParser), (ReasoningParserManager, UnbraidReasoningParser)):
        taken = set(manager.list_registered())
        for name in parser_names():
            if name not in taken:
                manager.register_module(name, module=type(adapter.__name__, (adapter,), {"parser_name": name}))
    ParserManager.get_parser = staticmethod(_joining(ParserManager.get_parser))
    honour_token_lists()


def _joining(get_parser: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(get_parser)

    @functools.wraps(get_parser)
    def get_joined_parser(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        tool_name, reasoning_name = given.get("tool_parser_name"), given.get("reasoning_parser_name")
        ours = (
            _our_name(ToolParserManager.tool_parsers, tool_name if given.get("enable_auto_tools") else None),
            _our_name(ReasoningParserManager.reasoning_parsers, reasoning_name),
        )
        if not any(ours):
            return get_parser(*args, **kwargs)

        if given.get("is_harmony"):
            given.update(tool_parser_name=tool_name and "openai", reasoning_parser_name="openai_gptoss")
        composed = get_parser(**given)
        role = HarmonyChat if given.get("is_harmony") else _role(composed, *ours)
        joined = type("UnbraidParser", (role, composed), {"parser_names": tuple(filter(None, ours))})
        if (tokenizer := given.get("tokenizer")) is not None:
            joined(tokenizer)  # A bad setting or an unknown template stops the start, not the first request.
        try:
            repair_routes()
        except (ImportError, AttributeError) as error:
            raise RuntimeError(f"unbraid supports vLLM {SUPPORTED}, and does not fit this one: {error}") from error
        return joined

    return get_joined_parser


def _our_name(registry: dict[str, type], name: str | None) -> str | None:
    return (
        name if name in registry and issubclass(registry[name], (UnbraidToolParser, UnbraidReasoningParser)) else None
    )


def _role(composed: Any, our_tool_name: str | None, our_reasoning_name: str | None) -> type:
    if composed.reasoning_parser_cls and not our_reasoning_name:
        return AfterReasoningParser
    if composed.tool_parser_cls and not our_tool_name:
        return BeforeToolParser
    return WholeOutput
