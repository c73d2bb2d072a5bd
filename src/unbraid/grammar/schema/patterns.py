"""A schema's `pattern` as an expression over a string's characters, before any syntax spells them.

xgrammar would apply a pattern to the raw text, where `.` can write the quote or the tag that ends the string. It also
refuses lookarounds, which generated schemas are full of. Whatever cannot be kept exactly is widened, never narrowed.
"""

import re
from collections.abc import Iterator

from unbraid.grammar.rules.expressions import (
    ALPHANUMERIC,
    ANY,
    DIGIT,
    NEVER,
    Characters,
    Choice,
    Expression,
    Reference,
    Repeat,
    Sequence,
    between,
    choice,
    in_ranges,
    none_of,
    one_of,
    repeat,
    sequence,
)

LONGEST_PATTERN = 2000
"""A longer one is left out unread."""
_DEEPEST = 16

_TOKEN = re.compile(
    r"""(?P<unsupported> \\[pP]\{[^}]*\} | \\k<\w+> | \\[1-9] | \\u\{\w+\} | \\c[A-Za-z] | \(\?[a-z-]+[:)] | \[\^?\]
                       | \{,\d+\} )
      | (?P<assertion> \\[bBAZz] | [$^] )
      | (?P<lookaround> \(\?<?[=!] )
      | (?P<open> \( (?: \?: | \?P?<\w+> )? )
      | (?P<close> \) )
      | (?P<bar> \| )
      | (?P<quantifier> [*+?] | \{\d+(?:,\d*)?\} ) [?+]?
      | (?P<atom> \[ (?: \\. | [^\]\\] )+ \] | \\u[0-9a-fA-F]{4} | \\x[0-9a-fA-F]{2} | \\. | [^\[\\] )
      | (?P<broken> . )""",
    re.VERBOSE | re.DOTALL,
)
_MEMBER = r"(\\u[0-9a-fA-F]{4}|\\x[0-9a-fA-F]{2}|\\.|.)"
_RANGE = re.compile(f"{_MEMBER}(?:-{_MEMBER})?", re.DOTALL)

_SPACE = one_of(" \t\n\r\f\v")
_WORD = ALPHANUMERIC | one_of("_")
_UNICODE_SPACE = one_of("\x1c\x1d\x1e\x1f\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff") | between(
    "\u2000", "\u200a"
)
_MAYBE_LETTER = between("\xaa", "\u1fff") | between("\u2070", "\U0001f2ff") | between("\U0001fb00", "\U0010ffff")
# Dialects differ beyond ASCII. Each escape has the characters that all give it, and those that any does.
_CLASSES = {"d": (DIGIT, DIGIT), "s": (_SPACE, _SPACE | _UNICODE_SPACE), "w": (_WORD, _WORD | _MAYBE_LETTER)}
_CONTROLS = dict(zip("nrtfvb0", "\n\r\t\f\v\b\0", strict=True))

# While a pattern is read, its anchors stand in it as references.
_START = Reference(0, "^")
_END = Reference(1, "$")
_ANCHORS = {"^": _START, r"\A": _START, "$": _END, r"\Z": _END, r"\z": _END}
_ANYTHING = repeat(ANY)


class _Unsupported(Exception):
    pass


def check_pattern(pattern: str) -> None:
    """Only the structure is checked: patterns are ECMAScript's, and `re` refuses some that are valid."""
    depth, previous = 0, "open"
    for kind, text in _tokens(pattern):
        depth += (kind in ("open", "lookaround")) - (kind == "close")
        if kind == "broken" or depth < 0:
            raise ValueError("a bracket or an escape is unfinished" if depth >= 0 else "a parenthesis is not opened")
        if kind == "quantifier" and previous in ("open", "lookaround", "bar", "quantifier"):
            raise ValueError("a quantifier has nothing to repeat")
        if _runs_backwards(kind, text):
            raise ValueError(f"the range in {text} runs backwards")
        previous = kind
    if depth:
        raise ValueError("a parenthesis is not closed")


def _runs_backwards(kind: str, text: str) -> bool:
    if kind == "quantifier":
        counts = [int(count) for count in re.findall(r"\d+", text)]
        return counts != sorted(counts)
    ranges = _RANGE.findall(text[1:-1].removeprefix("^")) if kind == "atom" and text.startswith("[") else []
    return any(len(first) == len(last) == 1 and first > last for first, last in ranges)


def strings_with(pattern: str) -> Expression | None:
    """At least the strings in which a checked pattern is found. `None` if it has to be left out."""
    if len(pattern) > LONGEST_PATTERN:
        return None
    try:
        found = _group(iter(_tokens(pattern)), 0)
    except _Unsupported:
        return None
    return _without_anchors(_opened(_opened(found, _START), _END))


def _tokens(pattern: str) -> list[tuple[str, str]]:
    tokens = [(str(found.lastgroup), found[str(found.lastgroup)]) for found in _TOKEN.finditer(pattern)]
    # A group with flags is unsupported, and still has to be closed.
    return [
        token
        for kind, text in tokens
        for token in ([(kind, text), ("open", "(")] if kind == "unsupported" and text[-1] == ":" else [(kind, text)])
    ]


def _group(tokens: Iterator[tuple[str, str]], depth: int) -> Expression:
    """What stands before the next closing parenthesis."""
    if depth > _DEEPEST:
        raise _Unsupported
    branches: list[list[Expression]] = [[]]
    for kind, text in tokens:
        parts = branches[-1]
        match kind:
            case "close":
                break
            case "bar":
                branches.append([])
            case "atom":
                parts.append(_characters(text) or NEVER)
            case "assertion":
                parts.append(_ANCHORS.get(text, ""))
            case "open":
                parts.append(_group(tokens, depth + 1))
            case "lookaround":
                _skip_group(tokens)
                parts.append("")
            case "quantifier":
                parts.append(repeated(_without_anchors(parts.pop()), *_counts(text)))
            case _:
                raise _Unsupported
    return choice(*(sequence(*parts) for parts in branches))


def _skip_group(tokens: Iterator[tuple[str, str]]) -> None:
    depth = 1
    for kind, _ in tokens:
        depth += (kind in ("open", "lookaround")) - (kind == "close")
        if not depth:
            return


def _counts(quantifier: str) -> tuple[int, int | None]:
    counts = {"*": "0,", "+": "1,", "?": "0,1"}.get(quantifier, quantifier.strip("{}")).split(",")
    return int(counts[0]), int(counts[-1]) if counts[-1] else None


def repeated(body: Expression, least: int, most: int | None) -> Expression:
    """`repeat`, but never of something empty without end, which llama.cpp would refuse as left recursion."""
    if most is None and _can_be_empty(body):
        return repeat(choice(*_filled_pieces(body)))
    return repeat(body, least, most)


def _can_be_empty(expression: Expression) -> bool:
    match expression:
        case Sequence(parts):
            return all(map(_can_be_empty, parts))
        case Choice(options):
            return any(map(_can_be_empty, options))
        case Repeat(body, least):
            return not least or _can_be_empty(body)
    return expression == ""


def _filled_pieces(expression: Expression) -> list[Expression]:
    if not _can_be_empty(expression):
        return [expression]
    match expression:
        case Sequence(children) | Choice(children):
            return [piece for child in children for piece in _filled_pieces(child)]
        case Repeat(body):
            return _filled_pieces(body)
    return []


def _opened(expression: Expression, anchor: Reference) -> Expression:
    """Allow any text at the anchor's side, in each branch that does not have the anchor there."""
    at_start = anchor is _START
    if not _has_outermost(expression, anchor):
        return sequence(_ANYTHING, expression) if at_start else sequence(expression, _ANYTHING)
    match expression:
        case Choice(options):
            return choice(*(_opened(option, anchor) for option in options))
        case Sequence(parts) if at_start:
            return sequence(_opened(parts[0], anchor), *parts[1:])
        case Sequence(parts):
            return sequence(*parts[:-1], _opened(parts[-1], anchor))
    return expression


def _has_outermost(expression: Expression, anchor: Reference) -> bool:
    match expression:
        case Choice(options):
            return any(_has_outermost(option, anchor) for option in options)
        case Sequence(parts):
            return _has_outermost(parts[0 if anchor is _START else -1], anchor)
    return expression is anchor


def _without_anchors(expression: Expression) -> Expression:
    match expression:
        case Reference():
            return ""
        case Sequence(parts):
            return sequence(*map(_without_anchors, parts))
        case Choice(options):
            return choice(*map(_without_anchors, options))
    return expression


def _characters(atom: str) -> Characters:
    """What a class, an escape or a plain character matches."""
    if atom == ".":
        return none_of("\n")
    if not atom.startswith("["):
        return _member(atom, widest=True)
    if "[:" in atom[1:]:  # One of POSIX's classes, in some dialects.
        raise _Unsupported
    negated = atom.startswith("[^")
    ranges: list[tuple[int, int]] = []
    for first, last in _RANGE.findall(atom[1 + negated : -1]):
        ends = [_member(end, widest=not negated) for end in (first, last) if end]
        if last and not (_is_class(first) or _is_class(last)):
            ranges.append(_span(ends[0], ends[1]))
        else:
            ranges += [run for members in (*ends, one_of("-" if last else "")) for run in members.ranges]
    return ~in_ranges(ranges) if negated else in_ranges(ranges)


def _span(first: Characters, last: Characters) -> tuple[int, int]:
    if first.ranges > last.ranges:
        raise _Unsupported
    return first.ranges[0][0], last.ranges[0][0]


def _is_class(written: str) -> bool:
    return len(written) == 2 and written[1].lower() in _CLASSES


def _member(written: str, *, widest: bool) -> Characters:
    if _is_class(written):
        narrow, wide = _CLASSES[written[1].lower()]
        if written[1].islower():
            return wide if widest else narrow
        return ~narrow if widest else ~wide
    character = chr(int(written[2:], 16)) if len(written) > 2 else written[-1]
    if len(written) == 2 and character.isalnum():
        if character not in _CONTROLS:
            raise _Unsupported
        character = _CONTROLS[character]
    if "\ud800" <= character <= "\udfff":  # Half of a character, to ECMAScript.
        raise _Unsupported
    return one_of(character)
