"""OpenAI's Responses. Nothing is stored, so each request must hold its whole conversation."""

import json
from typing import Any, Literal

import msgspec
from msgspec import Struct

from unbraid.proxy.errors import ApiError, FullContextError, invalid
from unbraid.proxy.protocols import Writer
from unbraid.proxy.protocols.fields import (
    OPENAI_HINTS,
    Alternatives,
    AnswerFormat,
    CommonFields,
    Count,
    Limit,
    OtherFields,
    checked,
    decode_body,
    hint_notice,
    read_fields,
    sampling_options,
    tool_fields,
)
from unbraid.proxy.protocols.history import BEFORE_SUMMARY, INSTRUCTION_ROLES, REASONING_PARTS, History
from unbraid.proxy.protocols.toolbox import Toolbox, ToolUpdate
from unbraid.proxy.protocols.writers import (
    CompactionWriter,
    ResponseWriter,
    SummaryWriter,
    openai_error_body,
)
from unbraid.proxy.request import JsonObject, Notices, Request
from unbraid.wire.blocks import unsealed
from unbraid.wire.responses import ARGUMENTS_MEMBERS, CUSTOM_INPUT

_STATELESS = "this server stores nothing, so send the whole conversation in `input`"
_OWN_HINTS = (
    "access_programs client_metadata image max_tool_calls personality storage_routing stream_options truncation"
)
_OTHER_FIELDS = OtherFields(
    hints=OPENAI_HINTS | set(_OWN_HINTS.split()),
    harmless={"background": (False,)},
    advice={"previous_response_id": _STATELESS, "conversation": _STATELESS, "messages": "use `input`"},
)
# The fields that a response repeats, each with what it says if the request had none.
_ECHOED: JsonObject = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "reasoning": None,
    "temperature": None,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
    "top_p": None,
}

_BRING_TOOLS = ("additional_tools", "tool_search_output")
_REFERENCE_NOTICE = "an `item_reference` is left out, as nothing is stored; with `store: false`, clients send the item"


class Responses:
    path = "/v1/responses"

    def read(self, body: bytes) -> Request:
        return _read(body)

    def default_hold(self, request: Request) -> int | None:
        return None

    def writer(self, request: Request, model: str) -> Writer:
        return SummaryWriter(request, model) if request.purpose == "summary" else ResponseWriter(request, model)

    def error_body(self, error: ApiError) -> bytes:
        return openai_error_body(error)

    def belongs_in_stream(self, error: ApiError) -> bool:
        return isinstance(error, FullContextError)  # Codex recognises it only in `response.failed`.


class ResponsesCount(Responses):
    path = "/v1/responses/input_tokens"

    def counted(self, tokens: int) -> JsonObject:
        return {"object": "response.input_tokens", "input_tokens": tokens}


class Compaction(Responses):
    path = "/v1/responses/compact"

    def read(self, body: bytes) -> Request:
        request = _read(body, compacts=True)
        if request.stream:
            raise invalid("stream", "is not supported here; end the `input` of a response with a `compaction_trigger`")
        return request

    def writer(self, request: Request, model: str) -> Writer:
        return CompactionWriter(request, model)


class _Part(Struct):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: Any = None


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[_Part] | None = None


class _ReasoningItem(Struct):
    content: list[_Part] | None = None
    summary: list[_Part] | None = None
    encrypted_content: str | None = None


class _Call(Struct):
    name: str
    namespace: str | None = None
    call_id: str | None = None
    arguments: Any = None
    input: str = ""


class _Result(Struct):
    call_id: str | None = None
    output: str | list[_Part] | None = None


class _Outcome(Struct):
    type: str
    exit_code: int = 0


class _CommandOutput(Struct):
    outcome: _Outcome
    stdout: str = ""
    stderr: str = ""

    def __str__(self) -> str:
        end = "[timed out]" if self.outcome.type == "timeout" else f"[exit code {self.outcome.exit_code}]"
        return "\n".join(filter(None, (self.stdout, self.stderr and f"[stderr]\n{self.stderr}", end)))


class _Reasoning(Struct):
    effort: str | None = None
    max_tokens: Limit | None = None
    """OpenRouter's."""


class _Text(Struct):
    format: AnswerFormat | None = None
    verbosity: Any = None


class _Update(Struct):
    tools: ToolUpdate = msgspec.field(default_factory=ToolUpdate)
    reasoning: _Reasoning | None = None
    text: _Text | None = None


class _Summary(Struct):
    """What a `compaction` item carries."""

    text: str
    kept: list[JsonObject]


class _Fields(CommonFields, kw_only=True):
    input: str | tuple[JsonObject, ...] = ()
    instructions: str = ""
    include: tuple[str, ...] = ()
    top_logprobs: Alternatives = 0
    max_output_tokens: Count | None = None
    tools: tuple[JsonObject, ...] = ()
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    reasoning: _Reasoning = msgspec.field(default_factory=_Reasoning)
    text: _Text = msgspec.field(default_factory=_Text)


def _read(body: bytes, *, compacts: bool = False) -> Request:
    notices: Notices = []
    fields, given = read_fields(body, _Fields, _OTHER_FIELDS, notices)
    wants_logprobs = fields.top_logprobs > 0 or "message.output_text.logprobs" in fields.include
    if fields.text.verbosity is not None:
        notices.append(hint_notice("text.verbosity"))
    toolbox = Toolbox(notices)
    toolbox.add(fields.tools, "tools")
    items = [{"role": "user", "content": fields.input}] if isinstance(fields.input, str) else list(fields.input)
    if items and items[-1].get("type") == "compaction_trigger":
        items, compacts = items[:-1], True
    history = History(notices)
    reader = _InputReader(toolbox, history, fields.reasoning.effort, fields.text.format or AnswerFormat())
    reader.read(items)
    kept = reader.kept() if compacts else ""
    if fields.instructions:
        history.messages.insert(0, {"role": "system", "content": fields.instructions})
    if not history.messages:
        raise invalid("input", "holds no message")
    if compacts:
        history.ask_for_summary()
    answer_format = AnswerFormat() if compacts else reader.format
    history.add_instruction(answer_format.instruction)
    tool_choice = "none" if compacts else toolbox.plain_choice(fields.tool_choice)
    return Request(
        model=fields.model,
        **history.request_fields(),
        **tool_fields(
            toolbox.functions(), tool_choice, parallel=fields.parallel_tool_calls, some_removed=bool(toolbox.removed)
        ),
        answer_schema=answer_format.answer_schema,
        template_variables=fields.chat_template_kwargs,
        reasoning_effort=reader.effort,
        thinking_budget=fields.budget(fields.reasoning.max_tokens),
        stream=fields.stream,
        max_tokens=fields.max_output_tokens,
        options=sampling_options(given),
        logprobs=fields.top_logprobs if wants_logprobs else None,
        notices=notices,
        # Encoded once, since a stream repeats them several times.
        echo={name: msgspec.Raw(json.dumps(given.get(name, default))) for name, default in _ECHOED.items()},
        tool_origins=toolbox.origins(),
        purpose="summary" if compacts else "answer",
        kept_with_summary=kept,
    )


class _InputReader:
    """`effort` and `format` begin as the request's, and end as its last `configuration_update` left them."""

    def __init__(self, toolbox: Toolbox, history: History, effort: str | None, format: AnswerFormat) -> None:
        self.effort = effort
        self.format = format
        self._toolbox = toolbox
        self._history = history
        self._settings: list[JsonObject] = []

    def read(self, items: list[JsonObject]) -> None:
        """Tools that the items bring go into the toolbox."""
        placed = _since_last_summary(items)
        for item, where in placed:
            self._configure(item, where)
        for item, where in placed:
            self._add(item, where)

    def kept(self) -> str:
        """The items that a summary cannot stand in for, as JSON: changes of tools and settings, and instructions."""
        instructions = [message for message in self._history.messages if message["role"] in INSTRUCTION_ROLES]
        return self._history.without_pictures(json.dumps([*self._settings, *instructions]))

    def _configure(self, item: JsonObject, where: str) -> None:
        if item.get("type") in _BRING_TOOLS:
            self._toolbox.add(checked(item.get("tools"), list[JsonObject], f"{where}.tools"), f"{where}.tools")
            self._settings.append({"type": "additional_tools", "tools": item["tools"]})
        elif item.get("type") == "configuration_update":
            update = checked({name: value for name, value in item.items() if value is not None}, _Update, where)
            self._toolbox.update(update.tools, f"{where}.tools")
            if update.reasoning and "effort" in item["reasoning"]:
                self.effort = update.reasoning.effort
            if update.text and update.text.format:
                self.format = update.text.format
            self._settings.append(item)

    def _add(self, item: JsonObject, where: str) -> None:
        untyped = "item_reference" if item.keys() <= {"id", "type"} else "message"
        match checked(item.get("type") or untyped, str, f"{where}.type"):
            case "message":
                self._add_message(item, where)
            case "reasoning":
                self._add_reasoning(checked(item, _ReasoningItem, where))
            case "function_call":
                call = checked(item, _Call, where)
                self._add_call(call, call.arguments)
            case "custom_tool_call":
                call = checked(item, _Call, where)
                self._add_call(call, {CUSTOM_INPUT: call.input})
            case "tool_search_call" | "shell_call" | "apply_patch_call" as kind:
                name = kind.removesuffix("_call")
                self._add_call(checked({**item, "name": name}, _Call, where), _given(item.get(ARGUMENTS_MEMBERS[name])))
            case "function_call_output" | "custom_tool_call_output":
                self._add_result(item, where)
            case "tool_search_output":
                self._add_result({**item, "output": _found(item["tools"])}, where)
            case "shell_call_output":
                outputs = checked(item.get("output"), list[_CommandOutput], f"{where}.output")
                self._add_result({**item, "output": "\n\n".join(map(str, outputs))}, where)
            case "apply_patch_call_output":
                verdict = "Error: the patch failed." if item.get("status") == "failed" else "The patch was applied."
                self._add_result({**item, "output": f"{verdict} {item.get('output') or ''}".rstrip()}, where)
            case "item_reference":
                self._history.notices.append(_REFERENCE_NOTICE)
            case "additional_tools" | "configuration_update":
                pass
            case "compaction_trigger":
                raise invalid(where, "asks for a compaction, so it must be the last item")
            case kind:
                self._history.omit(kind)

    def _add_message(self, item: JsonObject, where: str) -> None:
        message = checked(item, _Message, where)
        if message.role != "assistant":
            self._history.add(message.role, self._text(message.content))
            return
        if isinstance(message.content, list):
            reasoning = [part for part in item["content"] if part["type"] in REASONING_PARTS]
            self._history.add_reasoning("".join(map(self._history.reasoning_in, reasoning)))
            message.content = [part for part in message.content if part.type not in REASONING_PARTS]
        self._history.add_answer(self._text(message.content))

    def _add_reasoning(self, reasoning: _ReasoningItem) -> None:
        text = self._text(reasoning.content or reasoning.summary)
        self._history.add_reasoning(text)
        if reasoning.encrypted_content and not text:
            self._history.omit("reasoning.encrypted_content")

    def _add_call(self, call: _Call, arguments: Any) -> None:
        self._history.add_call(call.call_id, self._toolbox.name_of(call.name, call.namespace), arguments)

    def _add_result(self, item: JsonObject, where: str) -> None:
        result = checked(item, _Result, where)
        self._history.add("tool", self._text(result.output), tool_call_id=result.call_id)

    def _text(self, content: str | list[_Part] | None) -> str:
        if not isinstance(content, list):
            return content or ""
        return "\n".join(map(self._text_of_part, content))

    def _text_of_part(self, part: _Part) -> str:
        if isinstance(part.image_url, str):
            return self._history.picture(part.image_url)
        text = part.refusal if part.text is None else part.text
        return self._history.note_in_place_of(part.type) if text is None else text


def _since_last_summary(items: list[JsonObject]) -> list[tuple[JsonObject, str]]:
    """The items, each with its place. A summary of ours replaces all before it but what the user said."""
    placed = [(item, f"input[{position}]") for position, item in enumerate(items)]
    for position in reversed(range(len(items))):
        item, where = placed[position]
        content = unsealed(str(item.get("encrypted_content"))) if item.get("type") == "compaction" else None
        if content is None:
            continue
        summary = checked(decode_body(content.encode()), _Summary, f"{where}.encrypted_content")
        before = placed[:position]
        # Instructions that the client sends again are the later ones, and must not stand twice.
        has_instructions = any(each.get("role") in INSTRUCTION_ROLES and "content" in each for each, _ in before)
        kept = [(each, where) for each in summary.kept if "role" not in each or not has_instructions]
        retained = [(each, at) for each, at in before if _outlasts_summary(each)]
        said = {"role": "user", "content": BEFORE_SUMMARY + summary.text}
        return [*retained, *kept, (said, where), *placed[position + 1 :]]
    return placed


def _outlasts_summary(item: JsonObject) -> bool:
    return item.get("role") in ("user", *INSTRUCTION_ROLES)


def _given(arguments: Any) -> Any:
    """The SDKs send `"timeout_ms": null` back for what the model left out, and the model would learn from that."""
    if not isinstance(arguments, dict):
        return arguments
    return {name: value for name, value in arguments.items() if value is not None}


def _found(tools: list[JsonObject]) -> str:
    members = [member for tool in tools for member in (tool.get("tools", ()) if _is_namespace(tool) else [tool])]
    names = ", ".join(str(member["name"]) for member in members if "name" in member)
    return f"These tools can now be called: {names}" if names else "No tool was found."


def _is_namespace(tool: JsonObject) -> bool:
    return tool.get("type") == "namespace"
