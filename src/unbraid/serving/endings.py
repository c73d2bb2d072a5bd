"""Whether an output stopped by itself. Each edge reports what it knows, and only this module judges it.

It matters because a natural stop settles markup that is left open, and a cut never does.
"""

import re

from msgspec import Struct

from unbraid.declaration import Format
from unbraid.declaration.markers import WHITESPACE, any_of, stripped_spellings
from unbraid.wire.messages import CONTEXT_FULL

END_OF_SEQUENCE = "eos"
STOP_STRING = "stop_sequence"
UNKNOWN = "unknown"

# The words of servers and of evaluation tools.
_BY_ITSELF = frozenset((END_OF_SEQUENCE, "eos_token", "end_turn", "tool_calls", "function_call", "tool_use"))
_AT_STOP_STRING = frozenset((STOP_STRING, "word"))
_OUT_OF_TOKENS = frozenset(("max_tokens", "limit", CONTEXT_FULL, UNKNOWN))


class Ending(Struct, frozen=True):
    reason: str
    """The server's word. `stop` may be the end of the sequence or a stop string: `matched` tells which."""
    matched: str | None = None
    """The stop string or stop token at which it stopped, or else text that ends where the output does."""

    def is_natural(self, format: Format) -> bool:
        """A client's stop string is a cut, unless it is one of the tokens with which the format ends a turn."""
        if self.reason in _BY_ITSELF:
            return True
        if self.matched is None:
            return self.reason == "stop"
        if self.reason not in _AT_STOP_STRING and self.reason not in ("stop", UNKNOWN):
            return False
        stop_token = any_of(stripped_spellings(format.stop))
        return re.search(rf"(?:{stop_token})[{WHITESPACE}]*\Z", self.matched) is not None

    def for_parser(self, format: Format) -> str:
        return "stop" if self.is_natural(format) else "length"

    def for_client(self) -> str:
        """OpenAI's word, which is `stop` at a stop string too. A word that it lacks stays as it is."""
        if self.reason in _BY_ITSELF or self.reason in _AT_STOP_STRING:
            return "stop"
        return "length" if self.reason in _OUT_OF_TOKENS else self.reason
