"""Baidu's ERNIE."""

from unbraid.declaration import Answer, Format, Section, Tags
from unbraid.formats._shared import HERMES_CALL, invoke

ERNIE45 = Format(
    name="ernie45",
    models="ERNIE-4.5 Thinking",
    calls=(HERMES_CALL,),
    before_calls="\n",
    between_calls="\n\n",
    reasoning=(Tags("<think>\n", "\n</think>\n"),),
    answer=Answer("<response>\n", "\n</response>\n"),
    stop=("<|im_end|>", "</s>"),
)

ERNIE55 = Format(
    name="ernie55",
    models="ERNIE 5.5 Flash",
    calls=(invoke(line=""),),
    section=Section("<ernie:tool_call>\n", "\n</ernie:tool_call>"),
    between_calls="\n",
    reasoning=(Tags("<ernie:think>", "</ernie:think>"),),
    stop=("<|ernie:im_end|>",),
)

FORMATS = (ERNIE45, ERNIE55)
