import subprocess
import sys

from tests.cli.support import ROOT


def test_the_demo_shows_whole_broken_and_cut_calls(tmp_path):
    command = [sys.executable, "-X", "utf8", ROOT / "scripts" / "demo.py"]
    shown = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, encoding="utf-8").stdout
    assert (shown.count("└ complete"), shown.count("└ withdrawn")) == (4, 2)
    assert shown.index("problem (malformed)") < shown.index("problem (truncated)")
