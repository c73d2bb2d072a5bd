"""Hand-written templates, whose history is not quite what their model writes."""

import pytest

import unbraid
from tests.cli.support import unbraid as command
from tests.detection.made_up import JSON_CALL, chat_template, each_argument

LLAMA_CALL = JSON_CALL.replace('"arguments"', '"parameters"')
DEEPSEEK_CALL = "<｜tool▁call▁begin｜>{{ f.name }}<｜tool▁sep｜>{{ f.arguments | tojson }}<｜tool▁call▁end｜>"
KIMI_CALL = "<|tool_call_begin|>{{ ids[-1] }}<|tool_call_argument_begin|>{{ f.arguments | tojson }}<|tool_call_end|>"
ASKS_FOR_FUNCTOOLS = '{% if tools %}Call tools as functools[{"name": NAME, "arguments": ARGUMENTS}]{% endif %}'


def python_list(argument, between=", ", stop="<|eot_id|>"):
    return chat_template("{{ f.name }}(" + each_argument(argument, between) + ")", ", ", "[", "]", stop=stop)


def indented(source):
    """The turn is opened with one indentation in history, and with another in the prompt."""
    return source.replace("<|im_start|>{{ m.role }}\n", "{{ '    ' }}<|im_start|>{{ m.role }}\n")


def with_markers_around_the_text(source):
    opener, closer = (f"{{{{ '<|python_{end}|>' if m.tool_calls else '' }}}}" for end in ("start", "end"))
    opened = source.replace("{% if m.content %}", opener + "{% if m.content %}")
    return opened.replace("{% if m.tool_calls %}", closer + "{% if m.tool_calls %}")


CASES = {
    "strings without quotes": ("pythonic", python_list("{{ k }}={{ v }}")),
    "every value in quotes": ("pythonic", python_list('{{ k }}="{{ v }}"')),
    "no commas": ("pythonic", python_list("{{ k }}={{ v | tojson }}", "")),
    "every value in quote tokens": (
        "functiongemma",
        chat_template(
            "<start_function_call>call:{{ f.name }}{{ '{' }}"
            + each_argument("{{ k }}:<escape>{{ v }}<escape>", ",")
            + "}<end_function_call>",
            "",
            stop="<end_of_turn>",
        ),
    ),
    "indentation, with bare calls": ("llama3_json", indented(chat_template(LLAMA_CALL, "", stop="<|eot|>"))),
    "indentation, with a prompt that opens reasoning": (
        "deepseek_v31",
        indented(
            chat_template(
                DEEPSEEK_CALL,
                "",
                "<｜tool▁calls▁begin｜>",
                "<｜tool▁calls▁end｜>",
                stop="<｜end▁of▁sentence｜>",
                ending="{% if add_generation_prompt %}<|im_start|>assistant\n<think>{% endif %}",
            )
        ),
    ),
    "a marker that only the instructions have": (
        "phi4_mini_json",
        ASKS_FOR_FUNCTOOLS + chat_template(JSON_CALL, ",", stop="<|end|>"),
    ),
    "a call's markers around the text": (
        "llama3_json",
        with_markers_around_the_text(chat_template(LLAMA_CALL, "", stop="<|eot|>")),
    ),
    "a list that the template appends to": (
        "kimi_k2",
        "{% set ids = [] %}"
        + chat_template(
            "{% set _ = ids.append('functions.' ~ f.name ~ ':' ~ ids | length) %}" + KIMI_CALL,
            "",
            "<|tool_calls_section_begin|>",
            "<|tool_calls_section_end|>",
        ),
    ),
}


@pytest.mark.parametrize("about", CASES)
def test_the_format_is_found_all_the_same(about):
    name, source = CASES[about]
    assert unbraid.detect(source) == unbraid.get_format(name)


def test_a_stop_token_is_still_added():
    format = unbraid.detect(python_list("{{ k }}={{ v }}", stop="<end_of_turn>"))
    assert (format.name, format.stop[0]) == ("pythonic", "<end_of_turn>")


def test_instructions_do_not_overrule_markers_in_history():
    assert unbraid.detect(ASKS_FOR_FUNCTOOLS + chat_template()) == unbraid.get_format("hermes")


@pytest.mark.parametrize(
    "source",
    [
        python_list("{{ k }}:{{ v }}"),
        chat_template("<run>{{ f.name }}(" + each_argument("{{ k }}={{ v }}") + ")</run>"),
    ],
    ids=["another syntax", "no known format"],
)
def test_only_a_known_format_is_given_the_benefit_of_the_doubt(source):
    with pytest.raises(ValueError, match="no known format fits"):
        unbraid.detect(source)


def test_the_command_names_the_mistake(tmp_path):
    (tmp_path / "chat.jinja").write_text(CASES["no commas"][1], encoding="utf-8")
    assert "Mistake    history leaves quotes or commas out" in command("detect", tmp_path / "chat.jinja").stdout
