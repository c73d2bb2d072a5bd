"""Give a request the grammar that its tools, its `response_format` and its model need."""

import functools
import json
from typing import Any

from msgspec.structs import replace
from sglang.srt.constrained.json_schema_validation import validate_xgrammar_json_schema
from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest
from sglang.srt.environ import ToolStrictLevel, envs
from sglang.srt.function_call.base_format_detector import BaseFormatDetector
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.function_call.glm47_moe_detector import Glm47MoeDetector
from sglang.srt.sampling.sampling_params import set_request_reasoning_in_grammar, set_request_reasoning_open

from unbraid.grammar.answer import Node, json_answer
from unbraid.plugins.constraints import needs_grammar, request_tag
from unbraid.plugins.request import Asked, leaves_reasoning_open, may_open_reasoning, past_any_reasoning, past_reasoning
from unbraid.plugins.settings import PluginSettings
from unbraid.plugins.sglang.detectors import Detector
from unbraid.plugins.sglang.model import optional_opener

_KINDS_OF_CONSTRAINT = ("json_schema", "regex", "ebnf", "structural_tag")


class Constraining:
    """`generation` is what the handler has made of `request`, and is about to send to the scheduler."""

    def __init__(self, settings: PluginSettings, handler: Any, request: Any, generation: Any, asked: Asked) -> None:
        self._settings = settings
        self._request = request
        self._generation = generation
        self._sampling = generation.sampling_params
        self._asked = asked
        config_value = handler.tokenizer_manager.config_value
        self._has_xgrammar = config_value("grammar_backend") == "xgrammar"
        self._is_strict = bool(config_value("enable_strict_thinking"))

    def apply(self, tool_constraint: Any, *, reads_reasoning: bool) -> None:
        """`tool_constraint` is SGLang's for the tools. `reads_reasoning`: the reasoning parser is ours."""
        settings, asked = self._settings, self._asked
        if reads_reasoning:
            self._tell_where_reasoning_starts()
        # What another tool parser has set is framed like a client's own constraint.
        has_answer = self._has_own_constraint() if asked.tools else any(map(self._sampling.get, _KINDS_OF_CONSTRAINT))
        has_answer = has_answer and not asked.policy.required
        always = envs.SGLANG_TOOL_STRICT_LEVEL.get() > ToolStrictLevel.OFF or _constrains_always(settings)
        # Only xgrammar enforces these tags. With another backend, SGLang decides which requests must fail for that.
        can_constrain = self._has_xgrammar or tool_constraint is not None or asked.policy.required
        with_calls = can_constrain and needs_grammar(asked, has_answer, always=always)
        if not (with_calls or (has_answer and reads_reasoning)):
            return
        answer = self._answer() if has_answer else None
        if has_answer and answer is None:
            return
        if not reads_reasoning and answer is not None:
            asked = replace(asked, prompt=past_any_reasoning(settings, asked.prompt))
        elif not reads_reasoning and self._generation.require_reasoning:
            asked = replace(asked, prompt=past_reasoning(settings, asked.prompt))
        has_budget = reads_reasoning and self._is_strict
        tag = request_tag(settings, asked, answer, with_calls=with_calls, can_wait=True, has_budget=has_budget)
        if tag is None:
            return
        for kind in _KINDS_OF_CONSTRAINT:
            self._sampling.pop(kind, None)
        self._sampling["structural_tag"] = json.dumps(tag)
        set_request_reasoning_in_grammar(self._sampling, reads_reasoning and self._generation.require_reasoning)

    def _tell_where_reasoning_starts(self) -> None:
        settings, prompt = self._settings, self._asked.prompt
        is_open = leaves_reasoning_open(settings.format, prompt)
        # Only strict thinking has to see the model open it. Otherwise an answer with none would count as reasoning.
        is_awaited = self._is_strict and may_open_reasoning(settings, prompt) and optional_opener(settings) is not None
        self._generation.require_reasoning = is_open or is_awaited
        set_request_reasoning_open(self._sampling, is_open)

    def _has_own_constraint(self) -> bool:
        response_format = self._request.response_format if isinstance(self._request, ChatCompletionRequest) else None
        is_tag = response_format is not None and response_format.type == "structural_tag"
        return is_tag or any(map(self._sampling.get, ("json_schema", "regex", "ebnf")))

    def _answer(self) -> Node | None:
        """`None` for a constraint that is left as it is, for SGLang to enforce or to refuse."""
        sampling = self._sampling
        if not self._has_xgrammar or sampling.get("ebnf_full_assistant"):
            return None
        if sampling.get("json_schema"):
            schema = json.loads(sampling["json_schema"])
            try:
                validate_xgrammar_json_schema(schema)
            except ValueError:
                return None
            return json_answer(schema)
        if sampling.get("regex"):
            return {"type": "regex", "pattern": sampling["regex"]}
        if sampling.get("ebnf"):
            return {"type": "grammar", "grammar": sampling["ebnf"], "syntax": _syntax_of(sampling["ebnf"])}
        if self._settings.format.messages is not None:
            return None  # Such a tag describes the messages itself.
        return _format_of(json.loads(sampling["structural_tag"]))


def _syntax_of(grammar: str) -> str:
    return "ebnf" if "::=" in grammar else "lark"


def _format_of(tag: dict[str, Any]) -> Node:
    if tag.get("structures") is None:
        output: Node = tag["format"]
        return output
    tags = [
        {"type": "tag", "begin": each["begin"], "content": json_answer(each.get("schema") or {}), "end": each["end"]}
        for each in tag["structures"]
    ]
    at_least_one = bool(tag.get("at_least_one"))
    return {"type": "triggered_tags", "triggers": tag["triggers"], "tags": tags, "at_least_one": at_least_one}


@functools.cache
def _constrains_always(settings: PluginSettings) -> bool:
    if settings.constrains_always is not None:
        return settings.constrains_always
    detectors = filter(None, map(FunctionCallParser.ToolCallParserEnum.get, settings.counterparts))
    own = next((detector for detector in detectors if not issubclass(detector, Detector)), BaseFormatDetector)
    # SGLang gives GLM a grammar by name, and others through this method.
    has_auto_tag = own.get_auto_tool_call_structural_tag is not BaseFormatDetector.get_auto_tool_call_structural_tag
    return own is Glm47MoeDetector or has_auto_tag
