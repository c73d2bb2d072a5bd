"""Keep special tokens out of a JSON answer that has become a structural tag.

vLLM compiles a plain schema over a vocabulary without them, and a tag over one in which each counts as its text. A tag
has no cheap way to rule tokens out. So ours lists them, and in the engine core they are cleared from each mask.
"""

import functools
import json
from typing import Any

import numpy  # type: ignore[import-not-found, unused-ignore]
from vllm.v1.structured_output.backend_xgrammar import XgrammarBackend

from unbraid.declaration.markers import SUFFIX, suffixes_in
from unbraid.declaration.properties import markup_of
from unbraid.plugins.settings import PluginSettings

_MEMBER = "unbraid_without_tokens"


def without_foreign_tokens(settings: PluginSettings, tag: dict[str, Any]) -> dict[str, Any]:
    return {_MEMBER: _foreign_tokens(settings), **tag}


@functools.cache
def _foreign_tokens(settings: PluginSettings) -> list[int]:
    """The special tokens that are no part of the format."""
    format, model = settings.format, settings.model
    markup = "\n".join([*markup_of(format), *format.stop])
    suffixes = {found[1] for found in suffixes_in("\n".join(model.added_tokens), SUFFIX + ">")}
    markup = "\n".join(markup.replace(SUFFIX, suffix) for suffix in {"", *suffixes})
    foreign = [token for token, is_special in model.added_tokens.items() if is_special and token not in markup]
    return list(model.tokenizer.convert_tokens_to_ids(foreign))


def honour_token_lists() -> None:
    """A grammar that is not such a tag of ours is left as it is."""
    compile_grammar = XgrammarBackend.compile_grammar

    @functools.wraps(compile_grammar)
    def compile_with_list(backend: Any, request_type: Any, grammar_spec: str, stop_token_ids: Any = None) -> Any:
        grammar = compile_grammar(backend, request_type, grammar_spec, stop_token_ids)
        if grammar_spec.startswith(f'{{"{_MEMBER}"'):
            tokens = set(json.loads(grammar_spec)[_MEMBER]).difference(stop_token_ids or ())
            _clear_from_masks(grammar, [token for token in tokens if token < backend.vocab_size])
        return grammar

    XgrammarBackend.compile_grammar = compile_with_list


def _clear_from_masks(grammar: Any, tokens: list[int]) -> None:
    allowed = numpy.ones(-(-grammar.vocab_size // 32) * 32, dtype=bool)
    allowed[tokens] = False
    kept = numpy.packbits(allowed, bitorder="little").view(numpy.int32)
    fill = grammar.matcher.fill_next_token_bitmask

    def fill_bitmask(bitmask: Any, row: int) -> None:
        fill(bitmask, row)
        bitmask.numpy()[row] &= kept

    grammar.fill_bitmask = fill_bitmask
