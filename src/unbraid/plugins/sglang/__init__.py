"""The plugin for sglang."""


def register() -> None:
    """The entry point. No parser is registered yet."""
