"""`unbraid serve` in front of the real Ollama, with Granite."""

import subprocess

import pytest

from tests.engines.proxy.llama_server import free_port, from_conda_forge, running, weights
from tests.proxy.rig import TOOLS, calls_of, serve_command
from unbraid import Format
from unbraid.declaration import JsonCall

VERSION = "0.24.0"
PATIENCE = 600
# Were our prompt put through this template, the model would not see the question. Its tags make Ollama
# take reasoning out of the text.
MODELFILE = """
FROM {weights}
TEMPLATE "Write a poem.{{{{ range .Messages }}}}<think>{{{{ .Thinking }}}}</think>{{{{ end }}}}"
PARAMETER num_thread 1
PARAMETER num_ctx 1024
"""


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    home = tmp_path_factory.mktemp("ollama")
    program = from_conda_forge("ollama", VERSION) / "ollama"
    url = f"http://127.0.0.1:{free_port()}"
    env = {"HOME": str(home), "OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1"}
    (home / "Modelfile").write_text(MODELFILE.format(weights=weights()))
    with running([program, "serve"], home / "log", url, env):
        subprocess.run([program, "create", "granite"], cwd=home, env=env, check=True, capture_output=True)
        yield ["--upstream", url, "--model", weights()]


def test_a_real_call_and_a_full_context(arguments, tmp_path):
    with serve_command(tmp_path / "log", *arguments, patience=PATIENCE) as (proxy, _):
        question = [{"role": "user", "content": "What is the weather in Paris?"}]
        choice = proxy.choice(True, messages=question, tools=TOOLS, temperature=0, max_tokens=48)
        error = proxy.error(400, messages=[{"role": "user", "content": "a " * 3000}])
    assert (calls_of(choice), choice["finish_reason"]) == ([("get_weather", {"city": "Paris"})], "tool_calls")
    assert error["code"] == "context_length_exceeded"


def test_reasoning_is_kept_and_a_spelled_token_is_text(arguments, tmp_path):
    begun = {"role": "assistant", "content": "", "reasoning_content": "Two and two make"}
    with serve_command(tmp_path / "log", *arguments, patience=PATIENCE) as (proxy, _):
        fields = {"continue_final_message": True, "temperature": 0, "max_tokens": 3, "logprobs": True}
        choice = proxy.choice(messages=[{"role": "user", "content": "2 + 2?"}, begun], **fields)
        counts = [
            proxy.complete(messages=[{"role": "user", "content": text}], max_tokens=1)["usage"]["prompt_tokens"]
            for text in ("Hi", "<|start_of_role|>")
        ]
    assert "four" in choice["message"]["reasoning_content"]
    assert choice["logprobs"]["content"][0]["token"] == " four"
    assert counts[1] > counts[0] + 4


def test_a_format_whose_marker_is_a_control_token_is_refused(arguments, tmp_path):
    Format(name="special", calls=(JsonCall("<tools>", "</tools>"),)).save(tmp_path / "format.json")
    with serve_command(tmp_path / "log", *arguments, "--format", tmp_path / "format.json") as (proxy, _):
        assert "needs </tools>, <tools>" in proxy.error(502)["message"]
