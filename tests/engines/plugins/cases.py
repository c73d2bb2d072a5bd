"""The outputs that the engines are given, and what the library makes of them."""

import json
import os
import re
from pathlib import Path
from typing import NamedTuple

import pytest
from huggingface_hub import hf_hub_download

import unbraid
from tests.engines.rigs.model_folder import GRANITE, model_folder

CASES = [
    json.loads(line)
    for name in ("recorded", "reported", "formats")
    for line in (Path(__file__).parents[2] / "cases" / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
]
SYNTAXES = {
    "qwen3_coder": "tagged",
    "minimax_m3": "nested tags",
    "llama4_pythonic": "Python",
    "gemma4": "quote tokens",
    "kimi_k2": "a name, then JSON",
    "openai": "messages",
}
"""A format for each syntax besides Hermes's JSON."""
in_the_sweep = pytest.mark.skipif(not os.environ.get("ENGINES_SWEEP"), reason="set ENGINES_SWEEP=1 to run it")
"""For tests that start one more server to repeat what a quicker one shows."""
STEPS = (1, 3, 16)
PREFILL = "Begin with:"
_PREFILLING = (
    "{%- if add_generation_prompt %}{%- set said = messages[-1].content or '' %}"
    "{{- (said if said is string else said | map(attribute='text') | join).partition('" + PREFILL + "')[2] }}"
    "{%- endif %}"
)


def tool(name, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


TOOLS = [tool("weather", city={"type": "string"}), tool("write", text={"type": "string"})]
OSLO, LIMA = ("weather", {"city": "Oslo"}), ("weather", {"city": "Lima"})
LONG = ("write", {"text": "A line that is long enough to outlast the hold.\n" * 8})


def hermes(*calls):
    bodies = (json.dumps({"name": name, "arguments": arguments}) for name, arguments in calls)
    return "\n".join(f"<tool_call>\n{body}\n</tool_call>" for body in bodies)


def cases_of(format):
    return [case for case in CASES if case["format"] == format]


def case_id(case):
    return case["id"]


class Result(NamedTuple):
    """What a client ends up with. Arguments are parsed, or left as text if they are not JSON."""

    reasoning: str = ""
    content: str = ""
    calls: tuple = ()

    def stripped(self):
        return Result(self.reasoning.strip(), self.content.strip(), self.calls)


def result(reasoning, content, calls):
    return Result(reasoning or "", content or "", tuple((name, _parsed(arguments)) for name, arguments in calls))


def _parsed(arguments):
    try:
        return json.loads(arguments) if isinstance(arguments, str) else arguments
    except ValueError:
        return arguments


def library_result(case, **options):
    message = unbraid.parse(
        case["output"],
        case["format"],
        **{"tools": case["tools"], "prompt": case["prompt"], "finish_reason": case["finish_reason"], **options},
    )
    return result(message.reasoning, message.content, [(call.name, call.arguments) for call in message.tool_calls])


def prefilling_model(folder, format="hermes"):
    """Granite, whose prompt ends with whatever follows `PREFILL` in the last message.

    Everything in the format's declaration that looks like a token is a special token, which a server strips unless told
    not to.
    """
    template = Path(hf_hub_download(GRANITE, "chat_template.jinja")).read_text(encoding="utf-8")
    markers = re.findall(r"<[/|｜\w▁]+>|<\|\"\|>", unbraid.get_format(format).to_json().replace('\\"', '"'))
    return model_folder(folder, chat_template=template + _PREFILLING, special_tokens=markers)
