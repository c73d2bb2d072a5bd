import gzip
import io
import json
import tracemalloc
from contextlib import redirect_stdout

import pytest

from tests.cli.support import BROKEN_CALL, CALL, CASES, TAGGED_CALL, WEATHER, calls_in, error_line, json_lines, unbraid
from unbraid.cli import main


def parse_log(records, *options):
    return unbraid("parse", "--jsonl", *options, stdin="".join(json.dumps(record) + "\n" for record in records))


def test_the_recordings_are_a_log_that_needs_no_options():
    cases = json_lines((CASES / "recorded.jsonl").read_text(encoding="utf-8"))
    result = unbraid("parse", "--jsonl", CASES / "recorded.jsonl")
    for number, (case, parsed) in enumerate(zip(cases, json_lines(result.stdout), strict=True), start=1):
        assert (parsed["line"], parsed["id"]) == (number, case["id"])
        assert calls_in(parsed["message"]) == [(c["name"], c["arguments"]) for c in case["expected"]["tool_calls"]]
        assert (parsed["finish_reason"] == "length") == (case["finish_reason"] == "length")
    assert result.exit_code == 0


def test_problems_are_in_the_results_and_counted_at_the_end():
    result = parse_log([CALL, BROKEN_CALL], "-f", "hermes")
    whole, broken = json_lines(result.stdout)
    assert (whole["finish_reason"], whole["problems"]) == ("tool_calls", [])
    assert (broken["finish_reason"], [problem["kind"] for problem in broken["problems"]]) == ("stop", ["malformed"])
    code = broken["problems"][0]["code"] or "malformed"
    assert result.stderr == f"2 records, 1 call, 1 problem (1 malformed)\nproblems by code: 1 {code}\n"
    assert result.exit_code == 0


@pytest.mark.parametrize(
    "record",
    [
        "Hi",
        {"output": "Hi", "text": "not this"},
        {"output": None, "text": "Hi", "tools": None, "prompt": None, "format": None, "finish_reason": None},
        {"generated_text": "Hi", "finish_reason": "eos_token"},
        {"response": "Hi", "done_reason": "stop"},
        {"content": "Hi", "stop_type": "eos"},
        {"completion": "Hi", "finish_reason": "tool_calls"},
        {"choices": [{"text": "Hi", "finish_reason": "stop", "stop_reason": 151645}]},
        {"deltas": ["H", "i"]},
        {"output": "Hi", "deltas": ["other"]},
    ],
    ids=str,
)
def test_the_shapes_of_a_record(record):
    (parsed,) = json_lines(parse_log([record], "-f", "hermes").stdout)
    assert (parsed["message"]["content"], parsed["finish_reason"]) == ("Hi", "stop")


@pytest.mark.parametrize("fields", [{"finish_reason": "length"}, {"stop_type": "limit"}, {"stop_reason": "MAX_TOKENS"}])
def test_the_words_for_a_cut(fields):
    (parsed,) = json_lines(parse_log([{"output": CALL[:-18], **fields}], "-f", "hermes").stdout)
    assert (parsed["finish_reason"], parsed["problems"][0]["kind"]) == ("length", "truncated")


def test_a_records_fields_win_over_the_options(tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps([WEATHER]))
    options = ["-f", "qwen3_coder", "-t", tmp_path / "tools.json", "--prompt", "<think>", "--finish-reason", "length"]
    own = {"format": "hermes", "tools": [{"name": "get_weather"}], "prompt": "", "finish_reason": "stop"}
    records = ["Hm.</think>" + TAGGED_CALL.format(7), {"output": "Hi" + CALL, **own}]
    first, second = json_lines(parse_log(records, *options).stdout)
    assert (first["message"]["reasoning_content"], first["finish_reason"]) == ("Hm.", "length")
    assert calls_in(first["message"]) == [("get_weather", {"zip": "7"})]
    assert (second["message"]["content"], second["finish_reason"]) == ("Hi", "tool_calls")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"output": "cut', "not JSON"),
        (b"[" * 100_000, "nested too deeply"),
        (b'["Hi"]', "a JSON object or string"),
        (b'{"answer": "Hi"}', "no `output`"),
        (b'{"output": 7}', "`output` must be a string"),
        (b'{"output": "caf\xe9"}', "not UTF-8"),
        (b'{"output": "", "format": "hermez"}', "unknown format"),
        (b'{"output": "", "format": "./mine.json"}', "unknown format"),
        (b'{"output": "", "tools": [{}]}', "tools[0] has no name"),
        (b'{"output": "", "prompt": 7}', "`prompt` must be a string"),
        (b'{"output": "", "prompt": [1, 2]}', "give --model"),
        (b'{"output_ids": [1, 2]}', "give --model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_reported_by_number_and_the_rest_go_on(line, cause):
    result = unbraid("parse", "--jsonl", "-f", "hermes", stdin=b'"one"\n\n' + line + b'\n"four"')
    results = [(parsed["line"], parsed["message"]["content"]) for parsed in json_lines(result.stdout)]
    assert results == [(1, "one"), (4, "four")]
    report, summary = result.stderr.splitlines()
    assert report.startswith("standard input, line 3: ")
    assert cause in report
    assert (result.exit_code, summary) == (1, "2 records, 0 calls; skipped 1 bad line")


def test_an_indented_list_gets_one_line_not_one_for_each_of_its_own():
    log = json.dumps([{"output": "Hi"}, "Bye"], indent=2)
    assert "one JSON list" in error_line(unbraid("parse", "--jsonl", "-f", "hermes", stdin=log))


def test_without_a_format_each_record_is_guessed():
    result = parse_log([CALL, TAGGED_CALL.format(7), CALL, "Hi"])
    guesses = [(each.get("guessed_format"), len(calls_in(each["message"]))) for each in json_lines(result.stdout)]
    assert guesses == [("hermes", 1), ("qwen3_coder", 1), ("hermes", 1), (None, 0)]
    assert result.stderr == "4 records, 3 calls\nguessed formats: 2 hermes, 1 qwen3_coder\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_two_saved_logs_joined_read_like_a_clean_one(encoding, newline):
    log = f'"é\\r\\n\u2028"{newline} {newline}'.encode(encoding)
    result = unbraid("parse", "--jsonl", "-f", "hermes", stdin=log + log)
    assert [parsed["message"]["content"] for parsed in json_lines(result.stdout)] == ["é\r\n\u2028"] * 2


@pytest.mark.parametrize("output", ["pretty", "message", "events", "sse"])
def test_a_lone_surrogate_breaks_no_output(output):
    result = parse_log([{"id": "\ud83d", "output": "a\ud83db" + BROKEN_CALL + "\udc00"}], "-f", "hermes", "-o", output)
    assert result.exit_code == 0
    assert "Paris" in result.stdout_bytes.decode("utf-8")


def test_events_follow_the_recorded_deltas_and_name_their_record():
    result = parse_log([{"id": 7, "deltas": ["One", "Two"]}], "-f", "hermes", "-o", "events")
    origin = {"line": 1, "record_id": 7, "type": "content"}
    assert json_lines(result.stdout) == [{**origin, "text": "One"}, {**origin, "text": "Two"}]


def test_each_record_is_an_sse_stream_of_its_own():
    result = parse_log([{"id": "first", "output": "Hi"}, BROKEN_CALL], "-f", "hermes", "-o", "sse")
    assert result.stdout.count("data: [DONE]\n\n") == 2
    assert result.stdout.startswith('data: {"id": "first"')
    assert result.stderr.startswith("line 2: problem (malformed)")


def test_nothing_is_kept_of_earlier_records(tmp_path):
    class Discard(io.TextIOBase):
        def write(self, text):
            return len(text)

    def peak(records):
        log = tmp_path / "log.jsonl"
        log.write_text((json.dumps("word " * 2000 + BROKEN_CALL) + "\n") * records)
        tracemalloc.start()
        try:
            with redirect_stdout(Discard()):
                main(["parse", "--jsonl", "-f", "hermes", str(log)], standalone_mode=False)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)  # Imports and compiled patterns.
    assert peak(800) < 2_000_000  # The log has 8 MB.


def test_other_fields_stay_with_the_result():
    record = {"output": "Hi", "prompt": "", "reward": 0.5, "step": 3, "problems": ["mine"], "id": 7}
    (parsed,) = json_lines(parse_log([record], "-f", "hermes").stdout)
    del parsed["message"], parsed["finish_reason"]
    assert parsed == {"line": 1, "id": 7, "problems": [], "reward": 0.5, "step": 3, "record_problems": ["mine"]}


def test_each_of_several_choices_is_a_record():
    choices = [{"text": CALL, "finish_reason": "stop"}, {"text": CALL[:-18], "finish_reason": "length"}]
    result = parse_log([{"id": "r", "step": 1, "choices": choices}], "-f", "hermes")
    found = [(each["id"], each["choice"], each["step"], each["finish_reason"]) for each in json_lines(result.stdout)]
    assert found == [("r", 0, 1, "tool_calls"), ("r", 1, 1, "length")]


@pytest.mark.parametrize(
    ("reason", "kind"),
    [
        ({"type": "length", "length": 9}, "truncated"),
        ("length", "truncated"),
        ({"type": "abort"}, "truncated"),
        ({"type": "stop", "matched": "END"}, "truncated"),
        ({"type": "stop", "matched": 151645}, "malformed"),
    ],
    ids=str,
)
def test_sglangs_finish_reason(reason, kind):
    record = {"text": CALL[:-18], "meta_info": {"finish_reason": reason}}
    (parsed,) = json_lines(parse_log([record], "-f", "hermes").stdout)
    assert (parsed["problems"][0]["kind"], parsed["meta_info"]) == (kind, record["meta_info"])


def test_gzip(tmp_path):
    log = tmp_path / "log.jsonl.gz"
    log.write_bytes(gzip.compress(b'"one"\n') + gzip.compress(b'"two"\n'))
    results = json_lines(unbraid("parse", "--jsonl", log, "-f", "hermes").stdout)
    assert [result["message"]["content"] for result in results] == ["one", "two"]
    for damaged in (log.read_bytes()[:12], b'"one"\n'):
        log.write_bytes(damaged)
        assert "log.jsonl.gz cannot be decompressed" in error_line(unbraid("parse", "--jsonl", log, "-f", "hermes"))


def test_a_prompt_of_messages_is_rendered_with_the_models_template(tmp_path):
    template = tmp_path / "chat_template.jinja"
    template.write_text("{{ messages[0].content }}<|im_start|>assistant\n{{ '' if quick else '<think>' }}")
    record = {"prompt": [{"role": "user", "content": "Why?"}], "completion": "Hm"}
    records = [record, record | {"chat_template_kwargs": {"quick": True}}]
    thinking, quick = json_lines(parse_log(records, "-f", "hermes", "--model", template).stdout)
    assert (thinking["message"]["reasoning_content"], quick["message"]["content"]) == ("Hm", "Hm")
    without = parse_log(records, "-f", "hermes")
    assert (without.exit_code, without.stderr.count("without --model")) == (0, 1)


def test_spans_and_the_summary_as_json(tmp_path):
    records = [f"Hi\n{CALL}", BROKEN_CALL, {"output": "<think>Hm", "finish_reason": "length"}]
    result = parse_log(records, "-f", "hermes", "--spans", "--summary", tmp_path / "summary.json")
    whole, broken, cut = json_lines(result.stdout)
    assert whole["spans"][-1] == {"kind": "call", "start": 3, "end": 3 + len(CALL), "call": 0, "problems": []}
    assert broken["spans"][0]["problems"] == broken["problems"]
    assert [(each["well_formed"], each["cut"], each["left_open"]) for each in (whole, broken, cut)] == [
        (True, False, None),
        (False, False, None),
        (False, True, "reasoning"),
    ]
    assert result.stderr.startswith(
        "3 records, 1 call, 1 problem (1 malformed), 1 cut (1 in reasoning), 1 well formed\n"
    )
    counts = {"records": 3, "calls": 1, "well_formed": 1, "cut": 1, "cut_in_reasoning": 1, "bad_lines": 0}
    counts |= {"problems": {"malformed": 1}, "codes": {broken["problems"][0]["code"] or "malformed": 1}}
    assert json.loads((tmp_path / "summary.json").read_text()) == counts | {"guessed_formats": {}}


def test_the_summary_never_overwrites_the_log(tmp_path):
    log = tmp_path / "log.jsonl"
    log.write_text('"one"\n')
    assert unbraid("parse", "--jsonl", log, "-f", "hermes", "--summary", log).exit_code == 2
    assert log.read_text() == '"one"\n'


def test_spans_of_one_output():
    result = json.loads(unbraid("parse", "-f", "hermes", "--spans", stdin=CALL).stdout)
    assert ([span["kind"] for span in result["spans"]], result["well_formed"]) == (["call"], True)
