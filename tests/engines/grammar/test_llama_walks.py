"""Every format's GBNF loads in the real llama-server, and what a model can write under it is whole, valid calls."""

import json

import jsonschema
import pytest

import unbraid
from benchmarks.grammar_tools import recursive_union
from tests.engines.grammar.llama import Dice, serve
from tests.engines.grammar.matching import STOP_WEIGHT, weighted_tokens
from tests.engines.grammar.walks import WALKS, check_walk, requests
from tests.grammar.samples import FORMATS, INTEGER, STRING, TOOLS, message, record, tool

HERMES = unbraid.get_format("hermes")


@pytest.fixture(scope="module")
def walk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dice")
    dice = Dice(sorted({token for format in FORMATS for token in weighted_tokens(format, requests(format)[0][0])}))
    dice.save(folder / "dice.gguf")
    with serve(folder / "dice.gguf", folder / "log") as server:

        def walk(format, tools, grammar, seed, most=None):
            return dice.walk(server, grammar, weighted_tokens(format, tools), STOP_WEIGHT, seed, most)

        yield walk


def test_a_recursive_union_can_nest_before_its_kind_is_known(tmp_path):
    """If llama.cpp followed each of the 60 kinds down four levels, this request would never be answered."""
    root = {"left": {"others": [{"left": {"others": [{"kind": "kind_1"}], "kind": "kind_2"}, "kind": "kind_3"}]}}
    root["kind"] = root["left"]["kind"] = "kind_59"
    output = HERMES.render(message(("f", {"root": root})))
    grammar = unbraid.gbnf(HERMES, [tool("f", recursive_union(60))], tool_choice="required", parallel_tool_calls=False)
    dice = Dice([output])
    dice.save(tmp_path / "dice.gguf")
    with serve(tmp_path / "dice.gguf", tmp_path / "log") as server:
        assert dice.walk(server, grammar, {output: 1}, 1, 0) == [output]


def test_a_grammar_that_does_not_load_is_noticed(walk):
    with pytest.raises((ValueError, OSError), match=r"did not take the grammar|400"):
        walk(HERMES, TOOLS, 'root ::= no_such "rule"\n', 0)


@pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)
def test_every_walk_parses_into_valid_calls(walk, format):
    for tools, prompt, parallel in requests(format):
        grammar = unbraid.gbnf(format, tools, tool_choice="required", prompt=prompt, parallel_tool_calls=parallel)
        for seed in range(max(WALKS // 12, 1)):
            check_walk(format, tools, prompt, parallel, walk(format, tools, grammar, seed))


@pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)
def test_the_grammar_for_any_answer_loads(walk, format):
    """A walk need not end: by chance alone, it does not find the way out of a raw value."""
    assert len(walk(format, TOOLS, unbraid.gbnf(format, TOOLS), 0, most=8)) <= 8


def test_llama_cpp_takes_quotations_and_xml_but_no_call_that_lacks_an_argument(tmp_path):
    format = unbraid.get_format("qwen3_coder")
    example = format.render(message(("erase", {})))
    xml = '<parameter name="a"/>\n<parameter>b</parameter>\n  </parameter>\n' * 50
    good = format.render(message(("note", {"text": xml}), content=f"Not `<tool_call>`, nor:\n```\n{example}\n```\nSo."))
    bad = format.render(message(("note", {}), content="So."))
    dice = Dice([good, bad])
    dice.save(tmp_path / "dice.gguf")
    with serve(tmp_path / "dice.gguf", tmp_path / "log") as server:
        assert dice.walk(server, unbraid.gbnf(format, TOOLS), {good: 1, bad: 1e9}, 1e-9, 0, most=1) == [good]


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "string", "pattern": "^(a*b?)*(|c)+$"},
        {"type": "string", "pattern": r"^\d{5}(-\d{4}){0,100}$"},
        {"type": "string", "pattern": "^[^“”]+$"},
        {"type": "string", "pattern": "^[a-c]{1999}$"},
        {"type": "string", "pattern": "^[a-c]{2,524288}$"},
        {"type": "array", "items": record(a=INTEGER, b=INTEGER), "maxItems": 1999},
        {"type": "array", "items": INTEGER, "maxItems": 2000},
        {"enum": [f"value {number}" for number in range(3000)]},
        {**record(**{f"member_{number}": STRING for number in range(100)}), "additionalProperties": True},
    ],
    ids=lambda schema: json.dumps(schema)[:60],
)
def test_what_llama_cpp_limits_loads(walk, schema):
    tools = [tool("note", record(["v"], v=schema))]
    grammar = unbraid.gbnf(HERMES, tools, tool_choice="required", parallel_tool_calls=False, prompt="</think>")
    (call,) = unbraid.parse("".join(walk(HERMES, tools, grammar, 0)), HERMES).tool_calls
    jsonschema.validate(json.loads(call.arguments)["v"], schema)
