"""Seeded messages, written by a template and read back. Detection's own probes and transcripts play no part."""

import json
import random

import unbraid

_PLAIN = [
    "Paris",
    "two words",
    " ",
    "  ",
    "\n",
    "\n\n",
    "\t",
    "é",
    "東京",
    "🙂",
    "<b>",
    "a < b",
    "&amp;",
    "{",
    "}",
    "]",
]
_PLAIN += [",", ")", ":", "=", "007", "1.50", "null", "None", "true", "```", "</think>", "</tool_call>x", "\u2028"]
_NEEDS_ESCAPING = ['"', "'", "\\", "\\n", "\\u00e9", '{"k": "v"}', "\r\n"]
_NAMES = ["search", "get_weather", "readFile", "f2", "mcp__files__list", "db.query", "web-fetch"]
_KEYS = ["path", "query", "name", "arguments", "max_results", "type", "n", "Value2"]
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null", list: "array"}
_QUESTION = "What now?"


def _value(chance, pieces, depth=0):
    kind = chance.choice(["string"] * 4 + ["scalar"] * 2 + (["list", "object"] if depth < 3 else []))
    if kind == "string":
        return "".join(chance.choices(pieces, k=chance.randrange(6)))
    if kind == "scalar":
        return chance.choice([0, -17, 2**70, 0.25, -1.5e-07, True, False, None])
    if kind == "list":
        return [_value(chance, pieces, depth + 1) for _ in range(chance.randrange(4))]
    return _object(chance, pieces, depth + 1)


def _object(chance, pieces, depth=0):
    return {key: _value(chance, pieces, depth) for key in chance.sample(_KEYS, chance.randrange(4))}


def _schema(value):
    if not isinstance(value, dict):
        return {"type": _TYPES[type(value)]}
    properties = {key: {"description": "A value.", **_schema(member)} for key, member in value.items()}
    return {"type": "object", "properties": properties, "required": []}


def tools_for(calls):
    return [
        {"type": "function", "function": {"name": name, "description": "A tool.", "parameters": _schema(arguments)}}
        for name, arguments in calls
    ]


def write(template, calls, content="", reasoning=""):
    """The prompt, and the output that the template gives for this message after it."""
    message = {"role": "assistant", "content": content}
    if reasoning and template.history.reasoning_field:
        message["reasoning"] = reasoning
    message["tool_calls"] = [
        {"id": f"call_{position}", "function": {"name": name, "arguments": arguments}}
        for position, (name, arguments) in enumerate(calls)
    ]
    question, tools = {"role": "user", "content": _QUESTION}, tools_for(calls) or None
    prompt = template.render([question], tools, add_generation_prompt=True)
    whole = template.render(template.history.adapt([question, message]), tools)
    # A prompt may end with markup that history lacks, such as an opened thought. Drop it, a marker at a time.
    while not whole.startswith(prompt):
        prompt = prompt[:-1] if prompt[-1].isspace() else prompt[: max(map(prompt.rfind, "<[⟦"))]
        assert _QUESTION in prompt
    return prompt, whole[len(prompt) :].rstrip()


def check(template, format, seed, messages, *, escapes=True, most_calls=3):
    """Assert that generated messages come back from the template with the same calls, answer and reasoning."""
    chance = random.Random(seed)
    pieces = _PLAIN + _NEEDS_ESCAPING if escapes else _PLAIN
    most_calls = most_calls if template.history.parallel_calls else 1
    for _ in range(messages):
        names = chance.sample(_NAMES, min(chance.choice([0, 1, 1, 1, 2, 3]), most_calls))
        calls = [(name, _object(chance, pieces)) for name in names]
        content = "Sure: 1 < 2, naïvely." if not calls or chance.random() < 0.3 else ""
        reasoning = "Hmm, let me see.\nYes." if chance.random() < 0.4 else ""
        if calls and content and format.name == "openai":
            # This template takes the text beside a call for reasoning, and refuses a message that has both.
            content, reasoning = "", content
        prompt, output = write(template, calls, content, reasoning)

        message = unbraid.parse(output, format, tools=tools_for(calls) or None, prompt=prompt)

        read = [(call.name, json.loads(call.arguments)) for call in message.tool_calls]
        assert json.dumps(read, sort_keys=True) == json.dumps(calls, sort_keys=True), output
        # Many templates leave out the reasoning, and some the text beside calls.
        assert message.content.strip() == (content if content in output else ""), output
        assert message.reasoning.strip() == (reasoning if reasoning in output else ""), output
        assert {problem.kind for problem in message.problems} <= {"repaired"}, output
