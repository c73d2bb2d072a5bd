"""Moonshot's Kimi."""

from unbraid.declaration import Answer, Format, Json, Label, NamedCall, Section, Tagged, Tags, TypeFlag
from unbraid.formats._shared import TIGHT_THINK

KIMI_K2 = Format(
    name="kimi_k2",
    aliases=("kimi",),
    models="Kimi K2 to K2.6, Kimi-VL's reasoning",
    verified=("fixtures",),
    calls=(
        NamedCall(
            "<|tool_call_begin|>",
            "<|tool_call_argument_begin|>",
            Json(),
            "<|tool_call_end|>",
            name_prefix="functions.",
            label=Label(":", "counter"),
        ),
    ),
    section=Section(
        ("<|tool_calls_section_begin|>", "<|tool_call_section_begin|>"),
        ("<|tool_calls_section_end|>", "<|tool_call_section_end|>"),
        optional=True,
    ),
    keeps_space=True,
    reasoning=(TIGHT_THINK, Tags("◁think▷", "◁/think▷")),
    stop=("<|im_end|>",),
)

_SEP = '"<|sep|>'
_RESPONSE = Answer("<|open|>response<|sep|>", "<|close|>response<|sep|>", always=True)

KIMI_K3 = Format(
    name="kimi_k3",
    models="Kimi K3",
    verified=("fixtures",),
    calls=(
        NamedCall(
            '<|open|>call tool="',
            (_SEP, f'{_SEP}<|open|>json type="object{_SEP}'),
            Tagged(
                '<|open|>argument key="',
                _SEP,
                "<|close|>argument<|sep|>",
                flag=TypeFlag('" type="', _SEP),
                or_json=True,
            ),
            ("<|close|>call<|sep|>", "<|close|>json<|sep|><|close|>call<|sep|>"),
            label=Label('" index="', "position"),
            escaped_names=True,
        ),
    ),
    section=Section("<|open|>tools<|sep|>", "<|close|>tools<|sep|>"),
    keeps_space=True,
    # The model sometimes goes on to the response without closing its thought.
    reasoning=(
        Tags("<|open|>think<|sep|>", ("<|close|>think<|sep|>", "<|open|>response<|sep|>", "<|close|>response<|sep|>")),
    ),
    answer=_RESPONSE,
    stop=("<|close|>message<|sep|>", "<|end_of_msg|>"),
    turn=('<|open|>message role="assistant"<|sep|>',),
)

FORMATS = (KIMI_K2, KIMI_K3)
