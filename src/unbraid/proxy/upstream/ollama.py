"""Ollama's raw route. Its `/v1/completions` would put our prompt through the chat template a second time."""

import json
import re

import msgspec
from msgspec import Struct

from unbraid.declaration import Format
from unbraid.declaration.markers import without_suffix
from unbraid.declaration.properties import markup_of
from unbraid.proxy.errors import broken_upstream, invalid, unsuitable_upstream
from unbraid.proxy.model import public_name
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
    parameters: str = ""
    model_info: _Vocabulary = msgspec.field(default_factory=_Vocabulary)


class _Version(Struct):
    version: str


class _Line(Struct):
    response: str = ""
    thinking: str = ""
    logprobs: list[JsonObject] | None = None
    done: bool = False
    done_reason: str = "stop"
    prompt_eval_count: int = 0
    eval_count: int = 0


async def is_ollama(upstream: Upstream, root: str, names: list[str]) -> bool:
    """Its list of models names no server, and others imitate its routes. But only its names all end in a tag."""
    if not names or not all(":" in name for name in names):
        return False
    return await upstream.look_up(f"{root}/api/version", _Version) is not None


async def vet_model(upstream: Upstream, root: str, model: str, format: Format) -> tuple[bool, int | None]:
    """Refuse a model whose markers would be dropped. Gives whether Ollama adds a BOS token, and the context if set."""
    shown = await upstream.look_up(f"{root}/api/show", _Shown, {"model": model, "verbose": True})
    if shown is None:
        raise unsuitable_upstream(f"is Ollama, and has no model {public_name(model)!r}. Name one with --upstream-model")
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
    context = re.search(r"^num_ctx +([1-9]\d{0,8})$", shown.parameters, re.MULTILINE)
    return vocabulary.add_bos_token, int(context[1]) if context else None


def generate_body(body: JsonObject) -> JsonObject:
    """A completion request as one for `/api/generate`."""
    if "n" in body:
        raise invalid("n", "is not supported by the upstream, which is ollama")
    options = {name: value for name, value in body.items() if name not in (*_NOT_OPTIONS, "stream_options", "user")}
    if "max_tokens" in options:
        options["num_predict"] = options.pop("max_tokens")
    options.setdefault("stop", [])  # A Modelfile's own stop strings could end a call, and seem a natural stop.
    # By default it drops the start of a prompt that does not fit, without a word. And even with `raw`, it takes the
    # reasoning out of the text unless `think` is false.
    fields = {"raw": True, "truncate": False, "shift": False, "think": False, "options": options}
    if "logprobs" in options:
        fields |= {"logprobs": True, "top_logprobs": options.pop("logprobs")}
    return {name: body[name] for name in _NOT_OPTIONS if name in body} | fields


class LineDecoder:
    """Gives each line of `/api/generate` as the chunk of a text completion.

    Reasoning that comes as `thinking` all the same is put back between `opener` and `closer`.
    """

    def __init__(self, opener: str, closer: str) -> None:
        self._opener = opener
        self._closer = closer
        self._is_thinking = False
        self._line = bytearray()

    def feed(self, received: bytes) -> list[bytes]:
        lines, newline, rest = received.rpartition(b"\n")
        if newline:
            lines = bytes(self._line) + lines
            self._line.clear()
        self._line += rest
        if len(self._line) > MAX_EVENT_BYTES:
            raise broken_upstream("unreadable", f"sent a line of more than {MAX_EVENT_BYTES >> 20} MiB")
        return [self._as_chunk(line) for line in lines.split(b"\n") if line.strip()]

    def _as_chunk(self, data: bytes) -> bytes:
        """An error, or what cannot be read, stays as it is and is reported like any server's."""
        try:
            document = json.loads(data)
            line = msgspec.convert(document, _Line)
        except (ValueError, RecursionError):
            return data
        if "error" in document:
            return data
        choice = {
            "text": self._text_of(line),
            "logprobs": line.logprobs and {"content": line.logprobs},
            "finish_reason": line.done_reason if line.done else None,
        }
        usage = {"prompt_tokens": line.prompt_eval_count, "completion_tokens": line.eval_count}
        return json.dumps({"choices": [choice], "usage": usage if line.done else None}).encode()

    def _text_of(self, line: _Line) -> str:
        text = line.thinking
        if text and not self._is_thinking:
            self._is_thinking = True
            text = self._opener + text
        if line.response and self._is_thinking:
            self._is_thinking = False
            text += self._closer
        return text + line.response
