"""A choice's deltas and calls as vLLM's models."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel
from vllm.entrypoints.generate.base.protocol import DeltaFunctionCall, DeltaMessage, DeltaToolCall, FunctionCall

from unbraid.plugins.deltas import Fields

_set_values, _set_given, _set_extras, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
)


def delta_message(deltas: list[Fields], *, with_reasoning: bool = True) -> DeltaMessage | None:
    """One step's deltas as the one message that vLLM takes."""
    fields: Fields = {}
    calls = []
    for delta in deltas:
        if "tool_calls" in delta:
            (call,) = delta["tool_calls"]
            call["function"] = _new_function(call["function"])
            calls.append(_new_call(call))
        elif "content" in delta:
            fields["content"] = fields.get("content", "") + delta["content"]
        elif with_reasoning:
            fields["reasoning"] = fields.get("reasoning", "") + delta["reasoning"]
    if calls:
        fields["tool_calls"] = calls
    elif not fields:
        return None
    message = _new_message(fields)
    message.__dict__["tool_calls"] = calls  # A list of its own even if empty, since vLLM may extend it.
    return message


def function_calls(message: Fields) -> list[FunctionCall]:
    return [FunctionCall(id=call["id"], **call["function"]) for call in message.get("tool_calls", ())]


def _unvalidated(model: Any) -> Callable[[Fields], Any]:
    """A constructor that restores a model's state as unpickling does.

    vLLM validates these models in Python, which costs ten times as much as parsing the token, and so does pydantic's
    `model_construct`. The fields are ours and need no check.
    """
    defaults = {name: field.default for name, field in model.model_fields.items()}
    keeps_extras = model.model_config.get("extra") == "allow"

    def construct(fields: Fields) -> Any:
        instance = object.__new__(model)
        _set_values(instance, defaults | fields)
        _set_given(instance, set(fields))
        _set_extras(instance, {} if keeps_extras else None)
        _set_private(instance, None)
        return instance

    return construct


_new_message, _new_call, _new_function = map(_unvalidated, (DeltaMessage, DeltaToolCall, DeltaFunctionCall))
