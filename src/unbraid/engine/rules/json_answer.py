"""A JSON answer in a format whose calls have no marker. It streams as text, and nothing inside it is a call."""

from typing import Final

from unbraid.declaration.markers import WHITESPACE
from unbraid.engine.rules.compiled import ESCAPE, QUOTE
from unbraid.engine.rules.fast_candidates import BETWEEN_JSON_STRINGS
from unbraid.engine.rules.prose import STOP, Prose
from unbraid.engine.scanning.markers import MarkerSet, RunEnd
from unbraid.engine.scanning.scanner import Scanner, Steps

_WORDS_END: Final = RunEnd(BETWEEN_JSON_STRINGS)


def pass_json(scan: Scanner, prose: Prose, string_end: MarkerSet) -> Steps[None]:
    """Stream to the end of the value, or to where the text is no longer JSON."""
    depth = 0
    previous = ":"
    pieces: list[str] = []
    while True:
        mark = scan.try_until(_WORDS_END, pieces)
        if pieces:
            previous = pieces[0].rstrip(WHITESPACE)[-1:] or previous
            prose.write_markdown(pieces.pop())
        if mark is None:
            yield None
            continue
        char = scan.try_peek()
        if char in ("{", "[") and previous in ":,[":
            depth += 1
        elif char in ("}", "]"):
            depth -= 1
        elif char != '"':
            return
        previous = scan.take()
        prose.write(previous)
        if not depth:
            return
        if char == '"' and not (yield from _pass_string(scan, prose, string_end)):
            return


def _pass_string(scan: Scanner, prose: Prose, string_end: MarkerSet) -> Steps[bool]:
    """Returns whether the string is closed."""
    while True:
        mark = yield from prose.read(string_end, quotes=False)
        if mark is STOP:
            prose.pass_stop_tokens()
            continue
        if mark is not QUOTE and mark is not ESCAPE:
            return False
        prose.write(scan.take())
        if mark is QUOTE:
            return True
        escaped = yield from scan.peek()
        if escaped in ('"', "\\"):
            scan.move(1)
            prose.write(escaped)
