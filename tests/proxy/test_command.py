"""`unbraid serve` as a process."""

import signal
import socket
import subprocess
import sys
import threading
from contextlib import closing

import pytest
from click.testing import CliRunner

from tests.proxy.fake_upstream import DONE, HANG, FakeUpstream, answer, piece, refusal
from tests.proxy.rig import CHATML, PATIENCE, TOOLS, calls_of, hermes_call, serve_command, wait_until
from unbraid.cli import main
from unbraid.proxy.upstream.connection import base_url


@pytest.fixture
def template(tmp_path):
    (tmp_path / "chat_template.jinja").write_text(CHATML)
    return tmp_path


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


def refuses_connections(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_it_detects_the_format_and_sigterm_drains(upstream, template, log):
    with serve_command(log, "--upstream", upstream.url, "--model", template) as (proxy, process):
        upstream.script = hermes_call()
        assert calls_of(proxy.choice(tools=TOOLS)) == [("get_weather", {"city": "Zürich"})]

        upstream.script = [piece("Before"), go_on := threading.Event(), *answer("")[:1], DONE]
        with (
            closing(proxy.send("GET", "/health")) as kept_alive,
            closing(proxy.begin(stream=True)) as streamed,
            closing(proxy.begin()) as whole,
        ):
            kept_alive.getresponse().read()
            wait_until(lambda: len(upstream.bodies) == 3)
            process.send_signal(signal.SIGTERM)
            wait_until(lambda: "stopping" in log.read_text())
            assert refuses_connections(proxy.port)
            kept_alive.request("GET", "/health")
            assert kept_alive.getresponse().status == 503
            go_on.set()
            assert streamed.getresponse().read().endswith(DONE)
            assert b'"content":"Before"' in whole.getresponse().read()
        assert process.wait(PATIENCE) == 0


def test_it_waits_for_llama_server_and_needs_no_model(listen, log):
    late = FakeUpstream()
    late.pose_as_llama_server(CHATML)
    late.script = hermes_call()
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        port = not_listening.getsockname()[1]
    with serve_command(log, "--upstream", f"http://127.0.0.1:{port}") as (proxy, _):
        wait_until(lambda: "waiting for the upstream" in log.read_text())
        assert proxy.error(502)["code"] == "upstream_unreachable"
        listen(lambda: late.app, port)
        assert calls_of(proxy.choice(tools=TOOLS)) == [("get_weather", {"city": "Zürich"})]


def test_it_ends_if_it_is_given_no_model_and_the_upstream_has_none(upstream):
    upstream.pose_as("vllm")
    command = [sys.executable, "-m", "unbraid", "serve", "--port", "0", "--upstream", upstream.url]
    run = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (run.returncode, "Traceback" in run.stderr) == (1, False)
    assert "Error: the upstream gave no chat template at /props. Name the model with --model" in run.stderr


def test_sglang_gets_the_sampling_defaults_in_the_models_folder(upstream, template, log):
    upstream.pose_as("sglang")
    (template / "generation_config.json").write_text('{"temperature": 0.6, "top_k": 20}')
    with serve_command(log, "--upstream", upstream.url, "--model", template, "--format", "hermes") as (proxy, _):
        proxy.complete()
    assert upstream.body.items() >= {"temperature": 0.6, "top_k": 20}.items()


def test_a_second_signal_does_not_wait(upstream, template, log):
    upstream.script = [HANG]
    serving = serve_command(log, "--upstream", upstream.url, "--model", template, "--format", "hermes")
    with serving as (proxy, process), closing(proxy.begin()):
        wait_until(lambda: upstream.bodies)
        process.send_signal(signal.SIGINT)
        wait_until(lambda: "stopping" in log.read_text())
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 0
    assert "Traceback" not in log.read_text()


@pytest.mark.parametrize("flags", [[], ["--log-text"]])
def test_the_log_has_no_keys_or_prompts(upstream, template, log, flags):
    keys = {"UNBRAID_API_KEY": "secret-front\n", "UNBRAID_UPSTREAM_API_KEY": "secret-back"}
    arguments = ["--upstream", upstream.url, "--model", template, "--format", "hermes", *flags]
    body = {"messages": [{"role": "user", "content": "secret prompt"}], "tools": TOOLS}
    with serve_command(log, *arguments, env=keys) as (proxy, _):
        statuses = []
        for upstream.script in ("<tool_call>\n{private output}\n</tool_call>", refusal(400, "Bad secret prompt")):
            statuses.append(proxy.fetch(body=body, headers={"Authorization": "Bearer secret-front"}).status)
        statuses.append(proxy.fetch(path="/v1/chat/completions?key=secret", body=body).status)
        with socket.create_connection(("127.0.0.1", proxy.port), PATIENCE) as broken:
            broken.sendall(b"GET / HTTP/1.1\r\nAuthorization Bearer secret-front\r\n\r\n")
            statuses.append(int(broken.recv(100).split()[1]))
    assert statuses == [200, 400, 401, 400]
    assert "malformed" in log.read_text()
    assert "secret" not in log.read_text()
    assert ("private output" in log.read_text()) is bool(flags)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--upstream", "localhost:8080"], "--upstream: it must be an http:// or https:// URL"),
        (["--upstream", "http://me:secret@127.0.0.1/v1"], "UNBRAID_UPSTREAM_API_KEY"),
        (["--hold", "-1"], "hold must be a number"),
        (["--allow-origin", "https://example.com/chat"], "--allow-origin: 'https://example.com/chat' is not an origin"),
        (["--api-key", ""], "not empty"),
        (["--format", "hermez"], "did you mean 'hermes'"),
        (["--model", "./nowhere"], "no such file or folder"),
    ],
)
def test_a_bad_option_is_named(upstream, template, flags, complaint):
    result = CliRunner().invoke(main, ["serve", "--upstream", upstream.url, "--model", str(template), *flags])
    assert result.exit_code in (1, 2)
    assert complaint in result.output
    assert "secret" not in result.output


def test_a_port_that_is_taken(upstream, template, log):
    port = upstream.url.removesuffix("/v1").rpartition(":")[2]
    serving = serve_command(log, "--upstream", upstream.url, "--model", template, "--port", port)
    with pytest.raises(AssertionError, match=f"Error: cannot listen on 127.0.0.1:{port}: Address already in use"):
        serving.__enter__()


@pytest.mark.parametrize("path", ["", "/", "/v1", "/v1/", "/v1/completions", "/v1/chat/completions"])
def test_the_ways_to_give_the_upstream(path):
    assert base_url(f"http://127.0.0.1:8080{path}") == "http://127.0.0.1:8080/v1"
