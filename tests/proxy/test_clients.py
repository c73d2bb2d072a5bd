"""Other people's clients, through the proxy."""

import asyncio
import json
import subprocess
import sys

import openai
import pytest
from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.proxy.rig import PATIENCE, QUESTION, TOOLS, hermes_call


def two_step_model(last_words):
    """Each step needs the result of the one before it in the prompt."""

    def script(body):
        if "sunny at 14:05" in body["prompt"]:
            return last_words
        if "14:05" in body["prompt"]:
            return f"<think>\nNow the weather.\n</think>\n\n{hermes_call('get_weather')}"
        return hermes_call("get_time")

    return script


def get_time(city: str) -> str:
    return f"14:05 in {city}"


def get_weather(city: str) -> str:
    return f"{city} is sunny at 14:05"


def test_the_official_client_runs_a_tool_loop(proxy, upstream, stream):
    upstream.script = two_step_model("It is sunny.")
    completions, messages = proxy.openai().chat.completions, [*QUESTION]

    def ask():
        if not stream:
            return completions.create(model="any", messages=messages, tools=TOOLS).choices[0]
        with completions.stream(model="any", messages=messages, tools=TOOLS) as chunks:
            return chunks.get_final_completion().choices[0]

    for function in (get_time, get_weather):
        choice = ask()
        (call,) = choice.message.tool_calls
        assert (choice.finish_reason, call.function.name) == ("tool_calls", function.__name__)
        result = function(**json.loads(call.function.arguments))
        messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": result}]
    assert ask().message.content == "It is sunny."
    assert f"Now the weather.\n</think>\n\n{hermes_call('get_weather')}" in upstream.body["prompt"]


class Forecast(BaseModel):
    sky: str


@pytest.mark.parametrize(
    ("output_type", "last_words", "output"),
    [
        (str, "It is sunny.", "It is sunny."),
        (Forecast, hermes_call("final_result", sky="sunny"), Forecast(sky="sunny")),
    ],
    ids=["text", "typed, which requires a call"],
)
def test_pydantic_ai_runs_a_tool_loop(proxy, upstream, stream, output_type, last_words, output):
    script = two_step_model(last_words)
    # A model whose call has been begun for it does not reason first.
    upstream.script = script if output_type is str else lambda body: script(body).rpartition("\n\n")[2]

    async def run():
        async with openai.AsyncOpenAI(base_url=proxy.url, api_key="none", max_retries=0) as client:
            model = OpenAIChatModel("org/model", provider=OpenAIProvider(openai_client=client))
            agent = Agent(model, instructions="Be brief.", tools=[get_time, get_weather], output_type=output_type)
            if not stream:
                return (await agent.run(QUESTION[0]["content"])).output
            async with agent.run_stream(QUESTION[0]["content"]) as result:
                return await result.get_output()

    assert asyncio.run(run()) == output
    assert len(upstream.bodies) == 3
    assert "Zürich is sunny" in upstream.body["prompt"]


# By a phrase of the probe's question. The first that is in the prompt counts.
PROBE_ANSWERS = {
    "temp_c": "It is 18 degrees and clear.",
    "Tokyo": f"{hermes_call(city='Paris')}\n{hermes_call(city='Tokyo')}",
    "17 + 25": "42",
    "Design review": hermes_call(
        "create_event",
        title="Review",
        attendees=[{"name": "Ana", "email": "a@example.com"}],
        location={"city": "Berlin"},
    ),
    "Grüße": hermes_call("save_note", title="Grüße", body="Café in 東京 🚀"),
    "time is it": '<tool_call>\n{"name": "get_server_time"}\n</tool_call>',
    "Lisbon": hermes_call(city="Lisbon"),
    "9.11": f"<think>\nNine tenths is more.\n</think>\n\n{hermes_call('record_answer', answer='9.9')}",
    "Paris": hermes_call(city="Paris"),
}


def test_canitoolcall_probe_passes(proxy, upstream, tmp_path):
    upstream.script = lambda body: next(text for phrase, text in PROBE_ANSWERS.items() if phrase in body["prompt"])
    report = tmp_path / "report.json"
    command = ["-m", "canitoolcall", "probe", "--base-url", proxy.url, "--model", "org/model", "--json", report]
    run = subprocess.run([sys.executable, *command], capture_output=True, text=True, timeout=PATIENCE)
    assert run.returncode == 0, run.stdout + run.stderr
    outcomes = json.loads(report.read_bytes())["outcomes"]
    assert [(outcome["status"], outcome["warnings"]) for outcome in outcomes] == [("pass", [])] * 27
