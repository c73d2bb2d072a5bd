"""One request cannot hold up the others. How long they wait is measured by `benchmarks.proxy_stall`."""

import asyncio
import gc
import json
import os
import threading
import time
import weakref
from contextlib import closing

import anyio
import pytest

from tests.proxy.fake_upstream import HANG, piece
from tests.proxy.rig import QUESTION, TOOLS, calls_of, hermes_call, tool, wait_until
from unbraid.proxy import app
from unbraid.proxy.errors import ApiError
from unbraid.proxy.workers import _LANES, Workers
from unbraid.templates.template import RunawayTemplateError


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


@pytest.mark.usefixtures("without_processes")
def test_a_refused_body_is_freed_without_the_garbage_collector(proxy, monkeypatch):
    errors, respond = [], app._response
    monkeypatch.setattr(app, "_response", lambda to, error: errors.append(weakref.ref(error)) or respond(to, error))
    gc.disable()
    try:
        proxy.error(400, messages=QUESTION * 100, n=0)
        wait_until(lambda: errors[0]() is None)
    finally:
        gc.enable()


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


@pytest.fixture
def work_in_the_loop(monkeypatch):
    """Work is a coroutine function, so that a test of the queues starts no process."""
    monkeypatch.setattr("unbraid.proxy.workers.to_process.run_sync", lambda _, work, arguments, **__: work(*arguments))


@pytest.mark.usefixtures("work_in_the_loop")
def test_small_work_does_not_wait_for_large_and_a_jam_is_shed(monkeypatch):
    monkeypatch.setattr("unbraid.proxy.workers._LANES", [(largest, count, 0.3) for largest, count, _ in _LANES])

    async def scene():
        workers, done = Workers(), asyncio.Event()
        slow = [asyncio.create_task(workers.run(done.wait, size=size)) for size in [200_000] * 20 + [30 << 20] * 10]
        await asyncio.wait(slow[-4:])
        assert sum(task.done() for task in slow) == 4  # Two of the largest run, and 128 MiB of them wait.
        assert await workers.run(asyncio.sleep, 0, "small", size=233) == "small"
        assert await workers.run(asyncio.sleep, 0, "an agent's", size=50_000) == "an agent's"
        await asyncio.wait(slow[10:20])
        with pytest.raises(ApiError, match="503"):
            await workers.run(done.wait, size=200_000)
        smaller = asyncio.create_task(workers.run(done.wait, size=140_000))  # It takes the place of the last.
        await anyio.wait_all_tasks_blocked()
        slow[3].cancel()
        done.set()
        results = await asyncio.gather(*slow, smaller, return_exceptions=True)
        assert [result is True for result in results[:20]] == [True] * 3 + [False] + [True] * 5 + [False] * 11
        assert results[-1] is True
        burst = (workers.run(asyncio.sleep, 0, number, size=140_000) for number in range(50))
        assert await asyncio.gather(*burst) == list(range(50))

    asyncio.run(scene())


def test_a_history_too_long_to_render_is_a_full_context(proxy, monkeypatch):
    def run_away(*_):
        raise RunawayTemplateError("the chat template was stopped")

    monkeypatch.setattr("unbraid.templates.conversation.Conversation.render", run_away)
    assert proxy.error(400)["code"] == "context_length_exceeded"
    assert "prompt is too long" in proxy.fetch(path="/v1/messages", body={"messages": QUESTION}).text
    failed = proxy.named_events("/v1/responses", {"input": "Hi"})[-1]
    assert failed["response"]["error"]["code"] == "context_length_exceeded"
    assert proxy.metric('unbraid_upstream_errors_total{kind="reported"}') is None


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
