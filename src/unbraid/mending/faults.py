"""Everything that mending reports. A fault's value is its problem's `code`."""

from enum import Enum

from unbraid.events import Problem, ProblemKind


class Fault(str, Enum):
    """Those of the kind `repaired` changed the reply. With any other, the text concerned is passed on as it came."""

    kind: ProblemKind
    message: str

    def __new__(cls, code: str, kind: ProblemKind = "repaired", message: str = "") -> "Fault":
        fault = str.__new__(cls, code)
        fault._value_, fault.kind, fault.message = code, kind, message
        return fault

    CALL_IN_CONTENT = "call_in_content", "repaired", "a call was left in the answer"
    CALL_IN_REASONING = "call_in_reasoning", "repaired", "a call was left at the end of the reasoning"
    CALL_IN_ERROR = "call_in_error", "repaired", "a call was sent back inside an error"
    REASONING_IN_CONTENT = "reasoning_in_content", "repaired", "reasoning was left in the answer"
    STRIPPED_TOKENS = "stripped_tokens", "repaired", "the markup had lost its special tokens, or was respelled"
    TIED_FORMATS = "tied_formats", "repaired", "formats that fit equally give other arguments; the commonest was used"
    STRAY_MARKUP = "stray_markup", "repaired", "markup was left beside the reply"
    STOP_TOKEN = "stop_token", "repaired", "a stop token was left in the answer"
    DUPLICATE_CALL = "duplicate_call", "repaired", "a call was sent twice"
    SURPLUS_CALL = "surplus_call", "repaired", "the request allows one call, so a further one was left out"
    MARKUP_IN_NAME = "markup_in_name", "repaired", "a call's name held markup"
    GLUED_CALLS = "glued_calls", "repaired", "several calls were sent as one"
    DOUBLE_ENCODED = "double_encoded", "repaired", "a call's arguments were encoded twice"
    WRONG_TYPE = "wrong_type", "repaired", "an argument had a type that its schema does not allow"

    UNMENDED_CALL = "unmended_call", "malformed", "the text holds a call that is broken, or that does not end the reply"
    UNOFFERED_CALL = "unoffered_call", "unknown_tool", "a call names a tool that the request does not offer"
    UNFIT_CALL = "unfit_call", "malformed", "the text holds a call that does not fit its tool"
    ECHOED_CALL = "echoed_call", "malformed", "the text repeats a call that stands in the request"
    BROKEN_ARGUMENTS = "broken_arguments", "malformed", "a call's arguments are not a JSON object"
    UNFIT_ARGUMENTS = "unfit_arguments", "malformed", "a call's arguments do not fit its tool"
    LATE_REASONING = "late_reasoning", "malformed", "reasoning was streamed as the answer before its closer came"
    EMPTY_REPLY = "empty_reply", "malformed", "the reply has no answer and no call"
    MISSING_CALL = "missing_call", "malformed", "the finish reason is tool_calls, but the reply has no call"
    HOLD_EXCEEDED = "hold_exceeded", "limit", "too much of the stream was held, so it was released as it came"

    def problem(self, text: str, index: int | None = None) -> Problem:
        return Problem(self.kind, self.message, text, index, self.value)
