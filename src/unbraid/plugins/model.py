"""The model that an engine serves, as far as its tokenizer tells."""

import functools
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from unbraid.declaration import Format
from unbraid.detection.choosing import NoCallsError, examine
from unbraid.detection.lineage import format_by_class, format_by_lineage
from unbraid.templates.coded import CodedTemplate, renders_in_code
from unbraid.templates.sources import load_template, template_of_tokenizer
from unbraid.templates.template import ChatTemplate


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
