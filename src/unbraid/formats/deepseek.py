"""DeepSeek, TNG's merge of it, and GigaChat, whose later models borrow its markup language."""

from msgspec.structs import replace

from unbraid.declaration import Format, Json, JsonCall, NamedCall, Section, Tagged, TypeFlag
from unbraid.formats._shared import HERMES_CALL, LIST, THINK, TIGHT_THINK

_STOP = ("<｜end▁of▁sentence｜>",)

DEEPSEEK_V3 = Format(
    name="deepseek_v3",
    aliases=("cogito", "deepseek-r1", "deepseek-v3", "deepseek_r1", "deepseekv3"),
    models="DeepSeek V3, V3-0324, R1, R1-0528",
    verified=("fixtures", "template"),
    calls=(
        NamedCall(
            "<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
            ("\n```json\n", "\n```\n", "\n"),
            Json(),
            ("\n```<｜tool▁call▁end｜>", "<｜tool▁call▁end｜>"),
        ),
    ),
    section=Section("<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"),
    between_calls="\n",
    keeps_space=True,
    reasoning=(THINK,),
    stop=_STOP,
)

DEEPSEEK_V31 = replace(
    DEEPSEEK_V3,
    name="deepseek_v31",
    aliases=("deepseek3", "deepseekv31"),
    models="DeepSeek V3.1, V3.2-Exp",
    calls=(NamedCall("<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", Json(), "<｜tool▁call▁end｜>"),),
    between_calls="",
    reasoning=(TIGHT_THINK,),
)


def _markup_language(token: str, *sections: str) -> Format:
    # Models also double the bars, or write them in ASCII.
    tokens = token, token.replace("｜", "｜｜"), token.replace("｜", "|")

    def spelled(*tags: str) -> tuple[str, ...]:
        return tuple(tag.format(each) for each in tokens for tag in tags)

    parameters = Tagged(
        spelled('<{}parameter name="'),
        '">',
        spelled("</{}parameter>"),
        separator="\n",
        flag=TypeFlag('" string="', '">', string="true", other="false"),
        or_json=True,
    )
    call = NamedCall(spelled('<{}invoke name="'), '">\n', parameters, spelled("\n</{}invoke>"), self_closing='" />')
    return Format(
        name=token,
        calls=(call,),
        section=Section(
            spelled(*(f"<{{}}{section}>\n" for section in sections)),
            spelled(*(f"\n</{{}}{section}>" for section in sections)),
            optional=True,
        ),
        before_calls="\n\n",
        between_calls="\n",
        reasoning=(TIGHT_THINK,),
        stop=_STOP,
    )


DEEPSEEK_V32 = replace(
    _markup_language("｜DSML｜", "function_calls", "tool_calls"),
    name="deepseek_v32",
    aliases=("deepseekv32",),
    models="DeepSeek V3.2",
    verified=("fixtures",),
)

DEEPSEEK_V4 = replace(
    _markup_language("｜DSML｜", "tool_calls", "toolcalls", "tool", "function_calls"),
    name="deepseek_v4",
    aliases=("deepseek-v4", "deepseekv4"),
    models="DeepSeek V4",
    verified=("fixtures",),
)

DEEPSEEK_V41 = replace(
    _markup_language("｜DSML｜ ", "calls", "tool_calls", "function_calls"),
    name="deepseek_v41",
    aliases=("deepseek-v41", "deepseekv41"),
    models="DeepSeek V4.1",
    verified=("fixtures", "template"),
)

TNG_R1T2 = Format(
    name="tng_r1t2",
    models="DeepSeek-TNG-R1T2-Chimera, SmolLM2",
    verified=("recordings",),
    calls=(replace(HERMES_CALL, separator=", ", brackets=LIST),),
    before_calls="\n",
    between_calls="\n",
    reasoning=(THINK,),
    stop=(*_STOP, "<|im_end|>"),
)

GIGACHAT3 = Format(
    name="gigachat3",
    models="GigaChat 3 and 3.1",
    calls=(JsonCall(("<|function_call|>", "<|message_sep|>\n\nfunction call<|role_sep|>\n")),),
    stop=("</s>", "<|message_sep|>"),
)

GIGACHAT35 = replace(
    _markup_language("｜GCML｜", "tool_calls"),
    name="gigachat35",
    aliases=("gigachat4",),
    models="GigaChat 3.5 and 4",
    stop=GIGACHAT3.stop,
)

FORMATS = (DEEPSEEK_V3, DEEPSEEK_V31, DEEPSEEK_V32, DEEPSEEK_V4, DEEPSEEK_V41, TNG_R1T2, GIGACHAT3, GIGACHAT35)
