"""Start the real `vllm serve` without a GPU, and tell it what the model wants to say.

    with VllmServer(tmp_path, "--enable-auto-tool-choice", "--tool-call-parser", "hermes") as server:
        server.say("Hello", step=3)
        openai.OpenAI(base_url=server.url + "/v1", api_key="none").chat.completions.create(model=server.model, ...)

The routes, the detokenizer, the engine core, its scheduler and its grammars are real. Only the worker is replaced.
"""

import contextlib
import json
import multiprocessing
import os
import signal
import socket
import time
from pathlib import Path

import psutil

from tests.engines.rigs.model_folder import model_folder

ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_LOGGING_LEVEL": "INFO",  # Importing trl would otherwise silence the log that tests read.
    "VLLM_WORKER_MULTIPROC_METHOD": "fork",
}
_RIG_FLAGS = (
    *("--worker-cls", "tests.engines.rigs.vllm_worker.ScriptedWorker"),
    *("--scheduler-cls", "tests.engines.rigs.vllm_worker.NotingScheduler"),
    *("--no-async-scheduling", "--no-enable-prefix-caching", "--enforce-eager", "--disable-log-stats"),
    *("--max-num-batched-tokens", "32768"),  # A model with no KV cache has its context cut to one step.
)
_START_SECONDS = 600
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["tests.engines.rigs.vllm_process"])


def _serve(*arguments):
    from tests.engines.rigs.vllm_process import serve

    serve(*arguments)


class VllmServer:
    """`model` is a folder from `model_folder`, by default plain Granite. It is also the name that requests use."""

    def __init__(self, folder: Path, *flags: str, model: Path | None = None, env: dict[str, str] | None = None):
        self._folder = folder
        self.model = str(model or model_folder(folder / "model"))
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        flags = ("--host", "127.0.0.1", "--port", str(port), *_RIG_FLAGS, *flags)
        environment = {**ENVIRONMENT, "RIG_FOLDER": str(folder), **(env or {})}
        self._process = _PROCESSES.Process(target=_serve, args=(self.model, flags, environment, folder / "server.log"))

    def __enter__(self):
        self.say("")
        (self._folder / "server.log").write_text("")
        self._process.start()
        try:
            self._wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()

    def say(self, *texts, step: int = 1, cut: bool = False, fallback: str = "") -> None:
        """Script every request from now on: a text for each choice, `step` tokens at a time unless under a grammar.

        The end-of-sequence token follows, unless `cut` ends the output with `length`. `fallback` is what the model
        turns to when it is first refused a token. With no text, Granite's real weights speak.
        """
        script = {"texts": texts, "step": step, "cut": cut, "fallback": fallback}
        (self._folder / "script.json").write_text(json.dumps(script))
        (self._folder / "refused.jsonl").write_text("")

    @property
    def seen(self) -> dict:
        """What the engine core was given for the last request: the prompt, the constraint and more."""
        return json.loads((self._folder / "seen.json").read_text())

    @property
    def refused(self) -> list[str]:
        """The tokens that the model has wanted since `say`, and that a grammar or a budget kept from it."""
        return [*map(json.loads, (self._folder / "refused.jsonl").read_text().splitlines())]

    @property
    def front_end_seconds(self) -> float:
        """The processor time that the API server has used. The engine core is another process."""
        times = psutil.Process(self._process.pid).cpu_times()
        return times.user + times.system

    @property
    def log(self) -> str:
        return (self._folder / "server.log").read_text(errors="replace")

    def _wait_until_ready(self):
        deadline = time.monotonic() + _START_SECONDS
        while "Application startup complete" not in self.log:
            if not self._process.is_alive() or time.monotonic() > deadline:
                raise RuntimeError(f"vllm serve did not start:\n{self.log[-8000:]}")
            time.sleep(0.1)
