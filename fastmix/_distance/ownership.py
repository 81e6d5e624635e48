"""Whether an index may keep the rows that it is given."""

import enum
import mmap
from typing import Any

import numpy as np

from fastmix._engine.memory import Array


class Ownership(enum.Enum):
    BORROW = "the rows stay as they are, so a reference to them costs nothing"
    ADOPT = "nothing else refers to the rows, so dropping them frees their memory"
    COPY = "the caller may change the rows"


def _is_read_only_map(rows: Any) -> bool:
    """An array's own flag says nothing: it may be a view of a writable array."""
    while isinstance(rows, np.ndarray | memoryview):
        rows = rows.base if isinstance(rows, np.ndarray) else rows.obj
    return isinstance(rows, mmap.mmap) and memoryview(rows).readonly


def callers_ownership(rows: Any) -> Ownership:
    """How a fitted model must treat rows that its caller passed."""
    return Ownership.BORROW if _is_read_only_map(rows) else Ownership.COPY


def kept(rows: Array, ownership: Ownership) -> Array:
    """A C-ordered copy if one is needed, else a view, which keeps its shape if `rows` does not."""
    return np.array(rows, order="C") if ownership is Ownership.COPY else rows.view(np.ndarray)
