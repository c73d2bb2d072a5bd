"""The reading rules, asked of every format alike."""

import re

import pytest

import unbraid
from tests.support import ALL_FORMATS, calls_of, can_reason, codes_of, kinds_of, read, render, stream, tool
from unbraid.declaration import JsonCall, PythonCall, written

TOOLS = [tool("f", s="string"), tool("g", n="integer")]
F, G = ("f", {"s": "x"}), ("g", {"n": 2})


def is_bare(name):
    format = unbraid.get_format(name)
    first = format.calls[0]
    return isinstance(first, (JsonCall, PythonCall)) and not (first.open or format.section or format.messages)


MESSAGES = [name for name in ALL_FORMATS if unbraid.get_format(name).messages]
TEXT = [name for name in ALL_FORMATS if name not in MESSAGES]
BARE = [name for name in ALL_FORMATS if is_bare(name)]
MARKED = [name for name in ALL_FORMATS if name not in BARE]
THINKING = [name for name in TEXT if can_reason(name)]


def each(formats):
    return pytest.mark.parametrize("format", formats)


def calls_only(format, *calls):
    """The calls' own markup, without an answer's wrapper."""
    text, answer = render(format, *calls), unbraid.get_format(format).answer
    if answer and answer.holds_calls:
        return text.removeprefix("<answer>\n").removesuffix("\n</answer>")
    return text.removeprefix(answer.open + answer.close) if answer and answer.always else text


def think_tags(format):
    return render(format, reasoning="@").split("@")[0], written(unbraid.get_format(format).reasoning[0].close)


@each(ALL_FORMATS)
@pytest.mark.parametrize("text", ["", " \n", "\n  Hi <b> [1] {x} `a`\r\n\n~ to= <", "é日🌊 \x00\ud800 ", '{"a": [1]} '])
@pytest.mark.parametrize("reason", ["stop", "length"])
def test_an_output_with_no_markup_is_content_byte_for_byte(format, text, reason):
    assert read(text, format, tools=TOOLS, finish_reason=reason) == unbraid.Message(content=text)


@each(ALL_FORMATS)
def test_with_no_tools_call_markup_stays_content(format):
    text = calls_only(format, F)
    assert read(text, format, tools=[]) == unbraid.Message(content=text)


@each(ALL_FORMATS)
def test_markers_in_a_string_are_data(format):
    declared = unbraid.get_format(format)
    tags = re.findall(r"<[^<>]+>|\[[A-Z_]+\]", render(format, G, reasoning="r" * can_reason(format)))
    value = " and ".join([*tags, *declared.stop, "no more"])
    message = read(render(format, ("f", {"s": value}), G), format, tools=TOOLS)
    assert calls_of(message) == [("f", {"s": value}), G] and not message.problems


@each(TEXT)
def test_text_around_calls_is_joined_and_whitespace_alone_is_dropped(format):
    first, second = calls_only(format, F), calls_only(format, G)
    message = read(f"One. {first} Two.\n{second}\nThree.", format, tools=TOOLS)
    assert (message.content.split(), calls_of(message)) == (["One.", "Two.", "Three."], [F, G])
    message = read(f" \n{first}\n\n{second}\n", format, tools=TOOLS)
    assert (message.content, calls_of(message), message.problems) == ("", [F, G], [])


@each(TEXT)
@pytest.mark.parametrize(
    "quote", ["Like so:\n```\n{}\n```\nNot sent.", "Use `{}` for it.", "So:\n  ~~~x\n{}\n  ~~~\nOK"]
)
def test_a_quoted_call_is_text(format, quote):
    text = quote.format(calls_only(format, F))
    assert read(text, format, tools=TOOLS) == unbraid.Message(content=text)
    message = read(text + "\n" + calls_only(format, G) + " Done.", format, tools=TOOLS)
    assert calls_of(message) == [G] and message.content.startswith(text)


@each(TEXT)
@pytest.mark.parametrize("opening", ["Here:\n```\n", "a lone ` and "])
def test_calls_that_end_the_output_in_open_code_are_text_and_a_problem_says_so(format, opening):
    opening = "a lone ` and " if unbraid.get_format(format).fenced_calls else opening
    text = opening + calls_only(format, F, G)
    message = read(text, format, tools=TOOLS)
    assert (message.content, message.tool_calls, codes_of(message)) == (text, [], ["call_in_open_code"])
    text = opening + calls_only(format, G)
    assert read(text, format, tools=TOOLS, finish_reason="length") == unbraid.Message(content=text)
    assert read(text, format, tools=TOOLS[:1]) == unbraid.Message(content=text)


@each(TEXT)
def test_inline_backticks_end_with_their_line(format):
    assert calls_of(read("a lone `\n" + calls_only(format, F) + " Sent.", format, tools=TOOLS)) == [F]


@each([name for name in THINKING if not unbraid.get_format(name).calls_in_reasoning])
def test_a_call_in_reasoning_is_text_unless_it_ends_the_output(format):
    (opener, closer), draft = think_tags(format), calls_only(format, F)
    message = read(f"{opener}Maybe {draft} no.{closer}{calls_only(format, G)}", format, tools=TOOLS)
    assert (message.reasoning, calls_of(message), message.problems) == (f"Maybe {draft} no.", [G], [])
    text = f"{opener}Maybe {draft} no. {calls_only(format, G)}"
    message = read(text, format, tools=TOOLS)
    assert (message.reasoning, calls_of(message)) == (f"Maybe {draft} no.", [G])
    message = read(text, format, tools=TOOLS, finish_reason="length")
    assert message == unbraid.Message(reasoning=text.removeprefix(opener))


@each([name for name in THINKING if not unbraid.get_format(name).calls_in_reasoning])
def test_a_draft_that_breaks_off_in_a_string_does_not_swallow_the_answer(format):
    opener, closer = think_tags(format)
    draft = calls_only(format, ("f", {"s": "@"})).split("@")[0] + "hm"
    for reason in ("stop", "length"):
        message = read(f"{opener}{draft}{closer}Answer.", format, tools=TOOLS, finish_reason=reason)
        assert message == unbraid.Message("Answer.", draft)


@each([name for name in THINKING if not unbraid.get_format(name).calls_in_reasoning])
@pytest.mark.parametrize("tick", ["", "`"])
def test_such_a_draft_does_not_merge_with_the_real_call(format, tick):
    opener, closer = think_tags(format)
    draft = tick + calls_only(format, ("f", {"s": "@"})).split("@")[0] + "hm" + tick
    if tick and "\n" in draft:
        draft = draft.replace("\n", " ")
    message = read(f"{opener}{draft}\n{closer}OK. {calls_only(format, F)}", format, tools=TOOLS)
    assert (message.reasoning, message.content.strip(), calls_of(message)) == (draft, "OK.", [F])


@pytest.mark.parametrize("fence", ["1. ```\n   {}\n   ```", "> ```xml\n> {}\n> ```", "So: ```json\n{}```"])
def test_a_fence_may_begin_in_the_middle_of_a_line(fence):
    quoted = fence.format(render("hermes", F))
    message = read(f"{quoted}\n{render('hermes', G)}\nDone", "hermes", tools=TOOLS)
    assert (message.content, calls_of(message)) == (f"{quoted}\nDone", [G])


def test_mentions_of_the_reasoning_markers_leave_the_answer_whole():
    assert read("<think>R</think>Write <think> first.", "hermes") == unbraid.Message("Write <think> first.", "R")
    assert read('It is "<think>".', "hermes") == unbraid.Message('It is "<think>".')
    assert read("<think>R</think>A\n<think>S</think>B", "hermes") == unbraid.Message("A\nB", "RS")
    thought = "Use:\n```\n<think>x"  # a fence that never closes must not swallow the answer
    assert read(f"<think>{thought}</think>Hi", "hermes") == unbraid.Message("Hi", thought)


def test_a_format_may_declare_that_it_calls_from_inside_reasoning():
    text = f"<|inner_prefix|>First. {render('apertus', F)} Then.<|inner_suffix|>Done."
    message = read(text, "apertus", tools=TOOLS)
    assert (message.reasoning.split(), message.content, calls_of(message)) == (["First.", "Then."], "Done.", [F])


@each(THINKING)
def test_a_reasoning_marker_that_repeats_the_state_is_markup_unless_quoted(format):
    opener, closer = think_tags(format)
    assert read(f"{opener}a{closer}{closer}b", format, prompt=opener) == unbraid.Message("b", "a")
    assert read(f"{closer}b", format) == unbraid.Message("b")
    message = read(f"a\n{closer}\nb", format)
    assert (message.content.split(), kinds_of(message)) == (["a", "b"], ["repaired"])
    assert "prompt" in message.problems[0].message
    quoted = f"Write `{opener.strip()}` and `{closer.strip()}` so."
    assert read(f"{opener}{quoted}{closer}{quoted}", format) == unbraid.Message(quoted, quoted)


@each([name for name in ALL_FORMATS if can_reason(name)])
def test_unsplit_reasoning_stays_in_the_content_with_its_tags(format):
    thought = f"Maybe {calls_only(format, F)} no." if format in TEXT and format != "apertus" else "Maybe."
    text = render(format, G, reasoning=thought)
    message = read(text, format, tools=TOOLS, split_reasoning=False)
    assert (message.reasoning, calls_of(message)) == ("", [G])
    before, after = message.content.split(thought)
    assert text.startswith(message.content) and before.strip() and after.strip()


@each([name for name in ALL_FORMATS if unbraid.get_format(name).stop])
def test_a_stop_token_is_markup_only_at_the_end(format):
    for stop in unbraid.get_format(format).stop:
        stop = stop.replace("{suffix}", "")
        assert read(render(format, content="Hi") + stop + "\n", format) == unbraid.Message("Hi")
        assert read(render(format, content=f"A {stop} b"), format) == unbraid.Message(f"A {stop} b")
        message = read(render(format, F) + stop, format, tools=TOOLS)
        assert (message.content, calls_of(message), message.problems) == ("", [F], [])


@each(MARKED)
def test_a_marked_call_to_an_unoffered_tool_is_returned_and_reported(format):
    message = read(render(format, ("h", {}), G), format, tools=TOOLS)
    assert calls_of(message) == [("h", {}), G]
    assert [(problem.kind, problem.index) for problem in message.problems] == [("unknown_tool", 0)]


@each(BARE)
def test_a_bare_call_must_name_an_offered_tool(format):
    text = render(format, ("h", {"a": 1}))
    assert read(text, format, tools=TOOLS) == unbraid.Message(content=text)
    assert calls_of(read(text, format)) == [("h", {"a": 1})]


@each(BARE)
def test_a_bare_call_cut_in_an_offered_name_is_truncated(format):
    text = render(format, ("get_weather", {})).split("ther")[0]
    message = read(text, format, tools=[tool("get_weather")], finish_reason="length")
    assert (message.content, kinds_of(message)) == ("", ["truncated"])
    assert read(text, format, tools=TOOLS, finish_reason="length") == unbraid.Message(content=text)


@each(BARE)
def test_a_fence_that_is_the_whole_answer_and_holds_only_bare_calls_is_real(format):
    text = f"\n```json\n{render(format, F, G)}\n```\n"
    message = read(text, format, tools=TOOLS)
    assert (message.content, calls_of(message)) == ("", [F, G])
    assert read(text + "Like that.", format, tools=TOOLS) == unbraid.Message(content=text + "Like that.")
    assert bool(read("So:" + text, format, tools=TOOLS).tool_calls) == unbraid.get_format(format).fenced_calls


@each(ALL_FORMATS)
def test_a_cut_call_goes_in_a_problem_and_earlier_calls_are_kept(format):
    text = render(format, G, ("f", {"s": "rm -rf /@"}), content="Wait.").split("@")[0]
    message = read(text, format, tools=TOOLS, finish_reason="abort")
    assert (message.content, calls_of(message), kinds_of(message)) == ("Wait.", [G], ["truncated"])
    assert text.endswith(message.problems[0].text) and message.problems[0].text.endswith("rm -rf /")
    assert message.problems[0].index is None
    assert stream([text], format, "abort", tools=TOOLS)[-1].index == 1
    text = "\n" + render(format, ("f", {"s": "@"})).split("@")[0]
    assert read(text, format, tools=TOOLS, finish_reason="length").content == ""


@each(ALL_FORMATS)
def test_a_string_that_never_ends_makes_the_call_content(format):
    text = calls_only(format, ("f", {"s": "rm -rf /@"})).split("@")[0]
    for stop in ("", *unbraid.get_format(format).stop[:1]):
        message = read(text + stop.replace("{suffix}", ""), format, tools=TOOLS)
        assert (message.content, message.tool_calls, kinds_of(message)) == (text, [], ["malformed"])


@each(ALL_FORMATS)
@pytest.mark.parametrize(
    ("limits", "call"),
    [
        (unbraid.Limits(depth=2), ("h", {"a": [[1]]})),
        (unbraid.Limits(call_length=600), ("h", {"b": "y" * 600})),
        (unbraid.Limits(name_length=20), ("h" * 21, {})),
        (unbraid.Limits(calls=1), ("h", {})),
    ],
    ids=["depth", "call_length", "name_length", "calls"],
)
def test_a_call_past_a_limit_is_refused_and_kept_as_content(format, limits, call):
    tools = [*TOOLS, tool(call[0], a="array", b="string")]
    text = render(format, G, call)
    assert calls_of(read(text, format, tools=tools)) == [G, call]
    message = read(text, format, tools=tools, limits=limits)
    assert calls_of(message) == [G] and call[0] in message.content and message.content.strip() in text
    assert kinds_of(message)[:1] == ["limit"]


@each(ALL_FORMATS)
def test_a_call_right_at_the_limits_is_read(format):
    call = ("h" * 20, {"a": [[1]]})
    limits = unbraid.Limits(depth=3, name_length=20, calls=1)
    assert calls_of(read(render(format, call), format, tools=[tool(call[0], a="array")], limits=limits)) == [call]


@each(ALL_FORMATS)
def test_ids(format):
    first, second = (unbraid.parse(render(format, F, G), format).tool_calls for _ in range(2))
    ids = [call.id for call in first + second]
    if format == "kimi_k2":
        assert ids == ["functions.f:0", "functions.g:1"] * 2
    elif format.startswith("cohere"):
        assert ids == ["0", "1"] * 2
    else:
        shape = "[A-Za-z0-9]{9}" if format == "mistral" else "call_[0-9a-f]{24}"
        assert len(set(ids)) == 4 and all(re.fullmatch(shape, id) for id in ids)


@pytest.mark.parametrize(("opener", "inside"), [("```", "~~~"), ("~~~", "```"), ("````", "```")])
def test_only_its_own_kind_of_fence_closes_a_fence(opener, inside):
    call = render("hermes", F)
    still_quoted = f"{opener}\n{inside}\n{call}\nand so on"
    assert read(still_quoted, "hermes", tools=TOOLS) == unbraid.Message(still_quoted)
    assert calls_of(read(f"{opener}\n{opener}\n{call}\nand so on", "hermes", tools=TOOLS)) == [F]


@pytest.mark.parametrize(("format", "reasoning"), [("qwen4", "One"), ("qwen3_coder", "One\nTwo")])
def test_a_format_that_reasons_once_reads_a_second_opener_as_text(format, reasoning):
    message = read("<think>One\n</think>Hi\n<think>Two", format)
    assert (message.reasoning, "<think>Two" in message.content) == (reasoning, format == "qwen4")


def test_an_answer_may_begin_with_inline_code():
    message = read("<think>Hm.</think>`x` it is.", "hermes")
    assert (message.reasoning, message.content) == ("Hm.", "`x` it is.")


def test_a_tagged_key_has_the_limit_of_a_name():
    text = render("glm47", ("f", {"k" * 9: "x"}))
    assert kinds_of(read(text, "glm47", limits=unbraid.Limits(name_length=8))) == ["limit"]
