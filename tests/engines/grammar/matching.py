"""The real xgrammar, over a small vocabulary made for each format."""

import random
import re

import msgspec
import numpy
import xgrammar

from unbraid.grammar import structural_tag

_STOP = 256
_BYTES = [*(bytes([byte]) for byte in range(256)), b"<stop>"]
_COMPILER = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo(_BYTES, stop_token_ids=[_STOP]), max_threads=1)


def _allowed(matcher, size):
    mask = xgrammar.allocate_token_bitmask(1, size)
    matcher.fill_next_token_bitmask(mask)
    return numpy.flatnonzero(numpy.unpackbits(mask.numpy().view(numpy.uint8), bitorder="little")[:size]).tolist()


class Tag:
    """A compiled tag that says whether it accepts a whole output."""

    def __init__(self, format, tools, **options):
        self._compiled = _COMPILER.compile_structural_tag(structural_tag(format, tools, **options))

    def accepts(self, text):
        matcher = xgrammar.GrammarMatcher(self._compiled)
        return matcher.accept_string(text) and matcher.accept_token(_STOP)

    def longest_run(self, start, limit):
        """How many tokens of `a` the masks allow after `start`."""
        matcher = xgrammar.GrammarMatcher(self._compiled)
        assert matcher.accept_string(start)
        for count in range(limit):
            if ord("a") not in _allowed(matcher, len(_BYTES)):
                return count
            matcher.accept_token(ord("a"))
        return limit


_PLAIN = [*map(chr, range(32, 127)), "\n", "\t", "\r", "\x01", "é", "語", "🎉", "\u00a0", "\u2028"]
_TEMPTING = [
    "```",
    "\n```",
    "~~~",
    "`x` ",
    "\n\n",
    "\\n",
    '\\"',
    "\\u00e9",
    "true",
    "None",
    "null",
    "007",
    '{"',
    '": "',
]


def _strings(value):
    if isinstance(value, str):
        return [value]
    children = value.values() if isinstance(value, dict) else value if isinstance(value, (list, tuple)) else ()
    return [text for child in children for text in _strings(child)]


class Walker:
    """Samples outputs through the token masks, and favours markup wherever that is allowed."""

    def __init__(self, format, tools, **options):
        declared = [text.replace("{suffix}", "") for text in _strings(msgspec.to_builtins(format))]
        markers = [text for text in declared if text.strip() and not re.fullmatch(r"[\w ,.'-]+", text)]
        tags = [tag for marker in markers for tag in re.findall(r"<[^<>]*>|\[[A-Z_/]+\]", marker)]
        extra = ["<![CDATA[", "]]>", "&amp;", *(tool["function"]["name"] for tool in tools)]
        markup = sorted({*markers, *map(str.strip, markers), *tags, *_TEMPTING, *extra} - set(_PLAIN))
        letters = sorted(set("".join(markup + _strings(tools))) - set(_PLAIN) - set(markup))
        self._vocabulary = [*markup, *_PLAIN, *letters, "<stop>"]
        self._stop = len(self._vocabulary) - 1
        # Walks have to end, so what closes a string or a container is likelier than a letter.
        self._weights = [4.0] * len(markup) + [8.0 if c in "\"'}]),=>:" else 1.0 for c in _PLAIN + letters] + [30.0]
        info = xgrammar.TokenizerInfo([token.encode() for token in self._vocabulary], stop_token_ids=[self._stop])
        compiler = xgrammar.GrammarCompiler(info, max_threads=1)
        self._compiled = compiler.compile_structural_tag(structural_tag(format, tools, **options))

    def walk(self, seed):
        """The tokens of one whole output."""
        generator, matcher, tokens = random.Random(seed), xgrammar.GrammarMatcher(self._compiled), []
        while len(tokens) < 20_000:
            allowed = _allowed(matcher, len(self._vocabulary))
            assert allowed, f"a dead end after {''.join(tokens)!r}"
            (token,) = generator.choices(allowed, [self._weights[token] for token in allowed])
            assert matcher.accept_token(token)
            if token == self._stop:
                return tokens
            tokens.append(self._vocabulary[token])
        raise AssertionError(f"the walk does not end: {''.join(tokens)[-500:]!r}")
