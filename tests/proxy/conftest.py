"""A fake upstream and the proxy, on loopback, in an event loop beside the test."""

import pickle

import pytest

from tests.proxy.fake_upstream import FakeUpstream
from tests.proxy.rig import CHATML, Client, background_servers, model_with
from unbraid.proxy.app import Proxy
from unbraid.proxy.settings import ProxySettings


@pytest.fixture
def listen():
    with background_servers() as start_server:
        yield start_server


@pytest.fixture
def upstream(listen):
    fake = FakeUpstream()
    fake.url = f"http://127.0.0.1:{listen(lambda: fake.app)}/v1"
    return fake


@pytest.fixture
def start(listen, upstream):
    def start_proxy(format="hermes", template=CHATML, tokens=None, generation=None, **fields):
        """Without a `template`, the proxy asks the upstream for it."""
        settings = ProxySettings(**{"upstream": upstream.url, **fields})
        model = template and model_with(template, format, tokens, generation)
        return Client(listen(lambda: Proxy(settings, model).app))

    return start_proxy


@pytest.fixture
def without_processes(monkeypatch):
    """A worker takes a second to start. Its work is done in place, on copies such as a process would get."""

    async def run_sync(_, function, arguments, **__):
        return pickle.loads(pickle.dumps(function(*pickle.loads(pickle.dumps(arguments)))))

    monkeypatch.setattr("unbraid.proxy.workers.to_process.run_sync", run_sync)


@pytest.fixture
def proxy(start):
    return start()


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param
