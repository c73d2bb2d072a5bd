"""The masks that xgrammar works out ahead of time, with the tag's hints and counts, say what the grammar says."""

import pytest
import xgrammar

import unbraid
from tests.engines.grammar.matching import allowed_tokens
from tests.grammar.samples import INTEGER, STRING, SYNTAXES, message, record, tool

SHORT = {**STRING, "minLength": 2, "maxLength": 5}
SCHEMA = record(
    ["short"],
    short=SHORT,
    code={**STRING, "pattern": r"^\d+ .*$"},
    texts={"type": "array", "items": STRING},
    shorts={"type": "array", "items": SHORT},
    names={**record(a=INTEGER), "additionalProperties": STRING},
    last=STRING,
)
ARGUMENTS = {
    "short": "abcde",
    "code": "1 a<b",
    "texts": ['a"', "it's", ""],
    "shorts": ["a\nb", "<a", "ab"],
    "names": {"a": 1, "ab": "c"},
    "last": "x",
}


@pytest.mark.parametrize("name", SYNTAXES)
def test_a_token_is_allowed_just_if_its_text_is(name):
    """The tokens are all short stretches of the output, so some cross each of its joints."""
    output = unbraid.get_format(name).render(message(("f", ARGUMENTS)))
    tokens = sorted({output[start : start + length] for start in range(len(output)) for length in (1, 2, 3, 5)})
    info = xgrammar.TokenizerInfo([*map(str.encode, tokens), b"<stop>"], stop_token_ids=[len(tokens)])
    tag = unbraid.structural_tag(name, [tool("f", SCHEMA)], tool_choice="required")
    matcher = xgrammar.GrammarMatcher(xgrammar.GrammarCompiler(info, max_threads=1).compile_structural_tag(tag))

    def is_accepted(token):
        accepted = matcher.accept_string(token)
        matcher.rollback(int(accepted))
        return accepted

    for position, character in enumerate(output):
        allowed = {tokens[id] for id in allowed_tokens(matcher, len(tokens) + 1) if id < len(tokens)}
        assert allowed == set(filter(is_accepted, tokens)), output[:position]
        assert matcher.accept_string(character), output[: position + 1]
