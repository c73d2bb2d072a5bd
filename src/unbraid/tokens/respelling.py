"""A grammar in which a marker is only its token.

xgrammar knows a token by its text, so it cannot tell `</think>` from the same letters in several tokens. Its rules for
ids do not help, since free text still takes any token by its bytes. So each marker's token gets a private spelling: in
the vocabulary that xgrammar compiles for, in the format that the grammar is derived from, and in the prompt. To that
grammar a spelled marker is ordinary text. A token that has no text at all, like Ergo's, becomes one that it can name.

The private spelling is the marker after a mark, which is taken out of every other token. Were the mark not first, a
model could begin a marker with a plain `<`, and then find no token to go on with.
"""

import functools
import re
from collections.abc import Mapping
from importlib import import_module
from typing import Any, Final

import msgspec
from msgspec.structs import replace

from unbraid.declaration import BodyCall, Format, written
from unbraid.declaration.markers import SUFFIX, TOKEN_MARK, any_of, stripped_spellings
from unbraid.tokens.masking import any_text

_UNASSIGNED: Final = "\U00080000".encode()
_END: Final = re.compile(r"(?::[\w.-]+)?>\Z")


class Respelling:
    """`marker_ids` has the id of each marker, or part of one, that is to count only as its token."""

    def __init__(self, format: Format, marker_ids: Mapping[str, int]) -> None:
        is_stop = re.compile(any_of(stripped_spellings(format.stop))).fullmatch  # xgrammar has these by id already.
        tokens = [token for token in marker_ids if not is_stop(token)]
        self.spellings = {marker_ids[token]: TOKEN_MARK + token for token in tokens}
        """For `with_spellings`."""
        declared = [_END.sub(SUFFIX + ">", token) for token in tokens]  # `<think:v2>` is `<think{suffix}>`.
        self._markers = any_text({*tokens, *declared})
        self.format = msgspec.convert(self._everywhere(msgspec.to_builtins(format)), Format)
        section = self.format.section
        openers = [written(syntax.open) for syntax in self.format.calls if not isinstance(syntax, BodyCall)]
        if section and TOKEN_MARK in written(section.open) and TOKEN_MARK not in "".join(openers):
            # Otherwise the `<function=` after a spelled `<tool_call>` would force a call.
            self.format = replace(self.format, section=replace(section, optional=False))

    def text(self, text: str) -> str:
        """A prompt or a marker, as the grammar is to see it."""
        return self._markers.sub(lambda found: TOKEN_MARK + found[0], text)

    def _everywhere(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._everywhere(member) for key, member in value.items()}
        if isinstance(value, (list, tuple)):
            return [*map(self._everywhere, value)]
        return self.text(value) if isinstance(value, str) else value


def with_spellings(compiler: Any, spellings: Mapping[int, str], cache_bytes: int = -1) -> Any:
    """An xgrammar compiler like this one, for which these tokens have these texts. No grammar allows an empty one."""
    # Each takes a few tenths of a second to make. They are kept on the compiler, which cannot be hashed.
    make = functools.lru_cache(maxsize=4)(functools.partial(_with_spellings, compiler))
    return vars(compiler).setdefault("_unbraid_respelled", make)(tuple(spellings.items()), cache_bytes)


def _with_spellings(compiler: Any, spellings: tuple[tuple[int, str], ...], cache_bytes: int) -> Any:
    xgrammar = import_module("xgrammar")
    info = compiler.compile_grammar('root ::= "a"').tokenizer_info
    vocabulary = [token.replace(TOKEN_MARK.encode(), _UNASSIGNED) for token in info.decoded_vocab]
    for id, spelling in spellings:
        if id < len(vocabulary):
            vocabulary[id] = spelling.encode()
    respelled = xgrammar.TokenizerInfo(
        vocabulary,
        xgrammar.VocabType.RAW,
        vocab_size=info.vocab_size,
        stop_token_ids=info.stop_token_ids,
        add_prefix_space=info.add_prefix_space,
    )
    return xgrammar.GrammarCompiler(respelled, cache_limit_bytes=cache_bytes)
