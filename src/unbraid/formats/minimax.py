"""MiniMax."""

from unbraid.declaration import Format, NamedCall, Nested, Section, Tags
from unbraid.formats._shared import THINK, attribute_end, attribute_open, invoke

MINIMAX_M2 = Format(
    name="minimax_m2",
    aliases=("minimax", "minimax-append-think", "minimax-m2", "minimax_m2_append_think"),
    models="MiniMax M2 series",
    calls=(invoke(),),
    section=Section("<minimax:tool_call>\n", "\n</minimax:tool_call>", optional=True),
    before_calls="\n",
    between_calls="\n",
    reasoning=(THINK,),
    stop=("[e~[",),
    turn=("]~b]ai",),
)

_TAG = "]<]minimax[>["

MINIMAX_M3 = Format(
    name="minimax_m3",
    aliases=("minimax-m3",),
    models="MiniMax M3",
    calls=(NamedCall(attribute_open(f"{_TAG}<invoke name="), attribute_end(), Nested(_TAG), f"{_TAG}</invoke>"),),
    section=Section(f"{_TAG}<tool_call>\n", f"\n{_TAG}</tool_call>", optional=True),
    between_calls="\n",
    reasoning=(Tags("<mm:think>", "</mm:think>"),),
    stop=MINIMAX_M2.stop,
    turn=MINIMAX_M2.turn,
)

FORMATS = (MINIMAX_M2, MINIMAX_M3)
