"""The real `vllm serve`, with a script in place of the engine core. `VllmServer` starts it and writes the script.

python -m tests.engines.rigs.scripted_core FOLDER serve MODEL ...
"""

import asyncio
import json
import sys
from pathlib import Path
from types import SimpleNamespace

from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, FinishReason
from vllm.v1.engine.core_client import EngineCoreClient


class ScriptedCore:
    """Answers each request with the tokens of FOLDER/script.json, and describes the request in FOLDER/seen.json."""

    engine_ranks_managed = (0,)

    def __init__(self, folder, tokenizer):
        self.folder, self.tokenizer = folder, tokenizer
        self.outputs, self.jobs = asyncio.Queue(1), {}
        self.engine_status = {"status": "healthy"}
        self.resources = SimpleNamespace(engine_dead=False, stop_requested=False)

    async def get_supported_tasks_async(self):
        return ("generate",)

    async def get_output_async(self):
        # vLLM merges the outputs that a route has not yet read. These turns of the loop let it read each one.
        for _ in range(8):
            await asyncio.sleep(0)
        return await self.outputs.get()

    async def add_request_async(self, request):
        (self.folder / "seen.json").write_text(json.dumps(self.describe(request)))
        script = json.loads((self.folder / "script.json").read_text())
        job = self.jobs[request.request_id] = asyncio.create_task(self.play(request, script))
        job.add_done_callback(lambda _: self.jobs.pop(request.request_id))

    async def abort_requests_async(self, request_ids):
        for request_id in self.jobs.keys() & set(request_ids):
            self.jobs[request_id].cancel()

    async def reset_mm_cache_async(self):
        pass

    def shutdown(self, timeout=None):
        pass

    def describe(self, request):
        params, constraint = request.sampling_params, request.sampling_params.structured_outputs
        return {
            "prompt": self.tokenizer.decode(request.prompt_token_ids, skip_special_tokens=False),
            "skip_special_tokens": params.skip_special_tokens,
            "structural_tag": constraint and constraint.structural_tag,
            "json_schema": constraint and constraint.json,
            "reasoning_ended": request.reasoning_ended,
        }

    async def play(self, request, script):
        params, step = request.sampling_params, script["step"]
        # With n > 1, vLLM puts the choice's number in front of the request's id.
        choice = request.request_id.partition("_")[0]
        text = script["texts"][int(choice) % len(script["texts"]) if choice.isdigit() else 0]
        ids = self.tokenizer.encode(text, add_special_tokens=False)
        if not script["cut"]:
            ids.append(self.tokenizer.eos_token_id)
        reason = FinishReason.LENGTH if script["cut"] or len(ids) > params.max_tokens else FinishReason.STOP
        ids = ids[: params.max_tokens]
        for at in range(0, len(ids) or 1, step):
            finish = reason if at + step >= len(ids) else None
            output = EngineCoreOutput(request.request_id, ids[at : at + step], finish_reason=finish)
            await self.outputs.put(EngineCoreOutputs(outputs=[output]))


def main():
    from vllm.entrypoints.cli.main import main as vllm_main

    folder = Path(sys.argv.pop(1))
    EngineCoreClient.make_async_mp_client = staticmethod(lambda renderer, **_: ScriptedCore(folder, renderer.tokenizer))
    vllm_main()


if __name__ == "__main__":
    main()
