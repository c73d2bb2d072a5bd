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
    assert "0 of 64 streams" in run.stdout


@pytest.mark.parametrize("protocol", ["chat", "responses", "messages"])
def test_a_crossed_stream_is_noticed(proxy, upstream, protocol):
    from benchmarks.proxy_load import CLIENTS, chunks_of

    client = CLIENTS[protocol]
    text = "".join(chunks_of("s0001"))
    verdicts = []
    for upstream.script in (text, text.replace("s0001.py", "s0002.py")):
        reply = proxy.fetch(path=f"/v1/{client.path}", body=client.body("s0001", 0))
        verdicts.append(client.is_right("s0001", reply.text.encode()))
    assert verdicts == [True, False]
