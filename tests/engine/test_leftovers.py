"""A repair explains everything that the model wrote, or is no repair."""

import json
import re

import pytest

import unbraid
from tests.engine.test_raw_values import RAW, TAGGED, required, syntax_of
from tests.support import ALL_FORMATS, calls_of, codes_of, kinds_of, read, render, tool
from unbraid.declaration import written

TOOLS = [
    required(tool("drop", table="string", where="string"), "table"),
    required(tool("edit", old="string", new="string", all="boolean"), "old", "new"),
    required(tool("write", path="string", content="string"), "path", "content"),
]
DROP = "drop", {"table": "users"}
ESCAPED = [name for name in ALL_FORMATS if name not in RAW]
JSON = [name for name in ESCAPED if '"table"' in render(name, DROP)]


def each(formats):
    return pytest.mark.parametrize("format", formats)


def assert_no_call(text, format, tools=TOOLS):
    message = read(text, format, tools=tools)
    assert message.tool_calls == [] and "malformed" in kinds_of(message), message


@each(JSON)
@pytest.mark.parametrize("tools", [TOOLS, None], ids=["offered", "unknown"])
@pytest.mark.parametrize("rest", [', "where": "id = 7"}', ',\n  "where": "id = 7"\n}', '{"where": "id = 7"}'])
def test_an_argument_after_an_early_brace_is_not_left_out(format, tools, rest):
    assert_no_call(render(format, DROP).replace('"users"}', '"users"}' + rest), format, tools)


@each(ESCAPED)
@pytest.mark.parametrize("rest", [', where="id = 7"', " where: id = 7", '\n{"where": "id = 7"}'])
def test_a_declared_key_after_the_call_is_not_left_out(format, rest):
    text = render(format, DROP)
    end = re.search(r"""users['"][})]+""", text).end()
    assert calls_of(read(text[:end] + rest + text[end:], format, tools=TOOLS)) == []


@each(["llama3_json", "mistral", "pythonic"])
def test_a_declared_key_may_begin_the_next_sentence_or_call(format):
    assert calls_of(read(render(format, DROP) + "\nwhere next?", format, tools=TOOLS)) == [DROP]
    tools = [tool("drop", table="string", name="string", drop="string")]
    assert calls_of(read(render(format, DROP, DROP), format, tools=tools)) == [DROP, DROP]


@pytest.mark.parametrize("rest", [".dry_run()", "[0]", " + 1"])
def test_an_expression_that_begins_with_a_call_is_text(rest):
    text = f'[drop(table="users"){rest}]'
    assert read(text, "pythonic", tools=TOOLS).content == text


@each([name for name in TAGGED if unbraid.get_format(name).section and unbraid.get_format(name).calls[0].close])
def test_an_argument_after_an_early_closer_is_not_left_out(format):
    text = render(format, ("drop", {"table": "users", "where": "id = 7"}))
    at = text.rindex(written(syntax_of(format).key_open).strip())
    closer = written(unbraid.get_format(format).calls[0].close).replace("{suffix}", "")
    assert_no_call(text[:at] + closer + text[at:], format)


@pytest.mark.parametrize(
    ("format", "between"),
    [
        ("qwen3_coder", "\n<param=where>\n"),
        ("qwen3_coder", "\n</param>\n<param=where>\n"),
        ("minimax_m2", '</paramter>\n<paramter name="where">'),
        ("glm47", "<key>where</key><arg_value>"),
        ("glm47", "</arg_val><arg_ky>where</arg_key><arg_value>"),
    ],
)
def test_an_argument_whose_tags_are_misspelled_does_not_join_the_one_before(format, between):
    assert_no_call(render(format, ("drop", {"table": f"users{between}id = 7"})), format)


@pytest.mark.parametrize(
    ("format", "old", "new"),
    [
        ("qwen3_coder", "</parameter>", "</>"),
        ("glm47", "users</arg_value>", "users/arg_value>"),
        ("glm47", "7</arg_value>", "7/arg_value>"),
        ("kimi_k3", "users<|close|>argument<|sep|>", "users<|close|><|sep|>"),
        ("minimax_m3", "users]<]minimax[>[", "users]<]minimax[>"),
        ("gemma4", 'users<|"|>', 'users<|">'),
        ("gemma4", "where:", "where"),
        ("lfm2", "where=", "where"),
    ],
)
def test_a_repair_leaves_no_markup_and_no_key_in_a_value(format, old, new):
    text = render(format, ("drop", {"table": "users", "where": "7"}))
    assert old in text
    assert_no_call(text.replace(old, new, 1), format)


def test_xml_that_names_a_key_is_a_value():
    call = "drop", {"table": '<param name="where">x</param>'}
    assert calls_of(read(render("qwen3_coder", call), "qwen3_coder", tools=TOOLS)) == [call]


def test_a_value_that_is_closed_by_the_name_of_its_key():
    text = render("qwen3_coder", DROP).replace("</parameter>", "</table>")
    assert calls_of(read(text, "qwen3_coder", tools=TOOLS)) == [DROP]


@each(JSON)
@pytest.mark.parametrize("rest", ['; go()"', '"', ' and "b"', '; x = {"'])
def test_an_unescaped_quote_before_the_braces_does_not_cut_a_value(format, rest):
    text = render(format, ("drop", {"table": "a@"}))
    braces = re.search(r'@"(}+)', text)[1]
    assert_no_call(text.replace("@", f'"{braces}{rest[:-1]}'), format)


@each([name for name in ESCAPED if name not in JSON])
def test_an_unescaped_quote_before_the_parenthesis_does_not_cut_a_value(format):
    text = render(format, ("drop", {"table": "a@"}))
    quote = text[text.index("@") + 1]
    message = read(text.replace("@", f"{quote})]; go("), format, tools=TOOLS)
    assert calls_of(message) in ([], [("drop", {"table": f"a{quote})]; go("})])


@each(ESCAPED)
@pytest.mark.parametrize(
    "value",
    [
        *(r"C:\Users\tom\new.txt", r"src\lib\test.py", r"src\test\c.py", r"D:\new (1)\-"),
        *(r"\gamma + \theta", r"\(x \times y\)", r"\bword\b\s"),
    ],
)
def test_backslashes_that_were_not_escaped_are_not_half_decoded(format, value):
    assert_no_call(render(format, ("drop", {"table": "@"})).replace("@", value), format)


@each(ESCAPED)
@pytest.mark.parametrize(("value", "meant"), [(r"\d+\nfoo\s", "\\d+\nfoo\\s"), (r"C:\Users\me", r"C:\Users\me")])
def test_an_invalid_escape_with_one_reading_is_kept(format, value, meant):
    text = render(format, ("drop", {"table": "@"})).replace("@", value)
    assert calls_of(read(text, format, tools=TOOLS)) == [("drop", {"table": meant})]


def parts_of_an_example(format):
    before, after = render(format, ("drop", {"table": "@"})).split("@")
    opener = before[before.index(written(syntax_of(format).key_open).strip()) :].strip()
    return opener, before, after


@each(TAGGED)
def test_old_and_new_text_that_each_hold_an_opener(format):
    opener, before, _ = parts_of_an_example(format)
    for part in (opener, before + "x"):
        call = "edit", {"old": f"a {part}", "new": f"b {part}"}
        assert calls_of(read(render(format, call), format, tools=TOOLS)) == [call]


@each([name for name in RAW if getattr(unbraid.get_format(name).calls[0], "close", "")])
def test_a_value_that_holds_the_end_of_an_example_does_not_end_the_call(format):
    end = render(format, ("drop", {"table": "@"})).split("@")[1]
    for call in (("edit", {"old": f"x{end}", "new": "y"}), ("write", {"path": "a", "content": f"'x{end}'\nprint()"})):
        assert calls_of(read(render(format, call), format, tools=TOOLS)) in ([call], [])


@each(RAW)
@pytest.mark.parametrize("after", ["", "\nA turn ends with "])
def test_a_file_that_a_stop_token_cuts_short_gives_no_call(format, after):
    begun = render(format, ("write", {"path": "a", "content": "@"})).split("@")[0]
    stop = "".join(unbraid.get_format(format).stop[:1]).replace("{suffix}", "")
    assert_no_call(f"{begun}Calls look so:\n{render(format, DROP)}{after}{stop}", format)


@each([name for name in TAGGED if re.fullmatch(r"</[^<>]+>", written(syntax_of(name).value_close).strip())])
@pytest.mark.parametrize("opener", ["<{}>", '<{} key="a">', '<{}\n  kind="in">', "<{}=a>"])
@pytest.mark.parametrize("after", ["", "\n"])
def test_an_element_of_xml_balances_its_closer_however_it_is_opened(format, opener, after):
    element = written(syntax_of(format).value_close).strip()[2:-1]
    xml = f"{opener.format(element)}\n1\n</{element}>{after}"
    call = "edit", {"old": "a " + xml, "new": "b " + xml}
    message = read(render(format, call), format, tools=TOOLS)
    assert (calls_of(message), message.problems) == ([call], [])


def test_a_placeholder_that_is_named_like_the_element_is_no_slip():
    call = "write", {"path": "a", "content": "usage: cut <parameter>"}
    message = read(render("qwen3_coder", call, DROP) + "\nDone.", "qwen3_coder", tools=TOOLS)
    assert (calls_of(message), message.content, message.problems) == ([call, DROP], "Done.", [])


@each(TAGGED)
@pytest.mark.parametrize("tag", ['<arg name="where">', "<where>", ""])
def test_an_argument_whose_tag_is_not_understood_does_not_join_the_one_before(format, tag):
    call = "drop", {"table": "users", "where": "id = 7"}
    text = render(format, call)
    start = text.rindex(written(syntax_of(format).key_open).strip())
    end = text.index("id = 7")
    assert calls_of(read(text[:start] + tag + text[end:], format, tools=TOOLS)) in ([call], [])


@each(TAGGED)
def test_an_argument_with_two_values_is_no_call(format):
    assert_no_call(render(format, ("drop", {"table": "a", "tableQ": "b"})).replace("Q", ""), format)


@each(TAGGED)
def test_a_value_that_lacks_its_closer_never_runs_on_into_the_next_call(format):
    whole = render(format, ("drop", {"table": "users", "where": "id = 7"}))
    closer = written(syntax_of(format).value_close).strip()
    message = read(whole.replace(closer, "", 1) + "\nAnd then:\n" + whole, format, tools=TOOLS)
    assert all(arguments["table"].strip() == "users" for _, arguments in calls_of(message))


@pytest.mark.parametrize("code", ['Q = "@"', "@a@ and @", "x}<tool_call|>@", "<|tool_call>call:f{a:@"])
def test_gemmas_strings_may_hold_its_markup_where_one_reading_fits(code):
    call = "edit", {"old": code.replace("@", '<|"|>') + "\n", "new": "y", "all": True}
    message = read(render("gemma4", call, DROP), "gemma4", tools=TOOLS)
    assert (calls_of(message), codes_of(message)) == ([call, DROP], ["unbalanced_value"])


STRINGS = {"type": "array", "items": {"type": "string"}}


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": ["string", "number"]}, "12e3456", "12e3456"),
        ({}, "12e3456", "12e3456"),
        ({"type": ["string", "number"]}, "12e3", 12e3),
        ({"anyOf": [{"type": "string"}, {"type": "integer", "maximum": 9}]}, "10", "10"),
        ({"anyOf": [{"type": "string"}, STRINGS]}, "(1, 2)", "(1, 2)"),
        ({"anyOf": [{"type": "string"}, STRINGS]}, '["a"]', ["a"]),
        ({"format": "date"}, "2024", "2024"),
        ({"maxLength": 5}, "true", "true"),
    ],
)
def test_a_tagged_value_has_another_type_than_string_only_if_it_then_fits(schema, text, value):
    message = read(render("glm47", ("f", {"v": text})), "glm47", tools=[tool("f", v=schema)])
    assert (json.loads(message.tool_calls[0].arguments), message.problems) == ({"v": value}, [])
