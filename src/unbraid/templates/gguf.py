"""The metadata at the start of a GGUF file. The weights that follow it are never read.

The `gguf` package would need NumPy, and takes seconds over a vocabulary.
"""

import mmap
import struct
from pathlib import Path
from typing import Any

_MAGIC = b"GGUF"
_VERSIONS = (2, 3)
_STRING = 8
_ARRAY = 9
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}


def is_gguf(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(_MAGIC)) == _MAGIC
    except OSError:
        return False


def read_metadata(path: Path) -> dict[str, Any]:
    """Each key's value. A damaged file is a `ValueError` that names the cause."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            return _Reader(data).metadata()
        except (struct.error, OverflowError, RecursionError):
            raise ValueError(f"{path} is a GGUF file that is cut short or damaged") from None
        except ValueError as error:
            raise ValueError(f"{path} is a GGUF file {error}") from None


class _Reader:
    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self._position = len(_MAGIC)
        # The version is small, so its first byte is zero only in a big-endian file.
        self._byte_order = ">" if data[4:5] == b"\0" else "<"

    def metadata(self) -> dict[str, Any]:
        (version,) = self._numbers("I")
        if version not in _VERSIONS:
            raise ValueError(f"of version {version}, but only 2 and 3 can be read")
        _, count = self._numbers("QQ")
        metadata = {}
        for _ in range(count):
            key = self._string()
            (kind,) = self._numbers("I")
            (metadata[key],) = self._values(kind, 1)
        return metadata

    def _values(self, kind: int, count: int) -> list[Any]:
        if kind == _STRING:
            return [self._string() for _ in range(count)]
        if kind == _ARRAY:
            return [self._values(*self._numbers("IQ")) for _ in range(count)]
        if kind not in _NUMBERS:
            raise ValueError(f"with a value of the unknown type {kind}")
        return list(self._numbers(f"{count}{_NUMBERS[kind]}"))

    def _string(self) -> str:
        (length,) = self._numbers("Q")
        (text,) = self._numbers(f"{length}s")
        return str(text, errors="replace")

    def _numbers(self, layout: str) -> tuple[Any, ...]:
        layout = self._byte_order + layout
        values = struct.unpack_from(layout, self._data, self._position)
        self._position += struct.calcsize(layout)
        return values
