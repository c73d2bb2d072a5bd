"""What an operator sees, what is sent, and what is saved."""

import json
import re
import socket

import pytest

import unbraid
from tests.cli.support import CASES, ROOT, calls_in, json_lines, on_terminal, without_colour
from tests.cli.support import unbraid as run
from tests.doctor.scripted import having, no_parser
from tests.proxy.rig import CHATML, serve_command
from unbraid.cli.doctor import _key_for
from unbraid.doctor import probes
from unbraid.doctor.examination import MOST_REQUESTS
from unbraid.doctor.remedies import own_parser

KEY = "sk-a/long-secret"


def refusal(result):
    assert (result.exit_code, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    return line


def chats(endpoint):
    return [request for path, request in endpoint.requests if path.endswith("/chat/completions")]


def test_it_keeps_to_the_requests_that_it_announces(endpoint):
    endpoint.template = CHATML
    endpoint.edit = lambda choice, request: request.get("stream") and choice["message"].update(content="Streamed.")
    most, limit = re.search(
        r"at most (\d+) requests, each for at most (\d+)", endpoint.doctor("--max-tokens", "900").stderr
    ).groups()
    assert len(endpoint.requests) <= int(most)
    assert all(0 < request["max_tokens"] <= int(limit) == 900 for _, request in endpoint.requests if request)


def test_the_table_gives_each_remedy_once_and_unbroken(endpoint):
    endpoint.parser = no_parser
    result = endpoint.doctor()
    assert re.search(
        r"(?m)^one_call +server +a call in the format hermes is in the answer: `<tool_call>", result.stdout
    )
    assert re.search(
        r"(?m)^For one_call, parallel_calls, .*:\n- Mend its replies: unbraid serve \S+ \S+ --mend$", result.stdout
    )
    assert "[1/23] one_call" in result.stderr
    assert result.exit_code == 1


def test_the_remedy_works(endpoint, tmp_path):
    endpoint.parser = no_parser
    line = endpoint.checks()["one_call"]["remedy"].splitlines()[0]
    with serve_command(tmp_path / "log", *line.partition(": unbraid serve ")[2].split()) as (client, _):
        result = run("doctor", client.url)
    assert result.exit_code == 0, result.stdout
    assert re.search(r"(?m)^long_file +pass", result.stdout)


def test_text_from_the_endpoint_stays_text_on_a_terminal(endpoint):
    hostile = "[bold red]x[/] :smile: \x1b[2J \x9b31m \u202e"
    endpoint.cards, endpoint.model = [{"id": hostile}], lambda asked: hostile
    screen = on_terminal("doctor", endpoint.url, env={"COLUMNS": "300"})
    assert "[bold red]x[/] :smile: \\u001b[2J \\u009b31m \\u202e`" in screen
    assert not re.search("\x1b\\[2J|[\x9b\u202e]", screen)
    assert "23/23" in without_colour(screen)


def test_an_unreachable_endpoint():
    with socket.socket() as bound:  # Ours, and not listening.
        bound.bind(("127.0.0.1", 0))
        assert "cannot be reached: Connection refused" in refusal(run("doctor", f"127.0.0.1:{bound.getsockname()[1]}"))


def test_an_endpoint_that_never_answers():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert "did not answer in 0.05 seconds" in refusal(run("doctor", url, "--timeout", "0.05"))


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((401, {"error": {"message": "Who?"}}), "needs a key: set UNBRAID_API_KEY (HTTP 401: Who?)"),
        (
            (404, {"error": {"message": "No such model"}}),
            "does not answer for other (it lists scripted; --model names one): HTTP 404",
        ),
        ((503, "Loading\nmodel"), "HTTP 503: Loading model"),
        ((200, "<html>A login page</html>"), "gave no chat completion, but: <html>"),
        ((307, "", ("Location", "/v2")), "redirects to /v2"),
        ((None, ""), "closed connection without response"),
    ],
    ids=["key", "model", "loading", "page", "redirect", "closed"],
)
def test_an_endpoint_that_cannot_be_asked_gets_one_line(endpoint, answer, cause):
    endpoint.intercept = lambda path, request: request and answer
    assert cause in refusal(endpoint.doctor("--model", "other", "--json"))
    assert len(endpoint.requests) == 2


def test_bad_arguments_get_one_line_before_any_token_is_spent(endpoint, tmp_path):
    endpoint.cards = [{"id": "a"}, {"id": "b"}]
    assert "lists a, b; name one with --model" in refusal(endpoint.doctor())
    assert "No such file" in refusal(endpoint.doctor("-m", "a", "--save", tmp_path / "absent" / "file"))
    assert "did you mean" in refusal(endpoint.doctor("-m", "a", "--format", "hermez"))
    assert "http:// or https://" in refusal(run("doctor", endpoint.url.replace("http", "ftp")))
    assert "secret" not in refusal(run("doctor", endpoint.url.replace("//", "//me:secret@")))
    assert chats(endpoint) == []


@pytest.mark.parametrize("path", ["", "/v1/", "/v1/chat/completions"])
def test_the_ways_of_giving_a_url(endpoint, path):
    endpoint.intercept = lambda path, request: request and (500, "Seen.")
    assert f"{endpoint.url}/chat/completions does not" in refusal(
        run("doctor", endpoint.url.removesuffix("/v1") + path)
    )


def test_an_endpoint_that_goes_away_is_not_blamed(endpoint):
    endpoint.intercept = lambda path, request: len(endpoint.requests) > 4 and (502, "Bad gateway")
    result = endpoint.doctor("--json")
    verdicts = [check["verdict"] for check in json.loads(result.stdout)["checks"]]
    assert (result.exit_code, verdicts[:3], len(endpoint.requests)) == (2, ["pass", "skipped", "skipped"], 6)
    assert "server" not in verdicts
    assert "HTTP 502" in result.stderr.splitlines()[-1]


def test_a_routers_passing_error_inside_a_stream_is_no_fault(endpoint):
    error = 'data: {"error": {"code": 429, "message": "The provider is busy"}}\n\n'
    endpoint.intercept = lambda path, request: len(endpoint.requests) == 4 and (200, error)
    assert having("server", endpoint.checks()) == set()


def test_a_short_key_is_taken_out_of_an_error(endpoint, monkeypatch):
    monkeypatch.setenv("UNBRAID_API_KEY", "k3y")
    endpoint.intercept = lambda path, request: (401, {"error": "k3y is wrong"})
    assert refusal(endpoint.doctor()).endswith("refused the key (HTTP 401: [key] is wrong)")


def test_a_rate_limit_and_refused_options_are_no_faults(endpoint):
    def intercept(path, request):
        if len(endpoint.requests) == 7:
            return 429, "Slow down", ("Retry-After", "0")
        for name, more in {
            "max_tokens": "; use max_completion_tokens",
            "temperature": "",
            "stream_options": "",
        }.items():
            if name in (request or ()):
                return 400, {"error": {"message": f"Unsupported parameter: {name}{more}"}}
        return None

    endpoint.intercept = intercept
    checks = endpoint.checks()
    assert set(checks) - having("pass", checks) == {"raw_route"}


def test_what_is_saved_replays_and_has_no_key(endpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("UNBRAID_API_KEY", KEY + "\n")
    endpoint.parser, endpoint.template = no_parser, CHATML
    endpoint.intercept = lambda _, request: request and request.get("tool_choice") == "required" and (500, f"For {KEY}")
    result = endpoint.doctor("--save", tmp_path / "saved.jsonl")
    assert set(endpoint.keys) == {f"Bearer {KEY}"}
    assert "secret" not in (tmp_path / "saved.jsonl").read_text() + result.stdout + result.stderr

    replay = run("parse", "--jsonl", tmp_path / "saved.jsonl")
    records = {record["id"]: record for record in json_lines(replay.stdout)}
    for id in ("parallel_calls", "parallel_calls, streamed", "parallel_calls, raw"):
        assert calls_in(records[id]["message"]) == probes.PARALLEL.wanted
    assert records["one_call"]["checks"] == {"one_call": "server", "raw_route": "server"}
    assert [problem["text"] for problem in records["tool_choice_required"]["problems"]] == ["HTTP 500: For [key]"]
    assert "tool_result" not in records
    assert (replay.exit_code, "2 http_error" in replay.stderr) == (0, True)


@pytest.mark.parametrize(
    ("url", "sdk_url", "is_sent"),
    [
        ("http://127.0.0.1:8000/v1", None, True),
        ("https://host.example/v1", None, False),
        ("https://host.example/v1", "https://host.example/v1/", True),
        ("http://host.example/v1", "https://host.example/v1", False),
    ],
)
def test_the_openai_key_is_not_chosen_for_a_stranger(endpoint, monkeypatch, url, sdk_url, is_sent):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", sdk_url or "")
    assert _key_for(url) == (KEY if is_sent else None)


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_remedy_names_only_parsers_that_the_engine_has(engine):
    meanings = json.loads((CASES / "names.json").read_bytes())[engine] | {"ergo": "ergo", "qwen4": "qwen4"}
    for name in unbraid.list_formats():
        parser = own_parser(engine, unbraid.get_format(name))
        assert meanings.get(parser) == name if parser else name not in meanings.values()


def test_the_manual_names_every_check(endpoint):
    manual = (ROOT / "docs" / "doctor.md").read_text(encoding="utf-8")
    assert [name for name in endpoint.checks() if f"`{name}`" not in manual] == []
    assert f"at most {MOST_REQUESTS} requests" in manual
