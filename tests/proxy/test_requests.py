"""What is refused, and what reaches each kind of upstream."""

import json
import tracemalloc

import pytest
from aiohttp import web

from tests.proxy.fake_upstream import answer, refusal
from tests.proxy.rig import CHATML, QUESTION, TOOLS, hermes_call, named
from unbraid import get_format
from unbraid.proxy.errors import ApiError
from unbraid.proxy.protocols.chat import Chat
from unbraid.proxy.upstream.dialects import marker_tokens


def user(content):
    return {"messages": [{"role": "user", "content": content}]}


def called_with(arguments):
    call = {"id": "a", "type": "function", "function": {"name": "get_time", "arguments": arguments}}
    return {"messages": [*QUESTION, {"role": "assistant", "tool_calls": [call]}]}


REFUSED = [
    ("messages[0].content[1]", user([{"type": "text", "text": "See"}, {"type": "hologram"}])),
    ("messages[0].content[0]", user([{"type": ["text"]}])),
    ("messages[0].content[0].text", user([{"type": "text", "text": 1}])),
    ("messages[0].content", user(7)),
    ("messages", {"messages": []}),
    ("messages", {"messages": None}),
    ("messages[0]", {"messages": ["Hi"]}),
    ("messages[0].role", {"messages": [{"content": "Hi"}]}),
    ("messages[0].role", {"messages": [{"role": "function", "content": "Hi"}]}),
    ("messages[0].audio", {"messages": [{"role": "assistant", "audio": {"id": "a"}}]}),
    ("messages[0].tool_calls[0].function", {"messages": [{"role": "assistant", "tool_calls": [{"id": "a"}]}]}),
    ("model", {"model": "m" * 5000}),
    ("tools", {"tools": {}}),
    ("tools[0].type", {"tools": [{"type": "web_search"}]}),
    ("tools[0].custom", {"tools": [{"type": "custom", "name": "f"}]}),
    ("continue_final_message", {"continue_final_message": True}),
    ("continue_final_message", {"continue_final_message": True, **called_with("{}")}),
    ("add_generation_prompt", {"add_generation_prompt": False}),
    ("reasoning_format", {"reasoning_format": "none"}),
    ("tools[0].function", {"tools": [{"type": "function", "name": "f"}]}),
    ("tools[0].function.name", {"tools": [{"type": "function", "function": {}}]}),
    ("tool_choice", {"tools": TOOLS, "tool_choice": "sometimes"}),
    ("tool_choice", {"tools": TOOLS, "tool_choice": named("other")}),
    ("tool_choice", {"tool_choice": "required"}),
    ("tool_choice.function", {"tools": TOOLS, "tool_choice": {"type": "function"}}),
    ("response_format", {"response_format": {"type": "json_object"}}),
    ("response_format.json_schema", {"response_format": {"type": "json_schema"}}),
    ("chat_template_kwargs.messages", {"chat_template_kwargs": {"messages": []}}),
    *((name, {name: value}) for name, value in {"n": 0, "max_tokens": 0, "stop": 1, "stream": "yes"}.items()),
    *((name, {name: True}) for name in ("skip_special_tokens", "prompt", "temprature")),
    *((name, {name: ["x"]}) for name in ("functions", "modalities", "audio", "web_search_options")),
]


def test_what_cannot_be_honoured_is_refused_by_name(proxy, upstream):
    errors = [proxy.error(400, **fields) for _, fields in REFUSED]
    assert [error["param"] for error in errors] == [param for param, _ in REFUSED]
    assert all(error["param"] in error["message"] and error["type"] == "invalid_request_error" for error in errors)
    assert not upstream.bodies


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff", b'{"top_p": NaN}', b"[" * 100_000], ids=range(6))
def test_a_body_that_is_no_json_object(proxy, body):
    response = proxy.fetch(body=body)
    assert response.status == 400
    assert "JSON" in json.loads(response.text)["error"]["message"]


def test_a_body_that_is_not_compressed_as_it_says(proxy):
    assert proxy.fetch(body=b"{}" * 50, headers={"Content-Encoding": "gzip"}).status == 400


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_body_as_an_editor_saves_it(proxy, encoding):
    assert proxy.fetch(body=json.dumps({"messages": QUESTION}, ensure_ascii=False).encode(encoding)).status == 200


def test_half_a_surrogate_pair_in_a_request(proxy, upstream, stream):
    proxy.complete(stream, **user("cut \ud83d"), model="\ud83d")
    assert "cut \ufffd" in upstream.body["prompt"]


def test_a_long_conversation(proxy, upstream):
    proxy.complete(messages=QUESTION * 2000)
    assert upstream.body["prompt"].count("Zürich") == 2000


def test_fields_that_ask_for_nothing_are_taken(proxy):
    proxy.complete(logprobs=False, store=False, modalities=["text"], tools=None, audio=None, metadata={"run": "7"})
    proxy.complete(response_format={"type": "text"}, tool_choice="auto", parallel_tool_calls=False)


def test_hints_are_taken_and_logged_once(proxy, caplog):
    hints = {"store": True, "verbosity": "low", "service_tier": "flex", "prompt_cache_options": {"ttl": "30m"}}
    for _ in range(2):
        proxy.complete(**hints)
    assert [caplog.text.count(f"`{name}` is only a hint") for name in hints] == [1] * len(hints)


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ('{"city": "Os"]', "{}"),
        ('{"city": "Os', "{}"),
        ("[1]", "{}"),
        (json.dumps('{"city": "Oslo"}'), '{"city": "Oslo"}'),
        (json.dumps(json.dumps('{"city": "Oslo"}')), '{"city": "Oslo"}'),
        ('{"city": "Os\nlo"}', '{"city": "Os\\nlo"}'),
    ],
    ids=["withdrawn", "cut", "no object", "encoded twice", "encoded three times", "raw newline"],
)
def test_no_earlier_call_ends_a_conversation(proxy, upstream, arguments, shown):
    proxy.complete(**called_with(arguments))
    assert f'{{"name": "get_time", "arguments": {shown}}}' in upstream.body["prompt"]


def read(**fields):
    return Chat().read(json.dumps({"messages": QUESTION, **fields}).encode())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_too_many_values_are_refused_before_they_are_decoded(encoding):
    body = ('{"user": "∀ \\\\", "messages": [' + "{}," * 600_000 + "{}]}").encode(encoding)
    tracemalloc.start()
    with pytest.raises(ApiError, match="a body may hold at most 1,000,000 JSON keys and values"):
        Chat().read(body)
    _, most_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert most_bytes < 6 * len(body)  # Decoded, it is 24 times as large.


def test_json_in_a_text_is_not_counted_but_the_arguments_of_all_calls_are():
    many = json.dumps({"a": [{}] * 300_000})
    assert read(**user(many * 2)).messages[0]["content"] == many * 2
    with pytest.raises(ApiError, match="arguments of earlier calls may hold at most"):
        read(messages=called_with(many)["messages"] * 2)


def assistant(content=None, **members):
    return {"role": "assistant", "content": content, **members}


def parts(kind, *texts, member="text"):
    return [{"type": kind, member: text} for text in texts]


ENCRYPTED = {"type": "reasoning.encrypted", "data": "AAAA"}
REASONING_FORMS = {
    "details": [assistant("Yes.", reasoning_details=[*parts("reasoning.text", "H", "m."), ENCRYPTED])],
    "a summary": [assistant("Yes.", reasoning_details=parts("reasoning.summary", "Hm.", member="summary"))],
    "twice": [assistant("Yes.", reasoning="Hm.", reasoning_details=parts("reasoning.text", "Hm."))],
    "blocks": [assistant("Yes.", thinking_blocks=parts("thinking", "Hm.", member="thinking"))],
    "a part": [assistant(parts("thinking", "Hm.", member="thinking") + parts("text", "Yes."))],
    "a nested part": [assistant(parts("thinking", parts("text", "Hm."), member="thinking") + parts("text", "Yes."))],
    "a reasoning part": [assistant(parts("reasoning", "Hm.") + parts("text", "Yes."))],
    "a message": [assistant(reasoning_content="Hm."), assistant("Yes.")],
    "a message and again": [assistant("", reasoning="Hm."), assistant("Yes.", reasoning="Hm.")],
    "a role": [{"role": "reasoning", "content": "Hm."}, assistant("Yes.")],
}


@pytest.mark.parametrize("turn", REASONING_FORMS.values(), ids=REASONING_FORMS)
def test_reasoning_comes_back_in_any_form(turn):
    assert read(messages=[*QUESTION, *turn]).messages == [*QUESTION, assistant("Yes.", reasoning_content="Hm.")]


def test_reasoning_of_its_own_joins_the_call_that_follows(proxy, upstream):
    question, calling = called_with("{}")["messages"]
    proxy.complete(messages=[question, assistant(reasoning_content="Hm."), calling, {"role": "tool", "content": "9"}])
    assert "<think>\nHm.\n</think>\n\n<tool_call>" in upstream.body["prompt"]


def test_a_final_message_is_continued(proxy, upstream, stream):
    upstream.script = answer(" sunny.")
    continuing = {"continue_final_message": True, "add_generation_prompt": False}
    choice = proxy.choice(stream, messages=[*QUESTION, assistant("It is")], **continuing)
    assert upstream.body["prompt"].endswith("<|im_start|>assistant\nIt is")
    assert choice["message"]["content"] == " sunny."
    request = read(messages=[*QUESTION, assistant("It is", reasoning="Hm.")], **continuing)
    assert (request.messages, request.begun_reasoning, request.begun_answer) == (QUESTION, "Hm.", "It is")


SCHEMA = {"type": "object", "properties": {"sky": {"description": "Its colour."}}}


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}},
        {"response_format": {"type": "json_schema", "schema": SCHEMA}},
        {"response_format": {"type": "json_object", "schema": SCHEMA}},
        {"json_schema": SCHEMA},
    ],
)
def test_a_schema_is_enforced_and_shown_wherever_it_is_given(fields):
    request = read(**fields)
    instruction, _ = request.messages
    assert (request.answer_schema, json.dumps(SCHEMA) in instruction["content"]) == (SCHEMA, True)


def test_a_schemas_description_is_for_the_model(start, upstream):
    upstream.script = "{}"
    described = {"type": "json_schema", "json_schema": {"name": "a", "description": "A forecast.", "schema": SCHEMA}}
    start(upstream_kind="vllm").complete(
        messages=[{"role": "system", "content": "Be brief."}, *QUESTION], response_format=described
    )
    assert "Be brief.\n\nA forecast.\n" in upstream.body["prompt"]
    assert read(response_format={"type": "json_object"}).messages == QUESTION


@pytest.mark.parametrize(
    ("fields", "budget"),
    [
        ({"thinking": {"type": "enabled", "budget_tokens": 9}}, 9),
        ({"reasoning": {"max_tokens": 9}}, 9),
        ({"thinking_token_budget": 0}, 0),
        ({"reasoning_budget_tokens": 9}, 9),
        ({"thinking_budget_tokens": -1}, None),
        ({}, None),
    ],
)
def test_every_spelling_of_a_thinking_budget(fields, budget):
    assert read(**fields).thinking_budget == budget


def test_llama_servers_own_fields():
    assert read(n_predict=9, reasoning_format="auto", return_progress=True).max_tokens == 9
    assert read(max_tokens=-1, prediction={"type": "content", "content": "Sun"}).max_tokens is None


@pytest.mark.parametrize("fields", [{"include_reasoning": False}, {"reasoning": {"exclude": True}}])
def test_reasoning_can_be_left_out_of_the_reply(proxy, upstream, stream, fields):
    upstream.script = "<think>\nHm.\n</think>\n\nSunny."
    message = proxy.choice(stream, **fields)["message"]
    assert (message["content"], message.get("reasoning_content")) == ("Sunny.", None)


@pytest.mark.parametrize("hold", ["auto", 0])
def test_a_custom_tool_takes_text(start, upstream, hold):
    proxy = start(hold=hold)
    grammar = {"type": "grammar", "grammar": {"syntax": "regex", "definition": "SELECT .*"}}
    tools = [{"type": "custom", "custom": {"name": "sql", "format": grammar}}, *TOOLS]
    upstream.script = hermes_call("sql", input=7) + hermes_call("sql", input='SELECT "a"') + hermes_call()
    message = proxy.choice(tools=tools)["message"]
    custom, function = message["tool_calls"]
    assert (custom["custom"], function["type"]) == ({"name": "sql", "input": 'SELECT "a"'}, "function")
    assert "SELECT .*" in upstream.body["prompt"]

    with proxy.openai().chat.completions.create(model="any", messages=QUESTION, tools=tools, stream=True) as chunks:
        calls = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or ()]
    assert [(call.index, call.type) for call in calls] == [(0, "custom"), (1, "function")]
    assert calls[0].custom == custom["custom"]

    proxy.complete(messages=[*QUESTION, message], tools=tools)
    assert hermes_call("sql", input='SELECT "a"') in upstream.body["prompt"]


def test_a_picture_becomes_a_note(proxy, upstream, caplog):
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    proxy.complete(**user([{"type": "text", "text": "See"}, picture]))
    assert "See\n[A picture was left out here" in upstream.body["prompt"]
    assert "AAAA" not in upstream.body["prompt"]
    assert "a picture was left out" in caplog.text


def test_sampling_options_pass_through(proxy, upstream):
    options = {"temperature": 0, "top_p": 0.5, "top_k": 3, "seed": 1, "logit_bias": {"7": -100}}
    proxy.complete(**options, max_completion_tokens=9)
    assert upstream.body.items() >= {**options, "max_tokens": 9, "skip_special_tokens": False}.items()


def test_options_in_a_known_dialect(proxy, upstream):
    upstream.pose_as("llamacpp")
    proxy.complete(repetition_penalty=1.1)
    assert upstream.body["repeat_penalty"] == 1.1
    assert {"<tool_call>", "</think>", "<|im_end|>"} <= set(upstream.body["preserved_tokens"])
    assert proxy.error(400, min_tokens=3)["param"] == "min_tokens"


@pytest.mark.parametrize(
    ("format", "tokens"),
    [
        ("openai", {"<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>", "<|call|>"}),
        ("mistral", {"[TOOL_CALLS]", "[ARGS]", "[CALL_ID]", "[THINK]", "[/THINK]"}),
        ("gemma4", {"<|tool_call>", "<tool_call|>", '<|"|>', "<|channel>", "<channel|>"}),
        ("deepseek_v3", {"<｜tool▁calls▁begin｜>", "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>"}),
        ("deepseek_v4", {"｜DSML｜"}),
        ("minicpm5", {"<function", "<param", "</function>"}),
        ("kimi_k3", {"<|open|>", "<|sep|>", "<|close|>"}),
        ("minimax_m3", {"]<]minimax[>["}),
    ],
)
def test_the_tokens_that_llama_server_must_keep(format, tokens):
    assert tokens <= set(marker_tokens(get_format(format)))


def test_reasoning_effort_reaches_a_template_that_reads_it(start, upstream):
    start(template="effort {{ reasoning_effort }}" + CHATML).complete(reasoning_effort="low")
    assert upstream.body["prompt"].startswith("effort low")
    assert upstream.body["prompt"].endswith("<think>\n")
    start(template=CHATML.replace("enable_thinking", "false")).complete(reasoning_effort="low")
    assert upstream.body["prompt"].endswith("assistant\n")


@pytest.mark.parametrize("is_on", [False, True])
def test_every_spelling_of_the_thinking_switch(start, upstream, is_on):
    proxy = start(template=CHATML.replace("if enable_thinking", f"if thinking | default({not is_on})"))
    spellings = [
        {"reasoning_effort": "high" if is_on else "none"},
        {"reasoning": {"effort": "minimal" if is_on else "none"}},
        {"reasoning": {"enabled": is_on}},
        {"thinking": {"type": "enabled" if is_on else "disabled"}},
        {"thinking": is_on},
        {"enable_thinking": is_on},
        {"chat_template_kwargs": {"enable_thinking": is_on}},
    ]
    for fields in spellings:
        proxy.complete(**fields)
    assert [body["prompt"].endswith("<think>\n") for body in upstream.bodies] == [is_on] * len(spellings)


def test_a_templates_refusal_is_passed_on(start):
    proxy = start(template="{{ raise_exception('too chatty') if messages | length > 8 }}" + CHATML)
    assert "too chatty" in proxy.error(400, messages=QUESTION * 9)["message"]


def test_without_max_tokens_the_limit_is_the_room_that_is_left(start, upstream):
    start().complete()
    assert upstream.body["max_tokens"] == 32_768
    start(max_tokens=500).complete()
    assert upstream.body["max_tokens"] == 500
    upstream.pose_as("vllm", max_model_len=100_000)
    start().complete()
    assert 99_900 < upstream.body["max_tokens"] < 100_000 - 20
    start().complete(max_tokens=128_000)
    assert upstream.body["max_tokens"] == 100_000
    upstream.pose_as("llamacpp")
    start().complete()
    assert "max_tokens" not in upstream.body


def test_our_own_limit_shrinks_to_fit_and_the_clients_does_not(proxy, upstream):
    def with_small_context(body):
        too_many = f"You requested 30 tokens from the input and {body['max_tokens']} tokens for the completion."
        return refusal(400, too_many) if body["max_tokens"] > 3000 else "Hello."

    upstream.script = with_small_context
    proxy.complete()
    assert upstream.body["max_tokens"] == 2048
    assert "5000 tokens" in proxy.error(400, max_tokens=5000)["message"]


def test_a_field_of_ours_that_is_refused_is_left_out_from_then_on(proxy, upstream, caplog):
    def strict(body):
        unknown = sorted(set(body) - {"model", "prompt", "stream", "max_tokens"})
        return refusal(400, f"Unrecognized request argument supplied: {unknown[0]}") if unknown else "Hello."

    upstream.script = strict
    proxy.complete()
    assert "does not take `skip_special_tokens`" in caplog.text
    upstream.bodies.clear()
    proxy.complete()
    assert len(upstream.bodies) == 1
    assert "top_k" in proxy.error(400, top_k=3)["message"]


def test_an_error_that_quotes_the_request_drops_no_field(proxy, upstream):
    upstream.script = lambda body: refusal(400, f"Unsupported: {body}") if body["max_tokens"] > 20_000 else "Hello."
    proxy.complete()
    assert upstream.body["skip_special_tokens"] is False


@pytest.mark.parametrize(
    ("owner", "tokens", "sent"),
    [("vllm", None, 1), ("llamacpp", [1], 1), ("llamacpp", [1, 1], 0), ("sglang", [1, 1], 0), ("someone", None, 0)],
)
def test_the_model_sees_one_bos_token(start, upstream, owner, tokens, sent):
    upstream.pose_as(owner)
    upstream.tokenize = lambda question: tokens
    start(template="{{ bos_token }}" + CHATML, tokens={"bos_token": "<s>"}).complete()
    assert upstream.body["prompt"].count("<s>") == sent
    assert upstream.body.get("add_special_tokens", True) is (owner != "vllm")


@pytest.mark.parametrize(
    ("owner", "listed", "settings", "asked", "sent"),
    [
        ("llamacpp", ["file.gguf"], {}, "any", "file.gguf"),
        ("host", ["other", "org/model"], {}, "other", "org/model"),
        ("host", ["a", "b"], {"upstream_model": "b"}, "a", "b"),
        ("vllm", ["base", "adapter"], {}, "any", "base"),
        ("vllm", ["base", "adapter"], {}, "adapter", "adapter"),
    ],
)
def test_the_upstreams_name_for_the_model(start, upstream, owner, listed, settings, asked, sent):
    upstream.cards = [{"id": name, "owned_by": owner} for name in listed]
    start(**settings).complete(model=asked)
    assert upstream.body["model"] == sent


def test_the_kind_can_be_given(start, upstream):
    start(upstream_kind="vllm").complete()
    assert upstream.body["add_special_tokens"] is False


def test_an_upstream_that_was_still_loading_is_recognised_later(listen, start, upstream):
    @web.middleware
    async def loading(request, handler):
        return await handler(request) if late.cards else refusal(503, "Loading model")

    late = type(upstream)()
    late.app.middlewares.append(loading)
    proxy = start(upstream=f"http://127.0.0.1:{listen(lambda: late.app)}/v1")
    assert proxy.error(503)["message"] == "Loading model"
    late.pose_as("vllm")
    proxy.complete()
    assert late.body["model"] == "served"
