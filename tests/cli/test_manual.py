"""The manual's examples are run as written, and the options that it names exist."""

import re
import subprocess
import sys

import pytest

from tests.cli.support import ROOT, child_environment
from unbraid.cli import formats, parse

MANUAL = (ROOT / "docs" / "cli.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("example", re.findall(r"```console\n(.*?)```", MANUAL, re.DOTALL), ids=lambda text: text[2:8])
def test_an_example_prints_what_it_shows(tmp_path, example):
    lines = example.splitlines()
    script = ["exec 2>&1", 'unbraid() { "$0" -m unbraid "$@"; }', *(line[2:] for line in lines if line[:2] == "$ ")]
    command, environment = ["sh", "-c", "\n".join(script), sys.executable], child_environment()
    printed = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8").stdout
    assert re.sub(r"call_\w{8,}", "call_ID", printed).splitlines() == [line for line in lines if line[:2] != "$ "]


def test_every_option_in_the_manual_exists():
    options = {name for parameter in [*parse.command.params, *formats.command.params] for name in parameter.opts}
    assert set(re.findall(r"--[a-z][a-z-]+", MANUAL)) <= options | {"--help", "--version"}
