"""Keys, web pages, local paths and the limit on a body's size."""

import gzip
import json
from contextlib import closing

import openai
import pytest

from tests.proxy.fake_upstream import refusal
from tests.proxy.rig import CHATML, QUESTION
from unbraid.proxy.access import checked_origin
from unbraid.proxy.model import public_name

LIMIT = 32 * 1024 * 1024


@pytest.mark.parametrize("authorization", [None, "Bearer wrong", "Bearer front-key-2", "Basic front-key", "Bearer é"])
def test_without_the_key_only_health_answers(start, upstream, authorization):
    proxy, headers = start(api_key="front-key"), {"Authorization": authorization} if authorization else {}
    for method, path in [("POST", "/v1/chat/completions"), ("GET", "/v1/models"), ("GET", "/metrics")]:
        response = proxy.fetch(method, path, {"messages": QUESTION}, headers)
        assert (response.status, json.loads(response.text)["error"]["code"]) == (401, "invalid_api_key")
    assert proxy.fetch("GET", "/health", headers=headers).status == 200
    assert not upstream.bodies


@pytest.mark.parametrize(("key", "sent"), [(None, None), ("back-key", "Bearer back-key")])
def test_the_upstream_gets_its_own_key_and_never_the_clients(start, upstream, key, sent):
    client = start(api_key="front-key", upstream_api_key=key).openai("front-key")
    client.chat.completions.create(model="any", messages=QUESTION, extra_headers={"Cookie": "a=b"})
    assert upstream.headers[0].get("Authorization") == sent
    assert "Cookie" not in upstream.headers[0]


def test_the_upstreams_key_is_not_passed_back_in_an_error(start, upstream):
    upstream.script = refusal(401, "The key back-key has expired.")
    with pytest.raises(openai.AuthenticationError, match=r"UNBRAID_UPSTREAM_API_KEY.*The key \[key\] has expired"):
        start(upstream_api_key="back-key").openai().chat.completions.create(model="any", messages=QUESTION)


def body_of(size):
    return json.dumps({"messages": QUESTION}).encode().ljust(size)


def test_a_body_at_the_limit_is_served(proxy):
    assert proxy.fetch(body=body_of(LIMIT)).status == 200


@pytest.mark.parametrize(
    ("encode", "headers"),
    [(bytes, {}), (lambda body: iter([body]), {}), (lambda body: gzip.compress(body, 1), {"Content-Encoding": "gzip"})],
    ids=["plain", "chunked", "compressed"],
)
def test_a_body_over_the_limit_is_refused(proxy, upstream, encode, headers):
    response = proxy.fetch(body=encode(body_of(LIMIT + 1)), headers=headers)
    assert (response.status, json.loads(response.text)["error"]["message"]) == (413, "the body is larger than 32 MiB")
    assert not upstream.bodies


def test_an_announced_size_is_refused_at_once(proxy):
    with closing(proxy.send(headers={"Content-Length": str(LIMIT + 1)})) as connection:
        assert connection.getresponse().status == 413


ROUTES = [("POST", "/v1/chat/completions"), ("POST", "/v1/messages"), ("GET", "/v1/models"), ("GET", "/metrics")]
PAGE = "https://chat.example.com"


def statuses(proxy, **headers):
    return {proxy.fetch(method, path, {"messages": QUESTION}, headers).status for method, path in ROUTES}


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": PAGE},
        {"Origin": "null"},
        {"Origin": "http://localhost:3000"},
        {"Host": "rebound.example.com:8000"},
        {"Host": "127.0.0.1.example.com", "Origin": "http://127.0.0.1.example.com"},
        {"Host": "["},
    ],
    ids=str,
)
def test_without_a_key_a_web_page_is_refused(proxy, upstream, headers):
    assert statuses(proxy, **headers) == {403}
    response = proxy.fetch("OPTIONS", headers=headers)
    assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (403, None)
    assert "--allow-origin" in response.text
    assert not upstream.bodies


@pytest.mark.parametrize("host", ["localhost:8000", "LOCALHOST", "[::1]:8000", "127.0.0.2", "0.0.0.0:8000"])
def test_the_names_of_this_machine_are_not_foreign(proxy, host):
    assert statuses(proxy, Host=host) == statuses(proxy, Host=host, Origin=f"http://{host.lower()}") == {200}


def test_on_another_address_any_host_will_do_but_no_page(start):
    proxy = start(host="192.0.2.1")  # Only the setting: the test listens on loopback.
    assert statuses(proxy, Host="gpu-box:8000") == {200}
    assert statuses(proxy, Host="gpu-box:8000", Origin="http://gpu-box:8000") == {403}


def test_a_key_lets_any_page_and_host_in_but_shares_nothing(start):
    headers = {"Host": "llm.example.com", "Origin": PAGE, "X-Api-Key": "key"}
    response = start(api_key="key").fetch(body={"messages": QUESTION}, headers=headers)
    assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (200, None)


@pytest.mark.parametrize("key", [None, "key"])
@pytest.mark.parametrize("allowed", [PAGE, "HTTPS://Chat.example.com:443/", "chat.example.com", "*"])
def test_an_allowed_page_can_ask_and_read(start, allowed, key):
    proxy = start(allow_origin=(checked_origin(allowed),), api_key=key)
    asked = {"Origin": PAGE, "Access-Control-Request-Headers": "authorization,x-stainless-os"}
    preflight = proxy.fetch("OPTIONS", headers=asked)
    assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (
        204,
        "authorization,x-stainless-os",
    )
    headers = {"Origin": PAGE, "Host": "chat.example.com", "X-Api-Key": "key"}
    bodies = [{"messages": QUESTION}, {"messages": QUESTION, "stream": True}, {}]
    responses = [proxy.fetch(body=body, headers=headers) for body in bodies]
    assert [response.status for response in responses] == [200, 200, 400]
    assert {response.headers["Access-Control-Allow-Origin"] for response in (preflight, *responses)} == {PAGE}
    if allowed != "*" and key is None:
        assert statuses(proxy, Origin=f"{PAGE}.evil.example") == statuses(proxy, Host="other.example.com") == {403}


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("/home/ada/models/Qwen3-8B/", "Qwen3-8B"),
        ("~/models/q.gguf", "q.gguf"),
        ("models/q.gguf", "q.gguf"),
        ("C:\\Users\\ada\\q.gguf", "q.gguf"),
        ("/home/ada/.cache/huggingface/hub/models--Qwen--Qwen3-8B/snapshots/b968826", "Qwen/Qwen3-8B"),
        ("Qwen/Qwen3-8B", "Qwen/Qwen3-8B"),
    ],
)
def test_a_name_loses_its_folders(given, shown):
    assert public_name(given) == shown


def test_no_local_path_is_shown_as_the_models_name(start, upstream):
    upstream.pose_as_llama_server(CHATML)
    upstream.cards[0]["id"] = "/home/ada/q.gguf"
    proxy = start(template=None)
    assert [model.id for model in proxy.openai().models.list()] == ["q.gguf"]
    assert (proxy.complete(model="")["model"], upstream.body["model"]) == ("q.gguf", "/home/ada/q.gguf")
