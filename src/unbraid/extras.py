"""Optional dependencies, and what a user is told when one is missing."""

from importlib.util import find_spec


class MissingExtraError(ImportError):
    """A feature needs packages that were not installed. The message names the command that installs them."""


def require(extra: str, *modules: str) -> None:
    """Check that these top-level modules of an extra are installed, without importing them."""
    missing = [module for module in modules if find_spec(module) is None]
    if missing:
        raise MissingExtraError(
            f"this needs the `{extra}` extra (missing: {', '.join(missing)}); "
            f'in a clone of unbraid, run: pip install ".[{extra}]"',
            name=missing[0],
        )
