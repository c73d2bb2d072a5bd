"""One request cannot hold up the others. How long they wait is measured by `benchmarks.proxy_stall`."""

import asyncio
import json
import os
import threading
import time
from contextlib import closing

import anyio
import pytest

from tests.proxy.fake_upstream import HANG, piece
from tests.proxy.rig import QUESTION, TOOLS, calls_of, hermes_call, tool, wait_until
from unbraid.proxy.workers import Workers


@pytest.fixture
def without_the_event_loop(monkeypatch):
    """Make a function fail in this process. A worker imports its own."""

    def refuse(*_, **__):
        raise AssertionError("this ran beside the streams")

    return lambda name: monkeypatch.setattr(name, refuse)


def test_grammars_are_built_in_a_worker(start, upstream, without_the_event_loop):
    without_the_event_loop("unbraid.proxy.steering.Steering._with_grammar")
    start(upstream_kind="llama.cpp").complete(tools=TOOLS)
    assert "get_weather" in upstream.body["grammar"]


def test_a_long_body_is_read_in_a_worker_and_its_error_comes_back(proxy, without_the_event_loop):
    without_the_event_loop("unbraid.proxy.protocols.fields.decode_body")
    proxy.complete(messages=QUESTION * 100)
    assert proxy.error(400, messages=QUESTION * 100, n=0)["param"] == "n"
    assert "200,000 JSON values" in proxy.error(400, logit_bias=[[]] * 200_000)["message"]
    deep = json.dumps({"messages": QUESTION * 100, "user": "DEEP"}).replace('"DEEP"', "[" * 900 + "]" * 900)
    assert proxy.fetch(body=deep).status in (200, 400)


@pytest.mark.parametrize("slow", [{"anyOf": [{"type": "object"}]}, {"title": "x" * 40_000}], ids=["branching", "large"])
def test_a_call_is_judged_by_a_slow_schema_in_a_thread(proxy, upstream, monkeypatch, slow):
    threads = []
    monkeypatch.setattr("unbraid.serving.output.fits", lambda *_: threads.append(threading.get_ident()) or True)
    upstream.script = hermes_call()
    for definition in (tool("get_weather", strict=True), tool("get_weather", strict=True, parameters=slow)):
        assert calls_of(proxy.choice(tools=[definition]))
    assert len(set(threads)) == 2


def test_a_busy_worker_leaves_the_next_free_and_is_killed_after_its_client_has_left(monkeypatch):
    monkeypatch.setattr("unbraid.proxy.workers._GRACE_SECONDS", 0)

    async def scene():
        workers = Workers()
        first = await workers.run(os.getpid)
        busy = asyncio.create_task(workers.run(time.sleep, 600))
        await anyio.wait_all_tasks_blocked()
        assert await workers.run(os.getpid) != first
        busy.cancel()
        await asyncio.to_thread(wait_until, lambda: not is_running(first))

    asyncio.run(scene())


def test_a_client_that_leaves_during_short_work_costs_no_worker():
    async def scene():
        workers = Workers()
        first = await workers.run(os.getpid)
        brief = asyncio.create_task(workers.run(time.sleep, 0.05))
        await anyio.wait_all_tasks_blocked()
        brief.cancel()
        await asyncio.sleep(0.2)
        assert is_running(first)

    asyncio.run(scene())


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def test_every_client_that_leaves_early_is_cancelled_upstream(proxy, upstream):
    """They leave at many different moments, so that some meet the end of one of the proxy's waits."""
    upstream.script = [piece("Hi"), HANG]
    for number in range(200):
        with closing(proxy.begin()):
            time.sleep(number % 20 / 10_000)
    wait_until(lambda: proxy.metric("unbraid_requests_in_flight") == 0)
    wait_until(lambda: upstream.in_flight == 0)
    assert upstream.bodies
