"""What an operator can watch. No label takes its value from a request or from the model."""

import logging
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from unbraid.events import Problem, ProblemKind
from unbraid.serving.output import TOOL_CHOICE_PROBLEM, Witness


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(f"unbraid_{name}", description, labels, registry=registry)

        self.requests = counter("requests", "Requests for a reply, by final status; 499 if the client left.", "status")
        self.choices = counter("choices", "Outputs that were parsed, by finish reason.", "finish_reason")
        self.calls = counter("tool_calls", "Whole calls that were returned.")
        self.problems = counter("problems", "Departures from the format or from tool_choice.", "kind")
        self.upstream_errors = counter("upstream_errors", "Failures of the upstream.", "kind")
        self.tokens = counter("tokens", "Tokens, as the upstream counts them.", "kind")
        self.in_flight = Gauge("unbraid_requests_in_flight", "Replies under way.", registry=registry)
        self.duration = Histogram(
            "unbraid_request_duration_seconds",
            "From a request's arrival to its last byte.",
            buckets=(0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600),
            registry=registry,
        )
        # A series that starts at zero has a rate from its first increase.
        for kind in (*get_args(ProblemKind), TOOL_CHOICE_PROBLEM):
            self.problems.labels(kind)


class CountingWitness(Witness):
    """Of one output."""

    def __init__(self, logger: logging.Logger, logs_text: bool, metrics: Metrics) -> None:
        super().__init__(logger, logs_text)
        self._metrics = metrics
        self.problems = 0
        self.refusals = 0

    def problem(self, problem: Problem) -> None:
        self.problems += 1
        self._metrics.problems.labels(problem.kind).inc()
        super().problem(problem)

    def against_policy(self, message: str) -> None:
        self.refusals += 1
        self._metrics.problems.labels(TOOL_CHOICE_PROBLEM).inc()
        super().against_policy(message)

    def whole_call(self) -> None:
        self._metrics.calls.inc()
