"""Google's Gemma."""

from unbraid.declaration import Format, NamedCall, Quoted, Tags

GEMMA4 = Format(
    name="gemma4",
    aliases=("gemma4-no-thinking",),
    models="Gemma 4, DiffusionGemma",
    verified=("fixtures", "template"),
    calls=(NamedCall(("<|tool_call>call:", "<|tool_call>:", "<|tool_call>"), "", Quoted('<|"|>'), "<tool_call|>"),),
    keeps_space=True,
    reasoning=(Tags(("<|channel>thought\n", "<|channel>"), "\n<channel|>"),),
    stop=("<turn|>", "<|tool_response>", "<eos>"),
    turn=("<|turn>model", "<tool_response|>"),
)

FUNCTIONGEMMA = Format(
    name="functiongemma",
    aliases=("function_gemma",),
    models="FunctionGemma 270M",
    calls=(
        NamedCall(
            ("<start_function_call>call:", "<start_function_call>"), "", Quoted("<escape>"), "<end_function_call>"
        ),
    ),
    keeps_space=True,
    stop=("<end_of_turn>", "<start_function_response>", "<eos>"),
    turn=("<start_of_turn>model", "<end_function_response>"),
)

FORMATS = (GEMMA4, FUNCTIONGEMMA)
