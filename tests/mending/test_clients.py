"""`wrap`, with the real SDK and the real frameworks."""

import asyncio
import doctest
import gc
import gzip
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import httpx2
import openai
import pytest

import unbraid
from tests.mending.hosts import CALL, RUN, TOOLS, added_up, completion, frames, message, outcome

URL = "http://127.0.0.1:9/v1"
QUESTION = [{"role": "user", "content": "What is here?"}]
LEAK = message(f"<think>Look first.</think>Checking.\n{CALL}")
MENDED = ("Look first.", "Checking.", [RUN])
REFUSAL = {"error": {"code": "tool_use_failed", "failed_generation": '<function=run{"command": "ls"}</function>'}}


def body_for(chat):
    """A model that leaks a call, and then repeats the tool's result."""
    last = chat["messages"][-1]
    sent = message(f"<think>Done.</think>It has {last['content']}.<|im_end|>") if last["role"] == "tool" else LEAK
    if chat.get("stream"):
        return "text/event-stream", b"".join(frames(sent))
    return "application/json", completion(sent)


def transport(http=httpx2, answer=None):
    def leak(request):
        kind, body = body_for(json.loads(request.content))
        return http.Response(200, headers={"content-type": kind}, content=body)

    return http.MockTransport(answer or leak)


def sdk(http_client, kind=openai.OpenAI, url=URL):
    return kind(api_key="none", base_url=url, http_client=http_client, max_retries=0)


def of_chunks(chunks):
    return outcome(added_up("".join(f"data: {chunk.to_json(indent=None)}\n\n" for chunk in chunks).encode()))


def ask(client, *, stream):
    reply = client.chat.completions.create(model="m", messages=QUESTION, tools=TOOLS, stream=stream)
    return of_chunks(reply) if stream else outcome(reply.choices[0].message.to_dict())


async def ask_async(client, *, stream):
    async with client:
        reply = await client.chat.completions.create(model="m", messages=QUESTION, tools=TOOLS, stream=stream)
        return of_chunks([chunk async for chunk in reply]) if stream else outcome(reply.choices[0].message.to_dict())


@pytest.fixture(scope="module")
def server():
    """Over a socket, compressed, and with a length that mending makes wrong."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            kind, body = body_for(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            body = gzip.compress(body)
            self.send_response(200)
            headers = {"content-type": kind, "content-encoding": "gzip", "content-length": len(body)}
            for name, value in (headers | {"x-request-id": "req_1"}).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{httpd.server_port}/v1"
        httpd.shutdown()


streamed_and_whole = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@streamed_and_whole
def test_the_sdk(server, stream):
    problems = []
    client = unbraid.wrap(sdk(None, url=server), on_problem=problems.append)
    gc.collect()  # The SDK closes its own HTTP client when that is collected.
    assert ask(client, stream=stream) == ask(client.with_options(timeout=5), stream=stream) == MENDED
    assert [problem.code for problem in problems] == 2 * ["reasoning_in_content", "call_in_content"]
    raw = client.chat.completions.with_raw_response.create(model="m", messages=QUESTION, stream=stream)
    assert raw.request_id == "req_1" and list(raw.parse()) and raw.elapsed.total_seconds() > 0


@streamed_and_whole
def test_the_async_sdk(server, stream):
    assert asyncio.run(ask_async(unbraid.wrap(sdk(None, openai.AsyncOpenAI, server)), stream=stream)) == MENDED


@streamed_and_whole
@pytest.mark.parametrize("http", [httpx, httpx2], ids=lambda module: module.__name__)
def test_an_http_client_of_either_library(http, stream):
    assert ask(sdk(unbraid.wrap(http.Client(transport=transport(http)))), stream=stream) == MENDED
    client = sdk(unbraid.wrap(http.AsyncClient(transport=transport(http))), openai.AsyncOpenAI)
    assert asyncio.run(ask_async(client, stream=stream)) == MENDED


def test_the_sdks_own_accumulator():
    client = unbraid.wrap(sdk(httpx2.Client(transport=transport())))
    with client.chat.completions.stream(model="m", messages=QUESTION, tools=TOOLS) as stream:
        final = stream.get_final_completion()
    assert (outcome(final.choices[0].message.to_dict()), final.choices[0].finish_reason) == (MENDED, "tool_calls")
    assert final.usage.total_tokens == 7


def test_the_original_is_left_alone_and_closes_with_its_wrapper():
    original = sdk(httpx2.Client(transport=transport()))
    with unbraid.wrap(original):
        assert ask(original, stream=False) == ("", LEAK["content"], [])
    assert original.is_closed()


def test_requests_and_other_routes_are_not_changed():
    seen = []

    def answer(request):
        seen.append((str(request.url), request.headers["x-key"], request.headers.get("cookie"), request.content))
        return httpx2.Response(200, content=completion(LEAK), headers={"set-cookie": "route=a; Path=/"})

    settings = {"base_url": URL, "headers": {"x-key": "k"}, "params": {"v": "1"}}
    one, other = (httpx2.Client(transport=transport(answer=answer), **settings) for _ in range(2))
    for client in one, unbraid.wrap(other):
        client.post("/chat/completions", json={"tools": TOOLS, "unknown": 1.10})
        assert client.post("/completions", json={"tools": TOOLS}).content == completion(LEAK)
        assert client.post("/chat/completions", content=b"not JSON").content == completion(LEAK)
    assert seen[:3] == seen[3:] and seen[-1][2] == "route=a"


@streamed_and_whole
def test_an_error_that_holds_the_call(stream):
    def client_for(body):
        return unbraid.wrap(sdk(httpx2.Client(transport=transport(answer=lambda _: httpx2.Response(400, json=body)))))

    assert ask(client_for(REFUSAL), stream=stream) == ("", "", [RUN])
    with pytest.raises(openai.BadRequestError, match="No call"):
        ask(client_for({"error": {"message": "No call.", "failed_generation": "I cannot."}}), stream=stream)


def test_a_broken_connection_loses_no_text_and_makes_no_call():
    def events():
        yield from frames(message(CALL))[:-3]
        raise httpx2.ReadError("reset")

    def answer(_):
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=events())

    client, chunks = unbraid.wrap(sdk(httpx2.Client(transport=transport(answer=answer)))), []
    with pytest.raises((httpx2.ReadError, openai.APIConnectionError)):
        chunks.extend(client.chat.completions.create(model="m", messages=QUESTION, tools=TOOLS, stream=True))
    assert of_chunks(chunks) == ("", CALL, [])


@pytest.mark.parametrize(
    ("client", "options", "error", "words"),
    [
        ("http://127.0.0.1", {}, TypeError, "takes an OpenAI"),
        (httpx2.Client(transport=transport()), {"format": "hermez"}, ValueError, "did you mean"),
        (httpx2.Client(transport=transport()), {"on_problem": []}, TypeError, "on_problem"),
    ],
)
def test_misuse(client, options, error, words):
    with pytest.raises(error, match=words):
        unbraid.wrap(client, **options)


def run(command: str) -> str:
    """Run a command."""
    return f"the output of {command}"


ANSWER = "It has the output of ls."


@streamed_and_whole
def test_langchain(stream):
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(
        model="m",
        api_key="none",
        base_url=URL,
        streaming=stream,
        http_client=unbraid.wrap(httpx2.Client(transport=transport())),
        http_async_client=unbraid.wrap(httpx2.AsyncClient(transport=transport())),
    ).bind_tools([run])
    first = model.invoke(QUESTION)
    (call,) = first.tool_calls
    result = {"role": "tool", "tool_call_id": call["id"], "content": run(**call["args"])}
    assert asyncio.run(model.ainvoke([*QUESTION, first, result])).content == ANSWER


@streamed_and_whole
def test_pydantic_ai(stream):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async def drain(_, events):
        async for _ in events:
            pass

    http = unbraid.wrap(httpx2.AsyncClient(transport=transport()))
    model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=URL, api_key="none", http_client=http))
    running = Agent(model, tools=[run]).run("What is here?", event_stream_handler=drain if stream else None)
    assert asyncio.run(running).output == ANSWER


@streamed_and_whole
@pytest.mark.parametrize("given", ["client", "client_session"])
@pytest.mark.filterwarnings("ignore:.*ReadOnly")
def test_litellm(given, stream, monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # or it would download one
    import litellm

    options = {"model": "openai/m", "api_base": URL, "api_key": "none", "messages": QUESTION, "tools": TOOLS}
    if given == "client":
        options["client"] = unbraid.wrap(sdk(httpx2.Client(transport=transport())))
    else:
        monkeypatch.setattr(litellm, "client_session", unbraid.wrap(httpx.Client(transport=transport(httpx))))
    reply = litellm.completion(**options, stream=stream)
    choice = (litellm.stream_chunk_builder(list(reply)) if stream else reply).choices[0]
    assert (outcome(choice.message.model_dump()), choice.finish_reason) == (MENDED, "tool_calls")


@pytest.mark.filterwarnings("ignore:.*ReadOnly")
def test_the_manuals_examples(server, monkeypatch, request):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    page = (request.config.rootpath / "docs" / "mending.md").read_text(encoding="utf-8")
    names = {"URL": server, "messages": QUESTION, "tools": TOOLS}
    for example in re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        exec(example, names)
        assert outcome(names.pop("reply").choices[0].message.model_dump()) == MENDED
    assert names["chat"].bind_tools([run]).invoke(QUESTION).tool_calls[0]["args"] == RUN[1]

    session = "".join(re.findall(r"^```pycon\n(.*?)^```", page, re.DOTALL | re.MULTILINE))
    result = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(session, {}, "mending.md", None, 0))
    assert result.attempted and not result.failed
