"""Mending the replies of a chat endpoint whose server leaks markup, with no format, template or tokenizer.

Mending turns text into action, so it is stricter than the parser, and it never completes or makes up anything.

    clients    `wrap`, the only I/O
    mender     one request's reply as bytes: whole, in an error, or streamed
    stream     which frames may go early: `opening`, `watch`, `streamed_calls`, `frames`
    reply      `mend`, which decides for whole replies and streams alike: `reasoning`, `leaks`, `calls`
    guessing   which format a text is in; `named` reads what no format can
    markup     all formats' markers, from their declarations
"""

from unbraid.mending.clients import wrap
from unbraid.mending.faults import Fault
from unbraid.mending.frames import KEEP_ALIVE
from unbraid.mending.guessing import Guess, foreign_format, guess
from unbraid.mending.mender import HOLD, Habits, Mender
from unbraid.mending.reply import mend
from unbraid.mending.stream import MendedStream

__all__ = [
    "HOLD",
    "KEEP_ALIVE",
    "Fault",
    "Guess",
    "Habits",
    "MendedStream",
    "Mender",
    "foreign_format",
    "guess",
    "mend",
    "wrap",
]
