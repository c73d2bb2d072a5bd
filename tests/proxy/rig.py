"""Clients of the proxy, the proxy as a process, and the requests that tests share."""

import http.client
import json
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager

import anthropic
import openai
from anyio.from_thread import start_blocking_portal
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from unbraid import get_format
from unbraid.proxy.model import model_of
from unbraid.proxy.server import listening
from unbraid.templates.sources import TemplateText

PATIENCE = 60
CHATML = """\
{%- if tools %}<|im_start|>system
<tools>{{ tools | tojson }}</tools><|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{% if message.reasoning_content %}<think>
{{ message.reasoning_content }}
</think>

{% endif %}{{ message.content }}
{%- for call in message.tool_calls or [] %}<tool_call>
{{ call.function | tojson }}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% if enable_thinking %}<think>
{% endif %}{% endif %}"""


def model_with(template, format="hermes", tokens=None, generation=None):
    return model_of("org/model", TemplateText(template, tuple((tokens or {}).items())), get_format(format), generation)


def tool(name, **more):
    parameters = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    return {"type": "function", "function": {"name": name, "description": "Look.", "parameters": parameters, **more}}


def named(name):
    return {"type": "function", "function": {"name": name}}


def hermes_call(name="get_weather", **arguments):
    call = {"name": name, "arguments": arguments or {"city": "Zürich"}}
    return f"<tool_call>\n{json.dumps(call, ensure_ascii=False)}\n</tool_call>"


TOOLS = [tool("get_weather"), tool("get_time")]
QUESTION = [{"role": "user", "content": "What is the weather in Zürich?"}]


def calls_of(choice):
    calls = choice["message"].get("tool_calls") or []
    return [(call["function"]["name"], json.loads(call["function"]["arguments"])) for call in calls]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.01)
    return result


class Client:
    """The official client for what users do, and plain HTTP for what that client hides."""

    def __init__(self, port, patience=PATIENCE):
        self.port, self.url, self._patience = port, f"http://127.0.0.1:{port}/v1", patience

    def openai(self, key="none"):
        return openai.OpenAI(base_url=self.url, api_key=key, max_retries=0, timeout=self._patience)

    def anthropic(self, key="none"):
        address = self.url.removesuffix("/v1")
        return anthropic.Anthropic(base_url=address, api_key=key, max_retries=0, timeout=self._patience)

    def send(self, method="POST", path="/v1/chat/completions", body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=self._patience)
        connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {})
        return connection

    def fetch(self, *request, **options):
        with closing(self.send(*request, **options)) as connection:
            response = connection.getresponse()
            response.text = response.read().decode()
            return response

    def begin(self, **fields):
        return self.send(body={"model": "any", "messages": QUESTION, **fields})

    def post(self, **fields):
        return self.fetch(body={"model": "any", "messages": QUESTION, **fields})

    def error(self, status, **fields):
        response = self.post(**fields)
        assert response.status == status, response.text
        error = json.loads(response.text)["error"]
        assert set(error) == {"message", "type", "param", "code"}
        return error

    def events(self, **fields):
        response = self.post(stream=True, **fields)
        assert (response.status, response.headers["Content-Type"]) == (200, "text/event-stream"), response.text
        lines = [event.removeprefix("data: ") for event in response.text.split("\n\n") if event.startswith("data: ")]
        return [line if line == "[DONE]" else json.loads(line) for line in lines]

    def complete(self, stream=False, **fields):
        """The completion as a dict. A stream is added up as the official client does it."""
        if not stream:
            response = self.post(**fields)
            assert response.status == 200, response.text
            return ChatCompletion.model_validate_json(response.text).model_dump()
        *chunks, last = self.events(stream_options={"include_usage": True}, **fields)
        assert last == "[DONE]"
        state = ChatCompletionStreamState()
        for chunk in chunks:
            state.handle_chunk(ChatCompletionChunk.model_validate(chunk))
        return state.current_completion_snapshot.model_dump()

    def choice(self, stream=False, **fields):
        (choice,) = self.complete(stream, **fields)["choices"]
        return choice

    def named_events(self, path, body):
        response = self.fetch(path=path, body={**body, "stream": True})
        assert (response.status, response.headers["Content-Type"]) == (200, "text/event-stream"), response.text
        frames = [re.fullmatch(r"event: (\S+)\ndata: (.*)", frame) for frame in response.text[:-2].split("\n\n")]
        events = [json.loads(frame[2]) for frame in frames]
        assert [frame[1] for frame in frames] == [event["type"] for event in events]
        return events

    def metric(self, name):
        found = re.search(rf"^{re.escape(name)} (\S+)$", self.fetch("GET", "/metrics").text, re.MULTILINE)
        return float(found[1]) if found else None


@contextmanager
def background_servers():
    """Gives a function that serves the application that its argument makes, and gives the port."""

    @asynccontextmanager
    async def serving(make_app, port):
        async with listening(make_app(), "127.0.0.1", port) as (_, port):
            yield port

    with start_blocking_portal() as portal, ExitStack() as stack:
        yield lambda make_app, port=0: stack.enter_context(portal.wrap_async_context_manager(serving(make_app, port)))


@contextmanager
def serve_command(log, *arguments, env=None, patience=PATIENCE):
    """`unbraid serve` as a user starts it. Gives a client and the process."""
    command = [sys.executable, "-m", "unbraid", "serve", "--port", "0", *map(str, arguments)]
    with log.open("wb") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, env={**os.environ, **(env or {})})

    def address():
        assert process.poll() is None, log.read_text()
        return re.search(r" at http://127\.0\.0\.1:(\d+)/v1", log.read_text())

    try:
        yield Client(int(wait_until(address)[1]), patience), process
    finally:
        process.kill()
        process.wait()
