"""Token ids, in whatever container they come."""

import operator
from collections.abc import Mapping
from typing import Any


def as_row(ids: Any, name: str) -> list[Any]:
    """One row, from a list, an array, a tensor or a tokenizer's output. `name` is the argument's, for errors."""
    if isinstance(ids, Mapping) and "input_ids" in ids:
        ids = ids["input_ids"]
    if type(ids) is not list:
        if isinstance(ids, (str, bytes, Mapping)) or not hasattr(ids, "__iter__") or getattr(ids, "ndim", 1) == 0:
            raise TypeError(f"{name} must be a sequence of token ids, not {type(ids).__name__}")
        ids = ids.tolist() if hasattr(ids, "tolist") else list(ids)
    row: list[Any] = ids
    if row and (isinstance(row[0], (list, tuple)) or getattr(row[0], "shape", None)):
        if len(row) == 1:
            return as_row(row[0], name)
        raise ValueError(f"{name} is a batch of {len(row)}, where one row is expected; pass each row by itself")
    return row


def as_ids(ids: Any, name: str) -> list[int]:
    row = as_row(ids, name)
    try:
        return list(map(operator.index, row))
    except TypeError as error:
        raise TypeError(f"{name} must be a sequence of token ids: {error}") from None
