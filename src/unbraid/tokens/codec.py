"""A tokenizer and its format, from messages to ids and from ids to a reading."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from unbraid.declaration import Format
from unbraid.detection import detect_tokenizer
from unbraid.events import Event
from unbraid.extras import require
from unbraid.formats.registry import get_format
from unbraid.message import Message
from unbraid.reading import Reading
from unbraid.tokens.generation import GrammarProcessor, Streamer, compiler_for
from unbraid.tokens.ids import as_ids
from unbraid.tokens.output import TokenParser, TokenText, read_whole
from unbraid.tokens.respelling import Respelling, with_spellings
from unbraid.tokens.vocabulary import Vocabulary
from unbraid.tools.definitions import as_sequence

if TYPE_CHECKING:
    from unbraid.tokens.prompts import Prompts
    from unbraid.tokens.training import Rollouts, Samples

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
        self._compiler = functools.cache(functools.partial(compiler_for, inner, self._vocabulary.stop_ids))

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

    def streamer(
        self,
        on_event: Callable[[Event], object] | None = None,
        *,
        prompt: Any = None,
        tools: Iterable[Any] | None = None,
        timeout: float | None = None,
        **options: Any,
    ) -> Streamer:
        """A `streamer` for `generate`, which parses as it runs. `options` are those of `Parser`.

        Without a `prompt`, it takes the one that `generate` is given. `timeout` bounds an iterator's wait for an event.
        """
        tools = as_sequence(tools)
        self.parser(prompt=prompt, tools=tools, **options)  # So that a wrong argument fails here, not inside a thread.

        def parser_after(ids: list[int]) -> TokenParser:
            return self.parser(prompt=ids if prompt is None else prompt, tools=tools, **options)

        return Streamer(parser_after, on_event, timeout)

    def logits_processor(
        self,
        tools: Iterable[Any] | None = None,
        *,
        tool_choice: Any = "auto",
        parallel_tool_calls: bool | None = True,
        prompt: Any = None,
    ) -> GrammarProcessor:
        """A logits processor for `generate`, which enforces the `structural_tag` of these arguments through xgrammar.

        Without a `prompt`, each row goes by the one that `generate` is given.
        """
        require("generate", "xgrammar", "torch")
        from unbraid.grammar import structural_tag

        tools, respelling = as_sequence(tools), self._respelling

        def tag_after(ids: list[int]) -> dict[str, Any]:
            text = TokenText(self.format, self._vocabulary, ids if prompt is None else prompt).prompt
            choices = {"tool_choice": tool_choice, "parallel_tool_calls": parallel_tool_calls}
            return structural_tag(respelling.format, tools, prompt=respelling.text(text), **choices)

        tag_after([])  # So that a request which nothing could meet fails here.
        return GrammarProcessor(tag_after, lambda size: with_spellings(self._compiler(size), respelling.spellings))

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

    def training_sample(
        self, messages: _Messages, tools: Iterable[Any] | None = None, **variables: Any
    ) -> dict[str, list[int]]:
        """`input_ids` and `assistant_masks` for a finished conversation. The rest is as for `render`.

        The mask is 1 for what the model would write, its stop token included. A `ValueError` names a template for which
        it cannot be exact.
        """
        return self._samples.sample(messages, tools, variables)

    def read_turns(
        self,
        ids: Any,
        *,
        prompt: Any = None,
        tools: Iterable[Any] | None = None,
        messages: _Messages | None = None,
        **options: Any,
    ) -> list[Reading]:
        """Read each of the model's turns in a rollout, whose ids hold the tools' results between them.

        `messages` are those of the rollout, if known. Then a turn that the model made up does not count as one, and
        neither does one that a result spells. The rest is as for `read`.
        """
        row, tools = as_ids(ids, "ids"), as_sequence(tools)
        readings = []
        for before, start, end in self._rollouts.turns(row, messages):
            readings.append(self.read(row[start:end], prompt=before or prompt, tools=tools, **options))
        return readings

    @functools.cached_property
    def _samples(self) -> "Samples":
        prompts = self._prompts
        from unbraid.tokens.training import Samples

        return Samples(prompts, self.format, self._vocabulary)

    @functools.cached_property
    def _rollouts(self) -> "Rollouts":
        prompts = self._prompts
        from unbraid.tokens.training import Rollouts

        return Rollouts(prompts, self.format, self._vocabulary)

    @functools.cached_property
    def _respelling(self) -> Respelling:
        """With it the grammar, like `read`, takes a marker only as its token."""
        return Respelling(self.format, {marker: id for id, marker in self._vocabulary.markers.items()})

    @functools.cached_property
    def _prompts(self) -> "Prompts":
        require("detect", "jinja2")
        from unbraid.tokens.prompts import Prompts

        return Prompts(self._tokenizer, self.format, self._vocabulary)
