"""Start the real `vllm serve` without a GPU, and tell it what the model says.

    with VllmServer(tmp_path, "--enable-auto-tool-choice", "--tool-call-parser", "hermes") as server:
        server.say("Hello", step=3)
        openai.OpenAI(base_url=server.url + "/v1", api_key="none").chat.completions.create(model=server.model, ...)

The command line, the templates, the detokenizer and every route are real. Only the engine core is scripted.
"""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from tests.engines.rigs.model_folder import model_folder

ENVIRONMENT = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "VLLM_HOST_IP": "127.0.0.1"}
_ROOT = Path(__file__).parents[3]
_START_SECONDS = 600


class VllmServer:
    """`model` is a folder from `model_folder`, by default plain Granite. It is also the name that requests use."""

    def __init__(self, folder: Path, *flags: str, model: Path | None = None, env: dict[str, str] | None = None):
        self._folder = folder
        self.model = str(model or model_folder(folder / "model"))
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self._port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}"
        self._command = [sys.executable, "-m", "tests.engines.rigs.scripted_core", str(folder), "serve", self.model]
        self._command += ["--host", "127.0.0.1", "--port", str(self._port), "--disable-log-stats", *flags]
        self._env = {**os.environ, **ENVIRONMENT, **(env or {})}

    def __enter__(self):
        self.say("")
        with open(self._folder / "server.log", "wb") as log:
            self._process = subprocess.Popen(self._command, cwd=_ROOT, env=self._env, stdout=log, stderr=log)
        try:
            self._wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.terminate()
        try:
            self._process.wait(20)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def say(self, *texts: str, step: int = 1, cut: bool = False) -> None:
        """Script every request from now on: a text for each choice, `step` tokens at a time.

        The end-of-sequence token follows, unless `cut` or the request's token limit ends the output with `length`.
        """
        (self._folder / "script.json").write_text(json.dumps({"texts": texts, "step": step, "cut": cut}))

    @property
    def seen(self) -> dict:
        """What the engine core was given for the last request: the prompt, the constraint and more."""
        return json.loads((self._folder / "seen.json").read_text())

    @property
    def log(self) -> str:
        return (self._folder / "server.log").read_text(errors="replace")

    def _wait_until_ready(self):
        deadline = time.monotonic() + _START_SECONDS
        while "Application startup complete" not in self.log:
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"vllm serve did not start:\n{self.log[-8000:]}")
            time.sleep(0.1)
