"""`make test-compiled` runs every test against the compiled wheel. These compare it with the source directly."""

import os
import subprocess
import sys

import pytest

from tests.cli.support import ROOT
from tests.transcript import transcript

EXPECTED = os.environ.get("EXPECTED_BUILD", "pure Python")


def python(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, cwd=ROOT, env=os.environ | environment, text=True)


def test_the_command_says_which_build_runs():
    assert python("-m", "unbraid", "--version").endswith(f" ({EXPECTED})\n")


@pytest.mark.skipif(EXPECTED != "compiled", reason="needs the compiled build")
def test_both_builds_give_every_result_and_every_error_alike():
    source = {"PYTHONPATH": str(ROOT / "src")}
    assert python("-m", "unbraid", "--version", **source).endswith(" (pure Python)\n")
    pure = python("-m", "tests.transcript", **source).splitlines()
    assert [pair for pair in zip(pure, transcript(), strict=True) if pair[0] != pair[1]][:3] == []
