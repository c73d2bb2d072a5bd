"""What each keyword of a schema allows, judged by jsonschema, in one format of each argument syntax."""

import itertools
import json

import jsonschema
import pytest

import unbraid
from benchmarks.grammar_tools import doubled_references, open_object, recursive_union, required_pairs
from tests.engines.grammar.matching import Tag
from tests.grammar.samples import BOOLEAN, FORMATS, INTEGER, SHORT, STRING, SYNTAXES, TOOLS, message, record, tool
from unbraid.declaration import Tagged, written
from unbraid.declaration.properties import has_bare_calls

NUMBERS = [-1000, -101, -100, -18, -17, -1, 0, 1, 7, 9, 10, 14, 99, 100, 101, 994, 1000, 12345, 2**53]
FRACTIONS = [-17.55, -17.5, -0.3, -0.25, -0.2, 0.0, 0.001, 0.25, 0.5, 0.99, 1.0, 1.01, 17.49, 17.5, 17.501, 100.5]
LISTS = [[], [1], [1, 2], [1, 2, 3], [1, 2, 3, 4], [1, "a"], [1, "a", 2], ["a"]]

CASES = [
    *(
        ({"type": type, **bounds}, NUMBERS + (FRACTIONS if type == "number" else [0.5]))
        for type in ("integer", "number")
        for bounds in (
            {"minimum": 0},
            {"exclusiveMinimum": 0, "maximum": 1},
            {"minimum": -17.5, "exclusiveMaximum": 17.5},
            {"exclusiveMinimum": -101, "maximum": -0.25},
            {"minimum": 9, "maximum": 1000},
            {"exclusiveMaximum": 0},
            {"minimum": -(2**53) + 1, "maximum": 2**53 - 1},
        )
    ),
    ({"type": "number", "minimum": 0, "maximum": 1}, [1e-05, 2.5e-30, -1e-05, 1e20]),
    ({"type": "integer", "multipleOf": 7}, NUMBERS),
    ({"type": "integer", "multipleOf": 7, "minimum": 1}, NUMBERS),
    ({"type": "integer", "multipleOf": 7, "minimum": -20, "maximum": 100}, NUMBERS),
    ({"type": "string", "minLength": 2, "maxLength": 4}, ["", "a", "ab", "é語🎉x", "abcde", "<b>", '"x']),
    ({"type": "string", "maxLength": 0}, ["", "a"]),
    ({"type": "string", "maxLength": 2**53}, ["", "abc"]),
    ({"type": "string", "pattern": r"^[A-Z]{2}-\d+$"}, ["AB-12", "AB-", "ab-1", "AB-1x"]),
    ({"type": "string", "pattern": "b+c"}, ["abbcd", "bc", "ac", 'say "bc"\n']),
    ({"type": "string", "pattern": r'^C:\\[^"]+$'}, ["C:\\new 'é'", "C:/new", 'C:\\"']),
    ({"type": "string", "pattern": "^[a-zà-ÿ]{2,}$", "maxLength": 4}, ["é", "été", "étés!", "abcde", "語語"]),
    ({"type": "string", "pattern": r"^(?!\.)\w+@\w+$"}, ["a@b", "a@", "ab"]),
    ({"type": "string", "pattern": "^yes$|^no$"}, ["yes", "no", "yesno"]),
    ({"type": "string", "pattern": r"\bfoo\b"}, ["a foo b", "foo", "fo o", "<b>foo</b>"]),
    ({"type": "string", "pattern": "(^a|b$)"}, ["axx", "xxb", "xax", "bxa"]),
    ({"type": "string", "pattern": "^[^“”]+$"}, ["Zürich", "a — b", "“a”", "", "a < b </p>", "\x1b[0m"]),
    ({"type": "string", "pattern": r"^\d+ .*$"}, ["1 a<b, </parameters> & [c]", "x a<b"]),
    ({"type": "string", "pattern": r"^\w{2,3}$"}, ["Zür", "a", "abcd", "a-b"]),
    ({"type": "string", "minLength": 1}, ["", "a", "\n", "<", '"']),
    ({"type": "string", "minLength": 500}, ["a" * 499, "a" * 500, "é\n<" * 170]),
    ({"type": "string", "maxLength": 6}, ['"\\\n\t"\\', "<p>&<b", "]]<</p", "abcdefg", "abcdef\n"]),
    ({"type": "string", "format": "email"}, ["o'neil+x@a-b.example", "zoë@köln.example", "nobody"]),
    ({"type": "string", "format": "date"}, ["2024-02-29", "2024-04-31", "soon"]),
    ({"type": "string", "format": "uuid"}, ["123e4567-e89b-12d3-a456-426614174000", "123"]),
    ({"enum": ["a b", "it's", 'q"\\', "<&>", 2, None, [1]]}, ["a b", "it's", 'q"\\', "<&>", "a", 2, 3, None, [1], [2]]),
    ({"type": "integer", "enum": [1, "a"]}, [1, "a"]),
    ({"const": {"a": [True]}}, [{"a": [True]}, {"a": [False]}, {"a": [True], "b": 1}]),
    ({"type": ["integer", "null"]}, [1, None, "a", True]),
    ({"oneOf": [BOOLEAN, record(["a"], a=INTEGER)]}, [True, {"a": 1}, {"a": "x"}, 1]),
    ({"allOf": [{"type": "integer", "minimum": 1}, {"maximum": 9}]}, NUMBERS),
    ({"allOf": [record(["a"], a=INTEGER), record(["b"], b=INTEGER)]}, [{"a": 1}, {"b": 1, "a": 2}]),
    ({**record(a=INTEGER, b=INTEGER), "anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, [{}, {"a": 1}, {"b": 1}]),
    ({"type": "array", "items": INTEGER, "minItems": 1, "maxItems": 3}, LISTS),
    ({"type": "array", "items": INTEGER, "maxItems": 0}, LISTS),
    ({"type": "array", "prefixItems": [INTEGER, {"const": "a"}], "items": False}, LISTS),
    ({"type": "array", "prefixItems": [INTEGER], "items": INTEGER, "minItems": 3}, LISTS),
    (
        {"type": "object", "additionalProperties": INTEGER, "maxProperties": 1},
        [{}, {"é": 1}, {"a": "x"}, {"a": 1, "b": 2}],
    ),
    (
        {**record(["id"], id=INTEGER), "additionalProperties": BOOLEAN},
        [{"id": 1}, {"i": True, "id": 1, "ids": False}, {"id": True}, {"x": True}, {"id": 1, "x": 1}],
    ),
    (
        {"type": "object", "patternProperties": {"^x-[a-z]+$": INTEGER}, "additionalProperties": False},
        [{"x-a": 1}, {"x-a": "b"}, {"y": 1}],
    ),
    ({"type": "object", "propertyNames": {"enum": ["a", "b"]}}, [{"a": 1, "b": 2}, {"c": 1}]),
    ({**record(a=INTEGER, b=INTEGER), "minProperties": 1, "maxProperties": 1}, [{}, {"b": 1}, {"a": 1, "b": 1}]),
    (
        {**record(a=INTEGER), "additionalProperties": BOOLEAN},
        [{"a b": True, "b a": False, "größe": True, "50%?": True}, {"a b": 1}, {"a": True}],
    ),
    ({"type": "object", "propertyNames": STRING, "additionalProperties": INTEGER}, [{"a b": 1}, {"a": "b"}]),
    ({**record(a=INTEGER), "if": {"required": ["a"]}, "then": record(["b"], b=INTEGER)}, [{"a": 1, "b": 2}]),
    ({**record(a=INTEGER), "minProperties": 2}, [{"a": 1, "b": 2}, {}]),
    (record(a=INTEGER, never=False), [{"a": 1}, {"never": 1}]),
    ({"anyOf": [STRING, {"type": "array", "items": INTEGER}]}, ["a", [1], ["a"], "[draft] a", " a", ""]),
    ({"anyOf": [STRING, {"const": 1}, record(["a"], a=INTEGER), {"const": [1]}]}, [2, [2], {"b": 1}, "{x}", "2nd", 1]),
    ({"anyOf": [STRING, {"type": "integer", "minimum": 100}]}, [5, 100, "5 apples", "2024-01-01", "1.2.3", "-x"]),
]


def accepted(format, schema, samples):
    tag, format = Tag(format, [tool("f", schema)], tool_choice="required"), unbraid.get_format(format)
    return [sample for sample in samples if tag.accepts(format.render(message(("f", sample))))]


@pytest.mark.parametrize("format", SYNTAXES)
@pytest.mark.parametrize(("schema", "values"), CASES, ids=[json.dumps(schema) for schema, _ in CASES])
def test_accepts_just_the_valid_values(format, schema, values):
    schema, samples = record(["v"], v=schema), [{"v": value} for value in values]
    validator = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker())
    assert accepted(format, schema, samples) == list(filter(validator.is_valid, samples))


@pytest.mark.parametrize("format", SYNTAXES)
def test_arguments_come_in_any_order(format):
    schema = record(["b", "d"], **dict.fromkeys("abcd", INTEGER))
    samples = [dict.fromkeys(keys, 1) for length in range(5) for keys in itertools.permutations("abcd", length)]
    assert accepted(format, schema, samples) == [sample for sample in samples if {"b", "d"} <= set(sample)]


def test_an_argument_is_not_written_twice():
    tag = Tag("pythonic", [tool("f", record(a=INTEGER, b=INTEGER))], tool_choice="required")
    assert tag.accepts("[f(b=1, a=2)]")
    assert not tag.accepts("[f(a=1, b=1, a=2)]")


@pytest.mark.parametrize("format", SYNTAXES)
def test_many_required_arguments_come_as_declared_or_sorted(format):
    names = "zyXwvutsrq"
    schema = record(names, **dict.fromkeys(names + "o", INTEGER))
    whole = [names, "o" + names, sorted(names + "o"), sorted(names, key=str.lower)]
    samples = [dict.fromkeys(keys, 1) for keys in (*whole, names[1:] + "o", names[:-1])]
    assert accepted(format, schema, samples) == samples[: len(whole)]


@pytest.mark.parametrize("format", ["hermes", "gemma4"])
def test_any_key_where_keys_can_be_quoted(format):
    schema = {**record(a=INTEGER), "additionalProperties": BOOLEAN}
    valid = [{key: True} for key in ("a b", " a", "a ", "", 'a"', "{a: b}", "a\n", "<a>")]
    assert accepted(format, schema, [*valid, {"a": True}]) == valid


def test_a_named_member_cannot_be_disguised():
    tag = Tag("hermes", [tool("f", {**record(a=INTEGER), "additionalProperties": BOOLEAN})])
    assert not tag.accepts('<tool_call>{"name": "f", "arguments": {"\\u0061": true}}</tool_call>')


@pytest.mark.parametrize("format", SYNTAXES)
@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (doubled_references(100), {"v": "x"}, {}),
        (required_pairs(11), {f"{'ab'[number % 2]}{number}": "x" for number in range(11)}, {"a10": "x"}),
        (recursive_union(60), {"root": {"left": {"kind": "kind_7"}, "kind": "kind_59"}}, {"root": {"kind": "kind_60"}}),
        (open_object(100), {"log_zone": "x", "log_zones": "x", "log": "x"}, None),
    ],
    ids=["references", "pairs", "union", "open"],
)
def test_hard_schemas(format, schema, valid, invalid):
    assert accepted(format, schema, [valid] if invalid is None else [valid, invalid]) == [valid]


@pytest.mark.parametrize("format", list(filter(has_bare_calls, FORMATS)), ids=lambda format: format.name)
def test_many_tools_whose_calls_have_no_marker(format):
    """Each name has to be kept out of the text, and many are in another way than few."""
    tag = Tag(format, [*TOOLS, *(tool(f"{number}_more_of_the_same_kind", record()) for number in range(30))])
    answer = 'See [[book_no]], [booking(1)], [<b>] or {"name": "book_", "name":"", "name": 7, "a": "<"}. '
    assert tag.accepts(format.render(message(SHORT, content=answer)))
    for before in ("", "[boo\n", '"name": "book_"\n', '"name": "bo"\n'):
        assert not tag.accepts(format.render(message(("book", {"title": "x"}), content=before)))


def test_a_union_of_objects_allows_just_what_one_of_them_does():
    many = dict.fromkeys("defgh", INTEGER)
    kinds = [
        record(["a"], a=INTEGER, b=INTEGER),
        record(["b", "c"], a=STRING, b=INTEGER, c=INTEGER),
        record(["d"], a=INTEGER, c=STRING, **many),
        {**record(b=STRING, c=INTEGER), "minProperties": 2},
        {**record(["h"], h=STRING), "additionalProperties": INTEGER},
    ]
    schema = record(["v"], v={"anyOf": [{"additionalProperties": False, **kind} for kind in kinds]})
    orders = [keys for length in range(4) for keys in itertools.permutations("abcdh", length)]
    samples = [{"v": dict(zip(keys, values, strict=False))} for keys in orders for values in ([1, 1, 1], ["x", 1, 1])]
    assert accepted("hermes", schema, samples) == list(
        filter(jsonschema.Draft202012Validator(schema).is_valid, samples)
    )


def test_older_dialects_of_json_schema():
    schema = {
        **record(
            a={"type": "integer", "minimum": 1, "exclusiveMinimum": True, "nullable": True, "maximum": None},
            b={"items": [{"$ref": "#/definitions/a~1b"}], "additionalItems": False},
        ),
        "definitions": {"a/b": BOOLEAN},
    }
    valid = [{"a": 2}, {"a": None}, {"b": [True]}]
    assert accepted("hermes", schema, [*valid, {"a": 1}, {"b": [1]}, {"b": [True, True]}]) == valid


@pytest.mark.parametrize(
    ("format", "limits"),
    [
        *((format, {}) for format in unbraid.list_formats()),
        *itertools.product(SYNTAXES, [{"maxLength": 1000}, {"pattern": "^[^#]*$"}]),
    ],
    ids=str,
)
def test_a_string_that_the_tag_accepts_is_read_back_exactly(format, limits):
    """Strings may mention tags, but cannot hold what the parser would take for their end."""
    format, schema = unbraid.get_format(format), record(["s"], s={**STRING, **limits})
    call = format.render(message(("f", {"s": "@"})))
    before, after = call.split("@")
    harmless = ["", " a ", "a < b", "a\n\nb\n", "<tool_call>"[:-1], "Use <tool_call> and </tool_call> or </function>"]
    pieces = [text[start:] for text in (before, after) for start in range(len(text)) if text[start] in "<[]\n"]
    samples = [{"s": text} for text in (*harmless, *pieces, *(f"a{piece}{call}" for piece in pieces))]
    allowed = accepted(format, schema, samples)
    assert allowed[: len(harmless)] == samples[: len(harmless)]
    for sample in allowed:
        parsed = unbraid.parse(format.render(message(("f", sample))), format, tools=[tool("f", schema)])
        # Where a format has no escapes, a sample can also be the text of two valid calls.
        if len(parsed.tool_calls) == 1 and not parsed.content:
            assert json.loads(parsed.tool_calls[0].arguments) == sample
        assert parsed.tool_calls and not [problem for problem in parsed.problems if problem.kind != "repaired"]


TAGGED = [
    format
    for format in FORMATS
    if isinstance(syntax := getattr(format.calls[0], "arguments", None), Tagged) and not syntax.xml_escapes
]


@pytest.mark.parametrize("format", ["qwen3_coder", "minimax_m2", "seed_oss"])
def test_a_required_call_may_write_xml_whose_elements_balance(format):
    text = '<parameters>\n<parameter name="a" kind="in">1</parameter>\n<parameter>b</parameter>\n</parameters>'
    output = unbraid.get_format(format).render(message(("note", {"text": text})))
    assert Tag(format, TOOLS, tool_choice="required").accepts(output)


@pytest.mark.parametrize("format", TAGGED, ids=lambda format: format.name)
def test_a_raw_value_may_hold_whole_calls_but_no_opener_alone(format):
    tools = [tool("f", record(["s"], s=STRING))]
    tag = Tag(format, tools, tool_choice="required")
    example = format.render(message(("g", {"s": "HERE", "n": 1})))
    if format.messages:
        example = example.rpartition(written(format.messages.body))[2]
    for text, is_allowed in [(f"Like so:\n{example}\nor {example}", True), (example.partition("HERE")[0], False)]:
        output = format.render(message(("f", {"s": text})))
        assert tag.accepts(output) == is_allowed, output
        if is_allowed:
            (call,) = unbraid.parse(output, format, tools=tools).tool_calls
            assert json.loads(call.arguments) == {"s": text}
