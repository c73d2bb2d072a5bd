"""Text from a model or a file must stay text on a terminal."""

import json
import re
import sys
from typing import Any

from unbraid.surrogates import encodable_json, encodable_text

# C0 and C1 controls but tab and newline, Unicode's own line breaks, and the marks that reorder the text around them.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Spell out, as JSON escapes, the characters that a terminal would obey."""
    return _CONTROLS.sub(lambda control: f"\\u{ord(control[0]):04x}", encodable_text(text))


def one_line(text: str) -> str:
    """`printable`, for a message that must not take several lines."""
    return printable(" ".join(filter(None, map(str.strip, text.split("\n")))))


def printable_json(value: Any, indent: int | None = None) -> str:
    """JSON that decodes to exactly `value`, and that no terminal obeys. Other non-ASCII text is not escaped."""
    return printable(encodable_json(json.dumps(value, ensure_ascii=False, indent=indent)))


def warn(text: str) -> None:
    """Write one line to standard error."""
    print(one_line(text), file=sys.stderr)
