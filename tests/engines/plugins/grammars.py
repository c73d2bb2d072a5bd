"""What the constraint that reached the engine would let a model write."""

import functools
import json

import xgrammar

from unbraid.declaration.markers import TOKEN_MARK
from unbraid.plugins.constraints import SPELLINGS


@functools.cache
def _compiler():
    return xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([]))


def allows(tag: str, text: str) -> bool:
    """The markers in the text are written with their own tokens."""
    for spelling in filter(None, json.loads(tag).get(SPELLINGS, {}).values()):
        text = text.replace(spelling.removeprefix(TOKEN_MARK), spelling)
    matcher = xgrammar.GrammarMatcher(_compiler().compile_structural_tag(tag), terminate_without_stop_token=True)
    return matcher.accept_string(text) and matcher.is_completed()
