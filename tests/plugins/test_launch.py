"""Parser names, and an engine that the plugins do not fit."""

import importlib
import json
import sys
from pathlib import Path

import pytest

import unbraid
from unbraid.plugins.launch import format_name, options, parser_names, require, require_use

BUILT_IN = json.loads((Path(__file__).parents[1] / "cases" / "names.json").read_text())


def test_every_name_but_the_plain_one_is_a_format():
    names = parser_names()
    assert len(names) == len(set(names))
    assert [name for name in names if format_name(name) is None] == ["unbraid"]
    assert {unbraid.get_format(format_name(name)).name for name in names[1:]} == set(unbraid.list_formats())


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_no_name_is_an_engines_own(engine):
    assert not set(parser_names()) & set(BUILT_IN[engine])


def test_options():
    given = options(["serve", "m", "--chat_template=a=b", "--flag", "--port", "1", "--port", "2", "--last"])
    assert (given["chat-template"], given["port"], given["last"]) == ("a=b", "2", "")


def test_what_an_engine_lacks_is_named():
    require(json, "dumps", "indent")
    with pytest.raises(AttributeError, match="json has no dumped"):
        require(json, "dumped")
    with pytest.raises(TypeError, match=r"json\.dumps does not take margin"):
        require(json, "dumps", "indent", "margin")
    require_use(json.JSONEncoder.encode, "ensure_ascii")
    with pytest.raises(AttributeError, match="encode does not use margin"):
        require_use(json.JSONEncoder.encode, "margin")


@pytest.fixture(params=["vllm", "sglang"])
def plugin(request, monkeypatch):
    """The plugin, beside an engine that has none of the modules that it needs."""
    for name in [request.param, *sys.modules]:
        if name.partition(".")[0] == request.param:
            monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, f"unbraid.plugins.{request.param}.hooks", raising=False)
    return importlib.import_module(f"unbraid.plugins.{request.param}")


def test_an_engine_that_did_not_select_unbraid_starts(plugin, monkeypatch, caplog):
    monkeypatch.setattr(sys, "argv", ["engine", "--tool-call-parser", "hermes", "--served-model-name", "unbraid"])
    plugin.register()
    assert plugin.SUPPORTED in caplog.text


@pytest.mark.parametrize(
    "flags", [["--tool-call-parser", "unbraid"], ["--reasoning_parser=unbraid_glm47"], ["--tool-call-parser=tng_r1t2"]]
)
def test_an_engine_that_selected_it_is_told_the_supported_versions(plugin, monkeypatch, flags):
    monkeypatch.setattr(sys, "argv", ["engine", *flags])
    with pytest.raises(SystemExit, match=plugin.SUPPORTED):
        plugin.register()
