"""Put a request's `response_format` in the frame that its model needs."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.exceptions import VLLMValidationError
from vllm.parser.abstract_parser import structured_outputs_to_format
from vllm.sampling_params import SamplingParams
from vllm.v1.structured_output.backend_xgrammar import validate_xgrammar_grammar

from unbraid.plugins.settings import PluginSettings
from unbraid.plugins.vllm.requests import grammar_may_wait
from unbraid.plugins.vllm.server import enforces_structural_tags


def frame_answer(settings: PluginSettings, request: Any, prompt: Callable[[], str]) -> None:
    """Replace the request's constraint with a tag that allows what comes before the answer, where that is needed.

    A constraint that xgrammar cannot enforce is left as it is: the answer is then right, but no reasoning precedes it.
    """
    constraint = request.extract_structured_outputs()
    if constraint is None or constraint.structural_tag is not None or not enforces_structural_tags():
        return
    try:
        answer = structured_outputs_to_format(constraint).model_dump()
        tag = settings.answer_tag(answer, prompt(), grammar_waits=grammar_may_wait(request))
        if tag is None:
            return
        validate_xgrammar_grammar(SamplingParams(structured_outputs=replace(constraint)))  # It rewrites `choice`.
    except (TypeError, ValueError, VLLMValidationError):
        return
    unset = dict.fromkeys(("json", "json_object", "regex", "choice", "grammar"))
    request.structured_outputs = replace(constraint, structural_tag=json.dumps(tag), **unset)
    if isinstance(request, ResponsesRequest):
        request.text = None
    else:
        request.response_format = None
