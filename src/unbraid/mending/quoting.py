"""Whether a marker is used or only shown. Unlike the parser, this goes by the text before it alone.

The parser lets a quoted call count if nothing follows it. A server has already judged this text to be an answer, so
here any open quote is enough, and doubt counts as quoted.
"""

import re
from collections.abc import Iterator

_TOKEN = re.compile(r'`+|~{3,}|["“”]|</?(?:pre|code|blockquote)\b|<!--|-->')
_MAY_OPEN_BLOCK = re.compile(r"```|~~~|</?(?:pre|code|blockquote)\b|<!--|-->").search
_ENDS_LINE = re.compile(r"\s*\Z").match
_SETS_LINE_APART = re.compile(
    r" {4}| {0,3}\t| {0,3}(?:[-*+] +|\d+[.)] +)?>| {0,3}(?:[-*+]|\d+[.)]|#+|//|[|$]) +\Z"
).match
_IN_SENTENCE = re.compile(r"(?:[^\W_]|[,;=&+—–-])[ \t]+\Z|(?<![^\s(])['‘*_]+\Z|[(\[«„「\\]\Z").search
_ENDS_IN_FENCE = re.compile(r"(?:```|~~~) ?[\w+#.-]*\s*\Z").search  # not a traceback's `~~~^~~`
_CONTEXT = 24


class Quoting:
    """Reads a text from its start, in pieces that end where a question is asked."""

    def __init__(self) -> None:
        self._fence = ""
        self._run = ""  # the backticks or tildes that are open on this line
        self._run_starts_line = False
        self._in_quotation = False
        self._open_elements = 0
        self._line_start = ""
        self._line_end = ""
        self._line_is_blank = True

    @property
    def in_code(self) -> bool:
        return bool(self._fence or self._run or self._open_elements)

    @property
    def is_quoted(self) -> bool:
        """In code, a quotation, a block quote or an indented block."""
        return self.in_code or self._in_quotation or bool(_SETS_LINE_APART(self._line_start))

    @property
    def in_sentence(self) -> bool:
        """As in `you would write <tool_call>`, and not as in `Checking. <tool_call>`."""
        return bool(_IN_SENTENCE(self._line_end))

    @property
    def only_shows(self) -> bool:
        return self.is_quoted or self.in_sentence

    def read(self, text: str) -> "Quoting":
        """Of whole lines, only those with a fence or an element leave a trace."""
        first, *lines = text.split("\n")
        self._read_line(first)
        for line in (*filter(_MAY_OPEN_BLOCK, lines[:-1]), *lines[-1:]):
            self._end_line()
            self._read_line(line)
        return self

    def _read_line(self, text: str) -> None:
        at = 0
        for token in _TOKEN.finditer(text):
            self._add(text[at : token.start()])
            at = token.end()
            if not self._fence:
                self._take(token[0])
            elif self._line_is_blank and token[0].startswith(self._fence) and _ENDS_LINE(text, at):
                self._fence = ""
            self._add(token[0])
        self._add(text[at:])

    def _take(self, token: str) -> None:
        if self._run:
            self._run = "" if token == self._run else self._run
        elif token[0] == "`" or (token[0] == "~" and self._line_is_blank):
            self._run = token
            self._run_starts_line = self._line_is_blank and token[0] == "`"
        elif token == '"':  # It opens nothing in `a 5" disk`.
            self._in_quotation = not self._in_quotation and not self._line_end[-1:].isdigit()
        elif token in "“”":
            self._in_quotation = token == "“"
        elif token.startswith(("</", "-")):
            self._open_elements, self._in_quotation = max(self._open_elements - 1, 0), False
        elif token[0] == "<" and self.in_sentence:  # `Fix the <pre> element.` opens nothing beyond its line.
            self._in_quotation = True
        elif token[0] == "<":
            self._open_elements += 1

    def _add(self, text: str) -> None:
        self._line_start += text[: _CONTEXT - len(self._line_start)]
        self._line_end = (self._line_end + text[-_CONTEXT:])[-_CONTEXT:]
        self._line_is_blank = self._line_is_blank and not text.strip()

    def _end_line(self) -> None:
        if len(self._run) >= 3 and (self._run_starts_line or _ENDS_IN_FENCE(self._line_end)):
            self._fence = self._run
        self._run = self._line_start = self._line_end = ""
        self._in_quotation = False
        self._line_is_blank = True


def placed(pattern: re.Pattern[str], text: str) -> Iterator[tuple[re.Match[str], Quoting]]:
    """Each match, with the quoting at its start."""
    quoting, at = Quoting(), 0
    for found in pattern.finditer(text):
        yield found, quoting.read(text[at : found.start()])
        at = found.start()


def quoting_at(text: str, position: int) -> Quoting:
    return Quoting().read(text[:position])
