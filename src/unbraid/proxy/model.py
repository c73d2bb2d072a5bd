"""The model that is served: what must be known of it to write its prompts and to read its output."""

import functools
import os
import pickle
import re
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import astuple, replace

from unbraid.declaration import Format
from unbraid.detection import detect
from unbraid.proxy.request import JsonObject, Notices
from unbraid.templates.conversation import Conversation
from unbraid.templates.sources import TemplateText

_SAMPLING_OPTIONS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
_PATH = re.compile(r"[/\\.~]|[A-Za-z]:[/\\]|.*\\|.*\.gguf$")
_IN_HUB_CACHE = re.compile(r"models--([^/\\]+?)--([^/\\]+)[/\\]snapshots[/\\][^/\\]+[/\\]?$")


class Model(Struct, frozen=True):
    name: str
    template: TemplateText
    format: Format
    sampling_defaults: tuple[tuple[str, float], ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker is sent the model with every request. It keeps one object, with all that it has derived."""
        return _unpickled, (_pickled(self),)

    @property
    def conversation(self) -> Conversation:
        return _conversation(self.template, self.format)

    @property
    def notices(self) -> Notices:
        notices = []
        if self.format.draft:
            notices.append("the format is a draft, derived from the chat template; `unbraid detect` shows it")
        if not self.conversation.shows_tools:
            notices.append("the chat template has no place for tools, so they are described in the system message")
        return notices


class ListedModel(NamedTuple):
    """What clients are told of the model."""

    name: str
    context: int | None = None


def public_name(name: str) -> str:
    """A model's name without the folders that it lies in, which show a user's name and are no client's business."""
    if os.path.exists(name):
        name = os.path.abspath(name)
    elif not _PATH.match(name):
        return name
    if in_cache := _IN_HUB_CACHE.search(name):
        return f"{in_cache[1]}/{in_cache[2]}"
    return re.split(r"[/\\]", name.rstrip("/\\"))[-1]


def model_of(name: str, template: TemplateText, format: Format | None, generation: JsonObject | None = None) -> Model:
    """Without a `format`, it is detected. A template that cannot be used is a `ValueError`."""
    format = format or detect(template.compiled())
    eos_token = template.token("eos_token")
    if eos_token.strip() and eos_token not in format.stop:
        format = replace(format, stop=(*format.stop, eos_token))  # llama-server prints it.
    _conversation(template, format)
    options = (generation or {}).items()
    return Model(name, template, format, tuple(option for option in options if _is_sampling_default(*option)))


@functools.lru_cache(maxsize=4)
def _pickled(model: Model) -> bytes:
    return pickle.dumps(astuple(model))


@functools.lru_cache(maxsize=4)
def _unpickled(data: bytes) -> Model:
    return Model(*pickle.loads(data))


@functools.lru_cache(maxsize=4)
def _conversation(template: TemplateText, format: Format) -> Conversation:
    return Conversation(template.compiled(), format)


def _is_sampling_default(name: str, value: Any) -> bool:
    means_no_limit = name == "top_k" and value == 0  # To transformers. SGLang refuses it.
    return name in _SAMPLING_OPTIONS and type(value) in (int, float) and not means_no_limit
