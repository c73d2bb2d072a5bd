"""What an upstream's `/tokenize` tells about how it reads a prompt."""

from msgspec import Struct

from unbraid.declaration import Format
from unbraid.declaration.markers import without_suffix
from unbraid.declaration.properties import markup_of
from unbraid.proxy.errors import unsuitable_upstream
from unbraid.proxy.request import JsonObject
from unbraid.proxy.upstream.connection import Upstream
from unbraid.proxy.upstream.dialects import Dialect

_REPEATS = 4


class _Tokens(Struct):
    tokens: list[int]


class _Piece(Struct):
    piece: str | list[int]


class _Pieces(Struct):
    tokens: list[_Piece]


class Tokenizer:
    def __init__(self, upstream: Upstream, root: str, dialect: Dialect, model: str) -> None:
        self._upstream = upstream
        self._url = f"{root}/tokenize"
        self._dialect = dialect
        self._model = model

    async def ids(self, text: str) -> list[int] | None:
        """As for a prompt. `None` if the server does not tell."""
        if self._dialect.tokenize_field is None:
            return None
        adds_special = self._dialect.raw_text.get("add_special_tokens", True)
        question = self._question(text, add_special=adds_special, add_special_tokens=adds_special)
        answer = await self._upstream.look_up(self._url, _Tokens, question)
        return None if answer is None else answer.tokens

    async def adds_bos(self, bos_token: str) -> bool:
        if not bos_token or "add_special_tokens" in self._dialect.raw_text:
            return False
        ids = await self.ids(bos_token)
        if ids is None:
            return True  # Tokenizers do by default, for nearly every model whose template writes one.
        return len(ids) > 1 and ids[0] == ids[1]

    async def vet_control_token(self, token: str) -> None:
        """A prompt whose control tokens are spelled out is not one that the model was trained on."""
        ids = await self.ids(token * _REPEATS) if token.strip() else None
        if ids is not None and len(ids) > _REPEATS + 2:  # A tokenizer may add a token at each end.
            raise unsuitable_upstream(
                f"reads the control token {token} in a prompt as plain text. If it is vLLM with a Mistral model, "
                "start it with --tokenizer-mode hf, or use unbraid's plugin; otherwise check that --model is its model"
            )

    async def marker_tokens(self, format: Format) -> set[str]:
        """The tokens of which llama-server makes a format's markers."""
        if not self._dialect.preserved_tokens or self._dialect.tokenize_field is None:
            return set()
        markers = "\n".join(without_suffix(marker) for marker in markup_of(format))
        answer = await self._upstream.look_up(self._url, _Pieces, self._question(markers, with_pieces=True))
        return {token.piece for token in answer.tokens if isinstance(token.piece, str)} if answer else set()

    def _question(self, text: str, **options: bool) -> JsonObject:
        return {"model": self._model, str(self._dialect.tokenize_field): text, **options}
