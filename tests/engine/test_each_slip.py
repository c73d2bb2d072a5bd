"""Each slip has a case, and a look-alike that is no such slip. Both are model-labelled."""

import pytest

from tests.support import calls_of, codes_of, read, render, tool
from unbraid.engine.slips import Slip

TOOLS = [tool("f", s="string", n="integer", on="boolean"), tool("g")]
X = {"s": "x"}
CALL = '{"name": "f", "arguments": {"s": "x"}}'
ANSWER = "<|channel|>final<|message|>Hi"


def hermes(arguments):
    return f'<tool_call>{{"name": "f", "arguments": {arguments}}}</tool_call>'


def glm(*pairs):
    return (
        "<tool_call>f" + "".join(f"<arg_key>{k}</arg_key><arg_value>{v}</arg_value>" for k, v in pairs) + "</tool_call>"
    )


def edited(format, old, new, arguments=X):
    text = render(format, ("f", arguments))
    assert old in text
    return text.replace(old, new, 1)


def written(format, value):
    return render(format, ("f", {"s": value}))


# The format, an output with the slip, the arguments that it gives `f`, and the look-alike.
CASES = {
    Slip.TRAILING_COMMA: ("hermes", hermes('{"s": "x",}'), X, hermes('{"s": "x,}"}')),
    Slip.PYTHON_CONSTANT: ("hermes", hermes('{"on": True}'), {"on": True}, hermes('{"s": "True"}')),
    Slip.RAW_CONTROL_CHARACTER: ("hermes", hermes('{"s": "a\nb"}'), {"s": "a\nb"}, hermes('{"s":\n"a"}')),
    Slip.INVALID_ESCAPE: ("hermes", hermes(r'{"s": "\d"}'), {"s": r"\d"}, hermes(r'{"s": "\\d"}')),
    Slip.UNESCAPED_QUOTES: ("lfm2", edited("lfm2", "x", "it's"), {"s": "it's"}, written("lfm2", "it's")),
    Slip.LEADING_ZEROS: ("glm47", glm(("n", "08")), {"n": 8}, glm(("s", "08"))),
    Slip.WRONG_TYPE: (
        "deepseek_v32",
        edited("deepseek_v32", '"false"', '"true"', {"n": 6}),
        {"n": 6},
        written("deepseek_v32", "6"),
    ),
    Slip.UNKNOWN_TYPE_FLAG: (
        "deepseek_v32",
        edited("deepseek_v32", '"true"', '"yes"'),
        X,
        written("deepseek_v32", 'string="yes"'),
    ),
    Slip.MISSING_TYPE_FLAG: (
        "deepseek_v32",
        edited("deepseek_v32", '" string="true', "true"),
        {"strue": "x"},
        edited("deepseek_v32", '" string="true', ""),
    ),
    Slip.TAG_AT_VALUE_EDGE: (
        "minimax_m2",
        written("minimax_m2", '">x'),
        {"s": '">x'},
        written("minimax_m2", 'a">x'),
    ),
    Slip.UNBALANCED_VALUE: (
        "glm47",
        glm(("s", "a <arg_value> b")),
        {"s": "a <arg_value> b"},
        glm(("s", "a <arg_value>b</arg_value> c")),
    ),
    Slip.ENCODED_ARGUMENTS: ("hermes", hermes(r'"{\"s\": \"x\"}"'), X, hermes(r'{"s": "{\"s\": \"x\"}"}')),
    Slip.WRAPPED_ARGUMENTS: ("hermes", hermes('{"input": {"s": "x"}}'), X, hermes('{"input": {"other": "x"}}')),
    Slip.REPEATED_ARGUMENT: ("glm47", glm(("s", "x"), ("s", "x")), X, glm(("s", "x"), ("s", "y"))),
    Slip.EXTRA_MEMBER: ("hermes", hermes('{"s": "x"}, "why": "so"'), X, hermes('{"s": "x"}, "n": 1')),
    Slip.QUOTED_KEY: ("glm47", glm(('"s"', "x")), X, glm(("s", '"x"'))),
    Slip.DAMAGED_KEY_OPENER: ("glm47", edited("glm47", "<arg_key>", "arg_key>"), X, glm(("s", "arg_key>"))),
    Slip.DAMAGED_VALUE_OPENER: ("glm47", edited("glm47", "<arg_value>", ""), X, glm(("s", ""))),
    Slip.DAMAGED_VALUE_CLOSER: ("glm47", edited("glm47", "</arg_value>", ""), X, glm(("s", "a </tool_call> b"))),
    Slip.MISSPELLED_NAME: (
        "hermes",
        edited("hermes", '"f"', '"functions.f"'),
        X,
        edited("hermes", '"f"', '"functions.h"'),
    ),
    Slip.BAD_CALL_NUMBER: ("kimi_k3", edited("kimi_k3", '"1"', '"one"'), X, edited("kimi_k3", '"1"', '"7"')),
    Slip.OTHER_SYNTAX: ("glm47", '<tool_call>f{"s": "x"}</tool_call>', X, glm(("s", '{"s": "x"}'))),
    Slip.MISSING_BRACE: ("hermes", hermes('{"s": "x"'), X, hermes('{"s": "x"').replace("}", "")),
    Slip.SURPLUS_BRACKETS: ("hermes", hermes('{"s": "x"}}'), X, hermes('{"s": "x}}"}')),
    Slip.UNCLOSED_LIST: ("pythonic", "[f(s='x')", X, "[f(s='x') for x in y]"),
    Slip.MISSING_OPENER: ("hermes", CALL + "</tool_call>", X, f"Send {CALL} to it."),
    Slip.REPEATED_OPENER: ("hermes", "<tool_call>" + hermes('{"s": "x"}'), X, hermes('{"s": "<tool_call>"}')),
    Slip.MISSING_CLOSER: ("hermes", "<tool_call>" + CALL, X, "<tool_call>" + CALL[:-3]),
    Slip.WRONG_CLOSER: (
        "hermes",
        f"<tool_call>{CALL}</tool_response>",
        X,
        f"<tool_call>{CALL}</tool_call></tool_response>",
    ),
    Slip.SURPLUS_CLOSER: (
        "hermes",
        f"<tool_call>{CALL}</tool_call></tool_call>",
        X,
        f"<tool_call>{CALL}</tool_call>\nIt ends in </tool_call> too.",
    ),
    Slip.STRAY_TEXT: ("hermes", f"<tool_call>{CALL} Done.</tool_call>", X, f"<tool_call>{CALL}</tool_call> Done."),
    Slip.MISSING_SECTION: (
        "qwen3_coder",
        edited("qwen3_coder", "<tool_call>", ""),
        X,
        "The tag <function=f> begins a call.",
    ),
    Slip.MISSING_SECTION_CLOSER: (
        "qwen3_coder",
        edited("qwen3_coder", "</tool_call>", ""),
        X,
        edited("qwen3_coder", "\n</tool_call>", "</tool_call>"),
    ),
    Slip.CALLS_IN_REASONING: (
        "hermes",
        f"<think><tool_call>{CALL}</tool_call></think>",
        X,
        f"<think><tool_call>{CALL}</tool_call></think>No.",
    ),
    Slip.ANSWER_IN_REASONING: (
        "kimi_k3",
        "<|open|>think<|sep|>Hi<|close|>response<|sep|>",
        None,
        "<|open|>response<|sep|>Hi<|close|>response<|sep|>",
    ),
    Slip.UNOPENED_REASONING: ("hermes", "Hm.\n</think>\nHi", None, "Write `</think>` there."),
    Slip.INVENTED_TURN: (
        "hermes",
        f"<tool_call>{CALL}</tool_call><|im_end|>It is sunny.",
        X,
        "A turn ends in <|im_end|> there.",
    ),
    Slip.UNKNOWN_HEADER_WORDS: ("harmony", "<|channel|>final so<|message|>Hi", None, ANSWER + " final so"),
    Slip.UNKNOWN_CHANNEL: ("harmony", "<|channel|>last<|message|>Hi", None, "<|channel|>commentary<|message|>Hi"),
    Slip.HIDDEN_MESSAGE: ("muse", " to=developer<|message|>Hi", None, " to=user<|message|>Hi to=developer"),
}


@pytest.mark.parametrize("slip", Slip, ids=lambda slip: slip.name.lower())
def test_a_slip_is_reported_and_its_look_alike_is_not(slip):
    format, slipped, arguments, look_alike = CASES[slip]
    message = read(slipped, format, tools=TOOLS)
    assert codes_of(message) == [slip.name.lower()]
    assert calls_of(message) == ([] if arguments is None else [("f", arguments)])
    assert slip.name.lower() not in codes_of(read(look_alike, format, tools=TOOLS))
