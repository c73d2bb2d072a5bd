"""Running the command: in this process for speed, or as a child where timing, signals or a terminal matter."""

import json
import os
import re
import select
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from click.testing import CliRunner

from unbraid.cli import main

ROOT = Path(__file__).parents[2]
CASES = ROOT / "tests" / "cases"
COMMAND = [sys.executable, "-m", "unbraid"]
PATIENCE = 60  # seconds; only a failing test waits this long

WEATHER = {"name": "get_weather", "parameters": {"type": "object", "properties": {"zip": {"type": "string"}}}}
CALL = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Zürich"}}\n</tool_call>'
OUTPUT = f"<think>\nHot? 🌞\n</think>\n\nLet me check.\n{CALL}"
BROKEN_CALL = '<tool_call>\n{"name": "get_weather", "arguments": {"city": Paris}}\n</tool_call>'
TAGGED_CALL = "<tool_call>\n<function=get_weather>\n<parameter=zip>\n{}\n</parameter>\n</function>\n</tool_call>"

_UNSET = ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE", "PYTHONUNBUFFERED")


def unbraid(*arguments, stdin=None):
    arguments = [str(argument) for argument in arguments]
    return CliRunner(env=dict.fromkeys(_UNSET)).invoke(main, arguments, input=stdin, catch_exceptions=False)


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def calls_in(message):
    functions = [call["function"] for call in message.get("tool_calls", [])]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


def error_line(result):
    """The message of a command that failed as it should: status 1, no output, and one line."""
    assert (result.exit_code, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    return line


def child_environment():
    inherited = {name: value for name, value in os.environ.items() if name not in _UNSET}
    return inherited | {"TERM": "xterm", "COLUMNS": "100", "PYTHONIOENCODING": "utf-8"}


@contextmanager
def running(*arguments, env=None, **streams):
    environment = child_environment() | (env or {})
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    # If the tests run as a background job, the child would inherit their deafness to Ctrl-C.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen([*COMMAND, *arguments], bufsize=0, env=environment, **streams) as child:
        signal.signal(signal.SIGINT, previous)
        try:
            yield child
        finally:
            child.kill()


def read_until(stream, wanted):
    seen = b""
    while wanted not in seen:
        assert select.select([stream], [], [], PATIENCE)[0], f"{wanted!r} did not come after {seen!r}"
        block = os.read(stream.fileno(), 1 << 16)
        assert block, f"the stream ended without {wanted!r} after {seen!r}"
        seen += block
    return seen


def on_terminal(*arguments, stdin="", streams=("stdout", "stderr"), env=None):
    """What the command writes to a pseudo-terminal that takes these streams. The others are discarded."""
    screen, device = os.openpty()
    targets = {name: device if name in streams else subprocess.DEVNULL for name in ("stdout", "stderr")}
    written = b""
    with running(*arguments, env=env, **targets) as child, open(screen, "rb", buffering=0) as reader:
        os.close(device)
        child.stdin.write(stdin.encode())
        child.stdin.close()
        with suppress(OSError):  # How Linux says that the other side has closed.
            while select.select([reader], [], [], PATIENCE)[0] and (block := reader.read(1 << 16)):
                written += block
        assert child.wait(PATIENCE) == 0, written
    return written.decode().replace("\r\n", "\n")


def without_colour(text):
    return re.sub("\x1b\\[[0-9;]*m", "", text)
