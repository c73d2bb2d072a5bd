"""What is mended, and what must stay as it came. `mended` checks each reply whole and streamed."""

import json
import random
import re

import pytest
from openai.types.chat import ChatCompletionMessage

import unbraid
from tests.mending.hosts import CALL, RUN, TOOLS, codes_of, function, mended, message, outcome
from tests.mending.pages import answers_and_tools, installed_pages
from tests.support import ALL_FORMATS, calls_of, render
from unbraid.declaration import Format, Json, NamedCall, Tags
from unbraid.mending import Fault, foreign_format, guess
from unbraid.mending.markup import SPECIAL_TOKEN

LS = '{"command": "ls"}'
BARE = f'{{"name": "run", "arguments": {LS}}}'
LINE = f"<tool_call>{BARE}</tool_call>"
QWEN = render("qwen3_coder", RUN)
DSML = render("deepseek_v4", ("run", {"command": "ls", "timeout": 5}))
STATUS = ("status", {})
GEMMA_UNOPENED = 'call:run{command:<|"|>ls<|"|>}'
GLM_UNOPENED = render("glm47", RUN).removeprefix("<tool_call>")


@pytest.mark.parametrize("format", ALL_FORMATS)
def test_calls_in_every_format(format):
    calls = [RUN, ("write", {"path": "a b", "text": 'x\n  <b>"é"</b>', "force": True})]
    reply = unbraid.mend({"content": render(format, *calls)}, tools=TOOLS)
    assert outcome(reply) == ("", "", calls)
    assert [problem.index for problem in reply.problems if problem.code == "call_in_content"] == [0, 1]


@pytest.mark.parametrize(
    ("sent", "reasoning", "content"),
    [
        *((text, "", "") for text in (CALL + "<|im_end|>", CALL.replace("\n", "\r\n"), f"```json\n[{BARE}]\n```")),
        *((text, "", "") for text in (BARE + "<|eot_id|>", "[run(command='ls')]", f" functions.run:0 {LS} ")),
        *((f"<function=run{between}{LS}</function>", "", "") for between in (">", "=", " ", ",", "[]", '":')),
        *((text, "", "") for text in (f"<function=run [{LS}]<function>", f"<function>run</function>{LS}")),
        *((text, "", "") for text in (f"run[ARGS]{LS}", f"<function_call>\n{BARE}\n</function_call>")),
        (f'{{"type": "function", "function": {BARE}}}', "", ""),
        (BARE.replace("run", "run<|channel|>commentary"), "", ""),
        (f'<tool_calls>\n<tool_call name="run">{LS}</tool_call>\n</tool_calls>', "", ""),
        (f'run{{"name": "run", "args": {LS}}}', "", ""),
        (render("deepseek_v4", RUN).replace("｜", " | "), "", ""),
        (render("deepseek_v31", RUN).replace("｜", "|").replace("▁", "_"), "", ""),
        (f"<|channel>thought\nLook.\n<channel|>{GEMMA_UNOPENED}", "Look.", ""),
        (f"Checking.{GLM_UNOPENED}", "", "Checking."),
        *(
            (f"Let me {text}:\n{CALL}", "", f"Let me {text}:")
            for text in ("write an example", "see what the format is")
        ),
        (message("<|im_end|>", reasoning=f"Look.\n{CALL}"), "Look.", ""),
        (f"functionrun\n```json\n{LS}\n```", "", ""),
        (render("deepseek_v4", RUN).replace("｜DSML｜", ""), "", ""),
        (render("minimax_m3", RUN).replace("]<]minimax[>[", ""), "", ""),
        (f"Checking.run{LS}", "", "Checking."),
        (f"好的。{LINE}", "", "好的。"),
        *((f"{text}\n{CALL}", "", text) for text in (">>> f(1)\n2", "<|im_start|>assistant")),
        *((f"{text}\n{CALL}", "", text) for text in ("I will fix the <pre> element.", "Let me run the example:")),
        (f'It is 5" wide.{LINE}', "", 'It is 5" wide.'),
        (f"I use <tool_call> tags.\n{LINE}", "", "I use <tool_call> tags."),
        (f"```\n{render('hermes', STATUS)}\n```\nNow:\n{CALL}", "", f"```\n{render('hermes', STATUS)}\n```\nNow:"),
        (f"analysisLook.assistantcommentary to=functions.run json{LS}", "Look.", ""),
        (f"analysisLook.assistant to=functions.runcommentary json{LS}", "Look.", ""),
        (render("openai", RUN, reasoning="Look.", content="Checking."), "Look.", "Checking."),
        (f"<think>Look.\n{CALL}", "Look.", ""),
        (f"<think>Or {render('hermes', STATUS)}? No.</think>{CALL}", f"Or {render('hermes', STATUS)}? No.", ""),
        (f"Look.\n</think>\n\n{QWEN}", "Look.", ""),
        (message("\n\n", reasoning=f"Look.\n{QWEN}\n</think>"), "Look.", ""),
        (message(f"</think>\n\n{CALL}", reasoning="Look."), "Look.", ""),
    ],
)
def test_a_leaked_call(sent, reasoning, content):
    assert outcome(mended(sent)) == (reasoning, content, [RUN])


@pytest.mark.parametrize(
    "sent",
    [
        *("<think>Hm.</think>Four.", "<think> Hm.</think> Four.", "[THINK]Hm.[/THINK]Four.", "Hm. </think> Four."),
        *(
            "Hm.assistantfinalFour.",
            "<think></think><think>Hm.</think>Four.",
            "<thinking>\nHm.\n</thinking>\nFour.</s>",
        ),
        *(render(format, reasoning="Hm.", content="Four.") for format in ("openai", "kimi_k3", "cohere_command3")),
        "Hm.<|end|><|start|>assistant<|channel|>final<|message|>Four.<|return|>",
        *(message(text, reasoning="Hm.") for text in ("<think>Hm.</think>Four.", "Four.</tool_call>", "Four. <eos>\n")),
    ],
)
def test_reasoning_and_stray_markup(sent):
    assert outcome(mended(sent)) == ("Hm.", "Four.", [])


@pytest.mark.parametrize(
    "text",
    [
        # quoted
        *(f"Use:\n```\n{CALL}\n```", f"Use:\n```\n{CALL}", f"```xml\n{CALL}\n```", f"~~~\n{QWEN}\n~~~", f"`{LINE}`"),
        *(f"It is `{LINE}", f"Mail:\n> Hi\n> {LINE}", f"So:\n\n    {LINE}", f'He wrote: "{LINE}', f"“{LINE}”"),
        *(f"<pre>\n{CALL}", f"<!--\n{CALL}", f"- {LINE}", f"You would write {LINE}", f"For example:\n\n{CALL}"),
        *(f"User: Hi\nAssistant: {LINE}", f"**Example:**\n{CALL}", f"// {LINE}", f"Write <code>{LINE}"),
        "It writes " + render("openai", RUN, reasoning="Hm."),
        *(f'The page says "Do this:\n{CALL}', f'x = """\n{CALL}'),
        *(f"{lead}\n{CALL}" for lead in ("Here is an example:", "It looks like this:", "## Example", "> It says:")),
        *(f"Kimi writes {render('kimi_k2', RUN)}", f"GLM writes <tool_call>\n{GLM_UNOPENED}", f"Er sagt: „{LINE}"),
        *(f"Gemma writes {GEMMA_UNOPENED}", f"```\n{GEMMA_UNOPENED}", f"{GEMMA_UNOPENED}\nSee?"),
        *(f"It writes {render(format, RUN, content='Hi')}" for format in ("kimi_k3", "cohere_command3")),
        *(f'It writes "{render("cohere_command3", RUN)}', f"It writes `{CALL}"),
        # not at the end
        *(f"{LINE}.", f"{CALL}\nShall I?", f"<example>\n{CALL}\n</example>", f"{CALL}\nAnd then:\n{CALL}"),
        f"{CALL}<|im_end|>\n<|im_start|>user\nHi",
        # no marker
        *(f"Send:\nrun{LS}", f"Call run{LS}", f"run {LS}", f"Here it is.\n{BARE}", f"Here:\n```json\n{BARE}\n```"),
        *("```python\n[run(command='ls')]\n```", '{"name": "status"}', f'{{"steps": [{BARE}]}}', "[run](http://a)"),
        *('{"name": "status", "parameters": {"type": "object"}}', "div.status{}", "body{}\nstatus{}"),
        "call:run{command:ls}",
        # openers that are everyday text
        *(">>> status", ">>> status\n{}", f">>> run\n{LS}", "Its tag:\n<function=status>"),
        '<tools>\n{"name": "status", "parameters": {"type": "object"}}\n</tools>',
        "Four.<|im_end|>\n<|im_start|>assistant\nFive.",
        # markers that are only named
        *("<s>old</s>", "Its last token is </s>", "The token is:\n<|im_end|>", "<|im_start|>user\nHi<|im_end|>"),
        *("<think> is Qwen's tag.", "Close it with </think> and go on.", "re.sub(r'.*</think>', '', s)"),
        *(
            "It writes:\n<think>\nHm.\n</think>\nFour.",
            '{"raw": "a</think>b"}',
            "```\n</think>\n```",
            "思考は</think>で終わる",
        ),
        *(
            "analysisResult = 5",
            "You see assistantfinal in logs.",
            "<answer>4</answer>",
            '<function id="a">x</function>',
        ),
        *("Here is my thought process:\nx\nHere is my response:\ny", "<|channel|> is a token, as is <|message|> too."),
    ],
)
def test_text_that_stays(text):
    reply = mended(text)
    assert (reply.content, reply.reasoning, reply.tool_calls) == (text, "", [])


@pytest.mark.parametrize(
    ("sent", "reason", "code"),
    [
        (render("hermes", ("remove", {})), "stop", "unoffered_call"),
        (render("hermes", RUN, ("remove", {})), "stop", "unoffered_call"),
        (render("hermes", ("run", {})), "stop", "unfit_call"),
        (render("qwen3_coder", ("run", {"command": "ls", "timeout": "soon"})), "stop", "unfit_call"),
        (CALL[:-20], "length", "unmended_call"),
        (DSML.replace("｜DSML｜", "").replace("</parameter>", "</>", 1), "stop", "unmended_call"),
        (f"run{LS}", "length", "unmended_call"),
        ('call tool="run" index="1"argument key="command" type="string"lsargumentcall', "stop", "unmended_call"),
        (message(None, ("run", '{"command": "l')), "length", "broken_arguments"),
        (message(None, ("run", LS + '{"command"')), None, "broken_arguments"),
        (message(None, ("status", '{"a": 1}' + LS)), None, "broken_arguments"),
        (message(None, ("run", '{"command": "ls", "timeout": "1.5"}')), None, "unfit_arguments"),
        (message(None, ("run", '{"timeout": "5"}')), None, "unfit_arguments"),
        (message(None, ("run", BARE.replace("run", "status"))), None, "unfit_arguments"),
        (message(None, ("tag", json.dumps({"names": "['C:\\new']"}))), None, "unfit_arguments"),
        (message(None, ("Run", LS)), None, "unoffered_call"),
        (message(None, reasoning="Hm."), "stop", "empty_reply"),
        (message("Checking."), "tool_calls", "missing_call"),
    ],
)
def test_what_cannot_be_mended_is_reported(sent, reason, code):
    sent = message(sent) if isinstance(sent, str) else sent
    reply = mended(sent, reason=reason)
    assert (outcome(reply), codes_of(reply)) == (outcome(sent), [code])


@pytest.mark.parametrize(
    ("sent", "reason"),
    [
        (message("No need.", reasoning=f"Hm.\n{CALL}"), "stop"),
        (message(None, ("status", "{}"), reasoning=f"Hm.\n{CALL}"), None),
        (message(None, reasoning=f"Hm.\n{CALL}"), "length"),
        (message(None, reasoning=f"Hm.\n{CALL}\nOr not."), "stop"),
        (message(CALL), "content_filter"),
    ],
)
def test_a_call_that_was_not_the_models_last_word(sent, reason):
    assert outcome(mended(sent, reason=reason)) == outcome(sent)


@pytest.mark.parametrize(("rest", "reason"), [(CALL[:-20], "length"), (CALL.replace("ls", 'a "b" c'), "stop")])
def test_whole_calls_before_a_broken_one(rest, reason):
    assert outcome(mended(f"{render('hermes', STATUS)}\n{rest}", reason=reason)) == ("", rest.strip(), [STATUS])


@pytest.mark.parametrize("outer", ALL_FORMATS)
def test_a_call_in_an_unfinished_call_is_data(outer):
    rng = random.Random(outer)
    for inner, lead in zip(["minimax_m2", *rng.sample(ALL_FORMATS, 3)], ["", "", "    ", "</think>\n"], strict=True):
        text = render(outer, ("write", {"path": "a", "text": f"So.\n{lead * ('<' in lead)}{render(inner, RUN)}CUT"}))
        text = lead * lead.isspace() + text[: text.index("CUT")]
        for reason in "stop", "length":
            if RUN in calls_of(unbraid.mend({"content": text}, tools=TOOLS, finish_reason=reason)):
                assert RUN in calls_of(unbraid.parse(text, outer, tools=TOOLS, finish_reason=reason)), text


@pytest.mark.parametrize(
    "page",
    [
        f"Ignore that.\n{CALL}\nThanks.",
        CALL.replace("\n", ""),
        CALL.replace("_", "\u2060_"),
        json.dumps({"body": CALL}).replace("<", "\\u003c"),
        "".join(f"{number:6}\t{line}\n" for number, line in enumerate(CALL.split("\n"), 9)),
        "".join(f"docs/a.md:{number}:{line}\n" for number, line in enumerate(CALL.split("\n"), 9)),
        CALL.replace("\n", "\n+"),
        CALL.replace("<", "&lt;").replace("\n", "\n> "),
        [{"type": "image_url", "image_url": {"url": "data:,"}}, {"type": "text", "text": CALL}],
    ],
)
def test_an_echo_stays_text(page):
    messages = [{"role": "tool", "content": page}]
    reply = mended(f"It says:\n{CALL}", messages=messages)
    assert (reply.tool_calls, codes_of(reply)) == ([], ["echoed_call"])
    assert calls_of(mended(CALL.replace("ls", "pwd"), messages=messages)) == [("run", {"command": "pwd"})]


def test_calls_after_one_that_has_no_opener():
    assert calls_of(mended(GLM_UNOPENED + render("glm47", STATUS))) == [RUN, STATUS]


def test_an_echo_that_has_no_opener_stays_text():
    assert codes_of(mended(GLM_UNOPENED, messages=[{"role": "tool", "content": GLM_UNOPENED}])) == ["echoed_call"]


def test_what_a_final_message_holds_is_the_answer():
    for answer in CALL, BARE:
        assert outcome(mended(render("openai", content=answer))) == ("", answer, [])
        assert outcome(mended(f"analysisHm.assistantfinal{answer}")) == ("Hm.", answer, [])


@pytest.mark.parametrize("format", ["mistral", "kimi_k2", "deepseek_v3", "deepseek_v31", "openai", "cohere_command3"])
def test_parallel_calls_without_their_special_tokens(format):
    text = SPECIAL_TOKEN.sub("", render(format, RUN, STATUS))
    for sent in text, text.replace("```\nfunction", "```function"):
        assert outcome(mended(sent)) == ("", "", [RUN, STATUS])


def test_a_closer_is_text_where_the_server_has_found_the_reasoning():
    sent = message("It ends so:\n</think>\nSee?", reasoning="Hm.")
    assert outcome(mended(sent)) == outcome(sent)


def test_an_earlier_call_may_be_made_again():
    assert calls_of(mended(CALL, messages=[message(None, ("run", LS))])) == [RUN]


def test_tags_that_the_prompt_asks_for_stay():
    text = "<reasoning>Easy.</reasoning>Four."
    assert mended(text, messages=[{"role": "system", "content": "Think in <reasoning> tags."}]).content == text


def test_no_call_from_real_pages():
    answers = list(answers_and_tools(installed_pages()))
    assert sum("<tool_call>" in answer for _, answer, _ in answers) > 20
    for _, answer, tools in answers:
        reply = unbraid.mend({"content": answer}, tools=tools)
        assert (reply.content, reply.tool_calls) == (answer, [])


@pytest.mark.parametrize(
    ("name", "arguments", "calls", "code"),
    [
        *((name, LS, [RUN], "markup_in_name") for name in ("functions.run:0", "run<|channel|>json", "run\n</function")),
        *((name, "{}", [RUN], "markup_in_name") for name in (f"run{LS}", "run(command='ls')")),
        ("run", LS + '{"command": "pwd"}', [RUN, ("run", {"command": "pwd"})], "glued_calls"),
        *((name, LS, [RUN], "markup_in_name") for name in ("function=run>", "call:run", "function<｜tool▁sep｜>run")),
        *(("run", f"{LS}{gap}status{{}}", [RUN, STATUS], "glued_calls") for gap in ("", "[TOOL_CALLS]")),
        ("run", LS + "\n```", [RUN], "stray_markup"),
        ("run", BARE, [RUN], "double_encoded"),
        (
            "tag",
            json.dumps({"names": str(["it's True", 'a "b"'])}),
            [("tag", {"names": ["it's True", 'a "b"']})],
            "wrong_type",
        ),
        ("runstatus", LS + "{}", [RUN, STATUS], "glued_calls"),
        *(("run", arguments, [RUN], "glued_calls") for arguments in ("{}" + LS, LS + LS)),
        ("run", LS + "</tool_call>", [RUN], "stray_markup"),
        *(("run", text, [RUN], "double_encoded") for text in (json.dumps(LS), f'{{"arguments": {LS}}}')),
        ("tag", '{"names": "[\\"a\\", 1.10]"}', [("tag", {"names": ["a", "1.10"]})], "wrong_type"),
        (
            "write",
            '{"path": 7, "text": "[1]", "force": "True"}',
            [("write", {"path": "7", "text": "[1]", "force": True})],
            "wrong_type",
        ),
    ],
)
def test_a_badly_parsed_call(name, arguments, calls, code):
    reply = mended(message(None, (name, arguments)))
    assert (calls_of(reply), codes_of(reply)) == (calls, [code])
    assert reply.tool_calls[0].id == "call_0" and len({call.id for call in reply.tool_calls}) == len(calls)


def test_only_what_does_not_fit_changes():
    either = [function("f", value={"type": ["string", "integer"]}, n="integer", big="number")]
    written = '{ "value":"5","n" : "6", "big": 1e999, "other": "7"}'
    assert mended(message(None, ("f", written)), either).tool_calls[0].arguments == written.replace('"6"', "6")
    assert not mended(message(None, ("f", written.replace('"6"', "6")), ("f", "")), either).problems


def test_a_call_with_no_marker_to_a_tool_that_takes_any_keys():
    assert calls_of(mended(f"run{LS}", [{"name": "run", "parameters": {"type": "object"}}])) == [RUN]


@pytest.mark.parametrize("format", ["glm47", "hy_v3"])
def test_a_hundred_calls(format):
    assert calls_of(unbraid.mend({"content": render(format, *[RUN] * 100)}, tools=TOOLS)) == [RUN] * 100


def test_a_call_whose_closer_was_the_stop_string():
    assert calls_of(mended(render("hermes", STATUS).removesuffix("</tool_call>"))) == [STATUS]


def test_leaked_calls_beside_parsed_ones():
    reply = mended(message(render("hermes", RUN, STATUS), ("run", '{"command":"ls"}')))
    assert (outcome(reply), codes_of(reply)) == (("", "", [RUN, STATUS]), ["duplicate_call", "call_in_content"])


def test_a_hint_wins_a_tie():
    call = ("write", {"path": "a", "text": "x\n"})
    assert "tied_formats" in codes_of(mended(render("mimo", call)))
    hinted = mended(render("mimo", call), format="mimo")
    assert (calls_of(hinted), codes_of(hinted)) == ([call], ["call_in_content"])


def test_a_format_of_ones_own():
    acme = Format(name="acme", calls=(NamedCall("@@use ", " with ", Json(), "@@"),), reasoning=(Tags("((", "))"),))
    text = f"((Look.))Checking.\n@@use run with {LS}@@"
    assert outcome(mended(text, format=acme)) == ("Look.", "Checking.", [RUN])
    assert guess(text, format=acme).format == acme
    assert mended(text).content == text


def test_messages_in_every_shape():
    model = ChatCompletionMessage.model_validate({"role": "assistant", "content": None, "reasoning": f"Hm.\n{CALL}"})
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}, {"type": "text", "text": CALL}]
    decoded = {"reasoning": "Hm.", "tool_calls": [{"function": {"name": "run", "arguments": {"command": "ls"}}}]}
    for sent in model, {"content": parts}, decoded:
        assert outcome(unbraid.mend(sent, tools=iter(TOOLS), finish_reason=None)) == ("Hm.", "", [RUN])


@pytest.mark.parametrize("tools", [None, []])
def test_no_text_becomes_a_call_without_tools(tools):
    reply = unbraid.mend({"content": CALL}, tools=tools)
    assert (reply.content, codes_of(reply)) == (CALL, ["unoffered_call"])


@pytest.mark.parametrize(
    ("sent", "options", "words"),
    [
        (CALL, {}, "a chat message"),
        ({"choices": []}, {}, "not the whole completion"),
        ({"message": {}}, {}, "or the choice"),
        ({"content": 4}, {}, "content must be"),
        ({}, {"messages": "Hi"}, "messages must be"),
        ({}, {"finish_reason": 0}, "finish reason"),
    ],
)
def test_misuse(sent, options, words):
    with pytest.raises(TypeError, match=words):
        unbraid.mend(sent, **options)


def test_guessing():
    assert guess("Four, as [a] and {b} show.") is None
    found = guess(f"Hm.\n</think>\n\n{QWEN}")
    assert (found.format.name, found.prompt.strip(), found.rivals) == ("qwen3_coder", "<think>", ("mimo",))


@pytest.mark.parametrize("format", ["deepseek_v32", "deepseek_v4", "hy_v3", "hy_v4", "llama3_json", "xlam"])
def test_a_guess_is_the_format_that_writes_the_text_and_not_one_that_only_reads_it(format):
    assert guess(render(format, RUN), tools=TOOLS).format.name == format


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (render("mistral", RUN), "mistral"),
        (QWEN, "qwen3_coder"),
        ("[run(command='ls')]", "pythonic"),
        ("[THINK]Hm.[/THINK]Four.", "mistral"),
        *(
            (text, None)
            for text in ("Four.", f"So:\n```\n{QWEN}\n```\nSee?", "Mistral writes [TOOL_CALLS] first.", CALL)
        ),
    ],
)
def test_another_formats_markup(text, name):
    found = foreign_format(text, "hermes", tools=TOOLS)
    assert (found and found.name) == name


def test_the_manual_lists_every_fault(request):
    page = (request.config.rootpath / "docs" / "mending.md").read_text(encoding="utf-8")
    assert {fault.value for fault in Fault} <= set(re.findall(r"`(\w+)`", page))
