"""The real Granite in llama-server under the GBNF. `benchmarks.grammar_llama` has the run over 30 requests."""

import pytest

from benchmarks.grammar_llama import REQUESTS, Granite, verdict
from tests.engines.grammar.llama import serve
from tests.engines.proxy.llama_server import weights


@pytest.fixture(scope="module")
def granite(tmp_path_factory):
    with serve(weights(), tmp_path_factory.mktemp("granite") / "log", context=2048) as server:
        yield Granite(server)


@pytest.mark.parametrize("seed", range(3))
def test_every_call_is_valid(granite, seed):
    message, _ = granite.reply(REQUESTS[seed], "required", seed)
    assert verdict(message) == "valid", message


def test_a_model_that_would_rather_talk_calls_at_once(granite):
    assert verdict(granite.reply("Say hello.", None, 0)[0]) == "no call"
    message, tokens = granite.reply("Say hello.", "required", 0)
    assert (verdict(message), message.content) == ("valid", "")
    assert tokens < 100
