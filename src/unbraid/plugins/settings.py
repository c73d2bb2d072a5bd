"""From parser names, the environment and a model's tokenizer to what every request needs. Worked out once."""

import functools
import logging
import os
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from unbraid.declaration import Format, Tags, spellings, written
from unbraid.declaration.markers import SUFFIX, suffixes_in
from unbraid.formats.registry import format_from_name_or_file, get_format
from unbraid.grammar.answer import Node, answer_tag
from unbraid.plugins.launch import format_name
from unbraid.serving.hold import DEFAULT_HOLD, parse_hold


@dataclass(frozen=True)
class PluginSettings:
    format: Format
    hold: int | None
    logs_text: bool
    logger: logging.Logger
    reasoning: tuple[str, str] | None
    """The reasoning's opener and closer as this model spells them, for engines that look for their tokens."""
    may_reason: bool
    """False where the format can reason but this model's template has never heard of it."""

    def answer_tag(self, answer: Node, prompt: str, *, grammar_waits: bool) -> Node | None:
        return answer_tag(
            self.format, self.reasoning, answer, prompt, may_reason=self.may_reason, grammar_waits=grammar_waits
        )


@dataclass(frozen=True)
class _Model:
    """Engines copy their tokenizer, so a model is known by its name and its template."""

    name: str
    template: str
    given_template: str | None
    tokenizer: Any = field(compare=False)


def load_settings(
    names: tuple[str, ...], tokenizer: Any, given_template: str | None, logger: logging.Logger
) -> PluginSettings:
    """`names` are the selected parser names that are ours, the tool parser's first.

    `given_template` is the text of a template that the operator put in place of the tokenizer's.
    """
    template = given_template or str(getattr(tokenizer, "chat_template", None) or "")
    return _settings(names, _Model(getattr(tokenizer, "name_or_path", ""), template, given_template, tokenizer), logger)


def forget_settings() -> None:
    """Make the next request read the environment again."""
    _settings.cache_clear()
    _format.cache_clear()


@functools.cache
def _settings(names: tuple[str, ...], model: _Model, logger: logging.Logger) -> PluginSettings:
    format = _with_reasoning_of(_format(names[0], model, logger), _format(names[-1], model, logger))
    try:
        hold = parse_hold(os.environ.get("UNBRAID_HOLD") or str(DEFAULT_HOLD))
    except ValueError as error:
        raise ValueError(f"UNBRAID_HOLD: {error}") from None
    logs_text = os.environ.get("UNBRAID_LOG_TEXT", "").strip().lower() in ("1", "true", "yes", "on")
    markers = _reasoning_markers(format, model)
    may_reason = markers is not None and (not model.template or markers[1] in model.template)
    return PluginSettings(format, hold, logs_text, logger, markers, may_reason)


@functools.cache
def _format(parser_name: str, model: _Model, logger: logging.Logger) -> Format:
    if name := format_name(parser_name):
        format, source = get_format(name), f"the parser name {parser_name}"
    elif value := os.environ.get("UNBRAID_FORMAT", "").strip():
        try:
            format, source = format_from_name_or_file(value), "UNBRAID_FORMAT"
        except (OSError, ValueError) as error:
            raise ValueError(f"UNBRAID_FORMAT: {error}") from None
    else:
        format, source = _detect(model), "the chat template"
    logger.info("unbraid reads the format %s, from %s", format.name, source)
    if format.draft:
        logger.warning("the format %s is a draft that nobody has reviewed: see `unbraid detect`", format.name)
    return format


def _detect(model: _Model) -> Format:
    from unbraid.detection import detect, detect_model, detect_tokenizer

    try:
        if model.given_template:
            return detect(model.given_template)
        if model.template:
            return detect_tokenizer(model.tokenizer)
        if model.name:
            return detect_model(model.name)  # A multimodal model may keep its template with its processor.
        raise ValueError("there is no chat template")
    except ValueError as error:
        raise ValueError(
            f"unbraid cannot tell the model's format: {error}\n"
            "Name it: set UNBRAID_FORMAT, or select the parsers as unbraid_NAME. `unbraid formats` lists the names."
        ) from None


def _with_reasoning_of(calls: Format, reasoning: Format) -> Format:
    """The two flags may name different formats, as a distilled model's built-in parsers do."""
    missing = tuple(tags for tags in reasoning.reasoning if tags not in calls.reasoning)
    return replace(calls, reasoning=missing + calls.reasoning) if missing and calls.messages is None else calls


def _reasoning_markers(format: Format, model: _Model) -> tuple[str, str] | None:
    pairs = format.reasoning if format.messages is None else (Tags(format.messages.reasoning, format.messages.end),)
    if not pairs:
        return None
    added_tokens: dict[str, int] = getattr(model.tokenizer, "get_added_vocab", dict)()
    for text in (model.template, "\n".join(added_tokens)):
        for pair in pairs:
            for closer in spellings(pair.close):
                for found in suffixes_in(text, closer.strip()):
                    return spellings(pair.open)[0].strip().replace(SUFFIX, found[1]), found[0]
    return written(pairs[0].open).strip(), written(pairs[0].close).strip()
