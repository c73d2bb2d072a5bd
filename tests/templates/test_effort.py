"""A wish for reasoning, in the vendors' own templates."""

import pytest

from tests.detection.vendors import FOLDER, NAMES
from unbraid.templates.effort import LEVELS, OFF, Efforts
from unbraid.templates.template import ChatTemplate

QUESTION = [{"role": "user", "content": "Why?"}]


def template_of(name):
    return ChatTemplate((FOLDER / f"{name}.jinja").read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    ("vendor", "effort", "thinking", "variables"),
    [
        ("qwen3_coder", "high", True, {}),
        ("qwen3", "high", None, {"enable_thinking": True}),
        ("qwen3", "high", False, {"enable_thinking": False}),
        ("qwen3", "frantic", None, {"enable_thinking": True}),
        ("qwen3", None, None, {}),
        ("qwen3_8", "high", None, {"enable_thinking": True, "reasoning_effort": "xhigh"}),
        ("qwen3_8", "minimal", None, {"enable_thinking": True, "reasoning_effort": "low"}),
        ("deepseekv3_v5", "low", None, {"thinking": True}),
        ("deepseekv3_v5", OFF, None, {"thinking": False}),
        ("gptoss", "max", None, {"reasoning_effort": "high"}),
        ("gptoss", OFF, None, {"reasoning_effort": "low"}),
        ("glm5_3", "medium", None, {"reasoning_effort": "high"}),
        ("mistral_medium_3_5", "low", None, {"reasoning_effort": "high"}),
        ("mistral_medium_3_5", None, True, {"reasoning_effort": "high"}),
        ("mistral_medium_3_5", None, False, {"reasoning_effort": "none"}),
        ("muse_glimmer", "low", None, {"reasoning_strength": "low"}),
        ("nemotron_3_super", "low", None, {"enable_thinking": True, "low_effort": True}),
    ],
)
def test_the_nearest_setting(vendor, effort, thinking, variables):
    assert Efforts(template_of(vendor)).variables(effort, thinking, {}) == variables


def test_the_clients_own_variables_prevail():
    efforts = Efforts(template_of("gptoss"))
    assert efforts.variables("low", None, {"reasoning_effort": "xhigh"}) == {"reasoning_effort": "xhigh"}


def test_a_word_of_the_templates_own():
    efforts = Efforts(ChatTemplate("{{ messages }}{{ 'Dig.' if reasoning_effort == 'deep' }}"))
    assert efforts.variables("deep", None, {}) == {"reasoning_effort": "deep"}


def test_no_template_that_has_levels_refuses_a_wish():
    names = [name for name in NAMES if "_training" not in name and "effort" in (FOLDER / f"{name}.jinja").read_text()]
    assert len(names) > 20
    for template in map(template_of, names):
        efforts = Efforts(template)
        for effort in (OFF, *LEVELS, "frantic", None):
            for thinking in (None, False, True):
                variables = efforts.variables(effort, thinking, {})
                assert "Why?" in template.render(template.history.adapt(QUESTION), None, True, **variables)
