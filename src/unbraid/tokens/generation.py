"""Hooks for transformers' `generate`: a streamer that parses, and a logits processor that enforces the grammar.

Both learn the prompt from `generate`, and both start afresh when they are given to it again. `generate` only calls
their methods, so neither needs a base class from transformers.
"""

import queue
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

from unbraid.events import Event
from unbraid.message import Message, collect
from unbraid.tokens.ids import as_ids
from unbraid.tokens.output import TokenParser

_PROMPT_START = 2  # Tokens, such as `<|start|>system`.


class Streamer:
    """Gives events as `generate` runs: to `on_event`, and to whoever iterates over it. `Codec.streamer` makes one."""

    def __init__(
        self,
        parser_after: Callable[[list[int]], TokenParser],
        on_event: Callable[[Event], object] | None,
        timeout: float | None,
    ) -> None:
        self._parser_after = parser_after
        self._on_event = on_event
        self._timeout = timeout
        self._parser: TokenParser | None = None
        self._prompt_start: list[int] = []
        self._unread: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self.events: list[Event] = []
        """Those of the latest output, so far."""

    @property
    def message(self) -> Message:
        """What the events add up to. It is whole once `generate` has returned."""
        return collect(self.events)

    def put(self, value: Any) -> None:
        """`generate` gives the prompt as a batch, and then each step's new ids."""
        is_batch = getattr(value, "ndim", 1) > 1
        if is_batch and len(value) > 1:
            raise ValueError(f"a streamer reads one output, but `generate` makes {len(value)}; use `Codec.read`")
        ids = as_ids(value, "the prompt" if self._parser is None else "ids")
        # If `generate` raised, it never called `end`, and the calls in its next prompt must not pass for output.
        # Assisted generation gives its steps as batches too, but they do not begin as a conversation does.
        if self._parser is None or (is_batch and ids[:_PROMPT_START] == self._prompt_start):
            self._parser, self._prompt_start = self._parser_after(ids), ids[:_PROMPT_START]
            self.events = []
        else:
            self._report(self._parser.feed(ids))

    def end(self) -> None:
        parser, self._parser = self._parser, None
        try:
            self._report(parser.finish() if parser else [])
        finally:
            self._unread.put(None)

    def __iter__(self) -> Iterator[Event]:
        """The events of one output, for when `generate` runs in another thread."""
        try:
            while (event := self._unread.get(timeout=self._timeout)) is not None:
                yield event
        except queue.Empty:
            raise TimeoutError(f"`generate` gave no event for {self._timeout:g} s") from None

    def _report(self, events: list[Event]) -> None:
        self.events += events
        for event in events:
            self._unread.put(event)
            if self._on_event is not None:
                self._on_event(event)


def compiler_for(tokenizer: Any, stop_ids: list[int], size: int) -> Any:
    """`size` is the model's number of logits, which may be more than the tokenizer has tokens."""
    xgrammar = import_module("xgrammar")
    info = xgrammar.TokenizerInfo.from_huggingface(tokenizer, vocab_size=size, stop_token_ids=stop_ids)
    return xgrammar.GrammarCompiler(info)


class _Row:
    """One sequence, and a matcher that has taken the first `taken` of its ids. It took none of the prompt's."""

    def __init__(self, ids: list[int], prompt_length: int, taken: int, matcher: Any) -> None:
        self.ids = ids
        self.prompt_length = prompt_length
        self.taken = taken
        self.matcher = matcher

    def leads_to(self, ids: list[int]) -> bool:
        """Beam search moves rows about, and assisted generation goes back, but each adds one id at a time."""
        shared = len(ids) - 1
        return self.prompt_length <= shared <= len(self.ids) and ids[:shared] == self.ids[:shared]

    def on_to(self, ids: list[int], *, is_shared: bool) -> "_Row":
        matcher = self.matcher.fork() if is_shared else self.matcher
        taken = min(self.taken, len(ids) - 1)
        if taken < self.taken:
            matcher.rollback(self.taken - taken)
        # It takes no padding after its stop token, and no draft that breaks the grammar.
        if taken == len(ids) - 1 and not matcher.is_terminated() and matcher.accept_token(ids[-1]):
            taken += 1
        return _Row(ids, self.prompt_length, taken, matcher)

    @property
    def is_constrained(self) -> bool:
        return self.taken == len(self.ids) and not self.matcher.is_terminated()


class GrammarProcessor:
    """Masks the logits of tokens that the grammar does not allow. `Codec.logits_processor` makes one."""

    def __init__(self, tag_after: Callable[[list[int]], dict[str, Any]], compiler: Callable[[int], Any]) -> None:
        self._tag_after = tag_after
        self._compiler = compiler
        self._xgrammar = import_module("xgrammar")
        self._rows: list[_Row] = []

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        size = scores.shape[-1]
        self._rows = self._advanced(input_ids.tolist(), size)
        bitmask = self._xgrammar.allocate_token_bitmask(len(self._rows), size)
        for index, row in enumerate(self._rows):
            if row.is_constrained:
                row.matcher.fill_next_token_bitmask(bitmask, index)
        # The other backends compile a kernel first, and not for every device.
        backend = "cpu" if scores.device.type == "cpu" else "torch_native"
        scores = scores.clone()  # The caller may keep the raw logits.
        self._xgrammar.apply_token_bitmask_inplace(scores, bitmask.to(scores.device), backend=backend)
        return scores

    def _advanced(self, batch: list[list[int]], size: int) -> list[_Row]:
        sources = [self._source_of(index, ids) for index, ids in enumerate(batch)]
        if len(batch) != len(self._rows) or None in sources:
            return [self._started(ids, size) for ids in batch]
        pairs = zip(filter(None, sources), batch, strict=True)
        return [source.on_to(ids, is_shared=sources.count(source) > 1) for source, ids in pairs]

    def _source_of(self, index: int, ids: list[int]) -> _Row | None:
        own_first = [*self._rows[index : index + 1], *self._rows]
        return next((row for row in own_first if row.leads_to(ids)), None)

    def _started(self, prompt: list[int], size: int) -> _Row:
        grammar = self._compiler(size).compile_structural_tag(self._tag_after(prompt))  # The compiler keeps it.
        return _Row(prompt, len(prompt), len(prompt), self._xgrammar.GrammarMatcher(grammar))
