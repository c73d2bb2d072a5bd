"""The real xgrammar, over a small vocabulary made for each format."""

import random
import re

import msgspec
import numpy
import xgrammar

from unbraid import get_format
from unbraid.declaration import Tagged, written
from unbraid.grammar import gbnf_for, tag_for
from unbraid.tools.policy import policy_of

STOP_WEIGHT = 30.0
_STOP = 256
_BYTES = [*(bytes([byte]) for byte in range(256)), b"<stop>"]
_COMPILER = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo(_BYTES, stop_token_ids=[_STOP]), max_threads=1)


def allowed_tokens(matcher, size):
    mask = xgrammar.allocate_token_bitmask(1, size)
    matcher.fill_next_token_bitmask(mask)
    return numpy.flatnonzero(numpy.unpackbits(mask.numpy().view(numpy.uint8), bitorder="little")[:size]).tolist()


class Compiled:
    """A compiled grammar that says whether it accepts a whole output. xgrammar reads GBNF too."""

    def __init__(self, grammar):
        compile = _COMPILER.compile_grammar if isinstance(grammar, str) else _COMPILER.compile_structural_tag
        self._compiled = compile(grammar)

    def accepts(self, text):
        matcher = xgrammar.GrammarMatcher(self._compiled)
        return matcher.accept_string(text) and matcher.accept_token(_STOP)

    def may_begin_with(self, text):
        return xgrammar.GrammarMatcher(self._compiled).accept_string(text)


class Tag:
    """A request's structural tag. Its GBNF has to give each output the same verdict."""

    def __init__(self, format, tools, *, tool_choice="auto", parallel_tool_calls=True, prompt="", **options):
        request = get_format(format), tools, policy_of(tools, tool_choice, parallel_tool_calls), prompt
        self._tag = Compiled(tag_for(*request, **options))
        self._gbnf = Compiled(gbnf_for(*request, **options))

    def accepts(self, text):
        verdict = self._tag.accepts(text)
        assert self._gbnf.accepts(text) == verdict, f"the tag and the GBNF differ on {text!r}"
        return verdict

    def may_begin_with(self, text):
        return self._tag.may_begin_with(text) or self._gbnf.may_begin_with(text)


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


def weighted_tokens(format, tools):
    """A vocabulary that is rich in a format's markup, and how likely each token is."""
    declared = [text.replace("{suffix}", "") for text in _strings(msgspec.to_builtins(format))]
    markers = [text for text in declared if text.strip() and not re.fullmatch(r"[\w ,.'-]+", text)]
    tags = [tag for marker in markers for tag in re.findall(r"<[^<>]*>|\[[A-Z_/]+\]", marker)]
    extra = ["<![CDATA[", "]]>", "&amp;", *(tool["function"]["name"] for tool in tools)]
    markup = sorted({*markers, *map(str.strip, markers), *tags, *_TEMPTING, *extra} - set(_PLAIN))
    letters = sorted(set("".join(markup + _strings(tools))) - set(_PLAIN) - set(markup))
    # Walks have to end, so what closes a string or a container is likelier than a letter.
    weights = dict.fromkeys(markup, 4.0)
    weights |= {letter: 8.0 if letter in "\"'}]),=>:" else 1.0 for letter in _PLAIN + letters}
    # Values nest, so their closer has to outweigh all the ways of opening one.
    tagged = [call.arguments for call in format.calls if isinstance(getattr(call, "arguments", None), Tagged)]
    closers = [written(syntax.value_close) for syntax in tagged]
    return weights | dict.fromkeys([*closers, *map(str.strip, closers)], 16.0)


class Walker:
    """Samples outputs through the token masks, and favours markup wherever that is allowed."""

    def __init__(self, format, tools, tag):
        weights = weighted_tokens(format, tools)
        self._vocabulary = [*weights, "<stop>"]
        self._weights = [*weights.values(), STOP_WEIGHT]
        self._stop = len(self._vocabulary) - 1
        info = xgrammar.TokenizerInfo([token.encode() for token in self._vocabulary], stop_token_ids=[self._stop])
        self._compiled = xgrammar.GrammarCompiler(info, max_threads=1).compile_structural_tag(tag)

    def walk(self, seed):
        """The tokens of one whole output."""
        generator, matcher, tokens = random.Random(seed), xgrammar.GrammarMatcher(self._compiled), []
        while len(tokens) < 20_000:
            allowed = allowed_tokens(matcher, len(self._vocabulary))
            assert allowed, f"a dead end after {''.join(tokens)!r}"
            (token,) = generator.choices(allowed, [self._weights[token] for token in allowed])
            assert matcher.accept_token(token)
            if token == self._stop:
                return tokens
            tokens.append(self._vocabulary[token])
        raise AssertionError(f"the walk does not end: {''.join(tokens)[-500:]!r}")
