import subprocess
import sys

import pytest

from tests.cli.support import ROOT, child_environment


def test_the_demo_shows_whole_broken_and_cut_calls(tmp_path):
    command = [sys.executable, ROOT / "scripts" / "demo.py"]
    shown = subprocess.check_output(command, cwd=tmp_path, env=child_environment(), encoding="utf-8")
    assert (shown.count("└ complete"), shown.count("└ withdrawn")) == (4, 2)
    assert shown.index("problem (malformed)") < shown.index("problem (truncated)")


@pytest.mark.parametrize("lines", [0, 1, 8])
def test_the_demo_ends_quietly_when_its_reader_leaves(lines):
    command = [sys.executable, "-u", ROOT / "scripts" / "demo.py"]
    with subprocess.Popen(command, env=child_environment(), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as demo:
        for _ in range(lines):
            demo.stdout.readline()
        demo.stdout.close()
        assert demo.stderr.read() == b""
