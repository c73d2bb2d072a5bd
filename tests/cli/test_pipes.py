"""The command as a real process at the end of a pipe."""

import json
import signal

import pytest

from tests.cli.support import CALL, PATIENCE, calls_in, json_lines, read_until, running


@pytest.mark.parametrize("output", ["pretty", "events", "sse"])
def test_text_is_shown_while_the_pipe_is_still_open(output):
    with running("parse", "-f", "hermes", "-o", output, "--hold", "0") as child:
        child.stdin.write(b"<think>first\xe6\x9d")
        read_until(child.stdout, b"first")
        child.stdin.write(b'\xb1</think><tool_call>{"name": "write", "arguments": {"text": "second')
        assert "東" in read_until(child.stdout, b"second").decode()
        child.communicate(b'"}}</tool_call>', PATIENCE)
        assert child.returncode == 0


def test_a_record_is_answered_before_the_next_is_written():
    with running("parse", "-f", "hermes", "--jsonl") as child:
        child.stdin.write(b'"first"\n"seco')
        assert json.loads(read_until(child.stdout, b"\n"))["message"]["content"] == "first"
        child.send_signal(signal.SIGINT)
        assert child.wait(PATIENCE) == 130
        assert child.stderr.read() == b"1 record, 0 calls\n"


def test_ctrl_c_is_a_cut_and_keeps_what_has_arrived():
    with running("parse", "-f", "hermes") as child:
        # The note about CRLF tells us that the text has been read.
        child.stdin.write(f"Hi\r\n{CALL}{CALL[:-18]}".encode())
        read_until(child.stderr, b"\n")
        child.send_signal(signal.SIGINT)
        assert child.wait(PATIENCE) == 130
        (message,) = json_lines(child.stdout.read().decode())
        assert calls_in(message) == [("get_weather", {"city": "Zürich"})]
        assert child.stderr.read().startswith(b"problem (truncated)")


@pytest.mark.parametrize("options", [["-o", "pretty"], ["-o", "message"], ["-o", "events"], ["--jsonl"]], ids=str)
def test_a_reader_that_leaves_ends_the_command_quietly(options):
    with running("parse", "-f", "hermes", *options) as child:
        child.stdout.close()
        child.stdin.write(b'"Hi"\n')
        child.stdin.close()
        assert (child.wait(PATIENCE), child.stderr.read()) == (1, b"")


def test_json_is_utf8_whatever_the_locale():
    with running("parse", "-f", "hermes", env={"PYTHONIOENCODING": "cp1252"}) as child:
        assert "é東🌞".encode() in child.communicate("é東🌞".encode(), PATIENCE)[0]
