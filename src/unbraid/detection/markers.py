"""Compare renders without cutting a marker in two.

Differences between renders say where markers are, but only roughly: `<think>` and `<tool_call>` share `<t`. The usual
shapes of markers settle the rest.
"""

import re
from collections.abc import Sequence

_MARKER = re.compile(
    r"""
      <+ [^<>\n]{1,80} >+
    | \[+ [^\[\]\s"'{(]{1,80} \]+
    | \(\( [\w/|:.-]{1,80} \)\)
    | \{\{? [\w/|:.-]{1,80} \}\}?
    | [⟦⟨〈《【「«‹◁◀⌈]+ [^\s⟧⟩〉》】」»›▷▶⌉]{1,80} [⟧⟩〉》】」»›▷▶⌉]+
    | (?P<fence>[^\w\s<>\[\]{}()"',:./]{1,4}) /? \w[\w/:.-]{0,80} (?P=fence)
    """,
    re.VERBOSE,
)
_WORD_OR_CHARACTER = re.compile(r"(?:(?<![^\s])[^\w\s\]>]{1,4})?\w+|.", re.DOTALL)


def _tokens(text: str) -> list[str]:
    tokens: list[str] = []
    start = 0
    # Markers go first, or the punctuation before one would take its opening bracket into a word.
    for marker in (*_MARKER.finditer(text), None):
        tokens += _WORD_OR_CHARACTER.findall(text, start, marker.start() if marker else len(text))
        if marker:
            tokens.append(marker[0])
            start = marker.end()
    return tokens


def markers_in(text: str) -> list[str]:
    """The markers in a text; where none has a usual shape, its words."""
    return [marker[0] for marker in _MARKER.finditer(text)] or text.split()


def shared_start(*texts: str) -> str:
    tokens = [_tokens(text) for text in texts]
    return "".join(tokens[0][: _agreeing(*tokens)])


def shared_end(*texts: str) -> str:
    tokens = [_tokens(text)[::-1] for text in texts]
    return "".join(reversed(tokens[0][: _agreeing(*tokens)]))


def packed(text: str) -> str:
    return "".join(text.split())


def in_layout_of(model: str, text: str) -> str:
    """`text`, with the start that it shares with `model` given the whitespace that it has there."""
    model_words, words = ([token for token in _tokens(each) if not token.isspace()] for each in (model, text))
    shared = words[: _agreeing(model_words, words)]
    return model[: _end_of(shared, model)] + text[_end_of(shared, text) :]


def _end_of(words: list[str], text: str) -> int:
    end = 0
    for word in words:
        end = text.index(word, end) + len(word)
    return end


def _agreeing(*sequences: Sequence[str]) -> int:
    """How many items at the start are the same in all."""
    columns = enumerate(zip(*sequences, strict=False))
    return next((place for place, column in columns if len(set(column)) > 1), min(map(len, sequences)))


def split_joint(joint: str, after_last: str, before_first: str) -> tuple[str, str, str] | None:
    """Split what stands between two items into the closer of one, whitespace, and the opener of the next.

    The closer also starts `after_last`, and the opener also ends `before_first`. `None` if more than that is there.
    """
    latest = _agreeing(joint, after_last)
    earliest = len(joint) - _agreeing(joint[::-1], before_first[::-1])
    if earliest > latest:
        return None if joint[latest:earliest].strip() else (joint[:latest], joint[latest:earliest], joint[earliest:])
    merits, position = {0: 2}, 0
    for token in _tokens(joint):
        position += len(token)
        merits[position] = 2 if token.isspace() or _MARKER.fullmatch(token) else 1
    cut = max(range(earliest, latest + 1), key=lambda cut: (merits.get(cut, 0), cut))
    return joint[:cut], "", joint[cut:]
