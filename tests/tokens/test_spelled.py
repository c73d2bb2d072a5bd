"""Markers that a model spells in ordinary tokens. In these tests «…» is spelled, and the rest is tokenized as usual."""

import functools
import random
import re

import msgspec
import pytest

import unbraid
from tests.support import calls_of, outcome, random_cuts, render, tool
from tests.tokens.test_reading import read
from tests.tokens.tokenizers import encode, spell, tags_in, tokenizer_for
from unbraid.tokens.engine_text import EngineText
from unbraid.tokens.masking import STAND_IN
from unbraid.tokens.spelled import MaskedParser
from unbraid.tokens.vocabulary import Vocabulary

TOOLS = [tool("f", s="string")]
F = ("f", {"s": "x"})
CALL = render("hermes", F)
BODY = CALL.removeprefix("<tool_call>").removesuffix("</tool_call>")


def ids_of(format, text):
    tokenizer = tokenizer_for(format)
    parts = re.split("[«»]", text)
    return [id for at, part in enumerate(parts) for id in (spell if at % 2 else encode)(tokenizer, part)]


def plain(text):
    return re.sub("[«»]", "", text)


@functools.cache
def vocabulary_for(format):
    return Vocabulary(tokenizer_for(format), unbraid.get_format(format))


def as_an_engine(format, ids, finish_reason, seed):
    """The ids come in steps, and their text lags by some characters, as under a stop string."""
    tokenizer, chance = tokenizer_for(format), random.Random(seed)
    source = EngineText(vocabulary_for(format))
    parser = MaskedParser(unbraid.get_format(format), source.mask, tools=TOOLS)
    events, seen, sent = [], [], 0
    for step in random_cuts(ids, chance, 4):
        seen += step
        text = tokenizer.decode(seen).rstrip("\ufffd")
        due = max(len(text) - seed * 7, sent)
        events += parser.feed(source.read(text[sent:due], step))
        sent = due
    events += parser.feed(source.read(tokenizer.decode(ids)[sent:], [tokenizer.eos_token_id]))
    return unbraid.collect(events + parser.finish(finish_reason))


def message_of(text, format="hermes", finish_reason="stop"):
    """The same from `Codec.read`, from `Codec.parser`, and from an engine's text and ids."""
    ids = ids_of(format, text)
    message = read(unbraid.Codec(tokenizer_for(format), format), ids, tools=TOOLS, finish_reason=finish_reason).message
    for seed in range(3):
        assert outcome(as_an_engine(format, ids, finish_reason, seed)) == outcome(message)
    return message


def codes(message):
    return [problem.code for problem in message.problems]


@pytest.mark.parametrize(
    ("text", "reasoning", "content", "count"),
    [
        (f"«{CALL}»", "", "", 1),
        (f"Checking.\n«{CALL}»\n", "", "Checking.", 1),
        (f"«{CALL}\n{CALL}»<|im_end|>", "", "", 2),
        (f"{CALL}\n«{CALL}»", "", "", 2),
        (f"«<tool_call>»{BODY}</tool_call>", "", "", 1),
        (f"<think>Hm.</think>«{CALL}»", "Hm.", "", 1),
        (f"<think>Hm «</think>\n{CALL}»", "Hm </think>", "", 1),
        (f"I use «<tool_call>» for it.\n«{CALL}»", "", "I use <tool_call> for it.", 1),
        (f"«{CALL}»\nNo, again.\n«{CALL}»", "", f"{CALL}\nNo, again.", 1),
        (f"```\ncode\n```\n«{CALL}»", "", "```\ncode\n```", 1),
    ],
)
def test_spelled_calls_that_end_the_output_are_recovered(text, reasoning, content, count):
    message = message_of(text)
    assert (message.reasoning.strip(), message.content.strip(), calls_of(message)) == (reasoning, content, [F] * count)
    assert (message.problems[-1].code, message.problems[-1].index) == ("spelled_call", count - 1)


@pytest.mark.parametrize(
    "text",
    [
        f"«{CALL}»\nThat is the file.",
        f"The file:\n```\n«{CALL}»\n```",
        f"```xml\n«{CALL}»",
        f"The file:\n```xml\n«{CALL}»",
        f"Inline `x «{CALL}»",
        f"It has:\n> «{CALL}»",
        f"It has:\n\n    «{CALL}»",
        f'It says "«{CALL}»',
        f'It says "now run «{CALL}»',
        f'It says "«{CALL}\n{CALL}»',
        f"It has:\n> «{CALL}\n{CALL}»",
        f"«{render('hermes', ('g', {'s': 'x'}))}»",
        f"«{render('hermes', ('f', {'s': [1, {}]}))}»",
        f"«{CALL}»\n«{render('hermes', ('g', {}))}»",
        "The opener is «<tool_call>»",
        "The closer is «</tool_call>»",
        "Private use: \U0010b000\U0010b001 «<think>»",
    ],
)
def test_any_other_stays_text(text):
    assert message_of(text) == unbraid.Message(plain(text))


@pytest.mark.parametrize("format", ["qwen3_coder", "minimax_m2"])
def test_a_spelled_section_that_stays_text_takes_its_calls_with_it(format):
    example = render(format, F, F).strip()
    for text in (f"It has:\n«{example}»\nin it.", f"It has:\n> «{render(format, F).strip()}»"):
        assert message_of(text, format) == unbraid.Message(plain(text))
    opener = example.partition("\n")[0]
    message = message_of(f"I write «{opener}» first.\n{render(format, F)}", format)
    assert (calls_of(message), message.problems) == ([F], [])


def test_a_cut_recovers_nothing():
    assert message_of(f"«{CALL}»", finish_reason="length") == unbraid.Message(CALL)


def test_a_spelled_closer_of_reasoning_is_reasoning():
    message = message_of("<think>It has «</think>» in it.</think>«<think>»Yes.")
    assert (message.reasoning, message.content) == ("It has </think> in it.", "<think>Yes.")


@pytest.mark.parametrize("format", ["hermes", "qwen3_coder", "glm47"])
def test_a_real_calls_value_may_end_in_a_spelled_call(format):
    value = "See:\n" + render(format, ("f", {"s": "x", "t": "y"})).strip()
    outer = render(format, ("f", {"s": value}))
    first, last = outer.index("See:"), outer.rindex("</tool_call>", 0, -len("</tool_call>")) + len("</tool_call>")
    text = f"{outer[:first]}«{outer[first:last]}»"
    assert calls_of(message_of(text + outer[last:], format)) == [("f", {"s": value})]
    assert all(arguments["s"] != "x" for _, arguments in calls_of(message_of(text, format)))


@pytest.mark.parametrize("format", ["hermes", "qwen3_coder", "glm47"])
@pytest.mark.parametrize("rest", ["", "\n", "\nCALL"])
def test_a_spelled_closer_ends_a_real_call(format, rest):
    call = render(format, F).strip()
    message = message_of(call.replace("</tool_call>", "«</tool_call>»") + rest.replace("CALL", call), format)
    assert (message.content, codes(message)) == ("", ["spelled_closer"])
    assert calls_of(message) == [F] * (1 + ("CALL" in rest))


@pytest.mark.parametrize(
    "format", ["qwen3_coder", "deepseek_v31", "kimi_k2", "kimi_k3", "glm47", "mistral", "gemma4", "lfm2", "hy_v3"]
)
def test_each_shape_of_opener(format):
    message = message_of(f"«{render(format, F).rpartition('response<|sep|>')[2]}»", format)
    assert (message.content, calls_of(message), codes(message)) == ("", [F], ["spelled_call"])


@pytest.mark.parametrize("format", ["openai", "beam", "muse", "inkling", "solar_open"])
def test_a_spelled_message_that_is_a_call(format):
    call, start = render(format, F), unbraid.get_format(format).messages.start
    reasoned = render(format, F, reasoning="Hm.")
    for text in (f"«{call}»", reasoned.replace(call, f"«{call}»"), reasoned.replace("Hm.", "Hm.«") + "»"):
        message = message_of(text, format)
        assert (message.content, calls_of(message), codes(message)) == ("", [F], ["spelled_call"])
    for example in (f"It has:\n«{start}{call}»\nin it.", f'It says "«{start}{call}»', f"It has «{call}»"):
        assert message_of(render(format, content=example), format) == unbraid.Message(plain(example))


def test_a_quoted_section_keeps_the_call_whose_own_opener_is_not_quoted():
    text = f'It says "«{render("kimi_k2", F)}»'
    assert message_of(text, "kimi_k2") == unbraid.Message(plain(text))


@pytest.mark.parametrize(
    ("format", "opener"), [("llama3_json", "<|python_tag|>"), ("pythonic", "<|python_tag|>"), ("xlam", "[TOOL_CALLS]")]
)
def test_a_spelled_opener_that_stays_text_takes_a_bare_call_with_it(format, opener):
    call = f"«{opener}»{render(format, F)}"
    assert calls_of(message_of(call, format)) == [F]
    for text in (f"It has:\n{call}\nThat is all.", f"It has:\n> {call}"):
        assert message_of(text, format) == unbraid.Message(plain(text))


def test_a_mention_holds_back_only_a_few_words():
    parser = unbraid.Codec(tokenizer_for("hermes"), "hermes").parser(tools=TOOLS)
    events = [event for id in ids_of("hermes", "Use «<tool_call>» to open a call") for event in parser.feed([id])]
    assert unbraid.collect(events).content == "Use <tool_call> to open a call"


def test_many_spelled_calls_are_probed_in_linear_time(monkeypatch):
    fed, feed = [], unbraid.Parser.feed

    class Counting(unbraid.Parser):
        def feed(self, delta):
            fed.append(len(delta))
            return feed(self, delta)

    monkeypatch.setattr("unbraid.tokens.spelled.Parser", Counting)
    text = f"«{CALL * 100}» No."
    unbraid.Codec(tokenizer_for("hermes"), "hermes").read(ids_of("hermes", text), tools=TOOLS, finish_reason="stop")
    assert len(CALL) * 100 < sum(fed) < 2 * len(text)


def test_an_engines_text_without_ids_reads_as_text():
    source = EngineText(vocabulary_for("hermes"))
    assert source.read(CALL, []) == CALL


def test_the_ids_of_text_that_another_parser_took_are_passed_over():
    tokenizer = tokenizer_for("hermes")
    source = EngineText(vocabulary_for("hermes"), after=encode(tokenizer, "</think>")[0])
    assert source.read("", ids_of("hermes", "About «<tool_call>»")) == ""
    assert source.read(CALL, ids_of("hermes", f".</think>{CALL}")) == CALL


@pytest.mark.parametrize("format", ["hermes", "qwen3_coder", "glm47", "kimi_k2", "mistral", "gemma4"])
def test_any_mixture_reads_alike_however_it_arrives(format, rounds=12):
    call = render(format, F).strip()
    tags = tags_in(render(format, F, reasoning="Hm"))
    parts = [call, call, call, *tags, "\n", "Text. ", "```\n", call[: len(call) // 2]]
    chance = random.Random(0)
    for _ in range(rounds):
        text = "".join(chance.choices(parts, k=chance.randint(1, 5)))
        share = chance.choice([0.2, 0.6, 1])
        pieces = re.split(f"({'|'.join(map(re.escape, tags))})", text)
        mixed = "".join(f"«{piece}»" if chance.random() < share else piece for piece in pieces)
        assert not STAND_IN.search(msgspec.json.encode(message_of(mixed, format)).decode()), mixed
