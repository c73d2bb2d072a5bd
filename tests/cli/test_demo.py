import subprocess
import sys

from tests.cli.support import ROOT, child_environment


def test_the_demo_shows_whole_broken_and_cut_calls(tmp_path):
    command = [sys.executable, ROOT / "scripts" / "demo.py"]
    shown = subprocess.check_output(command, cwd=tmp_path, env=child_environment(), encoding="utf-8")
    assert (shown.count("└ complete"), shown.count("└ withdrawn")) == (4, 2)
    assert shown.index("problem (malformed)") < shown.index("problem (truncated)")
