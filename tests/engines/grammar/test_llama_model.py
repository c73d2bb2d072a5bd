"""The real Granite in llama-server under the GBNF. `benchmarks.grammar_llama` has the run over 30 requests."""

import pytest

from benchmarks.grammar_llama import SCHEMAS, Granite, verdict
from benchmarks.grammar_tools import tool
from tests.engines.grammar.llama import serve
from tests.engines.proxy.llama_server import weights


@pytest.fixture(scope="module")
def granite(tmp_path_factory):
    with serve(weights(), tmp_path_factory.mktemp("granite") / "log", context=2048) as server:
        yield Granite(server, [tool("order", SCHEMAS["order"])])


@pytest.mark.parametrize("words", ["Order 3 of article kx 1042.", "Order two dozen of AB-1234."])
def test_a_request_that_does_not_fit_the_schema_gives_a_call_that_does(granite, words):
    message, _ = granite.reply(words, "required", 0)
    assert verdict(message) == "valid", message


def test_a_model_that_would_rather_talk_calls_at_once(granite):
    assert verdict(granite.reply("Say hello.", None, 0)[0]) == "no call"
    message, tokens = granite.reply("Say hello.", "required", 0)
    assert (verdict(message), message.content) == ("valid", "")
    assert tokens < 100
