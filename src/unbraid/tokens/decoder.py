"""Token ids as the text that the parser is to read, piece by piece."""

from itertools import accumulate
from typing import Final

from unbraid.tokens.masking import Mask
from unbraid.tokens.vocabulary import NOT_PLAIN, PART_OF_A_CHARACTER, Vocabulary

_MOST_HELD: Final = 16
_MOST_IN_A_CHARACTER: Final = 3  # before its last


class Decoder:
    """For one output. `continues_text` says that the prompt has already written some of it."""

    def __init__(self, vocabulary: Vocabulary, mask: Mask, continues_text: bool = False) -> None:
        self._vocabulary = vocabulary
        self._mask = mask
        self._drops_space = vocabulary.drops_first_space and not continues_text
        self._held: tuple[int, ...] = ()  # tokens since the last that ended with a whole character
        self._held_text = ""
        self._sent = 0  # of that text
        self._pieces = [""]

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    def decode(self, ids: list[int]) -> str:
        vocabulary = self._vocabulary
        plain = vocabulary.plain_texts(ids)
        if self._drops_space and ids:
            self._drops_space = False
            plain[0] = plain[0].removeprefix(" ")
        plain.append(NOT_PLAIN)
        self._pieces = pieces = [""]  # what comes before the first id, and then the characters that each completes
        texts: list[str] = []
        position = masked = 0
        while position < len(ids):
            end = plain.index(NOT_PLAIN, position)
            marker = vocabulary.markers.get(ids[position])
            if self._held and (end > position or marker):
                pieces[-1] += self._release()
            if end > position:
                pieces += plain[position:end]
            elif marker is None:
                pieces.append(self._part(ids[position]))
            else:
                texts += self._mask.hide("".join(pieces[masked:])), marker
                self._mask.marker_came()
                pieces.append(marker)
                masked = len(pieces)
            position = len(pieces) - 1
        texts.append(self._mask.hide("".join(pieces[masked:])))
        return "".join(texts)

    def unmasked(self, ids: list[int]) -> str:
        """The text as the model wrote it."""
        return self._mask.restored_text(self.decode(ids))

    def finish(self) -> str:
        """What stands for a character in which the output was cut."""
        text = self._mask.hide(self._release())
        self._pieces[-1] += text
        return text

    def offsets(self) -> list[int]:
        """Of the character in which each of the last ids starts, and then of their end."""
        return list(accumulate(map(len, self._pieces)))

    def _part(self, id: int) -> str:
        """The characters that are whole with a token which holds a part of one."""
        self._held += (id,)
        self._held_text = text = self._vocabulary.decode_in_text(self._held)
        whole = len(text.rstrip(PART_OF_A_CHARACTER))
        if whole == len(text):
            return self._release()
        if len(self._held) < _MOST_HELD:
            piece = text[self._sent : whole]
            self._sent = max(whole, self._sent)
            return piece
        # Decoding the held tokens again for each new one must not take quadratic time.
        self._held = self._held[-_MOST_IN_A_CHARACTER:]
        self._held_text = rest = self._vocabulary.decode_in_text(self._held)
        waiting = min(len(text) - whole, len(rest) - len(rest.rstrip(PART_OF_A_CHARACTER)))
        piece = text[self._sent : len(text) - waiting]
        self._sent = len(rest) - waiting
        return piece

    def _release(self) -> str:
        text = self._held_text[self._sent :]
        self._held = ()
        self._held_text = ""
        self._sent = 0
        return text
