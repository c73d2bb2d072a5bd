"""Generated messages and outputs, for any format."""

import json

import msgspec
from hypothesis import strategies as st

import unbraid
from tests.support import can_reason, message_of, tool

# Fragments that trouble one syntax or another, but are no format's markup.
_AWKWARD = [*"\"'\\\n\t\r <>&{}[](),:;=`é日🌊\x00", "null", "007", "True", "\\n", "\\u12", "&amp;", "]]>", "</", "```"]
STRINGS = st.lists(st.sampled_from(_AWKWARD) | st.text("abc ", max_size=3), max_size=6).map("".join)
KEYS = st.sampled_from(["a", "city", "name", "arguments", "max_rows", "größe", "_n", "from"])
SCALARS = STRINGS | st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
VALUES = st.recursive(SCALARS, lambda v: st.lists(v, max_size=3) | st.dictionaries(KEYS, v, max_size=3), max_leaves=6)
PROSE = st.lists(st.sampled_from(["Sure", "a < b", "é日🌊", "1.", "{x}", "[y]", '"q"', "x\n\ny"]), max_size=3).map(
    " ".join
)


def schema_of(value):
    if isinstance(value, dict):
        return {"type": "object", "properties": {key: schema_of(child) for key, child in value.items()}}
    if isinstance(value, list):
        return {"type": "array", "prefixItems": [schema_of(item) for item in value]}
    names = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
    return {"type": names[type(value)]}


@st.composite
def messages(draw, format):
    """A message, and tools that describe its calls."""
    arguments = draw(st.lists(st.dictionaries(KEYS, VALUES, max_size=3), max_size=3))
    calls = list(zip(["f", "get-time.v2", "_g"], arguments, strict=False))
    tools = [tool(name, **schema_of(given)["properties"]) for name, given in calls] + [tool("unused")]
    return message_of(*calls, content=draw(PROSE), reasoning=draw(PROSE) if can_reason(format) else ""), tools


def markers_of(format):
    def strings(value):
        if isinstance(value, str):
            return [value.replace("{suffix}", "").replace("{name}", "f")]
        children = value.values() if isinstance(value, dict) else value if isinstance(value, (list, tuple)) else ()
        return [text for child in children for text in strings(child)]

    fields = msgspec.to_builtins(unbraid.get_format(format))
    parts = [fields.get(name) for name in ("calls", "section", "reasoning", "answer", "messages", "stop")]
    return sorted(set(filter(None, strings(parts))))


@st.composite
def damaged_outputs(draw, format):
    """Rendered messages with markers and fragments put in and stretches taken out, and the tools to read them with."""
    message, tools = draw(messages(format))
    text = unbraid.get_format(format).render(message)
    fragments = st.sampled_from([*markers_of(format), *_AWKWARD, "\n```\n", "\ud83d", json.dumps("🌊")[1:-1], text])
    for _ in range(draw(st.integers(0, 4))):
        at = draw(st.integers(0, len(text)))
        text = text[:at] + draw(fragments | st.text(max_size=2)) + text[at + draw(st.integers(0, 12)) :]
    return text, draw(st.sampled_from([tools, tools, None, []]))
