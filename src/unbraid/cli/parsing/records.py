"""One line of a log: an output, and what the parser should know about it."""

import json
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from unbraid.cli.options import checked_tools
from unbraid.cli.parsing.reading import UNDECODABLE
from unbraid.declaration import Format
from unbraid.formats.registry import get_format
from unbraid.serving.endings import Ending

# The names that servers and evaluation tools give to each field, ours first.
_OUTPUT = ("output", "raw_output", "model_output", "generated_text", "completion", "response", "text", "content")
_FINISH_REASON = ("finish_reason", "done_reason", "stop_type", "stop_reason")
_MATCHED = ("matched_stop", "stopping_word", "stop_sequence")
_ID = ("id", "custom_id", "request_id")

_TAIL_CHARACTERS = 256


class Defaults(Struct, frozen=True):
    """What the command line says. A record's own fields win."""

    format: Format | None
    tools: list[Any] | None
    prompt: str
    finish_reason: str


class Record(Struct, frozen=True):
    id: str | int | None
    deltas: list[str]
    format: Format
    tools: list[Any] | None
    prompt: str
    ending: Ending


def read_record(line: str, defaults: Defaults) -> Record:
    """A `ValueError` says what is wrong with the line."""
    fields = _fields(line)
    prompt, tools = _string(fields, ["prompt"]), fields.get("tools")
    deltas = _deltas(fields)
    return Record(
        id=next((fields[name] for name in _ID if type(fields.get(name)) in (str, int)), None),
        deltas=deltas,
        format=_format(_string(fields, ["format"]), defaults.format),
        tools=defaults.tools if tools is None else checked_tools(tools),
        prompt=defaults.prompt if prompt is None else prompt,
        ending=_ending(fields, "".join(deltas), defaults.finish_reason),
    )


def _fields(line: str) -> dict[str, Any]:
    if UNDECODABLE in line:
        raise ValueError("it has bytes that are not UTF-8")
    try:
        value = json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(f"not JSON ({error.msg}: column {error.colno}); a log has one whole record a line") from None
    except RecursionError:
        raise ValueError("its JSON is nested too deeply") from None
    match value:
        case str():
            return {"output": value}
        case {"choices": [dict(choice)]}:  # A response from `/v1/completions`.
            return {**value, **choice}
        case {"choices": [_, _, *_]}:
            raise ValueError("it has several `choices`; give each a line of its own")
        case dict():
            return value
    raise ValueError("a record must be a JSON object or string; `jq -c '.[]'` turns a list into lines")


def _string(fields: dict[str, Any], names: Iterable[str]) -> str | None:
    for name in names:
        if (value := fields.get(name)) is not None:
            if not isinstance(value, str):
                raise ValueError(f"`{name}` must be a string")
            return value
    return None


def _deltas(fields: dict[str, Any]) -> list[str]:
    """The output, in the pieces in which it was recorded if the record has them."""
    output, deltas = _string(fields, _OUTPUT), fields.get("deltas")
    recorded = isinstance(deltas, list) and all(isinstance(delta, str) for delta in deltas)
    if recorded and output in (None, "".join(fields["deltas"])):
        return list(fields["deltas"])
    if output is None:
        raise ValueError("it has no `output` field with the model's text")
    return [output]


def _format(name: str | None, default: Format | None) -> Format:
    if default is not None and name in (None, "", default.name):
        return default
    if not name:
        raise ValueError("it has no `format`, and neither --format nor --model was given")
    return get_format(name)  # Never a path: a log must not choose which files are opened.


def _ending(fields: dict[str, Any], output: str, default_reason: str) -> Ending:
    reason = (_string(fields, _FINISH_REASON) or default_reason).strip().lower()
    # Beside a `finish_reason`, vLLM's `stop_reason` is the stop string that matched.
    names = ("stop_reason", *_MATCHED) if fields.get("finish_reason") else _MATCHED
    matched = next((fields[name] for name in names if isinstance(fields.get(name), str) and fields[name]), None)
    return Ending(reason, matched if reason == "stop" else matched or output[-_TAIL_CHARACTERS:])
