"""Detection of the built-in formats in vendors' templates."""

import pytest

import unbraid
from tests.detection import round_trip, vendors
from unbraid.templates.template import ChatTemplate


@pytest.mark.parametrize("name", vendors.FORMAT_OF)
def test_every_template_with_calls_is_detected(name):
    template = vendors.template(name)
    format = unbraid.detect(template)
    assert format == unbraid.get_format(vendors.FORMAT_OF[name])
    round_trip.check(template, format, seed=f"detected {name}", messages=3, **vendors.limits(name))


@pytest.mark.parametrize("name", [name for name in vendors.WITHOUT_CALLS if name not in vendors.TAUGHT])
def test_every_template_without_calls_is_refused(name):
    with pytest.raises(ValueError, match=r"renders no tool calls.*--format.*Likeliest: \w+") as refusal:
        unbraid.detect(vendors.template(name))
    reasons = name.startswith("olmo3_think")
    assert ("reasoning between <think> and </think>" in str(refusal.value)) == reasons


@pytest.mark.parametrize(("name", "format"), [("olmo3_think", "olmo3"), ("llama3", "llama3_json"), ("qwen2", "hermes")])
def test_a_refusal_names_the_likeliest_format_first(name, format):
    with pytest.raises(ValueError, match=f"Likeliest: {format}[,;]"):
        unbraid.detect(vendors.template(name))


@pytest.mark.parametrize("name", vendors.TAUGHT)
def test_a_template_without_calls_is_known_by_how_it_offers_tools(name):
    assert unbraid.detect(vendors.template(name)) == unbraid.get_format(vendors.TAUGHT[name])


def teaching(instructions, end="<|im_end|>"):
    return (
        f"{{% if tools %}}{{{{ tools | tojson }}}} {instructions}{{% endif %}}"
        f"{{% for m in messages %}}<|im_start|>{{{{ m.role }}}}\\n{{{{ m.content }}}}{end}{{% endfor %}}"
        "{% if add_generation_prompt %}<|im_start|>assistant\\n{% endif %}"
    ).replace("\\n", "\n")


@pytest.mark.parametrize(
    ("instructions", "format"),
    [
        ('Write <tool_call>\n{"name": <tool>, "arguments": <object>}\n</tool_call>', "hermes"),
        ("Write <tool_call><function=NAME><parameter=KEY>VALUE</parameter></function></tool_call>", "qwen3_coder"),
        ("Answer with <|tool_call|> and a JSON list of calls.", "granite"),
    ],
)
def test_a_format_is_known_from_the_instructions(instructions, format):
    assert unbraid.detect(teaching(instructions)).calls == unbraid.get_format(format).calls


def test_a_taught_format_gains_the_templates_stop_token():
    assert unbraid.detect(teaching("Answer with <|tool_call|>.", end="<|done|>")).stop[0] == "<|done|>"


@pytest.mark.parametrize("instructions", ["Put calls in <tool_call></tool_call>.", "Call them as you like."])
def test_instructions_that_leave_the_syntax_open_settle_nothing(instructions):
    with pytest.raises(ValueError, match="renders no tool calls"):
        unbraid.detect(teaching(instructions))


@pytest.mark.parametrize(
    ("model", "format"),
    [
        ("Qwen/Qwen2.5-Coder-7B-Instruct", "qwen25_coder"),
        ("Qwen/Qwen2.5-7B", "hermes"),
        ("acme/mistral-tune", "hermes"),
    ],
)
def test_the_models_name_decides_between_formats_that_fit_alike(model, format):
    assert unbraid.detect(ChatTemplate(vendors.source("qwen2_5"), origin=model)).name == format
