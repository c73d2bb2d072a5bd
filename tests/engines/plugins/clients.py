"""One request on each route, through the official clients, read back as a `Result`."""

import functools
from collections import defaultdict

import anthropic
import openai

from tests.engines.plugins.cases import PREFILL, TOOLS, result


def question(prefill=""):
    return [{"role": "user", "content": PREFILL + prefill}]


@functools.cache
def openai_client(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)


@functools.cache
def anthropic_client(url):
    return anthropic.Anthropic(base_url=url, api_key="none", max_retries=0)


def chat_request(server, *, tools=TOOLS, prefill="", **options):
    return openai_client(server.url).chat.completions.create(
        model=server.model,
        messages=question(prefill),
        tools=tools or openai.omit,
        **options,
    )


def chat_choices(server, *, stream, **options):
    """Each choice's result, finish reason and call ids."""
    response = chat_request(server, stream=stream, **options)
    if not stream:
        return [added_up([choice.message], choice.finish_reason) for choice in response.choices]
    deltas, reasons = defaultdict(list), {}
    for chunk in response:
        for choice in chunk.choices:
            indices = [call.index for call in choice.delta.tool_calls or ()]
            assert len(indices) == len(set(indices))
            deltas[choice.index].append(choice.delta)
            reasons[choice.index] = choice.finish_reason
    return [added_up(deltas[index], reasons[index]) for index in sorted(deltas)]


def added_up(parts, finish_reason):
    """Clients concatenate every field, so a repeated id or name shows."""
    reasoning = content = ""
    calls = defaultdict(lambda: ["", "", ""])
    for part in parts:
        reasoning += getattr(part, "reasoning", None) or getattr(part, "reasoning_content", None) or ""
        content += part.content or ""
        for position, call in enumerate(part.tool_calls or ()):
            fields = calls[getattr(call, "index", position)]
            for at, text in enumerate((call.id, call.function.name, call.function.arguments)):
                fields[at] += text or ""
    found = result(reasoning, content, [fields[1:] for fields in calls.values()])
    return found, finish_reason, [fields[0] for fields in calls.values()]


def chat(server, *, stream, **options):
    return chat_choices(server, stream=stream, **options)[0][0]


def responses(server, *, stream, tools=TOOLS, prefill="", **options):
    request = {
        "model": server.model,
        "input": question(prefill),
        "tools": [{"type": "function", "strict": False, **tool["function"]} for tool in tools],
        **options,
    }
    create = openai_client(server.url).responses.create
    if not stream:
        return _from_items(create(**request).output)
    events = list(create(**request, stream=True))
    assert events[-1].type in ("response.completed", "response.incomplete")
    found = _from_items(event.item for event in events if event.type == "response.output_item.done")
    assert found == _from_items(events[-1].response.output)
    assert found.content == "".join(event.delta for event in events if event.type == "response.output_text.delta")
    return found


def _from_items(items):
    texts, calls = defaultdict(str), []
    for item in items:
        if item.type == "function_call":
            calls.append((item.name, item.arguments))
        else:
            texts[item.type] += "".join(part.text for part in item.content)
    return result(texts["reasoning"], texts["message"], calls)


def messages(server, *, stream, tools=TOOLS, prefill="", **options):
    functions = [tool["function"] for tool in tools]
    request = {
        "model": server.model,
        "max_tokens": 4096,
        "messages": question(prefill),
        "tools": [{"name": f["name"], "input_schema": f.get("parameters", {"type": "object"})} for f in functions],
        **options,
    }
    client = anthropic_client(server.url).messages
    if stream:
        with client.stream(**request) as events:
            blocks = events.get_final_message().content
    else:
        blocks = client.create(**request).content
    return result(
        "".join(block.thinking for block in blocks if block.type == "thinking"),
        "".join(block.text for block in blocks if block.type == "text"),
        [(block.name, block.input) for block in blocks if block.type == "tool_use"],
    )


ROUTES = {"chat": chat, "responses": responses, "messages": messages}
