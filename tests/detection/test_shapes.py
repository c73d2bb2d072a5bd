"""Formats that read the same bytes, and templates unlike any in trl."""

import json

import pytest
from msgspec.structs import replace

import unbraid
from tests.detection import round_trip
from tests.detection.made_up import HERMES_CALL, JSON_CALL, OPEN_TURN, RAW_VALUE, chat_template, each_argument
from unbraid.formats import ALL
from unbraid.templates.template import ChatTemplate, TemplateError

LIST = {"call": JSON_CALL, "between": ", "}
ARGUMENTS = "{{ f.arguments | tojson }}"
PYTHON_CALL = "{{ f.name }}(" + each_argument("{{ k }}={{ v | tojson }}", ", ") + ")"
NINE_ONLY = "{% for c in m.tool_calls or [] if c.id | length != 9 %}{{ raise_exception('Bad id') }}{% endfor %}"


def qwen_call(padding):
    parameter = f"<parameter={{{{ k }}}}>{padding}{RAW_VALUE}{padding}</parameter>\n"
    return "<tool_call>\n<function={{ f.name }}>\n" + each_argument(parameter) + "</function>\n</tool_call>"


KNOWN = {
    "hermes": chat_template(),
    "tng_r1t2": chat_template(**LIST, before="<tool_call>[", after="]</tool_call>"),
    "granite": chat_template(**LIST, before="<tool_call>[", after="]", stop="<|end_of_text|>"),
    "ernie45": chat_template(answer=("<response>\n", "\n</response>\n")),
    "xlam": chat_template(**LIST, before="[", after="]"),
    "longcat": chat_template(HERMES_CALL.replace("tool_call", "longcat_tool_call"), stop="</longcat_s>"),
    "qwen3_coder": chat_template(qwen_call("\n"), thought=("<think>", "</think>")),
    "sarashina": chat_template("{{ f }}", ", ", "<|tool_calls|>[", "]", stop="</s>"),
    "mimo": chat_template(qwen_call("")),
    "mistral": chat_template(
        JSON_CALL[:-1] + ', "id": "{{ c.id }}"}', ", ", "[TOOL_CALLS] [", "]", stop="</s>", check=NINE_ONLY
    ),
}

DRAFTED = {
    "bare JSON in unknown markers": chat_template(f"<invoke>{JSON_CALL}</invoke>"),
    "a bare list in unknown markers": chat_template(**LIST, before="<calls>[", after="]</calls>"),
    "a Python list in unknown markers": chat_template(PYTHON_CALL, ", ", "<run>[", "]</run>"),
    "Python calls wrapped one by one": chat_template(f"<run>{PYTHON_CALL}</run>"),
    "other keys": chat_template('<tool_call>{"tool": "{{ f.name }}", "input": ' + ARGUMENTS + "}</tool_call>"),
    "the name as the key": chat_template('<do>{"{{ f.name }}": ' + ARGUMENTS + "}</do>"),
    "an id in the object": chat_template('<do>{"call_id": "{{ c.id }}", ' + JSON_CALL[1:] + "</do>"),
    "OpenAI's own nesting": chat_template('<do>{"type": "function", "function": ' + JSON_CALL + "}</do>"),
    "lines of JSON in a section": chat_template(JSON_CALL, "\n", "<calls>\n", "\n</calls>"),
    "wrapped calls in a section": chat_template(f"@@one@@{JSON_CALL}@@done@@", "", "@@all@@", "@@done_all@@"),
    "plain words": chat_template("Action: {{ f.name }}\nAction Input: " + ARGUMENTS),
    "a name, then JSON": chat_template("<invoke={{ f.name }}>" + ARGUMENTS + "</invoke>", ""),
    "a counter after the name": chat_template("<do>{{ f.name }}#{{ loop.index }}<with>" + ARGUMENTS + "</do>"),
    "an id after the name": chat_template("<do>{{ f.name }}<id>{{ c.id }}<with>" + ARGUMENTS + "</do>"),
    "attributes": chat_template(
        '<use tool="{{ f.name }}">\n' + each_argument(f'<set key="{{{{ k }}}}">{RAW_VALUE}</set>\n') + "</use>",
        "\n",
        "<uses>\n",
        "\n</uses>",
    ),
    "a wrapped answer": chat_template(
        f"<do>{JSON_CALL}</do>", thought=("<plan>", "</plan>"), answer=("<say>", "</say>")
    ),
    "a prompt that is never written": chat_template(f"<do>{JSON_CALL}</do>", ending=""),
}


@pytest.mark.parametrize("name", KNOWN)
def test_the_nearest_of_several_fitting_formats_is_chosen(name):
    assert unbraid.detect(KNOWN[name]) == unbraid.get_format(name)


@pytest.mark.parametrize("about", DRAFTED)
def test_a_new_shape_is_drafted(about):
    template = ChatTemplate(DRAFTED[about])
    format = unbraid.detect(template)
    assert format.draft
    if "never written" in about:
        template = ChatTemplate(chat_template(f"<do>{JSON_CALL}</do>"))
    round_trip.check(template, format, seed=about, messages=15)


@pytest.mark.parametrize("stop", ["</s>", "<｜end▁of▁sentence｜>", "<|done|>"])
def test_another_stop_token_is_added_and_does_not_change_the_format(stop):
    hermes = unbraid.get_format("hermes")
    expected = replace(hermes, stop=(stop, *hermes.stop), aliases=(), verified=())
    assert unbraid.detect(chat_template(stop=stop)) == expected


@pytest.mark.parametrize(
    "source",
    [
        chat_template(thought=("<muse>", "</muse>")),
        chat_template(ending="{% if add_generation_prompt %}<|im_start|>assistant\n<muse>{% endif %}{# </muse> #}"),
        chat_template().replace("{{ m.content }}", "{{ m.content.split('</muse>')[-1] }}"),
    ],
    ids=["rendered", "opened by the prompt", "cut from history"],
)
def test_other_reasoning_markers_are_added(source):
    format = unbraid.detect(source)
    message = unbraid.parse("<muse>Hm.</muse>Yes.", format)
    assert (format.name, format.draft, message.reasoning, message.content) == ("hermes", False, "Hm.", "Yes.")


def test_a_turn_that_is_always_opened_is_not_taken_for_output():
    assert unbraid.detect(chat_template(ending="<|im_start|>assistant\n")) == unbraid.get_format("hermes")


def test_a_template_that_wants_short_ids_gets_them():
    assert unbraid.detect(chat_template(check=NINE_ONLY)).ids == "nine_alphanumerics"


def test_a_template_that_wants_text_with_its_calls():
    check = "{% if not m.content | trim %}{{ raise_exception('Empty') }}{% endif %}"
    assert unbraid.detect(chat_template(check=check)) == unbraid.get_format("hermes")


def test_a_template_that_wants_reasoning_in_every_turn():
    check = "{% if m.role == 'assistant' and m.reasoning_content is undefined %}{{ raise_exception('No') }}{% endif %}"
    assert unbraid.detect(chat_template(thought=("<think>", "</think>"), check=check)) == unbraid.get_format("hermes")


def test_a_template_that_fails_on_calls_says_why():
    with pytest.raises(ValueError, match=r"renders no tool calls.*Not here"):
        unbraid.detect(chat_template("{{ raise_exception('Not here') }}"))


def test_instructions_after_the_turn_do_not_become_markers():
    with pytest.raises(ValueError, match="no known format fits"):
        unbraid.detect(chat_template(ending="<|system|>" + "Mind your manners. " * 50 + OPEN_TURN))


def test_a_template_that_writes_the_id_in_place_of_the_name():
    call = "<|tool_call_begin|>{{ c.id }}<|tool_call_argument_begin|>" + ARGUMENTS + "<|tool_call_end|>"
    source = chat_template(call, "", "<|tool_calls_section_begin|>", "<|tool_calls_section_end|>")
    assert unbraid.detect(source) == unbraid.get_format("kimi_k2")

    draft = unbraid.detect(source.replace("tool_call_", "act_").replace("tool_calls_", "acts_"))
    output = "<|acts_section_begin|><|act_begin|>functions.f:4<|act_argument_begin|>{}<|act_end|><|acts_section_end|>"
    assert [(call.id, call.name) for call in unbraid.parse(output, draft).tool_calls] == [("functions.f:4", "f")]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("call {{ f.name }} with {{ f.arguments.values() | join(' and ') }}", "no syntax that can be drafted"),
        (qwen_call("\n").replace(RAW_VALUE, "{{ v | urlencode if v is string else v | tojson }}"), "a draft failed"),
        ("<do>{{ f.name }}" + each_argument("<k>{{ k }}<v>{{ v | tojson | upper }}</v>") + "</do>", "renders no tool"),
    ],
)
def test_what_cannot_be_read_back_is_refused(call, cause):
    with pytest.raises(ValueError, match=cause):
        unbraid.detect(chat_template(call))


class FormatAsTemplate(ChatTemplate):
    """Writes replies as a declaration renders them."""

    def __init__(self, format):
        super().__init__("")
        self.format = format

    def render_within(self, seconds, variables):
        text = ""
        for message in variables["messages"]:
            if message["role"] != "assistant":
                text += f"<|user|>{message['content']}<|user_end|>"
                continue
            if not isinstance(message["content"], str):
                raise TemplateError("content must be text")
            functions = [call["function"] for call in message.get("tool_calls", [])]
            calls = [unbraid.ToolCall("", f["name"], json.dumps(f["arguments"], ensure_ascii=False)) for f in functions]
            reasons = self.format.reasoning or self.format.messages
            reply = unbraid.Message(message["content"], message.get("reasoning_content", "") if reasons else "", calls)
            text += self.opening() + self.format.render(reply) + "".join(self.format.stop[:1]).replace("{suffix}", "")
        return text + self.opening() * variables.get("add_generation_prompt", False)

    def opening(self):
        return self.format.messages.start if self.format.messages else (*self.format.turn, "<|model|>")[0]


@pytest.mark.parametrize("format", ALL, ids=lambda format: format.name)
def test_every_built_in_format_is_found_in_its_own_rendering(format):
    # These write what their twins write, and differ only in what it makes of a model's mistakes.
    twin = {"qwen4": "qwen3_coder", "qwen25_coder": "hermes"}.get(format.name)
    expected = unbraid.get_format(twin) if twin else format
    assert unbraid.detect(FormatAsTemplate(format)) == expected
