"""What tells a format when no call can be rendered and read back.

That is a template's instructions, or else, where an engine writes the prompts in code, the model's lineage.
"""

import re
from collections.abc import Iterable

from unbraid.declaration import BodyCall, Format, written
from unbraid.declaration.markers import stripped_spellings
from unbraid.detection import probes
from unbraid.detection.markers import markers_in
from unbraid.formats.registry import get_format

# Wording with which a model was trained to be offered tools, where its prompt shows no marker of a call.
_BY_WORDING = {"List of tools: <|tool_list_start|>[": "lfm2", "List of tools: [": "lfm2"}
_PROBE_WORDS = re.compile("|".join([probes.NAME, probes.KEY, probes.OTHER_KEY, probes.VALUE, probes.OTHER_VALUE]))
# An example puts a word such as <function-name> where the model writes a quoted one.
_LAYOUT = re.compile(r"""[\s"']""")
_WORD = re.compile("[a-z0-9]+")
_USUAL_FORMAT = "hermes"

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


def is_named_in(format: Format, model: str) -> bool:
    """Only its name tells Qwen2.5-Coder, which has Qwen2.5's template, and writes calls in one more way."""
    words = _WORD.findall(model.lower().replace(".", ""))
    return f"_{format.name}_" in f"_{'_'.join(words)}_"


def taught(formats: Iterable[Format], instructions: str, stop: tuple[str, ...]) -> tuple[Format, str] | None:
    """The format whose calls the instructions ask for, and the text that shows it.

    `instructions` is a prompt with tools, and `stop` is what ends a turn. `None` if that leaves two syntaxes open, as
    `<tool_call>` alone does.
    """
    candidates = [format for format in formats if _evidence(format, instructions, stop)]
    shown = {format.name: _shown_of_a_call(format, instructions) for format in candidates}
    # Without an example of a call, none is ahead, and so the marker itself must belong to one syntax.
    candidates = [format for format in candidates if shown[format.name] == max(shown.values())]
    if len({_without_layout(_a_call(format)) for format in candidates}) != 1:
        return None
    best = min(candidates, key=lambda format: set(stop).isdisjoint(format.stop))
    return best, _evidence(best, instructions, stop)


def likeliest(formats: Iterable[Format], text: str) -> list[str]:
    """The names of up to three formats that share the most markers with this text."""

    def shared(format: Format) -> int:
        around = stripped_spellings(format.stop, format.turn, *(tags.close for tags in format.reasoning[:1]))
        of_calls = {
            marker for marker in markers_in(_a_call(format)) if not _PROBE_WORDS.search(marker) and len(marker) > 3
        }
        around += stripped_spellings(format.stop[:1])  # It counts twice: later ones are those of relatives.
        return 3 * sum(marker in text for marker in of_calls) + sum(marker in text for marker in around)

    ranked = sorted(formats, key=lambda format: (-shared(format), format.name != _USUAL_FORMAT))
    return [format.name for format in ranked[:3] if shared(format)] or [_USUAL_FORMAT]


def _evidence(format: Format, instructions: str, stop: tuple[str, ...]) -> str:
    opener = _opener(format)
    if len(opener) > 3 and opener in instructions:
        return opener
    wordings = (wording for wording, name in _BY_WORDING.items() if name == format.name and wording in instructions)
    return "" if set(stop).isdisjoint(format.stop) else next(wordings, "")


def _opener(format: Format) -> str:
    syntax = format.section or format.calls[0]
    return "" if isinstance(syntax, BodyCall) else written(syntax.open).strip()


def _a_call(format: Format) -> str:
    return format.render(probes.ONE_CALL.message())


def _shown_of_a_call(format: Format, instructions: str) -> int:
    """How many pieces of a call stand in the instructions, counting only those that go beyond a marker on its own."""
    instructions = _without_layout(instructions)
    pieces = set(_PROBE_WORDS.split(_without_layout(_a_call(format))))
    closer = markers_in(_a_call(format))[-1]
    telling = {piece.rstrip("{") for piece in pieces if re.search("[a-z]", piece)} - {_opener(format), closer}
    return sum(piece in instructions for piece in telling)


def _without_layout(text: str) -> str:
    return _LAYOUT.sub("", text)
