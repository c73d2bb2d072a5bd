"""Know a model's format from its chat template. This needs the `detect` extra, which is loaded on first use."""

import os
from typing import TYPE_CHECKING, Any

from unbraid.declaration import Format
from unbraid.extras import require

if TYPE_CHECKING:
    from unbraid.templates.template import ChatTemplate

__all__ = ["detect", "detect_model", "detect_tokenizer"]


def detect(chat_template: "str | ChatTemplate") -> Format:
    """The format that reads back what this template, given as its source text, writes.

    That is a known format, with the template's reasoning markers and stop tokens added if it lacks them; or else a new
    one with `draft` set. If there is neither, a `ValueError` says why.
    """
    require("detect", "jinja2")
    from unbraid.detection.choosing import examine
    from unbraid.templates.template import ChatTemplate

    return examine(chat_template if isinstance(chat_template, ChatTemplate) else ChatTemplate(chat_template)).format


def detect_model(model: "str | os.PathLike[str]") -> Format:
    """`detect`, for a Hugging Face id, a model's folder or a template file."""
    require("detect", "jinja2")
    from unbraid.templates.sources import load_template

    return detect(load_template(model))


def detect_tokenizer(tokenizer: Any) -> Format:
    """`detect`, for a transformers tokenizer or processor, or a tokenizer that writes its prompts in code."""
    require("detect", "jinja2")
    from unbraid.detection.clues import format_by_class
    from unbraid.templates.sources import template_of_tokenizer
    from unbraid.templates.template import CodedTemplate, renders_in_code

    if (format := format_by_class(tokenizer)) is not None:
        return format
    return detect(CodedTemplate(tokenizer) if renders_in_code(tokenizer) else template_of_tokenizer(tokenizer))
