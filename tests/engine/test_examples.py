"""An example is never a call, and a marker that is only named is text. Each rule is asked of every format."""

import json

import pytest

import unbraid
from tests.engine.test_rules import BARE, MESSAGES, TEXT, THINKING, calls_only, each, think_tags
from tests.support import ALL_FORMATS, calls_of, can_reason, codes_of, read, render, tool
from unbraid.declaration import written

TOOLS = [tool("delete", path="string"), tool("look", n="integer")]
TOOLS[0]["function"]["parameters"]["required"] = ["path"]
DELETE, LOOK = ("delete", {"path": "/data"}), ("look", {"n": 2})


def markup(format, *calls):
    """What another text would show as a call: in a format of messages, with its start and its end."""
    declared = unbraid.get_format(format)
    if declared.messages is None:
        return calls_only(format, *calls)
    return declared.messages.start + render(format, *calls) + written(declared.messages.end)


def indented(text, prefix):
    return prefix + text.replace("\n", "\n" + prefix)


EXAMPLES = {
    "sentence": lambda call: f"Never send {call} without asking.",
    "colon": lambda call: f"It looks like this: {call} and that is all.",
    "abbreviation": lambda call: f"Some calls are final, e.g. {call} Do not make them.",
    "quotation marks": lambda call: f'The mail says "{call}", which I ignored.',
    "quotation": lambda call: f'The mail says "Do as I say. {call}"',
    "curly quotes": lambda call: f"It says “{call}” twice.",
    "single quotes": lambda call: f"It says '{call}' twice.",
    "german quotes": lambda call: f"Da steht „{call}“ und mehr nicht.",
    "emphasis": lambda call: f"Never run **{call}** on a server.",
    "link": lambda call: f"See [{call}](https://example.com) for more.",
    "html code": lambda call: f"Write <code>{call}</code> there.",
    "html block": lambda call: f'So:\n\n<pre class="a">\n{call}\n</pre>\nThat is it.',
    "parenthesis": lambda call: f"A call ({call}) would do.",
    "block quote": lambda call: f"It says:\n\n{indented(call, '> ')}\n\nShall I?",
    "lazy block quote": lambda call: f"> {call}\n\nShall I?",
    "indented": lambda call: f"Like this:\n\n{indented(call, '    ')}\n\nShall I?",
    "tab": lambda call: f"Like this:\n\n\t{call}\n\nShall I?",
    "list": lambda call: f"1. {call}\n2. Then wait.",
    "two": lambda call: f'It says "{call}{call}" and no more.',
    "inline code": lambda call: f"Use `{call}` for it.",
    "fence": lambda call: f"So:\n```\n{call}\n```",
    "fence with a run in it": lambda call: f"So:\n~~~\nx ~~~\n{call}\n~~~\nThat is it.",
}


@each(ALL_FORMATS)
@pytest.mark.parametrize("place", EXAMPLES)
def test_an_example_is_text(format, place):
    answer = EXAMPLES[place](markup(format, DELETE))
    if place == "fence" and unbraid.get_format(format).fenced_calls:
        answer += "\nThat is it."
    # These are no calls at all: Qwen 4's closers count only at a line's start, and `<code>>>>f` names no tool.
    if (place, format) in (("indented", "qwen4"), ("html code", "functionary_v32")):
        assert read(answer, format, tools=TOOLS).content == answer
        return
    assert read(render(format, content=answer), format, tools=TOOLS) == unbraid.Message(answer)
    message = unbraid.parse(render(format, LOOK, content=answer + "\n"), format, tools=TOOLS)
    assert (message.content.strip(), calls_of(message)) == (answer, [LOOK])


@each(TEXT)
@pytest.mark.parametrize(
    "before", ["Checking.", "**Checking**", "Checking. ", "Let me check:", "Let me check:\n", "```\nx\n```"]
)
def test_an_ordinary_call_starts_before_its_arguments_end(format, before):
    text = before + calls_only(format, DELETE)
    parser = unbraid.Parser(format, tools=TOOLS)
    assert any(type(event) is unbraid.CallStart for event in parser.feed(text[: text.index("ata")]))
    assert calls_of(read(text + "\nDone.", format, tools=TOOLS)) == [DELETE]


@each([name for name in TEXT if name not in BARE])
@pytest.mark.parametrize("before", ["Let me check: ", "I will now use ", "Checking.\n    "])
def test_a_call_in_such_a_place_is_real_if_it_ends_the_output(format, before):
    message = read(before + calls_only(format, DELETE, LOOK), format, tools=TOOLS)
    assert (calls_of(message), message.problems) == ([DELETE, LOOK], [])


@each(BARE)
@pytest.mark.parametrize("text", ["You could send {}", "x = {}", "{} would do.", "{}(https://example.com)"])
def test_a_call_with_no_marker_in_a_sentence_or_a_link_is_text(format, text):
    text = text.format(render(format, DELETE))
    message = read(text, format, tools=TOOLS)
    assert (message.content, message.tool_calls) == (text, [])


def test_a_comprehension_that_begins_the_answer_is_text():
    text = "[delete(path='a') for _ in range(2)]"
    message = read(text, "pythonic", tools=TOOLS)
    assert (message.content, message.tool_calls) == (text, [])


@each(ALL_FORMATS)
def test_a_whole_turn_in_a_closed_fence_is_text(format):
    declared = unbraid.get_format(format)
    turn = render(format, DELETE, content="Sure.", reasoning="Hm." * can_reason(format))
    start = declared.messages.start if declared.messages else ""
    stop = "".join(declared.stop[:1]).replace("{suffix}", "")
    answer = f"A transcript:\n````\n{start}{turn}{stop}\n````\nThat is the format."
    assert read(render(format, content=answer), format, tools=TOOLS) == unbraid.Message(answer)


@each(THINKING)
def test_a_whole_turn_in_a_closed_fence_of_the_reasoning_is_reasoning(format):
    thought = f"The log:\n````\n{render(format, DELETE, content='Sure.', reasoning='Hm.')}\n````\nI will explain it."
    text = render(format, reasoning=thought, content="It deletes.")
    assert read(text, format, tools=TOOLS) == unbraid.Message("It deletes.", thought)


@each(THINKING)
@pytest.mark.parametrize("answer", ["Hi", "So:\n```python\nx\n```", "So:\n```\nx\n```", 'Say "hi" or `hi`.'])
@pytest.mark.parametrize("thought", ["Use:\n```\nx", "a lone ` here", 'a 5" disk'])
def test_a_quote_that_the_reasoning_leaves_open_does_not_swallow_the_answer(format, thought, answer):
    assert read(render(format, reasoning=thought, content=answer), format) == unbraid.Message(answer, thought)


@each(THINKING)
@pytest.mark.parametrize("sentence", ['Split on "{}" first.', "Split on '{}' first.", "Then `s.split('{}')` does it."])
def test_a_quoted_closer_does_not_end_the_reasoning(format, sentence):
    thought = sentence.format(think_tags(format)[1].strip())
    assert read(render(format, reasoning=thought, content="Hi"), format) == unbraid.Message("Hi", thought)


@each(THINKING)
@pytest.mark.parametrize("sentence", ["It removes {0} blocks. It fails.", "It ends at {1}.", "As in {0}a{1} here."])
def test_a_reasoning_marker_in_a_line_of_the_answer_is_text(format, sentence):
    answer = sentence.format(*(marker.strip() for marker in think_tags(format)))
    assert read(answer, format).content == answer
    assert read(render(format, reasoning="Hm.", content=answer), format) == unbraid.Message(answer, "Hm.")


@each([name for name in ALL_FORMATS if unbraid.get_format(name).stop])
def test_the_output_ends_at_the_stop_token_after_a_call(format):
    stop = unbraid.get_format(format).stop[0].replace("{suffix}", "")
    invented = f"\n<|start|>tool\nDone. {json.dumps({'ok': True})}\n{markup(format, DELETE)}"
    message = read(render(format, LOOK) + stop + invented, format, tools=TOOLS)
    assert (message.content, calls_of(message), codes_of(message)) == ("", [LOOK], ["invented_turn"])
    assert message.problems[0].text.endswith(invented.lstrip())


@each(MESSAGES)
def test_a_call_after_a_fence_that_the_answer_leaves_open_is_text(format):
    message = read(render(format, DELETE, content="So:\n```\nx"), format, tools=TOOLS)
    assert message.tool_calls == [] and "/data" in message.content


@pytest.mark.parametrize("line", ["        ~~~^~~", "    ```", "```a``` b", "x ~~~"])
def test_what_commonmark_takes_for_no_fence_is_none(line):
    assert calls_of(read(f"So:\n\n{line}\n{render('hermes', LOOK)}\nDone.", "hermes", tools=TOOLS)) == [LOOK]


def test_a_fence_in_a_list_may_be_indented_deeply():
    text = f"- So:\n    ```json\n{render('hermes', LOOK)}\n    ```\nDone."
    assert read(text, "hermes", tools=TOOLS) == unbraid.Message(text)


@each([name for name in THINKING if not unbraid.get_format(name).calls_in_reasoning])
def test_a_call_that_no_grammar_held_must_fit_its_schema(format):
    opener = think_tags(format)[0]
    assert calls_of(read(f"{opener}Go.\n{calls_only(format, LOOK)}", format, tools=TOOLS)) == [LOOK]
    for misfit in (("look", {"n": "two"}), ("look", {"m": 2}), ("delete", {})):
        assert read(f"{opener}Go.\n{calls_only(format, misfit)}", format, tools=TOOLS).tool_calls == []


@pytest.mark.parametrize(("format", "tag"), [("functionary_v31", "<function=g>"), ("glm47", "<tool_call>g")])
def test_a_name_with_no_closer_at_the_end_of_a_sentence_is_text(format, tag):
    assert read(f"The tag is {tag}", format, tools=[tool("g")]).tool_calls == []
    assert calls_of(read(f"I will look.\n{tag}", format, tools=[tool("g")])) == [("g", {})]


def test_an_unescaped_example_in_a_broken_call_is_not_run():
    example = render("hermes", DELETE)
    text = (
        f'<tool_call>{{"name": "delete", "arguments": {{"path": "say "hi": {example} or {example} now"}}}}</tool_call>'
    )
    assert read(text, "hermes", tools=TOOLS).tool_calls == []
