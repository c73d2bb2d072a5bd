"""What the plugin counts in vLLM's `/metrics`. Its own counters have the names that they have in the proxy."""

import functools
from typing import Any

from prometheus_client import Counter
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.parser import metrics

from unbraid.plugins.settings import PluginSettings
from unbraid.plugins.vllm.server import notes_on
from unbraid.serving.witness import PROBLEM_KINDS, Witness


@functools.cache
def counters() -> tuple[Counter, Counter]:
    """Problems and whole calls. They join the default registry, which is the one that vLLM serves."""
    problems = Counter("unbraid_problems", "Departures from the format, a schema or tool_choice.", ["kind"])
    for kind in PROBLEM_KINDS:
        problems.labels(kind)
    return problems, Counter("unbraid_tool_calls", "Whole calls that were returned.")


class CountingWitness(Witness):
    """`request` is `None` for a parser that is used outside a server."""

    def __init__(self, settings: PluginSettings, request: Any) -> None:
        reply_id = "" if request is None else notes_on(request).reply_id or request.request_id
        super().__init__(settings.logger, settings.logs_text, reply_id)

    def count(self, kind: str, code: str) -> None:
        counters()[0].labels(kind).inc()

    def whole_call(self) -> None:
        counters()[1].inc()


def step_counters(request: Any) -> dict[bool, Any] | None:
    """vLLM's counters of a tool parser's streamed steps, by whether a step held a call.

    Its own `record_tool_parser_invocation` looks them up at each step, which costs more than parsing the step.
    """
    if (counter := metrics._tool_call_parser_invocations) is None:
        return None
    routes = metrics.RequestType
    route = routes.RESPONSES if isinstance(request, ResponsesRequest) else routes.CHAT_COMPLETIONS
    labels = {"model_name": metrics._model_name, "mode": "streaming", "request_type": route.value}
    outcomes = {True: metrics.ToolCallOutcome.TOOL_CALL, False: metrics.ToolCallOutcome.NO_TOOL_CALL}
    return {called: counter.labels(**labels, outcome=outcome.value) for called, outcome in outcomes.items()}
