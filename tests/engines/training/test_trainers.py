"""The adapters, inside TRL and verl, and the manual's rollout with a real model."""

import copy
import doctest
import itertools
import os
import pickle
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from datasets import Dataset
from transformers import AutoTokenizer, ProcessorMixin
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

import unbraid
from tests.engines.rigs.model_folder import GRANITE
from tests.engines.training.tiny import tiny_model
from tests.support import render
from tests.test_docs import ROOT, blocks
from unbraid.plugins.trl import FormatReward, use_unbraid

CALL = render("hermes", ("double", {"number": 21}))


@pytest.fixture
def tokenizer():
    return use_unbraid(AutoTokenizer.from_pretrained(GRANITE))


def test_parse_response_takes_what_transformers_documents(tokenizer):
    ids = tokenizer.encode(CALL + tokenizer.eos_token)
    replies = [
        tokenizer.parse_response(ids, prefix=[]),
        tokenizer.parse_response(CALL, prefix=""),
        *tokenizer.parse_response(torch.tensor([ids, ids]), prefix=torch.tensor(tokenizer.encode("Hi"))),
        *tokenizer.parse_response([CALL], prefix=["Hi"]),
        copy.deepcopy(tokenizer).parse_response(ids, prefix=[]),
        pickle.loads(pickle.dumps(tokenizer)).parse_response(ids, prefix=[]),
        ProcessorMixin.parse_response(SimpleNamespace(tokenizer=tokenizer), ids, prefix=[]),
    ]
    functions = [(reply["content"], reply["tool_calls"][0]["function"]) for reply in replies]
    assert functions == [("", {"name": "double", "arguments": {"number": 21}})] * 8


def test_a_checkpoint_is_left_as_it_was(tokenizer, tmp_path):
    tokenizer.save_pretrained(tmp_path)
    assert AutoTokenizer.from_pretrained(tmp_path).response_template is None
    assert tokenizer.response_template is not None


def test_one_grpo_step(tokenizer, tmp_path):
    called = []

    def double(number: int) -> int:
        """Double a number.

        Args:
            number: Any number.
        """
        called.append(number)
        return 2 * number

    policy = tiny_model(len(tokenizer))
    before = policy.lm_head.weight.detach().clone()

    # Random weights would never call a tool, so the first turn of every other rollout is scripted.
    scripts = itertools.cycle([CALL, "No.</tool_call>"])

    def generate(input_ids, **options):
        prompts = tokenizer.batch_decode(input_ids)
        texts = ["It is 42." if "\n42\n" in prompt else next(scripts) for prompt in prompts]
        ids = tokenizer([text + tokenizer.eos_token for text in texts], padding=True, padding_side="right")
        return torch.cat([input_ids, torch.tensor(ids["input_ids"])], dim=1)

    policy.generate = generate
    config = GRPOConfig(
        tmp_path,
        max_steps=1,
        per_device_train_batch_size=2,
        num_generations=2,
        max_completion_length=96,
        learning_rate=0.01,
        use_cpu=True,
        bf16=False,
        report_to="none",
        save_strategy="no",
    )
    prompts = Dataset.from_list([{"prompt": [{"role": "user", "content": "Double 21."}]}] * 2)

    reward = FormatReward(tokenizer, [double])
    trainer = GRPOTrainer(policy, reward, config, prompts, processing_class=tokenizer, tools=[double])
    trainer.train()
    assert called == [21]
    # The rollout of two turns scores 1, and the other 0.
    assert trainer.state.log_history[-1]["rewards/format_reward/mean"] == 0.5
    assert not torch.equal(policy.lm_head.weight.detach(), before)


def test_one_sft_step_learns_only_what_the_model_writes(tokenizer, tmp_path):
    call = {"type": "function", "function": {"name": "double", "arguments": {"number": 21}}}
    messages = [
        {"role": "user", "content": "Double 21.<|end_of_text|>"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": 42},
        {"role": "assistant", "content": "It is 42."},
    ]
    sample = unbraid.Codec(tokenizer).training_sample(messages)
    model = tiny_model(len(tokenizer))
    before = model.lm_head.weight.detach().clone()
    config = SFTConfig(tmp_path, max_steps=1, use_cpu=True, bf16=False, report_to="none", save_strategy="no")
    trainer = SFTTrainer(model, config, train_dataset=Dataset.from_list([sample]), processing_class=tokenizer)
    (labels,) = next(iter(trainer.get_train_dataloader()))["labels"]
    assert tokenizer.decode(labels[labels != -100]) == f"{CALL}<|end_of_text|>It is 42.<|end_of_text|>"
    trainer.train()
    assert not torch.equal(model.lm_head.weight.detach(), before)


IN_VERL = f"""
import asyncio
from transformers import AutoTokenizer
from verl.experimental.agent_loop.tool_parser import ToolParser
from verl.tools.schemas import OpenAIFunctionToolSchema

tokenizer = AutoTokenizer.from_pretrained({GRANITE!r})
tokenizer.chat_template = tokenizer.chat_template + "{{{{ '<' ~ 'think>' if add_generation_prompt and thinking }}}}"
parser = ToolParser.get_tool_parser("unbraid", tokenizer)
schema = {{"type": "object", "properties": {{"number": {{"type": "integer"}}}}}}
function = {{"name": "double", "description": "", "parameters": schema}}
tools = [OpenAIFunctionToolSchema(type="function", function=function)]
for before in ({CALL!r} + " Yes.</think>Wait.", "Wait."):
    ids = tokenizer.encode(before + {CALL!r} + tokenizer.eos_token)
    content, calls = asyncio.run(parser.extract_tool_calls(ids, tools))
    print(content, [(call.name, call.arguments) for call in calls], tokenizer.eos_token_id in parser.stop_token_ids)
"""


def test_verl_finds_the_parser_through_its_entry_point():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([os.path.join(sys.prefix, "verl"), str(ROOT / "src")])}
    result = subprocess.run(
        [sys.executable, "-c", IN_VERL], env=environment, capture_output=True, text=True, timeout=300
    )
    assert result.stdout.splitlines()[-2:] == ["""Wait. [('double', '{"number": 21}')] True"""] * 2, result.stderr


def test_the_manuals_examples():
    page = ROOT / "docs" / "training.md"
    examples = doctest.DocTestParser().get_doctest("".join(blocks(page, "pycon")), {}, page.name, page.name, 0)
    result = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
    assert result.attempted and not result.failed
