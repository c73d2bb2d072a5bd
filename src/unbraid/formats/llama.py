"""Meta's Llama, and the other formats whose calls are Python or need no marker."""

from msgspec.structs import replace

from unbraid.declaration import Answer, Format, Json, JsonCall, NamedCall, PythonCall
from unbraid.formats._shared import CHATML_STOP, HERMES_CALL, LIST, TIGHT_THINK

_STOP = ("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|eot|>", "<|eom|>")
_OBJECTS = JsonCall(separator="; ", arguments_key=("parameters", "arguments"))
_ARRAY = JsonCall(separator=", ", brackets=LIST)

LLAMA3_JSON = Format(
    name="llama3_json",
    aliases=("llama3", "llama4_json"),
    models="Llama 3.1 to 3.3, Llama 4 prompted for JSON",
    verified=("fixtures", "template"),
    calls=(
        _OBJECTS,
        replace(_OBJECTS, open="<|python_tag|>"),
        replace(_OBJECTS, open="<|python_start|>", close="<|python_end|>"),
    ),
    keeps_space=True,
    stop=_STOP,
)

PYTHONIC = Format(
    name="pythonic",
    aliases=("llama4_pythonic",),
    models="Llama 3.2 1B and 3B, Llama 4, ToolACE",
    verified=("fixtures",),
    calls=(PythonCall(), PythonCall("<|python_start|>", "<|python_end|>"), PythonCall("<|python_tag|>")),
    keeps_space=True,
    stop=_STOP,
)

XLAM = Format(
    name="xlam",
    models="Salesforce xLAM",
    calls=(_ARRAY, replace(_ARRAY, open="[TOOL_CALLS]"), HERMES_CALL),
    before_calls="\n",
    fenced_calls=True,
    reasoning=(TIGHT_THINK,),
    stop=(*_STOP, *CHATML_STOP, "</s>"),
)

LFM2 = Format(
    name="lfm2",
    aliases=("lfm2-thinking",),
    models="LFM2, LFM2.5",
    verified=("template",),
    calls=(
        PythonCall("<|tool_call_start|>", "<|tool_call_end|>", loose_quotes=True),
        replace(_ARRAY, open="<|tool_call_start|>", close="<|tool_call_end|>"),
    ),
    reasoning=(TIGHT_THINK,),
    stop=CHATML_STOP,
)

OLMO3 = Format(
    name="olmo3",
    aliases=("olmo3-think",),
    models="Olmo 3",
    verified=("template",),
    calls=(PythonCall("<function_calls>", "</function_calls>", separator="\n", brackets=None, literals="json"),),
    reasoning=(TIGHT_THINK,),
    stop=CHATML_STOP,
)

FUNCTIONARY_V31 = Format(
    name="functionary_v31",
    models="Functionary 3.1, Llama 3.1 prompted for `<function=`",
    calls=(NamedCall("<function=", ">", Json(), "</function>"),),
    keeps_space=True,
    stop=_STOP,
)

# The prompt ends with the first `>>>`. An answer is addressed to `all`, as a call is to its tool.
FUNCTIONARY_V32 = Format(
    name="functionary_v32",
    models="Functionary 3.2",
    calls=(NamedCall(">>>", "\n", Json()),),
    keeps_space=True,
    answer=Answer(">>>all{newline}", ""),
    stop=_STOP,
)

FORMATS = (LLAMA3_JSON, PYTHONIC, XLAM, LFM2, OLMO3, FUNCTIONARY_V31, FUNCTIONARY_V32)
