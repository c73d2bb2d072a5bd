"""The load benchmark runs, and its check can fail. Its figures are not looked at."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.proxy.rig import PATIENCE

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")


def test_a_small_run_has_no_wrong_stream():
    command = [sys.executable, "-m", "benchmarks.proxy_load", "--streams", "8", "--rounds", "1", "--pace", "flat-out"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=2 * PATIENCE)
    assert run.returncode == 0, run.stderr
    assert "0 of 32 streams" in run.stdout


def test_a_crossed_stream_is_noticed(proxy, upstream):
    from benchmarks.proxy_load import TOOLS, chunks_of, is_right

    text = "".join(chunks_of("s0001"))
    verdicts = []
    for upstream.script in (text, text.replace("s0001.py", "s0002.py")):
        verdicts.append(is_right("s0001", proxy.post(stream=True, tools=TOOLS).text.encode(), parsed=True))
    assert verdicts == [True, False]
