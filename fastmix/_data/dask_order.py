"""Whether a Dask collection gives its rows in the same order, however it is computed.

Dask plans each query anew. With few of a file's columns in use, it reads several files as one
partition. A shuffle through disk orders its rows anew on every run.
"""

import re
from collections.abc import Sequence
from typing import Any, NoReturn

from fastmix._data.tables import is_frame

# Steps whose order of rows follows from the partitions that they are given.
_ORDERING = "DropDuplicates|Merge|Join|Shuffle|SetIndex|GroupBy"


def _has_step(expression: Any, pattern: str) -> bool:
    return any(re.search(pattern, type(step).__name__) for step in expression.walk())


def needs_full_plan(frame: Any) -> bool:
    """Whether the frame has the caller's rows only if its files are fused as `compute` does it."""
    return _has_step(frame.expr, f"{_ORDERING}|SortValues|Sample|Split")


def depends_on_plan(values: Any) -> bool:
    """Whether a query for other columns of the same frame could order its rows differently."""
    if not is_frame(values):
        return False
    if _has_step(values.expr, "SortValues"):  # `compute` sorts in one partition, which moves ties
        return True
    return _has_step(values.expr, _ORDERING) and _has_step(
        values.expr.optimize(fuse=False), "Fused.*IO"
    )


def count_disk_shuffles(partitions: Sequence[Any]) -> int:
    """The number of on-disk shuffle stores in the graph of the partitions."""
    names = (key[0] if isinstance(key, tuple) else key for key in partitions[0].dask)
    return sum(str(name).startswith("zpartd") for name in names)


def refuse_unordered(what: str = "results that refer to its rows") -> NoReturn:
    """Raise the error for Dask input whose order of rows can change from run to run."""
    raise ValueError(
        "This Dask input comes from a step such as a shuffle, merge or sort, which can put the "
        f"rows in a new order each time, so {what} would not line up. Call persist() on the "
        "frame first."
    )
