"""What the constraint that reached the engine would let a model write."""

import functools

import xgrammar


@functools.cache
def _compiler():
    return xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([]))


def allows(tag: str, text: str) -> bool:
    matcher = xgrammar.GrammarMatcher(_compiler().compile_structural_tag(tag), terminate_without_stop_token=True)
    return matcher.accept_string(text) and matcher.is_completed()
