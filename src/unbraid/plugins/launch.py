"""What happens while an engine starts: the names that it learns, and what its command line asks for."""

import inspect
import logging
import sys
from collections.abc import Sequence
from typing import Any

from unbraid.formats.registry import get_format, list_formats

AUTOMATIC = "unbraid"
_PREFIX = "unbraid_"
_UNPREFIXED = ("tng_r1t2",)  # Formats for which the engines have no parser of their own.


def parser_names() -> list[str]:
    """Aliases are included, so that any built-in name becomes ours by gaining the prefix."""
    formats = map(get_format, list_formats())
    return [AUTOMATIC, *_UNPREFIXED, *(_PREFIX + name for format in formats for name in (format.name, *format.aliases))]


def format_name(parser_name: str) -> str | None:
    """The format that one of `parser_names` stands for. `None`: it is to be detected."""
    return None if parser_name == AUTOMATIC else parser_name.removeprefix(_PREFIX)


def options(arguments: Sequence[str]) -> dict[str, str]:
    """The word after each `--option` of a command line. As in vLLM, `_` in a name is `-`, and the last one wins."""
    found = {}
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if argument.startswith("--"):
            name, equals, value = argument[2:].partition("=")
            found[name.replace("_", "-")] = value if equals else following
    return found


def require(owner: Any, name: str, *parameters: str) -> None:
    """Check that an engine's module or class has something that a plugin wraps or sets, with these parameters.

    Python lets a plugin set an attribute that nothing reads any more, and the fault would show only in wrong replies.
    """
    if name in getattr(owner, "__private_attributes__", ()):  # pydantic keeps them off the class.
        return
    if not hasattr(owner, name):
        raise AttributeError(f"{owner.__name__} has no {name}")
    for parameter in parameters:
        if parameter not in inspect.signature(getattr(owner, name)).parameters:
            raise TypeError(f"{owner.__name__}.{name} does not take {parameter}")


def require_use(method: Any, attribute: str) -> None:
    """The same for an attribute of an instance, which no class shows: check that this method still uses it."""
    if attribute not in inspect.unwrap(method).__code__.co_names:
        raise AttributeError(f"{method.__qualname__} does not use {attribute}")


def misfit(engine: str, error: Exception) -> SystemExit:
    """What stops an engine that the plugin does not fit. SGLang would log an `Exception` and carry on."""
    return SystemExit(
        f"unbraid's parsers are not available: they support {engine}, and do not fit the installed one "
        f"({type(error).__name__}: {error}). `unbraid serve` works in front of any version."
    )


def refuse(engine: str, error: Exception, logger: logging.Logger) -> None:
    """Stop an engine that was asked for unbraid and cannot have it. Any other goes on starting."""
    given = options(sys.argv[1:])
    selected = (given.get(option, "") for option in ("tool-call-parser", "reasoning-parser"))
    if any(name == AUTOMATIC or name.startswith(_PREFIX) or name in _UNPREFIXED for name in selected):
        raise misfit(engine, error) from error
    logger.warning("%s", misfit(engine, error))
