"""What `--model` knows that a log's records need: the template for messages, and the tokenizer for ids."""

import functools
from typing import TYPE_CHECKING, Any

from unbraid.declaration import Format
from unbraid.extras import require

if TYPE_CHECKING:
    from unbraid.templates.template import ChatTemplate
    from unbraid.tokens.codec import Codec


class ModelError(Exception):
    """No record can be read with this model, so it is not the fault of one line."""


class Model:
    """Each part is loaded when a record first needs it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._codecs: dict[str, Codec] = {}

    def prompt(self, messages: list[Any], tools: list[Any] | None, variables: Any) -> str:
        if not isinstance(variables, dict):
            raise ValueError("`chat_template_kwargs` must be an object")
        given = {"messages": self._template.history.adapt(messages), "tools": tools or None}
        return self._template.render_within(10, {"add_generation_prompt": True, **variables, **given})

    def decode(self, ids: list[int]) -> str:
        try:
            return str(self._tokenizer.decode(ids, skip_special_tokens=False))
        except OverflowError:
            raise ValueError("`prompt` has a number that is no token id") from None

    def codec(self, format: Format) -> "Codec":
        from unbraid.tokens.codec import Codec

        if format.name not in self._codecs:
            self._codecs[format.name] = Codec(self._tokenizer, format)
        return self._codecs[format.name]

    @functools.cached_property
    def _template(self) -> "ChatTemplate":
        require("detect", "jinja2")
        from unbraid.templates.sources import load_template

        try:
            return load_template(self._name)
        except ValueError as error:
            raise ModelError(str(error)) from None

    @functools.cached_property
    def _tokenizer(self) -> Any:
        require("tokens", "transformers")
        from transformers import AutoTokenizer

        try:
            return AutoTokenizer.from_pretrained(self._name, trust_remote_code=False)
        except Exception as error:  # The library raises many kinds for a folder that lacks a file.
            raise ModelError(
                f"token ids need a tokenizer, and that of {self._name} cannot be loaded: {error}"
            ) from None
