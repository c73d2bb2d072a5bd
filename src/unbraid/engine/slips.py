"""Every way in which an output can depart from its format. A member's name, in lower case, is the `Problem.code`.

A *slip* is what the model did wrong where only one thing can have been meant; a *fault* is anything else. Codes are
public and stay as they are. Messages may be reworded, and never quote the model. The manual lists them from here.
"""

from enum import Enum, unique
from typing import Final

from unbraid.events import Problem, ProblemKind


@unique
class Slip(Enum):
    # In a value
    TRAILING_COMMA = "there was a trailing comma"
    PYTHON_CONSTANT = "a constant was spelled as in Python"
    RAW_CONTROL_CHARACTER = "a string held raw newlines or other control characters"
    INVALID_ESCAPE = "a string held an invalid escape, which was kept as it was written"
    UNESCAPED_QUOTES = "a string held unescaped quotes"
    LEADING_ZEROS = "a number was written with leading zeros"
    WRONG_TYPE = "a value was written as a type that its schema does not allow"
    UNKNOWN_TYPE_FLAG = "a value's type was a word that means nothing, which was left out"
    MISSING_TYPE_FLAG = "an argument had no type, which may have run into its name"
    TAG_AT_VALUE_EDGE = "a value begins or ends in what may be a tag written twice"
    UNBALANCED_VALUE = "a value held markup that does not balance"

    # In the arguments
    ENCODED_ARGUMENTS = "the arguments were written as a JSON string"
    WRAPPED_ARGUMENTS = "the arguments were wrapped in one more"
    REPEATED_ARGUMENT = "an argument was given twice, with one value"
    EXTRA_MEMBER = "the call had a member besides its name and arguments, which was left out"
    QUOTED_KEY = "an argument's name was written in quotes"
    DAMAGED_KEY_OPENER = "an argument's opening tag was missing or damaged"
    DAMAGED_VALUE_OPENER = "a value's opening tag was missing or damaged"
    DAMAGED_VALUE_CLOSER = "a value's closing tag was missing or damaged"

    # In the call
    MISSPELLED_NAME = "the tool's name was not written as it was offered"
    BAD_CALL_NUMBER = "the call's number was no number, and was left out"
    OTHER_SYNTAX = "the call was not written in the syntax of its format"
    MISSING_BRACE = "the call's last brace was missing"
    SURPLUS_BRACKETS = "there were more closing brackets than opening ones"
    UNCLOSED_LIST = "the list of calls was not closed"
    MISSING_OPENER = "the call's opening tag was missing or damaged"
    REPEATED_OPENER = "an opening tag was written twice"
    MISSING_CLOSER = "the call's closing tag was missing"
    WRONG_CLOSER = "the call ended with the closing tag of something else"
    SURPLUS_CLOSER = "there was a closing tag where nothing was open"
    STRAY_TEXT = "there was stray text among the tags of a call"
    MISSING_SECTION = "the opening tag around the call was missing"
    MISSING_SECTION_CLOSER = "the closing tag around the calls was missing"

    # In the turn
    CALLS_IN_REASONING = "the calls were written inside the reasoning"
    ANSWER_IN_REASONING = "the answer was written inside the reasoning"
    UNOPENED_REASONING = (
        "reasoning was closed when it was not open, so the text before it was read as the answer; "
        "if the prompt opens the reasoning, pass `prompt`"
    )
    INVENTED_TURN = "the model went on after its call and its stop token, and the rest was left out"
    UNKNOWN_HEADER_WORDS = "a message's header held words that mean nothing, which were left out"
    UNKNOWN_CHANNEL = "a message on an unknown channel was read as the answer"
    HIDDEN_MESSAGE = "a message that is not for the user was left out"

    def problem(self, text: str, index: int | None = None) -> Problem:
        return Problem("repaired", self.value, text, index, self.name.lower())


@unique
class Fault(Enum):
    BAD_SYNTAX = "the call does not follow its syntax"
    BAD_NAME = "the call has no usable name"
    BAD_KEY = "an argument's name holds quotes or markup"
    NO_CALL = "there is no call where the markup promises one"
    UNCLOSED_STRING = "a string never ends"
    UNCLOSED_VALUE = "a value never ends"
    UNCLOSED_HEADER = "a message's header never ends"
    UNFINISHED_CALL = "the call was left unfinished"
    LEFT_OVER = "the call seems to end, but more of it follows"
    LATE_ARGUMENT = "an argument stands after the call's closing tag"
    MISFIT = "the call is damaged, and its arguments do not fit the tool"
    AMBIGUOUS_BACKSLASHES = "a string's backslashes were not escaped, so its `\\t` or `\\n` may be no escape"
    CALL_IN_OPEN_CODE = "a call stood in a fence or in inline code that was never closed, so it is text"

    CUT_CALL = "the output was cut before the call was finished"
    CUT_HEADER = "the output was cut inside a message's header"

    UNKNOWN_TOOL = "the model called a tool that was not offered"
    BUILT_IN_TOOL = "the model addressed a built-in tool that was not offered"

    CALL_TOO_LONG = "the call is longer than the limit"
    NAME_TOO_LONG = "the tool's name is longer than the limit"
    KEY_TOO_LONG = "an argument's name is longer than the limit"
    TOO_DEEP = "the arguments are nested deeper than the limit"
    TOO_MANY_CALLS = "there are more calls than the limit"

    @property
    def kind(self) -> ProblemKind:
        return _KINDS.get(self, "malformed")

    def problem(self, text: str, index: int | None = None, detail: str = "") -> Problem:
        return Problem(self.kind, detail or self.value, text, index, self.name.lower())


_KINDS: Final[dict[Fault, ProblemKind]] = {
    Fault.CUT_CALL: "truncated",
    Fault.CUT_HEADER: "truncated",
    Fault.UNKNOWN_TOOL: "unknown_tool",
    Fault.BUILT_IN_TOOL: "unknown_tool",
    Fault.CALL_TOO_LONG: "limit",
    Fault.NAME_TOO_LONG: "limit",
    Fault.KEY_TOO_LONG: "limit",
    Fault.TOO_DEEP: "limit",
    Fault.TOO_MANY_CALLS: "limit",
}

GUESSES: Final = frozenset({Slip.UNESCAPED_QUOTES, Slip.REPEATED_ARGUMENT, Slip.MISSING_OPENER, Slip.MISSING_SECTION})
"""A reader gets past these by itself, but might be wrong to. The call counts only if its tool accepts it."""


class MalformedCall(Exception):
    """What the model wrote is not a call. The scanner stands at the fault."""

    def __init__(self, fault: Fault, detail: str = "", subject: str = "") -> None:
        self.fault = fault
        self.is_limit = fault.kind == "limit"
        self.detail = detail
        self.subject = subject
        """The name or the key that was refused."""


class Truncated(Exception):
    """The output was cut inside a call."""
