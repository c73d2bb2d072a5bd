"""Qwen, and the families that took up its two formats."""

from msgspec.structs import replace

from unbraid.declaration import Format, JsonCall, NamedCall, Section, Tagged, Tags
from unbraid.formats._shared import CHATML_STOP, HERMES_CALL, LIST, THINK, TIGHT_THINK

HERMES = Format(
    name="hermes",
    aliases=(
        *("granite4", "holo2", "json_tools", "qwen", "qwen3", "qwen3-thinking", "qwen3-vl-instruct"),
        *("qwen3-vl-thinking", "qwen3_json", "ripple", "trinity"),
    ),
    models="Hermes 2 Pro and 3, Qwen2.5, QwQ, Qwen3, Granite 4.0, Ripple, Trinity",
    verified=("fixtures", "template", "recordings"),
    calls=(HERMES_CALL,),
    before_calls="\n",
    between_calls="\n",
    reasoning=(THINK,),
    stop=(*CHATML_STOP, "<|end_of_text|>", "<|eot_id|>"),
)

_PARAMETERS = Tagged("<parameter=", ">\n", "\n</parameter>\n")
_FUNCTION = NamedCall("<function=", ">\n", _PARAMETERS, "</function>")
_UNPADDED_FUNCTION = replace(_FUNCTION, arguments=Tagged("<parameter=", ">", "</parameter>\n"))


def _wrapper(tag: str, optional: bool = True) -> Section:
    return Section(f"<{tag}>\n", f"\n</{tag}>", each=True, optional=optional)


QWEN3_CODER = Format(
    name="qwen3_coder",
    aliases=(
        *("granite_thinking_parser", "granite_toolcall_parser", "nanbeige", "nemotron-3-nano", "nemotron_3"),
        *("nemotron-3.5-nano", "nemotron_v3", "ornith", "qwen3-coder", "qwen3.5", "qwen3_xml", "step3p5", "step5"),
    ),
    models="Qwen3-Coder, Qwen3.5 to 3.8, Nemotron 3, Granite 4.2, Step-3.5 to 5, Nanbeige",
    verified=("fixtures", "template"),
    calls=(_FUNCTION,),
    section=_wrapper("tool_call"),
    before_calls="\n\n",
    between_calls="\n",
    reasoning=(THINK,),
    stop=CHATML_STOP,
)
_VARIANT = replace(QWEN3_CODER, aliases=(), verified=())

QWEN4 = replace(
    _VARIANT,
    name="qwen4",
    models="Qwen4",
    calls=(replace(_FUNCTION, arguments=replace(_PARAMETERS, whole_lines=True)),),
    section=_wrapper("tool_call", optional=False),
    reasoning=(TIGHT_THINK,),
    reasons_once=True,
)

ZAYA = replace(
    _VARIANT,
    name="zaya",
    aliases=("zaya_xml", "zyphra_xml"),
    models="Zyphra ZAYA1",
    section=_wrapper("zyphra_tool_call"),
)

MIMO = replace(
    _VARIANT,
    name="mimo",
    models="Xiaomi MiMo V2 to V2.6",
    calls=(_UNPADDED_FUNCTION,),
    before_calls="",
    between_calls="",
    reasoning=(TIGHT_THINK,),
)

SEED_OSS = replace(
    _VARIANT,
    name="seed_oss",
    models="Seed-OSS",
    calls=(_UNPADDED_FUNCTION,),
    section=_wrapper("seed:tool_call"),
    reasoning=(Tags("<seed:think>", "</seed:think>"),),
    stop=("<seed:eos>",),
    turn=("<seed:bos>assistant",),
)

# Its template teaches `<tool_call>`, but it was not trained on that, and copies the tags around the list of tools.
QWEN25_CODER = replace(
    HERMES,
    name="qwen25_coder",
    aliases=("qwen2_5_coder",),
    models="Qwen2.5-Coder",
    verified=(),
    # With `parameters`, an object between those tags is a tool's definition.
    calls=(HERMES_CALL, JsonCall("<tools>\n", "\n</tools>", separator=", ", brackets=LIST, arguments_key="arguments")),
)

FORMATS = (HERMES, QWEN3_CODER, QWEN4, ZAYA, MIMO, SEED_OSS, QWEN25_CODER)
