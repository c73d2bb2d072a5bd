"""The process of one `vllm serve`. Importing vLLM is most of a start, so this module is imported once and forked."""

import asyncio
import gc
import json
import multiprocessing
import os
import signal
import sys
import threading
from pathlib import Path

import torch
import vllm.entrypoints.anthropic.serving
import vllm.entrypoints.cli.serve
import vllm.v1.engine.core  # noqa: F401
from vllm import ModelRegistry
from vllm.entrypoints.cli.main import main
from vllm.v1.engine import async_llm

import tests.engines.rigs.vllm_worker  # noqa: F401

gc.freeze()


class NoLayers(torch.nn.Module):
    """vLLM imports an architecture's code to learn what it can do, and most need a GPU's libraries for that."""

    def __init__(self, vllm_config, prefix=""):
        raise NotImplementedError

    def embed_input_ids(self, input_ids):
        raise NotImplementedError

    def forward(self, input_ids, positions):
        raise NotImplementedError

    def compute_logits(self, hidden_states):
        raise NotImplementedError


class EachStep(async_llm.RequestOutputCollector):
    """vLLM merges the steps that a route has not yet read, and a script outruns any route."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        steps = asyncio.Queue()
        self.put = steps.put_nowait
        self._get = steps.get

    async def get(self):
        if isinstance(step := await self._get(), Exception):
            raise step
        return step


def serve(model, flags, environment, log):
    os.setsid()
    threading.Thread(target=_stop_with_the_tests, daemon=True).start()
    os.environ.update(environment)
    with open(log, "wb") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    for architecture in json.loads(Path(model, "config.json").read_bytes())["architectures"]:
        ModelRegistry.register_model(architecture, NoLayers)
    async_llm.RequestOutputCollector = EachStep
    sys.argv = ["vllm", "serve", model, *flags]
    main()


def _stop_with_the_tests():
    multiprocessing.parent_process().join()
    os.killpg(0, signal.SIGKILL)
