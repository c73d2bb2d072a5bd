"""A schema's `pattern`, rewritten to match a string as some syntax spells it.

xgrammar would apply a pattern to the raw text, where `.` can write the quote or the tag that ends the string. It also
refuses lookarounds, which generated schemas are full of.
"""

import re
import warnings
from collections.abc import Callable

from unbraid.grammar.schema.ebnf import class_of

_ASCII = "".join(map(chr, range(128)))
_TOKEN = re.compile(
    r"""(?P<unsupported> \\[pP]\{[^}]*\} | \\k<\w+> | \\[1-9] | \\u\{\w+\} | \\c[A-Za-z] | \(\?[a-z-]+[:)] | \[\^?\] )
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

_DATE = r"[1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|[12]\d)|(0[13-9]|1[0-2])-30|(0[13578]|1[02])-31)"
_TIME = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
FORMATS = {
    "date": f"^{_DATE}$",
    "time": f"^{_TIME}$",
    "date-time": f"^{_DATE}T{_TIME}$",
    "email": r"^[\w%+'-]+(\.[\w%+'-]+)*@[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)*$",
    "ipv4": rf"^{_OCTET}(\.{_OCTET}){{3}}$",
    "uuid": r"^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$",
}

Spell = Callable[[str, str], str | None]
"""Given a set of characters, as its ASCII members and a class's inside for the rest: a regex for one of them."""

Length = tuple[int, int | None]

BEYOND_ASCII = "\u0080-\ud7ff\ue000-\U0010ffff"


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


def with_length(pattern: str, length: Length) -> tuple[str, Length]:
    """Where a pattern is one repeated class, merge its count with `length`, and leave only the least in the pattern.

    Each counted character of a regex costs xgrammar a pass over the vocabulary, and a limit on length costs nothing.
    """
    match _tokens(pattern):
        case [(_, "^"), ("atom", atom), ("quantifier", quantifier), (_, "$")]:
            counts = {"*": "0,", "+": "1,", "?": "0,1"}.get(quantifier, quantifier.strip("{}")).split(",")
            least = max(int(counts[0]), length[0])
            most = min((int(limit) for limit in (counts[-1], length[1]) if limit not in ("", None)), default=None)
            return f"^{atom}{{{least},}}$", (least, most)
    return pattern, length


def rewrite(pattern: str, spell: Spell) -> str | None:
    """A regex for whole strings in which `pattern` is found, without its lookarounds. `None` if there can be none."""
    tokens = _without_lookarounds(_tokens(pattern))
    try:
        return "|".join(_branch(branch, spell) for branch in _branches(tokens))
    except _Unsupported:
        return None


def _tokens(pattern: str) -> list[tuple[str, str]]:
    tokens = [(str(found.lastgroup), found[str(found.lastgroup)]) for found in _TOKEN.finditer(pattern)]
    # A group with flags is unsupported, and still has to be closed.
    return [
        token
        for kind, text in tokens
        for token in ([(kind, text), ("open", "(")] if kind == "unsupported" and text[-1] == ":" else [(kind, text)])
    ]


def _without_lookarounds(tokens: list[tuple[str, str]]) -> list[tuple[str, str]]:
    kept, depth = [], 0
    for kind, text in tokens:
        if depth or kind == "lookaround":
            depth += (kind in ("open", "lookaround")) - (kind == "close")
        else:
            kept.append((kind, text))
    return kept


def _branches(tokens: list[tuple[str, str]]) -> list[list[tuple[str, str]]]:
    branches: list[list[tuple[str, str]]] = [[]]
    depth = 0
    for kind, text in tokens:
        depth += (kind == "open") - (kind == "close")
        if kind == "bar" and not depth:
            branches.append([])
        else:
            branches[-1].append((kind, text))
    return branches


def _branch(tokens: list[tuple[str, str]], spell: Spell) -> str:
    assertions = {text for kind, text in tokens if kind == "assertion"}
    anything = [("atom", r"[\s\S]"), ("quantifier", "*")]
    before = [] if assertions & {"^", r"\A", r"\b"} else anything
    after = [] if assertions & {"$", r"\Z", r"\z", r"\b"} else anything
    pieces = []
    for kind, text in [*before, *tokens, *after]:
        piece = spell(*_members(text)) if kind == "atom" else "(" if kind == "open" else text
        if piece is None or kind == "unsupported":
            raise _Unsupported
        if kind != "assertion":
            pieces.append(piece)
    return "".join(pieces)


def _members(atom: str) -> tuple[str, str]:
    """What a class, an escape or a plain character matches."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About `[[` and `--`, which may get a meaning in a later Python.
            compiled = re.compile("[^\n\r]" if atom == "." else atom, re.ASCII)
    except re.error:
        raise _Unsupported from None
    inside = atom.removeprefix("[").removeprefix("^").removesuffix("]") if len(atom) > 2 else atom
    named = [tuple(map(_character, (first, last or first))) for first, last in _RANGE.findall(inside)]
    ranges = [(max(first, "\x80"), last) for first, last in named if not last.isascii()]
    if any("\ud800" <= end <= "\udfff" for ends in ranges for end in ends):
        raise _Unsupported
    if compiled.match("\U0010fffd") and (not ranges or not atom.startswith("[^")):
        beyond = BEYOND_ASCII
    else:
        # A negated class that names characters beyond ASCII keeps only its ASCII members.
        beyond = "" if atom.startswith("[^") else "".join(f"{class_of(a)}-{class_of(b)}" for a, b in ranges)
    return "".join(compiled.findall(_ASCII)), beyond


def _character(written: str) -> str:
    return chr(int(written[2:], 16)) if len(written) > 2 else written[-1]
