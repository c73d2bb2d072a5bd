"""What an operator can watch: metrics, and lines for the log. No label takes its value from a request or the model."""

import logging

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from unbraid.serving.witness import PROBLEM_KINDS, Witness

MOST_NOTICES_OF_A_REQUEST = 100
_MOST_NOTICES = 1000
"""Some name a request's tool or type, so that clients could make any number of them."""


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(f"unbraid_{name}", description, labels, registry=registry)

        self.requests = counter("requests", "Requests for a reply, by final status; 499 if the client left.", "status")
        self.choices = counter("choices", "Outputs that were parsed, by finish reason.", "finish_reason")
        self.calls = counter("tool_calls", "Whole calls that were returned.")
        self.problems = counter("problems", "Departures from the format, a schema or tool_choice.", "kind")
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
        for kind in PROBLEM_KINDS:
            self.problems.labels(kind)


class CountingWitness(Witness):
    """Of one output."""

    def __init__(self, logger: logging.Logger, logs_text: bool, reply_id: str, metrics: Metrics) -> None:
        super().__init__(logger, logs_text, reply_id)
        self._metrics = metrics
        self.kinds: set[str] = set()
        """Those of the problems so far."""

    def count(self, kind: str, code: str) -> None:
        self.kinds.add(kind)
        self._metrics.problems.labels(kind).inc()

    def whole_call(self) -> None:
        self._metrics.calls.inc()


class NoticeLog:
    """Lines that the log needs once, although every request of an agent would give them again."""

    def __init__(self, logger: logging.Logger) -> None:
        self._logger = logger
        self._logged: set[str] = set()

    def add(self, *notices: str) -> None:
        for notice in notices:
            if notice not in self._logged and len(self._logged) < _MOST_NOTICES:
                self._logged.add(notice)
                self._logger.warning("%s", notice)
