"""Earlier turns in the one plain shape that `Conversation` takes.

A client sends its whole history with every request, so a refusal here would end the conversation for good. What the
model cannot be shown is therefore replaced.
"""

import json
import secrets
from typing import Any

from unbraid.proxy.protocols.fields import ValueBudget
from unbraid.proxy.request import JsonObject, Notices, Pictures

INSTRUCTION_ROLES = ("system", "developer")
REASONING_PARTS = ("thinking", "reasoning", "reasoning_text", "redacted_thinking")

_NOTE = "[A {} was left out here, because you can be shown only text.]"
PICTURE_NOTE = _NOTE.format("picture")

_ASK_FOR_SUMMARY = (
    "Create a detailed summary of this conversation, which will replace it. Keep the user's requests and constraints, "
    "what has been done and found, the exact names, paths and values that are still needed, and what is left to do. "
    "Write only the summary, and call no tool."
)
BEFORE_SUMMARY = "The conversation so far has been summarized:\n\n"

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


class History:
    """A protocol's reader adds to `messages` in order. What the assistant does between two other turns is one turn."""

    def __init__(self, notices: Notices) -> None:
        self.messages: list[JsonObject] = []
        self.notices = notices
        self._budget = ValueBudget("the arguments of earlier calls")
        self._pictures = Pictures(self.messages, f"picture{secrets.token_hex(12)}x", [])

    def request_fields(self) -> JsonObject:
        """Those of a `Request`, once all has been added."""
        if not self._pictures.urls:
            return {"messages": self.messages}
        messages = [{**message, "content": self.without_pictures(message["content"])} for message in self.messages]
        return {"messages": messages, "pictures": self._pictures}

    def picture(self, url: str | None) -> str:
        """The text that holds a picture's place. One that only its vendor stores has no `url`."""
        if not url:
            return self.note_in_place_of("image")
        pictures = self._pictures
        pictures.urls.append(url)
        return f"{pictures.mark}{len(pictures.urls) - 1}{pictures.mark}"

    def without_pictures(self, text: str) -> str:
        return self._pictures.places.sub(PICTURE_NOTE, text) if self._pictures.urls else text

    def add(self, role: str, content: str, **members: Any) -> None:
        self.messages.append({"role": role, "content": content, **members})

    def add_answer(self, text: str) -> None:
        _add_paragraph(self._assistant_turn(), "content", text)

    def add_reasoning(self, text: str) -> None:
        if text:
            _add_paragraph(self._assistant_turn(), "reasoning_content", text)

    def add_call(self, id: str | None, name: str, arguments: Any) -> None:
        function = {"name": name, "arguments": self._arguments(arguments)}
        call = {**({"id": id} if id else {}), "type": "function", "function": function}
        self._assistant_turn().setdefault("tool_calls", []).append(call)

    def add_instruction(self, text: str) -> None:
        """To the system message, where it cannot be taken for a part of what the user asks about."""
        if self.messages[0]["role"] in INSTRUCTION_ROLES:
            _add_paragraph(self.messages[0], "content", text)
        elif text:
            self.messages.insert(0, {"role": "system", "content": text})

    def ask_for_summary(self, instructions: str = "") -> None:
        self.add("user", instructions.strip() or _ASK_FOR_SUMMARY)

    def take_begun_turn(self) -> tuple[str, str] | None:
        """Remove a last turn of the assistant, which the model is to go on with. Gives its reasoning and its answer."""
        if len(self.messages) < 2 or self.messages[-1]["role"] != "assistant" or "tool_calls" in self.messages[-1]:
            return None
        turn = self.messages.pop()
        return turn.get("reasoning_content", ""), self.without_pictures(turn["content"])

    def omit(self, kind: str) -> None:
        self.notices.append(f"what a conversation holds of the type {kind[:64]!r} is left out of the prompt")

    def note_in_place_of(self, kind: str) -> str:
        """What the model reads for a part that is not text. Without it, it would describe what it never saw."""
        noun = _ATTACHMENTS.get(kind, f"part of the type {kind[:64]!r}")
        self.notices.append(f"a {noun} was left out of a prompt, and the model was told so")
        return _NOTE.format(noun)

    def reasoning_in(self, part: JsonObject) -> str:
        """The text of a part that holds reasoning, in any vendor's shape. Encrypted reasoning has none."""
        for member in ("thinking", "reasoning", "text", "summary"):
            text = part.get(member)
            if isinstance(text, str):
                return text
            if isinstance(text, list):  # Mistral's `{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}`
                return "".join(self.reasoning_in(inner) for inner in text if isinstance(inner, dict))
        self.omit(str(part.get("type")))
        return ""

    def _assistant_turn(self) -> JsonObject:
        if not self.messages or self.messages[-1]["role"] != "assistant":
            self.add("assistant", "")
        return self.messages[-1]

    def _arguments(self, arguments: Any) -> str:
        """The text of a JSON object. Clients echo withdrawn calls, and some encode arguments twice."""
        if isinstance(arguments, dict):
            return json.dumps(arguments, ensure_ascii=False)
        for _ in range(_MOST_ENCODINGS):
            if arguments is None or (isinstance(arguments, str) and not arguments.strip()):
                return "{}"
            if not isinstance(arguments, str):
                break
            self._budget.spend(arguments.encode(errors="surrogatepass"))
            try:
                value = json.loads(arguments, strict=False)
            except (ValueError, RecursionError):
                break
            if isinstance(value, dict):
                return arguments
            arguments = value
        self.notices.append("an earlier call whose arguments are not a JSON object is shown to the model without them")
        return "{}"


def _add_paragraph(message: JsonObject, member: str, text: str) -> None:
    if text:
        message[member] = f"{message[member]}\n\n{text}" if message.get(member) else text
