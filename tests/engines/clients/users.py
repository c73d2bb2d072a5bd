"""Each client as its user runs it: our own copy, with an empty environment, a new home and a dummy key."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from tests.engines.clients import libraries
from tests.engines.clients.libraries import ANSWERED, MODEL, PROMPTS

INSTALLED = Path(__file__).parents[3] / ".venv-clients"
KEY = "dummy"
_AGENTS = INSTALLED / "agents" / "node_modules" / ".bin"
_SECONDS = 240


class User:
    """`tool` runs a shell command. `folder` is the working folder, and holds the home."""

    tool = "run"

    def __init__(self, folder, port):
        self.folder = folder
        self.home = folder / "home"
        self.home.mkdir(exist_ok=True)
        self.address = f"http://127.0.0.1:{port}"

    def arguments(self, command, padding):
        return {"command": command, "description": padding}

    def _output(self, command, **environment):
        path = os.pathsep.join([os.path.dirname(shutil.which("node")), os.defpath])
        environment |= {"HOME": str(self.home), "PATH": path}
        options = {"cwd": self.folder, "env": environment, "stdin": subprocess.DEVNULL, "timeout": _SECONDS}
        finished = subprocess.run(command, capture_output=True, text=True, **options)
        return finished.stdout + (finished.stderr if finished.returncode else "")


class Library(User):
    def __init__(self, folder, port, name, streamed):
        super().__init__(folder, port)
        self._command = [INSTALLED / "bin" / "python", "-I", libraries.__file__, name, streamed]

    def converse(self):
        return self._output(
            self._command,
            OPENAI_BASE_URL=f"{self.address}/v1",
            OPENAI_API_KEY=KEY,
            ANTHROPIC_BASE_URL=self.address,
            ANTHROPIC_API_KEY=KEY,
            OPENAI_AGENTS_DISABLE_TRACING="1",
        )


class Agent(User):
    def converse(self):
        for position, prompt in enumerate(PROMPTS):
            reply = self.say(prompt, resumes=position > 0)
            if ANSWERED in reply:
                break
        return reply


class Codex(Agent):
    tool = "exec_command"

    def arguments(self, command, padding):
        return {"cmd": f"{command} # {padding}"}

    def say(self, prompt, resumes):
        (self.home / ".codex").mkdir(exist_ok=True)
        (self.home / ".codex" / "config.toml").write_text(f"""
            model = "{MODEL}"
            model_provider = "unbraid"
            check_for_update_on_startup = false
            analytics.enabled = false
            [model_providers.unbraid]
            name = "unbraid"
            base_url = "{self.address}/v1"
            env_key = "UNBRAID_API_KEY"
            """)
        resuming = ["resume", "--last"] if resumes else []
        return self._output(
            [_AGENTS / "codex", "exec", "--skip-git-repo-check", *resuming, prompt], UNBRAID_API_KEY=KEY
        )


class ClaudeCode(Agent):
    tool = "Bash"

    def say(self, prompt, resumes):
        return self._output(
            [_AGENTS / "claude", "--print", prompt, "--model", MODEL, *["--continue"] * resumes],
            ANTHROPIC_BASE_URL=self.address,
            ANTHROPIC_API_KEY=KEY,
            CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
            DISABLE_TELEMETRY="1",
            DISABLE_AUTOUPDATER="1",
        )


class Opencode(Agent):
    tool = "bash"

    def arguments(self, command, padding):
        return {"command": f"{command} # {padding}"}

    def say(self, prompt, resumes):
        options = {"baseURL": f"{self.address}/v1", "apiKey": KEY}
        provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {MODEL: {}}}
        settings = {"autoupdate": False, "share": "disabled", "provider": {"unbraid": provider}}
        (self.folder / "opencode.json").write_text(json.dumps(settings))
        unwanted = ("MODELS_FETCH", "AUTOUPDATE", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
        return self._output(
            [_AGENTS / "opencode", "run", "--model", f"unbraid/{MODEL}", *["--continue"] * resumes, prompt],
            **{f"OPENCODE_DISABLE_{name}": "1" for name in unwanted},
        )


AGENTS = {"Codex": Codex, "Claude Code": ClaudeCode, "opencode": Opencode}
