"""What the doctor asks. Each request has one plain right answer, which a model of a billion parameters can give."""

from typing import Any

from msgspec import Struct

from unbraid.doctor.replies import Json, Reply, decoded

GREETING = {"messages": [{"role": "user", "content": "Say hello."}], "max_tokens": 16, "temperature": 0}
NOTE = "Grüße aus Köln, 東京 и Москва 🌞"
FORECAST = "sleet"
FILE = '''\
import re
import sys

HEADING = re.compile(r"^(#+)\\s+(.*)$")
ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}


def escape(text):
    """Make text safe for a page."""
    return "".join(ESCAPES.get(char, char) for char in text)


def convert(line):
    match = HEADING.match(line)
    if match is None:
        return f"<p>{escape(line)}</p>"
    level = len(match[1])
    return f"<h{level}>{escape(match[2])}</h{level}>"


def main(path):
    with open(path, encoding="utf-8") as file:
        lines = [line.rstrip("\\n") for line in file]
    print("\\n".join(convert(line) for line in lines if line))


if __name__ == "__main__":
    main(sys.argv[1])
'''
_TOKENS_INTO_THE_CALL = 48  # Past the name and the path in every format, and far from the file's end.
_CHARACTERS_A_TOKEN = 4


class Probe(Struct, frozen=True, eq=False):
    """A request, which is sent whole and then streamed."""

    name: str
    question: str
    tools: list[Json] = []
    wanted: list[tuple[str, Json]] = []
    """The calls that were asked for."""
    options: Json = {}

    def request(self, max_tokens: int, history: list[Json], *, stream: bool) -> Json:
        request = {"messages": [{"role": "user", "content": self.question}, *history], **self.options}
        request |= {"tools": self.tools} if self.tools else {}
        request |= {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
        return request | {"max_tokens": max_tokens, "temperature": 0}

    def is_met_by(self, calls: list[tuple[str, Any]]) -> bool:
        """`calls` are names and decoded arguments. Their order is free."""
        given = [_loosely(list(call)) for call in calls]
        return len(given) == len(self.wanted) and all(_loosely(list(call)) in given for call in self.wanted)


def _loosely(value: Any) -> Any:
    """Case and the whitespace around a string are the model's to choose. `True` is not 1."""
    if isinstance(value, dict):
        return {key: _loosely(member) for key, member in value.items()}
    if isinstance(value, list):
        return [*map(_loosely, value)]
    return value.strip().casefold() if isinstance(value, str) else (value, isinstance(value, bool))


def _object(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _tool(name: str, description: str, /, **properties: Json) -> Json:
    function = {"name": name, "description": description, "parameters": _object(**properties)}
    return {"type": "function", "function": function}


_STRING = {"type": "string"}
_WEATHER = _tool("get_weather", "Get the current weather in a city.", city=_STRING)
_TIME = _tool("get_time", "Get the current time in a city.", city=_STRING)
_SAVE = _tool("save_note", "Save a note.", text=_STRING)
_WRITE = _tool("write_file", "Write a text file.", path=_STRING, content=_STRING)
_ORDER = _tool(
    "place_order",
    "Order an item.",
    item=_object(name=_STRING, price={"type": "number"}),
    quantity={"type": "integer"},
    express={"type": "boolean"},
    zip_code=_STRING,
    tags={"type": "array", "items": _STRING},
)
_PARIS, _TOKYO = ("get_weather", {"city": "Paris"}), ("get_weather", {"city": "Tokyo"})
_IN_PARIS = "What is the weather in Paris?"

ONE_CALL = Probe("one_call", _IN_PARIS, [_WEATHER], [_PARIS])
PARALLEL = Probe(
    "parallel_calls",
    "What is the weather in Paris and in Tokyo? Make both calls at once.",
    [_WEATHER],
    [_PARIS, _TOKYO],
    {"parallel_tool_calls": True},
)
NON_ASCII = Probe("non_ascii", f"Save a note with exactly this text: {NOTE}", [_SAVE], [("save_note", {"text": NOTE})])
TYPED = Probe(
    "typed_arguments",
    'Order 3 of the item "lamp" at a price of 19.5, by express, to zip code 90210, with the tags "gift" and "fragile".',
    [_ORDER],
    [
        (
            "place_order",
            {
                "item": {"name": "lamp", "price": 19.5},
                "quantity": 3,
                "express": True,
                "zip_code": "90210",  # In a format of tags, only the schema tells that this is no number.
                "tags": ["gift", "fragile"],
            },
        )
    ],
)
LONG_FILE = Probe(
    "long_file",
    f"Write the file page.py with exactly this content:\n\n{FILE}",
    [_WRITE],
    [("write_file", {"path": "page.py", "content": FILE})],
)
CUT = Probe("cut_call", LONG_FILE.question, LONG_FILE.tools, LONG_FILE.wanted)
# Left to itself, a model would answer the first of these in words, and call `get_weather` for the other two.
REQUIRED = Probe("tool_choice_required", "Say hello to Paris.", [_WEATHER], options={"tool_choice": "required"})
NAMED = Probe(
    "tool_choice_named",
    _IN_PARIS,
    [_WEATHER, _TIME],
    options={"tool_choice": {"type": "function", "function": {"name": "get_time"}}},
)
NONE = Probe("tool_choice_none", _IN_PARIS, [_WEATHER], options={"tool_choice": "none"})
RESULT = Probe("tool_result", _IN_PARIS, [_WEATHER])
REASONING = Probe("reasoning", "What is 17 times 3? Think briefly, then answer with the number.")

PROBES = (ONE_CALL, PARALLEL, NON_ASCII, TYPED, LONG_FILE, CUT, REQUIRED, NAMED, NONE, RESULT, REASONING)
"""In the order of asking: `CUT` needs the reply to `LONG_FILE`, and `RESULT` the reply to `ONE_CALL`."""


def turn_with_result(first: Reply, body: str) -> list[Json]:
    """The endpoint's own message goes back as an agent would send it, since some need their own fields in it."""
    if len(first.calls) == 1 and not first.faults and isinstance(decoded(first.calls[0].arguments), dict):
        document, id = decoded(body), first.calls[0].id
        message = {name: value for name, value in document["choices"][0]["message"].items() if value is not None}
    else:
        id = "a1b2c3d4e"  # Mistral's templates take nine letters and digits, and nothing else.
        call = {"id": id, "type": "function", "function": {"name": "get_weather", "arguments": '{"city": "Paris"}'}}
        message = {"tool_calls": [call]}
    result = {"role": "tool", "tool_call_id": id, "content": f'{{"weather": "{FORECAST}", "celsius": 2}}'}
    return [{"role": "assistant", "content": "", **message}, result]


def limit_inside_the_call(uncut: Reply) -> int:
    """A token limit that falls in the file, going by how much came before the call when there was no such limit."""
    before = len(uncut.reasoning) + (len(uncut.content) if uncut.calls else 0)
    after = sum(len(call.arguments) for call in uncut.calls) or len(uncut.content)
    total = uncut.tokens("completion") or (before + after) // _CHARACTERS_A_TOKEN
    hidden = 0 if uncut.reasoning else uncut.tokens("reasoning") or 0
    return hidden + total * before // max(before + after, 1) + _TOKENS_INTO_THE_CALL
