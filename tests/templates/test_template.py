"""Rendering: as transformers does it, in a sandbox, within bounds."""

import copy
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

import unbraid
from tests.detection import vendors
from tests.detection.made_up import chat_template
from unbraid.templates.history import THINKING_PART, HistoryStyle
from unbraid.templates.template import ChatTemplate, RunawayTemplateError, TemplateError

USER = {"role": "user", "content": "Hi"}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ {'b': '<é>', 'a': 1} | tojson }}", '{"b": "<é>", "a": 1}'),
        ("{{ {'b': 1, 'a': 2} | tojson(sort_keys=true, separators=(',', ':')) }}", '{"a":2,"b":1}'),
        ("{% generation %}{{ messages[0].content }}{% endgeneration %}", "Hi"),
        (
            "{% for n in range(9) %}{% if n == 2 %}{% break %}{% endif %}{{ n }}/{{ loop.length }} {% endfor %}",
            "0/9 1/9 ",
        ),
        ("{% for a, b in [(1, 2)] %}{{ a + b }}{% endfor %}{% set c, d = messages[0].role, 2 %}{{ c }}", "3user"),
        ("  {% if true %}\n{{ bos_token }}|{{ eos_token }}|{{ flavour }}\n  {% endif %}\n", "<s>||mild\n"),
        (
            "{{ tools is none }} {{ messages[0].items is callable }} {{ messages[0].missing is defined }}",
            "True True False",
        ),
        (
            "{{ '%s-%03d' % ('a', 7) }} {{ '{:>3}'.format(1) }} {{ 'ab' * 2 }} {{ 'a\nb' | indent(1) }}",
            "a-007   1 abab a\n b",
        ),
        (
            "{% set n = namespace(a=[], b={}) %}{% for m in messages %}{% set _ = n.a.append(m.role) %}{% endfor %}"
            "{% set _ = n.a.extend([1, 2]) %}{% set _ = n.b.update(c=n.a.pop(0)) %}{{ n.a }} {{ n.b | tojson }}",
            '[1, 2] {"c": "user"}',
        ),
        ("{{ messages | map(attribute='role') | tojson }}", '["user"]'),
        ("\ufeffa\r\nb", "a\nb"),
    ],
)
def test_rendering(source, expected):
    assert ChatTemplate(source, {"bos_token": "<s>"}).render([USER], flavour="mild") == expected


def test_the_date_is_todays():
    before = datetime.now().year
    assert before <= int(ChatTemplate("{{ strftime_now('%Y') }}").render([])) <= datetime.now().year


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ messages[0].pop('role') }}", "unsafe"),
        ("{{ [messages][0].append(1) }}", "unsafe"),
        ("{{ [].__class__.__name__ }}", "unsafe"),
        ("{{ messages[0].__class__.__name__ }}", "unsafe"),
        ("{% include 'other.jinja' %}", "no loader"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("a\n{% if %}", "not valid Jinja: line 2"),
        ("{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}", "cannot be compiled"),
    ],
    ids=lambda value: value[:30],
)
def test_a_failure_names_its_cause(source, cause):
    with pytest.raises(TemplateError, match=cause):
        ChatTemplate(source).render([dict(USER)])


@pytest.mark.parametrize(
    "source",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}",
    ],
)
def test_a_runaway_is_stopped(source):
    with pytest.raises(RunawayTemplateError, match="was stopped"):
        ChatTemplate(source).render_within(0.1, {})


def test_detection_does_not_retry_a_runaway():
    with pytest.raises(RunawayTemplateError, match="more than 1 s"):
        unbraid.detect("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}")


@pytest.mark.parametrize(("given", "error"), [("", ValueError), ("Qwen/Qwen3-8B", ValueError), (None, TypeError)])
def test_detection_wants_a_template(given, error):
    with pytest.raises(error, match="chat template"):
        unbraid.detect(given)


def test_threads_share_a_template():
    template = vendors.template("qwen3")
    conversations = [[{"role": "user", "content": f"{number} {turn}"} for turn in range(200)] for number in range(16)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(template.render, conversations)) == list(map(template.render, conversations))


@pytest.mark.parametrize(
    ("name", "differences"),
    [
        ("qwen3", {"reasoning_field": "reasoning_content"}),
        ("laguna_v3", {"reasoning_field": "reasoning_content"}),
        ("gptoss", {"reasoning_field": "thinking", "parallel_calls": False}),
        ("llama3_1", {"parallel_calls": False}),
        ("deepseekv3", {"arguments_as_text": True}),
        ("deepseek_r1_distill", {"arguments_as_text": True, "empty_content": None, "text_with_calls": False}),
        ("idefics3", {"renders_calls": False, "content_as_parts": True}),
    ],
)
def test_the_style_of_history_is_learned(name, differences):
    assert vendors.template(name).history == HistoryStyle(**{"renders_calls": True, **differences})


def test_arguments_that_are_printed_as_they_come_are_given_as_text():
    assert ChatTemplate(chat_template("{{ f.name }} {{ f.arguments }}")).history.arguments_as_text


def _history(arguments='{"a": "é"}'):
    call = {"id": "call_0123456789", "function": {"name": "f", "arguments": arguments}}
    return [
        {"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
        {"role": "assistant", "content": None, "refusal": None, "reasoning": "Hm.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_0123456789", "content": "1"},
        {"role": "assistant", "content": "Done.", "tool_calls": []},
    ]


def test_history_is_adapted_and_the_original_kept():
    history = _history()
    original = copy.deepcopy(history)

    user, calling, result, answer = HistoryStyle(nine_character_ids=True, reasoning_field="thinking").adapt(history)

    call_id = result["tool_call_id"]
    call = {"type": "function", "id": call_id, "function": {"name": "f", "arguments": {"a": "é"}}}
    assert len(call_id) == 9 and call_id.isalnum()
    assert user == {"role": "user", "content": "a\nb"}
    assert calling == {"role": "assistant", "content": "", "thinking": "Hm.", "tool_calls": [call]}
    assert (result["name"], answer) == ("f", {"role": "assistant", "content": "Done."})
    assert history == original


def test_reasoning_can_become_a_part():
    calling = HistoryStyle(reasoning_field=THINKING_PART).adapt(_history())[1]
    assert calling["content"] == [{"type": "thinking", "thinking": "Hm."}]


@pytest.mark.parametrize("arguments", ['{"a":', "[1]"])
def test_broken_arguments_in_history_are_located(arguments):
    with pytest.raises(ValueError, match=r"messages\[1\] are not (a )?JSON"):
        HistoryStyle().adapt(_history(arguments))
