"""Wrong calls that must not be made and slips that are recovered, in every format to which each kind applies."""

import json
import os
import re

import pytest

import unbraid
from tests.support import ALL_FORMATS, calls_of, kinds_of, read, render, stream, tool
from unbraid import CallArguments, CallEnd, CallStart, Problem
from unbraid.declaration import JsonCall, NamedCall, Nested, Quoted, Tagged, written

FORMATS = {name: unbraid.get_format(name) for name in ALL_FORMATS}
TOOLS = [tool("read_file", path="string", limit="integer", code="string"), tool("wait")]
TOOLS[0]["function"]["parameters"]["required"] = ["path"]
READ = "read_file", {"path": "a.md", "limit": 20}
WAIT = "wait", {}
QUOTE = '<|"|>'


def formats(condition):
    names = [name for name, format in FORMATS.items() if condition(format, format.calls[0])]
    assert names
    return pytest.mark.parametrize("format", names)


def uses(call, *kinds):
    return isinstance(getattr(call, "arguments", None), kinds)


def is_marked_json(format, call):
    return isinstance(call, JsonCall) and call.name_key and (call.open or format.messages)


def has_closer(call):
    return isinstance(call, NamedCall) and call.close


tagged = formats(lambda _, call: uses(call, Tagged))


def markup(format, *calls):
    """The calls alone, without an answer's wrapper."""
    text = render(format, *calls)
    answer = FORMATS[format].answer
    if answer and answer.holds_calls:
        return text.removeprefix(written(answer.open)).removesuffix(written(answer.close))
    return text.removeprefix(written(answer.open) + written(answer.close)) if answer and answer.always else text


def assert_recovered(text, format, calls=(READ,)):
    message = read(text, format, tools=TOOLS)
    assert (calls_of(message), message.content, set(kinds_of(message))) == (list(calls), "", {"repaired"})


def assert_slip(format, old, new, call=READ):
    """It is recovered alone and among other calls, and not at a cut."""
    text = markup(format, call)
    assert old in text
    assert_recovered(text.replace(old, new, 1), format)
    assert read(text.replace(old, new, 1), format, tools=TOOLS, finish_reason="length").tool_calls == []
    assert_recovered(markup(format, WAIT, call, WAIT).replace(old, new, 1), format, [WAIT, READ, WAIT])


@formats(is_marked_json)
@pytest.mark.parametrize("key", ["args", "input"])
def test_arguments_under_another_key(format, key):
    quote = "'" if FORMATS[format].calls[0].literals == "python" else '"'
    own = quote + written(FORMATS[format].calls[0].arguments_key) + quote
    if key not in FORMATS[format].calls[0].arguments_key:
        assert_recovered(markup(format, READ, READ).replace(own, f'"{key}"'), format, [READ, READ])
    undeclared = markup(format, ("read_file", {"path": "a", "colour": "red"})).replace(own, '"input"')
    assert read(undeclared, format, tools=TOOLS).tool_calls == []


@formats(lambda format, call: True)
@pytest.mark.parametrize("key", ["arguments", "input"])
def test_arguments_wrapped_in_one(format, key):
    for inside in (READ[1], json.dumps(READ[1])):
        assert_recovered(markup(format, ("read_file", {key: inside})), format)
    unfit = "read_file", {key: {"colour": "red"}}
    assert calls_of(read(markup(format, unfit), format, tools=TOOLS)) == [unfit]


@formats(lambda format, call: is_marked_json(format, call) and call.close and call.separator is None)
def test_the_envelopes_last_brace_is_missing(format):
    assert_slip(format, "20}}", "20}")
    assert read(markup(format, READ).replace("20}}", "20"), format, tools=TOOLS).tool_calls == []


@formats(lambda format, call: isinstance(call, NamedCall) or is_marked_json(format, call))
def test_a_name_after_functions_or_in_quotes(format):
    if format != "kimi_k2":
        assert_recovered(markup(format, ("functions.read_file", READ[1])), format)
    if not (FORMATS[format].messages or written(FORMATS[format].calls[0].open).endswith('"')):
        assert_recovered(markup(format, ("'read_file'", READ[1])), format)
    unfit = read(markup(format, ("functions.functions.wait", {"colour": "red"})), format, tools=TOOLS)
    assert kinds_of(unfit) in (["unknown_tool"], ["malformed"])


@formats(lambda _, call: uses(call, Tagged, Nested) and has_closer(call))
def test_json_arguments_between_the_markers_of_tags(format):
    closer = written(FORMATS[format].calls[0].close)
    text = markup(format, ("read_file", {})).replace(closer, json.dumps(READ[1]) + closer)
    message = read(text, format, tools=TOOLS)
    assert (calls_of(message), message.content) == ([READ], "")


@formats(lambda format, call: uses(call, Tagged, Nested) and has_closer(call))
def test_a_json_call_between_the_markers_of_tags(format):
    wrapper = FORMATS[format].section or FORMATS[format].calls[0]
    header = FORMATS[format].messages and written(FORMATS[format].messages.call).format(name="read_file")
    body = json.dumps({"name": "read_file", "arguments": READ[1] | {"code": written(wrapper.close)}})
    message = read((header or "") + written(wrapper.open) + body + written(wrapper.close), format, tools=TOOLS)
    assert (calls_of(message), message.content) == ([("read_file", READ[1] | {"code": written(wrapper.close)})], "")


@tagged
@pytest.mark.parametrize("key", ["path", "limit"])
def test_a_keys_opener_is_missing_or_doubled(format, key):
    opener = written(FORMATS[format].calls[0].arguments.key_open)
    assert_slip(format, opener + key, key)
    assert_slip(format, opener + key, opener * 2 + key)


@tagged
@pytest.mark.parametrize("value", ["a.md", "20"])
def test_a_values_closer_is_doubled(format, value):
    closer = written(FORMATS[format].calls[0].arguments.value_close)
    assert_slip(format, value + closer, value + closer * 2)


@formats(lambda _, call: uses(call, Tagged) and written(call.arguments.value_open).startswith("</"))
def test_a_values_opener_is_missing_damaged_or_doubled(format):
    opener = re.findall("<[^<>]+>", written(FORMATS[format].calls[0].arguments.value_open))[-1]
    for slip in ("", opener[1:], opener[:-3] + ">", opener * 2):
        assert_slip(format, opener + "a.md", slip + "a.md")


@formats(lambda _, call: uses(call, Tagged, Nested) and has_closer(call))
@pytest.mark.parametrize("value", ["a.md", "20"])
def test_a_values_closer_is_missing_or_nearly_right(format, value):
    text = markup(format, READ, READ)
    closer = re.search(rf"{value}\s*((?:\]<\]minimax\[>\[|<\|close\|>argument)?<[^<>]+>\n?)", text)[1]
    assert_recovered(text.replace(closer, "", 1 if value == "a.md" else -1), format, [READ, READ])
    if closer.startswith("</"):
        assert_recovered(text.replace(closer, closer.replace(">", "")), format, [READ, READ])


@formats(lambda _, call: uses(call, Tagged, Nested) and has_closer(call))
def test_stray_text_before_a_closer(format):
    closer = written(FORMATS[format].calls[0].close).strip()
    assert_recovered(markup(format, READ).replace(closer, " ok " + closer), format)


# Where the closer is a fence, the second opener's fence ends the first call, which is then only broken.
@formats(lambda format, call: not format.messages and getattr(call, "open", "") and call.close not in ("", "```"))
def test_an_opener_is_doubled(format):
    opener = written((FORMATS[format].section or FORMATS[format].calls[0]).open)
    assert_recovered(opener + markup(format, READ), format)


@formats(lambda _, call: uses(call, Quoted))
@pytest.mark.parametrize(
    "arguments",
    [
        '{path:"a.md",limit:20}',
        "{'path':Qa.mdQ, limit: 20,}",
        "(path=a.md, limit=20)",
        "{path:Qa.mdQ limit:20}",
        "{path:a.mdQ,limit:20}",
        "{limit:20,path:Qa.md}",
        "{path:Qa.mdQ,limit:Q20Q}",
    ],
)
def test_other_habits_between_quote_tokens(format, arguments):
    quote = FORMATS[format].calls[0].arguments.quote
    text = markup(format, READ, READ).replace(
        "{path:Qa.mdQ,limit:20}".replace("Q", quote), arguments.replace("Q", quote), 1
    )
    assert_recovered(text, format, [READ, READ])


@pytest.mark.parametrize(
    "arguments", ["{path:Qa.md,limit:20}", "{path:two words}", "{limit:many}", "{path:a,colour:b}"]
)
def test_what_has_no_single_fitting_reading_is_no_call(arguments):
    message = read(f"<|tool_call>call:read_file{arguments.replace('Q', QUOTE)}<tool_call|>", "gemma4", tools=TOOLS)
    assert (message.tool_calls, kinds_of(message)) == ([], ["malformed"])


@formats(lambda _, call: uses(call, Tagged, Nested, Quoted))
def test_a_written_type_gives_way_to_the_schemas(format):
    text = markup(format, ("read_file", {"path": 7, "limit": "020"}))
    assert calls_of(read(text, format, tools=TOOLS)) == [("read_file", {"path": "7", "limit": 20})]


@formats(lambda _, call: isinstance(call, NamedCall))
def test_a_name_alone_and_a_false_start_are_no_calls(format):
    for name, arguments in (READ, WAIT):
        whole = markup(format, (name, arguments))
        shared = os.path.commonprefix([markup(format, (name, {"path": "a"})), markup(format, (name, {}))])  # noqa: RUF071
        begun = re.sub(r"(\]<\]minimax\[>\[)?<\|?$|\{$", "", shared)
        if FORMATS[format].calls[0].close and not FORMATS[format].messages:
            assert calls_of(read(begun + whole, format, tools=TOOLS)) == [(name, arguments)]
        if arguments:
            assert read(begun, format, tools=TOOLS).tool_calls == []


@formats(lambda format, _: format.section and format.section.optional and not format.messages)
def test_a_call_without_its_wrapper(format):
    section = FORMATS[format].section
    inner = markup(format, READ).removeprefix(written(section.open)).removesuffix(written(section.close))
    for prose in (f"Never send {inner} without asking.", f"Never send {inner}"):
        assert read(prose, format, tools=TOOLS) == unbraid.Message(prose)
    assert calls_of(read(f"Checking.\n{inner}", format, tools=TOOLS)) == [READ]
    assert calls_of(read(f"Checking. {inner}{written(section.close)} Done.", format, tools=TOOLS)) == [READ]
    unclosed = inner.removesuffix(written(FORMATS[format].calls[0].close))
    if uses(FORMATS[format].calls[0], Tagged, Nested):
        assert read(unclosed, format, tools=TOOLS).tool_calls == []


@formats(lambda format, call: getattr(call, "close", "") and getattr(call, "open", "") and not format.messages)
def test_markers_around_an_unoffered_word_in_a_sentence(format):
    prose = f"Calls look like {markup(format, ('this', {}))} in the output."
    assert read(prose, format, tools=TOOLS) == unbraid.Message(prose)


@formats(lambda format, _: format.reasoning and not format.calls_in_reasoning)
def test_calls_before_the_reasoning_closer(format):
    tags = FORMATS[format].reasoning[0]
    text = f"{written(tags.open)}Hm.\n{markup(format, READ)}{written(tags.close)}"
    assert_recovered(text, format)
    assert read(text + "No.", format, tools=TOOLS).tool_calls == read(text, format, tools=TOOLS[1:]).tool_calls == []
    mention = f"Split at {written(tags.close).strip()} and go on."
    assert read(render(format, reasoning="Hm.", content=mention), format) == unbraid.Message(mention, "Hm.")


@formats(
    lambda format, call: (
        written(format.section.open if format.section else getattr(call, "open", "")).strip() == "<tool_call>"
    )
)
def test_json_with_no_marker(format):
    body = json.dumps({"name": "read_file", "arguments": READ[1]}, indent=2)
    for text in (body, f"```json\n{body}\n```", f"{body}\n</tool_call>"):
        assert_recovered(text, format)
        assert read(text, format, tools=TOOLS, finish_reason="length").tool_calls == []
    assert calls_of(read(f"Sure: {body}</tool_call>", format, tools=TOOLS)) == [READ]
    for text in (f"Send {body}", f"{body} would do.", f"So:\n```\n{body}\n```", body.replace("limit", "colour")):
        assert read(text, format, tools=TOOLS) == unbraid.Message(text)


def test_json_with_no_marker_is_an_answer_in_other_formats():
    body = json.dumps({"name": "read_file", "arguments": READ[1]})
    assert read(body, "kimi_k2", tools=TOOLS) == read(body, "hermes") == unbraid.Message(body)


@formats(lambda _, call: uses(call, Nested))
def test_repeated_elements_are_a_list(format):
    rows = {"type": "array", "items": {"type": "object", "properties": {"n": {"type": "integer"}}}}
    tools = [tool("f", ids={"type": "array", "items": {"type": "integer"}}, rows=rows)]
    text = render(format, ("f", {"ids": 1, "rows": {"n": 1}, "idsQ": 2, "rowsQ": {"n": 2}})).replace("Q", "")
    assert calls_of(read(text, format, tools=tools)) == [("f", {"ids": [1, 2], "rows": [{"n": 1}, {"n": 2}]})]


def call_events(text, format, hold):
    events = stream(list(text), format, tools=TOOLS, hold=hold)
    return [(type(event), event.index) for event in events if type(event) is not CallArguments]


def test_a_recovered_call_goes_on_if_it_begins_as_what_was_sent():
    text = markup("hermes", READ).replace("}}", "}")
    assert call_events(text, "hermes", 0) == [(CallStart, 0), (CallEnd, 0), (Problem, 0)]


def test_otherwise_what_was_sent_is_withdrawn_and_the_recovered_call_follows():
    text = markup("glm47", READ).replace("a.md</arg_value>", "a.md</arg_val>")
    assert call_events(text, "glm47", 0) == [(CallStart, 0), (Problem, 0), (CallStart, 1), (CallEnd, 1), (Problem, 1)]
    assert call_events(text, "glm47", 256) == [(CallStart, 0), (CallEnd, 0), (Problem, 0)]


@formats(lambda format, call: format.section and uses(call, Tagged, Nested) and not format.messages)
def test_a_quoted_call_with_a_slip_stays_text(format):
    text = markup(format, READ)
    slipped = re.sub(r"(?<=20)\s*[^>]*>", "", text)
    assert slipped != text
    assert read(f"Not `{slipped}` now.", format, tools=TOOLS).tool_calls == []


@formats(lambda _, call: uses(call, Nested))
@pytest.mark.parametrize(
    ("old", "new"), [("<limit>", "limit>"), ("<limit>", " <limit>"), ("</path>", "/path>"), ("</path>", "</pat>")]
)
def test_a_damaged_tag_of_an_element_is_no_part_of_its_value(format, old, new):
    assert_slip(format, old, new)


@formats(lambda _, call: uses(call, Tagged, Nested) and has_closer(call))
def test_a_call_that_is_begun_again_in_its_first_value_is_made_once(format):
    text = markup(format, READ)
    body = text[text.index(written(FORMATS[format].calls[0].open).strip()) :]
    message = read(text[: text.index("a.md")] + "\n" + body, format, tools=TOOLS)
    assert calls_of(message) in ([READ], [])
    assert "malformed" in kinds_of(message)


def test_markup_that_means_nothing_after_a_closer_does_not_join_the_value():
    text = markup("glm47", READ).replace("a.md</arg_value>", "a.md</arg_value><oops")
    message = read(text, "glm47", tools=TOOLS)
    assert (message.tool_calls, kinds_of(message)) == ([], ["malformed"])


@pytest.mark.parametrize("tools", [TOOLS, None])
def test_an_id_with_a_blank_name_and_arguments_that_fit_nothing(tools):
    message = read(render("kimi_k2", ("X", {"x": 1})).replace("X", ""), "kimi_k2", tools=tools)
    assert (message.tool_calls, kinds_of(message)) == ([], ["malformed"])


def test_a_guessed_name_with_arguments_that_do_not_fit_never_starts():
    text = render("glm47", ("functions.read_file", {"path": "a", "undeclared": "x"}))
    assert [event for event in stream(text, "glm47", tools=TOOLS) if type(event) is CallStart] == []


def test_a_closer_that_balances_an_opener_in_a_value_does_not_end_that_value():
    text = "<tool_call>read_file<arg_key>path</arg_key><arg_value>Say <tool_call> first</tool_call>"
    assert read(text, "glm47", tools=TOOLS).tool_calls == []


def test_json_after_a_whole_call_of_a_section_is_stray_text():
    stray = '{"name": "wait", "arguments": {}}\n'
    message = read(
        render("deepseek_v32", READ).replace("invoke>\n</", f"invoke>\n{stray}</"), "deepseek_v32", tools=TOOLS
    )
    assert (calls_of(message), [problem.text for problem in message.problems]) == ([READ], [stray])


def test_stray_text_before_a_closer_is_kept_in_the_problem_and_out_of_its_message():
    (problem,) = read('<tool_call>{"name": "wait", "arguments": {}} Done.</tool_call>', "hermes", tools=TOOLS).problems
    assert problem.text == "Done." and "Done" not in problem.message


def test_a_pair_of_quote_tokens_inside_a_string_is_data():
    code = f"say({QUOTE}a, b{QUOTE}) {{twice}}"
    message = read(
        render("gemma4", ("read_file", {"path": "a", "code": "@"})).replace("@", code), "gemma4", tools=TOOLS
    )
    assert (calls_of(message), kinds_of(message)) == ([("read_file", {"path": "a", "code": code})], ["repaired"])


@pytest.mark.parametrize("language", ["json", ""])
def test_a_fence_between_the_tags_of_a_call(language):
    text = markup("hermes", READ).replace("\n{", f"\n```{language}\n{{").replace("}\n", "}\n```\n")
    assert_recovered(text, "hermes")
    assert read(text.replace("}\n```", "}\nor so\n```"), "hermes", tools=TOOLS).tool_calls == []
