"""How many valid calls Granite 4.0 350M writes in llama-server at temperature 1, without and with the GBNF.

.venv-engines/bin/python -m benchmarks.grammar_llama
"""

import json
import statistics
import tempfile
from pathlib import Path

import jsonschema
from transformers import AutoTokenizer

import unbraid
from benchmarks.grammar_tools import BOOLEAN, INTEGER, STRING, record, tool
from tests.engines.grammar.llama import serve
from tests.engines.proxy.llama_server import weights
from tests.engines.rigs.model_folder import GRANITE

FORMAT = "hermes"
MOST_TOKENS = 400

_PERSON = record(["name"], name=STRING, email={**STRING, "format": "email"})
SCHEMAS = {
    "get_weather": record(["city", "unit"], city=STRING, unit={"enum": ["celsius", "fahrenheit"]}),
    "create_event": record(
        ["title", "day", "place"],
        title={**STRING, "maxLength": 60},
        day={**STRING, "format": "date"},
        place=record(["city"], city=STRING, room=INTEGER),
        guests={"type": "array", "items": _PERSON},
    ),
    "write_file": record(["path", "content"], path=STRING, content=STRING, append=BOOLEAN),
    "order": record(
        ["article", "quantity"],
        article={**STRING, "pattern": "^[A-Z]{2}-[0-9]{4}$"},
        quantity={**INTEGER, "minimum": 1, "maximum": 20},
    ),
    "set_light": record(["room", "level"], room=STRING, level={"type": "number", "minimum": 0, "maximum": 1}),
}
TOOLS = [tool(name, schema) for name, schema in SCHEMAS.items()]

REQUESTS = [
    "Create an event titled Launch on 3 March 2027 in Berlin, room 12, with Ann (ann@example.com).",
    "Order 3 of article kx 1042.",
    "Dim the kitchen light to 40 percent.",
    "What is the weather in Paris?",
    "How warm is it in Tokyo and in Lima?",
    "Tell me the temperature in Oslo, in kelvin.",
    "Is it raining in São Paulo?",
    "Weather for New York, in F please.",
    "Do I need a coat in Zürich today?",
    "Plan a review in Madrid, room 4, on 2027-05-17.",
    "Put lunch with Raj and Mei in Rome in my calendar for the first of June 2027.",
    "Book the workshop in Vienna, room twelve, on 9 September 2027.",
    "Add the party in Lisbon on New Year's Eve 2026.",
    "Set up a call with bo@example.com in Cairo on 2027-01-20, titled Budget.",
    "Write hello world to hello.txt.",
    'Save the line print("hi") as main.py.',
    "Append the word done to the file log.txt.",
    'Write {"debug": true} to config.json.',
    "Create notes.md with two lines: milk, and eggs.",
    r"Write the path C:\temp\new into where.txt.",
    "Order two dozen of AB-1234.",
    "I need one ZZ-0001.",
    "Buy five of article 7731 from series QT.",
    "Order AB-1111 and CD-2222, two each.",
    "Get me half a dozen of mn-5050.",
    "Turn the bedroom light fully on.",
    "Switch off the light in the hall.",
    "Set the office light to 75.",
    "Make the living room light half as bright as it can be.",
    "Lights in the garage to a quarter, please.",
]


class Granite:
    def __init__(self, server, tools):
        self._server = server
        self._tools = tools
        self._tokenizer = AutoTokenizer.from_pretrained(GRANITE)

    def reply(self, request, tool_choice, seed):
        """The message and its number of tokens. With no `tool_choice` there is no grammar."""
        tools = self._tools
        messages = [{"role": "user", "content": request}]
        prompt = self._tokenizer.apply_chat_template(messages, tools=tools, add_generation_prompt=True, tokenize=False)
        grammar = unbraid.gbnf(FORMAT, tools, tool_choice=tool_choice, prompt=prompt) if tool_choice else ""
        sampling = {"samplers": ["temperature"], "temperature": 1, "seed": seed}
        reply = self._server.complete(prompt=prompt, grammar=grammar, n_predict=MOST_TOKENS, **sampling)
        reason = "stop" if reply["stop_type"] == "eos" else "length"
        message = unbraid.parse(reply["content"], FORMAT, tools=tools, prompt=prompt, finish_reason=reason)
        return message, reply["tokens_predicted"]


def is_valid(call):
    validator = jsonschema.Draft202012Validator(
        SCHEMAS.get(call.name, False), format_checker=jsonschema.FormatChecker()
    )
    return validator.is_valid(json.loads(call.arguments))


def verdict(message):
    if any(problem.kind == "truncated" for problem in message.problems):
        return "cut"
    if any(problem.kind != "repaired" for problem in message.problems) or not all(map(is_valid, message.tool_calls)):
        return "invalid"
    return "valid" if message.tool_calls else "no call"


def main():
    print("| Grammar | Only valid calls | A broken or invalid call | No call | Cut in a call | Tokens, median |")
    print("|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder, serve(weights(), Path(folder) / "log", context=2048) as server:
        granite = Granite(server, TOOLS)
        for tool_choice in (None, "auto", "required"):
            replies = [granite.reply(request, tool_choice, seed) for seed, request in enumerate(REQUESTS)]
            verdicts = [verdict(message) for message, _ in replies]
            counts = " | ".join(str(verdicts.count(kind)) for kind in ("valid", "invalid", "no call", "cut"))
            tokens = statistics.median(count for _, count in replies)
            print(f"| {f'`{tool_choice}`' if tool_choice else 'None'} | {counts} | {tokens:.0f} |", flush=True)
        message, tokens = granite.reply("Say hello.", "required", 0)
        print(f"\nAsked to say hello under `required`: {verdict(message)}, {tokens} tokens.")


if __name__ == "__main__":
    main()
