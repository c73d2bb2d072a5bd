"""Earlier turns in the one plain shape that `Conversation` takes.

A client sends its whole history with every request, so a refusal here would end the conversation for good. What the
model cannot be shown is therefore replaced.
"""

import json
from typing import Any

from unbraid.proxy.request import JsonObject, Notices

_MOST_ENCODINGS = 4
_ATTACHMENTS = {
    "image": "picture",
    "image_url": "picture",
    "input_image": "picture",
    "document": "file",
    "file": "file",
    "input_file": "file",
    "audio_url": "recording",
    "input_audio": "recording",
    "video_url": "video",
}


def is_attachment(kind: str) -> bool:
    return kind in _ATTACHMENTS


def note_in_place_of(kind: str, notices: Notices) -> str:
    """What the model reads in place of a part that is not text. Without it, it would describe what it never saw."""
    noun = _ATTACHMENTS.get(kind, f"part of the type {kind[:64]!r}")
    notices.append(f"a {noun} was left out of a prompt, and the model was told so; the upstream is sent only text")
    return f"[A {noun} was left out here, because you can be shown only text.]"


def omission_notice(kind: str) -> str:
    return f"what a conversation holds of the type {kind[:64]!r} is left out of the prompt"


def plain_call(id: str | None, name: str, arguments: Any, notices: Notices) -> JsonObject:
    function = {"name": name, "arguments": _arguments(arguments, notices)}
    return {**({"id": id} if id else {}), "type": "function", "function": function}


def assistant_turn(messages: list[JsonObject]) -> JsonObject:
    """The assistant's message at the end of these, which is added if there is none."""
    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant", "content": ""})
    return messages[-1]


def add_text(message: JsonObject, member: str, text: str) -> None:
    if text:
        message[member] = f"{message[member]}\n\n{text}" if message.get(member) else text


def _arguments(arguments: Any, notices: Notices) -> str:
    """The text of a JSON object. Clients echo withdrawn calls, and some encode arguments twice."""
    if isinstance(arguments, dict):
        return json.dumps(arguments, ensure_ascii=False)
    for _ in range(_MOST_ENCODINGS):
        if arguments is None or (isinstance(arguments, str) and not arguments.strip()):
            return "{}"
        if not isinstance(arguments, str):
            break
        try:
            value = json.loads(arguments, strict=False)
        except (ValueError, RecursionError):
            break
        if isinstance(value, dict):
            return arguments
        arguments = value
    notices.append("an earlier call whose arguments are not a JSON object is shown to the model without them")
    return "{}"
