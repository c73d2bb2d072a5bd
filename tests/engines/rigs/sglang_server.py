"""SGLang's real Chat, Responses and Messages handlers behind a small app, with a script in place of the model.

The script writes under SGLang's real grammar backend. `SglangServer` is used like `VllmServer`, but it runs in this
process and starts at once.
"""

import argparse
import copy
import functools
import gc
import importlib.machinery
import socket
import sys
import threading
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import uvicorn
from fastapi import FastAPI, Request
from transformers import AutoConfig
from transformers.utils.import_utils import is_torchvision_available

from tests.engines.rigs.sglang_grammars import Grammars


class _NoTorchvision:
    """SGLang imports torchvision, which text never needs and which does not load beside every build of torch."""

    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] == "torchvision":
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return MagicMock(__path__=[], __name__=spec.name)

    def exec_module(self, module):
        pass


@functools.cache
def load_sglang():
    """What `sglang.launch_server` does before it reads its command line."""
    is_torchvision_available()  # transformers remembers the answer, and so never uses the stand-in.
    sys.meta_path.append(_NoTorchvision())
    from sglang.srt.plugins import load_plugins
    from sglang.srt.runtime_context import publish
    from sglang.srt.server_args import ServerArgs

    load_plugins()
    publish(ServerArgs(model_path="dummy"), role="tokenizer")
    gc.freeze()  # Collections would walk all of SGLang's modules, and take longer than the tests.


@functools.cache
def load_tokenizer(model: str):
    load_sglang()
    from sglang.srt.hf_transformers.tokenizer import get_tokenizer

    return get_tokenizer(model, trust_remote_code=True)


class ScriptedEngine:
    """Stands for the tokenizer manager. Like the real one it sends cumulative text, without the end token."""

    mm_processor = processor = None
    request_logger = SimpleNamespace(log_requests=False)

    def __init__(self, model, arguments, chat_template):
        self.model_path = self.served_model_name = model
        self.server_args = arguments
        self.tokenizer = load_tokenizer(model)
        if chat_template is not None:
            self.tokenizer = copy.copy(self.tokenizer)
            self.tokenizer.chat_template = chat_template
        self.model_config = SimpleNamespace(
            hf_config=AutoConfig.from_pretrained(model),
            is_multimodal=False,
            vocab_size=len(self.tokenizer),
            context_len=32768,
            get_default_sampling_params=dict,
        )
        self.num_reserved_tokens = 0
        self.script = self.seen = None
        self.grammars = Grammars(self.tokenizer, arguments, self.model_config.hf_config)

    def config_value(self, name):
        return getattr(self.server_args, name)

    def create_abort_task(self, request):
        return None

    def abort_request(self, *_, **__):
        pass

    async def generate_request(self, request, raw_request=None, **_):
        sampling = request.sampling_params
        self.seen = {
            "prompt_ids": request.input_ids,
            "prompt": request.text or self.tokenizer.decode(request.input_ids),
            "structural_tag": sampling.get("structural_tag"),
            "json_schema": sampling.get("json_schema"),
            "constrained": any(map(sampling.get, ("structural_tag", "json_schema", "regex", "ebnf"))),
        }
        texts = self.script["texts"]
        outputs = [self._steps(texts[index % len(texts)], index, request) for index in range(sampling.get("n", 1))]
        if not request.stream:
            yield [steps[-1] for steps in outputs] if len(outputs) > 1 else outputs[0][-1]
            return
        for position in range(max(map(len, outputs))):
            for steps in outputs:
                if position < len(steps):
                    yield steps[position]

    def _steps(self, text, index, request):
        sampling = request.sampling_params
        ids = self.grammars.write(request, text, self.script["fallback"])
        finish = {"type": "stop", "matched": ids[-1]}
        if ids[-1] not in self.grammars.end_tokens:
            finish = {"type": "length", "length": len(ids)}
        elif self.script["cut"]:
            finish = {"type": "length", "length": len(ids) - 1}
        if self.script["cut"] and ids[-1] in self.grammars.end_tokens:
            ids.pop()

        def text_of(end):
            shown = [token for token in ids[:end] if token not in self.grammars.end_tokens]
            return self.tokenizer.decode(shown, skip_special_tokens=sampling.get("skip_special_tokens", True))

        written = text_of(len(ids))
        if stops := [stop for stop in sampling.get("stop") or () if stop in written]:
            # A stop string cuts the text, but not the ids.
            ids = ids[: next(end for end in range(len(ids) + 1) if stops[0] in text_of(end))]
            written, finish = written.partition(stops[0])[0], {"type": "stop", "matched": stops[0]}
        steps = []
        for end in [*range(self.script["step"], len(ids), self.script["step"]), len(ids)]:
            last = end == len(ids)
            if not last and not request.stream:
                continue
            so_far = written if last else text_of(end).rstrip("\ufffd")
            if len(so_far) > len(written):
                continue
            usage = {"prompt_tokens": 1, "completion_tokens": end, "cached_tokens": 0}
            steps.append(
                {
                    "text": so_far,
                    "output_ids": ids,  # The real list is shared too, and may be ahead of the step.
                    "index": index,
                    "meta_info": {"id": "r", "finish_reason": finish if last else None, "weight_version": "0", **usage},
                }
            )
        return steps


class SglangServer:
    def __init__(self, *flags: str, model: Path, chat_template: str | None = None):
        """A `chat_template` replaces the folder's, and spares loading another tokenizer."""
        load_sglang()
        from sglang.srt.server_args import ServerArgs

        self.model = str(model)
        command_line = argparse.ArgumentParser()
        ServerArgs.add_cli_args(command_line)
        given = command_line.parse_args(["--model-path", self.model, *flags])
        arguments = ServerArgs(
            model_path="dummy",
            tool_call_parser=given.tool_call_parser,
            reasoning_parser=given.reasoning_parser,
            grammar_backend="xgrammar",
            enable_strict_thinking=given.enable_strict_thinking,
        )
        self._engine = ScriptedEngine(self.model, arguments, chat_template)
        self.tokenizer = self._engine.tokenizer
        self._server = uvicorn.Server(uvicorn.Config(self._app(), log_config=None, access_log=False))

    def __enter__(self):
        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._server.should_exit = True
        self._thread.join()

    def say(self, *texts, step: int = 1, cut: bool = False, fallback: str = "") -> None:
        self._engine.script = {"texts": texts, "step": step, "cut": cut, "fallback": fallback}
        self._engine.grammars.refused.clear()
        self._engine.seen = None

    @property
    def refused(self) -> list[str]:
        return self._engine.grammars.refused

    @property
    def seen(self) -> dict:
        return self._engine.seen

    def _app(self):
        from sglang.srt.entrypoints.anthropic.protocol import AnthropicMessagesRequest
        from sglang.srt.entrypoints.anthropic.serving import AnthropicServing
        from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest, ResponsesRequest
        from sglang.srt.entrypoints.openai.serving_chat import OpenAIServingChat
        from sglang.srt.entrypoints.openai.serving_responses import OpenAIServingResponses
        from sglang.srt.parser.template_detection import detect_reasoning_pattern
        from starlette.responses import StreamingResponse

        # The real template manager imports the GPU's image code. This is what it holds for a plain Jinja template.
        force_reasoning, reasoning_config = detect_reasoning_pattern(self._engine.tokenizer.chat_template)
        templates = SimpleNamespace(
            chat_template_name=None,
            python_chat_template=None,
            jinja_template_content_format="string",
            force_reasoning=force_reasoning,
            reasoning_config=reasoning_config,
            jinja_template_may_reorder_tool_results=False,
        )
        chat = OpenAIServingChat(self._engine, templates)
        responses, messages = OpenAIServingResponses(self._engine, templates), AnthropicServing(chat)
        app = FastAPI()

        @app.post("/v1/chat/completions")
        async def chat_route(body: ChatCompletionRequest, request: Request):
            return await chat.handle_request(body, request)

        @app.post("/v1/responses")
        async def responses_route(body: ResponsesRequest, request: Request):
            result = await responses.create_responses(body, request)
            return StreamingResponse(result, media_type="text/event-stream") if hasattr(result, "__aiter__") else result

        @app.post("/v1/messages")
        async def messages_route(body: AnthropicMessagesRequest, request: Request):
            return await messages.handle_messages(body, request)

        return app
