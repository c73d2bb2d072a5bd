"""A fake upstream and the proxy, on loopback, in an event loop beside the test."""

import asyncio
import threading
from contextlib import AsyncExitStack

import pytest

from tests.proxy.fake_upstream import FakeUpstream
from tests.proxy.rig import CHATML, PATIENCE, Client
from unbraid import get_format
from unbraid.proxy.app import Proxy
from unbraid.proxy.server import listening
from unbraid.proxy.settings import ProxySettings
from unbraid.templates.template import ChatTemplate


@pytest.fixture
def listen():
    """Serve the application that a function makes, until the test ends. Gives its port."""
    loop, stack = asyncio.new_event_loop(), AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    async def start(make_app, port):
        _, port = await stack.enter_async_context(listening(make_app(), "127.0.0.1", port))
        return port

    yield lambda make_app, port=0: asyncio.run_coroutine_threadsafe(start(make_app, port), loop).result(PATIENCE)
    asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result(PATIENCE)
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture
def upstream(listen):
    fake = FakeUpstream()
    fake.url = f"http://127.0.0.1:{listen(lambda: fake.app)}/v1"
    return fake


@pytest.fixture
def start(listen, upstream):
    def start_proxy(format="hermes", template=CHATML, tokens=None, **fields):
        settings = ProxySettings(**{"upstream": upstream.url, "model": "org/model", **fields})
        return Client(listen(lambda: Proxy(settings, ChatTemplate(template, tokens), get_format(format)).app))

    return start_proxy


@pytest.fixture
def proxy(start):
    return start()


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param
