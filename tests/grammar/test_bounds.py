"""No schema takes long or needs much memory. Work is counted in function calls, never timed."""

import cProfile

import pytest

import unbraid
from benchmarks import grammar_tools
from benchmarks.grammar_tools import STRING, record, tool
from tests.grammar.samples import message
from unbraid.grammar import gbnf_for, tag_for
from unbraid.tools.policy import policy_of

MOST_CALLS = 2_200_000
"""Of Python functions, which newer Pythons count more of. That is about a second and a half."""


def work(format, tools, build=tag_for):
    """The calls that a grammar takes, the length of its text, and the tools that it loosened."""
    loosened = []
    request = unbraid.get_format(format), tools, policy_of(tools, "auto", True), ""
    with cProfile.Profile(builtins=False) as profile:
        grammar = build(*request, on_loosened=lambda name, cause: loosened.append(name))
    return sum(entry.callcount for entry in profile.getstats()), len(str(grammar)), loosened


def shared(depth):
    schema = STRING
    for _ in range(depth):
        schema = {"allOf": [schema, schema]}
    return record(v=schema)


def chain(length):
    links = {f"d{number}": {"$ref": f"#/$defs/d{number + 1}"} for number in range(length)}
    return {**record(v={"$ref": "#/$defs/d0"}), "$defs": {**links, f"d{length}": STRING}}


def subsets(count):
    """Each set of these definitions is another conjunction, which no cache can know."""

    def to(number):
        return {"$ref": f"#/$defs/d{number % count}"}

    definitions = {f"d{number}": record(a=to(number + 1), b={"allOf": [to(number), to(1)]}) for number in range(count)}
    return {**to(0), "$defs": definitions}


def string(**keywords):
    return record(v={**STRING, **keywords})


NUMBERED = [f"name_{number}" for number in range(5000)]
HOSTILE = {
    "1,000 objects": grammar_tools.many_objects(1000),
    "100 patterns": grammar_tools.many_patterns(100),
    "one object shared 2**60 times": shared(60),
    "a chain of references": chain(5000),
    "conjunctions without end": subsets(24),
    "5,000 required members": record(NUMBERED, **dict.fromkeys(NUMBERED, STRING)),
    "5,000 members and any others": {**record(**dict.fromkeys(NUMBERED, STRING)), "additionalProperties": True},
    "a name of a megabyte": {**record(**{"n" * 2**20: STRING}), "additionalProperties": True},
    "a name of 100 kilobytes": {**record(**{"n" * 100_000: STRING}), "additionalProperties": True},
    "one long string many times": record(v={"enum": ["s" * 2**20] * 50_000}),
    "many long patterns": record(**{name: {"pattern": f"{name}{'[^a]' * 400}"} for name in NUMBERED}),
    "patterns that are just affordable": record(
        **{name: {"pattern": f"^{name}{'[b-c]' * 30}.<"} for name in NUMBERED[:20]}
    ),
    "two long enums": record(v={"allOf": [{"enum": NUMBERED}, {"enum": NUMBERED[::-1]}]}),
    "a long constant": record(v={"const": [[number] for number in range(20_000)]}),
    "counts within counts": string(pattern="^" + "(" * 12 + "a|.<" + "){99}" * 12 + "$"),
    "a long pattern": string(pattern="[<a]" * 499),
    "a pattern of a megabyte": string(pattern="(a|b)" * 200_000),
    "huge counts": record(v={"type": "array", "minItems": 10**30, "items": {**STRING, "minLength": 10**30}}),
    "huge numbers": record(v={"type": "integer", "minimum": -(10**4000), "maximum": 10**4000, "multipleOf": 10**3999}),
    "many steps": record(**{f"v{step}": {"type": "integer", "multipleOf": step} for step in range(2, 256)}),
    "many ranges": record(
        **{name: {"minimum": 1 / (n + 3), "maximum": 7**n % 10**30} for n, name in enumerate(NUMBERED)}
    ),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_any_schema_is_built_or_loosened_within_bounds(name):
    calls, length, _ = work("minicpm5", [tool("f", HOSTILE[name])])
    assert calls <= MOST_CALLS
    assert length <= 2_000_000


@pytest.mark.parametrize("build", [tag_for, gbnf_for])
def test_schemas_that_tools_really_have_are_not_loosened(build):
    schemas = [
        grammar_tools.doubled_references(100),
        grammar_tools.required_pairs(11),
        grammar_tools.recursive_union(60),
        grammar_tools.open_object(100),
    ]
    tools = [tool(f"f{number}", schema) for number, schema in enumerate(schemas)]
    calls, _, loosened = work("qwen3_coder", tools, build)
    assert calls <= MOST_CALLS and loosened == []


@pytest.mark.parametrize(("format", "build"), [("hermes", tag_for), ("llama3_json", gbnf_for), ("openai", tag_for)])
def test_ten_times_the_tools_cost_ten_times_as_much(format, build):
    few, many = (work(format, grammar_tools.ordinary(count)[0], build) for count in (6, 60))
    assert many[0] <= 11 * few[0] and many[1] <= 12 * few[1]


@pytest.mark.parametrize("format", ["hermes", "qwen3_coder"])
def test_a_prompt_may_begin_a_long_value(format):
    begun = (
        unbraid.get_format(format).render(message(("f", {"v": 'A <b>"line"</b>.\n' * 750 + "END"}))).partition("END")[0]
    )
    assert unbraid.gbnf(format, [tool("f", string())], prompt=begun).startswith("root ::=")


def test_a_prompt_cannot_make_a_pattern_run_for_long():
    tools = [tool("f", string(pattern="^(((a+)+)+)+b$"))]
    with pytest.raises(ValueError, match="too long or too deep to follow"):
        unbraid.structural_tag("hermes", tools, prompt='<tool_call>{"name": "f", "arguments": {"v": "' + "a" * 3000)
