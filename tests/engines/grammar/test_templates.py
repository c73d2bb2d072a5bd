"""The tags accept what the vendors' chat templates write, from the prompt that each template leaves."""

import importlib.util
import itertools
import json
import re
from pathlib import Path

import pytest

import unbraid
from tests.engines.grammar.matching import Tag
from tests.grammar.samples import BOOKING, NOTE, SHORT, TOOLS
from unbraid.declaration import written
from unbraid.templates.template import ChatTemplate, TemplateError

FOLDER = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
FAMILIES = {
    "deepseek_v3": "deepseekv3 deepseekv3_v[24]",
    "deepseek_v31": "deepseekv3_v[56]",
    "deepseek_v41": "deepseekv4_1_*",
    "gemma4": "gemma4* diffusion_gemma",
    "glm47": "glm* laguna*",
    "hermes": "qwen2_5 qwen2_5_base qwen2_5_v2 qwen3 qwen3_v2 qwen3_vl qwen3_*_2507*",
    "inkling": "inkling",
    "lfm2": "lfm2_2_5* lfm2_v2",
    "llama3_json": "llama3_[12]",
    "mistral": "mistral_large* mistral_medium*",
    "muse": "muse_*",
    "olmo3": "olmo3_instruct*",
    "openai": "gptoss",
    "qwen3_coder": "qwen3_coder* qwen3_[568]* nemotron_3_*",
}
TEMPLATES = {
    path.stem: format
    for format, patterns in FAMILIES.items()
    for pattern in patterns.split()
    for path in sorted(FOLDER.glob(f"{pattern}.jinja"))
    if "training" not in path.stem
}
QUESTION = [{"role": "user", "content": "Book it."}]


def turn(template, calls, content):
    """The prompt that ends where the template's assistant turn begins, and that turn."""
    options = {"tools": TOOLS, "bos_token": "", "eos_token": ""}
    for spell in (dict, json.dumps):  # Some templates take arguments only as JSON text.
        functions = [{"name": name, "arguments": spell(arguments)} for name, arguments in calls]
        tool_calls = [{"id": f"abcdefgh{n}", "type": "function", "function": f} for n, f in enumerate(functions)]
        reply = {"role": "assistant", "content": content, "reasoning_content": "Easy.", "tool_calls": tool_calls}
        try:
            whole = template.render([*QUESTION, reply], **options)
        except TemplateError:
            continue
        prompt = template.render(QUESTION, add_generation_prompt=True, **options)
        if not whole.startswith(prompt):
            # The prompt opens or closes the reasoning otherwise than the history does, so it is cut before that.
            tags = re.findall(r"<[^<>]*>|[^<]+|<", prompt)
            prompt = max((start for start in itertools.accumulate(tags) if whole.startswith(start)), key=len)
        return prompt, whole[len(prompt) :]
    return None


def test_every_family_has_its_templates():
    assert set(TEMPLATES.values()) == set(FAMILIES)
    assert len(TEMPLATES) >= 75


@pytest.mark.parametrize("name", TEMPLATES)
def test_accepts_what_the_template_writes(name):
    format = unbraid.get_format(TEMPLATES[name])
    template = ChatTemplate((FOLDER / f"{name}.jinja").read_text(encoding="utf-8"))
    turns = [
        turn(template, [("book", BOOKING)], ""),
        turn(template, [("book_now", {})], "On it."),
        turn(template, [SHORT, NOTE], "On it."),
        turn(template, [SHORT, NOTE], ""),
    ]
    assert turns[0] and turns[1]  # Llama's template refuses two calls.
    for prompt, output in filter(None, turns):
        assert "book" in output
        has_answer = "On it." in output or bool(format.messages and written(format.messages.content) in output)
        for tool_choice in ("auto",) if has_answer else ("auto", "required"):
            # What follows the stop token is the next turn's.
            assert Tag(format, TOOLS, tool_choice=tool_choice, prompt=prompt).accepts(output.rstrip("\n")), output


@pytest.mark.parametrize(
    ("format", "output"),
    [
        ("llama3_json", '{\n    "type": "function",\n    "name": "note",\n    "parameters": {"text": "x"}\n}'),
        ("tng_r1t2", '<tool_call>\n{"name": "note", "arguments": {"text": "x"}}\n</tool_call>'),
        ("xlam", 'Here:\n```json\n[{"name": "note", "arguments": {"text": "x"}}]\n```'),
        ("granite", '<tool_call> [{"name": "note", "arguments": {"text": "x"}}]'),
        ("mistral", '[TOOL_CALLS]note[CALL_ID]a1b2c3d4e[ARGS]{"text": "x"}'),
        ("inkling", '<|content_invoke_tool_json|>{"name":"note","args":{"text":"x"}}<|end_message|>'),
        (
            "k2_horizon",
            "<ifm|tool_calls>\n<ifm|tool_call>note\n<ifm|arg_key>text</ifm|arg_key>\n<ifm|arg_type>string"
            "</ifm|arg_type>\n<ifm|arg_value>x</ifm|arg_value>\n</ifm|tool_call>\n</ifm|tool_calls>",
        ),
    ],
)
def test_accepts_dialects_that_no_template_here_writes(format, output):
    assert Tag(format, TOOLS).accepts(output)
    (call,) = unbraid.parse(output, format, tools=TOOLS).tool_calls
    assert (call.name, json.loads(call.arguments)) == ("note", {"text": "x"})
