"""Calls that the server did parse, but badly. One changes only if it does not fit, and only into calls that do."""

import re
from typing import NamedTuple

from unbraid.declaration import NamedCall
from unbraid.declaration.markers import written
from unbraid.mending.arguments import fitted, has_only_declared_keys, is_object, value_end
from unbraid.mending.faults import Fault
from unbraid.mending.leaks import find_leak, new_id
from unbraid.mending.named import name_in, scraps_of, without_markup
from unbraid.mending.request import Request
from unbraid.message import ToolCall

_BETWEEN_OBJECTS = re.compile(r"[\s,]*")


class Mended(NamedTuple):
    """The calls that one call stands for: itself, if it is sound or cannot be mended."""

    calls: list[ToolCall]
    faults: tuple[Fault, ...] = ()


def mend_call(call: ToolCall, request: Request) -> Mended:
    mended = _mend_call(call, request)
    if len(mended.calls) > 1 and not request.allows_several:
        return Mended(mended.calls[:1], (*mended.faults, Fault.SURPLUS_CALL))
    return mended


def _mend_call(call: ToolCall, request: Request) -> Mended:
    if request.tools is None or call.name in request.definitions:
        return _with_name(call, call.name, request) or Mended([call], (unmended_fault(call, request),))
    if (name := name_in(call.name, request.callable, request.markup)) and (mended := _with_name(call, name, request)):
        return Mended(mended.calls, (Fault.MARKUP_IN_NAME, *mended.faults))
    return _from_name(call, request) or _glued_names(call, request) or Mended([call], (Fault.UNOFFERED_CALL,))


def unmended_fault(call: ToolCall, request: Request) -> Fault:
    if request.tools is not None and call.name not in request.definitions:
        return Fault.UNOFFERED_CALL
    return Fault.UNFIT_ARGUMENTS if is_object(call.arguments or "{}") else Fault.BROKEN_ARGUMENTS


def _with_name(call: ToolCall, name: str, request: Request) -> Mended | None:
    schema = request.schema(name)
    if not call.arguments.strip():  # Many hosts send nothing for a call that has no arguments.
        return Mended([ToolCall(call.id, name, call.arguments)]) if fitted("{}", schema, name) else None
    if fit := fitted(call.arguments, schema, name):
        return Mended([ToolCall(call.id, name, fit.arguments)], fit.faults)
    objects, rest = _objects_in(call.arguments)
    if not objects:
        return None
    if without_markup(rest, request.markup).strip() not in ("", *scraps_of(request.markup).closers):
        return _with_further_calls(call, name, objects, rest, request)
    # A host that sends `{}` first, or sends the arguments again at the end, means one call.
    distinct = list(dict.fromkeys(each for each in objects if each != "{}")) or ["{}"]
    fault = Fault.GLUED_CALLS if len(objects) > 1 else Fault.STRAY_MARKUP
    return _each_fitted(call, [name] * len(distinct), distinct, fault, request)


def _with_further_calls(call: ToolCall, name: str, objects: list[str], rest: str, request: Request) -> Mended | None:
    """A parser that misses a call's end leaves the next in its arguments: `{"a": 1}[TOOL_CALLS]g[ARGS]{}`."""
    leak = find_leak(rest, request, "stop")
    if not leak.calls or leak.reasoning or without_markup(leak.text, request.markup).strip():
        return None
    names = [name] * len(objects) + [each.name for each in leak.calls]
    return _each_fitted(call, names, objects + [each.arguments for each in leak.calls], Fault.GLUED_CALLS, request)


def _each_fitted(call: ToolCall, names: list[str], objects: list[str], fault: Fault, request: Request) -> Mended | None:
    calls: list[ToolCall] = []
    faults = [fault]
    for name, arguments in zip(names, objects, strict=True):
        fit = fitted(arguments, schema := request.schema(name), name)
        # A second object may be another tool's, whose name was lost.
        if fit is None or (calls and not has_only_declared_keys(fit.arguments, schema)):
            return None
        calls.append(ToolCall(new_id() if calls else call.id, name, fit.arguments))
        faults += fit.faults
    return Mended(calls, tuple(dict.fromkeys(faults)))


def _objects_in(text: str) -> tuple[list[str], str]:
    """The JSON objects with which a text begins, and the rest."""
    objects, at = [], 0
    while (gap := _BETWEEN_OBJECTS.match(text, at)) and text.startswith("{", gap.end()):
        if (end := value_end(text, gap.end())) is None:
            break
        objects.append(text[gap.end() : end])
        at = end
    return objects, text[at:]


def _from_name(call: ToolCall, request: Request) -> Mended | None:
    """The call whose arguments were taken for part of its name: `f<arg_key>s</arg_key><arg_value>x</arg_value>`."""
    if call.arguments.strip() not in ("", "{}") or not call.name.startswith(tuple(request.callable)):
        return None
    texts = [call.name, f"[{call.name}]"]
    for dialect in request.markup.dialects:
        syntax = dialect.format.calls[0]
        if isinstance(syntax, NamedCall) and dialect.own_markup.whole.search(call.name):
            texts.append(written(syntax.open) + call.name + written(syntax.close))
    leaks = (find_leak(text, request, "stop") for text in dict.fromkeys(texts))
    readings = {
        (leak.calls[0].name, leak.calls[0].arguments) for leak in leaks if len(leak.calls) == 1 and not leak.text
    }
    return Mended([ToolCall(call.id, *readings.pop())], (Fault.MARKUP_IN_NAME,)) if len(readings) == 1 else None


def _glued_names(call: ToolCall, request: Request) -> Mended | None:
    """A client that joins two calls' deltas joins their names too: `read_noterun_shell`."""
    objects, rest = _objects_in(call.arguments)
    if len(objects) < 2 or rest.strip():
        return None
    ways: dict[int, list[list[str]]] = {0: [[]]}  # by where they end in the name; two are enough to be in doubt
    for _ in objects:
        earlier, ways = ways, {}
        for at, splits in earlier.items():
            for name in request.callable:
                if call.name.startswith(name, at):
                    ways.setdefault(at + len(name), []).extend([*split, name] for split in splits[:2])
    found = ways.get(len(call.name), [])
    return _each_fitted(call, found[0], objects, Fault.GLUED_CALLS, request) if len(found) == 1 else None
