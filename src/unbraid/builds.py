"""Which build runs: the source as it is, or the wheel of `make compiled`."""

from importlib.machinery import ExtensionFileLoader
from importlib.util import find_spec
from typing import Literal

Build = Literal["pure Python", "compiled"]


def running_build() -> Build:
    feeder = find_spec("unbraid.engine.feed")
    return "compiled" if feeder and isinstance(feeder.loader, ExtensionFileLoader) else "pure Python"
