import json
import re

import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk

from tests.cli.support import BROKEN_CALL, CALL, OUTPUT, TAGGED_CALL, WEATHER, calls_in, error_line, json_lines, unbraid
from unbraid import Message, ToolCall, get_format

ZURICH = [("get_weather", {"city": "Zürich"})]


def message(*arguments, stdin=None):
    result = unbraid("parse", *arguments, stdin=stdin)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def sse_chunks(*arguments, stdin):
    *frames, done, nothing = unbraid("parse", "-f", "hermes", "-o", "sse", *arguments, stdin=stdin).stdout.split("\n\n")
    assert (done, nothing) == ("data: [DONE]", "")
    assert all(frame.startswith("data: ") for frame in frames)
    return [json.loads(frame.removeprefix("data: ")) for frame in frames]


def test_piped_it_writes_the_assistant_message():
    result = unbraid("parse", "--format", "hermes", stdin=OUTPUT)
    (parsed,) = json_lines(result.stdout)
    assert (parsed["role"], parsed["reasoning_content"]) == ("assistant", "Hot? 🌞")
    assert parsed["content"].strip() == "Let me check."
    assert calls_in(parsed) == ZURICH
    assert "Zürich" in result.stdout
    assert (result.exit_code, result.stderr) == (0, "")


def test_an_empty_output_is_an_empty_message():
    assert message("-f", "hermes", stdin="") == {"role": "assistant", "content": ""}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_saved_file_reads_like_a_clean_one(tmp_path, encoding, newline):
    file = tmp_path / "output.txt"
    file.write_text(TAGGED_CALL.format("é\n\nb") + "<|im_end|>\n", encoding=encoding, newline=newline)
    parsed = message(file, "-f", "qwen3_coder")
    assert (parsed["content"], calls_in(parsed)) == (None, [("get_weather", {"zip": "é\n\nb"})])


def test_a_models_own_crlf_can_be_kept():
    parsed = message("-f", "qwen3_coder", "--keep-crlf", stdin=TAGGED_CALL.format("a\r\nb"))
    assert calls_in(parsed) == [("get_weather", {"zip": "a\r\nb"})]


def test_reading_crlf_as_lf_is_announced_and_can_be_refused():
    assert "--keep-crlf" in unbraid("parse", "-f", "hermes", stdin="a\r\nb").stderr
    assert message("-f", "hermes", "--keep-crlf", stdin="a\r\nb")["content"] == "a\r\nb"


def test_an_output_cut_inside_a_character_is_still_parsed():
    result = unbraid("parse", "-f", "hermes", stdin="東京".encode()[:-1])
    assert json.loads(result.stdout)["content"] == "東\ufffd"
    assert "not UTF-8" in result.stderr


def test_the_prompt_can_open_reasoning():
    parsed = message("-f", "hermes", "--prompt", "<|im_start|>assistant\n<think>\n", stdin="Hm.</think>Hi.")
    assert (parsed["reasoning_content"], parsed["content"]) == ("Hm.", "Hi.")


def test_a_cut_call_is_reported_on_standard_error():
    result = unbraid("parse", "-f", "hermes", "--finish-reason", "length", stdin=f"{CALL}\n{CALL[:-18]}")
    assert calls_in(json.loads(result.stdout)) == ZURICH
    (line,) = result.stderr.splitlines()
    assert line.startswith("problem (truncated): ")
    assert "Zür" in line
    assert result.exit_code == 0


def test_a_long_problem_stays_one_short_line():
    (line,) = unbraid("parse", "-f", "hermes", stdin=BROKEN_CALL.replace("Paris", "x\n" * 5000)).stderr.splitlines()
    assert "more characters" in line
    assert len(line) < 700


def test_events():
    events = json_lines(unbraid("parse", "-f", "hermes", "-o", "events", stdin=OUTPUT + BROKEN_CALL).stdout)
    kinds = list(dict.fromkeys(event["type"] for event in events))
    assert kinds == ["reasoning", "content", "call_start", "call_arguments", "call_end", "problem"]
    pieces = [event["text"] for event in events if event["type"] == "call_arguments" and event["index"] == 0]
    assert "".join(pieces) == '{"city": "Zürich"}'
    assert {"type": "call_end", "index": 0} in events
    (problem,) = [event for event in events if event["type"] == "problem"]
    assert (problem["kind"], problem["index"]) == ("malformed", 1)


def test_the_openai_client_adds_up_the_sse():
    state = ChatCompletionStreamState()
    for chunk in sse_chunks(stdin=OUTPUT):
        state.handle_chunk(ChatCompletionChunk.model_validate(chunk))
    (choice,) = state.get_final_completion().choices
    assert (choice.finish_reason, calls_in(choice.message.model_dump())) == ("tool_calls", ZURICH)


@pytest.mark.parametrize(("options", "starts"), [((), False), (("--hold", "none"), False), (("--hold", "0"), True)])
def test_sse_keeps_a_short_broken_call_off_the_wire(options, starts):
    chunks = sse_chunks(*options, stdin=BROKEN_CALL)
    assert any("tool_calls" in chunk["choices"][0]["delta"] for chunk in chunks) == starts
    assert chunks[-1]["choices"][0]["finish_reason"] == "stop"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "document",
    [
        [{"type": "function", "function": WEATHER}],
        {"model": "m", "messages": [], "tools": [{"type": "function", "function": WEATHER}]},
        {"messages": [], "functions": [WEATHER]},
        {"jsonrpc": "2.0", "result": {"tools": [{"name": "get_weather", "inputSchema": WEATHER["parameters"]}]}},
        WEATHER,
    ],
    ids=["list", "request", "old request", "mcp reply", "one tool"],
)
def test_a_tools_file_types_the_values(tmp_path, document, encoding):
    (tmp_path / "tools.json").write_text(json.dumps(document), encoding=encoding)
    parsed = message("-f", "qwen3_coder", "--tools", tmp_path / "tools.json", stdin=TAGGED_CALL.format(75001))
    assert calls_in(parsed) == [("get_weather", {"zip": "75001"})]


def test_without_tools_a_number_is_a_number():
    assert calls_in(message("-f", "qwen3_coder", stdin=TAGGED_CALL.format(75001))) == [("get_weather", {"zip": 75001})]


def test_a_request_without_tools_allows_no_call(tmp_path):
    (tmp_path / "request.json").write_text('{"model": "m", "messages": []}')
    parsed = message("-f", "hermes", "--tools", tmp_path / "request.json", stdin=CALL)
    assert parsed == {"role": "assistant", "content": CALL}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "must be JSON"),
        ('[\n{"name": "a"\n"b"]', "line 3"),
        ("[" * 100_000, "must be JSON"),
        ("7", "a list of tool definitions"),
        ('{"tool": []}', "a request body with `tools`"),
        ('{"tools": {"name": "a"}}', "`tools` must be a list"),
        ('[{"name": "a"}, {"type": "function", "function": {}}]', "tools[1] has no name"),
        ('["get_weather"]', "tools[0] has no name"),
    ],
    ids=lambda value: value[:24],
)
def test_a_broken_tools_file_gets_one_line(tmp_path, text, cause):
    (tmp_path / "tools.json").write_text(text)
    line = error_line(unbraid("parse", "-f", "hermes", "--tools", tmp_path / "tools.json", stdin=CALL))
    assert "tools.json" in line
    assert cause in line


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.txt", "-f", "hermes"], "absent.txt: No such file"),
        (["absent\n\x1b[2J", "-f", "hermes"], "absent \\u001b[2J: No such file"),
        ([".", "-f", "hermes"], ".: Is a directory"),
        (["-f", "hermes", "--tools", "absent.json"], "absent.json: No such file"),
        (["-f", "absent.json"], "absent.json: No such file"),
        (["-f", "hermez"], "did you mean 'hermes'"),
        (["-f", "hermez", "--jsonl"], "did you mean 'hermes'"),
        (["-f", "hermes", "--hold", "-1"], "hold must be a number"),
    ],
)
def test_a_bad_argument_gets_one_line(arguments, cause):
    assert cause in error_line(unbraid("parse", *arguments, stdin=CALL))


def test_a_log_given_as_one_output_gets_a_hint(tmp_path):
    (tmp_path / "log.jsonl").write_text('"Hi"\n')
    assert "--jsonl" in unbraid("parse", tmp_path / "log.jsonl", "-f", "hermes").stderr


@pytest.mark.parametrize("name", ["hermes", "qwen3_coder", "mistral", "openai", "deepseek_v32", "pythonic"])
def test_without_a_format_it_guesses_and_says_which(name):
    text = get_format(name).render(Message(tool_calls=[ToolCall("a", "get_weather", '{"city": "Zürich"}')]))
    result = unbraid("parse", stdin=text)
    assert calls_in(json.loads(result.stdout)) == ZURICH
    assert re.fullmatch(rf"standard input: guessed the format {name}\b.*; --format names another\n", result.stderr)


def test_a_guess_sees_that_the_prompt_opened_the_reasoning():
    parsed = message(stdin="Hm.</think>Hi.")
    assert (parsed["reasoning_content"], parsed["content"]) == ("Hm.", "Hi.")


def test_a_text_with_no_markup_is_the_answer():
    result = unbraid("parse", stdin="Hi.")
    assert (json.loads(result.stdout)["content"], "no format's markup" in result.stderr) == ("Hi.", True)
