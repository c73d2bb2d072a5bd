"""The reasoning tokens of `usage`."""

from collections.abc import Sequence
from typing import Any

from unbraid.parser import Parser
from unbraid.plugins.prompts import decode


class ReasoningCounter:
    """Reads the tokens one at a time with a parser of its own, so the count does not depend on the size of a step."""

    def __init__(self, parser: Parser, tokenizer: Any) -> None:
        self._parser, self._tokenizer = parser, tokenizer
        self._texts: dict[int, str] = {}
        self._read = self._count = 0

    def count(self, token_ids: Sequence[int]) -> int:
        """The tokens between reasoning markers, in an output that may have grown since the last call."""
        parser, texts = self._parser, self._texts
        for token in token_ids[self._read :]:
            if (text := texts.get(token)) is None:
                text = texts[token] = decode(self._tokenizer, [token])
            before = parser.in_reasoning
            parser.feed(text)
            self._count += before and parser.in_reasoning
        self._read = len(token_ids)
        return self._count
