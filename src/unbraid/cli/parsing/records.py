"""One line of a log: its outputs, and what the parser should know about each."""

import json
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from unbraid.cli.options import checked_tools
from unbraid.cli.parsing.model import Model
from unbraid.cli.parsing.outputs import Output, TextOutput, TokenOutput
from unbraid.cli.parsing.reading import UNDECODABLE
from unbraid.declaration import Format
from unbraid.formats.registry import get_format
from unbraid.serving.endings import Ending

# The names that servers, evaluation tools and trainers give to each field, ours first.
_OUTPUT = ("output", "raw_output", "model_output", "generated_text", "completion", "response", "text", "content")
_OUTPUT_IDS = ("output_ids", "token_ids", "completion_ids", "response_ids", "output_token_ids", "completion_token_ids")
_PROMPT_IDS = ("prompt_ids", "prompt_token_ids")
_FINISH_REASON = ("finish_reason", "done_reason", "stop_type", "stop_reason")
_MATCHED = ("matched_stop", "stopping_word", "stop_sequence")
_ID = ("id", "custom_id", "request_id")

_TAIL_CHARACTERS = 256


class Defaults(Struct, frozen=True):
    """What the command line says. A record's own fields win."""

    format: Format | None
    model: Model | None
    tools: list[Any] | None
    prompt: str
    finish_reason: str | None
    prefers_ids: bool


class Record(Struct, frozen=True):
    id: str | int | None
    choice: int | None
    """Its position among several choices of one line."""
    output: Output
    others: dict[str, Any]
    """The fields that are not the parser's."""
    lacks_template: bool
    """Its prompt is messages, and nothing says how they were rendered."""


def read_records(line: str, defaults: Defaults) -> list[Record]:
    """A `ValueError` says what is wrong with the line."""
    fields = _fields(line)
    choices = fields.get("choices")
    if not (isinstance(choices, list) and choices and all(isinstance(choice, dict) for choice in choices)):
        return [_record(fields, None, defaults)]
    del fields["choices"]  # A response from `/v1/completions`.
    is_alone = len(choices) == 1
    return [_record(fields | choice, None if is_alone else index, defaults) for index, choice in enumerate(choices)]


def _fields(line: str) -> dict[str, Any]:
    if UNDECODABLE in line:
        raise ValueError("it has bytes that are not UTF-8")
    try:
        value = json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(f"not JSON ({error.msg}: column {error.colno}); a log has one whole record a line") from None
    except RecursionError:
        raise ValueError("its JSON is nested too deeply") from None
    if isinstance(value, str):
        return {"output": value}
    if not isinstance(value, dict):
        raise ValueError("a record must be a JSON object or string; `jq -c '.[]'` turns a list into lines")
    return value


def _record(fields: dict[str, Any], choice: int | None, defaults: Defaults) -> Record:
    """What is read is taken out of `fields`."""
    format = _format(_take_string(fields, ["format"]), defaults.format)
    given_tools = fields.pop("tools", None)
    tools = defaults.tools if given_tools is None else checked_tools(given_tools)
    lacks_template = _is_list_of(dict, fields.get("prompt")) and defaults.model is None
    ids = _take_ids(fields, defaults.prefers_ids)
    prompt = _take_prompt(fields, tools, defaults, ids is not None)
    output: Output
    if ids is None:
        deltas = _take_deltas(fields)
        ending = _take_ending(fields, "".join(deltas), defaults.finish_reason) or Ending("stop")
        text = prompt if isinstance(prompt, str) else _model_for_ids(defaults).decode(prompt)
        output = TextOutput(deltas, format, tools, text, ending)
    else:
        codec = _model_for_ids(defaults).codec(format)
        output = TokenOutput(ids, codec, tools, prompt, _take_ending(fields, "", defaults.finish_reason))
    id_name = next((name for name in _ID if type(fields.get(name)) in (str, int)), None)
    return Record(None if id_name is None else fields.pop(id_name), choice, output, fields, lacks_template)


def _model_for_ids(defaults: Defaults) -> Model:
    if defaults.model is None:
        raise ValueError("it has token ids, which need the tokenizer: give --model")
    return defaults.model


def _is_list_of(kind: type, value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(type(item) is kind for item in value)


def _take_string(fields: dict[str, Any], names: Iterable[str]) -> str | None:
    for name in names:
        if (value := fields.pop(name, None)) is not None:
            if not isinstance(value, str):
                raise ValueError(f"`{name}` must be a string")
            return value
    return None


def _take_ids(fields: dict[str, Any], prefers_ids: bool) -> list[int] | None:
    has_text = "deltas" in fields or any(isinstance(fields.get(name), str) for name in _OUTPUT)
    if has_text and not prefers_ids:
        return None
    for name in _OUTPUT_IDS + _OUTPUT:
        if fields.get(name) == [] or _is_list_of(int, fields.get(name)):
            return list(fields.pop(name))
    return None


def _take_prompt(fields: dict[str, Any], tools: list[Any] | None, defaults: Defaults, has_ids: bool) -> str | list[int]:
    for name in (*(_PROMPT_IDS if has_ids else ()), "prompt"):
        if _is_list_of(int, fields.get(name)):
            return list(fields.pop(name))
    prompt = fields.pop("prompt", None)
    if _is_list_of(dict, prompt):
        if defaults.model is None:
            return defaults.prompt
        return defaults.model.prompt(prompt, tools, fields.get("chat_template_kwargs") or {})
    if prompt is not None and not isinstance(prompt, str):
        raise ValueError("`prompt` must be a string, a list of messages or token ids")
    return defaults.prompt if prompt is None else prompt


def _take_deltas(fields: dict[str, Any]) -> list[str]:
    """The output, in the pieces in which it was recorded if the record has them."""
    output = _take_string(fields, _OUTPUT)
    deltas = fields.get("deltas")
    if (deltas == [] or _is_list_of(str, deltas)) and output in (None, "".join(fields["deltas"])):
        return list(fields.pop("deltas"))
    if output is None:
        raise ValueError("it has no `output` field with the model's text")
    return [output]


def _format(name: str | None, default: Format | None) -> Format:
    if default is not None and name in (None, "", default.name):
        return default
    if not name:
        raise ValueError("it has no `format`, and neither --format nor --model was given")
    return get_format(name)  # Never a path: a log must not choose which files are opened.


def _take_ending(fields: dict[str, Any], output: str, default_reason: str | None) -> Ending | None:
    meta = fields.get("meta_info")
    own = fields.get("finish_reason") or (meta.get("finish_reason") if isinstance(meta, dict) else None)
    if isinstance(own, dict):  # as SGLang writes it
        fields.update(finish_reason=own.get("type"), matched_stop=own.get("matched"))
    elif own:
        fields["finish_reason"] = own
    # Beside a `finish_reason`, vLLM's `stop_reason` is the stop string that matched.
    matches = [fields.pop(name, None) for name in (("stop_reason", *_MATCHED) if own else _MATCHED)]
    matched = next((match for match in matches if isinstance(match, str) and match), None)
    reason = (_take_string(fields, _FINISH_REASON) or default_reason or ("stop" if matched else "")).strip().lower()
    if not reason:
        return None
    return Ending(reason, matched if reason == "stop" else matched or output[-_TAIL_CHARACTERS:])
