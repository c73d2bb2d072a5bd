"""An upstream's answer as the events of each choice."""

from collections.abc import Callable

from msgspec import UNSET

from unbraid.declaration import Format
from unbraid.events import Event
from unbraid.proxy.errors import ApiError, broken_upstream
from unbraid.proxy.metrics import Metrics
from unbraid.proxy.request import Request
from unbraid.proxy.upstream.completion import Completion, Piece
from unbraid.serving.endings import STOP_STRING, Ending
from unbraid.serving.output import Output
from unbraid.wire.chat import finish_reason

_TAIL_CHARACTERS = 256

Receiver = Callable[[int, list[Event], Ending | None], None]
"""Is given a choice's index and events, and its ending with the last of them."""


class Choices:
    def __init__(
        self, completion: Completion, outputs: list[Output], request: Request, format: Format, metrics: Metrics
    ) -> None:
        self.completion = completion
        self._count = len(outputs)
        self._unfinished = dict(enumerate(outputs))
        self._format = format
        self._metrics = metrics
        self._stop_ids = request.options.get("stop_token_ids") or ()
        self._tails = [""] * self._count if request.stop or self._stop_ids else None

    async def advance(self, receive: Receiver) -> bool:
        """Read once from the upstream, and hand on each choice's events. False when there is nothing more."""
        try:
            pieces = await self.completion.read()
            for piece in pieces:
                self._take(piece, receive)
            if not pieces and self._unfinished:
                complaint = f"ended its answer before choice {min(self._unfinished)} finished"
                raise broken_upstream("disconnected", complaint)
        except ApiError:
            if not self._unfinished:
                return False  # Only the usage can be missing.
            for index, output in self._unfinished.items():
                receive(index, output.finish("abort"), None)
            raise
        return bool(pieces)

    def _take(self, piece: Piece, receive: Receiver) -> None:
        index = piece.index or 0
        text = piece.text or ""
        output = self._unfinished.get(index)
        if output is None:
            if text or index not in range(self._count):
                raise broken_upstream("unreadable", f"sent text for choice {index}, which is not under way")
            return
        if self._tails is not None:
            self._tails[index] = (self._tails[index] + text)[-_TAIL_CHARACTERS:]
        if events := output.feed(text):
            receive(index, events, None)
        if piece.finish_reason:
            ending = self._ending(index, piece.finish_reason, piece)
            receive(index, output.finish(ending.for_parser(self._format)), ending)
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
            return Ending(reason, self._tails[index])
        return Ending(STOP_STRING if reason == "stop" and matched in self._stop_ids else reason)
