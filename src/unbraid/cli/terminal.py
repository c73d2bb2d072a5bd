"""Text from a model or a file must stay text on a terminal."""

import re

from unbraid.surrogates import encodable_text

# C0 and C1 controls but tab and newline, and the overrides and isolates that reorder the text around them.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Spell out, as JSON escapes, the characters that a terminal would obey."""
    return _CONTROLS.sub(lambda control: f"\\u{ord(control[0]):04x}", encodable_text(text))


def one_line(text: str) -> str:
    """`printable`, for a message that must not take several lines."""
    return printable(" ".join(filter(None, map(str.strip, text.split("\n")))))
