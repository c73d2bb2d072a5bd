"""Schemas that are small to write and dear to expand: what each costs, beside xgrammar's own tag.

.venv-engines/bin/python -m benchmarks.grammar_hard
"""

import multiprocessing
import resource
import tracemalloc

import xgrammar
from transformers import AutoTokenizer

import unbraid
from benchmarks.grammar_masks import FORMATS, MODEL, timed
from benchmarks.grammar_tools import HARD, tool
from unbraid.grammar import tag_for
from unbraid.tools.policy import policy_of

MOST_SECONDS = 20


def compiling(vocabulary, tag):
    return timed(xgrammar.GrammarCompiler(vocabulary, max_threads=1).compile_structural_tag, tag)[1]


def ours(vocabulary, format, tools):
    loosened = set()

    def build():
        unbraid.grammar._printed.cache_clear()
        policy = policy_of(tools, "auto", True)
        return tag_for(unbraid.get_format(format), tools, policy, "", on_loosened=lambda name, _: loosened.add(name))

    tag, building = timed(build)
    tracemalloc.start()
    build()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    result = "loosened" if loosened else "built"
    return f"{result} | {building * 1e3:.0f} | {peak / 2**20:.0f} | {compiling(vocabulary, tag) * 1e3:.0f}"


def theirs(vocabulary, format, tools):
    """In a process of its own, which is stopped when its time is up."""

    def measure(results):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))
        tag = xgrammar.get_model_structural_tag(FORMATS[format], tools=tools, reasoning=False)
        try:
            results.put(f"{compiling(vocabulary, tag) * 1e3:.0f}")
        except RuntimeError:
            results.put("refused")

    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    process = context.Process(target=measure, args=(results,))
    process.start()
    process.join()
    return f"over {MOST_SECONDS} s" if results.empty() else results.get()


def main():
    vocabulary = xgrammar.TokenizerInfo.from_huggingface(AutoTokenizer.from_pretrained(MODEL))
    print("| Format | Schema | Result | Build, ms | Build, MiB | Compile, ms | xgrammar's own |")
    print("|---|---|---|--:|--:|--:|--:|")
    for format in ("hermes", "qwen3_coder"):
        for name, schema in HARD.items():
            request = vocabulary, format, [tool("f", schema)]
            print(f"| `{format}` | {name} | {ours(*request)} | {theirs(*request)} |", flush=True)


if __name__ == "__main__":
    main()
