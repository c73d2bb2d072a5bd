"""Where in Markdown the text so far has come to: in code, in a quotation, in a sentence, or free to begin a call.

The answer depends on the text alone, however it was cut. Text is only stored until a question is asked, and most
outputs ask none. Of a long line only its two ends are kept.
"""

import re
from enum import Enum
from typing import Final, NamedTuple

_EDGE: Final = 80
"""How much of each end of a line is kept."""
_MOST_UNREAD: Final = 8192
_CODE_INDENT: Final = 4

_MEANINGLESS: Final = str.maketrans(dict.fromkeys('`~"“”„\r\n', "]"))
_TICKS: Final = re.compile("`+")
_FENCE_LINE: Final = re.compile(r"([ \t]*)(`{3,}|~{3,})(.*)", re.DOTALL)
_LANGUAGE: Final = re.compile(r"[\w+#. -]*\r?")
_FENCE_AFTER_WORDS: Final = re.compile(r"(?<!`)(`{3,})[a-z0-9]*\r?\Z")
_LIST_ITEM: Final = re.compile(r"[ \t]*(?:[-*+]|\d{1,9}[.)])[ \t]")
_LATER_LIST_ITEM: Final = re.compile("\n" + _LIST_ITEM.pattern)
_UP_TO_BLANK_LINE: Final = re.compile(r"(?s:.*)\n[ \t\r]*(?=\n)")
_SENTENCE_END: Final = re.compile(r"""(?<!\be\.g)(?<!\bi\.e)[.!?…。！？]["”’)*_]*[ \t]+\Z""")
# `(`, or the `**` of `run **`, but not that of `**Checking**`.
_OPENING_SIGN: Final = re.compile(r"""(?:[(«‘‚‹「『（【《=]|(?<![^\s(:=])['*_~\[»]{1,8})\Z""")
_OPENS_HTML_CODE: Final = re.compile(r"<(?:pre|code)\b[^<>]*>\r?\Z")


class Place(Enum):
    FREE = "at a line's start, after a sentence, or right after a word"
    INTRODUCED = "after a colon and a space"
    SENTENCE = "in the middle of a sentence"
    SET_OFF = "in quotation marks, a block quote or an indented block"


class Fence(NamedTuple):
    run: str
    indent: int
    follows_words: bool
    """`So: ```json` is no fence in CommonMark, but its writer meant one, and may close it as loosely."""

    def is_closed_by(self, line: str) -> bool:
        words = line.strip()
        if self.follows_words and words.endswith(self.run):
            return True
        is_only_a_run = words.startswith(self.run) and not words.strip(self.run[0])
        return is_only_a_run and _indent(line) < self.indent + _CODE_INDENT


class Markdown:
    def __init__(self) -> None:
        self._unread: list[str] = []
        self._unread_length = 0
        self._fence: Fence | None = None
        self._fence_is_first = False  # nothing stands before the fence, and nothing yet in it
        self._has_text = False  # in the lines before this one
        self._has_list = False
        self._quotes = 0  # quotation marks in this paragraph
        self._previous_tail = ""  # of the line before
        # Of this line:
        self._head = ""
        self._tail = ""
        self._is_blank = True
        self._line_quotes = 0
        self._ticks = 0  # the length of the run that opened inline code
        self._run = 0  # the backticks in which the text ends, which may go on
        self._runs = 0

    def read(self, text: str) -> None:
        if self._unread_length > _MOST_UNREAD:
            self._catch_up()
        self._unread.append(text)
        self._unread_length += len(text)

    def skip(self, text: str) -> None:
        """Pass text that is not Markdown, such as a call. Its backticks, quotes and newlines mean nothing."""
        self.read((text if len(text) < 2 * _EDGE else text[:_EDGE] + text[-_EDGE:]).translate(_MEANINGLESS))

    # Questions. Each is asked where a marker stands, so a run of backticks has ended.

    def fence(self) -> Fence | None:
        self._settle()
        # An answer may end with its fence's closer, and the call follow on the same line: ```<tool_call>
        if self._fence is not None and self._closes_fence():
            return None
        return self._fence

    def ticks(self) -> int:
        """The length of the run that opened inline code, if that is open."""
        self._settle()
        return 0 if self._fence else self._ticks

    def in_code(self) -> bool:
        return self.fence() is not None or self.ticks() > 0

    def begins_fenced_answer(self) -> bool:
        """Whether a fence's first line is all that there has been."""
        return self.fence() is not None and self._fence_is_first and self._is_blank

    def at_line_start(self) -> bool:
        self._catch_up()
        return self._is_blank

    def is_indented(self) -> bool:
        self._catch_up()
        return _indent(self._head) >= _CODE_INDENT

    def last_char(self) -> str:
        self._catch_up()
        return self._tail[-1:]

    def line_has_open_quote(self) -> bool:
        self._catch_up()
        return self._line_quotes % 2 == 1

    def after_opening_sign(self) -> bool:
        self._catch_up()
        return _OPENING_SIGN.search(self._tail) is not None

    def place(self) -> Place:
        if self.after_opening_sign() or self._quotes % 2:
            return Place.SET_OFF
        if _OPENS_HTML_CODE.search(self._previous_tail if self._is_blank else self._tail):
            return Place.SET_OFF
        if self._head.lstrip(" ").startswith(">") or self.is_indented():
            return Place.SET_OFF
        if self._is_blank or self._tail[-1] not in " \t":
            return Place.FREE
        if _SENTENCE_END.search(self._tail) and not _LIST_ITEM.fullmatch(self._head):
            return Place.FREE
        return Place.INTRODUCED if self._tail.rstrip().endswith((":", "：")) else Place.SENTENCE

    # Reading

    def _settle(self) -> None:
        self._catch_up()
        self._end_run()

    def _catch_up(self) -> None:
        if not self._unread:
            return
        text = "".join(self._unread)
        self._unread.clear()
        self._unread_length = 0
        first_end = text.find("\n")
        if first_end < 0:
            self._extend_line(text)
            return
        last_end = text.rfind("\n")
        self._extend_line(text[:first_end])
        self._end_line()
        self._read_lines(text, first_end, last_end)
        self._extend_line(text[last_end + 1 :])

    def _read_lines(self, text: str, start: int, end: int) -> None:
        """Read the whole lines between two newlines. Only those that may be a fence's need a close look."""
        for line_start in _lines_with_runs(text, start, end):
            self._pass_lines(text, start, line_start - 1)
            start = text.find("\n", line_start)
            self._extend_line(text[line_start:start])
            self._end_line()
        self._pass_lines(text, start, end)

    def _pass_lines(self, text: str, start: int, end: int) -> None:
        if start < end:
            self._previous_tail = text[max(text.rfind("\n", start, end) + 1, end - _EDGE) : end]
        if text[start:end].strip():
            self._has_text = True
            self._fence_is_first = False
        if self._fence is not None:
            return
        self._has_list = self._has_list or _LATER_LIST_ITEM.search(text, start, end) is not None
        earlier_paragraphs = _UP_TO_BLANK_LINE.match(text, start, end + 1)
        if earlier_paragraphs is not None:
            self._quotes = 0
            start = earlier_paragraphs.end()
        self._quotes += count_quotes(text[start:end])

    def _extend_line(self, text: str) -> None:
        if not text:
            return
        self._head += text[: _EDGE - len(self._head)]
        self._tail = (self._tail + text[-_EDGE:])[-_EDGE:]
        self._is_blank = self._is_blank and text.isspace()
        if self._fence is not None:
            return
        quotes = count_quotes(text)
        self._quotes += quotes
        self._line_quotes += quotes
        for run in _TICKS.finditer(text):
            if run.start():
                self._end_run()
            self._run += run.end() - run.start()
        if text[-1] != "`":
            self._end_run()

    def _end_run(self) -> None:
        if not self._run:
            return
        if not self._ticks:
            self._ticks = self._run
        elif self._run == self._ticks:
            self._ticks = 0
        self._run = 0
        self._runs += 1

    def _end_line(self) -> None:
        self._end_run()
        if self._fence is None:
            self._fence = self._opened_fence()
            self._fence_is_first = self._fence is not None and not (self._has_text or self._fence.follows_words)
            self._has_list = self._has_list or _LIST_ITEM.match(self._head) is not None
            if self._fence is not None or (self._is_blank and not self._head.strip(" \t\r")):
                self._quotes = 0
        elif not self._is_blank:
            self._fence_is_first = False
            if self._closes_fence():
                self._fence = None
        self._has_text = self._has_text or not self._is_blank
        self._previous_tail = self._tail
        self._head = self._tail = ""
        self._is_blank = True
        self._line_quotes = self._ticks = self._runs = 0

    def _closes_fence(self) -> bool:
        assert self._fence is not None
        if self._fence.run not in self._tail:
            return False
        is_whole_line = self._head == self._tail
        return self._fence.is_closed_by(self._tail if is_whole_line else "x" + self._tail)

    def _opened_fence(self) -> Fence | None:
        line = _FENCE_LINE.match(self._head)
        if line is None:
            last = _FENCE_AFTER_WORDS.search(self._tail)
            is_open = last is not None and len(last[1]) == self._ticks
            return Fence("`" * self._ticks, 0, follows_words=True) if is_open else None
        indent = _indent(line[1])
        # So deep, only a list's item holds a fence. `        ~~~^~~` underlines a traceback.
        if indent >= _CODE_INDENT and not (self._has_list and _LANGUAGE.fullmatch(line[3])):
            return None
        if line[2][0] == "`" and self._runs > 1:  # ```a``` is inline code.
            return None
        return Fence(line[2], indent, follows_words=False)


def count_quotes(text: str) -> int:
    return text.count('"') + (0 if text.isascii() else text.count("“") + text.count("”") + text.count("„"))


def _indent(line: str) -> int:
    return len(line[: len(line) - len(line.lstrip(" \t"))].expandtabs(_CODE_INDENT))


def _lines_with_runs(text: str, start: int, end: int) -> list[int]:
    """Where those lines begin that have three backticks or tildes in a row."""
    starts = set()
    for run in ("```", "~~~"):
        found = text.find(run, start, end)
        while found >= 0:
            starts.add(text.rfind("\n", start, found) + 1)
            found = text.find(run, text.find("\n", found), end)
    return sorted(starts)
