"""The real coding agents and libraries, through `unbraid serve`, over a scripted model."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.engines.clients.libraries import ANSWERED, LIBRARIES
from tests.engines.clients.stage import FORBIDDEN, NOTE, ROOT, Stage, without_network
from tests.engines.clients.users import AGENTS

CLIENTS = [*AGENTS, *LIBRARIES]


@pytest.fixture(scope="module")
def installed():
    subprocess.run([Path(__file__).with_name("install")], check=True)


@pytest.fixture(scope="module")
def stage(installed):
    with Stage() as opened:
        yield opened


def steps_to_the_answer(outcome):
    """What the model did, apart from titles and summaries. A client that asks again in silence adds a step."""
    assert f"{ANSWERED}: {NOTE}" in outcome["reply"], outcome["reply"] + outcome["log"]
    assert len(outcome["statuses"]) == len(outcome["steps"])
    assert not any(FORBIDDEN in body["prompt"] for body in outcome["bodies"])
    return [step for step in outcome["steps"] if step != "aside"]


@pytest.mark.parametrize(
    ("client", "streamed"), [*((client, "streamed") for client in CLIENTS), *((name, "whole") for name in LIBRARIES)]
)
def test_a_tool_loop_takes_two_requests(stage, client, streamed):
    outcome = stage.play(client, streamed=streamed)
    assert steps_to_the_answer(outcome) == ["call", "answer"]
    # opencode first asks for a title.
    assert outcome["statuses"] == [200] * (3 if client == "opencode" else 2)
    assert all("grammar" in body for body in outcome["bodies"][-2:])
    # Claude Code asks not to see the reasoning, so it comes back only in its signature.
    assert client not in AGENTS or "I should read it." in outcome["bodies"][-1]["prompt"]
    assert "The grammar holds" not in outcome["log"]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_cut_or_broken_call_does_not_run_and_the_client_goes_on(stage, client):
    outcome = stage.play(client, ["cut", "broken", "recovered"])
    assert steps_to_the_answer(outcome) == ["cut", "broken", "recovered", "answer"]
    assert set(outcome["statuses"]) == {200}


@pytest.mark.parametrize("agent", AGENTS)
def test_an_agent_recognises_a_full_context_and_makes_a_summary(stage, agent):
    outcome = stage.play(agent, ["detour", "full context"])
    assert steps_to_the_answer(outcome) == ["detour", "full context", "call", "answer"]
    assert outcome["steps"][outcome["steps"].index("full context") + 1] == "aside"


def test_agents_finish_a_tool_loop_through_mend_on_a_vllm_with_the_wrong_parser(installed):
    agents = ["Codex", "Claude Code"]
    command = without_network("tests.engines.clients.wrong_parser", *agents)
    outcome = json.loads(subprocess.check_output(command, cwd=ROOT, text=True).splitlines()[-1])
    assert ("<tool_call>" in outcome["unmended"]["content"], bool(outcome["unmended"]["tool_calls"])) == (True, False)
    for agent in agents:
        assert outcome[agent]["reply"].strip() == f"{ANSWERED}: {NOTE}.", outcome[agent]["reply"] + outcome["log"]
        assert NOTE in outcome[agent]["last_prompt"]
    answered = re.findall(r" /v1/(\w+): (\d+) in ", outcome["log"])
    assert answered == [("responses", "200")] * 2 + [("messages", "200")] * 2
