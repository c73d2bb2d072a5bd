"""Other output parsers, driven as their own servers drive them. Detokenizing and SSE encoding are left out."""

from importlib import import_module

from benchmarks.driver import Driver

PEERS = {"vllm": "vLLM", "sglang": "SGLang", "transformers": "transformers"}
"""Each peer's package, and its name in print."""


def load_peer(package: str) -> type[Driver]:
    """Import one peer's driver. Each takes seconds to import, so none is loaded before it is wanted."""
    return import_module(f"{__name__}.{package}").Peer
