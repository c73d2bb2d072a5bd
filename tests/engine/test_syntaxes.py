"""What is particular to one syntax or one family's dialects."""

import ast
import json

import pytest

import unbraid
from tests.support import calls_of, codes_of, kinds_of, read, render, tool

TOOLS = [tool("f", s="string", n="integer", rows="array", o="object"), tool("g")]
F, G = ("f", {"s": "x"}), ("g", {})
DSML = "｜DSML｜"
M = "]<]minimax[>["


@pytest.mark.parametrize(
    "literal",
    [
        r"'\x41\101\0\u00e9\U0001F30A\N{DEGREE SIGN}\a\v\'\"\\'",
        "'a\\\nb'",
        '"""a "b" ""c\n"""',
        "''''a'''",
        r"r'\d\'\\'",
        "u''",
        "[1_000, 0x1F, 0b11, .5, 5., +3, -1e-5, 1_0.0_1]",
        "[(), (1), (1,), ((1, 2), ('a')), [1,], {'k': (None),}]",
        "{1: True, 'a': False, None: None}",
    ],
)
def test_python_literals_mean_what_they_mean_to_python(literal):
    message = read(f"[f(v={literal},)]", "pythonic")
    assert (calls_of(message), message.problems) == (
        [("f", {"v": json.loads(json.dumps(ast.literal_eval(literal)))})],
        [],
    )


@pytest.mark.parametrize(
    ("literal", "arguments"),
    [(r"'\d \N{NO SUCH} \x4'", r'"\\d \\N{NO SUCH} \\x4"'), (r'"\ud83c\udf0a"', '"🌊"'), ("07", "7"), ("1.10", "1.10")],
)
def test_python_values_that_python_would_refuse_or_round(literal, arguments):
    assert read(f"[f(from={literal})]", "pythonic").tool_calls[0].arguments == f'{{"from": {arguments}}}'


@pytest.mark.parametrize(
    "call", ["f('x')", "f(s=x)", "f(s=open('a'))", "f(n=1+2)", "f(s={1, 2})", "f(s='a' n=1)", "f(**k)"]
)
@pytest.mark.parametrize("format", ["pythonic", "lfm2"])
def test_anything_but_literal_keywords_is_a_broken_python_call(format, call):
    broken = render(format, G).replace("g()", call)
    message = read(broken + render(format, F), format, tools=TOOLS)
    assert (message.content, calls_of(message), kinds_of(message)) == (broken, [F], ["malformed"])


@pytest.mark.parametrize("value", ["it's", "print('hi')", "x = [f('a')]\ny", "a', 'b"])
def test_lfm2_leaves_quotes_unescaped(value):
    message = read(f"<|tool_call_start|>[f(s='{value}', n=1), g()]<|tool_call_end|>", "lfm2")
    assert (calls_of(message), codes_of(message)[0]) == ([("f", {"s": value, "n": 1}), G], "unescaped_quotes")


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("mistral", '[TOOL_CALLS]f{"s": "x"}'),
        ("mistral", '[TOOL_CALLS] [ {"name": "f", "arguments": {"s": "x"}, "id": "abc"} ]'),
        ("glm47", r"<tool_call>f\n<arg_key>s</arg_key>\n<arg_value>x</arg_value>\n</tool_call>"),
        ("hy_v3", render("hy_v3", F).replace(">", ":opensource>")),
        ("hunyuan", render("hy_v4", F).replace(">", ":6124c78e>")),
        ("qwen4", render("qwen4", F).replace("\n", "\r\n")),
        ("minimax_m2", render("minimax_m2", F).replace('"f"', "f").replace('"s"', "'s'")),
        ("deepseek_v4", render("deepseek_v4", F).replace(' string="true"', "").replace("tool_calls", "toolcalls")),
        (
            "deepseek_v32",
            f'<{DSML}function_calls><{DSML}invoke name="f">{{"s": "x"}}</{DSML}invoke></{DSML}function_calls>',
        ),
        ("deepseek_v3", render("deepseek_v3", F).replace("```json\n", "").replace("\n```", "")),
        ("dots", '<dots_function_call>{"name": "f", "arguments": {"s": "x"}}</dots_function_call>'),
        ("xing4_0", '<tool_call>f{"s": "x"}</tool_call>'),
        ("xing4_0", render("hermes", F)),
        ("longcat", render("glm47", F).replace("<", "<longcat_").replace("<longcat_/", "</longcat_")),
        ("k2_horizon", render("k2_horizon", F).replace("key>\n", "key>\n<ifm|arg_type>string</ifm|arg_type>\n")),
        ("lfm2", '<|tool_call_start|>[{"name": "f", "arguments": {"s": "x"}}]<|tool_call_end|>'),
        ("minicpm5", '<functionname="f"><paramĠname="s">&#120;</param></function>'),
        ("gemma4", '<|tool_call>:f{ <|"|>s<|"|> : <|"|>x<|"|> }<tool_call|>'),
        ("gigachat3", '<|message_sep|>\nfunction call<|role_sep|>\n{"name": "f", "arguments": {"s": "x"}}'),
        ("granite", '<tool_call> [{"name": "f", "arguments": {"s": "x"}}]'),
        ("xlam", '[TOOL_CALLS][{"name": "f", "arguments": {"s": "x"}}]'),
        ("inkling", '<|message_model|><|content_invoke_tool_json|>{"name":"f","args":{"s":"x"}}<|end_message|>'),
    ],
)
def test_one_name_reads_every_dialect(format, text):
    message = read(text, format, tools=TOOLS)
    assert (message.content, calls_of(message), message.problems) == ("", [F], [])


@pytest.mark.parametrize(
    ("format", "missing"),
    [
        ("qwen3_coder", "<tool_call>\n"),
        ("qwen3_coder", "</parameter>\n"),
        ("qwen3_coder", "</function>\n"),
        ("qwen3_coder", "</tool_call>"),
        ("qwen3_coder", "</parameter>\n</function>\n"),
        ("qwen3_coder", "</function>\n</tool_call>"),
        ("glm47", "</arg_value>"),
        ("glm47", "</tool_call>"),
        ("gemma4", "<tool_call|>"),
        ("kimi_k2", "<|tool_call_end|>"),
        ("kimi_k2", "<|tool_calls_section_end|>"),
        ("minimax_m3", f"{M}</s>"),
        ("minimax_m3", f"{M}</invoke>"),
        ("lfm2", "]"),
    ],
)
def test_a_missing_tag_that_the_next_markup_settles(format, missing):
    text = render(format, F, F).replace(missing, "") + unbraid.get_format(format).stop[0]
    message = read(text, format, tools=TOOLS)
    assert (message.content, calls_of(message), set(kinds_of(message))) == ("", [F, F], {"repaired"})


@pytest.mark.parametrize(
    ("format", "value"),
    [
        ("qwen3_coder", "a\n</parameter>\nb <parameter= </function>\n<tool_call>\n{}\n</tool_call>\n<tool_call>\n{}"),
        ("qwen3_coder", "ends in </parameter>"),
        ("qwen3_coder", "\r\nwindows\r"),
        ("qwen4", "a</parameter>\n</function> b\n<function=z>\nc"),
        ("minimax_m2", 'a\n<parameter name="n">\n</parameter>'),
        ("glm47", "</tool_call>"),
        ("minimax_m3", f"<s>a</s> {M}</other> {M}</s> b"),
        ("minicpm5", "a ]]> <![CDATA[ &amp; </param></function>"),
        ("kimi_k3", "&amp; &quot;"),
    ],
)
def test_tags_in_a_raw_value_are_data_unless_markup_follows(format, value):
    message = read(render(format, ("f", {"s": value})), format, tools=TOOLS)
    assert (calls_of(message), message.problems) == ([("f", {"s": value})], [])


def test_beam_skips_a_closer_before_the_next_parameter():
    call = ("f", {"s": "x", "n": 1})
    message = read(render("beam", call).replace("\n</rfl:parameter>", "", 1), "beam", tools=TOOLS)
    assert (calls_of(message), kinds_of(message)) == ([call], ["repaired"])


def test_entities_outside_cdata_are_decoded():
    text = '<function name="f"><param name="s">a &lt;&amp;&#x41; &b; &</param></function>'
    assert calls_of(read(text, "minicpm5", tools=TOOLS)) == [("f", {"s": "a <&A &b; &"})]


def test_a_type_flag_decides_where_the_schema_does_not():
    call = ("f", {"t": 7, "m": "7", "n": "seven", "s": None, 'a&"b': None})
    assert calls_of(read(render("kimi_k3", call), "kimi_k3", tools=TOOLS)) == [call]


def test_nested_tags_without_a_schema_and_with_keys_named_like_its_own_tags():
    call = ("f", {"invoke": {"tool_call": [1, {"a": "x y"}, [True]]}, "tool_call": "z", "o": {"invoke": "y"}})
    assert calls_of(read(render("minimax_m3", call), "minimax_m3")) == [call]


def test_an_offered_name_may_hold_spaces():
    call = ("read file", {})
    assert calls_of(read(render("qwen3_coder", call), "qwen3_coder", tools=[tool("read file")])) == [call]


def test_stray_text_between_the_calls_of_a_section_goes_only_in_a_problem():
    text = render("kimi_k2", F, G).replace("<|tool_call_end|>", "<|tool_call_end|> next ")
    message = read(text, "kimi_k2")
    assert (message.content, calls_of(message)) == ("", [F, G])
    assert [(problem.kind, problem.text) for problem in message.problems] == [("repaired", "next ")] * 2


def test_a_closer_repeated_in_a_section_goes_only_in_a_problem():
    message = read(render("kimi_k2", F, G).replace("<|tool_call_end|>", "<|tool_call_end|>" * 2), "kimi_k2")
    assert (message.content, calls_of(message)) == ("", [F, G])
    assert [problem.text for problem in message.problems] == ["<|tool_call_end|>"] * 2


def test_a_broken_call_in_a_section_leaves_the_others():
    message = read(render("kimi_k2", G, F, G).replace('"x"', "x"), "kimi_k2")
    assert message.content == '<|tool_call_begin|>functions.f:1<|tool_call_argument_begin|>{"s": x}<|tool_call_end|>'
    assert (calls_of(message), kinds_of(message)) == ([G, G], ["malformed"])


@pytest.mark.parametrize("fault", ['x, "t": "<|tool_call_end|> more"', '"x"}' + " words" * 300], ids=len)
def test_calls_after_a_long_or_misleading_fault_in_a_section_are_kept(fault):
    message = read(render("kimi_k2", F, G).replace('"x"', fault), "kimi_k2")
    assert calls_of(message)[-1] == G and "malformed" in kinds_of(message)


@pytest.mark.parametrize("format", ["kimi_k2", "qwen3_coder", "minimax_m2", "glm47", "mistral", "gemma4"])
@pytest.mark.parametrize("length", [1, 300])
def test_a_marker_mentioned_in_prose_loses_neither_the_prose_nor_a_later_call(format, length):
    opener = render(format, F).replace("]", ">").split(">")[0] + ("]" if format == "mistral" else ">")
    prose = f"The tag {opener}" + " opens a call," * length + " see:"
    message = read(prose + render(format, F), format, tools=TOOLS)
    assert (message.content, calls_of(message)) == (prose, [F])


def test_the_models_own_ids_are_kept_where_they_are_valid():
    assert read("[TOOL_CALLS]g[CALL_ID]abc123XYZ[ARGS]{}", "mistral").tool_calls[0].id == "abc123XYZ"
    assert unbraid.parse('[TOOL_CALLS][{"name": "g", "id": "abc123XYZ"}]', "mistral").tool_calls[0].id == "abc123XYZ"
    assert len(read("[TOOL_CALLS]g[CALL_ID]x-1[ARGS]{}", "mistral").tool_calls[0].id) == 9
    call = read(render("kimi_k2", ("ns:g", {})).replace(":0", ":17"), "kimi_k2").tool_calls[0]
    assert (call.id, call.name) == ("functions.ns:g:17", "ns:g")


@pytest.mark.parametrize("format", ["kimi_k2", "cohere_command4"])
def test_a_models_own_count_is_rendered_back(format):
    text = render(format, G).replace("0", "17")
    assert unbraid.get_format(format).render(unbraid.parse(text, format)) == text


def test_functools_is_a_marker_only_before_its_bracket():
    assert read("import functools\n", "phi4_mini_json") == unbraid.Message("import functools\n")


def test_an_answers_wrapper_is_text_inside_the_answer():
    answer = "Send <response> first:\n```\n<response>ok</response>\n```"
    assert read(render("ernie45", content=answer), "ernie45") == unbraid.Message(answer)


def test_a_message_to_a_built_in_tool_goes_only_in_a_problem():
    text = "<|channel|>analysis to=python code<|message|>print(1)"
    message = read(text + "<|call|><|start|>assistant<|channel|>final<|message|>1", "openai", tools=TOOLS)
    assert (message.content, message.tool_calls) == ("1", [])
    assert [(problem.kind, problem.text) for problem in message.problems] == [("unknown_tool", text)]


@pytest.mark.parametrize("format", ["openai", "inkling"])
def test_a_header_with_no_end_before_it(format):
    thought, call = render(format, reasoning="Hm. "), render(format, F).removeprefix("f")
    assert read(thought + render(format, content="Hi"), format) == unbraid.Message("Hi", "Hm. ")
    message = read(thought + call, format, tools=TOOLS)
    assert (message.reasoning, calls_of(message)) == ("Hm. ", [F])
    assert read(thought + call + " no", format, tools=TOOLS) == unbraid.Message("", f"Hm. {call} no")
    assert read(thought + call, format, tools=TOOLS, finish_reason="length") == unbraid.Message("", f"Hm. {call}")


@pytest.mark.parametrize(
    "between",
    ["<|end|>", "<|end|>assistant<|channel|>final<|message|>", "<|end|>" + "<|channel|>final<|message|>" * 2],
)
def test_garbled_markup_between_harmonys_thought_and_its_answer(between):
    assert read("<|channel|>analysis<|message|>" * 2 + f"R{between}A", "openai") == unbraid.Message("A", "R")


def test_an_inner_tag_in_prose_is_no_call_to_an_unoffered_tool():
    message = read("Calls start with <function=foo>", "qwen3_coder", tools=TOOLS)
    assert (message.content, message.tool_calls) == ("Calls start with <function=foo>", [])


def test_an_answer_written_into_kimis_thought_is_reported():
    message = read("Hi<|close|>response<|sep|>", "kimi_k3", prompt="<|open|>think<|sep|>")
    assert (message.reasoning, kinds_of(message)) == ("Hi", ["repaired"])


def test_a_header_that_never_ends_gives_up_its_text():
    message = read('<|channel|>final {"answer": 1}', "openai")
    assert (message.content.strip(), kinds_of(message)) == ('{"answer": 1}', ["malformed"])


def test_muse_starts_a_message_without_closing_the_last_and_doubles_names():
    text = " to=self<|message|>Go to=town." + render("muse", ("f.f", {"s": "x"})).lstrip()
    message = read(text, "muse", tools=TOOLS)
    assert (message.reasoning, calls_of(message), kinds_of(message)) == ("Go to=town.", [F], ["repaired"])


@pytest.mark.parametrize("tools", [None, [tool("f")]])
@pytest.mark.parametrize("rest", [", and so on]", ", 1]"])
def test_a_bare_list_that_goes_on_as_text_is_reported(rest, tools):
    message = read(f"[f(s='a'){rest}", "pythonic", tools=tools)
    assert (calls_of(message), message.content, kinds_of(message)) == ([("f", {"s": "a"})], rest, ["repaired"])


@pytest.mark.parametrize(
    ("entity", "text"),
    [
        ("&#x10FFFF;", "\U0010ffff"),
        ("&#1114112;", "&#1114112;"),
        ("&#9999999;", "&#9999999;"),
        ("&#xFFFFFF;", "&#xFFFFFF;"),
    ],
    ids=ascii,
)
def test_an_entity_beyond_unicode_is_text(entity, text):
    message = read(f'<function name="f"><param name="s">{entity}</param></function>', "minicpm5")
    assert calls_of(message) == [("f", {"s": text})]


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("openai", "<|channel|>final urgent<|message|>Hi"),
        ("openai", "<|channel|>finally<|message|>Hi"),
        ("openai", "<|channel|>commentary to=functions.g yaml<|message|>{}"),
        ("openai", " to=functions.g<|channel|>commentary to=functions.f<|message|>{}"),
        ("muse", " to=user urgent<|message|>Hi"),
    ],
)
def test_unknown_words_in_a_header_go_in_a_problem(format, text):
    message = read(text, format, tools=TOOLS)
    assert message.content == "Hi" or calls_of(message) == [G]
    assert [(problem.kind, problem.text) for problem in message.problems] == [("repaired", text[:-2])]


def test_an_id_may_be_as_long_as_those_of_servers():
    text = render("solar_open", ("f", {"s": "x"})).replace("begin|>0", "begin|>chatcmpl-tool-" + "9f" * 16)
    assert "9f" in text and calls_of(read(text, "solar_open")) == [("f", {"s": "x"})]
