"""Keys and the limit on a body's size."""

import gzip
import json
from contextlib import closing

import openai
import pytest

from tests.proxy.fake_upstream import refusal
from tests.proxy.rig import QUESTION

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
    with pytest.raises(openai.AuthenticationError, match=r"The key \[key\] has expired"):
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
