"""What the drivers of both servers need."""

import functools

from transformers import PreTrainedTokenizerFast

from benchmarks.families import Family

MESSAGES = [{"role": "user", "content": "Use the tools to answer."}]


@functools.cache
def transformers_tokenizer(family: Family) -> PreTrainedTokenizerFast:
    return PreTrainedTokenizerFast(tokenizer_object=family.tokenizer, additional_special_tokens=list(family.control))
