"""How parser names, the environment and a tokenizer become settings, and how a prompt is read from its tokens."""

import logging
from importlib.metadata import distribution

import pytest

import unbraid
from tests.detection.made_up import chat_template
from unbraid.plugins.choice import Choice
from unbraid.plugins.request import Asked, past_reasoning, prompt_tail
from unbraid.plugins.settings import forget_settings, load_settings
from unbraid.serving.witness import Witness

LOGGER = logging.getLogger("test")
WITNESS = Witness(LOGGER, logs_text=False)
TURN = "<|im_start|>assistant\n"


class Tokenizer:
    """A token for each character."""

    name_or_path = ""

    def __init__(self, chat_template=None, added=()):
        self.chat_template, self.all_special_tokens, self.decoded = chat_template, added, 0

    def decode(self, ids, skip_special_tokens):
        self.decoded += len(ids)
        return "".join(map(chr, ids))


def template(name):
    return distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja").read_text(encoding="utf-8")


def settings(*names, tokenizer=None, given=None):
    return load_settings(names, tokenizer or Tokenizer(), given, LOGGER)


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    for name in ("UNBRAID_FORMAT", "UNBRAID_HOLD", "UNBRAID_LOG_TEXT", "UNBRAID_CONSTRAIN"):
        monkeypatch.delenv(name, raising=False)
    forget_settings()
    yield
    forget_settings()


def test_the_format_is_detected_and_logged_once(caplog):
    caplog.set_level(logging.INFO)
    for names in (("unbraid",), ("unbraid", "unbraid")):
        assert settings(*names, tokenizer=Tokenizer(template("qwen3"))).format.name == "hermes"
    assert caplog.messages == ["unbraid reads the format hermes, from the chat template"]


def test_the_operators_template_wins_over_the_tokenizers():
    found = settings("unbraid", tokenizer=Tokenizer(template("qwen3")), given=template("gptoss"))
    assert found.format.name == "openai"


def test_calls_that_cannot_be_read_stop_the_start_and_say_how_to_name_a_format():
    unreadable = chat_template("call {{ f.name }} with {{ f.arguments.values() | join(' and ') }}")
    with pytest.raises(ValueError, match="UNBRAID_FORMAT, or select the parsers as unbraid_NAME"):
        settings("unbraid", tokenizer=Tokenizer(unreadable))


@pytest.mark.parametrize("source", [None, chat_template("", thought=("<muse>", "</muse>"))], ids=["none", "no calls"])
def test_without_calls_only_a_request_with_tools_is_refused(source, caplog):
    found = settings("unbraid", tokenizer=Tokenizer(source))
    assert "will refuse requests with tools" in caplog.text
    opener, closer = ("<muse>", "</muse>") if source else ("<think>", "</think>")
    message = Choice(found, Asked(), WITNESS, split_reasoning=True).whole(f"{opener}Hm.{closer}Yes.", (), "stop")
    assert (message["reasoning"], message["content"]) == ("Hm.", "Yes.")
    found.check_tools([])
    with pytest.raises(ValueError, match="UNBRAID_FORMAT, or select the parsers as unbraid_NAME"):
        found.check_tools([{"name": "f"}])


def test_the_environment_names_a_format_or_a_file_and_a_parser_name_wins(monkeypatch, tmp_path):
    unbraid.get_format("gemma4").save(tmp_path / "mine.json")
    for value, expected in (("kimi_k2", "kimi_k2"), (str(tmp_path / "mine.json"), "gemma4")):
        monkeypatch.setenv("UNBRAID_FORMAT", value)
        forget_settings()
        assert settings("unbraid").format.name == expected
        assert settings("unbraid_qwen3_xml").format.name == "qwen3_coder"


def test_a_missing_format_file_names_the_variable(monkeypatch, tmp_path):
    monkeypatch.setenv("UNBRAID_FORMAT", str(tmp_path / "none.json"))
    with pytest.raises(ValueError, match=r"UNBRAID_FORMAT: .*none\.json"):
        settings("unbraid")


def test_reasoning_markers_are_spelled_as_the_model_spells_them():
    assert settings("unbraid_mistral", tokenizer=Tokenizer("a </think>")).reasoning == ("<think>", "</think>")
    assert settings("unbraid_mistral", tokenizer=Tokenizer("a [/THINK]")).reasoning == ("[THINK]", "[/THINK]")
    suffixed = Tokenizer(added=["</think:v2>"])
    assert settings("unbraid_hy_v3", tokenizer=suffixed).reasoning == ("<think:v2>", "</think:v2>")


def test_only_a_template_that_knows_the_markers_may_reason():
    assert settings("unbraid_hermes", tokenizer=Tokenizer(template("qwen3"))).may_reason
    assert not settings("unbraid_hermes", tokenizer=Tokenizer(template("qwen2_5"))).may_reason


@pytest.mark.parametrize(("asked", "shown"), [("", False), ("0", False), ("1", True)])
def test_the_models_text_is_logged_only_if_asked_for(monkeypatch, asked, shown):
    monkeypatch.setenv("UNBRAID_LOG_TEXT", asked)
    assert settings("unbraid_hermes").logs_text == shown


@pytest.mark.parametrize("prefill", ["", "<think>\n", "<think>\n" + "So. " * 2000])
def test_the_prompts_tail_reaches_back_to_the_open_turn_and_little_further(prefill):
    tokenizer, prompt = Tokenizer(), "history " * 50_000 + TURN + prefill
    tail = prompt_tail(settings("unbraid_hermes", tokenizer=tokenizer), [-1, *map(ord, prompt)])
    assert tail.endswith(TURN + prefill)
    assert tokenizer.decoded <= 32 + 3 * len(prefill)


def test_past_reasoning():
    hermes = settings("unbraid_hermes")
    assert past_reasoning(hermes, f"{TURN}<think>\n") == f"{TURN}<think>\n</think>"
    assert past_reasoning(hermes, TURN) == TURN
