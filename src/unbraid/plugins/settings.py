"""From parser names, the environment and a model's tokenizer to what every request needs. Worked out once."""

import functools
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from msgspec.structs import replace

from unbraid.declaration import Format, Tags, spellings, written
from unbraid.declaration.markers import SUFFIX, suffixes_in, without_suffix
from unbraid.detection.choosing import NoCallsError, examine
from unbraid.detection.clues import format_by_class, format_by_lineage
from unbraid.formats.registry import format_from_name_or_file, get_format
from unbraid.plugins.launch import format_name
from unbraid.serving.hold import DEFAULT_HOLD, parse_hold
from unbraid.templates.sources import load_template, template_of_tokenizer
from unbraid.templates.template import ChatTemplate, CodedTemplate, renders_in_code
from unbraid.tokens.decoder import Decoder
from unbraid.tokens.masking import Mask
from unbraid.tokens.vocabulary import Vocabulary

_NAME_IT = "Name it: set UNBRAID_FORMAT, or select the parsers as unbraid_NAME. `unbraid formats` lists the names."
_CONSTRAIN = {"always": True, "requested": False, "": None}
_USUAL_FORMAT = "hermes"  # Its reasoning markers are those of most models whose templates show none.


@dataclass(frozen=True)
class Model:
    """Engines copy their tokenizer, so a model is known by its name and its templates."""

    name: str
    own_source: str
    given_source: str | None
    """The text of a template that the operator put in place of the tokenizer's own."""
    tokenizer: Any = field(compare=False)

    @staticmethod
    def of(tokenizer: Any, given_source: str | None) -> "Model":
        own_source = "" if given_source else str(getattr(tokenizer, "chat_template", None) or "")
        return Model(getattr(tokenizer, "name_or_path", ""), own_source, given_source, tokenizer)

    @functools.cached_property
    def is_coded(self) -> bool:
        return renders_in_code(self.tokenizer)

    @property
    def source(self) -> str:
        """The text of the Jinja template that writes the prompts, or nothing."""
        return "" if self.is_coded else self.given_source or self.own_source

    @functools.cached_property
    def template(self) -> ChatTemplate | None:
        """What writes the prompts. `None` if that is the engine itself, or if the model has no way to chat."""
        if self.is_coded:
            return CodedTemplate(self.tokenizer)
        if self.given_source:
            return ChatTemplate(self.given_source)
        if self.own_source:
            return template_of_tokenizer(self.tokenizer)
        with suppress(ValueError):
            return load_template(self.name)  # A multimodal model may keep its template with its processor.
        return None

    def detect(self) -> tuple[Format, str]:
        """The format, and what told of it. A `NoCallsError` if nothing shows a call."""
        if format := format_by_class(self.tokenizer):
            return format, "the tokenizer's class"
        template = self.template
        if template is not None and not self.is_coded:
            return examine(template).format, "the chat template"
        try:
            if template is None:
                raise NoCallsError("the model has no chat template")
            return examine(template).format, "the tokenizer's prompts"
        except ValueError:
            if format := format_by_lineage(self._lineage()):
                return format, "the model's architecture"
            raise

    @functools.cached_property
    def added_tokens(self) -> dict[str, bool]:
        """The text of each token that stands for a marker, and whether it is a special one."""
        with suppress(AttributeError, NotImplementedError):  # Mistral's tokenizers have only special ones.
            return {token.content: token.special for token in self.tokenizer.added_tokens_decoder.values()}
        return dict.fromkeys(getattr(self.tokenizer, "all_special_tokens", ()), True)

    def _lineage(self) -> list[str]:
        if not self.name:
            return []
        transformers = import_module("transformers")  # Both engines require it.
        try:
            config, _ = transformers.PretrainedConfig.get_config_dict(self.name)
        except OSError:
            return []
        return [config.get("model_type") or "", *(config.get("architectures") or ())]


@dataclass(frozen=True, eq=False)
class PluginSettings:
    model: Model
    format: Format
    counterparts: tuple[str, ...]
    """The names that the engine's own parsers for this model would have, likeliest first."""
    refusal: str
    """Why a request with tools cannot be served, if the way in which the model writes calls is not known."""
    hold: int | None
    constrains_always: bool | None
    """Whether a request with tools gets a grammar without asking for one. `None`: as with the engine's own parser."""
    logs_text: bool
    logger: logging.Logger
    reasoning: tuple[str, str] | None
    """The reasoning's opener and closer as this model spells them, for engines that look for their tokens."""
    may_reason: bool
    """False where the format can reason but this model's template has never heard of it."""

    @functools.cached_property
    def vocabulary(self) -> Vocabulary | None:
        """`None` without a tokenizer that lists its tokens. Markers then go by their text."""
        tokenizer = self.model.tokenizer
        return Vocabulary(tokenizer, self.format) if hasattr(tokenizer, "get_added_vocab") else None

    @functools.cached_property
    def marker_ids(self) -> dict[str, int]:
        """The markers, and parts of markers, that are one token each."""
        return {marker: id for id, marker in self.vocabulary.markers.items()} if self.vocabulary else {}

    def decode(self, token_ids: Sequence[int]) -> str:
        """The text with its special tokens. Prompts with images may hold placeholders that are not tokens."""
        tokens, vocabulary = [token for token in token_ids if token >= 0], self.vocabulary
        if vocabulary is not None and vocabulary.has_silent_markers:
            return Decoder(vocabulary, Mask(vocabulary.spellings)).unmasked(tokens)
        return str(self.model.tokenizer.decode(tokens, skip_special_tokens=False))

    def check_tools(self, tools: Sequence[Any] | None) -> None:
        if tools and self.refusal:
            raise ValueError(self.refusal)


def load_settings(
    names: tuple[str, ...], tokenizer: Any, given_template: str | None, logger: logging.Logger
) -> PluginSettings:
    """`names` are the selected parser names that are ours, the tool parser's first.

    `given_template` is the text of a template that the operator put in place of the tokenizer's.
    """
    return _settings(names, Model.of(tokenizer, given_template), logger)


def forget_settings() -> None:
    """Make the next request read the environment again."""
    _settings.cache_clear()
    _format.cache_clear()


@functools.cache
def _settings(names: tuple[str, ...], model: Model, logger: logging.Logger) -> PluginSettings:
    calls, refusal = _format(names[0], model, logger)
    reasoning, _ = _format(names[-1], model, logger)
    format = _with_reasoning_of(calls, reasoning)
    markers = _reasoning_markers(format, model)
    return PluginSettings(
        model=model,
        format=format,
        counterparts=(format_name(names[0]) or format.name, format.name),
        refusal=refusal,
        hold=_hold(),
        constrains_always=_constrains_always(),
        logs_text=_word("UNBRAID_LOG_TEXT") in ("1", "true", "yes", "on"),
        logger=logger,
        reasoning=markers,
        may_reason=markers is not None and (not model.source or markers[1] in model.source),
    )


def _word(variable: str) -> str:
    return os.environ.get(variable, "").strip().lower()


def _hold() -> int | None:
    try:
        return parse_hold(os.environ.get("UNBRAID_HOLD") or str(DEFAULT_HOLD))
    except ValueError as error:
        raise ValueError(f"UNBRAID_HOLD: {error}") from None


def _constrains_always() -> bool | None:
    word = _word("UNBRAID_CONSTRAIN")
    if word not in _CONSTRAIN:
        raise ValueError(f"UNBRAID_CONSTRAIN must be 'always' or 'requested', not {word!r}")
    return _CONSTRAIN[word]


@functools.cache
def _format(parser_name: str, model: Model, logger: logging.Logger) -> tuple[Format, str]:
    """The format, and the settings' `refusal`."""
    if name := format_name(parser_name):
        format, source = get_format(name), f"the parser name {parser_name}"
    elif value := os.environ.get("UNBRAID_FORMAT", "").strip():
        try:
            format, source = format_from_name_or_file(value), "UNBRAID_FORMAT"
        except (OSError, ValueError) as error:
            raise ValueError(f"UNBRAID_FORMAT: {error}") from None
    else:
        return _detected(model, logger)
    _announce(format, source, logger)
    return format, ""


def _detected(model: Model, logger: logging.Logger) -> tuple[Format, str]:
    try:
        format, source = model.detect()
    except NoCallsError as error:
        logger.warning("unbraid will refuse requests with tools: %s", error)
        refusal = f"unbraid cannot tell how this model writes calls, as no chat template shows one. {_NAME_IT}"
        return error.around_calls(get_format(_USUAL_FORMAT)), refusal
    except ValueError as error:
        raise ValueError(f"unbraid cannot tell the model's format: {error}\n{_NAME_IT}") from None
    _announce(format, source, logger)
    return format, ""


def _announce(format: Format, source: str, logger: logging.Logger) -> None:
    logger.info("unbraid reads the format %s, from %s", format.name, source)
    if format.draft:
        logger.warning("the format %s is a draft that nobody has reviewed: see `unbraid detect`", format.name)


def _with_reasoning_of(calls: Format, reasoning: Format) -> Format:
    """The two flags may name different formats, as a distilled model's built-in parsers do."""
    missing = tuple(tags for tags in reasoning.reasoning if tags not in calls.reasoning)
    return replace(calls, reasoning=missing + calls.reasoning) if missing and calls.messages is None else calls


def _reasoning_markers(format: Format, model: Model) -> tuple[str, str] | None:
    pairs = format.reasoning if format.messages is None else (Tags(format.messages.reasoning, format.messages.end),)
    if not pairs:
        return None
    for text in (model.source, "\n".join(model.added_tokens)):
        for pair in pairs:
            for closer in spellings(pair.close):
                for found in suffixes_in(text, closer.strip()):
                    return without_suffix(spellings(pair.open)[0].strip().replace(SUFFIX, found[1])), found[0]
    return without_suffix(spellings(pairs[0].open)[0].strip()), written(pairs[0].close).strip()
