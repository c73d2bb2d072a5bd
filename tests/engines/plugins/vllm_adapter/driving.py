"""Drive a composed parser as vLLM's chat route does, without a server."""

import functools

from tokenizers.decoders import DecodeStream
from transformers import AutoTokenizer
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.chat_completion.stream_processor import ChatStreamProcessor
from vllm.parser import ParserManager
from vllm.plugins import load_general_plugins
from vllm.tokenizers.hf import get_cached_tokenizer

from tests.engines.plugins.cases import STEPS, TOOLS, result
from tests.engines.plugins.clients import added_up, question
from tests.engines.rigs.script import encode

load_general_plugins()


@functools.cache
def load_tokenizer(folder):
    return get_cached_tokenizer(AutoTokenizer.from_pretrained(folder))


class Driver:
    def __init__(self, tokenizer, tool_parser, reasoning_parser, **options):
        self.tokenizer = tokenizer
        self.parser_class = ParserManager.get_parser(
            tool_parser, reasoning_parser, enable_auto_tools=True, tokenizer=tokenizer, **options
        )

    def encode(self, text):
        return encode(self.tokenizer, text)

    def parser(self, prompt="", tools=None, **options):
        parser = self.parser_class(self.tokenizer, tools, **options)
        parser.set_prompt_token_ids(self.encode(prompt))
        return parser

    def request(self, prompt="", tools=TOOLS, **fields):
        request = ChatCompletionRequest(model="m", messages=question(), **({"tools": tools} if tools else {}), **fields)
        return self.parser(prompt, request.tools).adjust_request(request)

    def steps(self, text, step, *, prompt="", cut=False, **fields):
        """The messages of a stream. As in a server, the end token has no text."""
        request = self.request(prompt, **fields)
        parser = self.parser_class(self.tokenizer, request.tools)
        processor = ChatStreamProcessor(request, parser, enable_auto_tools=True, parser_cls=self.parser_class)
        ids, stream = self.encode(text), DecodeStream(skip_special_tokens=request.skip_special_tokens)
        texts = [stream.step(self.tokenizer.backend_tokenizer, token) or "" for token in ids]
        ids += [] if cut else [self.tokenizer.eos_token_id]
        prompt_ids = self.encode(prompt)
        for at in range(0, len(ids), step):
            reason = None if at + step < len(ids) else "length" if cut else "stop"
            if delta := processor.step("".join(texts[at : at + step]), ids[at : at + step], reason, prompt_ids).delta:
                yield delta

    def results(self, text, *, prompt="", cut=False, **fields):
        """The result of the whole output, and of each size of step."""
        request = self.request(prompt, **fields)
        ids = self.encode(text) + ([] if cut else [self.tokenizer.eos_token_id])
        reasoning, content, calls = self.parser(prompt, request.tools).parse("".join(text), request, True, ids)
        whole = result(reasoning, content, [(call.name, call.arguments) for call in calls or ()])
        streams = (self.steps(text, step, prompt=prompt, cut=cut, **fields) for step in STEPS)
        return [whole, *(added_up(stream, None)[0] for stream in streams)]
