"""canitoolcall's fixtures, judged by its own checks. `python -m tests.conformance` prints the table."""

import random
from collections import Counter

from canitoolcall import checks, fixtures
from canitoolcall.results import Observation, ParsedToolCall, ParseResult, Status
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk

import unbraid
from tests.support import random_cuts, stream

FAMILIES = fixtures.load_families()
FIXTURES = fixtures.load_fixtures()

KNOWN_DIFFERENCES = {
    "llama/l4-truncated-missing-close-bracket": "we keep the finished first call of a list that is cut in its second",
    "gemma4/vllm-text-before-call": "it drops a space before a call, which two other fixtures keep",
}

# What an operator would pick for each fixture's model: the first entry that its repository's name contains.
_FORMAT_BY_MODEL = {
    "qwen3-hermes": {"": "hermes"},
    "qwen3-xml": {"": "qwen3_coder"},
    "gpt-oss": {"": "openai"},
    "glm": {"": "glm47"},
    "mistral": {"": "mistral"},
    "gemma4": {"": "gemma4"},
    "llama": {"Llama-4": "pythonic", "": "llama3_json"},
    "kimi": {"K3": "kimi_k3", "": "kimi_k2"},
    "deepseek": {
        "V4.1": "deepseek_v41",
        "V4": "deepseek_v4",
        "V3.2": "deepseek_v32",
        "V3.1": "deepseek_v31",
        "": "deepseek_v3",
    },
}


def format_of(fixture):
    return next(name for part, name in _FORMAT_BY_MODEL[fixture.family].items() if part in fixture.models[0])


def options_of(fixture):
    prompt = fixture.generation_prompt
    if prompt is None:
        models = FAMILIES[fixture.family].reference_models
        prompt = next(model.default_generation_prompt for model in models if model.repo == fixture.models[0])
    reason = "length" if "truncated" in fixture.tags else "stop"
    return {"format": format_of(fixture), "tools": list(fixture.tools), "prompt": prompt, "finish_reason": reason}


def collected(pieces, options):
    return _result(unbraid.collect(stream(pieces, hold=0, **options)))


def from_the_wire(pieces, options):
    """What the official client accumulates."""
    wire, client = unbraid.OpenAIStream(), ChatCompletionStreamState()
    for chunk in wire.feed(stream(pieces, hold=None, **options)) + wire.finish(options["finish_reason"]):
        client.handle_chunk(ChatCompletionChunk.model_validate(chunk))
    message = client.current_completion_snapshot.choices[0].message
    calls = tuple(ParsedToolCall(call.function.name, call.function.arguments) for call in message.tool_calls or ())
    return ParseResult(message.content, getattr(message, "reasoning_content", None), calls)


def _result(message):
    calls = tuple(ParsedToolCall(call.name, call.arguments) for call in message.tool_calls)
    return ParseResult(message.content, message.reasoning, calls)


def failures(fixture, observe):
    """Every check that is not a strict pass, whole, per character or in random cuts."""
    text, options = fixture.raw_output, options_of(fixture)
    chunkings = {"whole": [text], "characters": list(text)}
    chunkings |= {f"cuts {seed}": random_cuts(text, random.Random(seed), 9 * seed) for seed in (1, 2)}
    streams = {name: observe(pieces, options) for name, pieces in chunkings.items()}
    observation = Observation(_result(unbraid.parse(text, **options)), streams)
    rows = checks.run_checks(fixture, FAMILIES[fixture.family], observation)
    assert rows
    return [row for row in rows if row.status is not Status.PASS]


def main():
    total = Counter(fixture.family for fixture in FIXTURES)
    passed = [Counter(f.family for f in FIXTURES if not failures(f, observe)) for observe in (collected, from_the_wire)]
    print("| Family | Fixtures | `Message`, `hold=0` | Wire, `hold=None` |\n|---|---|---|---|")
    for family in sorted(total):
        print(f"| {family} | {total[family]} | {passed[0][family]} | {passed[1][family]} |")
    print(f"| **All** | {total.total()} | {passed[0].total()} | {passed[1].total()} |")


if __name__ == "__main__":
    main()
