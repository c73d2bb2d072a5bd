"""A model that answers the doctor's questions, and a chat endpoint over it that fails as a test tells it to."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import unbraid
from tests.cli.support import unbraid as run
from unbraid.doctor import probes

TOKEN = 4  # characters


def calling(*calls, content="", reasoning=""):
    made = [unbraid.ToolCall("", name, json.dumps(arguments, ensure_ascii=False)) for name, arguments in calls]
    return unbraid.Message(content, reasoning, made)


def right_answer(asked):
    """`asked` is a chat request, or a rendered prompt."""
    if isinstance(asked, dict):
        if asked.get("tool_choice") == "none":
            return unbraid.Message("I cannot look that up.")
        if isinstance(asked.get("tool_choice"), dict):
            return calling(("get_time", {"city": "Paris"}))
        asked = "\n".join(message["content"] for message in asked["messages"])
    if probes.FORECAST in asked:
        return unbraid.Message("There is sleet in Paris.")
    if probes.REASONING.question in asked:
        return unbraid.Message("51", "Three times 17 is 51.")
    if probes.REQUIRED.question in asked:
        return calling(*probes.ONE_CALL.wanted)
    wanted = next((probe.wanted for probe in probes.PROBES if probe.question in asked), None)
    return calling(*wanted) if wanted else unbraid.Message("Hello.")


def writing(format, model=right_answer):
    return lambda asked: unbraid.get_format(format).render(model(asked))


def question_of(request):
    return request["messages"][0]["content"]


def parsing(format):
    def parse(text, request, finish_reason):
        message = unbraid.parse(text, format, tools=request.get("tools", []), finish_reason=finish_reason)
        return message.to_openai()

    return parse


def no_parser(text, request, finish_reason):
    return {"role": "assistant", "content": text}


class Endpoint:
    """Healthy as it comes. Each attribute is a stage that a test may replace.

    `model` writes raw text, `parser` makes a message of it, `edit` changes the choice in place, `edit_chunks` a
    stream's list of choices, and `intercept` may answer in place of them all, with a status, a body and headers.
    """

    def __init__(self):
        self.model = writing("hermes")
        self.parser = parsing("hermes")
        self.edit = self.edit_chunks = self.intercept = lambda *_: None
        self.cards = [{"id": "scripted"}]
        self.template = None
        self.count_prompt = lambda request: None
        self.requests, self.keys = [], []
        self.url = ""

    def doctor(self, *options):
        return run("doctor", self.url, *options)

    def checks(self, *options):
        result = self.doctor("--json", *options)
        checks = {check["name"]: check for check in json.loads(result.stdout)["checks"]}
        assert result.exit_code == any(check["verdict"] == "server" for check in checks.values())
        return checks

    def respond(self, path, request):
        if answer := self.intercept(path, request):
            return answer
        if path == "/v1/models":
            return 200, {"data": self.cards}
        if path == "/v1/chat/completions":
            return 200, self._chat(request)
        if path == "/props" and self.template:
            return 200, {"chat_template": self.template, "eos_token": "<|im_end|>"}
        if path == "/v1/completions" and self.template:
            text, reason, usage = self._generate(request["prompt"], request)
            return 200, {"choices": [{"text": text, "finish_reason": reason}], "usage": usage}
        return 404, {"detail": "Not Found"}

    def _generate(self, asked, request):
        whole = self.model(asked)
        text = whole[: TOKEN * (request.get("max_tokens") or request["max_completion_tokens"])]
        usage = {"completion_tokens": -(-len(text) // TOKEN), "prompt_tokens": self.count_prompt(request)}
        return text, "stop" if text == whole else "length", usage

    def _chat(self, request):
        text, reason, usage = self._generate(request, request)
        message = self.parser(text, request, reason)
        reason = "tool_calls" if reason == "stop" and message.get("tool_calls") else reason
        choice = {"index": 0, "message": message, "finish_reason": reason}
        self.edit(choice, request)
        if not request.get("stream"):
            return {"choices": [choice], "usage": usage}
        choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in _deltas(choice["message"])]
        choices.append({"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]})
        self.edit_chunks(choices)
        chunks = [*({"choices": [each]} for each in choices), {"choices": [], "usage": usage}]
        return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"


def _deltas(message):
    yield {"role": "assistant"}
    for field in ("reasoning_content", "content"):
        yield from ({field: piece} for piece in _pieces(message.get(field) or ""))
    for index, call in enumerate(message.get("tool_calls", [])):
        yield {"tool_calls": [{**call, "index": index, "function": {"name": call["function"]["name"]}}]}
        for piece in _pieces(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def _pieces(text):
    return [text[at : at + 64] for at in range(0, len(text), 64)] if isinstance(text, str) else [text]


@contextmanager
def serving():
    endpoint = Endpoint()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
            endpoint.requests.append((self.path, request))
            endpoint.keys.append(self.headers.get("Authorization"))
            status, body, *headers = endpoint.respond(self.path, request)
            if status is None:
                return  # The connection closes with no answer.
            self.send_response(status)
            self.send_header("Content-Type", "text/event-stream" if str(body)[:5] == "data:" else "application/json")
            for name, value in headers:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        endpoint.url = f"http://127.0.0.1:{server.server_port}/v1"
        try:
            yield endpoint
        finally:
            server.shutdown()


def having(verdict, checks):
    return {name for name, check in checks.items() if check["verdict"] == verdict}
