"""Mistral, in the shapes of all its tokenizer versions."""

from unbraid.declaration import Format, Json, JsonCall, Label, NamedCall, Tags
from unbraid.formats._shared import LIST, TIGHT_THINK

MISTRAL = Format(
    name="mistral",
    aliases=("ministral",),
    models="Mistral 7B v0.3, Nemo, Small, Medium and Large, Magistral, Devstral, Ministral",
    verified=("fixtures", "template"),
    calls=(
        NamedCall("[TOOL_CALLS]", ("[ARGS]", ""), Json(), label=Label("[CALL_ID]", "id")),
        JsonCall("[TOOL_CALLS] ", separator=", ", brackets=LIST),
    ),
    keeps_space=True,
    ids="nine_alphanumerics",
    reasoning=(Tags("[THINK]", "[/THINK]"), TIGHT_THINK),
    stop=("</s>",),
    turn=("[/INST]", "[/TOOL_RESULTS]"),
)

FORMATS = (MISTRAL,)
