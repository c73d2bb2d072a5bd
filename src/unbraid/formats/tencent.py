"""Tencent's Hunyuan and Hy."""

from msgspec.structs import replace

from unbraid.declaration import Answer, Format, JsonCall, NamedCall, Section, Tags
from unbraid.formats._shared import LIST, key_value

HUNYUAN_A13B = Format(
    name="hunyuan_a13b",
    models="Hunyuan-A13B",
    calls=(JsonCall("<tool_calls>", "</tool_calls>", separator=", ", brackets=LIST),),
    reasoning=(Tags("<think>\n", "\n</think>\n"),),
    answer=Answer(("<answer>\n", "助手："), "\n</answer>", holds_calls=True),
    stop=("<|eos|>",),
)


def _hy(name: str, line: str, name_end: tuple[str, ...]) -> Format:
    pairs = key_value("arg_key{suffix}", "arg_value{suffix}", line=line)
    return Format(
        name=name,
        calls=(NamedCall("<tool_call{suffix}>", name_end, pairs, "</tool_call{suffix}>"),),
        section=Section("<tool_calls{suffix}>" + line, line + "</tool_calls{suffix}>"),
        between_calls=line,
        reasoning=(Tags("<think{suffix}>", "</think{suffix}>"),),
        stop=("<｜hy_eos{suffix}｜>",),
    )


HY_V3 = replace(_hy("hy_v3", "\n", ("<tool_sep{suffix}>\n", "")), aliases=("hunyuan",), models="Tencent Hy3")
HY_V4 = replace(_hy("hy_v4", "", ("",)), models="Tencent Hy4")

FORMATS = (HUNYUAN_A13B, HY_V3, HY_V4)
