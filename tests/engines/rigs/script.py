"""A model that wants to write a given text, and that gives way to a grammar as a real one has to."""

import functools
import re

_WAYS_OUT = ("</think>", '"', "}", "]", "1", ":", "{", "<", ">")
_LOOK_AHEAD = 64


@functools.cache
def _control_tokens(tokenizer):
    return re.compile("(" + "|".join(map(re.escape, tokenizer.all_special_tokens)) + ")")


def encode(tokenizer, text):
    """A list of texts is tokenized piece by piece. Mistral's tokenizers never read a control token from text."""
    ids = []
    for piece in [text] if isinstance(text, str) else text:
        for position, part in enumerate(_control_tokens(tokenizer).split(piece)):
            if position % 2:
                ids.append(tokenizer.convert_tokens_to_ids(part))
            elif part:
                ids += tokenizer.encode(part, add_special_tokens=False)
    return ids


class Script:
    """Wants each token of a text, and then to stop.

    Whitespace that is refused it leaves out. When first refused anything else it turns to `fallback`, less any
    beginning of that which it has written already. Failing that it goes on with the next token of the text that is
    allowed, or tries to close what may be open, until it can take up the text again.
    """

    def __init__(self, tokenizer, text, fallback=""):
        end = [tokenizer.eos_token_id]
        self.rest = encode(tokenizer, text) + end
        self._fallback = encode(tokenizer, fallback) + end if fallback else []
        self._has_diverged = False
        self._ways_out = end + [encode(tokenizer, way)[0] for way in _WAYS_OUT]
        self._blanks = {token for token in set(self.rest) if tokenizer.decode([token]).isspace()}

    def preferences(self, tokens):
        """The tokens that it would write after these, best first."""
        return [*self._wanted(), *(self._fallback or self.rest)[:_LOOK_AHEAD], *self._ways_out]

    def took(self, token):
        if self._fallback and token not in self._wanted():
            self.rest = self._fallback
            self._fallback = []
        passed = self.rest[: self.rest.index(token) + 1] if token in self.rest else []
        self._has_diverged = self._has_diverged or self._fallback[: len(passed)] != passed
        if not self._has_diverged:
            del self._fallback[: len(passed)]
        del self.rest[: len(passed)]
        if not passed and token in self._ways_out:
            self._ways_out.sort(key=token.__eq__)

    def _wanted(self):
        return self.rest[: 1 if self._blanks.isdisjoint(self.rest[:1]) else 2]


def best_allowed(preferences, mask):
    """`mask` is a row of xgrammar's bitmask as an array, or `None`."""
    if mask is None:
        return preferences[0]
    for tokens in (preferences, range(32 * len(mask))):
        for token in tokens:
            if int(mask[token // 32]) >> token % 32 & 1:
                return token
    raise AssertionError("the grammar allows no token")
