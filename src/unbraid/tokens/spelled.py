"""The two slips in which a spelled marker is a marker after all. Anywhere else it stays masked, and is text.

- Calls that are spelled, are not quoted, fit their tools and end the output. Some models write their real calls so.
- A spelled closer of a call that a real token opened, if another call or the end of the output follows at once.

Both depend on what follows, so the text waits from the marker's last character on. The parser is already holding the
rest of the marker. It then gets the text either masked or unmasked, reads it as usual, and never has to go back.
A spelled opener is followed by a second parser, the probe, so that a mere mention waits only for a word or two.
"""

import functools
import re
from collections.abc import Iterable
from typing import Any, Final

from msgspec.structs import replace

from unbraid.declaration import BodyCall, Format, Marker, NamedCall, Tagged
from unbraid.declaration.markers import WHITESPACE, any_of, stripped_spellings, without_suffix
from unbraid.declaration.properties import has_bare_calls, markup_of
from unbraid.events import CallEnd, Content, Event, Problem, Reasoning
from unbraid.message import ToolCall, collect
from unbraid.parser import Parser, parse
from unbraid.tokens.masking import STAND_IN, Mask, Spellings, any_text
from unbraid.tools.definitions import as_sequence, index_tools, parameters_of

SPELLED_CALL: Final = Problem("repaired", "the call's markers were spelled in other tokens", "", code="spelled_call")
SPELLED_CLOSER: Final = Problem("repaired", "a call's closer was spelled in other tokens", "", code="spelled_closer")

_SUFFIX: Final = re.compile(r":[\w.-]+(?=｜?>)")  # in `<tool_call:v2>`
# The line before an opener, in `> <tool_call>`, in an indented block, or in `It says "<tool_call>`.
_QUOTING_LINE: Final = re.compile(r""" {0,3}>.*|(?: {4}|\t).*|.*["'`“‘«「]""")
_LONGEST_OPENER: Final = 128
_BRACKETS: Final = re.compile(rf"\A.[{WHITESPACE}]*\[?[{WHITESPACE}]*\{{?")  # after a stand-in
_OPEN_FENCE: Final = re.compile(r"(?:```|~~~).*")


class CallTokens:
    """What each single token does in a format's calls. For one tokenizer and format."""

    def __init__(self, format: Format, spellings: Spellings) -> None:
        self.spellings = spellings
        self.has_bare_calls = has_bare_calls(format)
        self.beginnings: dict[str, str] = {}
        """By the stand-in of a token in an opener: that opener, up to the stand-in. DeepSeek's is `<｜DSML`."""
        self.openers_of: dict[str, list[str]] = {}
        """By the stand-in of a token that is a whole closer: the tokens in its opener."""
        pairs = [(syntax.open, syntax.close) for syntax in format.calls if not isinstance(syntax, BodyCall)]
        section = [(format.section.open, format.section.close)] if format.section else []
        for opener, closer in section + pairs:
            tokens = self._tokens_in(opener)
            for token, before in tokens.items():
                self.beginnings.setdefault(spellings.stand_ins[token], before + token[:-1])
            for token in self._tokens_for(closer):
                self.openers_of.setdefault(spellings.stand_ins[token], []).extend(tokens)

        stops = self._tokens_for(format.stop)
        self.in_headers: list[str] = []
        """The stand-ins of the tokens in a call's header, which open a call only where a header is due."""
        if (layout := format.messages) is not None:
            self.in_headers = [spellings.stand_ins[token] for token in self._tokens_in(layout.call)]
            for token in self._tokens_in(stripped_spellings(layout.end, layout.start)).keys() - stops:
                self.beginnings[spellings.stand_ins[token]] = token[:-1]

        self.section_closers = self._tokens_for(format.section.close if format.section else "")
        self.after_a_call = (
            *(before + spellings.markers[stand_in][-1] for stand_in, before in self.beginnings.items()),
            *self.section_closers,
            *stops,
        )
        in_calls = self._tokens_in(tuple(markup_of(replace(format, reasoning=(), answer=None))))
        self.unmasking = {ord(spellings.stand_ins[token]): token[-1] for token in in_calls if token not in stops}
        """For `str.translate`. Markers of reasoning and of turns stay hidden even in a spelled call."""
        self.text_openers_of: dict[str, str] = {}
        """By the stand-in of a token that closes a value: its opener, if that has no token and is never hidden."""
        for syntax in format.calls:
            if isinstance(syntax, (NamedCall, BodyCall)) and isinstance(syntax.arguments, Tagged):
                opener, closer = syntax.arguments.key_open, syntax.arguments.value_close
                for token in () if self._tokens_in(opener) else self._tokens_for(closer):
                    self.text_openers_of[spellings.stand_ins[token]] = stripped_spellings(opener)[0]

        # Qwen3 Coder's `<function=` is no token, and opens a call even without `<tool_call>`.
        self.sections = self._tokens_for(format.section.open if format.section else "")
        text_openers = stripped_spellings(*(opener for opener, _ in pairs if not self._tokens_in(opener)))
        # The shortest spelling is the one to hide: `<invoke name=`, and not only the quote after it.
        shortest = [opener for opener in text_openers if not opener[:-1].startswith(text_openers)]
        self.in_a_section = any_text([*self.sections, *shortest])

        stand_ins = "".join([*self.beginnings, *self.in_headers, *self.openers_of, *self.text_openers_of])
        self.before_a_stand_in = re.compile(f"(?=[{stand_ins}])" if stand_ins else "(?!)")

    def _tokens_for(self, marker: Marker) -> list[str]:
        return list(filter(re.compile(any_of(stripped_spellings(marker))).fullmatch, self.spellings.stand_ins))

    def _tokens_in(self, marker: Marker) -> dict[str, str]:
        """Each with the text that precedes it in the marker."""
        found: dict[str, str] = {}
        for spelling in map(without_suffix, stripped_spellings(marker)):
            for token in self.spellings.stand_ins:
                for form in (token, _SUFFIX.sub("", token)):
                    if form in spelling:
                        found.setdefault(token, spelling.partition(form)[0])
        return found


call_tokens = functools.lru_cache(maxsize=64)(CallTokens)


class Recovery:
    """For one output: masked text in, and the text that the parser may read now out. `options` are the parser's."""

    def __init__(self, format: Format, spellings: Spellings, **options: Any) -> None:
        self._format = format
        self._tokens = call_tokens(format, spellings)
        self._options = options
        self._tools = options.get("tools")
        self._may_call = self._tools is None or len(self._tools) > 0

        self.read: list[str] = []
        """All that the parser has been given. Text without a stand-in may be added here directly, unless any waits."""
        self.waiting: list[str] = []
        self._probe: Parser | None = None  # `None` while a closer waits.
        self._beginning = ""  # What the probe was given of the text before the first stand-in.
        self._probed: list[Event] = []
        self._last_opener = 0  # Its position in `waiting`.
        self._after_closer = ""
        self._in_example: str | None = None  # The last text given, while a spelled section is open.
        self._open_values = self._counted = 0  # as far as that many pieces of `read` show
        self.slips: list[tuple[Problem, int]] = []
        """Each with the offset at which its text ends."""

    def feed(self, text: str) -> str:
        given = len(self.read)
        for piece in self._tokens.before_a_stand_in.split(text):
            if piece:
                self._take(piece)
        return "".join(self.read[given:])

    def finish(self, text: str, reason: str) -> str:
        given = len(self.read)
        self.feed(text)
        while self.waiting:
            if reason != "stop":
                self._give(self._stop_waiting())
            elif self._probe is None:
                self._end_closer(is_followed=not self._after_closer)
            elif not self._probe_takes(self._probe.finish()):
                self._try_last_opener()
            elif self._is_recovered():
                self._give_unmasked(SPELLED_CALL, self._stop_waiting())
            else:  # A later opener is a part of the same example, although no quotation mark stands just before it.
                self._give(self._stop_waiting())
        return "".join(self.read[given:])

    def _take(self, piece: str) -> None:
        """Only the first character of a piece can be the stand-in of an opener or a closer."""
        tokens, first = self._tokens, piece[0]
        if self._probe is not None:
            if first in tokens.beginnings:
                self._last_opener = len(self.waiting)
            self.waiting.append(piece)
            if not self._probe_takes(self._probe.feed(piece.translate(tokens.unmasking))):
                self._try_last_opener()
        elif self.waiting and first in tokens.spellings.markers:
            self._end_closer(is_followed=False)
            self._take(piece)
        elif self.waiting:
            self.waiting.append(piece)
            self._follow_closer(piece)
        elif self._may_call and (beginning := self._beginning_before(first)):
            self._probe = Parser(self._format, tools=self._tools, hold=None)
            self._beginning, self._probed = beginning, self._probe.feed(beginning)
            self._take(piece)
        elif self._may_call and first in tokens.openers_of and self._is_open(first):
            self.waiting.append(piece)
            self._follow_closer(piece[1:])
        else:
            self._give(piece)

    def _give(self, text: str) -> None:
        for piece in self._tokens.before_a_stand_in.split(text):
            if piece[:1] in self._tokens.text_openers_of and self._closes_an_example(piece[0]):
                piece = self._tokens.spellings.markers[piece[0]][-1] + piece[1:]
            if self._tokens.has_bare_calls and piece[:1] in self._tokens.beginnings:
                piece = _BRACKETS.sub(self._without_brackets, piece)
            marker = self._tokens.spellings.markers.get(piece[:1])
            if marker in self._tokens.sections or marker in self._tokens.section_closers:
                self._in_example = "" if marker in self._tokens.sections else None
            self.read.append(piece if self._in_example is None else self._without_text_openers(self._in_example, piece))

    def _without_brackets(self, found: re.Match[str]) -> str:
        """A spelled `<|python_tag|>` that stays text takes its call with it, which would count without a marker too."""
        hidden = self._tokens.spellings.ascii_stand_ins
        return found[0].replace("[", hidden["["]).replace("{", hidden["{"])

    def _without_text_openers(self, before: str, piece: str) -> str:
        """A section that is spelled and stays text takes its calls with it, up to its closer or to a real section."""
        text = before + piece
        chars = list(text)
        for found in self._tokens.in_a_section.finditer(text):
            if found[0] in self._tokens.sections:
                self._in_example = None
                break
            chars[found.end() - 1] = self._tokens.spellings.ascii_stand_ins.get(found[0][-1], found[0][-1])
        else:
            self._in_example = "".join(chars[-_LONGEST_OPENER:])
        return "".join(chars[len(before) :])

    def _closes_an_example(self, closer: str) -> bool:
        """In a value, `<parameter=a>1</parameter>` nests. If only its closer were hidden, the value would never end."""
        # Each count begins after a spelled closer's last character, so it finds only real closers whole.
        text, self._counted = "".join(self.read[self._counted :]), len(self.read)
        _, real_closer, text = text.rpartition(self._tokens.spellings.markers[closer])
        self._open_values = text.count(self._tokens.text_openers_of[closer]) + (0 if real_closer else self._open_values)
        if self._open_values < 2:
            return False
        self._open_values -= 1
        return True

    def _give_unmasked(self, slip: Problem, text: str) -> None:
        marker = self._tokens.spellings.markers[text[0]]
        self._give(text.translate(self._tokens.unmasking))
        self.slips.append((replace(slip, text=marker[:-1] + text), sum(map(len, self.read))))

    def _stop_waiting(self) -> str:
        text = "".join(self.waiting)
        self.waiting, self._probe, self._last_opener, self._after_closer = [], None, 0, ""
        return text

    # Spelled calls

    def _beginning_before(self, stand_in: str) -> str:
        """The part of an opener that has been read, if this stand-in may be in one: ` to=functions.f<|channel|`."""
        layout = self._format.messages
        if layout is None or stand_in not in self._tokens.in_headers:
            return self._tokens.beginnings.get(stand_in, "")
        header = "".join(self.read[-_LONGEST_OPENER:]).rpartition(layout.start)[2].lstrip(WHITESPACE)
        if len(header) >= _LONGEST_OPENER or STAND_IN.search(header):
            return ""
        return "" if any(marker in header for marker in stripped_spellings(layout.body)) else header

    def _probe_takes(self, events: list[Event]) -> bool:
        """Whether what waits is still calls and nothing else."""
        self._probed += events
        for event in events:
            if isinstance(event, (Content, Reasoning)) and event.text.strip():
                return False
            if isinstance(event, Problem) and event.kind != "repaired":
                return False
        return True

    def _try_last_opener(self) -> None:
        """In `Use <tool_call>{…}: <tool_call>{"name": …`, the probe may fail only after the real call has begun.

        Trying the last opener again, and not each one, keeps the time linear.
        """
        again = self.waiting[self._last_opener :] if self._last_opener else []
        del self.waiting[len(self.waiting) - len(again) :]
        self._give(self._stop_waiting())
        for piece in again:
            self._take(piece)

    def _is_recovered(self) -> bool:
        """The probe has seen only the calls. Whether they are quoted, or in a real call's value, takes all the text."""
        calls = collect(self._probed).tool_calls
        if not calls or not all(map(self._fits, calls)):
            return False
        before, waiting = "".join(self.read), "".join(self.waiting)
        beginning = self._beginning
        line = before.removesuffix(beginning).rpartition("\n")[2]
        if _QUOTING_LINE.fullmatch(line) or line.count('"') % 2 or line.count("“") > line.count("”"):
            return False
        masked = parse(before + waiting, self._format, **self._options)
        unmasked = parse(before + waiting.translate(self._tokens.unmasking), self._format, **self._options)
        if _without_ids(unmasked.tool_calls[-len(calls) :]) != _without_ids(calls):
            return False
        if _OPEN_FENCE.fullmatch(unmasked.content.strip()):  # A real call counts in a fence that is the whole answer.
            return False
        # The calls must stand in place of the end of the answer or of the reasoning, and of nothing before it.
        texts = (masked.content, unmasked.content), (masked.reasoning, unmasked.reasoning)
        return any(text.removeprefix(less).lstrip().startswith(beginning + waiting[0]) for text, less in texts)

    def _fits(self, call: ToolCall) -> bool:
        from unbraid.tools.validation import fits  # jsonschema is slow to import, and few outputs come here.

        if self._tools is None:
            return True
        tool = index_tools(self._tools).get(call.name)
        return tool is not None and fits(parameters_of(tool), call.arguments)

    # Spelled closers

    def _is_open(self, closer: str) -> bool:
        """Whether a real opener has come since the last real closer."""
        read = "".join(self.read)
        opened = max((read.rfind(token) for token in self._tokens.openers_of[closer]), default=-1)
        return opened > read.rfind(self._tokens.spellings.markers[closer])

    def _follow_closer(self, text: str) -> None:
        self._after_closer = after = (self._after_closer + text).lstrip(WHITESPACE)
        if after.startswith(self._tokens.after_a_call):
            self._end_closer(is_followed=True)
        elif not any(marker.startswith(after) for marker in self._tokens.after_a_call):
            self._end_closer(is_followed=False)

    def _end_closer(self, *, is_followed: bool) -> None:
        text = self._stop_waiting()
        if is_followed:
            self._give_unmasked(SPELLED_CLOSER, text[0])
            text = text[1:]
        self._give(text)


def _without_ids(calls: list[ToolCall]) -> list[tuple[str, str]]:
    return [(call.name, call.arguments) for call in calls]


def problem_of(slip: Problem, last_call: int | None) -> Problem:
    """A spelled call is the output's last. Its closer may belong to any."""
    return replace(slip, index=last_call) if slip.code == SPELLED_CALL.code else slip


class MaskedParser:
    """A `Parser` that is fed masked text. Its events have the text that the model wrote."""

    def __init__(self, format: Format, mask: Mask, *, tools: Iterable[Any] | None = None, **options: Any) -> None:
        tools = as_sequence(tools)
        self._parser = Parser(format, tools=tools, **options)
        self._mask = mask
        self._recovery = Recovery(format, mask.spellings, tools=tools, **options)
        self._has_stand_ins = False

    @property
    def in_reasoning(self) -> bool:
        return self._parser.in_reasoning

    def feed(self, delta: str) -> list[Event]:
        if not self._has_stand_ins:
            if delta.isascii() or not STAND_IN.search(delta):
                self._recovery.read.append(delta)
                return self._parser.feed(delta)
            self._has_stand_ins = True
        return [*map(self._mask.restored, self._parser.feed(self._recovery.feed(delta)))]

    def finish(self, reason: str = "stop") -> list[Event]:
        if not self._has_stand_ins:
            return self._parser.finish(reason)
        events = self._parser.feed(self._recovery.finish("", reason)) + self._parser.finish(reason)
        last_call = max((event.index for event in events if isinstance(event, CallEnd)), default=None)
        events += (problem_of(slip, last_call) for slip, _ in self._recovery.slips)
        return [*map(self._mask.restored, events)]
