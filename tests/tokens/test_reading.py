"""Outputs as token ids."""

import pickle
import random
import subprocess
import sys

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unbraid
from tests.oracles import check_events, check_spans
from tests.strategies import damaged_outputs
from tests.support import ALL_FORMATS, calls_of, outcome, random_cuts, render, tool
from tests.tokens.tokenizers import EOS, PAD, encode, spell, tokenizer_for, tokenizer_with

TOOLS = [tool("f", s="string")]
CALL = render("hermes", ("f", {"s": "Zürich"}))
HERMES = tokenizer_for("hermes")
STOP = encode(HERMES, "<|im_end|>")


def read(codec, ids, **options):
    """Read ids, having checked that feeding them one by one gives the same."""
    reading = codec.read(ids, **options)
    check_spans("?" if ids else "", reading, len(ids))
    reason = options.pop("finish_reason", None)
    parser = codec.parser(**options)
    events = [event for id in ids for event in parser.feed([id])] + parser.finish(reason)
    check_events(events)
    assert outcome(unbraid.collect(events)) == outcome(reading.message)
    return reading


@pytest.fixture
def codec():
    return unbraid.Codec(HERMES, "hermes")


@pytest.mark.parametrize("format", ALL_FORMATS)
@given(data=st.data(), kind=st.sampled_from(["bytes", "pieces"]), seed=st.integers(0, 99))
def test_ids_read_as_their_text_does(format, data, kind, seed):
    text, tools = data.draw(damaged_outputs(format))
    tokenizer = tokenizer_for(format, "bytes" if "▁" in text else kind)  # Pieces decode that sign as a space.
    codec = unbraid.Codec(tokenizer, format)
    ids = encode(tokenizer, text.encode(errors="ignore").decode() + ".")
    reading = codec.read([*ids, tokenizer.eos_token_id], tools=tools)
    in_text = unbraid.read(tokenizer.decode(ids), format, tools=tools)
    check_spans(text, reading, len(ids) + 1)
    assert (outcome(reading.message), reading.well_formed) == (outcome(in_text.message), in_text.well_formed)
    parser = codec.parser(tools=tools)
    events = [event for piece in random_cuts(ids, random.Random(seed), 3) for event in parser.feed(piece)]
    assert outcome(unbraid.collect(events + parser.finish("stop"))) == outcome(reading.message)


def test_spans_count_tokens(codec):
    parts = [
        ("reasoning", "<think>日本語</think>"),
        ("content", "Hi 🌊"),
        ("call", CALL),
        ("markup", "<|im_end|>" + PAD),
    ]
    ids = [id for _, text in parts for id in encode(HERMES, text)]
    reading = read(codec, ids, tools=TOOLS)
    assert [(span.kind, HERMES.decode(ids[span.start : span.end])) for span in reading.spans] == parts
    assert reading.well_formed


def test_a_token_belongs_to_the_span_in_which_it_starts():
    tokenizer = tokenizer_with([])
    tokenizer.add_tokens([".\n<tool", "call>Bye"])
    ids = encode(tokenizer, f"Hi.\n{CALL}Bye")
    reading = read(unbraid.Codec(tokenizer, "hermes"), ids, finish_reason="stop")
    found = [(span.kind, tokenizer.decode(ids[span.start : span.end])) for span in reading.spans]
    assert found == [("content", "Hi.\n<tool"), ("call", CALL.removeprefix("<tool") + "Bye")]


@pytest.mark.parametrize("format", ["hermes", "openai", "glm47", "kimi_k2", "mistral", "gemma4", "minimax_m3"])
def test_markers_that_are_spelled_in_other_tokens_are_text(format):
    tokenizer = tokenizer_for(format)
    codec = unbraid.Codec(tokenizer, format)
    text = "Say:\n" + render(format, ("f", {"s": "x"}), reasoning="Hm") + unbraid.get_format(format).stop[0]
    message = read(codec, spell(tokenizer, text) + codec.stop_ids[:1], tools=TOOLS).message
    assert message == unbraid.Message(text)

    before, after = render(format, ("f", {"s": "HERE"})).split("HERE")
    tags = "".join(tag for tag in tokenizer.get_added_vocab() if '"' not in tag)
    ids = encode(tokenizer, before) + spell(tokenizer, tags) + encode(tokenizer, after) + codec.stop_ids[:1]
    assert calls_of(read(codec, ids, tools=TOOLS).message) == [("f", {"s": tags})]


def test_an_id_past_the_tokenizers_end_is_a_problem_and_the_call_survives(codec):
    ids = encode(HERMES, CALL)
    reading = read(codec, [*ids[:5], 10**6, *ids[5:], 10**6 + 1, *STOP], tools=TOOLS)
    (problem,) = reading.message.problems
    assert (problem.code, "1000000" in problem.message) == ("unknown_token", True)
    assert (calls_of(reading.message), reading.well_formed) == ([("f", {"s": "Zürich"})], False)
    assert (reading.spans[0].kind, reading.spans[0].problems) == ("call", [problem])


def test_a_marker_that_is_no_single_token_matches_as_text():
    tokenizer = tokenizer_with(["<think>", "</think>"])
    message = read(unbraid.Codec(tokenizer, "hermes"), spell(tokenizer, "<think>" + CALL)).message
    assert (message.content, calls_of(message)) == ("<think>", [("f", {"s": "Zürich"})])


def test_markers_with_a_suffix():
    tokenizer = tokenizer_with(["<think:v2>", "</think:v2>", "<｜hy_eos:v2｜>"])
    codec = unbraid.Codec(tokenizer, "hy_v3")
    ids = encode(tokenizer, "<think:v2>a") + spell(tokenizer, "</think:v2>") + encode(tokenizer, "<｜hy_eos:v2｜>")
    reading = read(codec, ids)
    assert (reading.message.reasoning, reading.cut) == ("a</think:v2>", False)


def test_the_characters_that_hide_a_marker_may_be_the_models_own(codec):
    text = "\U0010b001<tool_call>\U0010b000\U0010b002</think>"
    assert read(codec, spell(HERMES, text)).message.content == text


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
@pytest.mark.parametrize("text", ["🌊" * 20, "日本語 東京の" * 9, "a\ufffdé\ufffd"])
def test_characters_that_are_split_over_tokens(kind, text):
    tokenizer = tokenizer_for("hermes", kind)
    codec = unbraid.Codec(tokenizer, "hermes")
    assert read(codec, encode(tokenizer, text)).message.content == text
    cut = encode(tokenizer, "a🌊")[:-1]
    assert read(codec, cut + encode(tokenizer, "<|im_end|>")).message.content == tokenizer.decode(cut)


@given(st.lists(st.integers(0, 299), max_size=80))
def test_any_bytes_decode_as_the_tokenizer_decodes_them(ids):
    assert read(unbraid.Codec(HERMES, "kimi_k2"), ids).message.content == HERMES.decode(ids)


@pytest.mark.parametrize(
    ("ending", "cut"),
    [("", True), (PAD * 2, True), (EOS, False), ("<|im_end|>" + PAD * 3, False), ("<|im_end|>" + EOS * 2, False)],
)
def test_padding_is_not_content_and_the_last_id_tells_of_a_cut(codec, ending, cut):
    reading = read(codec, encode(HERMES, "Hi" + ending))
    assert (reading.message, reading.cut) == (unbraid.Message("Hi"), cut)
    assert read(codec, encode(HERMES, "Hi" + ending), finish_reason="length").cut
    assert not read(codec, encode(HERMES, "Hi" + ending), finish_reason="stop").cut


def test_a_stop_token_that_more_text_follows_is_text(codec):
    assert read(codec, encode(HERMES, "a<|im_end|>b") + STOP).message.content == "a<|im_end|>b"


@pytest.mark.parametrize("begun", ["", "So " * 200])
def test_the_prompt_decides_where_the_output_begins(codec, begun):
    text = f"<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>assistant\n<think>\n{begun}"
    for prompt in (text, encode(HERMES, text), encode(HERMES, PAD + text + PAD)):
        assert read(codec, encode(HERMES, "Hm</think>Hi"), prompt=prompt).message == unbraid.Message("Hi", "Hm")
    assert read(codec, encode(HERMES, "Hi"), prompt=spell(HERMES, "<think>")).message == unbraid.Message("Hi")


def test_a_prefilled_answer_keeps_the_space_that_continues_it():
    tokenizer = tokenizer_for("hermes", "pieces")
    codec = unbraid.Codec(tokenizer, "hermes")
    assert read(codec, encode(tokenizer, "The")).message.content == "The"
    assert read(codec, encode(tokenizer, "The"), prompt="<|im_start|>assistant\nYes.").message.content == " The"


@pytest.mark.parametrize("container", [tuple, iter, numpy.array, lambda ids: list(numpy.array(ids))])
def test_containers(codec, container):
    assert codec.read(container(encode(HERMES, "Hi"))).message.content == "Hi"


@pytest.mark.parametrize(
    ("ids", "error", "words"),
    [
        ([-100], ValueError, "-100 is not a token id"),
        ([[1, 2], [3, 4]], ValueError, "batch of 2, where one row is expected"),
        (numpy.ones((2, 3), int), ValueError, "batch of 2"),
        ([1.0], TypeError, "token ids"),
        ({"ids": [1]}, TypeError, "token ids, not dict"),
        (b"Hi", TypeError, "token ids, not bytes"),
    ],
    ids=str,
)
def test_what_is_no_row_of_ids(codec, ids, error, words):
    for use in (codec.read, codec.parser().feed, lambda prompt: codec.read([], prompt=prompt)):
        with pytest.raises(error, match=words):
            use(ids)


@pytest.mark.parametrize("as_batch", [lambda ids: [ids], numpy.atleast_2d, lambda ids: {"input_ids": [ids]}])
def test_a_batch_of_one_is_a_row(codec, as_batch):
    ids, prompt = encode(HERMES, "Hm</think>Hi"), encode(HERMES, "<think>")
    assert codec.read(as_batch(ids), prompt=as_batch(prompt)).message == unbraid.Message("Hi", "Hm")


def test_a_codec_can_be_pickled(codec):
    copy = pickle.loads(pickle.dumps(codec))
    assert calls_of(copy.read(encode(HERMES, CALL)).message) == [("f", {"s": "Zürich"})]
    assert copy.stop_ids == codec.stop_ids == encode(HERMES, "<|im_end|><|endoftext|><|end_of_text|><|eot_id|>" + EOS)


def test_what_is_no_tokenizer():
    with pytest.raises(TypeError, match="transformers tokenizer or processor, not str"):
        unbraid.Codec("Qwen/Qwen3-8B")


def test_the_core_needs_no_library_of_tokenizers():
    code = "import sys, unbraid; unbraid.Codec; unbraid.read('', 'hermes'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"transformers", "tokenizers", "torch", "numpy", "jinja2", "jsonschema"}.intersection(loaded)
