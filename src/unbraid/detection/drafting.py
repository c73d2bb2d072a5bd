"""Derive how calls are written from the differences between renders.

Each function proposes declarations, likeliest first, and none has to be sure: a proposal becomes a draft only after it
has read back every probe. A render of two calls is cut into `before` FIRST `joint` SECOND `after`. What `joint` shares
with `after` closes a call, what it shares with `before` opens one, and the rest of those two is a section.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from unbraid.declaration import (
    Arguments,
    CallSyntax,
    Format,
    Json,
    JsonCall,
    Label,
    Marker,
    NamedCall,
    Nested,
    PythonCall,
    Quoted,
    Section,
    Tagged,
    Tags,
    TypeFlag,
)
from unbraid.detection import probes
from unbraid.detection.markers import split_joint
from unbraid.detection.probes import ANSWER, KEY, NAME, NUMBER, OTHER_KEY, OTHER_NAME, OTHER_VALUE, VALUE
from unbraid.detection.transcripts import ID_PREFIX, Transcriber, Transcript, TurnShape

_ARGUMENTS = probes.ONE_CALL.calls[0][1]
_Span = tuple[int, int]


class _Surroundings(Struct, frozen=True):
    before: str
    joint: str | None
    """`None` if the template writes only one call."""
    after: str


class _Frame(Struct, frozen=True):
    open: Marker
    close: str
    section: Section | None = None
    between: str = ""


def propose(transcriber: Transcriber, turn: TurnShape, basic: Mapping[str, Transcript]) -> Iterator[Format]:
    if turn.has_messages:
        # Their headers vary in ways that history does not show, so a draft would be too narrow.
        return
    text = turn.body(basic.get(probes.TWO_CALLS.about) or basic[probes.ONE_CALL.about])
    typed = basic.get(probes.TYPED_CALL.about)
    announced = basic.get(probes.ANNOUNCED_CALL.about)
    gap = re.search(rf"{ANSWER}(\s+)\S.*{NAME}", announced.output, re.DOTALL) if announced else None
    end_of_text = transcriber.template.special_tokens.get("eos_token", "").strip()
    for syntaxes in (_json_calls(text), _python_calls(text), _named_calls(text, typed, transcriber)):
        try:
            for syntax, frame in syntaxes:
                yield Format(
                    name="draft",
                    models=transcriber.template.origin,
                    draft=True,
                    calls=(syntax,),
                    section=frame.section,
                    before_calls=gap[1] if gap else "",
                    between_calls=frame.between,
                    ids="nine_alphanumerics" if transcriber.template.history.nine_character_ids else "random",
                    reasoning=(turn.reasoning,) if turn.reasoning else (),
                    answer=turn.answer,
                    stop=tuple(dict.fromkeys(filter(None, (*turn.stop, end_of_text)))),
                    turn=(turn.marker,) if turn.marker else (),
                )
        except ValueError:  # The pieces make no valid declaration: a marker is blank, or far too long.
            continue


def _surroundings(text: str, spans: list[_Span]) -> _Surroundings:
    joint = text[spans[0][1] : spans[1][0]] if len(spans) > 1 else None
    return _Surroundings(text[: spans[0][0]], joint, text[spans[-1][1] :])


def _frame(around: _Surroundings) -> _Frame | None:
    """The markers of each call, and of the section around them all."""
    if around.joint is None:
        return _Frame(around.before, around.after)
    if (parts := split_joint(around.joint, around.after, around.before)) is None:
        return None
    close, between, open = parts
    section_open, section_close = around.before.removesuffix(open), around.after.removeprefix(close)
    if section_open.strip() and section_close.strip():
        return _Frame(open, close, Section(section_open, section_close), between)
    if section_open.strip():
        return _Frame((around.before, open), close, None, between)
    return _Frame(open, close, None, between)


def _lists(around: _Surroundings) -> Iterator[tuple[_Frame, str | None, Tags | None]]:
    """Frames for calls that can share an opener, each with its separator and its brackets."""
    frames: list[tuple[_Frame | None, str | None]] = [(_frame(around), None)]
    if around.joint is not None and around.joint.strip() in ("", ",", ";"):
        frames.insert(0, (_Frame(around.before, around.after), around.joint))
    for frame, separator in frames:
        if frame is None:
            continue
        opener = re.search(r"\[\s*\Z", frame.open) if isinstance(frame.open, str) else None
        closer = re.match(r"\s*\]", frame.close)
        if opener and closer:
            frame = replace(frame, open=frame.open[: opener.start()], close=frame.close[closer.end() :])
        yield frame, separator, Tags(opener[0], closer[0]) if opener and closer else None


def _objects(text: str) -> Iterator[tuple[dict[str, Any], _Span]]:
    for brace in re.finditer(r'\{(?=\s*")', text):
        try:
            value, end = json.JSONDecoder().raw_decode(text, brace.start())
        except (ValueError, RecursionError):
            continue
        yield value, (brace.start(), end)


def _json_calls(text: str) -> Iterator[tuple[CallSyntax, _Frame]]:
    found = [
        (members, span)
        for members, span in _objects(text)
        if _ARGUMENTS in members.values() and any(name in (*members, *members.values()) for name in (NAME, OTHER_NAME))
    ]
    if not found:
        return
    members, (start, end) = found[0]
    name_key = next((key for key, value in members.items() if value == NAME), None)
    arguments_key = next(key for key, value in members.items() if value == _ARGUMENTS)
    id_key = next((key for key in members if key == "id" or key.endswith("_id")), None)
    for frame, separator, brackets in _lists(_surroundings(text, [span for _, span in found])):
        syntax = JsonCall(frame.open, frame.close, separator, brackets, name_key=None)
        if name_key is not None:
            syntax = replace(syntax, name_key=name_key, arguments_key=arguments_key, id_key=id_key)
        yield replace(syntax, compact=" " not in text[start:end]), frame


def _python_calls(text: str) -> Iterator[tuple[CallSyntax, _Frame]]:
    pattern = rf"""(?:{NAME}|{OTHER_NAME})\(\s*{KEY}\s*=\s*(['"]).*?{OTHER_VALUE}\1[\s,]*\)"""
    calls = list(re.finditer(pattern, text, re.DOTALL))
    if not calls:
        return
    for frame, separator, brackets in _lists(_surroundings(text, [call.span() for call in calls])):
        syntax = PythonCall(
            frame.open, frame.close, separator or ", ", brackets, "python" if calls[0][1] == "'" else "json"
        )
        yield syntax, frame
        yield replace(syntax, loose_quotes=True), frame


def _named_calls(text: str, typed: Transcript | None, transcriber: Transcriber) -> Iterator[tuple[CallSyntax, _Frame]]:
    """A name in the markup, and then arguments in any syntax."""
    pattern = rf"(?:{NAME}|{OTHER_NAME})(?P<head>.*?){KEY}(?P<value_open>.*?){VALUE}(?P<joint>.*?){OTHER_VALUE}"
    calls = list(re.finditer(pattern, text, re.DOTALL))
    if not calls or (frame := _frame(_surroundings(text, [call.span() for call in calls]))) is None:
        return
    label, head = _label([call["head"] for call in calls], transcriber)
    prefix = ID_PREFIX if transcriber.ids_name_the_tool else ""
    opener = frame.open.removesuffix(prefix) if isinstance(frame.open, str) else frame.open
    for name_end, arguments, close in _argument_syntaxes(
        head, calls[0]["value_open"], calls[0]["joint"], frame.close, typed.output if typed else ""
    ):
        yield NamedCall(opener, name_end, arguments, close, prefix, label), frame


def _label(heads: list[str], transcriber: Transcriber) -> tuple[Label | None, str]:
    """An id or a number that follows the name, and the rest of the text before the first key."""
    before, call_id, after = heads[0].partition(transcriber.call_id(NAME, 0))
    if call_id:
        return Label(before, "id"), after
    for digit in re.finditer("[01]", heads[0]):
        before, after = heads[0][: digit.start()], heads[0][digit.end() :]
        if heads[1:] == [f"{before}{int(digit[0]) + 1}{after}"]:
            return Label(before, "counter" if digit[0] == "0" else "position"), after
    return None, heads[0]


def _argument_syntaxes(
    head: str, value_open: str, joint: str, tail: str, typed: str
) -> Iterator[tuple[str, Arguments, str]]:
    """Explain `head` KEY `value_open` VALUE `joint` OTHER_VALUE `tail` as a name's end, arguments and a closer."""
    brace = re.fullmatch(r'(.*)\{\s*("?)', head, re.DOTALL)
    if brace and brace[2] and (closer := re.match(r'"\s*\}', tail)):
        yield brace[1], Json(), tail[closer.end() :]
    elif brace and value_open.startswith(":") and tail.startswith((quote := value_open[1:].strip()) + "}"):
        yield brace[1], Quoted(quote), tail[len(quote) + 1 :]
    elif element := re.match(rf"(.*?)</{KEY}>", joint):
        prefix = element[1]
        yield head.removesuffix(prefix + "<"), Nested(prefix), tail.removeprefix(f"{prefix}</{OTHER_KEY}>")
    elif parts := split_joint(joint.partition(OTHER_KEY)[0], tail, head):
        value_close, separator, key_open = parts
        flag = _type_flag(value_open, typed)
        tagged = Tagged(key_open, flag.close if flag else value_open, value_close, separator, flag)
        for arguments in (tagged, replace(tagged, xml_escapes=True)):
            yield head.removesuffix(key_open), arguments, tail.removeprefix(value_close)


def _type_flag(before_string: str, typed: str) -> TypeFlag | None:
    """The one word before a value that changes with the value's type."""
    others = re.search(rf"{KEY}(.*?){NUMBER}.*?{OTHER_KEY}(.*?)\[", typed, re.DOTALL)
    if others is None:
        return None
    string, number, array = (re.split(r"(\w+)", text) for text in (before_string, others[1], others[2]))
    changed = [place for place, words in enumerate(zip(string, number, strict=False)) if words[0] != words[1]]
    if len(changed) != 1 or len(string) != len(number):
        return None
    place = changed[0]
    other = number[place] if number[: place + 1] == array[: place + 1] else None
    return TypeFlag("".join(string[:place]), "".join(string[place + 1 :]), string[place], other)
