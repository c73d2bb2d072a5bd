"""`vllm serve` with the wrong parser, `unbraid serve --mend` and real agents, in a network that has only loopback.

The test starts this module in a network namespace. It prints what happened as JSON.
"""

import json
import os
import sys
import tempfile
import threading
from pathlib import Path

from tests.engines.clients.libraries import ANSWERED, MODEL, PROMPTS
from tests.engines.clients.stage import NOTE, bring_loopback_up
from tests.engines.clients.users import AGENTS, KEY
from tests.engines.rigs.vllm_server import VllmServer
from tests.proxy.rig import QUESTION, TOOLS, Client, hermes_call, serve_command

# The model writes Hermes, and reasons. No reasoning parser is selected.
_FLAGS = ("--enable-auto-tool-choice", "--tool-call-parser", "pythonic", "--max-model-len", "32768")
_STEP = 8


def _converse(vllm, user):
    """The note is a pipe. So the model is given its answer just when the agent runs the call, and only if it does."""

    def answer_when_read():
        with (user.folder / "note.txt").open("w") as note:
            vllm.say(f"<think>\nI have it.\n</think>\n\n{ANSWERED}: {NOTE}.", step=_STEP)
            note.write(NOTE)

    os.mkfifo(user.folder / "note.txt")
    threading.Thread(target=answer_when_read, daemon=True).start()
    call = hermes_call(user.tool, **user.arguments("cat note.txt", "Read it."))
    vllm.say(f"<think>\nI should read it.\n</think>\n\n{call}", step=_STEP)
    return {"reply": user.say(PROMPTS[0], resumes=False), "last_prompt": vllm.seen["prompt"]}


def _main(folder, agents):
    bring_loopback_up()
    with VllmServer(folder, *_FLAGS, "--served-model-name", MODEL) as vllm:
        vllm.say(hermes_call())
        own_route = Client(int(vllm.url.rpartition(":")[2])).openai().chat.completions
        unmended = own_route.create(model=MODEL, messages=QUESTION, tools=TOOLS).choices[0].message
        outcome = {"unmended": unmended.model_dump()}
        with serve_command(folder / "log", "--upstream", vllm.url, "--api-key", KEY, "--mend") as (proxy, _):
            for name in agents:
                (folder / name).mkdir()
                outcome[name] = _converse(vllm, AGENTS[name](folder / name, proxy.port))
    print(json.dumps(outcome | {"log": (folder / "log").read_text()}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        _main(Path(name), sys.argv[1:])
