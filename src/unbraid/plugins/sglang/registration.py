"""Put the detectors in SGLang's registries, and give each the request that it serves."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.plugins.hook_registry import HookRegistry, HookType

from unbraid.plugins.asked import Asked
from unbraid.plugins.launch import parser_names
from unbraid.plugins.sglang.detector import Detector
from unbraid.plugins.sglang.exchange import Exchange
from unbraid.plugins.sglang.handler import hook_handler
from unbraid.plugins.sglang.reasoning import UnbraidReasoningDetector
from unbraid.plugins.sglang.tool_calls import UnbraidToolDetector

_NEEDED_PARAMETERS = (
    (FunctionCallParser.__init__, {"tools", "tokenizer", "prefix"}),
    (FunctionCallParser.parse_stream_segments, {"finished"}),
    (ReasoningParser.__init__, {"request", "tokenizer", "prefix", "tool_call_parser_active"}),
)


@functools.cache
def install() -> None:
    for method, needed in _NEEDED_PARAMETERS:
        if missing := needed - inspect.signature(method).parameters.keys():
            raise TypeError(f"{method.__qualname__} does not take {', '.join(sorted(missing))}")
    for owner, registry, detector in (
        (FunctionCallParser, FunctionCallParser.ToolCallParserEnum, UnbraidToolDetector),
        (ReasoningParser, ReasoningParser.DetectorMap, UnbraidReasoningDetector),
    ):
        for name in parser_names():
            members = {"parser_name": name, "when_built": hook_handler}
            registry.setdefault(name, type(detector.__name__, (detector,), members))
        target = f"{owner.__module__}.{owner.__name__}.__init__"
        HookRegistry.register(target, _introducing(inspect.signature(owner.__init__)), HookType.AFTER)
    HookRegistry.apply_hooks()


def _introducing(signature: inspect.Signature) -> Callable[..., None]:
    """SGLang passes the prefix to its two parsers, and on to no detector but its own response-template ones."""

    def introduce(_: None, parser: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(detector := parser.detector, Detector):
            given = signature.bind(parser, *args, **kwargs).arguments
            prefix = given.get("prefix") or getattr(given.get("request"), "_response_parser_prefix", "")
            if isinstance(prefix, Exchange):
                detector.exchange = prefix
            else:
                asked = Asked(prefix or detector.exchange.asked.prompt, given.get("tools"))
                detector.exchange = Exchange(detector.exchange.settings, asked)

    return introduce
