"""The text that an engine has decoded, masked by the ids that it sampled.

The two are not in step. The text lags while it may be the beginning of a stop string, a stop string cuts the text but
not the ids, the end token has no text, and engines differ in the spaces that they put around tokens. So they are not
compared by position. Both are searched for markers, and a marker's nth occurrence in the text is its nth in the ids.
"""

from collections import defaultdict, deque
from collections.abc import Sequence

from unbraid.tokens.decoder import Decoder
from unbraid.tokens.masking import STAND_IN, Mask
from unbraid.tokens.vocabulary import Vocabulary


class EngineText:
    """For one output. A marker for which no ids were given counts as its token, so text alone reads as text does.

    `after` is a token up to which another parser may have taken the text, such as the closer of the reasoning.
    """

    def __init__(self, vocabulary: Vocabulary, after: int | None = None) -> None:
        self._are_far_from_markers = vocabulary.far_from_markers.issuperset
        self._needs_a_look = vocabulary.spellings.needs_a_look
        self._spellings = vocabulary.spellings
        self._after = after
        self.mask = Mask(vocabulary.spellings)
        self._ids_mask = Mask(vocabulary.spellings)
        self._decoder = Decoder(vocabulary, self._ids_mask)
        self._were_spelled: defaultdict[str, deque[bool]] = defaultdict(deque)  # by marker, until its text comes
        self._is_busy = after is not None

    def read(self, text: str, ids: Sequence[int]) -> str:
        """One step's text, as a `MaskedParser` is to see it. Its ids must not come later than it does."""
        if not self._is_busy and self._are_far_from_markers(ids) and not self._needs_a_look(text):
            return text
        self._note(ids)
        masked = self.mask.hide(text)
        if text:
            self._after = None
        self._is_busy = any((self.mask.begun, self._ids_mask.begun, self._decoder.is_holding, self._after is not None))
        return masked if masked.isascii() else STAND_IN.sub(lambda found: self._unless_real(found[0]), masked)

    def _note(self, ids: Sequence[int]) -> None:
        if self._after is not None and self._after in ids:
            self._were_spelled.clear()
            self._ids_mask.marker_came()
            ids, self._after = ids[ids.index(self._after) + 1 :], None
        # The decoder gives a marker's token whole, and a spelled marker ends in its stand-in.
        for found in self._spellings.marker_or_stand_in.findall(self._decoder.decode(list(ids))):
            marker = self._spellings.markers.get(found, found)
            self._were_spelled[marker].append(marker != found)

    def _unless_real(self, stand_in: str) -> str:
        marker = self._spellings.markers.get(stand_in)
        if marker is None:
            return stand_in
        occurrences = self._were_spelled[marker]
        return stand_in if occurrences and occurrences.popleft() else marker[-1]
