"""What a structural tag costs xgrammar, beside xgrammar's own tag for the same format and tools.

.venv-engines/bin/python -m benchmarks.grammar_masks
"""

import json
import statistics
import time

import xgrammar
from transformers import AutoTokenizer

import unbraid

MODEL = "ibm-granite/granite-4.0-350m"
FORMATS = {"hermes": "qwen_3", "qwen3_coder": "qwen_3_coder"}
ROUNDS = 3


def tools(count, salt):
    """Tools with three to eight arguments. `salt` keeps unbraid from answering out of its cache."""
    types = ("string", "integer", "boolean")
    for number in range(count):
        properties = {f"{key}_{number}": {"type": types[n % 3]} for n, key in enumerate("abcdefgh"[: 3 + number % 6])}
        schema = {"type": "object", "title": salt, "properties": properties, "required": list(properties)[:2]}
        yield {"type": "function", "function": {"name": f"tool_{number}", "parameters": schema}}


def timed(action, *arguments, **options):
    start = time.process_time()
    result = action(*arguments, **options)
    return result, time.process_time() - start


def costs(vocabulary, tag, tokens):
    """Seconds to compile, and for the mean mask."""
    grammar, compiling = timed(xgrammar.GrammarCompiler(vocabulary, max_threads=1).compile_structural_tag, tag)
    matcher, mask = xgrammar.GrammarMatcher(grammar), xgrammar.allocate_token_bitmask(1, vocabulary.vocab_size)
    masks = []
    for token in tokens:
        masks.append(timed(matcher.fill_next_token_bitmask, mask)[1])
        assert matcher.accept_token(token)
    return compiling, statistics.mean(masks)


def main():
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    vocabulary = xgrammar.TokenizerInfo.from_huggingface(tokenizer)
    arguments = json.dumps({"a_0": 'A line of "text", and then another.\n' * 5, "b_0": 1234, "c_0": True})
    message = unbraid.Message("I will call it now.", "", [unbraid.ToolCall("id", "tool_0", arguments)])
    print("| Format | Tools | Build, ms | Compile, ms | xgrammar's own | Mask, µs | xgrammar's own |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for format, theirs in FORMATS.items():
        tokens = tokenizer.encode(unbraid.get_format(format).render(message))
        for count in (5, 100):
            rounds = []
            for salt in range(ROUNDS):
                offered = list(tools(count, str(salt)))
                tag, building = timed(unbraid.structural_tag, format, offered)
                their_tag = xgrammar.get_model_structural_tag(theirs, tools=offered, reasoning=False)
                rounds.append((building, *costs(vocabulary, tag, tokens), *costs(vocabulary, their_tag, tokens)))
            build, compiling, mask, their_compiling, their_mask = map(min, zip(*rounds, strict=True))
            figures = build * 1e3, compiling * 1e3, their_compiling * 1e3, mask * 1e6, their_mask * 1e6
            print(f"| `{format}` | {count} | {' | '.join(f'{figure:.0f}' for figure in figures)} |")


if __name__ == "__main__":
    main()
