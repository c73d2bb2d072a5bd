"""Writing a mended reply as a host would have: as a message, a completion, or the chunks of one."""

import json
import os
import time
from typing import Any

from unbraid.mending.faults import Fault
from unbraid.mending.reply import REASONING_FIELDS, is_natural, mend_reply
from unbraid.mending.request import Request
from unbraid.message import Message, ToolCall
from unbraid.tools.definitions import field


def wire_call(call: ToolCall, original: dict[str, Any] | None = None) -> dict[str, Any]:
    """Unknown members stay. Gemini wants its `thought_signature` back."""
    original = original or {}
    function = (original.get("function") or {}) | {"name": call.name, "arguments": call.arguments}
    return original | {"id": original.get("id") or call.id, "type": "function", "function": function}


def finish_reason_of(reason: str | None, received: Message, reply: Message) -> str | None:
    """A cut wins over a call."""
    return "tool_calls" if len(reply.tool_calls) > len(received.tool_calls) and is_natural(reason) else reason


def reasoning_fields(message: Any) -> list[str]:
    """Those that hold the host's own reasoning, or else the first that it names at all."""
    own = next(filter(None, (field(message, name) for name in REASONING_FIELDS)), None)
    if own:
        return [name for name in REASONING_FIELDS if field(message, name) == own]
    return [next((name for name in REASONING_FIELDS if name in message), REASONING_FIELDS[0])]


def decoded(body: bytes | str) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


def reply_in_error(body: bytes, request: Request) -> Message | None:
    """The calls in a host's refusal of its own model's output, which Groq sends as `failed_generation`."""
    document = decoded(body)
    error = field(document, "error") or document
    if isinstance(relayed := field(field(error, "metadata"), "raw"), str):  # as OpenRouter passes it on
        error = field(decoded(relayed), "error")
    text = field(error, "failed_generation")
    if not isinstance(text, str):
        return None
    reply = mend_reply(Message(text), [], request, "stop")
    if not reply.tool_calls:
        return None
    reply.problems.insert(0, Fault.CALL_IN_ERROR.problem(text))
    return reply


def new_completion(kind: str, model: Any, choice: dict[str, Any]) -> dict[str, Any]:
    envelope = {"id": f"chatcmpl-{os.urandom(12).hex()}", "object": kind, "created": int(time.time()), "model": model}
    return envelope | {"choices": [{"index": 0, **choice}]}
