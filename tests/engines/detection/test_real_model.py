"""Detection against transformers itself, and a real model from Hugging Face."""

import subprocess
import sys
from pathlib import Path

import pytest
from transformers import AutoTokenizer

import unbraid
from tests.detection import round_trip, vendors
from unbraid.templates.sources import load_template
from unbraid.templates.template import ChatTemplate

MODEL = "ibm-granite/granite-4.0-350m"
ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(MODEL)


def run(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_the_command_detects_a_hub_model():
    assert run("-m", "unbraid", "detect", MODEL)[0] == "hermes"


@pytest.mark.parametrize(
    ("model", "format"), [("HuggingFaceTB/SmolLM3-3B", "hermes"), ("ibm-granite/granite-3.3-2b-instruct", "granite")]
)
def test_a_template_that_only_teaches_calls_is_detected(model, format):
    assert unbraid.detect(load_template(model)) == unbraid.get_format(format)


def test_a_tokenizer_and_its_saved_folder_agree(tokenizer, tmp_path):
    tokenizer.save_pretrained(tmp_path)
    assert (
        unbraid.detect_tokenizer(tokenizer) == unbraid.detect(load_template(tmp_path)) == unbraid.get_format("hermes")
    )


@pytest.mark.parametrize("name", vendors.NAMES)
def test_templates_render_as_in_transformers(tokenizer, name):
    template = ChatTemplate(vendors.source(name), tokenizer.special_tokens_map)
    arguments = {"city": "Zürich <&> 'x'", "days": [1, {"from": True}]}
    call = {"id": "call_1", "function": {"name": "weather", "arguments": arguments}}
    messages = [
        {"role": "user", "content": "Weather?"},
        {"role": "assistant", "content": "Where?"},
        {"role": "user", "content": "Zürich."},
    ]
    tools = None
    if template.history.renders_calls:
        tools = round_trip.tools_for([("weather", arguments)])
        messages += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "call_1", "content": "9"},
        ]
    messages = template.history.adapt(messages)
    # transformers drops a null member; the templates that need a null content are compared without the call.
    messages = messages[:3] if template.history.empty_content is None else messages

    theirs = tokenizer.apply_chat_template(
        messages, tools=tools, chat_template=template.source, add_generation_prompt=True, tokenize=False
    )

    assert template.render(messages, tools, add_generation_prompt=True) == theirs
