"""What depends on the parts of an output: stop strings, thinking budgets, counts of tokens, and ids."""

import json
import random
import re

import pytest

import unbraid
from tests.proxy.fake_upstream import DONE, HANG, answer, event, piece
from tests.proxy.rig import CHATML, PATIENCE, QUESTION, TOOLS, calls_of, hermes_call
from unbraid.proxy.choice import StopStrings

pytestmark = pytest.mark.usefixtures("without_processes")

REASONING = ["<think>", "\n", "One", " END", "\n\n", "two", "\n", "</think>"]
both_arrivals = pytest.mark.parametrize("together", [False, True], ids=["one by one", "in one read"])


def tokens(texts, *, together=False, reason="stop", prompt_tokens=7):
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": len(texts)}
    steps = [*map(piece, texts), piece("", reason), event({"choices": [], "usage": usage}), DONE]
    return [b"".join(steps)] if together else steps


def parts(choice):
    return choice["message"].get("reasoning_content"), choice["message"]["content"], choice["finish_reason"]


def reasoning_tokens(completion):
    return completion["usage"]["completion_tokens_details"]["reasoning_tokens"]


@both_arrivals
@pytest.mark.parametrize(("stop", "text"), [("END", "Yes.\n\nNo. "), ("\n\n", "Yes."), ("ENDING", "Yes.\n\nNo. END")])
def test_a_stop_string_belongs_to_the_answer(proxy, upstream, stream, together, stop, text):
    upstream.script = tokens([*REASONING, "\n\n", "Yes.", "\n\n", "No.", " E", "ND"], together=together)
    assert parts(proxy.choice(stream, stop=stop)) == ("One END\n\ntwo", text, "stop")
    assert "stop" not in upstream.body


def test_a_stop_string_cuts_no_call(proxy, upstream, stream):
    upstream.script = f"Now E\n{hermes_call(city='END')}"
    choice = proxy.choice(stream, tools=TOOLS, stop="END")
    assert (choice["message"]["content"], calls_of(choice)) == ("Now E", [("get_weather", {"city": "END"})])


def test_at_a_stop_string_the_upstream_is_stopped_and_the_usage_is_known(start, upstream):
    progress = event({"choices": [{"text": ""}], "prompt_progress": {"total": 40, "cache": 30}})
    upstream.script = [progress, piece("Hi"), piece(" OVER"), HANG]
    messages = start(upstream_kind="llama.cpp").anthropic().messages
    message = messages.create(model="any", max_tokens=99, messages=QUESTION, stop_sequences=["END", "OVER"])
    assert (message.content[0].text, message.stop_reason, message.stop_sequence) == ("Hi ", "stop_sequence", "OVER")
    assert (message.usage.input_tokens, message.usage.cache_read_input_tokens, message.usage.output_tokens) == (
        10,
        30,
        2,
    )
    assert upstream.cancelled.wait(PATIENCE)


def test_each_choice_has_its_own_stop(proxy, upstream, stream):
    upstream.script = [piece("a END"), piece("b", index=1), piece("more"), piece("c END", index=1), HANG]
    completion = proxy.complete(stream, n=2, stop="END")
    assert [choice["message"]["content"] for choice in completion["choices"]] == ["a ", "bc "]


def test_too_many_stop_strings(proxy):
    assert proxy.error(400, stop=[str(number) for number in range(1025)])["param"] == "stop"


def test_the_stop_string_that_ends_first_wins_however_the_text_is_cut():
    chance = random.Random(1)
    for _ in range(2000):
        text = "".join(chance.choices("abc", k=12))
        strings = ["".join(chance.choices("abc", k=chance.randint(2, 5))) for _ in range(chance.randint(1, 3))]
        ends = [(end, -len(each)) for end in range(13) for each in strings if text[:end].endswith(each)]
        stop, sent = StopStrings(strings), []
        for part in re.findall(f".{{1,{chance.randint(1, 12)}}}", text):
            sent += [] if stop.matched else stop.cut([unbraid.Content(part)])
        assert "".join(each.text for each in sent + stop.release()) == (text[: sum(min(ends))] if ends else text)


@both_arrivals
def test_reasoning_tokens_are_counted(proxy, upstream, stream, together):
    upstream.script = tokens([*REASONING, "\n\n", "Yes", "."], together=together)
    assert reasoning_tokens(proxy.complete(stream)) == len(REASONING)
    assert proxy.openai().responses.create(model="any", input="Hi").usage.output_tokens_details.reasoning_tokens == 8
    upstream.script = tokens(REASONING[2:6], together=together, reason="length")
    assert reasoning_tokens(proxy.complete(stream, enable_thinking=True)) == 4
    upstream.script = tokens(["Yes", "."], together=together)
    assert proxy.complete(stream)["usage"]["completion_tokens_details"] is None


def test_an_engine_counts_the_tokens_of_its_chunks(start, upstream):
    counts = {"<think>\nA long thought": 9, "\n</think>": 11, "\n\nYes.": 14}
    chunks = [{"choices": [{"text": text}], "usage": {"completion_tokens": count}} for text, count in counts.items()]
    upstream.script = [*map(event, chunks), piece("", "stop"), DONE]
    assert reasoning_tokens(start(upstream_kind="vllm").complete()) == 11
    assert upstream.body["stream_options"]["continuous_usage_stats"]


def endless_reasoning(opener, reply, together=False):
    def script(body):
        if body["prompt"].endswith(("</think>\n\n", "abc<|end|><|start|>assistant")):
            return tokens([reply])
        steps = [piece(text, index=n) for text in [*opener, *"abcdefgh"] for n in range(body.get("n", 1))]
        return [b"".join(steps), HANG] if together else [*steps, HANG]

    return script


@both_arrivals
@pytest.mark.parametrize("opener", [[], ["<think>", "\n"]], ids=["the prompt opens it", "the model opens it"])
def test_a_thinking_budget_is_enforced(start, upstream, stream, together, opener):
    upstream.script = endless_reasoning(opener, hermes_call(), together)
    proxy = start(template=CHATML.replace("enable_thinking", str(not opener)), upstream_kind="llama.cpp")
    completion = proxy.complete(stream, tools=TOOLS, thinking_token_budget=5, max_tokens=50)
    (choice,) = completion["choices"]
    thought = "abcde"[: 5 - len(opener)]
    assert (choice["message"]["reasoning_content"], calls_of(choice)) == (
        thought,
        [("get_weather", {"city": "Zürich"})],
    )
    assert (reasoning_tokens(completion), completion["usage"]["completion_tokens"]) == (5, 6)
    assert upstream.body["prompt"].endswith(f"assistant\n<think>\n{thought}\n</think>\n\n")
    assert upstream.body["grammar"] == unbraid.gbnf("hermes", TOOLS, prompt=upstream.body["prompt"])
    assert upstream.body["max_tokens"] == 45
    assert upstream.cancelled.wait(PATIENCE)


def test_a_budget_in_a_format_of_messages_with_several_choices(start, upstream, stream):
    upstream.script = endless_reasoning(["<|channel|>analysis<|message|>"], "<|channel|>final<|message|>Yes.")
    template = "{% for m in messages %}<|start|>user<|message|>{{ m.content }}<|end|>{% endfor %}<|start|>assistant"
    completion = start("openai", template).complete(stream, n=2, thinking_token_budget=4)
    assert [parts(choice) for choice in completion["choices"]] == [("abc", "Yes.", "stop")] * 2


def test_reasoning_longer_than_a_parser_looks_back_is_closed_or_goes_on(proxy, upstream):
    long = "Hm. " * 10_000 + "So"
    upstream.script = endless_reasoning(["<think>", long], "Yes.")
    assert parts(proxy.choice(thinking_token_budget=3)) == (f"{long}a", "Yes.", "stop")
    upstream.script = answer(" no.\n</think>\n\nNo.")
    begun = {"role": "assistant", "content": "", "reasoning_content": long}
    choice = proxy.choice(messages=[*QUESTION, begun], continue_final_message=True, add_generation_prompt=False)
    assert upstream.body["prompt"].endswith(f"assistant\n<think>\n{long}")
    assert (choice["message"]["reasoning_content"].strip(), choice["message"]["content"]) == ("no.", "No.")


def test_a_budget_that_is_not_reached_or_is_zero_takes_one_request(proxy, upstream):
    upstream.script = tokens([*REASONING, "\n\n", "Yes", ".", "!"])
    assert parts(proxy.choice(thinking_token_budget=9, enable_thinking=False))[1] == "Yes.!"
    upstream.script = "Yes."
    assert parts(proxy.choice(thinking_token_budget=0, chat_template_kwargs={"enable_thinking": True}))[1] == "Yes."
    assert len(upstream.bodies) == 2


@pytest.mark.parametrize(
    ("owner", "card", "prompt_tokens", "limit", "reason"),
    [
        ("llamacpp", {"meta": {"n_ctx": 1000}}, 997, 32_000, "model_context_window_exceeded"),
        ("llamacpp", {"meta": {"n_ctx": 1000}}, 997, 3, "max_tokens"),
        ("llamacpp", {"meta": {"n_ctx": 1000}}, 7, 32_000, "max_tokens"),
        ("llamacpp", {}, 7, 32_000, "model_context_window_exceeded"),
        ("host", {}, 7, 32_000, "model_context_window_exceeded"),
        ("host", {}, 7, 100, "max_tokens"),
    ],
)
def test_a_filled_context_is_told_from_a_limit(proxy, upstream, owner, card, prompt_tokens, limit, reason):
    upstream.pose_as(owner, **card)
    upstream.script = tokens("abc", reason="length", prompt_tokens=prompt_tokens)
    with proxy.anthropic().messages.stream(model="any", messages=QUESTION, max_tokens=limit) as events:
        assert events.get_final_message().stop_reason == reason
    assert proxy.choice(max_tokens=limit)["finish_reason"] == "length"


def test_a_calls_id_is_new_to_the_conversation(start, upstream, stream):
    call = unbraid.ToolCall("functions.get_weather:0", "get_weather", '{"city": "Oslo"}')
    calling = unbraid.Message(tool_calls=[call])
    upstream.script = answer(unbraid.get_format("kimi_k2").render(unbraid.Message(tool_calls=[call, call])))
    messages = [*QUESTION, calling.to_openai(), {"role": "tool", "tool_call_id": call.id, "content": "Snow."}]
    calls = start("kimi_k2").choice(stream, messages=messages, tools=TOOLS)["message"]["tool_calls"]
    assert [each["id"] for each in calls] == ["functions.get_weather:1", "functions.get_weather:2"]


HI = {"token": "Hi", "logprob": -0.5, "bytes": [72, 105]}
YO = {"token": "Yo", "logprob": -0.25, "bytes": [89, 111]}


@pytest.mark.parametrize(
    "logprobs",
    [
        {"tokens": ["Hi"], "token_logprobs": [-0.5], "top_logprobs": [{"Hi": -0.5, "Yo": -0.25}]},
        {"content": [{**HI, "id": 3, "top_logprobs": [YO]}]},
    ],
    ids=["an engine's", "llama-server's"],
)
def test_log_probabilities_and_ids_come_back(proxy, upstream, logprobs):
    upstream.script = [
        piece("Hi", logprobs=logprobs, token_ids=[3], prompt_token_ids=[1, 2]),
        piece("", "stop", token_ids=[4]),
    ]
    reply = json.loads(proxy.post(logprobs=True, top_logprobs=1, return_token_ids=True).text)
    assert reply["choices"][0]["logprobs"]["content"] == [{**HI, "top_logprobs": [YO]}]
    assert (reply["prompt_token_ids"], reply["choices"][0]["token_ids"]) == ([1, 2], [3, 4])
    assert (upstream.body["logprobs"], upstream.body["return_token_ids"]) == (1, True)


def test_ids_that_could_not_be_exact_are_refused(start, proxy):
    assert start(upstream_kind="llama.cpp").error(400, return_token_ids=True)["param"] == "return_token_ids"
    assert proxy.error(400, return_token_ids=True, thinking_token_budget=5)["param"] == "return_token_ids"


MISTRAL_CALL = '[TOOL_CALLS]get_weather[ARGS]{"city": "Oslo"}'


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (MISTRAL_CALL, "foreign_markup"),
        ("Well. " * 2000 + f"\n{MISTRAL_CALL}", "foreign_markup"),
        (hermes_call(town="Oslo"), "unfit_arguments"),
        (f"<think>\nSo:\n{hermes_call()}\nYes.\n</think>\n\nI have looked.", "call_in_reasoning"),
        (f"Mistral writes:\n```\n{MISTRAL_CALL}\n```", None),
        (f"<think>\nSo:\n{hermes_call()}\nYes.\n</think>\n\n{hermes_call()}", None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_reply_that_parses_but_is_wrong_is_counted_and_logged(proxy, upstream, caplog, text, kind):
    upstream.script = answer(text)
    reply = proxy.complete(tools=TOOLS)
    assert re.findall(r"code=(\w+) reply=(\S+)\]", caplog.text) == [(kind, reply["id"])] * bool(kind)
    assert "Oslo" not in caplog.text
    for each in ("foreign_markup", "unfit_arguments", "call_in_reasoning"):
        assert proxy.metric(f'unbraid_problems_total{{kind="{each}"}}') == (each == kind)
