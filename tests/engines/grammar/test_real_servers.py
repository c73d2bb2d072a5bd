"""Under default settings, real servers let a model name an opener, and write a file that holds a closer."""

from tests.engines.plugins import families
from tests.engines.plugins.constrained import STRICT, ask
from tests.engines.proxy.llama_server import llama_server
from tests.engines.rigs.vllm_server import VllmServer
from tests.grammar.samples import STRING, record, tool
from tests.proxy.rig import calls_of, serve_command

XML = """<function name="f">
  <parameters>
    <parameter name="width">Set <parameter>width</parameter> first.</parameter>
  </parameters>
<parameter>a</parameter>
</function>
  </parameter>
"""


def test_granite_finishes_a_sentence_about_the_opener_and_calls_when_asked(tmp_path):
    fields = {"tools": [tool("delete_file", record(["path"], path=STRING))], "temperature": 0, "max_tokens": 32}
    question = {"role": "user", "content": "What does parser.py look for?"}
    with (
        llama_server(tmp_path / "llama") as upstream,
        serve_command(tmp_path / "proxy", "--upstream", upstream, patience=600) as (proxy, _),
    ):
        for begun in ("parser.py looks for the `<tool_call>", "parser.py looks for the `"):
            messages = [question, {"role": "assistant", "content": begun}]
            choice = proxy.choice(messages=messages, continue_final_message=True, **fields)
            assert not choice["message"].get("tool_calls")
            assert "`" in choice["message"]["content"]
        choice = proxy.choice(messages=[{"role": "user", "content": "Delete the file old.txt."}], **fields)
        assert calls_of(choice) == [("delete_file", {"path": "old.txt"})]


def test_an_xml_file_arrives_exactly_through_vllm(tmp_path):
    family = families.QWEN3_6
    flags = "--enable-auto-tool-choice", "--tool-call-parser", "unbraid", "--reasoning-parser", "unbraid"
    (tmp_path / "model").mkdir()
    with VllmServer(tmp_path, *flags, model=family.build(tmp_path / "model")) as server:
        for stream in (False, True):
            found = ask(server, family, family.reasoning + family.call(value=XML), tools=STRICT, stream=stream)
            assert (found.calls, server.refused) == ((("weather", {"city": XML}),), [])
        ask(server, family, family.reasoning + family.call("whether"), family.reasoning + family.call(), tools=STRICT)
        assert server.refused, "the grammar was not on"
