"""What a structural tag costs, beside xgrammar's own tag for the same format and tools.

.venv-engines/bin/python -m benchmarks.grammar_masks [-f FORMAT] [-w WORKLOAD]
"""

import argparse
import json
import statistics
import time

import xgrammar
from transformers import AutoTokenizer

import unbraid
import unbraid.grammar
from benchmarks import grammar_tools

MODEL = "ibm-granite/granite-4.0-350m"
FORMATS = {
    "hermes": "qwen_3",
    "qwen3_coder": "qwen_3_coder",
    "glm47": "glm_4_7",
    "deepseek_v4": "deepseek_v4",
    "kimi_k2": "kimi",
    "llama3_json": "llama",
    "gemma4": "gemma_4",
}
WORKLOADS = {
    "25 tools": grammar_tools.ordinary(25),
    "250 tools": grammar_tools.ordinary(250),
    "maxLength": grammar_tools.with_max_length(25),
    "minLength": grammar_tools.with_min_length(25),
    "coding agent": grammar_tools.coding_agent(),
}
ROUNDS = 5
SLOW_SECONDS = 3
"""What takes longer is measured only once."""


def timed(action, *arguments):
    start = time.process_time()
    result = action(*arguments)
    return result, time.process_time() - start


class Contender:
    """The least that one way of making a tag has cost, in seconds. Nothing is cached between rounds."""

    def __init__(self, vocabulary, build, tokens):
        self._vocabulary = vocabulary
        self._build = build
        self._tokens = tokens
        self._starts = []
        self._masks = []

    def run(self):
        if self._starts and self.start() > SLOW_SECONDS:
            return
        tag, building = timed(self._build)
        compiler = xgrammar.GrammarCompiler(self._vocabulary, max_threads=1)
        grammar, compiling = timed(compiler.compile_structural_tag, tag)
        self._starts.append(building + compiling)
        self._masks.append(list(self._walk(grammar)))

    def _walk(self, grammar):
        matcher = xgrammar.GrammarMatcher(grammar)
        mask = xgrammar.allocate_token_bitmask(1, self._vocabulary.vocab_size)
        for position, token in enumerate(self._tokens):
            yield timed(matcher.fill_next_token_bitmask, mask)[1]
            assert matcher.accept_token(token), f"the grammar refuses token {position} of the call"

    def start(self):
        return min(self._starts)

    def mask(self):
        return statistics.mean(map(min, zip(*self._masks, strict=True)))


def row(tokenizer, vocabulary, format, workload):
    tools, (name, arguments) = WORKLOADS[workload]
    message = unbraid.Message("I will call it now.", "", [unbraid.ToolCall("id", name, json.dumps(arguments))])
    output = unbraid.get_format(format).render(message)

    def our_tag():
        unbraid.grammar._printed.cache_clear()
        return unbraid.structural_tag(format, tools)

    def their_tag():
        return xgrammar.get_model_structural_tag(FORMATS[format], tools=tools, reasoning=False)

    ours = Contender(vocabulary, our_tag, tokenizer.encode(output))
    theirs = Contender(vocabulary, their_tag, tokenizer.encode(output))
    for _ in range(ROUNDS):
        ours.run()
        theirs.run()
    starts = f"{ours.start() * 1e3:.0f} | {theirs.start() * 1e3:.0f} | {ours.start() / theirs.start():.2f}"
    masks = f"{ours.mask() * 1e6:.0f} | {theirs.mask() * 1e6:.0f} | {ours.mask() / theirs.mask():.2f}"
    return f"| `{format}` | {workload} | {starts} | {masks} |"


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("-f", "--format", action="append", choices=FORMATS)
    options.add_argument("-w", "--workload", action="append", choices=WORKLOADS)
    chosen = options.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    vocabulary = xgrammar.TokenizerInfo.from_huggingface(tokenizer)
    print("| Format | Tools | Build and compile, ms | xgrammar's own | Ratio | Mask, µs | xgrammar's own | Ratio |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for format in chosen.format or FORMATS:
        for workload in chosen.workload or WORKLOADS:
            print(row(tokenizer, vocabulary, format, workload), flush=True)


if __name__ == "__main__":
    main()
