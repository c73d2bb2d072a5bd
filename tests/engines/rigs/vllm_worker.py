"""What stands for the model in `vllm serve`. The engine core, its grammars and its thinking budget are vLLM's own.

`VllmServer` writes `script.json` in the folder `RIG_FOLDER`, and reads `seen.json` and `refused.jsonl` there.
"""

import functools
import json
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from transformers import AutoModelForCausalLM
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.worker.cpu.sampler import CPUThinkingBudgetState
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

from tests.engines.rigs.model_folder import GRANITE
from tests.engines.rigs.script import Script, best_allowed

_outputs = {}  # by request. The scheduler and the worker share a process.


def _file(name):
    return Path(os.environ["RIG_FOLDER"], name)


class Weights:
    """Granite itself, greedily."""

    def __init__(self):
        self._cache = None
        self._read = 0

    @staticmethod
    @functools.cache
    def _model():
        return AutoModelForCausalLM.from_pretrained(GRANITE, dtype=torch.float32)

    @torch.inference_mode()
    def preferences(self, tokens):
        output = self._model()(torch.tensor([tokens[self._read :]]), past_key_values=self._cache, logits_to_keep=1)
        self._cache = output.past_key_values
        self._read = len(tokens)
        return output.logits[0, -1].argsort(descending=True).tolist()

    def took(self, token):
        pass


class Output:
    """One request's tokens so far, and where the next come from."""

    def __init__(self, request, config, script):
        self._tokenizer = cached_tokenizer_from_config(config.model_config)
        self._vocabulary = config.model_config.get_vocab_size()
        self._tokens = list(request.prompt_token_ids)
        self._budget = CPUThinkingBudgetState(SimpleNamespace(max_num_reqs=1, device="cpu"), config.reasoning_config)
        self._has_budget = self._budget.add_request(0, request.sampling_params)
        self._step = script["step"]
        self._model = Weights()
        if texts := script["texts"]:
            choice = request.request_id.partition("_")[0]  # With n > 1, the choice's number comes first.
            text = texts[int(choice) % len(texts) if choice.isdigit() else 0]
            self._model = Script(self._tokenizer, text, script["fallback"])
        if script["cut"]:
            request.max_tokens = min(request.max_tokens, len(self._model.rest) - 1)

    def step(self, mask, known):
        """Nothing while the scheduler is still reading the prompt. A mask is good for one token."""
        if known < len(self._tokens):
            return []
        return [self._next(mask) for _ in range(self._step if mask is None else 1)]

    def _next(self, mask):
        preferences = self._model.preferences(self._tokens)
        # As in vLLM's samplers, the thinking budget overrides the mask.
        token = self._forced_by_budget()
        if token is None:
            token = best_allowed(preferences, mask)
        if token != preferences[0]:
            with _file("refused.jsonl").open("a") as log:
                print(json.dumps(self._tokenizer.decode(preferences[:1])), file=log)
        self._model.took(token)
        self._tokens.append(token)
        return token

    def _forced_by_budget(self):
        if not self._has_budget:
            return None
        self._budget.req_states.all_token_ids = np.array([self._tokens])
        self._budget.req_states.total_len = [len(self._tokens)]
        first = np.zeros(1, dtype=int)
        row = SimpleNamespace(
            idx_mapping_np=first, expanded_idx_mapping=first, expanded_local_pos=first, input_ids=first
        )
        logits = torch.zeros(1, self._vocabulary)
        self._budget.apply(logits, row)
        return int(logits.argmax()) if logits.any() else None


class NotingScheduler(Scheduler):
    """Notes what each request came with, and gives it the script of that moment."""

    def add_request(self, request):
        tokenizer = cached_tokenizer_from_config(self.vllm_config.model_config)
        constraint = request.sampling_params.structured_outputs
        seen = {
            "prompt": tokenizer.decode(request.prompt_token_ids, skip_special_tokens=False),
            "skip_special_tokens": request.sampling_params.skip_special_tokens,
            "structural_tag": constraint and constraint.structural_tag,
            "json_schema": constraint and constraint.json,
            "constrained": constraint is not None,
        }
        _file("seen.json").write_text(json.dumps(seen))
        script = json.loads(_file("script.json").read_text())
        _outputs[request.request_id] = Output(request, self.vllm_config, script)
        super().add_request(request)


class ScriptedWorker(WorkerBase):
    def get_kv_cache_layer_configs(self):
        return {}

    def get_supported_kv_cache_layouts(self):
        return ["LBNHC"]

    def compile_or_warm_up_model(self):
        return CompilationTimes(0, 0)

    def get_supported_tasks(self):
        return ("generate",)

    def _nothing(self, *_, **__):
        pass

    init_device = load_model = initialize_from_config = update_max_model_len = shutdown = _nothing

    def execute_model(self, step):
        for name in step.finished_req_ids:
            _outputs.pop(name, None)
        cached = step.scheduled_cached_reqs
        before = dict(zip(cached.req_ids, cached.num_computed_tokens, strict=True))
        before |= {new.req_id: new.num_computed_tokens for new in step.scheduled_new_reqs}
        self._known = {name: before[name] + count for name, count in step.num_scheduled_tokens.items()}
        return None if self._known else ModelRunnerOutput(req_ids=[])

    def sample_tokens(self, grammar):
        masks = {}
        if grammar is not None:
            masks = dict(zip(grammar.structured_output_request_ids, grammar.grammar_bitmask, strict=True))
        sampled = [_outputs[name].step(masks.get(name), known) for name, known in self._known.items()]
        return ModelRunnerOutput(req_ids=list(self._known), sampled_token_ids=sampled)
