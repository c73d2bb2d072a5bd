"""Cohere's Command."""

from msgspec.structs import replace

from unbraid.declaration import Answer, Format, JsonCall, Tags

COHERE_COMMAND3 = Format(
    name="cohere_command3",
    models="Command R7B, Command A, Command A Reasoning",
    calls=(
        JsonCall(
            "<|START_ACTION|>",
            "<|END_ACTION|>",
            separator=",\n    ",
            brackets=Tags("[\n    ", "\n]"),
            name_key="tool_name",
            arguments_key=("parameters", "arguments"),
            id_key="tool_call_id",
        ),
    ),
    reasoning=(Tags("<|START_THINKING|>", "<|END_THINKING|>"),),
    answer=Answer("<|START_RESPONSE|>", "<|END_RESPONSE|>"),
    stop=("<|END_OF_TURN_TOKEN|>",),
)

COHERE_COMMAND4 = replace(
    COHERE_COMMAND3,
    name="cohere_command4",
    models="Command A Plus, North Mini Code",
    answer=Answer(("<|START_TEXT|>", "<|START_RESPONSE|>"), ("<|END_TEXT|>", "<|END_RESPONSE|>")),
)

FORMATS = (COHERE_COMMAND3, COHERE_COMMAND4)
