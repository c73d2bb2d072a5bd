"""Where chat templates are kept: a Hugging Face repository, a model's folder, a text or GGUF file, or a tokenizer."""

import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from unbraid.extras import require
from unbraid.templates import gguf
from unbraid.templates.template import ChatTemplate

_MAX_FILE_BYTES = 32 * 1024 * 1024
_TEMPLATE_FILE = "chat_template.jinja"
_TOOL_TEMPLATE_FILE = "additional_chat_templates/tool_use.jinja"
_TOKENIZER_FILE = "tokenizer_config.json"
_FILE_SUFFIXES = (".jinja", ".jinja2", ".j2", ".json", ".gguf")
_GGUF_ADDED_TYPES = (3, 4)  # Control tokens, and user-defined ones

_Find = Callable[[str], Path | None]


class TemplateText(Struct, frozen=True):
    """A template before it is compiled, which can be compared and sent to another process. See `ChatTemplate`."""

    source: str
    special_tokens: tuple[tuple[str, str], ...] = ()
    source_without_tools: str | None = None
    origin: str = ""
    added_tokens: tuple[str, ...] = ()

    def token(self, name: str) -> str:
        return dict(self.special_tokens).get(name, "")

    def compiled(self) -> ChatTemplate:
        tokens = dict(self.special_tokens)
        try:
            return ChatTemplate(
                self.source,
                tokens,
                source_without_tools=self.source_without_tools,
                origin=self.origin,
                added_tokens=self.added_tokens,
            )
        except ValueError as error:
            raise type(error)(f"{self.origin}: {error}") from None


def load_template(model: "str | os.PathLike[str]") -> ChatTemplate:
    """The chat template of a hub id, a folder or a file. Every failure is a `ValueError` that names the cause."""
    return _template_of(os.fspath(model)).compiled()


def find_template(model: "str | os.PathLike[str]") -> TemplateText:
    """The template, with the model's added tokens if its files list them."""
    name = os.fspath(model)
    template = _template_of(name)
    return replace(template, added_tokens=template.added_tokens or _added_tokens(_files_of(name)))


class _AddedToken(Struct):
    content: str


class _TokenizerFile(Struct):
    added_tokens_decoder: dict[str, _AddedToken] = {}
    added_tokens: list[_AddedToken] = []


def _added_tokens(find: _Find) -> tuple[str, ...]:
    """Empty if they cannot be read: tokens are then told by their shape."""
    tokens: list[_AddedToken] = []
    with suppress(ValueError, OSError, msgspec.MsgspecError):
        tokens += msgspec.convert(_read_json(find(_TOKENIZER_FILE)), _TokenizerFile).added_tokens_decoder.values()
        # transformers 5 lists them only with the whole vocabulary.
        if not tokens and (path := find("tokenizer.json")):
            tokens += msgspec.json.decode(path.read_bytes(), type=_TokenizerFile).added_tokens
    return tuple(token.content for token in tokens)


def _template_of(name: str) -> TemplateText:
    path = Path(os.path.expanduser(name))
    find = _files_of(name)
    if os.path.isdir(path) or not os.path.exists(path):
        return _from_files(name, find)
    return _from_gguf(path) if os.path.isfile(path) and gguf.is_gguf(path) else _from_file(path)


def generation_config(model: str) -> dict[str, Any]:
    """What the model's makers set for sampling. Empty if that is not with the template, or cannot be read."""
    try:
        return _read_json(_files_of(model)("generation_config.json"))
    except ValueError:
        return {}


def template_of_tokenizer(tokenizer: Any) -> ChatTemplate:
    """The chat template of a transformers tokenizer or processor."""
    if not hasattr(tokenizer, "chat_template"):
        raise TypeError(f"expected a transformers tokenizer or processor, not {type(tokenizer).__name__}")
    inner = getattr(tokenizer, "tokenizer", tokenizer)
    origin = str(getattr(inner, "name_or_path", "") or "the tokenizer")
    templates = _by_name(tokenizer.chat_template or getattr(inner, "chat_template", None), origin)
    return choose_template(templates, _special_tokens(getattr(inner, "special_tokens_map", {})), origin).compiled()


def _files_of(model: str) -> _Find:
    """Those in a folder, beside a file, or on the hub."""
    if not model.strip():
        raise ValueError("the model's name is empty")
    path = Path(os.path.expanduser(model))
    if os.path.exists(path):
        return _in_folder(path if os.path.isdir(path) else path.parent)
    if path.is_absolute() or model.startswith(".") or model.lower().endswith(_FILE_SUFFIXES):
        raise ValueError(f"{model}: no such file or folder")
    return _on_hub(model)


def _from_gguf(path: Path) -> TemplateText:
    metadata = gguf.read_metadata(path)
    keys = {"default": "tokenizer.chat_template", "tool_use": "tokenizer.chat_template.tool_use"}
    templates = {name: metadata[key] for name, key in keys.items() if isinstance(metadata.get(key), str)}
    if not templates:
        raise ValueError(
            f"{path} has no chat template. Name the instruction-tuned model, or the first file of one that is split"
        )
    vocabulary = metadata.get("tokenizer.ggml.tokens")
    tokens = {}
    for name in ("bos_token", "eos_token"):
        position = metadata.get(f"tokenizer.ggml.{name}_id")
        if isinstance(vocabulary, list) and isinstance(position, int) and 0 <= position < len(vocabulary):
            tokens[name] = str(vocabulary[position])
    types = metadata.get("tokenizer.ggml.token_type")
    typed = zip(vocabulary, types, strict=False) if isinstance(vocabulary, list) and isinstance(types, list) else ()
    added = tuple(str(token) for token, kind in typed if kind in _GGUF_ADDED_TYPES)
    return replace(choose_template(templates, tokens, str(path)), added_tokens=added)


def _from_file(path: Path) -> TemplateText:
    beside = _in_folder(path.parent)
    if path.suffix.lower() == ".json":
        config = _read_json(path)
        templates = _by_name(config.get("chat_template"), str(path))
        if not templates and path.name == _TOKENIZER_FILE:
            return _from_files(str(path), beside)
    else:
        config, templates = {}, {"default": _read_text(path)}
    tokens = _special_tokens(config) or _special_tokens(_read_json(beside(_TOKENIZER_FILE)))
    return choose_template(templates, tokens, str(path))


def _from_files(model: str, find: _Find) -> TemplateText:
    """Files take precedence as they do in transformers."""
    config = _read_json(find(_TOKENIZER_FILE))
    files = {"default": find(_TEMPLATE_FILE), "tool_use": find(_TOOL_TEMPLATE_FILE)}
    templates = {name: _read_text(path) for name, path in files.items() if path}
    templates = templates or _by_name(config.get("chat_template"), model)
    templates = templates or _by_name(_read_json(find("chat_template.json")).get("chat_template"), model)
    tokens = _special_tokens(config)
    if templates and "eos_token" not in tokens:
        tokens = _special_tokens(_read_json(find("special_tokens_map.json"))) | tokens
    return choose_template(templates, tokens, model)


def _by_name(value: Any, origin: str) -> dict[str, str]:
    if not value:
        return {}
    if isinstance(value, str):
        return {"default": value}
    if isinstance(value, list) and all(isinstance(entry, Mapping) for entry in value):
        value = {str(entry.get("name")): entry.get("template") for entry in value}
    if isinstance(value, Mapping) and all(isinstance(source, str) for source in value.values()):
        return dict(value)
    raise ValueError(f"{origin}: `chat_template` is neither a template nor a list of named templates")


def choose_template(templates: Mapping[str, str], tokens: Mapping[str, str], origin: str) -> TemplateText:
    """Of a model's templates by name, the one for tools."""
    if not templates:
        raise ValueError(
            f"{origin} has no chat template in {_TEMPLATE_FILE} or {_TOKENIZER_FILE}. "
            "Base models and GGUF repositories often have none: name the instruction-tuned model, or give --format"
        )
    name = next((name for name in ("tool_use", "default") if name in templates), None)
    if name is None and len(templates) > 1:
        raise ValueError(f"{origin} has the chat templates {sorted(templates)}, but no `tool_use` or `default`")
    source = templates[name or next(iter(templates))]
    without_tools = templates.get("default") if name == "tool_use" else None
    return TemplateText(source, tuple(tokens.items()), without_tools, origin)


def _special_tokens(config: Mapping[str, Any]) -> dict[str, str]:
    extra = config.get("extra_special_tokens")
    tokens = {}
    for name, value in {**(extra if isinstance(extra, Mapping) else {}), **config}.items():
        text = value.get("content") if isinstance(value, Mapping) else value
        if name.endswith("_token") and isinstance(text, str):
            tokens[name] = text
    return tokens


def _in_folder(folder: Path) -> _Find:
    return lambda name: folder / name if os.path.isfile(folder / name) else None


def _on_hub(model: str) -> _Find:
    require("detect", "huggingface_hub")
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    reached = False

    def find(name: str) -> Path | None:
        nonlocal reached
        try:
            path = Path(hf_hub_download(model, name))
        except errors.HFValidationError:
            raise ValueError(f"{model!r} is not a file, a folder or a Hugging Face model id") from None
        except errors.GatedRepoError:
            raise ValueError(
                f"{model} is gated: accept its terms at https://huggingface.co/{model}, "
                "then run `hf auth login` or set HF_TOKEN"
            ) from None
        except errors.RepositoryNotFoundError:
            raise ValueError(
                f"{model} is not a file or a folder, and Hugging Face has no such model. "
                "If it is private, run `hf auth login` or set HF_TOKEN"
            ) from None
        except errors.LocalEntryNotFoundError as error:
            # Offline, a model that is in the cache is read from there, and a file that is not counts as absent.
            if reached or isinstance(try_to_load_from_cache(model, _TEMPLATE_FILE), str):
                return None
            raise _unreachable(model, error.__cause__ or error) from None
        except errors.EntryNotFoundError:
            return None
        except Exception as error:  # The HTTP library, and so its exceptions, differ between releases of the client.
            raise _unreachable(model, error) from None
        reached = True
        return path

    return find


def _unreachable(model: str, cause: BaseException) -> ValueError:
    reason = " ".join(str(cause).split()) or type(cause).__name__
    return ValueError(
        f"{model} is not a file or a folder, and could not be fetched from Hugging Face ({reason}). "
        "A local folder or a template file works without the network"
    )


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    if len(data) > _MAX_FILE_BYTES:
        raise ValueError(f"{path} is too large to be a chat template or a tokenizer's configuration")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not text in UTF-8 or UTF-16") from None


def _read_json(path: Path | None) -> dict[str, Any]:
    if path is None:
        return {}
    text = _read_text(path)
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise ValueError(f"{path} does not hold a JSON object")
    return value
