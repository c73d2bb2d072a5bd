"""IBM's Granite before 4.0, which writes `hermes`."""

from unbraid.declaration import Answer, Format, JsonCall, Tags
from unbraid.formats._shared import LIST, TIGHT_THINK

GRANITE = Format(
    name="granite",
    models="Granite 3.0 to 3.3",
    calls=(JsonCall(("<|tool_call|>", "<tool_call>"), separator=", ", brackets=LIST),),
    reasoning=(
        Tags(
            ("Here is my thought process:\n", "Here's my thought process:"),
            ("\nHere is my response:\n", "Here's my response:"),
        ),
        TIGHT_THINK,
    ),
    answer=Answer(("", "<response>"), ("", "</response>")),
    stop=("<|end_of_text|>",),
)

GRANITE_20B_FC = Format(
    name="granite_20b_fc",
    aliases=("granite-20b-fc",),
    models="granite-20b-functioncalling",
    calls=(JsonCall("<function_call> "),),
    before_calls="\n",
    between_calls="\n",
    stop=("<|endoftext|>",),
    turn=("ASSISTANT:",),
)

FORMATS = (GRANITE, GRANITE_20B_FC)
