"""What an upstream's `/tokenize` tells about how it reads a prompt."""

import asyncio
from contextlib import suppress

from msgspec import Struct

from unbraid.declaration import Format
from unbraid.declaration.markers import without_suffix
from unbraid.declaration.properties import markup_of
from unbraid.proxy.errors import unsuitable_upstream
from unbraid.proxy.request import JsonObject
from unbraid.proxy.upstream.connection import Upstream
from unbraid.proxy.upstream.dialects import Dialect
from unbraid.proxy.upstream.plan import GAP

_REPEATS = 4


class _Tokens(Struct):
    tokens: list[int]


class _Piece(Struct):
    piece: str | list[int]


class _Pieces(Struct):
    tokens: list[_Piece]


class Tokenizer:
    def __init__(self, upstream: Upstream, root: str, dialect: Dialect, model: str, *, is_patient: bool) -> None:
        self._upstream = upstream
        self._url = f"{root}/tokenize"
        self._dialect = dialect
        self._model = model
        self._is_patient = is_patient
        self.has_failed = False
        """The server should have answered a question, and did not."""

    async def ids(self, text: str) -> list[int] | None:
        """As for a prompt. `None` if the server does not tell."""
        if self._dialect.tokenize_field is None:
            return None
        adds_special = self._dialect.raw_text.get("add_special_tokens", True)
        question = self._question(text, add_special=adds_special, add_special_tokens=adds_special)
        answer = await self._upstream.look_up(self._url, _Tokens, question, is_patient=self._is_patient)
        self.has_failed |= answer is None
        return None if answer is None else answer.tokens

    async def without_gaps(self, gapped: str) -> list[int] | str | None:
        """A prompt whose spellings stay text: its ids, or the text if that has the same. `None` if that cannot be done.

        The prompt is tokenized with its gaps, and their ids are taken out. To tokenize the pieces apart would take a
        request for each, and SentencePiece would put a space before each.
        """
        text = gapped.replace(GAP, "")
        ids, whole, letter, beside = await asyncio.gather(*map(self.ids, (gapped, text, "a", f"a{GAP}")))
        if ids is None or letter is None or beside is None:
            return None
        shared = next(
            (at for at, pair in enumerate(zip(letter, beside, strict=False)) if pair[0] != pair[1]), len(letter)
        )
        gap = beside[shared : shared + len(beside) - len(letter)]
        kept = _without(gap, ids) if gap else ids
        if not gap or len(ids) - len(kept) != len(gap) * gapped.count(GAP):
            return None
        return text if kept == whole else kept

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


def _without(gap: list[int], ids: list[int]) -> list[int]:
    kept: list[int] = []
    copied = at = 0
    with suppress(ValueError):
        while True:
            at = ids.index(gap[0], at)
            if ids[at : at + len(gap)] == gap:
                kept += ids[copied:at]
                copied = at = at + len(gap)
            else:
                at += 1
    return kept + ids[copied:]
