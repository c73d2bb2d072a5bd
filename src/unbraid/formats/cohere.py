"""Cohere's Command."""

from msgspec.structs import replace

from unbraid.declaration import Answer, Format, JsonCall, NamedCall, Section, Tagged, Tags, TypeFlag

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
    aliases=("cohere",),
    models="Command A Plus, North Mini Code",
    answer=Answer(("<|START_TEXT|>", "<|START_RESPONSE|>"), ("<|END_TEXT|>", "<|END_RESPONSE|>")),
)

COMMAND_R = Format(
    name="command_r",
    models="Command R, Command R+",
    calls=(
        JsonCall(
            "Action:\n```json\n",
            "```",
            separator=",\n    ",
            brackets=Tags("[\n    ", "\n]"),
            name_key="tool_name",
            arguments_key=("parameters", "arguments"),
        ),
    ),
    before_calls="\n",
    stop=COHERE_COMMAND3.stop,
)


# Not the dialect of `<cofl:value>` tags, which nest. As flagged values, a `list` would be read as a string.
COFL = replace(
    COHERE_COMMAND4,
    name="cofl",
    aliases=(),
    models="Cohere's cmd5 template, with `tool_param` tags",
    calls=(
        NamedCall(
            '<cofl:tool_call id="{id}" name="',
            '">',
            Tagged(
                '<cofl:tool_param name="',
                '">',
                "</cofl:tool_param>",
                flag=TypeFlag('" string="', '">', string="true", other="false"),
                xml_escapes=True,
            ),
            "</cofl:tool_call>",
            escaped_names=True,
        ),
    ),
    section=Section("<cofl:tool_calls>", "</cofl:tool_calls>"),
)

FORMATS = (COHERE_COMMAND3, COHERE_COMMAND4, COMMAND_R, COFL)
