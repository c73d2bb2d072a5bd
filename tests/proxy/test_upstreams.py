"""Finding out what the upstream is, and what it would silently do wrong."""

import json

import pytest
from aiohttp import web

from tests.proxy.fake_upstream import DONE, FakeUpstream, answer, event, piece, refusal
from tests.proxy.rig import CHATML, QUESTION, TOOLS, calls_of, hermes_call, wait_until

pytestmark = pytest.mark.usefixtures("without_processes")

WEATHER = ("get_weather", {"city": "Zürich"})


def test_llama_server_gives_the_template_and_may_change_it(start, upstream):
    upstream.pose_as_llama_server("no tools {{ messages[0].content }}", chat_template_tool_use=CHATML)
    upstream.script = hermes_call()
    proxy = start(template=None)
    assert calls_of(proxy.choice(tools=TOOLS)) == [WEATHER]
    assert [model.id for model in proxy.openai().models.list()] == ["served"]

    upstream.pose_as_llama_server(CHATML.replace("tool_call>", "invoke>"))
    upstream.script = hermes_call().replace("tool_call>", "invoke>")
    assert wait_until(lambda: calls_of(proxy.choice(tools=TOOLS))) == [WEATHER]


def test_without_a_template_from_anywhere_the_error_names_the_flag(start, upstream):
    upstream.pose_as("vllm")
    assert "--model" in start(template=None).error(502)["message"]


def test_llama_server_is_asked_which_tokens_the_markers_are_made_of(start, upstream):
    upstream.pose_as("llamacpp")
    upstream.tokenize = lambda question: [{"id": 1, "piece": "<tool_"}, {"id": 2, "piece": [200]}]
    start().complete()
    assert {"<tool_", "<tool_call>"} <= set(upstream.body["preserved_tokens"])


@pytest.mark.parametrize("path", ["/gateway", "/gateway/v1"])
def test_a_prefix_works_with_or_without_v1(listen, start, path):
    inner = FakeUpstream()
    inner.pose_as("vllm")
    gateway = web.Application()
    gateway.add_subapp("/gateway", inner.app)
    start(upstream=f"http://127.0.0.1:{listen(lambda: gateway)}{path}").complete()
    assert inner.body["model"] == "served"


@pytest.mark.parametrize(
    ("status", "text"),
    [(404, '{"detail": "Not Found"}'), (404, "404 page not found"), (404, ""), (405, "Method Not Allowed")],
)
def test_an_upstream_with_no_completions_route(proxy, upstream, status, text):
    upstream.script = web.Response(status=status, text=text)
    assert proxy.error(502)["message"].startswith("the upstream has no /v1/completions")
    assert proxy.post().headers["X-Should-Retry"] == "false"


def test_a_missing_model_is_not_a_missing_route(proxy, upstream):
    upstream.script = refusal(404, "model 'x' not found")
    assert proxy.error(404)["message"] == "model 'x' not found"


def test_after_a_404_the_upstream_is_looked_at_again(proxy, upstream):
    upstream.pose_as("vllm", "old")
    upstream.tokenize = lambda question: [1]
    upstream.script = lambda body: "Hi" if body["model"] == upstream.cards[0]["id"] else refusal(404, "No such model")
    proxy.complete()
    upstream.pose_as("vllm", "new")
    proxy.complete()
    assert [body["model"] for body in upstream.bodies] == ["old", "old", "new"]


def test_after_a_failed_look_up_the_next_request_looks_again(start, upstream):
    proxy = start(template="{{ bos_token }}" + CHATML, tokens={"bos_token": "<s>"})
    proxy.complete(tools=TOOLS)
    upstream.pose_as("llamacpp")
    proxy.complete(tools=TOOLS)
    upstream.tokenize = lambda question: [1]
    proxy.complete(tools=TOOLS)
    sent = [("grammar" in body, "<s>" in body["prompt"]) for body in upstream.bodies]
    assert sent == [(False, False), (True, False), (True, True)]


def test_vllms_rust_front_end_is_vllm(proxy, upstream):
    upstream.pose_as("vllm-frontend-rs")
    proxy.complete(tools=TOOLS)
    assert upstream.body["response_format"]["type"] == "structural_tag"


@pytest.mark.parametrize("cached", [["a/one"], ["a/one", "org/model"]])
def test_mlx_lm_is_not_made_to_load_another_model(proxy, upstream, cached):
    upstream.cards = [{"id": name, "object": "model", "created": 1} for name in cached]
    proxy.complete(model="a/one")
    assert upstream.body["model"] == "default_model"


@pytest.mark.parametrize(
    ("owner", "card", "template", "warns"),
    [
        ("vllm", {"name": "other/llama"}, None, True),
        ("vllm", {"name": "alias", "root": "/weights/Model"}, None, False),
        ("host", {"name": "/weights/model-Q4_K_M.gguf"}, None, False),
        ("llamacpp", {"name": "llama.gguf"}, CHATML, False),
        ("llamacpp", {"name": "llama.gguf"}, "{{ messages }}", True),
    ],
)
def test_another_model_at_the_upstream_gets_one_warning(proxy, upstream, caplog, owner, card, template, warns):
    upstream.pose_as(owner, **card)
    upstream.properties = template and {"chat_template": template}
    for _ in range(2):
        proxy.complete()
    assert caplog.text.count("--model is 'org/model', but the upstream serves") == warns


@pytest.mark.parametrize(
    ("owner", "card"), [("vllm", {"max_model_len": 4096}), ("llamacpp", {"meta": {"n_ctx": 4096}})]
)
def test_the_list_of_models_has_the_context(proxy, upstream, owner, card):
    upstream.pose_as(owner, **card)
    (model,) = proxy.openai().models.list()
    assert (model.max_model_len, model.context_length, model.meta) == (4096, 4096, {"n_ctx": 4096})
    assert proxy.anthropic().models.retrieve("org/model").max_input_tokens == 4096


def test_llama_servers_own_fields_and_timings_are_passed_on(start, upstream, stream):
    last = {"choices": [{"text": "", "finish_reason": "stop"}], "timings": {"predicted_per_second": 8.5}}
    upstream.script = [piece("Hi"), event(last), DONE]
    fields = {"id_slot": 1, "lora": [{"id": 0, "scale": 0.5}], "n_keep": 4, "timings_per_token": True}
    assert (
        '"timings":{"predicted_per_second":8.5}' in start(upstream_kind="llama.cpp").post(stream=stream, **fields).text
    )
    assert upstream.body.items() >= fields.items()


def test_a_server_that_takes_the_calls_out(proxy, upstream):
    upstream.script = answer("One moment.", "tool_calls")
    assert "mlx-lm" in proxy.error(502, tools=TOOLS)["message"]
    upstream.script = answer(hermes_call(), "tool_calls")
    assert calls_of(proxy.choice(tools=TOOLS)) == [WEATHER]


def test_a_tokenizer_that_reads_control_tokens_as_text_is_refused_until_it_is_replaced(start, upstream):
    upstream.pose_as("vllm")
    upstream.tokenize = lambda question: list(question["prompt"].encode())
    proxy = start(tokens={"eos_token": "</s>"})
    assert "--tokenizer-mode hf" in proxy.error(502)["message"]
    assert not upstream.bodies
    upstream.tokenize = lambda question: [2] * question["prompt"].count("</s>")
    proxy.complete()


@pytest.mark.parametrize(
    ("owner", "sent"), [("sglang", {"temperature": 1, "top_p": 0.95}), ("vllm", {"temperature": 1})]
)
def test_only_sglang_is_sent_the_models_sampling_defaults(start, upstream, owner, sent):
    upstream.pose_as(owner)
    generation = {"temperature": 0.6, "top_p": 0.95, "top_k": 0, "min_p": "some", "do_sample": True}
    start(generation=generation).complete(temperature=1)
    assert {name: value for name, value in upstream.body.items() if name in generation} == sent


class FakeOllama(FakeUpstream):
    def __init__(self):
        super().__init__()
        self.pose_as("someone", "someone/model:latest")
        self.token_type = 4
        self.lines = []
        self.app.router.add_get("/api/version", self._version)
        self.app.router.add_post("/api/show", self._show)
        self.app.router.add_post("/api/generate", self._generate)

    async def _version(self, _):
        return web.json_response({"version": "0.24.0"})

    async def _show(self, _):
        vocabulary = {"tokens": ["a", "<tool_call>", "<|im_end|>"], "token_type": [1, self.token_type, 3]}
        return web.json_response({"model_info": {f"tokenizer.ggml.{key}": value for key, value in vocabulary.items()}})

    async def _generate(self, request):
        self.bodies.append(await request.json())
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        await response.prepare(request)
        for byte in "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in self.lines).encode():
            await response.write(bytes([byte]))
        return response


@pytest.fixture
def ollama(listen):
    fake = FakeOllama()
    fake.url = f"http://127.0.0.1:{listen(lambda: fake.app)}/v1"
    return fake


def test_ollama_is_asked_on_its_raw_route(start, ollama, stream):
    last = {"response": "", "done": True, "done_reason": "stop", "prompt_eval_count": 7, "eval_count": 5}
    ollama.lines = [{"response": hermes_call()[:20]}, {"response": hermes_call()[20:]}, last]
    proxy = start(upstream=ollama.url, template="{{ bos_token }}" + CHATML, tokens={"bos_token": "<s>"})
    completion = proxy.complete(stream, tools=TOOLS, max_tokens=9, repetition_penalty=1.1)
    assert (calls_of(completion["choices"][0]), completion["usage"]["total_tokens"]) == ([WEATHER], 12)
    assert ollama.body.items() >= {"model": "someone/model:latest", "raw": True, "truncate": False}.items()
    assert ollama.body["options"] == {"num_predict": 9, "repeat_penalty": 1.1, "stop": []}
    assert ollama.body["prompt"].startswith("<|im_start|>")

    ollama.lines = [{"error": "the runner has stopped"}]
    assert proxy.error(502, stream=stream)["message"] == "the runner has stopped"
    assert proxy.error(400, n=2)["param"] == "n"


@pytest.mark.parametrize("prompt_opens_it", [False, True])
def test_ollama_loses_no_reasoning(start, ollama, prompt_opens_it):
    ollama.lines = [{"thinking": "Let me"}, {"thinking": " see."}, {"response": "Yes."}, {"done": True}]
    message = start(upstream=ollama.url).choice(enable_thinking=prompt_opens_it)["message"]
    assert (message["reasoning_content"], message["content"], ollama.body["think"]) == ("Let me see.", "Yes.", False)


def test_ollama_serves_a_format_with_no_reasoning(start, ollama):
    ollama.lines = [{"response": "Yes.", "done": True}]
    assert start("llama3_json", upstream=ollama.url).choice()["message"]["content"] == "Yes."


def test_ollama_is_refused_if_it_would_drop_a_marker(start, ollama):
    ollama.token_type = 3
    assert "needs <tool_call>. Serve this model with llama-server" in start(upstream=ollama.url).error(502)["message"]
    assert not ollama.bodies


FULL_CONTEXT = {
    "llama.cpp": "request (3001 tokens) exceeds the available context size (2048 tokens), try increasing it",
    "vllm": "This model's maximum context length is 2048 tokens. However, your prompt contains 3001 input tokens",
    "sglang": "Input length (3001 tokens) exceeds the maximum allowed length (2048 tokens).",
    "ollama": "the input length exceeds the context length",
}


@pytest.mark.parametrize(("kind", "words"), FULL_CONTEXT.items(), ids=FULL_CONTEXT)
def test_a_full_context_is_the_error_that_each_protocols_agents_know(proxy, upstream, kind, words):
    upstream.script = refusal(400, words)
    assert proxy.error(400, stream=True)["code"] == "context_length_exceeded"

    whole = proxy.fetch(path="/v1/responses", body={"input": "Hi"})
    assert (whole.status, json.loads(whole.text)["error"]["code"]) == (400, "context_length_exceeded")
    failed = proxy.named_events("/v1/responses", {"input": "Hi"})[-1]
    assert (failed["type"], failed["response"]["error"]["code"]) == ("response.failed", "context_length_exceeded")

    refused = proxy.fetch(path="/v1/messages", body={"messages": QUESTION, "stream": True})
    counts = words if kind == "ollama" else "3001 tokens > 2048 maximum"
    assert (refused.status, json.loads(refused.text)["error"]["message"]) == (400, f"prompt is too long: {counts}")


def test_an_error_that_quotes_a_prompt_about_the_context_is_not_a_full_context(proxy, upstream):
    upstream.script = refusal(400, f"Bad seed in {'.' * 400} maximum context length")
    assert proxy.error(400)["code"] is None


@pytest.mark.parametrize(
    ("counted", "limit"), [("1000 tokens from the input messages", 1047), ("at least 7 input tokens", 1000)]
)
def test_an_agents_limit_shrinks_to_the_room_that_is_left(proxy, upstream, counted, limit):
    def with_small_context(body):
        words = f"This model's maximum context length is 2048 tokens: {counted} and {body['max_tokens']} for the output"
        return refusal(400, words) if body["max_tokens"] > 1048 else "Hello."

    upstream.script = with_small_context
    proxy.complete(max_tokens=32_000)
    assert upstream.body["max_tokens"] == limit


@pytest.mark.parametrize(
    "figure",
    ["1" + "0" * 400, "1" * 5000, "1e999", "NaN", "-5", "true", '"many"', "[[1]]"],
    ids=lambda figure: figure[:5] + str(len(figure)),
)
def test_an_absurd_usage_figure_is_left_out(proxy, upstream, figure):
    details = f'{{"cached_tokens": {figure}}}'
    usage = f'{{"prompt_tokens": {figure}, "completion_tokens": 5, "prompt_tokens_details": {details}}}'
    upstream.script = [
        f'data: {{"choices": [{{"text": "Hi", "finish_reason": "stop"}}], "usage": {usage}}}\n\n'.encode()
    ]
    assert proxy.complete(True)["usage"]["total_tokens"] == 5
    assert proxy.openai().responses.create(model="any", input="Hi").usage.total_tokens == 5
    assert proxy.anthropic().messages.create(model="any", max_tokens=9, messages=QUESTION).usage.output_tokens == 5


def test_usage_that_is_no_object(proxy, upstream):
    upstream.script = [piece("Hi"), event({"choices": [{"finish_reason": "stop"}], "usage": "lots"}), DONE]
    assert proxy.complete()["usage"] is None
