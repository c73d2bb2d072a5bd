"""One line of a log: its outputs, as text, token ids or chat completions, and all that is needed to parse each.

`read_records` raises `ValueError` for a fault of that line, and `ModelError` where no line could be read.
"""

import functools
import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Struct

from unbraid.cli.options import checked_tools
from unbraid.cli.parsing.chats import Chat, take_chats
from unbraid.declaration import Format
from unbraid.events import Event
from unbraid.extras import require
from unbraid.formats.registry import get_format
from unbraid.mending import guess
from unbraid.parser import Parser
from unbraid.reading import Reading, read
from unbraid.serving.endings import Ending

if TYPE_CHECKING:
    from unbraid.templates.template import ChatTemplate
    from unbraid.tokens.codec import Codec

# The names that servers, evaluation tools and trainers give to each field, ours first.
_OUTPUT = ("output", "raw_output", "model_output", "generated_text", "completion", "response", "text", "content")
_OUTPUT_IDS = ("output_ids", "token_ids", "completion_ids", "response_ids", "output_token_ids", "completion_token_ids")
_PROMPT_IDS = ("prompt_ids", "prompt_token_ids")
_FINISH_REASON = ("finish_reason", "done_reason", "stop_type", "stop_reason")
_MATCHED = ("matched_stop", "stopping_word", "stop_sequence")
_ID = ("id", "custom_id", "request_id")

_TAIL_CHARACTERS = 256


class Parsed(NamedTuple):
    events: list[Event]
    ending: Ending
    is_cut: bool
    in_reasoning: bool


class TextOutput(NamedTuple):
    deltas: list[str]
    format: Format
    tools: list[Any] | None
    prompt: str
    ending: Ending
    guessed: tuple[str, ...] | None = None
    """If the format was guessed: its name and those of its rivals, or none if the text has no markup."""

    def parse(self, hold: int | None) -> Parsed:
        parser = Parser(self.format, tools=self.tools, prompt=self.prompt, hold=hold)
        reason = self.ending.for_parser(self.format)
        events = [event for delta in self.deltas for event in parser.feed(delta)] + parser.finish(reason)
        return Parsed(events, self.ending, reason != "stop", parser.in_reasoning)

    def read(self) -> Reading:
        reason = self.ending.for_parser(self.format)
        return read("".join(self.deltas), self.format, tools=self.tools, prompt=self.prompt, finish_reason=reason)


class TokenOutput(NamedTuple):
    ids: list[int]
    codec: "Codec"
    tools: list[Any] | None
    prompt: str | list[int]
    ending: Ending | None
    """`None` where only the last id tells."""

    def parse(self, hold: int | None) -> Parsed:
        ending = self.ending or Ending("length" if self.read().cut else "stop")
        parser = self.codec.parser(tools=self.tools, prompt=self.prompt, hold=hold)
        reason = ending.for_parser(self.codec.format)
        events = parser.feed(self.ids) + parser.finish(reason)
        return Parsed(events, ending, reason != "stop", parser.in_reasoning)

    def read(self) -> Reading:
        reason = None if self.ending is None else self.ending.for_parser(self.codec.format)
        return self.codec.read(self.ids, tools=self.tools, prompt=self.prompt, finish_reason=reason)


class ChatOutput(NamedTuple):
    chat: Chat

    def parse(self, hold: int | None) -> Parsed:
        reply = self.chat.reply
        ending = Ending("error" if reply.error and reply.refused_text is None else reply.ending)
        is_cut = reply.is_cut and reply.error is None
        in_reasoning = bool(reply.reasoning) and not (reply.content or reply.calls)
        return Parsed(self.chat.events(), ending, is_cut, in_reasoning)

    def read(self) -> None:
        """There are no spans: the server has kept the raw text to itself."""


Output = TextOutput | TokenOutput | ChatOutput


def guessed_output(deltas: list[str], tools: list[Any] | None, prompt: str, ending: Ending) -> TextOutput:
    """For a text whose format nobody has named. Any format reads one with no markup, and Hermes's is the commonest."""
    plain = get_format("hermes")
    found = guess("".join(deltas), tools=tools, finish_reason=ending.for_parser(plain))
    if found is None:
        return TextOutput(deltas, plain, tools, prompt, ending, ())
    return TextOutput(deltas, found.format, tools, prompt or found.prompt, ending, (found.format.name, *found.rivals))


class ModelError(Exception):
    """No record can be read with this model, so it is not the fault of one line."""


class Model:
    """What `--model` knows: the template for messages, and the tokenizer for ids. Each is loaded when first needed."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._codecs: dict[str, Codec] = {}

    def prompt(self, messages: list[Any], tools: list[Any] | None, variables: Any) -> str:
        if not isinstance(variables, dict):
            raise ValueError("`chat_template_kwargs` must be an object")
        given = {"messages": self._template.history.adapt(messages), "tools": tools or None}
        return self._template.render_within(10, {"add_generation_prompt": True, **variables, **given})

    def decode(self, ids: list[int]) -> str:
        try:
            return str(self._tokenizer.decode(ids, skip_special_tokens=False))
        except OverflowError:
            raise ValueError("`prompt` has a number that is no token id") from None

    def codec(self, format: Format) -> "Codec":
        from unbraid.tokens.codec import Codec

        if format.name not in self._codecs:
            self._codecs[format.name] = Codec(self._tokenizer, format)
        return self._codecs[format.name]

    @functools.cached_property
    def _template(self) -> "ChatTemplate":
        require("detect", "jinja2")
        from unbraid.templates.sources import load_template

        try:
            return load_template(self._name)
        except ValueError as error:
            raise ModelError(str(error)) from None

    @functools.cached_property
    def _tokenizer(self) -> Any:
        require("tokens", "transformers")
        from transformers import AutoTokenizer

        try:
            return AutoTokenizer.from_pretrained(self._name, trust_remote_code=False)
        except Exception as error:  # The library raises many kinds for a folder that lacks a file.
            raise ModelError(
                f"token ids need a tokenizer, and that of {self._name} cannot be loaded: {error}"
            ) from None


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
    if chats := take_chats(fields, defaults.tools, defaults.format):
        id = _take_id(fields)
        numbered = enumerate(chats) if len(chats) > 1 else [(None, chats[0])]
        return [Record(id, choice, ChatOutput(chat), fields, lacks_template=False) for choice, chat in numbered]
    choices = fields.get("choices")
    if not (isinstance(choices, list) and choices and all(isinstance(choice, dict) for choice in choices)):
        return [_record(fields, None, defaults)]
    del fields["choices"]  # A response from `/v1/completions`.
    is_alone = len(choices) == 1
    return [_record(fields | choice, None if is_alone else index, defaults) for index, choice in enumerate(choices)]


def _fields(line: str) -> dict[str, Any]:
    try:
        value = json.loads(line.encode())
    except UnicodeEncodeError:  # `Source.lines` leaves surrogates for them.
        raise ValueError("it has bytes that are not UTF-8") from None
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
        output = (
            TextOutput(deltas, format, tools, text, ending) if format else guessed_output(deltas, tools, text, ending)
        )
    else:
        model = _model_for_ids(defaults)
        assert format is not None  # `--model` gives one.
        codec = model.codec(format)
        output = TokenOutput(ids, codec, tools, prompt, _take_ending(fields, "", defaults.finish_reason))
    return Record(_take_id(fields), choice, output, fields, lacks_template)


def _take_id(fields: dict[str, Any]) -> str | int | None:
    return next((fields.pop(name) for name in _ID if type(fields.get(name)) in (str, int)), None)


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


def _format(name: str | None, default: Format | None) -> Format | None:
    if not name or (default is not None and name == default.name):
        return default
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
