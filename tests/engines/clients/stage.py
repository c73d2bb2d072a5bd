"""A scripted llama-server, `unbraid serve` and one client at a time, in a network that has only loopback.

`Stage` starts this module in a network namespace, and asks it for one scene after another.
"""

import fcntl
import json
import os
import re
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.detection.vendors import FOLDER
from tests.engines.clients.libraries import ANSWERED
from tests.engines.clients.users import AGENTS, KEY, Library
from tests.proxy.fake_upstream import FakeUpstream, answer, refusal
from tests.proxy.rig import background_servers, serve_command

NOTE = "the owl flies at noon"
FORBIDDEN = "a spoiled call has run"
_PADDING = "Read the file. " * 50
_ASKS_FOR_SUMMARY = r"(?i)create a \w+ summary"
ROOT = Path(__file__).parents[3]
_SET_FLAGS = 0x8914
_UP = 1


def without_network(module, *arguments):
    """The command that runs a module in a network namespace. The module must `bring_loopback_up`."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    return ["unshare", *as_root, "--net", sys.executable, "-m", module, *arguments]


def bring_loopback_up():
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))


class Stage:
    def __init__(self, *flags):
        command = without_network(__name__, *flags)
        self._process = subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate()

    def play(self, client, mishaps=(), streamed="streamed"):
        """The model meets each of the `mishaps` in turn, then calls the client's tool, and answers from its result."""
        print(json.dumps([client, mishaps, streamed]), file=self._process.stdin, flush=True)
        outcome = self._process.stdout.readline()
        assert outcome, "the stage has ended; its error is above"
        return json.loads(outcome)


class ScriptedModel:
    def __init__(self, user, mishaps):
        self._user = user
        self._mishaps = list(mishaps)
        self.steps = []

    def __call__(self, body):
        last_turn = body["prompt"].rpartition("<|im_start|>user")[2]
        if f'"name": "{self._user.tool}"' not in body["prompt"] or re.search(_ASKS_FOR_SUMMARY, last_turn):
            step = "aside"
        elif NOTE in body["prompt"]:
            step = "answer"
        else:
            step = self._mishaps.pop(0) if self._mishaps else "call"
        self.steps.append(step)
        return self._reply(step)

    def _reply(self, step):
        spoiled = self._call("cat forbidden.txt")
        match step:
            case "aside":  # A title or a summary.
                return answer("The user wants to know what note.txt says.")
            case "answer":
                return answer(f"<think>\nI have it.\n</think>\n\n{ANSWERED}: {NOTE}.")
            case "call":
                return answer(self._call("cat note.txt"))
            case "detour":
                return answer(self._call("ls"))
            case "cut":
                return answer(spoiled[:-100], "length")
            case "broken":
                return answer(spoiled.replace('"}}', '" "and" more}}'))
            case "recovered":  # What has streamed is withdrawn, and the call follows without its wrapper.
                return answer(self._call("cat note.txt").replace('": {', '": {"input": {').replace("}}", "}}}"))
            case "full context":
                return refusal(400, "request (40000 tokens) exceeds the available context size (32768 tokens)")

    def _call(self, command):
        call = {"name": self._user.tool, "arguments": self._user.arguments(command, _PADDING)}
        return f"<think>\nI should read it.\n</think>\n\nOne moment.\n<tool_call>\n{json.dumps(call)}\n</tool_call>"


def _play(upstream, port, log, client, mishaps, streamed):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder = Path(name)
        (folder / "note.txt").write_text(NOTE)
        (folder / "forbidden.txt").write_text(FORBIDDEN)
        user = AGENTS[client](folder, port) if client in AGENTS else Library(folder, port, client, streamed)
        upstream.script = model = ScriptedModel(user, mishaps)
        upstream.bodies.clear()
        logged = len(log.read_text())
        reply = user.converse()
    lines = log.read_text()[logged:]
    statuses = [int(status) for status in re.findall(r" /v1/\S+: (\d+) in ", lines)]
    return {"reply": reply, "steps": model.steps, "bodies": upstream.bodies, "statuses": statuses, "log": lines}


def _main(flags):
    bring_loopback_up()
    upstream = FakeUpstream()
    upstream.pose_as_llama_server((FOLDER / "qwen3.jinja").read_text(encoding="utf-8"))
    with background_servers() as listen, tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "log"
        url = f"http://127.0.0.1:{listen(lambda: upstream.app)}"
        with serve_command(log, "--upstream", url, "--api-key", KEY, *flags) as (proxy, _):
            for line in sys.stdin:
                print(json.dumps(_play(upstream, proxy.port, log, *json.loads(line))), flush=True)


if __name__ == "__main__":
    _main(sys.argv[1:])
