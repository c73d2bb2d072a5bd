"""Mending one whole reply. Streams end here too, so that both give the same calls."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from unbraid.declaration import Format
from unbraid.events import Problem
from unbraid.mending.calls import Mended, mend_call
from unbraid.mending.faults import Fault
from unbraid.mending.leaks import Leak, ends_inside_call, find_leak, new_id, same_call
from unbraid.mending.reasoning import split_reasoning, without_ending
from unbraid.mending.request import Request
from unbraid.message import Message, ToolCall
from unbraid.tools.definitions import field

REASONING_FIELDS = ("reasoning_content", "reasoning")
_NATURAL_STOPS = ("stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn", "stop_sequence")


def mend(
    message: Any,
    *,
    tools: Iterable[Any] | None = None,
    finish_reason: str | None = "stop",
    format: str | Format | None = None,
    messages: Iterable[Any] = (),
) -> Message:
    """Mend the assistant message of a chat completion. What was changed, and what could not be, is in `problems`.

    Args:
        message: A dict or an SDK's model. It is not changed.
        tools: The tools on offer. Without them no text becomes a call.
        finish_reason: The choice's own.
        format: A hint, which wins ties. A format of your own is known only if it is given here, or registered.
        messages: Those of the request. A call that stands in one of them is an echo, and stays text.
    """
    if not isinstance(finish_reason, (str, type(None))):
        raise TypeError(f'the finish reason must be a string such as "stop", not {type(finish_reason).__name__}')
    request = Request(tools, format=format, messages=messages)
    received = message_from(message)
    return mend_reply(received, [mend_call(call, request) for call in received.tool_calls], request, finish_reason)


def is_natural(finish_reason: object) -> bool:
    """Whether the model stopped by itself. Some hosts give no reason, and some their own word."""
    return not finish_reason or str(finish_reason).lower() in _NATURAL_STOPS


def message_from(message: Any) -> Message:
    if isinstance(message, (str, bytes)) or not (isinstance(message, Mapping) or hasattr(message, "content")):
        raise TypeError(f'message must be a chat message such as {{"content": "..."}}, not {type(message).__name__}')
    if field(message, "choices") is not None or field(message, "message") is not None:
        raise TypeError("message must be the message of one choice, not the whole completion or the choice")
    content = field(message, "content")
    reasoning = next((text for name in REASONING_FIELDS if isinstance(text := field(message, name), str) and text), "")
    calls = [call_from(call) for call in field(message, "tool_calls") or ()]
    return Message(_text_of(content, "text"), reasoning or _text_of(content, "thinking"), calls)


def call_from(call: Any) -> ToolCall:
    function = field(call, "function") or field(call, "custom") or call
    name, arguments = field(function, "name"), field(function, "arguments")
    if arguments is None:
        arguments = field(function, "input") or field(function, "args") or ""
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    return ToolCall(str(field(call, "id") or new_id()), name if isinstance(name, str) else "", arguments)


def _text_of(content: Any, kind: str) -> str:
    """Content is a string, or a list of parts of which some are the answer and some the reasoning."""
    if not isinstance(content, (list, tuple)):
        if content is not None and not isinstance(content, str):
            raise TypeError(f"content must be a string or a list of parts, not {type(content).__name__}")
        return (content or "") if kind == "text" else ""
    return "".join(
        _text_of(part, kind) if isinstance(part, str) else _text_of(field(part, kind), "text") for part in content
    )


def mend_reply(
    received: Message,
    parsed: list[Mended],
    request: Request,
    finish_reason: str | None,
    *,
    answer_has_begun: bool = False,
) -> Message:
    """`parsed` is what each of the received calls has become.

    `answer_has_begun`: a stream has sent the start of the content as the answer, so it cannot become reasoning.
    """
    reply = Message(received.content, received.reasoning)
    for call, mended in zip(received.tool_calls, parsed, strict=True):
        text = call.arguments if call.name == mended.calls[0].name else call.name + call.arguments
        reply.problems += [fault.problem(text, len(reply.tool_calls)) for fault in mended.faults]
        reply.tool_calls += mended.calls
    is_cut = not is_natural(finish_reason)
    ending = "length" if is_cut else "stop"
    unopened, may_hold_calls = _move_reasoning(reply, request, ending)
    is_refused = is_cut and finish_reason != "length"  # A filter or an error ended it, and nothing is to be run.
    _mend_content(reply, request, ending, may_hold_calls=may_hold_calls and not is_refused)
    if not (is_cut or reply.content.strip() or reply.tool_calls):
        _mend_reasoning(reply, request)
    if unopened and answer_has_begun:
        _put_back(reply, unopened)

    if finish_reason == "tool_calls" and not reply.tool_calls:
        reply.problems.append(Fault.MISSING_CALL.problem(""))
    elif not (is_cut or reply.content.strip() or reply.tool_calls):
        reply.problems.append(Fault.EMPTY_REPLY.problem(""))
    return reply


def _move_reasoning(reply: Message, request: Request, ending: str) -> tuple[str, bool]:
    """Gives the text that only its closer showed to be reasoning, and whether the rest may hold calls."""
    content = reply.content
    split = split_reasoning(content, request)
    if split is None:
        return "", True
    if reply.reasoning and split.reasoning and not split.is_opened:  # The server has found where the reasoning ends.
        return "", True
    may_hold_calls = not (split.is_closed and ends_inside_call(split.reasoning, request))
    if not may_hold_calls:  # The closer stands in a call's value, if that call ever ends.
        if not split.is_opened:
            return "", True
        whole = content[max(content.find(split.reasoning), 0) :]
        if find_leak(whole, request, ending).calls:
            split, may_hold_calls = split._replace(reasoning=whole, rest=""), True
    head = content[: len(content) - len(split.rest)]
    reply.content = split.rest
    _add_reasoning(reply, split.reasoning)
    reply.problems.append((Fault.REASONING_IN_CONTENT if split.reasoning else Fault.STRAY_MARKUP).problem(head))
    return head if split.reasoning and not split.is_opened else "", may_hold_calls and not split.is_final


def _put_back(reply: Message, reasoning: str) -> None:
    """It keeps its closer, which is all that sets it apart from the answer, unless a call has been taken from it."""
    has_lost_call = any(problem.code == Fault.CALL_IN_REASONING for problem in reply.problems)
    reply.content, reply.reasoning = reply.reasoning if has_lost_call else reasoning + reply.content, ""
    reply.problems = [
        Fault.LATE_REASONING.problem(reasoning) if problem.code == Fault.REASONING_IN_CONTENT else problem
        for problem in reply.problems
    ]


def _add_reasoning(reply: Message, text: str) -> None:
    """Some hosts send the reasoning in both places."""
    if text and text.strip() != reply.reasoning.strip():
        reply.reasoning = f"{reply.reasoning}\n{text}" if reply.reasoning else text


def _mend_content(reply: Message, request: Request, ending: str, *, may_hold_calls: bool) -> None:
    content = reply.content
    trimmed, fault = without_ending(content, request, beside_calls=bool(reply.tool_calls))
    leak = find_leak(content, request, ending) if may_hold_calls else Leak(content)
    if fault and not leak.calls and (leak.text == content or reply.tool_calls):
        reply.problems.append(fault.problem(content[len(trimmed) :]))
        leak = find_leak(trimmed, request, ending) if may_hold_calls else Leak(trimmed)
    reply.content = leak.text
    _add_reasoning(reply, leak.reasoning)
    _add_calls(reply, leak, Fault.CALL_IN_CONTENT, request)


def _mend_reasoning(reply: Message, request: Request) -> None:
    def without_closer(text: str) -> str:
        closer = request.markup.lone_closers.ending(text := text.rstrip())
        return text[: closer.start()].rstrip() if closer else text

    leak = find_leak(without_closer(reply.reasoning), request, "stop")
    if leak.calls:
        reply.reasoning = without_closer(leak.reasoning + leak.text)
    else:
        leak = leak._replace(problems=tuple(problem for problem in leak.problems if problem.kind != "repaired"))
    _add_calls(reply, leak, Fault.CALL_IN_REASONING, request)


def _add_calls(reply: Message, leak: Leak, fault: Fault, request: Request) -> None:
    parsed = list(reply.tool_calls)
    ids = {call.id for call in parsed}
    positions: dict[int | None, int] = {}
    for index, (call, written) in enumerate(zip(leak.calls, leak.written, strict=True)):
        if any(same_call(call, other) for other in parsed):
            reply.problems.append(Fault.DUPLICATE_CALL.problem(written))
        elif reply.tool_calls and not request.allows_several:
            reply.problems.append(Fault.SURPLUS_CALL.problem(written))
        else:
            positions[index] = len(reply.tool_calls)
            reply.problems.append(fault.problem(written, positions[index]))
            reply.tool_calls.append(replace(call, id=new_id()) if call.id in ids else call)
            ids.add(call.id)
    reply.problems += [_placed(problem, positions) for problem in leak.problems]


def _placed(problem: Problem, positions: dict[int | None, int]) -> Problem:
    return replace(problem, index=positions.get(problem.index))
