"""Ollama's raw route. Its `/v1/completions` would put our prompt through the chat template a second time."""

import json

import msgspec
from msgspec import Struct

from unbraid.declaration import Format
from unbraid.declaration.markers import without_suffix
from unbraid.declaration.properties import markup_of
from unbraid.proxy.errors import broken_upstream, invalid, unsuitable_upstream
from unbraid.proxy.request import JsonObject
from unbraid.proxy.upstream.connection import Upstream
from unbraid.proxy.upstream.sse import MAX_EVENT_BYTES

_CONTROL_TOKEN = 3
_NOT_OPTIONS = ("model", "prompt", "stream", "format")


class _Vocabulary(Struct, rename=lambda name: f"tokenizer.ggml.{name}"):
    tokens: list[str] | None = None
    token_type: list[int] | None = None
    add_bos_token: bool = True


class _Shown(Struct):
    model_info: _Vocabulary = msgspec.field(default_factory=_Vocabulary)


class _Version(Struct):
    version: str


class _Line(Struct):
    response: str = ""
    done: bool = False
    done_reason: str = "stop"
    prompt_eval_count: int = 0
    eval_count: int = 0


async def is_ollama(upstream: Upstream, root: str, names: list[str]) -> bool:
    """Its list of models names no server, and others imitate its routes. But only its names all end in a tag."""
    if not names or not all(":" in name for name in names):
        return False
    return await upstream.look_up(f"{root}/api/version", _Version) is not None


async def vet_model(upstream: Upstream, root: str, model: str, format: Format) -> bool:
    """Refuse a model whose markers would be dropped. Gives whether Ollama adds a BOS token to a prompt."""
    shown = await upstream.look_up(f"{root}/api/show", _Shown, {"model": model, "verbose": True})
    if shown is None:
        raise unsuitable_upstream(f"is Ollama, and has no model {model!r}. Name one with --upstream-model")
    vocabulary = shown.model_info
    kinds = zip(vocabulary.tokens or (), vocabulary.token_type or (), strict=False)
    control_tokens = {token for token, kind in kinds if kind == _CONTROL_TOKEN and token.strip()}
    markers = [without_suffix(marker) for marker in markup_of(format)]
    dropped = sorted(token for token in control_tokens if any(token in marker for marker in markers))
    if dropped:
        raise unsuitable_upstream(
            f"is Ollama, whose raw route drops control tokens, and {format.name!r} needs {', '.join(dropped)}. "
            "Serve this model with llama-server"
        )
    return vocabulary.add_bos_token


def generate_body(body: JsonObject) -> JsonObject:
    """A completion request as one for `/api/generate`."""
    if "n" in body:
        raise invalid("n", "is not supported by the upstream, which is ollama")
    options = {name: value for name, value in body.items() if name not in (*_NOT_OPTIONS, "stream_options", "user")}
    if "max_tokens" in options:
        options["num_predict"] = options.pop("max_tokens")
    options.setdefault("stop", [])  # A Modelfile's own stop strings could end a call, and seem a natural stop.
    # By default it drops the start of a prompt that does not fit, without a word.
    fields = {"raw": True, "truncate": False, "shift": False, "options": options}
    return {name: body[name] for name in _NOT_OPTIONS if name in body} | fields


class LineDecoder:
    """Gives each line of `/api/generate` as the chunk of a text completion."""

    def __init__(self) -> None:
        self._line = bytearray()

    def feed(self, received: bytes) -> list[bytes]:
        lines, newline, rest = received.rpartition(b"\n")
        if newline:
            lines = bytes(self._line) + lines
            self._line.clear()
        self._line += rest
        if len(self._line) > MAX_EVENT_BYTES:
            raise broken_upstream("unreadable", f"sent a line of more than {MAX_EVENT_BYTES >> 20} MiB")
        return [_as_chunk(line) for line in lines.split(b"\n") if line.strip()]


def _as_chunk(data: bytes) -> bytes:
    """An error, or what cannot be read, stays as it is and is reported like any server's."""
    try:
        document = json.loads(data)
        line = msgspec.convert(document, _Line)
    except (ValueError, RecursionError):
        return data
    if "error" in document:
        return data
    chunk: JsonObject = {"choices": [{"text": line.response, "finish_reason": line.done_reason if line.done else None}]}
    if line.done:
        chunk["usage"] = {"prompt_tokens": line.prompt_eval_count, "completion_tokens": line.eval_count}
    return json.dumps(chunk).encode()
