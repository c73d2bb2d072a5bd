"""Loss masks against transformers' own, on every template in trl that has `{% generation %}` tags."""

import pytest

from tests.detection.vendors import ENDS_TURN_EARLY, FORMAT_OF, NAMES, source, template
from tests.tokens.test_training import QUESTION, TOOLS, answer, calling, codec_of, masked, result


def assert_same_but_for_markup(name, tokenizer, ours, theirs):
    """Templates' own tags also take in what the prompt has written, or what follows the stop token."""
    shorter, longer = sorted([ours.strip(), theirs.strip()], key=len)
    assert shorter in longer, name
    rest = longer.replace(shorter, "", 1)
    for markup in (*tokenizer.get_added_vocab(), "assistant", "model", "thought"):
        rest = rest.replace(markup, "")
    assert not rest.strip(), (ours, theirs)


@pytest.mark.parametrize("name", [name for name in NAMES if "endgeneration" in source(name)])
def test_the_mask_agrees_with_that_of_transformers(name):
    tokenizer, codec = codec_of(name)
    loop = [calling("Oslo"), result()] if name in FORMAT_OF and name not in ENDS_TURN_EARLY else []
    messages = template(name).history.adapt([QUESTION, answer("Où?"), QUESTION, *loop, answer("No.")])
    tools = TOOLS if loop else None
    theirs = tokenizer.apply_chat_template(messages, tools=tools, return_assistant_tokens_mask=True, return_dict=True)
    sample = codec.training_sample(messages, tools)
    assert sample["input_ids"][: len(theirs["input_ids"])] == theirs["input_ids"]
    for ours, their_turn in zip(masked(tokenizer, sample), masked(tokenizer, theirs), strict=True):
        assert_same_but_for_markup(name, tokenizer, ours, their_turn)
