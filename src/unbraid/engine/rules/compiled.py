"""A format, made ready for reading. Built once per format and process, and shared by all its parsers."""

import re
from typing import Final

from unbraid.declaration import BodyCall, Format, Nested, PythonCall
from unbraid.declaration.markers import WHITESPACE, any_of, may_be_absent, stripped_spellings, written
from unbraid.declaration.properties import is_bare
from unbraid.engine.rules.fast_blocks import UpToName
from unbraid.engine.rules.fast_candidates import brackets_in_text, ticks_in_text
from unbraid.engine.rules.prompt import PromptPatterns
from unbraid.engine.rules.prose import STOP, TICK
from unbraid.engine.rules.routes import Routes
from unbraid.engine.scanning.markers import Entry, MarkerSet, Unless
from unbraid.engine.scanning.marks import Mark
from unbraid.engine.syntax.delimiters import BOUNDARY, CLOSE
from unbraid.engine.syntax.styles import CallOpener, CallStyle, json_call

SECTION: Final = Mark("a section's opener")
SECTION_END: Final = Mark("a section's closer")
REASONING_END: Final = Mark("a reasoning closer")
ANSWER: Final = Mark("an answer's opener")
ANSWER_END: Final = Mark("an answer's closer")
UNMARKED: Final = Mark("what may be a JSON call without its opener")
QUOTE: Final = Mark("a quote in a JSON answer")
ESCAPE: Final = Mark("a backslash in a JSON answer")

_MOST_MARKER_SETS: Final = 256
_HERMES_OPENER: Final = "<tool_call>"
"""So many models have learned JSON after this tag that they write it there in any format, and without the tag too."""


class ReasoningOpener(Mark):
    """There is one for each pair of reasoning markers, and it stands for that pair while it is open."""

    def __init__(self, openers: tuple[str, ...], closers: tuple[str, ...]) -> None:
        super().__init__("a reasoning opener")
        self.openers = openers
        self.closers = closers


class CompiledFormat:
    def __init__(self, format: Format) -> None:
        self.format = format
        self.styles = [CallStyle(format, syntax) for syntax in format.calls]
        self._stop = STOP, stripped_spellings(format.stop)
        self.stop_tokens = MarkerSet(self._stop)
        self.final_stop_token = re.compile(rf"(?:{any_of(stripped_spellings(format.stop))})[{WHITESPACE}]*\Z")
        self.json_string_end = MarkerSet((QUOTE, '"'), (ESCAPE, "\\"), (BOUNDARY, "\n"), self._stop)
        self.routes = Routes(format, format.messages) if format.messages else None
        self._prompt_patterns: PromptPatterns | None = None
        self._in_text: dict[tuple[ReasoningOpener | None, bool, bool, bool, bool, str | None], MarkerSet] = {}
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
        call_closers = stripped_spellings(*(call.close for call in format.calls if not isinstance(call, BodyCall)))
        section_end = SECTION_END, stripped_spellings(section.close if section else ())
        turn_over = BOUNDARY, stripped_spellings(format.stop, *((messages.end, messages.start) if messages else ()))

        self._closers: list[Entry] = [(CLOSE, call_closers), section_end]
        self._block_openers = calls
        if section is not None:
            self._block_openers = sections + marked if section.optional else sections
        self._brackets = [spelling for spelling, opener in openers.items() if opener.bare]
        self.has_bare_calls = bool(self._brackets)
        self.has_bare_names = any(isinstance(call, PythonCall) and is_bare(format, call) for call in format.calls)
        self.section_holds_one_call = section is not None and section.each
        outermost = section.open if section else getattr(format.calls[0], "open", "")
        self.has_unmarked_calls = next(iter(stripped_spellings(outermost)), "") == _HERMES_OPENER
        self.closers = MarkerSet(*self._closers)
        self._json_style: CallStyle | None = None
        self.block = MarkerSet(*self._block_openers)
        # `]<]minimax[>[invoke name=`: the prefix is a token of its own, and the model takes it for the bracket.
        damaged: list[Entry] = [
            (CallOpener(opener.style, True, False, is_damaged=True), ["".join(spelling.rsplit("<", 1))])
            for spelling, opener in openers.items()
            if isinstance(opener.style.arguments, Nested) and spelling.rfind("<") > 0
        ]
        self.in_section = MarkerSet(*calls, *damaged, section_end, *sections, turn_over)
        self.up_to_name = UpToName(format, self.styles[0])
        self.call_opener = re.compile(any_of(self.styles[0].delimiters.call_openers))
        self.after_calls = MarkerSet(*self._block_openers, *self._closers)
        self.stray_end = MarkerSet(*marked, *self._closers, *sections, turn_over)
        self.broken_end = MarkerSet(*(calls if self.has_bare_calls else marked), *self._closers, *sections, turn_over)

    def json_style(self) -> CallStyle:
        """A call in JSON, as a slip: in a section that should hold other calls, or with no opener at all."""
        if self._json_style is None:
            self._json_style = CallStyle(
                self.format, json_call(self.format.section.close if self.format.section else "")
            )
        return self._json_style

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
                bare = spelling in brackets and is_bare(self.format, syntax)
                openers.setdefault(spelling, CallOpener(style, spelling in markers, bare)).share_with(style)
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
        format = self.format
        self._pairs = [
            ReasoningOpener(stripped_spellings(tags.open), stripped_spellings(tags.close)) for tags in format.reasoning
        ]
        message_end = format.messages.end if format.messages else ()
        self.reasoning_closers = stripped_spellings(*(tags.close for tags in format.reasoning), message_end)
        self.reasoning_end = MarkerSet((REASONING_END, stripped_spellings(*(tags.close for tags in format.reasoning))))
        of_answer = self._answer_openers + self.answer_closers
        self.only_reasoning_end = MarkerSet((REASONING_END, [c for c in self.reasoning_closers if c not in of_answer]))
        self.left_open_by: dict[str, ReasoningOpener | None] = {}
        """By the spelling of a reasoning marker, the pair that is open after it."""
        for pair in self._pairs:
            self.left_open_by.update(dict.fromkeys(pair.openers, pair))
            self.left_open_by.update(dict.fromkeys(pair.closers))
        for marker in self._answer_openers:
            self.left_open_by.pop(marker, None)

    def in_text(
        self,
        open_pair: ReasoningOpener | None,
        calls_possible: bool,
        unmarked: bool,
        after_call: bool,
        fences: bool,
        names: str | None,
    ) -> MarkerSet:
        """What can end a stretch of text. `names` is a pattern for bare calls' names; `None` takes no shortcut."""
        key = open_pair, calls_possible, unmarked, after_call, fences, names
        markers = self._in_text.get(key)
        if markers is None:
            entries = [*self._block_openers] if calls_possible else []
            # Of an opener and a closer that are spelled alike, the one that changes the state comes first.
            if open_pair is not None:
                entries += (REASONING_END, open_pair.closers), (open_pair, open_pair.openers)
            else:
                entries += (ANSWER, self._answer_openers), (ANSWER_END, self.answer_closers)
                entries.append((UNMARKED, ('{ "name"', '{ "arguments"') if unmarked else ()))
                for pair in self._pairs:
                    entries += (pair, pair.openers), (REASONING_END, pair.closers)
            if after_call:
                entries += self._closers
            unless: list[Unless] = []
            if names is not None:
                unless += brackets_in_text(self._brackets if calls_possible else (), names)
                unless += ticks_in_text(self.block.wake | {"{", "["}) if fences else ()
            if len(self._in_text) >= _MOST_MARKER_SETS:
                self._in_text.clear()
            markers = self._in_text[key] = MarkerSet(
                *entries, self._stop, (TICK, "`~" if fences else ()), unless=unless
            )
        return markers

    def current_turn(self, prompt: str) -> str:
        """What the prompt has already written of the model's turn: open reasoning, or a prefilled answer or call."""
        if self._prompt_patterns is None:
            self._prompt_patterns = PromptPatterns(self.format)
        return self._prompt_patterns.current_turn(prompt)
