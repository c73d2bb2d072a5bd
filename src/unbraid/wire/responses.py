"""Events as the stream events of OpenAI's Responses API, and as the response that they add up to."""

import itertools
import json
import time
from collections import deque
from collections.abc import Mapping
from typing import Any, Literal

import msgspec
from msgspec import Struct

from unbraid.surrogates import encodable_text
from unbraid.wire.blocks import Block, BlockStream, Usage, new_id

Item = dict[str, Any]

CUSTOM_INPUT = "input"
"""To the model, a custom tool is a function with one string argument of this name."""

ARGUMENTS_MEMBERS = {"tool_search": "arguments", "shell": "action", "apply_patch": "operation"}
"""By the type of a tool that the protocol defines: the member of a call's item that holds the function's arguments."""

_WHERE_IT_RUNS: dict[str, Item] = {"tool_search": {"execution": "client"}, "shell": {"environment": {"type": "local"}}}
_ID_PREFIXES = {"reasoning": "rs", "text": "msg", "call": "fc"}
_DELTAS = {
    "reasoning": "response.reasoning_text.delta",
    "text": "response.output_text.delta",
    "call": "response.function_call_arguments.delta",
}


class ToolOrigin(Struct, frozen=True):
    """What the client declared, for a tool that the model knows as a plain function."""

    kind: Literal["function", "custom", "tool_search", "shell", "apply_patch"]
    name: str
    namespace: str | None = None


class _Tokens:
    """Log probabilities that wait for their text. The protocol has a place only for those of the answer."""

    def __init__(self) -> None:
        self.waiting: deque[Item] = deque()
        self._rest = ""  # What the parser still holds of the last token that was taken.

    def take(self, text: str, *, begins_block: bool) -> list[Item]:
        """Those that wrote `text`. Any before a block were reasoning, a call or markup, and are dropped."""
        raw = self._rest + "".join(map(_text_of, self.waiting))
        # Tokens that end inside a character do not add up to the text, which is then taken to end with the last.
        if begins_block:
            start = raw.rfind(text) if text in raw else len(raw) - len(text)
            end = start + len(text)
        else:
            start, end = 0, len(text) if raw.startswith(text) else len(raw)
        taken = []
        at = len(self._rest)
        while self.waiting and at < end:
            token = self.waiting.popleft()
            token_start, at = at, at + len(_text_of(token))
            if token_start >= start or at > start:
                taken.append(token)
        self._rest = raw[end:at]
        return taken


def _text_of(token: Item) -> str:
    return str(token.get("token") or "")


class ResponsesStream(BlockStream):
    """`echo` has the request's fields that a response repeats. `origins` is by the name that the model calls."""

    def __init__(self, model: str, echo: Mapping[str, Any], origins: Mapping[str, ToolOrigin]) -> None:
        super().__init__("resp")
        self._identity = {"id": self.id, "object": "response", "created_at": int(time.time()), "model": model}
        self._echo = echo
        self._origins = origins
        self._sequence = itertools.count()
        self._output: list[Item] = []
        self._item_id = ""
        self._index = -1
        self._may_be_final = False
        self._place: dict[str, Any] | None = None  # of the open block's deltas, unless it is sent only when whole
        self._tokens: _Tokens | None = None
        self._logprobs: list[Item] = []  # of the open block

    def start(self) -> None:
        self._send("response.created", response=self._response("in_progress", []))
        self.keep_alive()

    def keep_alive(self) -> None:
        """An event, since Codex does not count a comment as a sign of life."""
        self._send("response.in_progress", response=self._response("in_progress", []))

    def add_logprobs(self, logprobs: list[Item]) -> None:
        """As in a chat completion, and before the events that their tokens give."""
        self._tokens = self._tokens or _Tokens()
        self._tokens.waiting += logprobs

    def add_compaction(self, encrypted_content: str) -> None:
        item = compaction_item(encrypted_content)
        self._announce(item)
        self._complete(item)

    def finish(self, reason: str, usage: Usage) -> dict[str, Any]:
        """`reason` is the chat protocol's finish reason. Gives the whole response."""
        self._may_be_final = not any("call_id" in item for item in self._output)
        self._close_last(is_cut=reason != "stop")
        response = self._response("completed" if reason == "stop" else "incomplete", self._output)
        response["usage"] = _usage(usage)
        if reason != "stop":
            response["incomplete_details"] = {"reason": reason if reason == "content_filter" else "max_output_tokens"}
        self._send(f"response.{response['status']}", response=response)
        return response

    def fail(self, error: dict[str, Any], code: str) -> None:
        """The official clients raise at the first of these events. Codex reads the `code` in the second."""
        self._send("error", code=error["code"], message=error["message"], param=error["param"], error=error)
        response = self._response("failed", self._output)
        response["error"] = {"code": code, "message": error["message"]}
        self._send("response.failed", response=response)

    def _opened(self, block: Block) -> None:
        self._item_id = new_id(_ID_PREFIXES[block.kind])
        self._place = None
        self._logprobs = []
        if block.kind == "call" and self._origin(block).kind != "function":
            return
        self._announce(self._item(block, "in_progress"))
        self._place = {"item_id": self._item_id, "output_index": self._index}
        if block.kind != "call":
            self._place["content_index"] = 0
            self._send("response.content_part.added", **self._place, part=_part(block, []))
        if block.kind == "text":
            self._place["logprobs"] = []

    def _grew(self, block: Block, text: str) -> None:
        if self._place is not None:
            number = next(self._sequence)
            self.pending.append({"type": _DELTAS[block.kind], "sequence_number": number, **self._place, "delta": text})
            if self._tokens is not None and block.kind == "text":
                taken = self.pending[-1]["logprobs"] = self._tokens.take(text, begins_block=len(block.pieces) == 1)
                self._logprobs += taken

    def _closed(self, block: Block, is_whole: bool) -> None:
        if self._place is None:
            if is_whole:
                self._send_at_once(block)
            return
        done = _DELTAS[block.kind].replace(".delta", ".done")
        if block.kind == "call":
            self._send(done, **self._place, arguments=block.text)
        else:
            if block.kind == "text":
                self._place["logprobs"] = self._logprobs
            self._send(done, **self._place, text=block.text)
            self._place.pop("logprobs", None)
            self._send("response.content_part.done", **self._place, part=_part(block, self._logprobs))
        item = self._item(block, "completed" if is_whole else "incomplete")
        if block.kind == "text" and is_whole:
            # Only what follows a text tells which it is, so the item has no phase when it is announced.
            item["phase"] = "final_answer" if self._may_be_final else "commentary"
        self._send("response.output_item.done", output_index=self._index, item=item)
        if is_whole or block.kind != "call":
            self._output.append(item)

    def _send_at_once(self, block: Block) -> None:
        """A call whose item has no arguments as JSON text, and so no way to spoil them."""
        origin = self._origin(block)
        item: Item = {"id": self._item_id, "call_id": block.call_id, "status": "completed"}
        if origin.kind == "custom":
            text = custom_input(block.text)
            item |= {"type": "custom_tool_call", **_names(origin), "input": text}
            self._announce({**item, "input": "", "status": "in_progress"})
            place = {"item_id": self._item_id, "output_index": self._index}
            self._send("response.custom_tool_call_input.delta", **place, delta=text)
            self._send("response.custom_tool_call_input.done", **place, input=text)
        else:
            item |= {"type": f"{origin.kind}_call", ARGUMENTS_MEMBERS[origin.kind]: msgspec.Raw(block.text)}
            item |= _WHERE_IT_RUNS.get(origin.kind, {})
            self._announce(item)
        self._complete(item)

    def _complete(self, item: Item) -> None:
        self._send("response.output_item.done", output_index=self._index, item=item)
        self._output.append(item)

    def _announce(self, item: Item) -> None:
        self._index += 1
        self._send("response.output_item.added", output_index=self._index, item=item)

    def _item(self, block: Block, status: str) -> Item:
        item = {"id": self._item_id, "status": status}
        if block.kind == "call":
            names = _names(self._origin(block))
            return {**item, "type": "function_call", "call_id": block.call_id, **names, "arguments": block.text}
        content = [] if status == "in_progress" else [_part(block, self._logprobs)]
        if block.kind == "reasoning":
            return {**item, "type": "reasoning", "summary": [], "content": content}
        return {**item, "type": "message", "role": "assistant", "content": content}

    def _origin(self, block: Block) -> ToolOrigin:
        return self._origins.get(block.name) or ToolOrigin("function", block.name)

    def _response(self, status: str, output: list[Item]) -> dict[str, Any]:
        outcome = {"status": status, "error": None, "incomplete_details": None, "output": output, "usage": None}
        return {**self._identity, **outcome, **self._echo}

    def _send(self, kind: str, **fields: Any) -> None:
        self.pending.append({"type": kind, "sequence_number": next(self._sequence), **fields})


def custom_input(arguments: str) -> str:
    return encodable_text(json.loads(arguments)[CUSTOM_INPUT])


def compaction_item(encrypted_content: str) -> Item:
    return {"id": new_id("cmp"), "type": "compaction", "encrypted_content": encrypted_content}


def compacted_response(id: str, encrypted_content: str, usage: Usage) -> dict[str, Any]:
    identity = {"id": id, "object": "response.compaction", "created_at": int(time.time())}
    return {**identity, "output": [compaction_item(encrypted_content)], "usage": _usage(usage)}


def _names(origin: ToolOrigin) -> dict[str, str]:
    namespace = {} if origin.namespace is None else {"namespace": encodable_text(origin.namespace)}
    return {"name": encodable_text(origin.name), **namespace}


def _part(block: Block, logprobs: list[Item]) -> dict[str, Any]:
    if block.kind == "reasoning":
        return {"type": "reasoning_text", "text": block.text}
    return {"type": "output_text", "text": block.text, "annotations": [], "logprobs": logprobs}


def _usage(usage: Usage) -> dict[str, Any]:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }
