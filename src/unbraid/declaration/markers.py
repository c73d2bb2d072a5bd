"""What a marker means: how it is written, and which texts count as it."""

import re
from collections.abc import Iterable

Marker = str | tuple[str, ...]

WHITESPACE = " \t\r\n"
SUFFIX = "{suffix}"
ID = "{id}"
TOKEN_MARK = "\x7f"
"""In a format that is respelled for a grammar, it stands before each marker that counts only as its token."""

# These are bounded so that a marker's beginning, which a parser has to hold and look at again, is bounded too.
_LONGEST_GAP = 32
LONGEST_ID = 64  # A model may copy the form of an earlier one, such as `chatcmpl-tool-` and 32 digits.
GAP_PATTERN = f"[{WHITESPACE}]{{0,{_LONGEST_GAP}}}"
SUFFIX_PATTERN = rf"(?::[\w.-]{{0,{_LONGEST_GAP - 1}}})?"


# Each placeholder's pattern, and how it is written.
_PLACEHOLDERS = {
    SUFFIX: (SUFFIX_PATTERN, ""),
    ID: (rf"[\w-]{{0,{LONGEST_ID}}}", "0"),
    "{space}": (re.escape(" "), " "),
    "{newline}": (re.escape("\n"), "\n"),
}
PLACEHOLDER = re.compile(f"({'|'.join(map(re.escape, _PLACEHOLDERS))})")
_STEP = re.compile(rf"{PLACEHOLDER.pattern}|(?P<gap>(?<=\S)\s+(?=\S)|(?<=[>`])(?=<))|.", re.DOTALL)


def spellings(marker: Marker) -> tuple[str, ...]:
    """Every way in which a marker may be spelled."""
    return (marker,) if isinstance(marker, str) else marker


def stripped_spellings(*markers: Marker) -> tuple[str, ...]:
    """The spellings of these markers without the whitespace around them, leaving out blank ones."""
    found = (spelling.strip(WHITESPACE) for marker in markers for spelling in spellings(marker))
    return tuple(dict.fromkeys(filter(None, found)))


def may_be_absent(marker: Marker) -> bool:
    """Whether a marker has no spelling, or a blank one."""
    return not all(option.strip() for option in spellings(marker) or ("",))


def written(marker: Marker) -> str:
    """A marker as it is rendered."""
    return without_suffix(next(iter(spellings(marker)), ""))


def without_suffix(spelling: str) -> str:
    """A spelling with no placeholder left in it."""
    return PLACEHOLDER.sub(lambda found: _PLACEHOLDERS[found[0]][1], spelling) if "{" in spelling else spelling


def pattern_steps(spelling: str) -> list[str]:
    """A pattern for each step of a spelling. Whitespace inside it, and the gap between two tags, may vary."""
    return [_pattern_of(step) for step in _STEP.finditer(spelling)]


def _pattern_of(step: re.Match[str]) -> str:
    if step["gap"] is not None:
        return GAP_PATTERN
    return _PLACEHOLDERS[step[0]][0] if step[1] else re.escape(step[0])


def longest_match(spelling: str) -> int:
    """The most characters that a spelling can take."""
    steps = _STEP.finditer(spelling)
    return sum(LONGEST_ID if step[0] == ID else _LONGEST_GAP if step.lastindex else 1 for step in steps)


def any_of(options: Iterable[str]) -> str:
    """A pattern for the longest of these spellings."""
    longest_first = sorted(options, key=len, reverse=True)
    return "|".join("".join(pattern_steps(spelling)) for spelling in longest_first) or "(?!)"


def suffixes_in(text: str, spelling: str) -> Iterable[re.Match[str]]:
    """Each place where a text has this spelling to the letter. Group 1 is the suffix that it has there, if any."""
    before, has_suffix, after = spelling.partition(SUFFIX)
    suffix = r"(:[\w.-]{1,31}|)" if has_suffix else "()"
    return re.finditer(re.escape(before) + suffix + re.escape(after), text, re.ASCII)
