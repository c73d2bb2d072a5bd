"""OpenAI's Harmony, and the other formats made of messages that a header routes."""

from msgspec.structs import replace

from unbraid.declaration import BodyCall, Format, Json, JsonCall, Messages, NamedCall, Section, Tagged
from unbraid.formats._shared import invoke

_HARMONY = Messages(
    start="<|start|>assistant",
    end=("<|end|>", "<|call|>", "<|return|>"),
    body="<|message|>",
    channel="<|channel|>",
    recipient="to=",
    reasoning="<|channel|>analysis<|message|>",
    content=("<|channel|>final<|message|>", "<|channel|>commentary<|message|>"),
    preamble="<|channel|>commentary<|message|>",
    call=(
        "<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>",
        " to=functions.{name}<|channel|>commentary json<|message|>",
        " to=functions.{name}<|channel|>commentary <|constrain|>json<|message|>",
    ),
    call_end="<|call|>",
)

OPENAI = Format(
    name="openai",
    aliases=("gpt-oss", "harmony", "openai_gptoss"),
    models="gpt-oss",
    verified=("fixtures", "template"),
    calls=(BodyCall(Json()),),
    keeps_space=True,
    messages=_HARMONY,
    stop=("<|return|>", "<|call|>", "<|endoftext|>"),
)

BEAM = Format(
    name="beam",
    models="Reflection Beam",
    calls=(BodyCall(Tagged('<rfl:parameter name="', '">\n', "\n</rfl:parameter>", separator="\n")),),
    keeps_space=True,
    messages=replace(
        _HARMONY, call=" to={name}<|channel|>analysis <|constrain|>xml<|message|>", preamble="", call_end=""
    ),
    stop=("<|return|>", "<|call|>"),
)

MUSE = Format(
    name="muse",
    aliases=("glimmer", "muse_glimmer", "muse_spark", "musespark"),
    models="Muse Spark, Muse Glimmer",
    verified=("template",),
    calls=(invoke("atem:"),),
    section=Section("<atem:function_calls>\n", "\n</atem:function_calls>", each=True, optional=True),
    keeps_space=True,
    messages=Messages(
        start="<|start|>assistant",
        end=("<|eom|>", "<|eot|>"),
        body="<|message|>",
        recipient="to=",
        reasoning=" to=self<|message|>",
        content=(" to=user<|message|>", " to=commentary<|message|>"),
        preamble=" to=commentary<|message|>",
        hidden=" to=developer<|message|>",
        call=" to={name}<|message|>",
        bare_headers=True,
    ),
    stop=("<|eot|>", "<|end_of_text|>"),
)

INKLING = Format(
    name="inkling",
    aliases=("inkling2",),
    models="Inkling, Inkling 2",
    verified=("template",),
    calls=(JsonCall(arguments_key=("args", "arguments"), compact=True),),
    keeps_space=True,
    messages=Messages(
        start="<|message_model|>",
        end=("<|end_message|>", "<|content_model_end_sampling|>"),
        body=(
            "<|content_thinking|>",
            "<|content_text|>",
            "<|content_invoke_tool_json|>",
            "<|content_invoke_tool_text|>",
        ),
        reasoning="<|content_thinking|>",
        content=("<|content_text|>", "<|content_invoke_tool_text|>"),
        call=("{name}<|content_invoke_tool_json|>", "<|content_invoke_tool_json|>"),
    ),
    stop=("<|content_model_end_sampling|>",),
)

# Its tokenizer puts a space after each special token.
LLM_JP = replace(
    OPENAI,
    name="llm_jp",
    aliases=(),
    models="LLM-jp 4.1",
    verified=(),
    messages=replace(
        _HARMONY,
        start="<|start|> assistant",
        body=("<|message|>{space}", "<|message|>"),
        reasoning="<|channel|> analysis<|message|>{space}",
        content=("<|channel|> final<|message|>{space}", "<|channel|> commentary<|message|>{space}"),
        preamble="<|channel|> commentary<|message|>{space}",
        call=(
            "<|channel|> commentary to=functions.{name} <|constrain|> json<|message|>{space}",
            " to=functions.{name}<|channel|> commentary <|constrain|> json<|message|>{space}",
        ),
        call_end="",
    ),
)

SOLAR_OPEN = Format(
    name="solar_open",
    models="Solar Open 100B",
    calls=(NamedCall("<|tool_call:begin|>{id}<|tool_call:name|>", "<|tool_call:args|>", Json(), "<|tool_call:end|>"),),
    keeps_space=True,
    messages=Messages(
        start="<|begin|>assistant",
        end=("<|end|>", "<|calls|>", "<|flush|>"),
        body=("<|think|>", "<|content|>", "<|tool_calls|>"),
        reasoning="<|think|>",
        content="<|content|>",
        call="<|tool_calls|>",
    ),
    stop=("<|flush|>", "<|calls|>", "<|endoftext|>"),
)

FORMATS = (OPENAI, BEAM, MUSE, INKLING, LLM_JP, SOLAR_OPEN)
