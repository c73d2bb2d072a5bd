"""The vendors' chat templates that trl ships, and the format that each one writes."""

import functools
import re
from importlib.metadata import distribution
from pathlib import Path

from unbraid.templates.template import ChatTemplate

# Importing trl would need torch and transformers; its files do not.
FOLDER = Path(distribution("trl").locate_file("trl/chat_templates"))
NAMES = sorted(path.stem for path in FOLDER.glob("*.jinja"))

# Patterns for file names without `_training`. Written from reading the templates, not from what detection says.
_TABLE = {
    "deepseek_v3": "deepseek_r1_distill(_v2)?|deepseekv3(_v[234])?",
    "deepseek_v31": "deepseekv3_v[56]",
    "deepseek_v41": "deepseekv4_1_flash.*",
    "gemma4": "diffusion_gemma|gemma4.*",
    "glm47": "glm.*|laguna.*",
    "hermes": "qwen2_5(_base|_v2)?|qwen3(_v2|_vl|_instruct_2507.*|_thinking_2507)?",
    "inkling": "inkling",
    "lfm2": "lfm2_2_5.*|lfm2_v2",
    "llama3_json": "llama3_[12]",
    "mistral": "mistral_(large|medium).*",
    "muse": "muse.*",
    "olmo3": "olmo3_instruct.*",
    "openai": "gptoss",
    "qwen3_coder": "nemotron.*|qwen3_[568].*|qwen3_coder.*",
}
FORMAT_OF = {
    name: format
    for name in NAMES
    for format, pattern in _TABLE.items()
    if re.fullmatch(pattern, name.removesuffix("_training"))
}
WITHOUT_CALLS = [name for name in NAMES if name not in FORMAT_OF]
TAUGHT = {name: "lfm2" for name in WITHOUT_CALLS if name.startswith("lfm2")}
"""These render no call, but offer tools in words that tell the format."""

UNESCAPED = ("lfm2_2_5", "lfm2_2_5_v2", "lfm2_2_5_vl_v2")
"""These put a string between quotes as it is, so one with a quote or a backslash cannot be recovered."""
ENDS_TURN_EARLY = [name for name in NAMES if name.startswith(("deepseek_r1_distill", "deepseekv3_v3"))]
"""These end the turn after every call from the second on, so a third call is outside the turn."""


def limits(name):
    """What must be left out of generated messages, because the template itself cannot write it."""
    return {"escapes": name not in UNESCAPED, "most_calls": 2 if name in ENDS_TURN_EARLY else 3}


def source(name):
    return (FOLDER / f"{name}.jinja").read_text(encoding="utf-8")


@functools.cache
def template(name):
    return ChatTemplate(source(name))
