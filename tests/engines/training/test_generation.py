"""The streamer and the logits processor, inside transformers' own `generate`."""

import runpy
import threading

import pytest
import torch
from msgspec.structs import replace

import unbraid
from tests.engines.training.tiny import tiny_model
from tests.support import render
from tests.test_docs import ROOT
from tests.tokens.tokenizers import encode, tokenizer_for

PARAMETERS = {
    "type": "object",
    "properties": {"on": {"enum": [1, 2]}},
    "required": ["on"],
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": "lamp", "parameters": PARAMETERS}}]
TOKENIZER = tokenizer_for("hermes")
CODEC = unbraid.Codec(TOKENIZER, "hermes")
SPARE_ROWS = 40


@pytest.fixture(scope="module")
def generate():
    model = tiny_model(len(TOKENIZER) + SPARE_ROWS)
    usual = {"eos_token_id": CODEC.stop_ids, "pad_token_id": TOKENIZER.pad_token_id}

    def generate(prompts, **options):
        ids = torch.tensor(prompts)
        output = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=240, **usual, **options)
        return output[:, ids.shape[1] :]

    return generate


def forcing():
    codec = unbraid.Codec(TOKENIZER, replace(CODEC.format, reasoning=()))  # A random model would reason for ever.
    return codec.logits_processor(TOOLS, tool_choice="required", parallel_tool_calls=False)


def assert_one_call(ids):
    reading = CODEC.read(ids, tools=TOOLS)
    assert (reading.faults, [call.name for call in reading.message.tool_calls]) == ([], ["lamp"]), TOKENIZER.decode(ids)


@pytest.mark.parametrize(
    "options",
    [{"do_sample": True, "num_return_sequences": 3}, {"num_beams": 3}, {"prompt_lookup_num_tokens": 5}],
    ids=["a batch", "beams", "drafts"],
)
def test_a_random_model_is_made_to_call(generate, options):
    prompt = encode(TOKENIZER, render("hermes", ("lamp", {"on": 3})) + "<|im_end|>Now.")
    assert not CODEC.read(generate([prompt])[0], tools=TOOLS).well_formed
    for row in generate([prompt], logits_processor=[forcing()], **options):
        assert_one_call(row)


def test_the_hooks_start_afresh_for_each_turn(generate):
    seen = []
    hooks = {"streamer": CODEC.streamer(seen.append, tools=TOOLS), "logits_processor": [forcing()]}
    first = encode(TOKENIZER, "On.")
    # The second prompt goes on from the first, and is shorter than that with its output.
    for prompt in (first, first + encode(TOKENIZER, " Again."), first):
        seen.clear()
        (ids,) = generate([prompt], **hooks)
        assert_one_call(ids)
        assert seen == hooks["streamer"].events
        assert hooks["streamer"].message.tool_calls[0].arguments == CODEC.read(ids).message.tool_calls[0].arguments


def test_a_prompt_is_not_taken_for_output_after_generate_has_raised(generate):
    def interrupt(ids, scores):
        raise RuntimeError

    streamer, first = CODEC.streamer(tools=TOOLS), encode(TOKENIZER, "Put it on.")
    with pytest.raises(RuntimeError):
        generate([first], streamer=streamer, logits_processor=[interrupt])
    history = encode(TOKENIZER, "\n" + render("hermes", ("lamp", {"on": 1})) + "<|im_end|>Again.")
    (ids,) = generate([first + history], streamer=streamer, logits_processor=[forcing()])
    assert (len(streamer.message.tool_calls), streamer.message.content) == (1, CODEC.read(ids).message.content)


def test_events_can_be_read_in_another_thread(generate):
    streamer = CODEC.streamer(tools=TOOLS, timeout=60)
    options = {"streamer": streamer, "logits_processor": [forcing()]}
    thread = threading.Thread(target=generate, args=[[encode(TOKENIZER, "On.")]], kwargs=options)
    thread.start()
    kinds = [type(event) for event in streamer]
    thread.join()
    assert (kinds[0], kinds[-1]) == (unbraid.CallStart, unbraid.CallEnd)
    with pytest.raises(TimeoutError):
        next(iter(CODEC.streamer(timeout=0.01)))


def test_the_prompt_that_generate_is_given_counts(generate):
    streamer = CODEC.streamer()
    generate([encode(TOKENIZER, "<think>")], streamer=streamer)
    assert isinstance(streamer.events[0], unbraid.Reasoning)


def test_misuse(generate):
    with pytest.raises(ValueError, match="reads one output, but `generate` makes 2"):
        generate([[1], [2]], streamer=CODEC.streamer())
    with pytest.raises(ValueError, match="tool"):
        CODEC.logits_processor(tool_choice="required")


@pytest.mark.parametrize("name", unbraid.list_formats())
def test_every_format_can_write_a_call_and_stop_only_after_it(name):
    tokenizer = tokenizer_for(name)
    codec = unbraid.Codec(tokenizer, name)
    processor = codec.logits_processor(TOOLS, tool_choice="required")
    ids = [0]

    def allowed():
        return processor(torch.tensor([ids]), torch.zeros(1, len(tokenizer)))[0].isfinite()

    for position, id in enumerate(encode(tokenizer, render(name, ("lamp", {"on": 1})))):
        mask = allowed()
        assert mask[id], tokenizer.decode([*ids[1:], id])
        assert position or not mask[codec.stop_ids].any()
        ids.append(id)
    assert allowed()[codec.stop_ids].any()


def test_the_example_runs_a_tool_loop(capsys):
    messages = runpy.run_path(str(ROOT / "examples" / "generate_streaming.py"))["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant", "tool", "assistant"]
    assert messages[2]["content"]["city"] == "Lisbon"
    assert "21" in messages[3]["content"]
    assert "CallStart" in capsys.readouterr().out
