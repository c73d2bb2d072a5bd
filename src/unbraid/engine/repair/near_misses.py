"""Tags that a model has written almost right: `</parameter` or `</arg_val>`."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher
from typing import Final

from unbraid.declaration import Arguments, Nested, Quoted, Tagged
from unbraid.declaration.markers import spellings, without_suffix

_SHORTEST_NAME: Final = 4
_LONGEST_TAG: Final = 48
_EDGE: Final = 24
_LEAST_LIKENESS: Final = 0.8
_LAST_TAG: Final = re.compile(r"(?:<[^<>\n]{1,48}>?|(?<![^\n])[^<>\s]{1,48}>)\Z")
_FIRST_TAG: Final = re.compile(r"\s*(?:<?[^<>\s]{1,48}>)")
_SIGNS: Final = """<>/="' \t"""


def is_near(text: str, tag: str) -> bool:
    """Whether a text is the tag with a part of it missing, or with a letter or two changed."""
    written = text.strip(_SIGNS)
    meant = tag.strip(_SIGNS)
    if len(written) < _SHORTEST_NAME or not any(sign in text for sign in "<>="):
        return text == tag
    # `12/arg_value>` holds the value too.
    is_alike = written[0] == meant[:1] and SequenceMatcher(None, written, meant).ratio() >= _LEAST_LIKENESS
    return written in meant or is_alike


def without_near_miss(value: str, closers: Iterable[str]) -> str | None:
    """A value without its last tag, if that is nearly one of the closers, and closes nothing in the value."""
    found = _LAST_TAG.search(value, max(len(value) - _LONGEST_TAG - 2, 0))
    if found is None or not any(is_near(found[0], closer) for closer in closers):
        return None
    before = value[: found.start()]
    name = re.escape(found[0].strip(_SIGNS))
    if found[0].startswith("</") and re.search(rf"<{name}[\s>]", before):
        return None
    return before


def has_debris(value: str, syntax: Arguments | None) -> bool:
    """Whether a value begins or ends in a part of the markup around it: `a.md/arg_value>`, `a.md</>`, `|"|>a.md`."""
    parts: list[str] = []
    if isinstance(syntax, Quoted):
        quote = syntax.quote.strip()
        parts = [re.escape(quote[:at] + quote[at + 1 :]) for at in range(len(quote))]
    elif isinstance(syntax, (Tagged, Nested)):
        tags = syntax.prefix if isinstance(syntax, Nested) else spellings(syntax.value_close)[0]
        parts = [rf"[<|/\]]{word}|{word}[>|\[]" for word in re.findall(r"\w{4,}", without_suffix(tags))]
    debris = "|".join(["</?>", *parts])
    return bool(re.search(debris, value[:_EDGE]) or re.search(debris, value[-_EDGE:]))


def near_miss_length(text: str, opener: str) -> int:
    """How many characters at the start of a text are nearly the opener."""
    if text.startswith(opener[:-1]) and opener[-1] == ">":
        return len(opener) if text.startswith(opener) else len(opener) - 1
    found = _FIRST_TAG.match(text)
    return found.end() if found and is_near(found[0].strip(), opener) else 0


def key_without_opener(text: str, opener: str, keys: Iterable[str], key_ends: tuple[str, ...]) -> int | None:
    """Where a key begins, if a text is one of the keys after nothing, or after what is nearly their opener."""
    for key in keys:
        for key_end in key_ends:
            start = text.find(key + key_end, 0, _LONGEST_TAG + len(key) + len(key_end))
            before = text[:start].strip()
            if start >= 0 and (opener.endswith(before) or is_near(before, opener)):
                return start
    return None
