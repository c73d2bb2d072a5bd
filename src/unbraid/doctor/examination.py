"""One examination: the requests in their order, and the report that comes of them."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import Struct

from unbraid.declaration import Format
from unbraid.doctor import probes, raw
from unbraid.doctor.checks import Outcome, Replies, first_difference, outcomes
from unbraid.doctor.endpoint import LOOK_UPS, RETRIES, Endpoint, Exchange
from unbraid.doctor.findings import Observation, Verdict
from unbraid.doctor.probes import Probe
from unbraid.doctor.remedies import remedy
from unbraid.doctor.replies import Json, Reply, decoded

if TYPE_CHECKING:
    from unbraid.templates.template import ChatTemplate

# Streamed or not. Were the two to take turns, so could two replicas behind one address.
_REPEATS = (True, False, False, True)
_UNANSWERED_IN_A_ROW = 2

STEPS = 2 * len(probes.PROBES) + 1
"""How often progress is told."""
MOST_REQUESTS = LOOK_UPS + 1 + 2 * len(probes.PROBES) + len(_REPEATS) + raw.REQUESTS + RETRIES


class Check(Struct, frozen=True, omit_defaults=True):
    name: str
    verdict: Verdict
    detail: str
    remedy: str | None = None


class Report(Struct, frozen=True):
    checks: list[Check]
    failures: list[Json]
    """Each failing exchange, as a line of a log for `unbraid parse`."""
    broken_off: str
    """Why the endpoint was not asked to the end."""


class Examination:
    """Making one greets the endpoint, and raises `UnaskableError` if it does not answer."""

    def __init__(
        self,
        endpoint: Endpoint,
        model: str | None,
        max_tokens: int,
        format: Format | None = None,
        template: "ChatTemplate | None" = None,
    ) -> None:
        endpoint.choose(model)
        endpoint.greet(probes.GREETING)
        context = endpoint.card.get("max_model_len")  # vLLM refuses a limit that the context has no room for.
        self.max_tokens = min(max_tokens, context // 2) if type(context) is int and context > 1 else max_tokens
        self._endpoint = endpoint
        self._format = format
        self._raw = raw.RawRoute(endpoint, template, format)
        self._pairs: dict[Probe, tuple[Observation, Observation]] = {}
        self._unanswered: list[str] = []

    def run(self, on_step: Callable[[str], None]) -> Report:
        for probe in probes.PROBES:
            on_step(probe.name)
            whole = self._ask(probe, stream=False)
            on_step(f"{probe.name}, streamed")
            self._pairs[probe] = whole, self._ask(probe, stream=True)
        on_step("comparing")
        differing = first_difference(Replies(self._pairs))
        repeats = [self._ask(differing, stream=stream) for stream in _REPEATS] if differing else []
        if not self._has_given_up:
            self._raw.ask(self.max_tokens)
        # The template tells a format from its twins, and the model's own spelling from a slip.
        again = functools.partial(Observation, format=self._raw.format)
        replies = Replies(
            {
                probe: (again(probe, one.exchange), again(probe, other.exchange))
                for probe, (one, other) in self._pairs.items()
            }
        )
        found = [*outcomes(replies, repeats), self._raw.compare(replies)]
        broken_off = self._unanswered[0] if self._has_given_up else ""
        return Report([self._check(outcome, found) for outcome in found], self._failures(found), broken_off)

    @property
    def _has_given_up(self) -> bool:
        return len(self._unanswered) >= _UNANSWERED_IN_A_ROW

    def _ask(self, probe: Probe, *, stream: bool) -> Observation:
        max_tokens, history = self.max_tokens, []
        if probe is probes.CUT:
            max_tokens = min(max_tokens, probes.limit_inside_the_call(self._pairs[probes.LONG_FILE][0].reply))
        elif probe is probes.RESULT:
            first = self._pairs[probes.ONE_CALL][0].exchange
            history = probes.turn_with_result(first.reply, first.response.body if first.response else "")
        request = probe.request(max_tokens, history, stream=stream)
        if self._has_given_up:
            exchange = Exchange(request, None, Reply(error=""), "not asked, as the endpoint had stopped answering")
        else:
            exchange = self._endpoint.chat(request)
            self._unanswered = [*self._unanswered, exchange.unanswered] if exchange.unanswered else []
        return Observation(probe, exchange, self._format)

    def _check(self, outcome: Outcome, found: list[Outcome]) -> Check:
        finding = outcome.finding
        # Reasoning's tags are shared by many formats, so only a call tells the model's.
        leaked = (each.finding.format for each in found if each.name != probes.REASONING.name)
        format = self._raw.format or next(filter(None, leaked), None)
        return Check(outcome.name, finding.verdict, finding.detail, remedy(finding, self._endpoint, format))

    def _failures(self, found: list[Outcome]) -> list[Json]:
        failed: dict[Observation, Json] = {}
        for outcome in found:
            for seen in filter(lambda seen: seen.exchange.response, outcome.failing):
                failed.setdefault(seen, {})[outcome.name] = outcome.finding.verdict
        records = [_record(seen, checks) for seen, checks in failed.items()]
        if any(raw.NAME in checks for checks in failed.values()):
            records += [{"id": f"{each.probe.name}, raw", **each.to_record()} for each in self._raw.outputs]
        return records


def _record(seen: Observation, checks: Json) -> Json:
    exchange = seen.exchange
    assert exchange.response is not None
    return {
        "id": f"{seen.probe.name}, streamed" if exchange.is_streamed else seen.probe.name,
        "checks": checks,
        "request": exchange.request,
        "status": exchange.response.status,
        "response": decoded(exchange.response.body),
    }
