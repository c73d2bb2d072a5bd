"""An upstream's answer as the events of each choice."""

import asyncio
from collections.abc import Callable

from msgspec import UNSET

from unbraid.events import Event
from unbraid.proxy.errors import ApiError, broken_upstream, unsuitable_upstream
from unbraid.proxy.metrics import Metrics
from unbraid.proxy.request import Request
from unbraid.proxy.upstream.completion import Completion, Piece
from unbraid.proxy.upstream.discovery import Profile
from unbraid.proxy.vetting import VettedOutput
from unbraid.serving.endings import STOP_STRING, Ending
from unbraid.wire.chat import finish_reason

_TAIL_CHARACTERS = 256
_STRIPS_CALLS = (
    "took a tool call out of the model's text, as mlx-lm does, so that the call is lost. "
    "Serve the model with one that leaves raw text as it is, such as llama-server"
)

Receiver = Callable[[int, list[Event], Ending | None], None]
"""Is given a choice's index and events, and its ending with the last of them."""


class Choices:
    def __init__(
        self, completion: Completion, outputs: list[VettedOutput], request: Request, profile: Profile, metrics: Metrics
    ) -> None:
        self.completion = completion
        self._count = len(outputs)
        self._unfinished = dict(enumerate(outputs))
        self._format = profile.model.format
        self._prints_stop_token = profile.dialect.prints_stop_token
        self._metrics = metrics
        self._stop = request.stop
        self._stop_ids = request.options.get("stop_token_ids") or ()
        self._tails = [""] * self._count if request.stop or self._stop_ids else None

    async def advance(self, receive: Receiver) -> bool:
        """Read once from the upstream, and hand on each choice's events. False when there is nothing more."""
        try:
            pieces = await self.completion.read()
            for piece in pieces:
                index = piece.index or 0
                text = piece.text or ""
                output = self._unfinished.get(index)
                if output is None:
                    self._check_idle(index, text)
                    continue
                if self._tails is not None:
                    self._tails[index] = (self._tails[index] + text)[-_TAIL_CHARACTERS:]
                events = await asyncio.to_thread(output.feed, text) if output.is_slow else output.feed(text)
                if events:
                    receive(index, events, None)
                if piece.finish_reason:
                    await self._finish(index, output, self._ending(index, piece.finish_reason, piece), receive)
            if not pieces and self._unfinished:
                complaint = f"ended its answer before choice {min(self._unfinished)} finished"
                raise broken_upstream("disconnected", complaint)
        except ApiError:
            if not self._unfinished:
                return False  # Only the usage can be missing.
            for index, output in self._unfinished.items():
                receive(index, output.abort(), None)
            raise
        return bool(pieces)

    def _check_idle(self, index: int, text: str) -> None:
        if text or index not in range(self._count):
            raise broken_upstream("unreadable", f"sent text for choice {index}, which is not under way")

    async def _finish(self, index: int, output: VettedOutput, ending: Ending, receive: Receiver) -> None:
        events = await output.finish(ending.for_parser(self._format))
        if ending.reason == "tool_calls" and not output.has_met_call:
            raise unsuitable_upstream(_STRIPS_CALLS)
        receive(index, events, ending)
        self._metrics.choices.labels(finish_reason(ending.for_client(), output.whole_calls > 0)).inc()
        del self._unfinished[index]

    def _ending(self, index: int, reason: str, piece: Piece) -> Ending:
        if reason in ("abort", "error", "cancelled"):
            raise broken_upstream("aborted", f"gave up before the end of its answer (finish reason {reason!r})")
        if Ending(reason).for_client() not in ("stop", "content_filter"):
            return Ending("length")
        matched = piece.stop_reason if piece.stop_reason is not UNSET else piece.matched_stop
        if isinstance(matched, str):
            return Ending(reason, matched)
        if matched is UNSET and self._tails is not None:  # It may have been a stop string, and the server does not say.
            return self._inferred(Ending(reason, self._tails[index]))
        return Ending(STOP_STRING if reason == "stop" and matched in self._stop_ids else reason)

    def _inferred(self, ending: Ending) -> Ending:
        if not self._prints_stop_token or ending.reason != "stop" or ending.is_natural(self._format):
            return ending
        return Ending(STOP_STRING, self._stop[0] if len(self._stop) == 1 else None)
