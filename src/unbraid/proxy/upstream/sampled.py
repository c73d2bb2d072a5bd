"""The log probabilities and token ids that an upstream sends with a piece, in the chat protocol's shapes."""

from typing import Any

import msgspec
from msgspec import Struct

from unbraid.proxy.errors import broken_upstream
from unbraid.proxy.request import JsonObject, Request, Sampled
from unbraid.proxy.upstream.completion import Piece

_IMPOSSIBLE = -9999.0
"""OpenAI's stand-in for minus infinity, which JSON lacks."""


class _Token(Struct):
    token: str
    logprob: float | None = None
    bytes: list[int] | None = None
    top_logprobs: "list[_Token] | None" = None


class _Logprobs(Struct):
    """llama-server and Ollama give `content`, and the engines the other three."""

    content: list[_Token] | None = None
    tokens: list[str] = []
    token_logprobs: list[float | None] = []
    top_logprobs: list[dict[str, float | None] | None] | None = None


def sampled_in(piece: Piece, request: Request) -> Sampled | None:
    tokens = _tokens_in(piece.logprobs) if piece.logprobs else []
    if not (tokens or piece.token_ids or piece.prompt_token_ids):
        return None
    logprobs = [{**_entry(token), "top_logprobs": _alternatives(token)[: request.logprobs]} for token in tokens]
    return Sampled(logprobs=logprobs, ids=piece.token_ids or [], prompt_ids=piece.prompt_token_ids or [])


def _tokens_in(reported: Any) -> list[_Token]:
    try:
        logprobs = msgspec.convert(reported, _Logprobs)
        tops = logprobs.top_logprobs or [None] * len(logprobs.tokens)
        return logprobs.content or [
            _Token(token, logprob, top_logprobs=[_Token(*pair) for pair in (top or {}).items()])
            for token, logprob, top in zip(logprobs.tokens, logprobs.token_logprobs, tops, strict=True)
        ]
    except ValueError:
        raise broken_upstream("unreadable", "sent log probabilities in a shape that is not known") from None


def _alternatives(token: _Token) -> list[JsonObject]:
    """Likeliest first. vLLM adds the sampled token to those that were asked for."""
    return sorted(map(_entry, token.top_logprobs or ()), key=lambda entry: -entry["logprob"])


def _entry(token: _Token) -> JsonObject:
    logprob = token.logprob if token.logprob is not None and token.logprob > _IMPOSSIBLE else _IMPOSSIBLE
    return {
        "token": token.token,
        "logprob": logprob,
        "bytes": token.bytes or list(token.token.encode(errors="replace")),
    }
