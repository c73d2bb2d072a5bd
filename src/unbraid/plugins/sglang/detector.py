"""What the tool detector and the reasoning detector have in common."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from sglang.srt.runtime_context import get_serving

from unbraid.plugins.asked import Asked
from unbraid.plugins.deltas import Deltas
from unbraid.plugins.settings import PluginSettings, load_settings
from unbraid.plugins.sglang import logger
from unbraid.plugins.sglang.exchange import Exchange


class Detector:
    parser_name: str
    when_built: ClassVar[Callable[[], None]]
    """Both are set where the detector is registered."""
    exchange: Exchange
    _choice: Deltas | None = None

    @property
    def called(self) -> bool:
        return self._choice is not None and self._choice.called

    def _start(self, tokenizer: Any) -> None:
        type(self).when_built()
        self.exchange = Exchange(settings_for((self.parser_name,), tokenizer), Asked(tools=None))


def settings_for(names: tuple[str, ...], tokenizer: Any) -> PluginSettings:
    return load_settings(names, tokenizer, _given_template(), logger)


def _given_template() -> str | None:
    """The text of `--chat-template`, which SGLang puts in the HTTP server's tokenizer but not in the scheduler's."""
    try:
        path = get_serving().chat_template
    except ValueError:  # The parsers are in use outside a server.
        return None
    return _read(path) if path and path.endswith(".jinja") else None


@functools.cache
def _read(path: str) -> str:
    return Path(path).read_text(encoding="utf-8-sig")
