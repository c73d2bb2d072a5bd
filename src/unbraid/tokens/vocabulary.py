"""What a tokenizer's ids say, and which of them are a format's markers."""

import functools
import re
from collections.abc import Sequence
from typing import Any, Final

from unbraid.declaration import Format
from unbraid.declaration.markers import SUFFIX, any_of, stripped_spellings, without_suffix
from unbraid.declaration.properties import markup_of
from unbraid.tokens.masking import Spellings

PART_OF_A_CHARACTER: Final = "\ufffd"
NOT_PLAIN: Final = PART_OF_A_CHARACTER

_TAG: Final = re.compile(r"<[^<>\s]+>|\[[A-Z_/]+\]")
# Brackets and words are also single tokens, but a model writes them as parts of longer ones too.
_is_control_like: Final = re.compile(r"(?=.*[<\[|｜])\S{3,}").fullmatch


class Vocabulary:
    """Each id is decoded once, by the tokenizer itself. From then on decoding is a lookup."""

    def __init__(self, tokenizer: Any, format: Format) -> None:
        self._tokenizer = tokenizer
        self._backend = getattr(tokenizer, "backend_tokenizer", None)
        added = dict(zip(tokenizer.all_special_tokens, tokenizer.all_special_ids, strict=True))
        added.update(tokenizer.get_added_vocab())
        self.added = added
        self._size = max(len(tokenizer), max(added.values(), default=0) + 1)
        # A tokenizer may drop the space that begins a text, so tokens are decoded after this one.
        self._anchor: list[int] = tokenizer.encode("a", add_special_tokens=False)[-1:]
        self._anchor_length = len(self.decode(self._anchor))
        self.decode_in_text = functools.lru_cache(maxsize=16_384)(self.text_of)

        markers = self._single_tokens(added, [*markup_of(format), *stripped_spellings(format.stop, format.turn)])
        self.markers = {id: marker for marker, id in markers.items()}
        self._plain = dict.fromkeys(self.markers, NOT_PLAIN)
        self.spellings = Spellings(markers)
        self.unknown: set[int] = set()
        """Of the ids seen so far, those with no token. A model with spare output rows can sample them."""
        self.far_from_markers: set[int] = set()
        """Of the ids seen so far, those that are whole characters with which no marker begins."""
        self.declared_stops = _ids_of(markers, stripped_spellings(format.stop))
        self.stop_ids = list(dict.fromkeys([*self.declared_stops, *_some(tokenizer.eos_token_id)]))
        message_ends = stripped_spellings(format.messages.end if format.messages else ())
        self.turn_ends = self.stop_ids + _ids_of(markers, message_ends)
        self.padding = frozenset([*self.stop_ids, *_some(tokenizer.pad_token_id)])

    def _single_tokens(self, added: dict[str, int], markup: list[str]) -> dict[str, int]:
        """The tokens that are markers, or parts of markers."""
        text = "\n".join(markup)
        tags = set(_TAG.findall(text))
        has_suffix = re.compile(any_of(tag for tag in tags if SUFFIX in tag)).fullmatch
        text = without_suffix(text)
        found = {
            token: id for token, id in added.items() if _is_control_like(token) and (token in text or has_suffix(token))
        }
        for tag in tags.difference(found):
            ids = self._tokenizer.encode(tag, add_special_tokens=False)
            if len(ids) == 1 and self.decode(ids) == tag:
                found[tag] = ids[0]
        return found

    def plain_texts(self, ids: list[int]) -> list[str]:
        """The text of each id; `NOT_PLAIN` for a marker, and for a token that holds a part of a character."""
        try:
            return list(map(self._plain.__getitem__, ids))
        except KeyError:
            for id in set(ids).difference(self._plain):
                self._plain[id] = text = self._plain_text(id)
                if text != NOT_PLAIN and self.spellings.first_chars.isdisjoint(text):
                    self.far_from_markers.add(id)
            return self.plain_texts(ids)

    def _plain_text(self, id: int) -> str:
        if id < 0:
            raise ValueError(f"{id} is not a token id")
        text = self.text_of((id,)) if id < self._size else ""
        if not text and (id >= self._size or self._tokenizer.convert_ids_to_tokens([id]) == [None]):
            self.unknown.add(id)
        return NOT_PLAIN if PART_OF_A_CHARACTER in text else text

    def decode(self, ids: list[int]) -> str:
        if self._backend is not None:  # The wrapper around it costs ten times what a token does.
            return str(self._backend.decode(ids, skip_special_tokens=False))
        # The engines' own tokenizers have no such option.
        cleans_up = getattr(self._tokenizer, "clean_up_tokenization_spaces", False)
        options = {"clean_up_tokenization_spaces": False} if cleans_up else {}
        return str(self._tokenizer.decode(ids, skip_special_tokens=False, **options))

    def text_of(self, ids: Sequence[int]) -> str:
        """What these tokens say in the middle of a text."""
        return self.decode([*self._anchor, *ids])[self._anchor_length :]

    def ids_of(self, text: str) -> list[int]:
        """The tokens for this in the middle of a text, where SentencePiece puts no space before it."""
        for before in ("", "\n", "0"):
            ids = self._encode(before + text)[len(self._encode(before)) :]
            if self.text_of(ids) == text:
                return ids
        return self._encode(text)  # The tokenizer normalizes it.

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False)) if text else []

    @functools.cached_property
    def has_silent_markers(self) -> bool:
        """The tokenizer decodes a marker to nothing, as SentencePiece does a control piece."""
        return not all(self.decode([id]) for id in self.markers)

    @functools.cached_property
    def drops_first_space(self) -> bool:
        spaced = self._tokenizer.encode(" a", add_special_tokens=False)[-1:]
        return self.decode(spaced) != self.decode_in_text(tuple(spaced))


def _ids_of(markers: dict[str, int], spellings: tuple[str, ...]) -> list[int]:
    return [id for spelling in spellings for marker, id in markers.items() if re.fullmatch(any_of([spelling]), marker)]


def _some(id: int | None) -> list[int]:
    return [] if id is None else [id]
