"""Stand-ins for the main families of models: the files from which an engine starts, and how each writes."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tests.detection import vendors
from tests.engines.rigs.model_folder import model_folder, update_json
from tests.engines.rigs.real_vocabularies import ergo_folder, gpt_oss_folder, mistral_folder

THOUGHT = "Let me see."


@dataclass(frozen=True, eq=False)
class Family:
    name: str
    format: str | None
    """`None` if its template writes no calls."""
    build: Callable[[Path], Path]
    call_syntax: str = ""
    opener: str = ""
    """What the model writes before its reasoning, where the prompt does not."""
    closer: str = ""
    answer_syntax: str = "TEXT"
    thinking: dict = field(default_factory=dict)
    """The template's variables that switch reasoning on."""
    own_parsers: dict = field(default_factory=dict)
    """The engines' tool and reasoning parsers for it."""

    @property
    def reasoning(self):
        return self.opener + THOUGHT + self.closer if self.closer else ""

    def answer(self, text):
        return self.answer_syntax.replace("TEXT", text)

    def call(self, name="weather", key="city", value="Oslo"):
        return self.call_syntax.replace("NAME", name).replace("KEY", key).replace("VALUE", value)


def _with_template(name, special, plain=""):
    return lambda folder: model_folder(
        folder, chat_template=vendors.source(name), special_tokens=special.split(), plain_tokens=plain.split()
    )


def _without_template(folder, architecture, special, plain=""):
    model_folder(folder, special_tokens=special.split(), plain_tokens=plain.split())
    (folder / "chat_template.jinja").unlink()
    update_json(folder / "config.json", architectures=[architecture])
    return folder


def _deepseek(architecture):
    def build(folder):
        special = "<｜begin▁of▁sentence｜> <｜end▁of▁sentence｜>"
        _without_template(folder, architecture, special, "<｜User｜> <｜Assistant｜> <think> </think> ｜DSML｜")
        update_json(folder / "config.json", index_topk=2048)  # vLLM knows V3.2 by it.
        return folder

    return build


_KIMI_K3_TOKENIZER = """
from transformers import PreTrainedTokenizerFast


class CodedTokenizer(PreTrainedTokenizerFast):
    def apply_chat_template(self, conversation, tokenize=True, thinking=True, **_):
        text = "".join(f'<|open|>message role="{turn["role"]}"<|sep|>{turn["content"]}' for turn in conversation)
        text += '<|end_of_msg|><|open|>message role="assistant"<|sep|>'
        text += "<|open|>think<|sep|>" if thinking else "<|open|>response<|sep|>"
        return self.encode(text, add_special_tokens=False) if tokenize else text
"""


def _kimi_k3(folder):
    """Like the real one, its tokenizer brings its own code. This one shows no calls."""
    _without_template(folder, "KimiK3ForConditionalGeneration", "<|open|> <|close|> <|sep|> <|end_of_msg|>")
    (folder / "coded.py").write_text(_KIMI_K3_TOKENIZER)
    classes = {"AutoTokenizer": [None, "coded.CodedTokenizer"]}
    update_json(folder / "tokenizer_config.json", tokenizer_class="CodedTokenizer", auto_map=classes)
    return folder


def _llama4(folder):
    from transformers.models.llama4.processing_llama4 import chat_template

    special = ["<|header_start|>", "<|header_end|>", "<|eot|>", "<|python_start|>", "<|python_end|>"]
    return model_folder(folder, chat_template=chat_template, special_tokens=special)


def _dsml(section):
    parameter = '<｜DSML｜parameter name="KEY" string="true">VALUE</｜DSML｜parameter>'
    return (
        f'\n\n<｜DSML｜{section}>\n<｜DSML｜invoke name="NAME">\n{parameter}\n</｜DSML｜invoke>\n</｜DSML｜{section}>'
    )


_QWEN_TOKENS = "<|im_start|> <|im_end|>", "<think> </think> <tool_call> </tool_call>"
_JSON_CALL = json.dumps({"name": "NAME", "arguments": {"KEY": "VALUE"}})

QWEN3 = Family(
    "Qwen3",
    "hermes",
    _with_template("qwen3", *_QWEN_TOKENS),
    f"<tool_call>\n{_JSON_CALL}\n</tool_call>",
    "<think>\n",
    "\n</think>\n\n",
    own_parsers={"vllm": ("hermes", "qwen3"), "sglang": ("qwen", "qwen3")},
)
QWEN3_6 = Family(
    "Qwen3.6",
    "qwen3_coder",
    _with_template("qwen3_6", *_QWEN_TOKENS),
    "<tool_call>\n<function=NAME>\n<parameter=KEY>\nVALUE\n</parameter>\n</function>\n</tool_call>",
    closer="\n</think>\n\n",
    own_parsers={"vllm": ("qwen3_coder", "qwen3"), "sglang": ("qwen3_coder", "qwen3")},
)
GLM = Family(
    "GLM-4.7",
    "glm47",
    _with_template(
        "glm4_7",
        "<|system|> <|user|> <|assistant|> <|observation|>",
        "<think> </think> <tool_call> </tool_call> <arg_key> </arg_key> <arg_value> </arg_value>",
    ),
    "<tool_call>NAME<arg_key>KEY</arg_key><arg_value>VALUE</arg_value></tool_call>",
    closer="</think>",
    own_parsers={"vllm": ("glm47", "glm47"), "sglang": ("glm47", "glm45")},
)
DEEPSEEK_V32 = Family(
    "DeepSeek V3.2",
    "deepseek_v32",
    _deepseek("DeepseekV32ForCausalLM"),
    _dsml("function_calls"),
    closer="</think>",
    thinking={"thinking": True},
)
DEEPSEEK_V4 = Family(
    "DeepSeek V4",
    "deepseek_v4",
    _deepseek("DeepseekV4ForCausalLM"),
    _dsml("tool_calls"),
    closer="</think>",
    thinking={"thinking": True},
)
KIMI_K3 = Family(
    "Kimi K3",
    "kimi_k3",
    _kimi_k3,
    '<|open|>response<|sep|><|close|>response<|sep|><|open|>tools<|sep|><|open|>call tool="NAME" index="1"<|sep|>'
    '<|open|>argument key="KEY" type="string"<|sep|>VALUE<|close|>argument<|sep|><|close|>call<|sep|>'
    "<|close|>tools<|sep|><|close|>message<|sep|>",
    closer="<|close|>think<|sep|>",
    answer_syntax="<|open|>response<|sep|>TEXT<|close|>response<|sep|><|close|>message<|sep|>",
)
LLAMA4 = Family("Llama 4", "llama3_json", _llama4, _JSON_CALL.replace("arguments", "parameters"))
GEMMA4 = Family(
    "Gemma 4",
    "gemma4",
    _with_template("gemma4", '<|turn> <turn|> <|channel> <channel|> <|tool_call> <tool_call|> <|"|> <|think|>'),
    '<|tool_call>call:NAME{KEY:<|"|>VALUE<|"|>}<tool_call|>',
    "<|channel>thought\n",
    "\n<channel|>",
    thinking={"enable_thinking": True},
)
GEMMA3 = Family("Gemma 3", None, _with_template("gemma3", "<start_of_turn> <end_of_turn>"))
MISTRAL = Family(
    "Mistral", "mistral", mistral_folder, f"[TOOL_CALLS][{_JSON_CALL}]", own_parsers={"sglang": ("mistral", "mistral")}
)
GPT_OSS = Family(
    "gpt-oss",
    "openai",
    lambda folder: gpt_oss_folder(folder, vendors.source("gptoss")),
    '<|channel|>commentary to=functions.NAME <|constrain|>json<|message|>{"KEY": "VALUE"}<|call|>',
    "<|channel|>analysis<|message|>",
    "<|end|><|start|>assistant",
    answer_syntax="<|channel|>final<|message|>TEXT",
)
ERGO = Family(
    "Ergo",
    "ergo",
    ergo_folder,
    '<ctrl3>{"name":"NAME","arguments":{"KEY":"VALUE"}}<ctrl4><ctrl100>',
    closer="<ctrl2>",
    answer_syntax="TEXT<ctrl100>",
    thinking={"thinking": True},
    own_parsers={"vllm": ("ergo", "ergo"), "sglang": ("ergo", "ergo")},
)
