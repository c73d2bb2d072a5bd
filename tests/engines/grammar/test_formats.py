"""Every format's tag, against what that format renders."""

import pytest
from msgspec.structs import replace

import unbraid
from tests.engines.grammar.matching import Tag
from tests.grammar.samples import BOOKING, FORMATS, NOTE, SHORT, TOOLS, TREE, message, tool
from unbraid.declaration import spellings

pytestmark = pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)


def thought(format):
    return "Which `tool`? Perhaps {this} one." if format.reasoning or format.messages else ""


@pytest.mark.parametrize("tool_choice", ["auto", "required"])
def test_accepts_what_the_format_renders(format, tool_choice):
    tag = Tag(format, TOOLS, tool_choice=tool_choice)
    for sample in [
        message(("book", BOOKING)),
        message(("book", dict(reversed(BOOKING.items())))),
        message(("book_now", {})),
        message(SHORT, ("book_now", {}), NOTE),
        message(SHORT, NOTE, reasoning=thought(format)),
    ]:
        assert tag.accepts(format.render(sample)), format.render(sample)


def test_text_may_stand_before_a_call_unless_the_call_is_required(format):
    optional, required = Tag(format, TOOLS), Tag(format, TOOLS, tool_choice="required")
    for sample in [
        message(NOTE, content="I will use `note` now."),
        message(SHORT, NOTE, content="Hello", reasoning=thought(format)),
    ]:
        assert optional.accepts(format.render(sample)), format.render(sample)
        assert not required.accepts(format.render(sample)), format.render(sample)
    assert not required.accepts(format.render(message(NOTE)) + " Hello")


def test_accepts_each_way_of_writing_a_call(format):
    tag = Tag(format, TOOLS, tool_choice="required")
    for syntax in format.calls:
        assert tag.accepts(replace(format, calls=(syntax,)).render(message(("book", BOOKING), NOTE)))


def test_required_rejects_what_is_not_a_valid_call(format):
    tag = Tag(format, TOOLS, tool_choice="required")
    for sample in [
        message(("cancel", SHORT[1])),
        message(("boo", SHORT[1])),
        message(("book", {"title": "x"})),
        message(("book", {"title": "x", "seats": "many"})),
        message(("book", {"title": "x", "seats": 41})),
        message(("book", {**SHORT[1], "kind": "party"})),
        message(("book", {**SHORT[1], "place": {"city": "Köln"}})),
        message(("book", {**SHORT[1], "guests": [{"name": "Ann", "age": 1.5}]})),
        message(("book", {**SHORT[1], "colour": "red"})),
        message(("book_now", NOTE[1])),
        message(SHORT, ("note", {})),
        message(content="No tool is needed."),
        message(content="No tool is needed.", reasoning=thought(format)),
        message(),
    ]:
        assert not tag.accepts(format.render(sample)), format.render(sample)


def test_auto_allows_any_answer_but_no_invalid_call(format):
    tag = Tag(format, TOOLS)
    answer = 'Use ```py\nprint([1])\n``` or {"name": "Ann"}, as a < b. ' * 30
    assert tag.accepts(format.render(message(content=answer, reasoning=thought(format))))
    assert not tag.accepts(format.render(message(("book", {"title": "x"}))))
    assert not tag.accepts(format.render(message(("book", {"title": "x", "seats": "many"}), content="Here:\n")))


def test_no_other_spelling_lets_an_invalid_call_pass_for_text(format):
    tag = Tag(format, TOOLS)
    invalid = message(("book", {"title": "x", "seats": 41}))
    variants = [replace(format, section=None), *(replace(format, calls=(syntax,)) for syntax in format.calls)]
    for spelling in spellings(format.section.open) if format.section else ():
        variants.append(replace(format, section=replace(format.section, open=spelling)))
    for spelling in spellings(getattr(format.calls[0], "open", ())):
        syntaxes = (replace(format.calls[0], open=spelling),)
        variants += [replace(format, calls=syntaxes), replace(format, calls=syntaxes, section=None)]
    outputs = [variant.render(invalid) for variant in variants]
    calls = [output for output in outputs if unbraid.parse(output, format, tools=TOOLS).tool_calls]
    assert calls and not list(filter(tag.accepts, calls))


def test_none_allows_no_call(format):
    for tag in (Tag(format, TOOLS, tool_choice="none"), Tag(format, [])):
        assert tag.accepts(format.render(message(content="Hello.", reasoning=thought(format))))
    assert not Tag(format, TOOLS, tool_choice="none").accepts(format.render(message(SHORT)))


@pytest.mark.parametrize("tool_choice", ["auto", "required"])
def test_one_call_when_parallel_calls_are_off(format, tool_choice):
    tag = Tag(format, TOOLS, tool_choice=tool_choice, parallel_tool_calls=False)
    one = format.render(message(SHORT))
    assert tag.accepts(one)
    assert not tag.accepts(format.render(message(SHORT, NOTE)))
    assert not tag.accepts(one + one)
    assert not tag.accepts(one + "And:\n" + one)


def test_a_named_function_is_called_once(format):
    tag = Tag(format, TOOLS, tool_choice={"type": "function", "function": {"name": "note"}})
    assert tag.accepts(format.render(message(NOTE, reasoning=thought(format))))
    for sample in (message(SHORT), message(NOTE, NOTE), message(content="No.")):
        assert not tag.accepts(format.render(sample))


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_allowed_tools(format, mode):
    allowed = [{"type": "function", "name": name} for name in ("note", "book_now")]
    tag = Tag(format, TOOLS, tool_choice={"type": "allowed_tools", "mode": mode, "tools": allowed})
    assert tag.accepts(format.render(message(NOTE, ("book_now", {}))))
    assert not tag.accepts(format.render(message(SHORT)))
    assert tag.accepts(format.render(message(content="No."))) == (mode == "auto")


def test_recursive_schemas_and_none_at_all(format):
    tag = Tag(format, [tool("grow", TREE), tool("free")], tool_choice="required")

    def tree(label):
        return {"root": {"label": 1, "children": [{"label": "leaf", "children": [{"label": label}]}]}}

    assert tag.accepts(format.render(message(("grow", tree("two words")), ("free", BOOKING), ("free", {}))))
    assert not tag.accepts(format.render(message(("grow", tree("twig")))))


def test_a_stop_token_may_end_the_output_but_not_come_before_a_required_call(format):
    tag = Tag(format, TOOLS, tool_choice="required")
    for stop in format.stop:
        stop = stop.replace("{suffix}", "")
        assert tag.accepts(format.render(message(SHORT)) + stop)
        assert not tag.accepts(format.render(message(SHORT, content="Done." + stop)))
