"""Selecting unbraid changes no prompt: SGLang decides much by a parser's name."""

import json

import httpx
import pytest

import unbraid
from tests.detection import vendors
from tests.engines.plugins import families
from tests.engines.plugins.cases import TOOLS, in_the_sweep
from tests.engines.rigs.sglang_server import SglangServer

VARIABLES = "reasoning_effort", "thinking", "enable_thinking", "thinking_mode", "tools", "messages"
SHOWS_ALL = "".join(f"{name}={{{{ {name} | default('unset') | tojson }}}}\n" for name in VARIABLES)
"""A template in which anything that the handler decides shows."""
LIKE_HY3 = "{# reasoning_mode_token no_think #}"

QUESTION = {"role": "user", "content": "Go."}
THOUGHT = [{"type": "thinking", "thinking": "Hm.", "signature": ""}, {"type": "text", "text": "So."}]
FUNCTION = {"type": "function", **TOOLS[0]["function"]}
EARLIER_CALL = [
    {"type": "function_call", "call_id": "a", "namespace": "sky", "name": "weather", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "a", "output": "Rain."},
]
REQUESTS = [
    *(("chat/completions", {"reasoning_effort": effort}) for effort in (None, "none", "medium", "high")),
    *(("chat/completions", {"chat_template_kwargs": {name: False}}) for name in ("thinking", "enable_thinking")),
    *(("chat/completions", {"tools": TOOLS, "tool_choice": choice}) for choice in ("auto", "none")),
    ("messages", {"thinking": {"type": "enabled", "budget_tokens": 1024}}),
    ("messages", {"thinking": {"type": "disabled"}}),
    ("messages", {"messages": [QUESTION, {"role": "assistant", "content": THOUGHT}, QUESTION]}),
    ("responses", {"reasoning": {"effort": "low"}}),
    ("responses", {"tools": [{"type": "namespace", "name": "sky", "description": "", "tools": [FUNCTION]}]}),
    ("responses", {"tools": [FUNCTION], "input": [QUESTION, *EARLIER_CALL]}),
]


def prompts(model, tool_parser, reasoning_parser, chat_template=None):
    """For each request its prompt's ids, or `None` if it is refused."""
    flags = "--tool-call-parser", tool_parser, "--reasoning-parser", reasoning_parser
    found = []
    with SglangServer(*flags, model=model, chat_template=chat_template) as server, httpx.Client() as client:
        for route, fields in REQUESTS:
            server.say("")
            usual = {"input": [QUESTION]} if route == "responses" else {"messages": [QUESTION], "max_tokens": 2048}
            client.post(f"{server.url}/v1/{route}", json={"model": server.model, **usual, **fields}, timeout=60)
            found.append(server.seen and (server.seen["prompt"], server.seen["prompt_ids"]))
    assert sum(map(bool, found)) >= len(REQUESTS) / 2
    return found


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("hunyuan", LIKE_HY3 + SHOWS_ALL),
        *((name, SHOWS_ALL) for name in ("hunyuan", "iquest_q1", "inkling", "flint", "muse", "qwen4", "beam")),
        *(
            pytest.param(name, SHOWS_ALL, marks=in_the_sweep)
            for name in ("minimax-m3", "k2_horizon", "gemma4", "kimi_k2", "gigachat4", "apertus2509", "mimo", "step3")
        ),
    ],
    ids=lambda value: value[:12],
)
def test_by_name(hermes_model, name, template):
    """The format's own name is enough, but for families that share their format with others."""
    ours = f"unbraid_{name if name in ('flint', 'gigachat4') else unbraid.get_format(name).name}"
    assert prompts(hermes_model, ours, ours, template) == prompts(hermes_model, name, name, template)


@pytest.mark.parametrize(("name", "template"), [("inkling", "inkling"), ("muse", "muse_glimmer")])
def test_with_a_vendors_template_that_sglang_does_not_know(hermes_model, name, template):
    source = vendors.source(template)
    assert prompts(hermes_model, "unbraid", "unbraid", source) == prompts(hermes_model, name, name, source)


def test_the_name_does_matter(hermes_model):
    assert prompts(hermes_model, "muse", "muse", SHOWS_ALL) != prompts(hermes_model, "qwen", "qwen3", SHOWS_ALL)


@pytest.mark.parametrize("family", [families.MISTRAL, families.ERGO], ids=lambda family: family.name)
def test_when_detected(folder_of, family):
    model = folder_of(family)
    assert prompts(model, "unbraid", "unbraid") == prompts(model, *family.own_parsers["sglang"])


def test_mistrals_own_tokenizer_with_a_switch_for_thinking(tmp_path):
    """Version 15 writes the effort into the prompt. No package ships one, so an older vocabulary gets its tokens."""
    from mistral_common.tokens.tokenizers.base import SpecialTokens

    model = families.MISTRAL.build(tmp_path / "mistral")
    tekken = json.loads((model / "tekken.json").read_text())
    tekken["config"]["version"] = "v15"
    tekken["special_tokens"] = [
        {"rank": rank, "token_str": token.value, "is_control": True} for rank, token in enumerate(SpecialTokens)
    ]
    effort = {"type": "enum", "accepts_none": True, "default": "none", "values": ["none", "high"]}
    tekken["model_settings_builder"] = {"reasoning_effort": effort}
    tekken.pop("multimodal", None)
    (model / "tekken.json").write_text(json.dumps(tekken))
    ours = prompts(model, "unbraid", "unbraid")
    assert ours == prompts(model, "mistral", "mistral")
    on, off = (found for found, (_, fields) in zip(ours, REQUESTS, strict=True) if "thinking" in fields)
    assert on and off and on != off
