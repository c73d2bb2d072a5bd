"""`unbraid serve` in front of the real llama-server and a real model. Outputs are short, as a CPU writes them."""

import json

import pytest
from huggingface_hub import hf_hub_download

from tests.engines.proxy.llama_server import llama_server
from tests.engines.rigs.model_folder import GRANITE
from tests.proxy.rig import TOOLS, calls_of, named, serve_command
from unbraid import Format
from unbraid.declaration import JsonCall

PATIENCE = 600
WEATHER = {"messages": [{"role": "user", "content": "What is the weather in Paris?"}], "tools": TOOLS, "temperature": 0}


def user(text):
    return {"messages": [{"role": "user", "content": text}], "temperature": 0}


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    with llama_server(tmp_path_factory.mktemp("llama") / "log") as url:
        yield url


@pytest.fixture(scope="module")
def proxy(upstream, tmp_path_factory):
    log = tmp_path_factory.mktemp("proxy") / "log"
    with serve_command(log, "--upstream", upstream, "--model", GRANITE, patience=PATIENCE) as (client, _):
        yield client


def test_a_real_call_comes_back_and_its_result_gets_an_answer(proxy):
    completions = proxy.openai().chat.completions
    first = completions.create(model=GRANITE, **WEATHER)
    message = first.choices[0].message
    (call,) = message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("get_weather", {"city": "Paris"})
    assert (first.choices[0].finish_reason, message.content) == ("tool_calls", None)
    assert first.usage.completion_tokens > 16

    result = {"role": "tool", "tool_call_id": call.id, "content": '{"celsius": 23, "sky": "sunny"}'}
    history = {**WEATHER, "messages": [*WEATHER["messages"], message, result]}
    chunks = list(completions.create(model=GRANITE, **history, stream=True, max_tokens=48))
    answer = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert "23" in answer
    assert "<|" not in answer


@pytest.mark.parametrize("choice", [named("get_time"), "required"])
def test_a_prefilled_call(proxy, choice):
    fields = {**user("Hello from Rome!"), "tools": TOOLS, "parallel_tool_calls": False, "max_tokens": 24}
    ((name, arguments),) = calls_of(proxy.choice(True, **fields, tool_choice=choice))
    assert name in (["get_weather", "get_time"] if choice == "required" else ["get_time"])
    assert arguments == {"city": "Rome"}


def test_a_stop_string_in_a_call_completes_nothing(proxy):
    choice = proxy.choice(**WEATHER, stop="aris")
    assert (calls_of(choice), choice["message"]["content"], choice["finish_reason"]) == ([], "", "stop")


def test_several_choices_and_their_usage(proxy):
    completion = proxy.complete(**user("Count to ten."), n=2, max_tokens=3)
    assert [choice["finish_reason"] for choice in completion["choices"]] == ["length", "length"]
    assert completion["usage"]["completion_tokens"] == 6


def test_a_json_answer(proxy):
    schema = {"type": "object", "properties": {"yes": {"type": "boolean"}}, "required": ["yes"]}
    wanted = {"type": "json_schema", "json_schema": {"name": "a", "schema": {**schema, "additionalProperties": False}}}
    answer = proxy.choice(**user("Is ice cold?"), response_format=wanted, max_tokens=24)["message"]["content"]
    assert list(json.loads(answer)) == ["yes"]


def test_its_error_is_passed_on(proxy):
    assert "exceeds the available context size" in proxy.error(400, **user("a " * 3000))["message"]


def test_a_formats_special_tokens_are_kept(upstream, tmp_path):
    """Granite's own markers are plain tokens, so it is made to write a special one that a format declares."""
    with open(hf_hub_download(GRANITE, "tokenizer.json"), "rb") as file:
        (token,) = (entry for entry in json.load(file)["added_tokens"] if entry["content"] == "<tools>")
    assert token["special"]
    Format(name="special", calls=(JsonCall("<tools>", "</tools>"),)).save(tmp_path / "format.json")
    arguments = ["--upstream", upstream, "--model", GRANITE, "--format", tmp_path / "format.json"]
    with serve_command(tmp_path / "log", *arguments, patience=PATIENCE) as (proxy, _):
        choice = proxy.choice(**user("Hi"), logit_bias={token["id"]: 100}, max_tokens=1)
    assert choice["message"]["content"] == "<tools>"
