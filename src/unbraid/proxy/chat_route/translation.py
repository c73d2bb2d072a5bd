"""A request in any protocol as a chat request. There is no I/O here, so a worker can do it.

Chat endpoints agree only on OpenAI's core fields, and many refuse what they do not know. So the first request has all
that the client asked for, and `after_refusal` says what to try next.
"""

import itertools
import json
import re
from collections.abc import Collection, Iterator

from msgspec import Struct

from unbraid.proxy.errors import FullContextError, UpstreamError
from unbraid.proxy.protocols.history import PICTURE_NOTE
from unbraid.proxy.request import JsonObject, Pictures, Request
from unbraid.templates import turns
from unbraid.templates.prompt import Placeholders, Spellings

PICTURES = "pictures"
RENAMED_LIMIT = "max_completion_tokens"

_REASONING_MEMBERS = ("reasoning_content", "reasoning")
_SETTINGS = ("reasoning_effort", "chat_template_kwargs", "parallel_tool_calls", "skip_special_tokens")
_MODEST_LIMIT = 512
"""No model's own limit is lower, so a limit up to this is never what is wrong with a request."""
_REFUSALS = (400, 422)
# Without a model that sees, llama-server answers 500, OpenRouter and mlx-lm 404, and others 400.
_REFUSALS_OF_PICTURES = (*_REFUSALS, 404, 405, 413, 415, 500, 501)
_ABOUT_PICTURES = re.compile(r"image|multi-?modal|vision|mmproj", re.IGNORECASE)
_CAUSE_CHARACTERS = 400
"""A message says its cause first. What follows may quote the request, and so name every field."""


class Translated(Struct, frozen=True):
    chat: JsonObject
    """The request, without its `model`."""
    call_ids: frozenset[str]
    """Those in the history."""
    invisible: str = ""
    """The character that breaks spellings of tokens in `chat`. It is to be taken out of what the model copies."""


def translated(request: Request, spellings: Spellings | None = None) -> Translated:
    """Where the model is known, its `spellings` keep text from becoming tokens in the upstream's own template."""
    pictures = request.pictures or Pictures(request.messages, "", [])
    messages, tools, invisible = _plainly_ordered(pictures.messages), request.tools or request.withheld_tools, ""
    if request.begun_answer:
        reasoning = {"reasoning_content": request.begun_reasoning} if request.begun_reasoning else {}
        messages.append({"role": "assistant", "content": request.begun_answer, **reasoning})
    if spellings is not None:
        placeholders = Placeholders(spellings)
        hidden = [[*map(placeholders.message, messages)], placeholders.value(tools)]
        text, invisible = placeholders.resolve(json.dumps(hidden, ensure_ascii=False)).broken()
        messages, tools = json.loads(text)
    for message in messages:
        if "reasoning_content" in message:
            message["reasoning"] = message["reasoning_content"]  # Ollama reads only this, and llama-server only that.
    chat = {"messages": list(_illustrated(messages, pictures)), **_tool_fields(request, tools), **_settings(request)}
    calls = (call for message in messages for call in message.get("tool_calls", ()))
    return Translated(chat, frozenset(call["id"] for call in calls if "id" in call), invisible)


def _plainly_ordered(messages: list[JsonObject]) -> list[JsonObject]:
    """In an order that any template takes. Codex sends two instructions, and Claude Code late ones."""
    for rearranged in (turns.in_order_of_calls, turns.without_empty_replies, turns.one_instruction, turns.alternating):
        messages = list(rearranged(messages))
    return [{**each, "role": "system" if turns.is_instruction(each) else each["role"]} for each in messages]


def _illustrated(messages: list[JsonObject], pictures: Pictures) -> Iterator[JsonObject]:
    """Only a user's message can hold a picture, so those of results follow the last result, in the user's turn."""
    if not pictures.urls:
        yield from messages
        return
    owed = ""
    for message in messages:
        text = message["content"]
        if message["role"] == "user":
            yield {**message, "content": _parts(owed + text, pictures)}
            owed = ""
            continue
        if message["role"] == "tool":
            owed += "".join(place[0] for place in pictures.places.finditer(text))
            yield {**message, "content": pictures.places.sub("[A picture, which follows the results.]", text)}
            continue
        if owed:
            yield {"role": "user", "content": _parts(owed, pictures)}
            owed = ""
        yield {**message, "content": pictures.places.sub(PICTURE_NOTE, text)}
    if owed:
        yield {"role": "user", "content": _parts(owed, pictures)}


def _parts(text: str, pictures: Pictures) -> str | list[JsonObject]:
    pieces = pictures.places.split(text)  # Text, a picture's number, text, and so on.
    parts: list[JsonObject] = []
    for said, number in itertools.zip_longest(pieces[::2], pieces[1::2]):
        if said.strip():
            parts.append({"type": "text", "text": said.strip("\n")})
        if number is not None:
            parts.append({"type": "image_url", "image_url": {"url": pictures.urls[int(number)]}})
    return parts if len(pieces) > 1 else text


def _tool_fields(request: Request, tools: list[JsonObject]) -> JsonObject:
    policy = request.policy
    if not tools:
        return {}
    fields: JsonObject = {"tools": tools}
    if policy.mode == "named":
        fields["tool_choice"] = {"type": "function", "function": {"name": policy.names[0]}}
    elif policy.mode != "auto":
        fields["tool_choice"] = policy.mode
    if not policy.parallel:
        fields["parallel_tool_calls"] = False
    return fields


def _settings(request: Request) -> JsonObject:
    switches = {} if request.thinking is None else dict.fromkeys(("enable_thinking", "thinking"), request.thinking)
    schema = {"name": "answer", "schema": request.answer_schema}
    optional = {
        "stream": request.stream,
        "stream_options": request.stream and {"include_usage": True},
        "n": request.n > 1 and request.n,
        "max_tokens": request.max_tokens,
        "stop": request.stop,
        "response_format": request.answer_schema and {"type": "json_schema", "json_schema": schema},
        "reasoning_effort": "none" if request.thinking is False else request.reasoning_effort,
        "chat_template_kwargs": switches | request.template_variables,
        "logprobs": request.logprobs is not None,
        "top_logprobs": request.logprobs,
        "return_token_ids": request.return_token_ids,
    }
    begun = {"continue_final_message": True, "add_generation_prompt": False} if request.begun_answer else {}
    return {name: value for name, value in optional.items() if value} | begun | request.options


def has_pictures(chat: JsonObject) -> bool:
    return any(isinstance(message["content"], list) for message in chat["messages"])


def after_refusal(chat: JsonObject, error: UpstreamError) -> list[str]:
    """What to leave out of a request that was refused: what the error names, or else the least that may help."""
    cause = f"{error.param} {error.message[:_CAUSE_CHARACTERS]}"
    words = set(re.findall(r"\w+", cause))
    is_refusal = error.status in _REFUSALS
    if error.code == "unsupported_parameter" and error.param == "max_tokens" and "max_tokens" in chat:
        return [RENAMED_LIMIT]
    # Agents ask for 32,000 tokens whatever the model, which could not have written past its own limit anyway.
    limit = chat.get("max_tokens", 0)
    if is_refusal and limit > _MODEST_LIMIT and words & {"max_tokens", str(limit)}:
        return ["max_tokens"]
    if isinstance(error, FullContextError):
        return []
    if is_refusal and "--tool-call-parser" in cause and "tools" in chat and chat.get("tool_choice") != "none":
        return ["tool_choice"]
    pictures = [PICTURES] if has_pictures(chat) and error.status in _REFUSALS_OF_PICTURES else []
    if not is_refusal or (pictures and _ABOUT_PICTURES.search(cause)):
        return pictures
    settings = [name for name in _SETTINGS if name in chat]
    members = [name for name in _REASONING_MEMBERS if any(name in message for message in chat["messages"])]
    extensions = [name for name in ("stream_options", "continue_final_message") if name in chat]
    return [name for name in (*settings, *members, *extensions) if name in words] or settings or members or pictures


def without(chat: JsonObject, names: Collection[str]) -> JsonObject:
    """`names` are as `after_refusal` gives them."""
    if RENAMED_LIMIT in names:  # OpenAI has renamed it.
        return {RENAMED_LIMIT if name == "max_tokens" else name: value for name, value in chat.items()}
    members = [name for name in _REASONING_MEMBERS if name in names]
    messages = [{name: value for name, value in each.items() if name not in members} for each in chat["messages"]]
    if PICTURES in names:
        messages = [{**message, "content": _as_text(message["content"])} for message in messages]
    choice = chat.get("tool_choice")
    chat = {name: value for name, value in chat.items() if name not in names} | {"messages": messages}
    if "continue_final_message" in names:
        chat.pop("add_generation_prompt", None)
    if "tool_choice" in names:
        # A vLLM with no parser then still shows the tools, and leaves the calls in the text, where they are mended.
        chat |= {"tool_choice": "none", "skip_special_tokens": False}
        if isinstance(choice, dict):
            chat["tools"] = [tool for tool in chat["tools"] if tool["function"]["name"] == choice["function"]["name"]]
    return chat


def _as_text(content: str | list[JsonObject]) -> str:
    return content if isinstance(content, str) else "\n".join(part.get("text", PICTURE_NOTE) for part in content)
