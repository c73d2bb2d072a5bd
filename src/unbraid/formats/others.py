"""Vendors with one format each."""

from msgspec.structs import replace

from unbraid.declaration import Answer, Format, Json, JsonCall, NamedCall, Section, Tagged, Tags
from unbraid.formats._shared import CHATML_STOP, LIST, THINK, attribute_end, attribute_open, invoke

APERTUS = Format(
    name="apertus",
    aliases=("apertus2509",),
    models="Apertus 2509",
    calls=(JsonCall("<|tools_prefix|>", "<|tools_suffix|>", separator=", ", brackets=LIST, name_key=None),),
    reasoning=(Tags("<|inner_prefix|>", "<|inner_suffix|>"),),
    calls_in_reasoning=True,
    stop=("<|assistant_end|>",),
)

DOTS = Format(
    name="dots",
    models="dots3",
    calls=(invoke(padding="\n"), JsonCall()),
    section=Section("<dots_function_call>\n", "\n</dots_function_call>", each=True),
    before_calls="\n",
    between_calls="\n",
    reasoning=(THINK,),
)

ERGO = Format(
    name="ergo",
    models="Ergo",
    calls=(JsonCall("<ctrl3>", "<ctrl4>", compact=True),),
    reasoning=(Tags("<ctrl1>", "<ctrl2>"),),
    stop=("<ctrl100>",),
    turn=("<ctrl0>",),
)

INTERNLM = Format(
    name="internlm",
    aliases=("interns1",),
    models="InternLM2, InternLM2.5, Intern-S1",
    calls=(JsonCall("<|action_start|><|plugin|>\n", "<|action_end|>", arguments_key=("parameters", "arguments")),),
    reasoning=(THINK,),
    stop=("<|im_end|>",),
)

# Some detokenizers leave this model's spaces and newlines in their byte-level spellings, Ġ and Ċ.
MINICPM5 = Format(
    name="minicpm5",
    aliases=("minicpmv",),
    models="MiniCPM5",
    calls=(
        NamedCall(
            (*attribute_open("<function name="), '<functionĠname="', 'Ċ<functionĠname="'),
            (*attribute_end(), '"><arguments>'),
            Tagged(
                (*attribute_open("<param name="), '<paramĠname="', 'Ċ<paramĠname="'),
                attribute_end(),
                "</param>",
                xml_escapes=True,
            ),
            ("</function>", "Ċ</function>", "</arguments></function>"),
        ),
    ),
    before_calls="\n",
    between_calls="\n",
    reasoning=(THINK,),
    stop=CHATML_STOP,
)

PHI4_MINI_JSON = Format(
    name="phi4_mini_json",
    models="Phi-4-mini",
    # The bracket belongs to the marker: without it, `functools` is a word like any other.
    calls=(JsonCall("functools[", "]", separator=", "),),
    before_calls="\n",
    stop=("<|end|>", "<|endoftext|>"),
)


def _plamo(*tags: str) -> str:
    return "".join(f"<|plamo:{tag}:plamo|>" for tag in tags)


PLAMO3 = Format(
    name="plamo3",
    models="PLaMo 3",
    calls=(
        NamedCall(
            _plamo("begin_tool_request", "begin_tool_name"),
            _plamo("end_tool_name", "begin_tool_arguments") + "<|plamo:constrain|>json<|plamo:msg|>",
            Json(),
            _plamo("end_tool_arguments", "end_tool_request"),
        ),
    ),
    section=Section(_plamo("begin_tool_requests"), _plamo("end_tool_requests")),
    reasoning=(Tags(_plamo("begin_think"), _plamo("end_think")),),
    stop=("<|plamo:tag|>",),
    turn=("<|plamo:tag|>assistant<|plamo:msg|>",),
)

STEP3 = Format(
    name="step3",
    models="Step-3",
    calls=(
        replace(
            invoke("steptml:", line=""),
            open='<｜tool_call_begin｜>\nfunction<｜tool_sep｜><steptml:invoke name="',
            close="</steptml:invoke><｜tool_call_end｜>",
        ),
    ),
    section=Section("<｜tool_calls_begin｜>\n", "\n<｜tool_calls_end｜>"),
    before_calls="\n",
    between_calls="\n",
    reasoning=(Tags("<think>\n", "\n</think>\n"),),
)

FIREFUNCTION_V2 = replace(PHI4_MINI_JSON, name="firefunction_v2", models="FireFunction v2", stop=("<|eot_id|>",))

# Each part of a reply is a turn of its own, and what follows `assistant` in its header says which.
# So `<|im_end|>` alone must not stop the model.
_NEXT_TURN = "<|im_end|>\n<|im_start|>assistant"

HYPERCLOVAX = Format(
    name="hyperclovax",
    aliases=("hcx",),
    models="HyperCLOVA X SEED Think 14B",
    calls=(JsonCall("-> tool/function_call\n", separator=", ", brackets=LIST),),
    before_calls="\n",
    reasoning=(Tags("/think{newline}", _NEXT_TURN),),
    reasons_once=True,
    answer=Answer(("", "<|im_start|>assistant{newline}"), ("", "<|im_end|>", _NEXT_TURN + "{space}")),
    stop=("<|im_end|><|endofturn|>", "<|im_end|><|stop|>", "<|endofturn|>", "<|stop|>"),
    turn=("<|im_start|>assistant",),
)

NEMOTRON_NANO_V2 = Format(
    name="nemotron_nano_v2",
    aliases=("nemotron_deci",),
    models="Nemotron Nano v2",
    calls=(JsonCall("<TOOLCALL>", "</TOOLCALL>", separator=", ", brackets=LIST),),
    before_calls="\n",
    reasoning=(THINK,),
    stop=("<SPECIAL_12>",),
    turn=("<SPECIAL_11>Assistant",),
)

SARASHINA = Format(
    name="sarashina",
    models="Sarashina 2.2",
    # The opener is a special token, which servers often strip.
    calls=tuple(
        JsonCall(opener, separator=", ", brackets=LIST, literals="python") for opener in ("<|tool_calls|>", "")
    ),
    stop=("</s>",),
)

FORMATS = (
    *(APERTUS, DOTS, ERGO, INTERNLM, MINICPM5, PHI4_MINI_JSON, PLAMO3, STEP3),
    *(FIREFUNCTION_V2, HYPERCLOVAX, NEMOTRON_NANO_V2, SARASHINA),
)
