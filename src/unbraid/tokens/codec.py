"""A tokenizer and its format, from messages to ids and from ids to a reading."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from unbraid.declaration import Format
from unbraid.detection import detect_tokenizer
from unbraid.extras import require
from unbraid.formats.registry import get_format
from unbraid.message import Message
from unbraid.reading import Reading
from unbraid.tokens.ids import as_ids
from unbraid.tokens.output import TokenParser, TokenText, read_whole
from unbraid.tokens.vocabulary import Vocabulary

if TYPE_CHECKING:
    from unbraid.tokens.prompts import Prompts

_Messages = Sequence[Mapping[str, Any]]


class Codec:
    """Reads and writes token ids for one model. It can be shared between threads, and pickled.

    Args:
        tokenizer: A transformers tokenizer or processor.
        format: A format's name or a `Format`. Without one, it is detected from the chat template.
    """

    def __init__(self, tokenizer: Any, format: str | Format | None = None) -> None:
        inner = tokenizer if hasattr(tokenizer, "get_added_vocab") else getattr(tokenizer, "tokenizer", None)
        if not hasattr(inner, "get_added_vocab"):
            raise TypeError(f"expected a transformers tokenizer or processor, not {type(tokenizer).__name__}")
        self._tokenizer = tokenizer
        self.format = detect_tokenizer(tokenizer) if format is None else get_format(format)
        self._vocabulary = Vocabulary(inner, self.format)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._tokenizer, self.format)

    @property
    def stop_ids(self) -> list[int]:
        """The tokens with which the model ends its turn."""
        return list(self._vocabulary.stop_ids)

    def read(
        self,
        ids: Any,
        *,
        prompt: Any = None,
        tools: Iterable[Any] | None = None,
        finish_reason: str | None = None,
        **options: Any,
    ) -> Reading:
        """Read one output, whose spans count tokens. `prompt` is ids or text, and `options` are those of `parse`.

        Without a `finish_reason`, the output was cut unless its last id before any padding is a stop token.
        """
        row = as_ids(ids, "ids")
        text = TokenText(self.format, self._vocabulary, prompt)
        return read_whole(self.format, text, row, finish_reason, tools=tools, **options)

    def parser(self, *, prompt: Any = None, tools: Iterable[Any] | None = None, **options: Any) -> TokenParser:
        """A parser for one output, whose `feed` takes ids. `options` are those of `Parser`."""
        text = TokenText(self.format, self._vocabulary, prompt)
        return TokenParser(self.format, text, tools=tools, **options)

    def render(self, messages: _Messages, tools: Iterable[Any] | None = None, **variables: Any) -> list[int]:
        """The prompt for the model's next turn. Keyword arguments go to the chat template."""
        return self._prompts.render(messages, tools, variables)

    def to_history(self, message: Message) -> dict[str, Any]:
        """The assistant message, as this model's template wants it."""
        if not isinstance(message, Message):
            raise TypeError(f"expected a Message, such as `reading.message`, not {type(message).__name__}")
        return self._prompts.to_history(message)

    def bridge(
        self, messages: _Messages, tool_results: _Messages, tools: Iterable[Any] | None = None, **variables: Any
    ) -> list[int]:
        """The ids that go between the stop token of the last of `messages` and the model's next turn.

        `tool_results` are the messages that follow it, from tools or from the user. The rest is as for `render`.
        """
        return self._prompts.bridge(messages, tool_results, tools, variables)

    @functools.cached_property
    def _prompts(self) -> "Prompts":
        require("detect", "jinja2")
        from unbraid.tokens.prompts import Prompts

        return Prompts(self._tokenizer, self.format, self._vocabulary)
