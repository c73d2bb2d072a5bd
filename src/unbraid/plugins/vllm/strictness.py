"""Whether calls are constrained for a request that does not ask for it."""

import functools

from vllm.tool_parsers import ToolParserManager
from vllm.tool_parsers.tool_strict_level import ToolStrictLevel

from unbraid.plugins.settings import PluginSettings
from unbraid.plugins.vllm.server import enforces_structural_tags


def strict_level(settings: PluginSettings, given: ToolStrictLevel | None) -> ToolStrictLevel:
    """`given` is `--tool-strict-level`."""
    always = settings.constrains_always
    if always is None and given is None:
        # vLLM's parser for Mistral uses the tokenizer's own grammar wherever there is one.
        has_grammar = getattr(settings.model.tokenizer, "supports_grammar", False)
        always = has_grammar or _level_of(settings.counterparts) > ToolStrictLevel.AUTO
    least = ToolStrictLevel.FUNCTION if always and enforces_structural_tags() else ToolStrictLevel.AUTO
    return least if given is None else max(given, least)


@functools.cache
def _level_of(names: tuple[str, ...]) -> ToolStrictLevel:
    registered = ToolParserManager.list_registered()
    parsers = (ToolParserManager.get_tool_parser(name) for name in names if name in registered)
    return next((parser.default_tool_strict_level for parser in parsers), ToolStrictLevel.AUTO)
