"""No valid value is refused. Each schema is made at random around a value, and jsonschema agrees that it fits."""

import json
import random
import re

import jsonschema
import pytest

import unbraid
from tests.engines.grammar.matching import Tag
from tests.engines.grammar.walks import WALKS
from tests.grammar.samples import SYNTAXES, message, record, tool

_PIECES = [*"ab1 -.é語🎉<>&\"'\\\n\t[]{},:", "</p>", "<b>", "]]"]
_KEYS = ["a", "ab", "b", "a b", "é", "x-1", "A", "c.d"]


class Maker:
    def __init__(self, seed):
        self._random = random.Random(seed)

    def pair(self, depth=0):
        """A value and a schema that it fits."""
        makers = [self._string, self._string, self._number] + [self._list, self._object] * (depth < 2)
        value, schema = self._random.choice(makers)(depth)
        same_type = {"type": schema["type"]}
        return value, self._random.choice(
            [
                *[schema] * 4,
                {"anyOf": [schema, {"type": "null"}]},
                {"allOf": [same_type, schema]},
                {"oneOf": [{"type": "boolean"}, schema]},
                {**same_type, "enum": [value]},
            ]
        )

    def _some(self, **keywords):
        return {keyword: value for keyword, value in keywords.items() if self._random.random() < 0.4}

    def _slack(self):
        return self._random.choice([0, 0, 1, 300, 10**6])

    def _string(self, depth):
        text = "".join(self._random.choices(_PIECES, k=self._random.randrange(6)))
        lengths = self._some(minLength=max(len(text) - self._slack(), 0), maxLength=len(text) + self._slack())
        return text, {"type": "string", **lengths, **self._some(pattern=self._pattern(text))}

    def _pattern(self, text):
        if self._random.random() < 0.3:
            return f"^[^“#]{{{len(text)},{len(text) + self._slack()}}}$"
        start = self._random.randint(0, len(text))
        end = self._random.randint(start, len(text))
        atoms = "".join(self._atom(character) for character in text[start:end])
        return f"({'^' * (start == 0)}{atoms}{'$' * (end == len(text))}|^#$)"

    def _atom(self, character):
        atoms = [atom for atom in (".", r"\w", r"\W", r"\s", r"\S", "[^a]") if re.fullmatch(atom, character)]
        return self._random.choice([re.escape(character), *atoms]) + self._random.choice(["", "", "+", "*", "{1,3}"])

    def _number(self, depth):
        number = self._random.choice([0, 7, -12, 1000, 2**53, 0.5, -17.25, 99.99])
        bounds = self._some(
            minimum=number - self._slack(), maximum=number + self._slack(), exclusiveMaximum=1.7976931348623157e308
        )
        return number, {"type": "integer" if isinstance(number, int) else "number", **bounds}

    def _list(self, depth):
        pairs = [self.pair(depth + 1) for _ in range(self._random.randrange(3))]
        lengths = self._some(minItems=len(pairs), maxItems=len(pairs) + self._slack())
        items = [schema for _, schema in pairs] or [True]
        return [value for value, _ in pairs], {"type": "array", "prefixItems": items, **lengths}

    def _object(self, depth):
        pairs = {key: self.pair(depth + 1) for key in self._random.sample(_KEYS, self._random.randrange(4))}
        named = [key for key in sorted(pairs) if self._random.random() < 0.7]
        schema = record(named[: self._random.randrange(3)], **{key: pairs[key][1] for key in named})
        others = [pairs[key][1] for key in pairs if key not in named]
        schema["additionalProperties"] = {"anyOf": others} if others else False
        return {key: value for key, (value, _) in pairs.items()}, schema


@pytest.mark.parametrize("name", SYNTAXES)
def test_what_the_parser_reads_back_as_a_valid_value_is_accepted(name):
    format = unbraid.get_format(name)
    checked = 0
    for seed in range(WALKS // 2):
        value, schema = Maker(f"{name} {seed}").pair()
        jsonschema.Draft202012Validator(schema).validate(value)
        tools = [tool("f", record(["v"], v=schema))]
        output = format.render(message(("f", {"v": value})))
        calls = unbraid.parse(output, format, tools=tools).tool_calls
        if [json.loads(call.arguments) for call in calls] == [{"v": value}]:
            checked += 1
            assert Tag(format, tools, tool_choice="required").accepts(output), (schema, output)
    assert checked >= WALKS // 3
