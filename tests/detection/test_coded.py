"""Models whose prompts are written in code."""

import pytest

import unbraid
from tests.detection import vendors
from unbraid.detection.clues import format_by_lineage


class CodedTokenizer:
    """Has one template, and writes prompts as another does. A token for each character."""

    chat_template = vendors.source("qwen3")

    def apply_chat_template(self, messages, tools=None, tokenize=True, add_generation_prompt=False, **_):
        text = vendors.template("glm4moe").render(messages, tools, add_generation_prompt)
        return [*map(ord, text)] if tokenize else text

    def decode(self, ids, skip_special_tokens):
        return "".join(map(chr, ids))


def test_a_tokenizer_that_writes_prompts_in_code_is_asked_to():
    assert unbraid.detect_tokenizer(CodedTokenizer()) == unbraid.get_format("glm47")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["deepseek_v4", "DeepseekV4ForCausalLM"], "deepseek_v4"),
        (["deepseek_v41", "DeepseekV4ForCausalLM"], "deepseek_v41"),
        (["DeepseekV41ForCausalLM"], "deepseek_v41"),
        (["ergo", "ErgoForCausalLM"], "ergo"),
        (["ernie5_5_moe", "Ernie5_5_MoeForCausalLM"], "ernie55"),
        (["Inkling2ForConditionalGeneration"], "inkling"),
        (["Qwen4Tokenizer"], "qwen4"),
        (["mistral", "MistralForCausalLM"], None),
    ],
)
def test_lineage(names, expected):
    assert format_by_lineage(names) == (expected and unbraid.get_format(expected))
