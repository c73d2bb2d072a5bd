"""GLM, and the families that also give each key an element of its own."""

from msgspec.structs import replace

from unbraid.declaration import Format, JsonCall, NamedCall, Section, Tagged, Tags, TypeFlag
from unbraid.formats._shared import HERMES_CALL, TIGHT_THINK, key_value

# GLM-4.5 puts each element on its own line, and sometimes writes the newline as a backslash and an n.
_PAIRS = Tagged(("<arg_key>", r"\n<arg_key>"), ("</arg_key><arg_value>", r"</arg_key>\n<arg_value>"), "</arg_value>")

GLM47 = Format(
    name="glm47",
    aliases=("flint", "glm", "glm-4.7", "glm-ocr", "glm45", "laguna", "ling3", "poolside-v1", "poolside_v1", "spark25"),
    models="GLM-4.5 to 5.3, Laguna, Ling 3, Spark 2.5, Flint",
    verified=("fixtures", "template"),
    calls=(NamedCall("<tool_call>", "", _PAIRS, ("</tool_call>", r"\n</tool_call>")),),
    reasoning=(TIGHT_THINK,),
    stop=("<|observation|>", "<|user|>", "<|endoftext|>", "</assistant>", "<|role_end|>", "<｜end▁of▁sentence｜>"),
    turn=("<assistant>", "<role>ASSISTANT</role>"),
)

IQUEST_Q1 = Format(
    name="iquest_q1",
    models="IQuest-Q1",
    calls=(NamedCall("<iquest_tool_call>", "", key_value(), "</iquest_tool_call>"),),
    reasoning=(TIGHT_THINK,),
)

XING4_0 = Format(
    name="xing4_0",
    models="Xing4.0",
    calls=(
        NamedCall("<tool_call>", "", replace(key_value("param_key", "param_value"), or_json=True), "</tool_call>"),
        HERMES_CALL,
    ),
    reasoning=(TIGHT_THINK,),
)

LONGCAT = Format(
    name="longcat",
    models="LongCat-Flash",
    calls=(
        JsonCall("<longcat_tool_call>\n", "\n</longcat_tool_call>"),
        NamedCall(
            "<longcat_tool_call>",
            "\n",
            key_value("longcat_arg_key", "longcat_arg_value", line="\n"),
            "</longcat_tool_call>",
        ),
    ),
    before_calls="\n",
    between_calls="\n",
    reasoning=(Tags("<longcat_think>\n", "\n</longcat_think>\n"),),
    stop=("</longcat_s>",),
    turn=("<longcat_assistant>", "ASSISTANT:"),
)

_K2_PAIRS = replace(
    key_value("ifm|arg_key", "ifm|arg_value", line="\n"),
    flag=TypeFlag("</ifm|arg_key>\n<ifm|arg_type>", "</ifm|arg_type>\n<ifm|arg_value>", rendered=False),
)

K2_HORIZON = Format(
    name="k2_horizon",
    models="IFM K2 Horizon",
    calls=(
        NamedCall("<ifm|tool_call>", "\n", _K2_PAIRS, "</ifm|tool_call>"),
        JsonCall("<ifm|tool_call>", "</ifm|tool_call>"),
    ),
    section=Section("<ifm|tool_calls>\n", "\n</ifm|tool_calls>"),
    between_calls="\n",
    reasoning=(
        Tags("<ifm|think>\n", "</ifm|think>"),
        *(Tags(f"<ifm|{tag}>\n", (f"</ifm|{tag}>", "</ifm|think>")) for tag in ("think_fast", "think_faster")),
    ),
    stop=("<|ifm|im_end|>",),
)

FORMATS = (GLM47, IQUEST_Q1, XING4_0, LONGCAT, K2_HORIZON)
