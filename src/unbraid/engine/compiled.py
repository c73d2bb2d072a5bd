"""A format, made ready for reading. It is built once for each format and process, and shared by all its parsers."""

import re
from collections.abc import Iterable
from typing import Final

from unbraid.declaration import BodyCall, Format, Nested, PythonCall
from unbraid.declaration.markers import GAP_PATTERN, WHITESPACE, any_of, may_be_absent, stripped_spellings, written
from unbraid.declaration.properties import is_bare, markup_of, writes_json_without_opener
from unbraid.engine.headers import STOP, Headers
from unbraid.engine.markers import Entry, Mark, MarkerSet, Unless
from unbraid.engine.syntax.delimiters import BOUNDARY, CLOSE
from unbraid.engine.syntax.style import CallStyle, json_call

SECTION: Final = Mark("a section's opener")
SECTION_END: Final = Mark("a section's closer")
REASONING_END: Final = Mark("a reasoning closer")
ANSWER: Final = Mark("an answer's opener")
ANSWER_END: Final = Mark("an answer's closer")
MISSING_OPENER: Final = Mark("what may be a JSON call without its opener")
TICK: Final = Mark("a backtick or a tilde, where a fence may hold calls")
QUOTE: Final = Mark("a quote in a JSON answer")
ESCAPE: Final = Mark("a backslash in a JSON answer")

BETWEEN_JSON_STRINGS: Final = WHITESPACE + r",:0-9.+\-eEtrufalsn"
LONGEST_TAIL: Final = 16_384
"""Of a prompt, so many characters are read."""

_MOST_MARKER_SETS: Final = 256


class CallOpener(Mark):
    """Where styles share an opener, JSON is told from the other by how it begins."""

    def __init__(self, style: CallStyle, *, is_marker: bool, is_markerless: bool, is_damaged: bool = False) -> None:
        super().__init__("a call's opener")
        self.style = style
        self.json_too: CallStyle | None = None
        self.is_marker = is_marker
        """False for the bracket that begins a call with no opener of its own."""
        self.is_markerless = is_markerless
        """Nothing else announces such a call either."""
        self.is_damaged = is_damaged

    def share_with(self, style: CallStyle) -> None:
        if self.json_too is not None or style.is_json == self.style.is_json:
            return
        if style.is_json:
            self.json_too = style
        else:
            self.json_too = self.style
            self.style = style


class ReasoningOpener(Mark):
    """There is one for each pair of reasoning markers, and it stands for that pair while it is open."""

    def __init__(self, openers: tuple[str, ...], closers: tuple[str, ...]) -> None:
        super().__init__("a reasoning opener")
        self.openers = openers
        self.closers = closers


TextState = tuple[ReasoningOpener | None, bool, bool, bool, bool, str | None]
"""All that decides which markers can end a stretch of text: the arguments of `_compile_text`."""


def begins_block(mark: Mark) -> bool:
    return mark is SECTION or isinstance(mark, CallOpener)


class CompiledFormat:
    def __init__(self, format: Format) -> None:
        self.format = format
        self.styles = [CallStyle(format, syntax) for syntax in format.calls]
        self.headers = Headers(format, format.messages) if format.messages else None
        self._stop = STOP, stripped_spellings(format.stop)
        self.stop_tokens = MarkerSet(self._stop)
        self.final_stop_token = re.compile(rf"(?:{any_of(stripped_spellings(format.stop))})[{WHITESPACE}]*\Z")
        self.json_string_end = MarkerSet((QUOTE, '"'), (ESCAPE, "\\"), (BOUNDARY, "\n"), self._stop)
        self._prompt_patterns: _PromptPatterns | None = None
        self._json_style: CallStyle | None = None
        self._in_text: dict[TextState, MarkerSet] = {}
        self._compile_blocks()
        self._compile_answer()
        self._compile_reasoning()

    @staticmethod
    def of(format: Format) -> "CompiledFormat":
        cache = format.__dict__
        compiled: CompiledFormat = cache.get("_compiled") or cache.setdefault("_compiled", CompiledFormat(format))
        return compiled

    def _compile_blocks(self) -> None:
        format = self.format
        section = format.section
        messages = format.messages
        openers = self._call_openers()
        calls: list[Entry] = [(opener, [spelling]) for spelling, opener in openers.items()]
        marked: list[Entry] = [(opener, [spelling]) for spelling, opener in openers.items() if opener.is_marker]
        sections: list[Entry] = [(SECTION, stripped_spellings(section.open))] if section else []
        # `]<]minimax[>[invoke name=`: the prefix is a token of its own, and the model takes it for the bracket.
        damaged: list[Entry] = [
            (
                CallOpener(each.style, is_marker=True, is_markerless=False, is_damaged=True),
                ["".join(tag.rsplit("<", 1))],
            )
            for tag, each in openers.items()
            if isinstance(each.style.arguments, Nested) and tag.rfind("<") > 0
        ]
        call_closers = stripped_spellings(*(call.close for call in format.calls if not isinstance(call, BodyCall)))
        section_end = SECTION_END, stripped_spellings(section.close if section else ())
        turn_over = BOUNDARY, stripped_spellings(format.stop, *((messages.end, messages.start) if messages else ()))

        self._closers: list[Entry] = [(CLOSE, call_closers), section_end]
        self._block_openers = calls
        if section is not None:
            self._block_openers = sections + marked if section.optional else sections
        self._brackets = [spelling for spelling, opener in openers.items() if opener.is_markerless]
        self.has_markerless_calls = bool(self._brackets)
        self.has_markerless_python = any(
            isinstance(call, PythonCall) and is_bare(format, call) for call in format.calls
        )
        self.opener_may_be_missing = writes_json_without_opener(format)
        self.section_holds_one_call = section is not None and section.each

        self.call_opener = re.compile(any_of(self.styles[0].delimiters.call_openers))
        self.block = MarkerSet(*self._block_openers)
        self.closers = MarkerSet(*self._closers)
        self.block_or_closer = MarkerSet(*self._block_openers, *self._closers)
        self.in_section = MarkerSet(*calls, *damaged, section_end, *sections, turn_over)
        self.stray_end = MarkerSet(*marked, *self._closers, *sections, turn_over)
        any_opener = calls if self.has_markerless_calls else marked
        self.broken_end = MarkerSet(*any_opener, *self._closers, *sections, turn_over)

    def _call_openers(self) -> dict[str, CallOpener]:
        openers: dict[str, CallOpener] = {}
        for syntax, style in zip(self.format.calls, self.styles, strict=True):
            if isinstance(syntax, BodyCall):
                continue
            markers = stripped_spellings(syntax.open)
            brackets = []
            if may_be_absent(syntax.open):
                brackets = ["{", "["] if style.is_json else ["["]
            for spelling in (*markers, *brackets):
                is_markerless = spelling in brackets and is_bare(self.format, syntax)
                opener = CallOpener(style, is_marker=spelling in markers, is_markerless=is_markerless)
                openers.setdefault(spelling, opener).share_with(style)
        return openers

    def _compile_answer(self) -> None:
        answer = self.format.answer
        self._answer_openers = stripped_spellings(answer.open if answer else ())
        self.answer_closers = stripped_spellings(answer.close if answer else ())
        self.answer_end = MarkerSet((ANSWER_END, self.answer_closers))
        message_ends = stripped_spellings(self.format.messages.end if self.format.messages else ())
        self.output_end = MarkerSet(self._stop, (ANSWER_END, self.answer_closers + message_ends))
        self.after_answer = MarkerSet(*self._block_openers, self._stop)
        self.answer_is_padded = answer is not None and written(answer.close).startswith("\n")

    def _compile_reasoning(self) -> None:
        pairs = self.format.reasoning
        self._pairs = [ReasoningOpener(stripped_spellings(tags.open), stripped_spellings(tags.close)) for tags in pairs]
        closers = stripped_spellings(*(tags.close for tags in pairs))
        # In Kimi K3, the answer's markers end open reasoning too.
        of_answer = self._answer_openers + self.answer_closers
        self.reasoning_end = MarkerSet((REASONING_END, closers))
        self.own_reasoning_end = MarkerSet((REASONING_END, [closer for closer in closers if closer not in of_answer]))
        self.left_open_by: dict[str, ReasoningOpener | None] = {}
        """By the spelling of a reasoning marker, the pair that is open after it."""
        for pair in self._pairs:
            self.left_open_by.update(dict.fromkeys(pair.openers, pair))
            self.left_open_by.update(dict.fromkeys(pair.closers))
        for marker in self._answer_openers:
            self.left_open_by.pop(marker, None)

    def json_style(self) -> CallStyle:
        """A call in JSON, as a slip: in a section that should hold other calls, or with no opener at all."""
        if self._json_style is None:
            section = self.format.section
            self._json_style = CallStyle(self.format, json_call(section.close if section else ""))
        return self._json_style

    def in_text(self, state: TextState) -> MarkerSet:
        markers = self._in_text.get(state)
        if markers is None:
            if len(self._in_text) >= _MOST_MARKER_SETS:
                self._in_text.clear()
            markers = self._in_text[state] = self._compile_text(*state)
        return markers

    def _compile_text(
        self,
        open_pair: ReasoningOpener | None,
        allows_calls: bool,
        allows_missing_opener: bool,
        after_call: bool,
        fence_may_hold_calls: bool,
        names: str | None,
    ) -> MarkerSet:
        """`names` is a pattern for what may begin a Python call's name. `None`: every bracket is tried as a call."""
        entries = [*self._block_openers] if allows_calls else []
        # Of an opener and a closer that are spelled alike, the one that changes the state comes first.
        if open_pair is not None:
            entries += (REASONING_END, open_pair.closers), (open_pair, open_pair.openers)
        else:
            entries += (ANSWER, self._answer_openers), (ANSWER_END, self.answer_closers)
            entries.append((MISSING_OPENER, ('{ "name"', '{ "arguments"') if allows_missing_opener else ()))
            for pair in self._pairs:
                entries += (pair, pair.openers), (REASONING_END, pair.closers)
        if after_call:
            entries += self._closers
        entries += self._stop, (TICK, "`~" if fence_may_hold_calls else "")
        unless: list[Unless] = []
        if names is not None and allows_calls:
            unless += _brackets_in_text(self._brackets, names)
        if names is not None and fence_may_hold_calls:
            unless += _ticks_in_text(self.block.first_chars | {"{", "["})
        return MarkerSet(*entries, unless=unless)

    def current_turn(self, prompt: str) -> str:
        """What the prompt has already written of the model's turn: open reasoning, or a prefilled answer or call."""
        if self._prompt_patterns is None:
            self._prompt_patterns = _PromptPatterns(self.format)
        return self._prompt_patterns.current_turn(prompt)


def _brackets_in_text(brackets: Iterable[str], names: str) -> list[Unless]:
    """`[link]` or `{x}`: what follows the bracket is neither a call nor JSON that holds a string or a container."""
    no_json = rf'[{BETWEEN_JSON_STRINGS}]{{0,32}}[^{BETWEEN_JSON_STRINGS}"\[{{]'
    no_name = rf"(?!\s*(?:{names}))" if names else ""
    opens_nothing = {"{": r"|\{"}
    return [Unless(bracket, no_name + no_json + opens_nothing.get(bracket, ""), waits=True) for bracket in brackets]


def _ticks_in_text(first_chars: Iterable[str]) -> list[Unless]:
    """They are too few for a fence, or what it holds does not begin with one of the characters, as calls would."""
    other = f"[^{WHITESPACE}{re.escape(''.join(sorted(first_chars)))}]"
    no_calls = rf"[`~]?[^`~]|[`~]{{2,31}}(?![`~])\w{{0,32}}(?!\w){GAP_PATTERN}{other}"
    return [Unless(tick, no_calls, waits=False) for tick in "`~"]


# One format serves many chat templates, so any special token that is not its own markup ends an earlier turn.
_SPECIAL_TOKEN: Final = r"<[|｜][^<>\s]{1,64}[|｜]>"
_PLAIN_TURNS: Final = r"\[/INST\]|<start_of_turn>|(?<![^\n])(?:#+ )?(?:Assistant|ASSISTANT|Response):"
_ROLE: Final = r"(?:assistant|model)?"


class _PromptPatterns:
    def __init__(self, format: Format) -> None:
        messages = format.messages
        own_tokens = set(re.findall(_SPECIAL_TOKEN, "\n".join(markup_of(format))))
        foreign_token = f"(?!{any_of(own_tokens)}){_SPECIAL_TOKEN}"
        turns = stripped_spellings(format.turn, format.stop, *((messages.start, messages.end) if messages else ()))
        boundary = f"(?:{any_of(turns)}|(?:{foreign_token}|{_PLAIN_TURNS}){_ROLE})[{WHITESPACE}]*"
        reasoning = stripped_spellings(*(marker for pair in format.reasoning for marker in (pair.open, pair.close)))
        self._boundary = re.compile(boundary)
        self._last_boundary = re.compile(f"(?s:.*){boundary}")
        self._final_reasoning_marker = re.compile(rf"(?s:.*)({any_of(reasoning)})[{WHITESPACE}]*\Z")

    def current_turn(self, prompt: str) -> str:
        start = max(len(prompt) - LONGEST_TAIL, 0)
        last_tag = prompt.rfind("<", start)
        if last_tag >= 0 and self._boundary.fullmatch(prompt, last_tag):
            return ""
        boundary = self._last_boundary.match(prompt, start)
        if boundary:
            return prompt[boundary.end() :]
        # With no boundary in sight the text may be anyone's, but a final reasoning marker speaks for itself.
        marker = self._final_reasoning_marker.match(prompt, start)
        return prompt[marker.start(1) if marker else start :]
