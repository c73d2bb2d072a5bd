"""The formats of models whose prompts an engine writes in code that cannot be probed."""

from collections.abc import Iterable

from unbraid.declaration import Format
from unbraid.formats.registry import get_format

_BY_BEGINNING = {
    # Tokenizers' classes. These refuse a conversation that ends with the model's turn.
    "MistralTokenizer": "mistral",
    "MistralCommon": "mistral",
    # Architectures. Of those with DeepSeek V3's, only V3.2 comes without a template.
    "DeepseekV3": "deepseek_v32",
    "DeepseekV4": "deepseek_v4",
    "DeepseekV41": "deepseek_v41",
    "Ergo": "ergo",
    "Ernie5_5": "ernie55",
    "Inkling": "inkling",
    "KimiK3": "kimi_k3",
    "Qwen4": "qwen4",
    # Model types, where they tell more than the architecture.
    "deepseek_v41": "deepseek_v41",
}


def format_by_lineage(names: Iterable[str]) -> Format | None:
    """The format for the first of these classes, model types or architectures that is known."""
    for name in names:
        if beginnings := [beginning for beginning in _BY_BEGINNING if name.startswith(beginning)]:
            return get_format(_BY_BEGINNING[max(beginnings, key=len)])
    return None


def format_by_class(tokenizer: object) -> Format | None:
    return format_by_lineage(kind.__name__ for kind in type(tokenizer).__mro__)
