"""OpenAI's Chat Completions, with the fields that vLLM, SGLang, llama-server and OpenRouter have added to it."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from unbraid.proxy.errors import ApiError, invalid
from unbraid.proxy.protocols import Writer
from unbraid.proxy.protocols.fields import (
    OPENAI_HINTS,
    Alternatives,
    AnswerFormat,
    CommonFields,
    Count,
    InputGrammar,
    Limit,
    Name,
    OtherFields,
    Thinking,
    checked,
    custom_tool,
    effort_within,
    read_fields,
    sampling_options,
    tool_fields,
)
from unbraid.proxy.protocols.history import REASONING_PARTS, History, is_attachment
from unbraid.proxy.protocols.writers import (
    ChunkWriter,
    CompletionWriter,
    openai_error_body,
)
from unbraid.proxy.request import JsonObject, Notices, Request
from unbraid.serving.hold import DEFAULT_HOLD
from unbraid.wire.responses import CUSTOM_INPUT, ToolOrigin

_OTHER_FIELDS = OtherFields(
    hints=OPENAI_HINTS
    | {"cache_control", "prediction", "reasoning_budget_message", "return_progress", "sse_ping_interval"},
    harmless={
        "modalities": (["text"],),
        "functions": ([],),
        "echo": (False,),
        "skip_special_tokens": (False,),
        "separate_reasoning": (True,),
        "stream_reasoning": (True,),
        "parse_tool_calls": (True,),
        "reasoning_format": ("auto", "deepseek"),
        **dict.fromkeys(("grammar_lazy", "post_sampling_probs", "return_tokens", "verbose"), (False,)),
    },
    advice={
        "functions": "use `tools`",
        "function_call": "use `tool_choice`",
        "documents": "use `chat_template_kwargs`",
    },
)


class Chat:
    path = "/v1/chat/completions"

    def read(self, body: bytes) -> Request:
        return _read(body)

    def default_hold(self, request: Request) -> int | None:
        # The official client parses a strict tool's arguments as they come, and raises at spoiled ones.
        return None if request.strict_tools else DEFAULT_HOLD

    def writer(self, request: Request, model: str) -> Writer:
        return ChunkWriter(request, model) if request.stream else CompletionWriter(request, model)

    def error_body(self, error: ApiError) -> bytes:
        return openai_error_body(error)

    def belongs_in_stream(self, error: ApiError) -> bool:
        return False


class _Called(Struct):
    name: str
    arguments: Any = None
    input: str = ""


class _Call(Struct):
    type: Literal["function", "custom"] | None = None
    id: str | None = None
    function: _Called | None = None
    custom: _Called | None = None


class _Message(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "reasoning", "thinking"]
    content: str | list[JsonObject] | None = None
    images: list[Any] | None = None
    refusal: str | None = None
    name: str | None = None
    tool_call_id: str | None = None
    tool_calls: list[_Call] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    thinking: str | None = None
    reasoning_details: list[JsonObject] | None = None
    """OpenRouter's."""
    thinking_blocks: list[JsonObject] | None = None
    """LiteLLM's."""


class _Function(Struct):
    name: Name
    description: str | None = None
    parameters: JsonObject | None = None
    strict: bool | None = None


class _InputFormat(Struct):
    grammar: InputGrammar | None = None


class _Custom(Struct):
    name: Name
    description: str | None = None
    format: _InputFormat | None = None


class _Tool(Struct):
    type: Literal["function", "custom"] = "function"
    function: _Function | None = None
    custom: _Custom | None = None


class _JsonSchema(Struct):
    schema: JsonObject = {}
    description: str | None = None


class _ResponseFormat(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None
    schema: JsonObject | None = None
    """Where llama.cpp's clients put it, with either type."""


class _StreamOptions(Struct):
    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None


class _Reasoning(Struct):
    """As OpenRouter's clients send it."""

    effort: str | None = None
    enabled: bool | None = None
    max_tokens: Limit | None = None
    exclude: bool | None = None


class _Fields(CommonFields, kw_only=True):
    messages: Annotated[list[JsonObject], Meta(min_length=1)]
    stream_options: _StreamOptions = msgspec.field(default_factory=_StreamOptions)
    n: Annotated[int, Meta(ge=1, le=128)] = 1
    max_tokens: Limit | None = None
    n_predict: Limit | None = None
    max_completion_tokens: Count | None = None
    stop: str | tuple[str, ...] = ()
    tools: tuple[_Tool, ...] = ()
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    response_format: _ResponseFormat | None = None
    reasoning_effort: str | None = None
    reasoning: _Reasoning = msgspec.field(default_factory=_Reasoning)
    thinking: Thinking | bool | None = None
    enable_thinking: bool | None = None
    logprobs: bool = False
    top_logprobs: Alternatives = 0
    return_token_ids: bool = False
    include_reasoning: bool = True
    json_schema: JsonObject | None = None
    """llama.cpp's other place for the answer's schema."""
    continue_final_message: bool = False
    add_generation_prompt: bool = True


def _read(body: bytes) -> Request:
    notices: Notices = []
    fields, given = read_fields(body, _Fields, _OTHER_FIELDS, notices)
    if fields.stream_options.continuous_usage_stats:
        raise invalid("stream_options.continuous_usage_stats", "is not supported")
    tools = _tools(fields, given, notices)
    history = History(notices)
    for position, message in enumerate(fields.messages):
        _add_message(history, message, f"messages[{position}]")
    begun_reasoning, begun_answer = _begun_turn(fields, history)
    answer_format = _answer_format(fields)
    history.add_instruction(answer_format.instruction)
    thinking = fields.thinking if isinstance(fields.thinking, Thinking) else Thinking()
    budgets = thinking.budget_tokens, fields.reasoning.max_tokens
    return Request(
        model=fields.model,
        **history.request_fields(),
        begun_reasoning=begun_reasoning,
        begun_answer=begun_answer,
        **tool_fields(tools, fields.tool_choice, parallel=fields.parallel_tool_calls),
        answer_schema=answer_format.answer_schema,
        template_variables=fields.chat_template_kwargs,
        reasoning_effort=fields.reasoning_effort or fields.reasoning.effort or effort_within(budgets[0] or budgets[1]),
        thinking=_thinking_switch(fields),
        thinking_budget=fields.budget(*budgets),
        hides_reasoning=thinking.is_hidden or bool(fields.reasoning.exclude) or not fields.include_reasoning,
        stream=fields.stream,
        include_usage=bool(fields.stream_options.include_usage),
        n=fields.n,
        max_tokens=_max_tokens(fields),
        # llama-server ignores a stop string that is not in a list.
        stop=[text for text in ([fields.stop] if isinstance(fields.stop, str) else fields.stop) if text],
        options=sampling_options(given),
        logprobs=fields.top_logprobs if fields.logprobs or fields.top_logprobs else None,
        return_token_ids=fields.return_token_ids,
        notices=notices,
        tool_origins={
            tool.custom.name: ToolOrigin("custom", tool.custom.name)
            for tool in fields.tools
            if tool.type == "custom" and tool.custom
        },
    )


def _tools(fields: _Fields, given: JsonObject, notices: Notices) -> list[JsonObject]:
    tools = []
    for position, tool in enumerate(fields.tools):
        if tool.type == "function" and tool.function:
            tools.append(given["tools"][position])  # With the members that we do not know, for the template.
        elif tool.type == "custom" and tool.custom:
            grammar = tool.custom.format.grammar if tool.custom.format else None
            tools.append(custom_tool(tool.custom.name, tool.custom.description, grammar, notices))
        else:
            raise invalid(f"tools[{position}].{tool.type}", "is required")
    return tools


def _begun_turn(fields: _Fields, history: History) -> tuple[str, str]:
    if not fields.continue_final_message:
        if not fields.add_generation_prompt:
            raise invalid("add_generation_prompt", "can be false only with `continue_final_message`")
        return "", ""
    turn = history.take_begun_turn()
    if turn is None:
        raise invalid("continue_final_message", "needs a question, and then an assistant's message without calls")
    return turn


def _max_tokens(fields: _Fields) -> int | None:
    limits = {"max_tokens": fields.max_tokens, "n_predict": fields.n_predict}
    for name, limit in limits.items():
        if limit == 0:
            raise invalid(name, "must be at least 1")
    return fields.max_completion_tokens or next((limit for limit in limits.values() if limit and limit > 0), None)


def _thinking_switch(fields: _Fields) -> bool | None:
    if isinstance(fields.thinking, Thinking):
        return fields.thinking.is_on
    switches = fields.thinking, fields.enable_thinking, fields.reasoning.enabled
    return next((switch for switch in switches if switch is not None), None)


def _answer_format(fields: _Fields) -> AnswerFormat:
    given = fields.response_format or _ResponseFormat("text")
    if given.type != "text" and given.json_schema is not None:
        return AnswerFormat(given.type, given.json_schema.schema, given.json_schema.description)
    if given.type != "text" and given.schema is not None:
        return AnswerFormat(given.type, given.schema)
    if fields.json_schema is not None:
        return AnswerFormat("json_schema", fields.json_schema)
    if given.type == "json_schema":
        raise invalid("response_format.json_schema", "is required")
    return AnswerFormat(given.type)


def _add_message(history: History, given: JsonObject, where: str) -> None:
    message = checked(given, _Message, where)
    for field in ("audio", "function_call"):
        if given.get(field):
            raise invalid(f"{where}.{field}", "is not supported")
    text = _text(history, message, where)
    reasoning = _reasoning(history, message)
    if message.role in ("reasoning", "thinking"):
        message.role, reasoning, text = "assistant", reasoning or text, ""
    if message.role == "assistant" and history.messages and _is_only_reasoning(history.messages[-1]):
        # Sent as a message of its own, it belongs to this turn: a template drops the reasoning of an earlier one.
        earlier = history.messages.pop()["reasoning_content"]
        reasoning = earlier if reasoning in ("", earlier) else f"{earlier}\n\n{reasoning}"
    # Members that we do not know stay, since a template may read them.
    members = {name: value for name, value in given.items() if name not in _Message.__struct_fields__}
    optional = {"name": message.name, "tool_call_id": message.tool_call_id, "reasoning_content": reasoning}
    members |= {name: value for name, value in optional.items() if value}
    history.messages.append({**members, "role": message.role, "content": text})
    for position, call in enumerate(message.tool_calls or ()):
        _add_call(history, call, f"{where}.tool_calls[{position}]")


def _is_only_reasoning(message: JsonObject) -> bool:
    says_more = message["content"].strip() or "tool_calls" in message
    return message["role"] == "assistant" and "reasoning_content" in message and not says_more


def _add_call(history: History, call: _Call, where: str) -> None:
    called = call.custom if call.type == "custom" else call.function
    if called is None:
        raise invalid(f"{where}.{call.type or 'function'}", "is required")
    history.add_call(call.id, called.name, {CUSTOM_INPUT: called.input} if call.type == "custom" else called.arguments)


def _reasoning(history: History, message: _Message) -> str:
    """Clients repeat it in several forms, so the first that has any text is taken."""
    if plain := message.reasoning_content or message.reasoning or message.thinking:
        return plain
    content = message.content if isinstance(message.content, list) else []
    parts = [part for part in content if part.get("type") in REASONING_PARTS]
    for pieces in (message.reasoning_details, message.thinking_blocks, parts):
        # Nothing comes between them, as a client may keep each delta of a stream as a piece.
        if text := "".join(map(history.reasoning_in, pieces or ())):
            return text
    return ""


def _text(history: History, message: _Message, where: str) -> str:
    if isinstance(message.content, list):
        said = [(at, part) for at, part in enumerate(message.content) if part.get("type") not in REASONING_PARTS]
        texts = [_text_of(history, part, f"{where}.content[{at}]") for at, part in said]
    else:
        texts = [message.content] if message.content else []
    texts += [history.picture(_url_of(image)) for image in message.images or ()]
    return "\n".join(texts) or message.refusal or ""


def _text_of(history: History, part: JsonObject, where: str) -> str:
    kind = part.get("type")
    if kind in ("text", "refusal"):
        return checked(part.get(kind), str, f"{where}.{kind}")
    if kind == "image_url":
        return history.picture(_url_of(part))
    if isinstance(kind, str) and is_attachment(kind):
        return history.note_in_place_of(kind)
    raise invalid(where, f"has the type {kind!r}, which is not supported")


def _url_of(picture: Any) -> str | None:
    """Of OpenAI's part, or of Ollama's bare base64. Servers go by the bytes, and not by the type that a URL names."""
    if isinstance(picture, str):
        return picture if ":" in picture else f"data:image/jpeg;base64,{picture}"
    url = picture.get("image_url") if isinstance(picture, dict) else None
    url = url.get("url") if isinstance(url, dict) else url
    return url if isinstance(url, str) else None
