"""The plugin for vllm."""


def register() -> None:
    """The entry point. No parser is registered yet."""
