"""A schema's regular expressions, run on the model's text. RE2 takes linear time, where `re` can take for ever."""

import functools
import re
from typing import Any

from unbraid.surrogates import encodable_text

_MOST_MEMORY = 1 << 20
# RE2 spells a code point in another way than JSON Schema's patterns do.
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|u\{([0-9a-fA-F]+)\}|.)", re.DOTALL)


def is_found(pattern: object, text: str) -> bool | None:
    """Whether a pattern matches anywhere in a text. `None` if RE2 cannot run it, as with lookarounds."""
    compiled = _compiled(pattern) if isinstance(pattern, str) else None
    if compiled is None:
        return None
    return compiled.search(encodable_text(text)) is not None


@functools.lru_cache(maxsize=128)
def _compiled(pattern: str) -> Any:
    import re2  # Few schemas need it.

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    options.max_mem = _MOST_MEMORY
    try:
        return re2.compile(_ESCAPE.sub(_as_re2_spells_it, encodable_text(pattern)), options)
    except re2.error:
        return None


def _as_re2_spells_it(escape: re.Match[str]) -> str:
    code = escape[1] or escape[2]
    return rf"\x{{{code}}}" if code else escape[0]
