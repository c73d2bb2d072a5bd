"""A tag follows the state in which the prompt leaves the model."""

import json

import pytest
from msgspec.structs import replace

import unbraid
from tests.engines.grammar.matching import Tag
from tests.grammar.samples import BOOKING, FORMATS, NOTE, SHORT, TOOLS, message
from unbraid.declaration import written

TURN = "<|user|>Is <think> a tag? And <tool_call>?<|assistant|>"


def by_name(formats):
    return pytest.mark.parametrize("format", formats, ids=lambda format: format.name)


def required(format, prompt):
    return Tag(format, TOOLS, tool_choice="required", prompt=prompt)


@by_name([format for format in FORMATS if format.reasoning])
def test_reasoning_that_is_open_closed_or_unopened(format):
    opener, closer = written(format.reasoning[0].open), written(format.reasoning[0].close)
    call, thought = format.render(message(SHORT)), "Hm: ```\n{'a': <b>}" + closer
    unopened, opened, closed = (required(format, TURN + tail) for tail in ("", opener, opener + closer))
    assert unopened.accepts(call) and unopened.accepts(opener + thought + call)
    assert opened.accepts(thought + call) and opened.accepts(opener + thought + call)
    assert closed.accepts(call) and closed.accepts("\n\n" + call)
    opens_a_turn = any(marker in closer for marker in format.turn)  # HyperCLOVA X reasons in a turn of its own.
    assert closed.accepts(opener + thought + call) == opens_a_turn
    bare_call = call.replace(written(format.answer.open) + written(format.answer.close), "") if format.answer else call
    assert not opened.accepts("Hm. " + bare_call)
    assert not unopened.accepts(opener + "Hm. " + bare_call)


def test_reasoning_may_draft_a_call():
    draft = '<tool_call>{"name": "cancel"}</tool_call>'
    call = unbraid.get_format("hermes").render(message(SHORT))
    assert required("hermes", "<think>").accepts(f"Not {draft}.</think>{call}")
    assert Tag("hermes", TOOLS, tool_choice="none", prompt="<think>").accepts(f"Not {draft}.</think>No.")


@by_name([format for format in FORMATS if format.reasoning and not format.calls_in_reasoning])
def test_reasoning_may_close_anywhere_in_a_draft(format):
    """An engine's thinking budget forces the closer wherever it runs out."""
    opener, closer = written(format.reasoning[0].open), written(format.reasoning[0].close)
    draft, call = replace(format, answer=None).render(message(NOTE)), format.render(message(SHORT))
    tag = required(format, opener)
    for cut in range(draft.index("note"), len(draft), 3):
        output = f"Maybe {draft[:cut]}{closer}{call}"
        assert tag.accepts(output), output
        calls = unbraid.parse(output, format, tools=TOOLS, prompt=opener).tool_calls
        assert [(call.name, json.loads(call.arguments)) for call in calls][-1:] == [SHORT], output


def test_a_second_pair_of_reasoning_markers_is_not_written_before_a_required_call():
    output = '<think>Hm.</think>[TOOL_CALLS]note[ARGS]{"text": ""}'
    assert Tag("mistral", TOOLS).accepts(output) and not required("mistral", "").accepts(output)


def test_only_its_own_closer_ends_reasoning():
    tag, call = required("mistral", "[/INST]<think>"), '[TOOL_CALLS]note[ARGS]{"text": ""}'
    assert tag.accepts("Hm.</think>" + call)
    assert not tag.accepts("Hm.[/THINK]" + call)


def test_calls_inside_reasoning_are_held_to_the_schema_where_they_are_real():
    format = unbraid.get_format("apertus")
    tag = Tag(format, TOOLS, prompt="<|inner_prefix|>")
    assert tag.accepts(f"Hm.{format.render(message(SHORT))}Good.<|inner_suffix|>Done.")
    assert not tag.accepts(f"Hm.{format.render(message(('book', {})))}Good.<|inner_suffix|>Done.")


@by_name([format for format in FORMATS if format.messages])
def test_messages(format):
    layout = format.messages
    call, thinking = format.render(message(SHORT)), written(layout.reasoning)
    between = written(layout.end) + layout.start
    assert required(format, layout.start).accepts(call)
    assert not required(format, layout.start).accepts(layout.start + call)
    assert required(format, "Hi" + written(layout.end)).accepts(layout.start + call)
    assert required(format, layout.start + thinking + "So").accepts(", yes." + between + call)
    answering = required(format, layout.start + written(layout.content) + "So")
    assert answering.accepts(between + call) and not answering.accepts(", yes." + between + call)
    for header in (thinking, written(layout.content)):
        assert not required(format, layout.start + header).accepts(call)


@pytest.mark.parametrize(
    "header",
    [
        "<|channel|>commentary to=functions.note <|constrain|>json<|message|>",
        " to=functions.note<|channel|>commentary json<|message|>",
        " to=functions.note<|channel|>commentary<|constrain|>json<|message|>",
        "<|channel|>analysis to=functions.note<|message|>",
    ],
)
def test_harmony_names_the_recipient_before_or_after_the_channel(header):
    assert required("openai", "<|start|>assistant").accepts(header + '{"text": "x"}<|call|>')


@pytest.mark.parametrize("name", ["hy_v3", "hy_v4"])
def test_markers_take_the_suffix_that_the_prompt_shows(name):
    plain = unbraid.get_format(name).render(message(SHORT, reasoning="Hm."))

    def output(suffix):
        return plain.replace(">", suffix + ">").partition(">")[2]

    tag = required(name, "<think:old>Earlier.</think:old><｜hy_Assistant｜><think:6124c78e>")
    assert tag.accepts(output(":6124c78e"))
    assert not tag.accepts(output("")) and not tag.accepts(output(":old"))
    assert required(name, "").accepts("<think:any>" + output(":any"))
    assert not Tag(name, TOOLS, tool_choice="none").accepts("<think:any>" + output(":any"))


@by_name(FORMATS)
def test_a_prompt_may_begin_the_call(format):
    whole = format.render(message(("book", BOOKING)))
    turn = format.messages.start if format.messages else TURN
    for cut in (whole.index("book"), whole.index("title"), whole.index("launch"), whole.index("Köln")):
        tag = required(format, turn + whole[:cut])
        assert tag.accepts(whole[cut:]), whole[:cut]
        assert not tag.accepts(whole[cut:].replace("41", "x"))


def test_a_prompt_that_begins_a_call_to_another_tool_is_refused():
    begun = unbraid.get_format("hermes").render(message(NOTE))[:-20]
    with pytest.raises(ValueError, match="the prompt ends inside a call"):
        Tag("hermes", TOOLS, tool_choice={"type": "function", "name": "book"}, prompt=TURN + begun)
