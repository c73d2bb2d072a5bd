"""A raw-text server that says what a test tells it to, and fails as a test tells it to."""

import asyncio
import json
import threading

from aiohttp import web

USAGE = {"prompt_tokens": 7, "completion_tokens": 5, "total_tokens": 12}
DONE = b"data: [DONE]\n\n"
HANG, DIE = object(), object()


def event(document):
    return f"data: {json.dumps(document, ensure_ascii=False)}\n\n".encode()


def piece(text, finish_reason=None, index=0, **more):
    return event({"choices": [{"index": index, "text": text, "finish_reason": finish_reason, **more}]})


def pieces(text, index=0):
    return [piece(text[at : at + 3], index=index) for at in range(0, len(text), 3)]


def answer(text, finish_reason="stop", **more):
    return [*pieces(text), piece("", finish_reason, **more), event({"choices": [], "usage": USAGE}), DONE]


def refusal(status, message, **headers):
    return web.json_response({"error": {"message": message}}, status=status, headers=headers)


def continuation(prompt, text):
    """What is left of `text` for a model to write, when the prompt already ends with its beginning."""
    return text[next(length for length in range(len(text), -1, -1) if prompt.endswith(text[:length])) :]


class FakeUpstream:
    """`script` is a reply, or a function that gives one for a request's body.

    A reply is the model's text, an aiohttp response, or steps: bytes to send, a `threading.Event` or
    seconds to wait for, `HANG` or `DIE`.
    """

    def __init__(self):
        self.script = "Hello."
        self.cards = None
        self.properties = None
        self.tokenize = lambda question: None
        self.bodies, self.headers = [], []
        self.bytes_sent = 0
        self.in_flight = 0
        self.cancelled = threading.Event()
        self.app = web.Application(client_max_size=64 << 20)
        self.app.router.add_post("/v1/completions", self._complete)
        self.app.router.add_get("/v1/models", self._models)
        self.app.router.add_get("/props", self._properties)
        self.app.router.add_post("/tokenize", self._tokenize)

    def pose_as(self, owner, name="served", **card):
        self.cards = [{"id": name, "owned_by": owner, **card}]

    def pose_as_llama_server(self, template, **properties):
        self.pose_as("llamacpp")
        self.properties = {"chat_template": template, "bos_token": "", "eos_token": "<|im_end|>", **properties}

    @property
    def body(self):
        return self.bodies[-1]

    async def _models(self, _):
        return web.Response(status=404) if self.cards is None else web.json_response({"data": self.cards})

    async def _properties(self, _):
        return web.Response(status=404) if self.properties is None else web.json_response(self.properties)

    async def _tokenize(self, request):
        tokens = self.tokenize(await request.json())
        return web.Response(status=404) if tokens is None else web.json_response({"tokens": tokens})

    async def _complete(self, request):
        body = await request.json()
        self.bodies.append(body)
        self.headers.append(request.headers)
        reply = self.script(body) if callable(self.script) else self.script
        if isinstance(reply, web.Response):
            return web.Response(status=reply.status, body=reply.body, headers=reply.headers)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        self.in_flight += 1
        try:
            for step in answer(continuation(str(body["prompt"]), reply)) if isinstance(reply, str) else reply:
                await self._take(step, request, response)
        except (asyncio.CancelledError, ConnectionError):
            self.cancelled.set()
            raise
        finally:
            self.in_flight -= 1
        return response

    async def _take(self, step, request, response):
        if step is HANG:
            await asyncio.Event().wait()
        elif step is DIE:
            request.transport.close()
        elif isinstance(step, float):
            await asyncio.sleep(step)
        elif isinstance(step, threading.Event):
            while not step.is_set():
                await asyncio.sleep(0.005)
        else:
            await response.prepare(request)
            await response.write(step)
            self.bytes_sent += len(step)
            await asyncio.sleep(0)
