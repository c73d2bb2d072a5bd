"""Make text that may hold UTF-16 surrogates safe to encode as UTF-8."""

import re

_SURROGATE = re.compile("[\ud800-\udfff]")


def encodable_text(text: str) -> str:
    """Join surrogate pairs, and replace each lone half with U+FFFD."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def encodable_json(text: str) -> str:
    """Write surrogates as JSON escapes, which loses nothing: in JSON text they occur only inside strings."""
    if text.isascii():
        return text
    return _SURROGATE.sub(lambda half: f"\\u{ord(half[0]):04x}", text)
