"""A model without weights, for servers whose tokens are scripted."""

import json
import shutil
from pathlib import Path

GRANITE = "ibm-granite/granite-4.0-350m"
_FILES = ("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")


def model_folder(folder: Path, *, chat_template: str | None = None, special_tokens=(), plain_tokens=()) -> Path:
    """Granite's configuration and tokenizer, optionally with another template and with more tokens."""
    from huggingface_hub import hf_hub_download

    folder.mkdir(parents=True, exist_ok=True)
    for name in _FILES:
        shutil.copyfile(hf_hub_download(GRANITE, name), folder / name)
    if chat_template is not None:
        (folder / "chat_template.jinja").write_text(chat_template, encoding="utf-8")
    if special_tokens or plain_tokens:
        _add_tokens(folder, dict.fromkeys(plain_tokens, False) | dict.fromkeys(special_tokens, True))
    return folder


def update_json(path: Path, **members) -> None:
    path.write_text(json.dumps(json.loads(path.read_bytes()) | members))


def _add_tokens(folder, tokens):
    """Rename Granite's unused tokens, so that the vocabulary keeps the size that the configuration gives."""
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    added = {entry["content"]: entry for entry in tokenizer["added_tokens"]}
    unused = [name for name in added if name.startswith("<|unused_")]
    vocabulary = tokenizer["model"]["vocab"]
    for token, is_special in tokens.items():
        entry = added.get(token) or added[unused.pop()]
        vocabulary.pop(entry["content"], None)
        vocabulary[token] = entry["id"]
        entry.update(content=token, special=is_special)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))

    config = json.loads((folder / "tokenizer_config.json").read_bytes())
    config.pop("added_tokens_decoder", None)
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
