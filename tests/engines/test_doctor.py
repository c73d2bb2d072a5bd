"""`unbraid doctor` on the real `vllm serve` over a scripted model, and on llama-server with a real small one."""

import json

import pytest
from msgspec.structs import replace

from tests.cli.support import calls_in, json_lines
from tests.cli.support import unbraid as run
from tests.doctor.scripted import having, right_answer, writing
from tests.engines.plugins.cases import in_the_sweep
from tests.engines.proxy.llama_server import llama_server
from tests.engines.rigs.vllm_server import VllmServer
from tests.proxy.rig import serve_command
from unbraid.doctor import probes
from unbraid.doctor.endpoint import Endpoint

WITH_CALLS = {"one_call", "parallel_calls", "non_ascii", "typed_arguments", "long_file"}


def doctor(url, *options):
    result = run("doctor", url, "--json", *options)
    assert result.exit_code != 2, result.stderr
    checks = {check["name"]: check for check in json.loads(result.stdout)["checks"]}
    assert result.exit_code == bool(having("server", checks))
    return checks


@pytest.fixture
def vllm(tmp_path, monkeypatch):
    """Gives a server with these flags, whose model is told the right answer before each request."""

    def start(*flags, model=right_answer):
        server, send, asked = VllmServer(tmp_path, *flags), Endpoint._send, []

        def scripted_send(self, url, body, seconds):
            if body and "messages" in body:  # Raw text is asked for with the ids of the chat before it.
                asked[:] = [body]
            if asked:
                server.say(writing("hermes", model)(asked[0]), step=8)
            return send(self, url, body, seconds)

        monkeypatch.setattr(Endpoint, "_send", scripted_send)
        return server

    return start


def test_the_right_parser(vllm):
    def without_reasoning(asked):  # As Granite is.
        return replace(right_answer(asked), reasoning="")

    with vllm("--enable-auto-tool-choice", "--tool-call-parser", "hermes", model=without_reasoning) as server:
        checks = doctor(server.url)
    assert (having("pass", checks), having("skipped", checks)) == (set(checks) - {"reasoning"}, {"reasoning"})


@in_the_sweep
def test_our_plugin(vllm):
    with vllm("--enable-auto-tool-choice", "--tool-call-parser", "unbraid", "--reasoning-parser", "unbraid") as server:
        checks = doctor(server.url)
    assert having("pass", checks) == set(checks)


def test_the_wrong_parser(vllm, tmp_path):
    with vllm("--enable-auto-tool-choice", "--tool-call-parser", "llama3_json") as server:
        checks = doctor(server.url, "--save", tmp_path / "saved.jsonl")
    assert having("server", checks) >= WITH_CALLS | {"reasoning", "raw_route"}
    assert "--enable-auto-tool-choice --tool-call-parser hermes\n" in checks["one_call"]["remedy"]
    replayed = {each["id"]: each for each in json_lines(run("parse", "--jsonl", tmp_path / "saved.jsonl").stdout)}
    assert calls_in(replayed["long_file, streamed"]["message"]) == probes.LONG_FILE.wanted


def test_no_parser_and_then_our_proxy(vllm, tmp_path):
    with vllm() as server:
        checks = doctor(server.url)
        with serve_command(tmp_path / "log", "--upstream", server.url, "--model", server.model) as (client, _):
            behind_the_proxy = doctor(f"http://127.0.0.1:{client.port}")
    assert set(behind_the_proxy) - having("pass", behind_the_proxy) == {"raw_route"}
    assert having("server", checks) >= WITH_CALLS
    line = f"vllm serve {server.model} --enable-auto-tool-choice --tool-call-parser hermes\n"
    assert line in checks["one_call"]["remedy"]


@in_the_sweep
def test_a_small_models_misses_are_not_the_servers(tmp_path):
    with llama_server(tmp_path / "log") as url:
        checks = doctor(url, "--max-tokens", "260")
    # This build takes only a string for `tool_choice`, and says so in its log.
    assert "Wrong type supplied for parameter 'tool_choice'" in (tmp_path / "log").read_text()
    assert having("server", checks) == {"tool_choice_named"}
    assert having("pass", checks) >= {"one_call", "cut_call", "raw_route"}
    assert having("model", checks)
