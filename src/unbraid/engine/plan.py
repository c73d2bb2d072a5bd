"""A format, made ready for reading. Built once per format and process, and shared by all its parsers."""

import re
from functools import cached_property

from unbraid.declaration import BodyCall, CallSyntax, Format, JsonCall, NamedCall, PythonCall, may_be_absent, written
from unbraid.engine.lanes import Lane
from unbraid.engine.prose import STOP, TICKS
from unbraid.engine.routes import Routes
from unbraid.engine.stops import WHITESPACE, Stops, Token, any_of, cores
from unbraid.syntax.frame import BOUNDARY, CLOSE, Frame, Reader

SECTION, SECTION_END = "section", "section end"
THOUGHT_END, ANSWER, ANSWER_END = "thought end", "answer", "answer end"
QUOTE, ESCAPE = "quote", "escape"

_Entries = list[tuple[Token, tuple[str, ...]]]


class Dialect:
    """One way of writing a call."""

    def __init__(self, format: Format, syntax: CallSyntax) -> None:
        frame = Frame(format, syntax)
        self.is_json = isinstance(syntax, JsonCall)
        self.closer = Stops((CLOSE, frame.closers)) if frame.closers else None
        self.reader = _reader(syntax, frame)


def _reader(syntax: CallSyntax, frame: Frame) -> Reader:
    # Each syntax compiles its patterns when it is imported, and a process seldom needs more than one.
    if isinstance(syntax, JsonCall):
        from unbraid.syntax.json_call import JsonCallReader

        return JsonCallReader(syntax, frame)
    if isinstance(syntax, PythonCall):
        from unbraid.syntax.python_call import PythonCallReader

        return PythonCallReader(syntax, frame)
    from unbraid.syntax.named import NamedCallReader, arguments_reader

    return arguments_reader(syntax.arguments, frame) if isinstance(syntax, BodyCall) else NamedCallReader(syntax, frame)


class Opener:
    """The token for a call's opener. Where dialects share one, JSON is told from the other by how it begins."""

    def __init__(self, is_marker: bool, bare: bool) -> None:
        self.is_marker = is_marker
        """False for the bracket that begins a call with no opener of its own."""
        self.bare = bare
        self.json: Dialect | None = None
        self.other: Dialect | None = None


class Plan:
    def __init__(self, format: Format) -> None:
        self.format = format
        section, messages = format.section, format.messages
        self.dialects = [Dialect(format, syntax) for syntax in format.calls]
        self.stop_entry = STOP, cores(format.stop)
        self.stop_tokens = Stops(self.stop_entry)

        openers = self._openers()
        calls: _Entries = [(opener, (spelling,)) for spelling, opener in openers.items()]
        marked = [entry for entry in calls if entry[0].is_marker]
        self.has_bare_calls = any(opener.bare for opener in openers.values())
        sections: _Entries = [(SECTION, cores(section.open))] if section else []
        self._block_openers = calls if section is None else sections + (marked if section.optional else [])
        self._closers = cores(*(syntax.close for syntax in format.calls if not isinstance(syntax, BodyCall)))
        self._section_closers = cores(section.close) if section else ()
        turn_over = BOUNDARY, cores(format.stop, *((messages.end, messages.start) if messages else ()))

        self.section_holds_one_call = section is not None and section.each
        self.block = Stops(*self._block_openers)
        self.in_section = Stops(*calls, (SECTION_END, self._section_closers), *sections, turn_over)
        self.stray_end = Stops(
            *marked, (CLOSE, self._closers), (SECTION_END, self._section_closers), *sections, turn_over
        )
        self.broken_end = Stops(
            *(calls if self.has_bare_calls else marked),
            (CLOSE, self._closers),
            (SECTION_END, self._section_closers),
            *sections,
            turn_over,
        )
        self.json_string_end = Stops((QUOTE, '"'), (ESCAPE, "\\"), (BOUNDARY, "\n"), self.stop_entry)
        self.answer_closers = cores(format.answer.close) if format.answer else ()
        self.answer_end = Stops((ANSWER_END, self.answer_closers))
        self.after_answer = Stops(*self._block_openers, self.stop_entry)
        self.answer_is_padded = format.answer is not None and written(format.answer.close).startswith("\n")
        self.reasoning_closers = cores(*(pair.close for pair in format.reasoning), messages.end if messages else ())
        self.reasoning_markers = {
            marker: thought
            for number, pair in enumerate(format.reasoning)
            for thought, markers in ((number, pair.open), (None, pair.close))
            for marker in cores(markers)
            if not format.answer or marker not in cores(format.answer.open)
        }
        """By spelling, which pair a marker leaves open."""
        self._text_stops: dict[tuple[int | None, bool, bool], Stops] = {}

    @staticmethod
    def of(format: Format) -> "Plan":
        cache = format.__dict__
        plan: Plan = cache.get("_plan") or cache.setdefault("_plan", Plan(format))
        return plan

    def _openers(self) -> dict[str, Opener]:
        format = self.format
        openers: dict[str, Opener] = {}
        for syntax, dialect in zip(format.calls, self.dialects, strict=True):
            if isinstance(syntax, BodyCall):
                continue
            markers = cores(syntax.open)
            unmarked = may_be_absent(syntax.open)
            brackets = () if not unmarked else ("{", "[") if dialect.is_json else ("[",)
            for spelling in (*markers, *brackets):
                bare = spelling in brackets and format.section is None and format.messages is None
                opener = openers.setdefault(spelling, Opener(spelling in markers, bare))
                if dialect.is_json:
                    opener.json = opener.json or dialect
                else:
                    opener.other = opener.other or dialect
        return openers

    def text_stops(self, thought: int | None, calls_possible: bool, after_call: bool) -> Stops:
        """What can end a stretch of text. `thought` numbers the open pair of reasoning markers; so do the tokens."""
        key = thought, calls_possible, after_call
        if (stops := self._text_stops.get(key)) is None:
            format = self.format
            entries: _Entries = [*self._block_openers] if calls_possible else []
            if thought is None and format.answer:
                entries += (ANSWER, cores(format.answer.open)), (ANSWER_END, self.answer_closers)
            for number, pair in enumerate(format.reasoning):
                opener, closer = (number, cores(pair.open)), (THOUGHT_END, cores(pair.close))
                if thought in (None, number):  # If both are spelled alike, the one that changes the state counts.
                    entries += (opener, closer) if thought is None else (closer, opener)
            if after_call:
                entries += (CLOSE, self._closers), (SECTION_END, self._section_closers)
            stops = self._text_stops[key] = Stops(*entries, self.stop_entry, TICKS)
        return stops

    @cached_property
    def up_to_name(self) -> Lane:
        """The lane between the calls of a section."""
        named = (syntax.open for syntax in self.format.calls if isinstance(syntax, NamedCall))
        return self.in_section.undecided_or_naming(cores(*named))

    @cached_property
    def routes(self) -> Routes:
        assert self.format.messages is not None
        return Routes(self.format, self.format.messages)

    @cached_property
    def final_stop_token(self) -> re.Pattern[str]:
        return re.compile(rf"(?:{any_of(self.stop_entry[1])})[{WHITESPACE}]*\Z")
