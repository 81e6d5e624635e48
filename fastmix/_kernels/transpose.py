"""From values stored column by column to rows."""

import numpy as np

from fastmix._engine.jit import stage
from fastmix._engine.launch import Part, kernel
from fastmix._engine.memory import Array
from fastmix._engine.simd import load, store, transpose

_PATCH = 4
_RUN = 256  # rows: long enough for reads to stream, and few enough to be written in cache


@stage
def write_transposed(
    source: Array,
    first: int,
    shape: tuple[int, int],
    addend: float,
    out: Array,
    corner: tuple[int, int],
) -> None:
    """Fill the patch of `out` that has this `shape` and top left `corner`.

    Its cell (t, j) gets `source[j, first + t] + addend`, in the dtype of `out`.
    """
    (n_rows, n_columns), (top, left) = shape, corner
    if min(n_rows, n_columns) < _PATCH:
        for j in range(n_columns):
            for t in range(n_rows):
                store(out, (top + t, left + j), load(source, (j, first + t), 1, 1) + addend)
        return
    # The last patches overlap their neighbours instead of running over the edge.
    for column_step in range(0, n_columns, _PATCH):
        for row_step in range(0, n_rows, _PATCH):
            j, t = min(column_step, n_columns - _PATCH), min(row_step, n_rows - _PATCH)
            patch = load(source, (j, first + t), _PATCH, _PATCH) + addend
            store(out, (top + t, left + j), transpose(patch))


@kernel
def columns_to_rows(part: Part, columns: Array, rows: Array) -> None:
    for start in range(part.start, part.stop, _RUN):
        shape = min(_RUN, part.stop - start), rows.shape[1]
        write_transposed(columns, start, shape, -0.0, rows, (start, np.intp(0)))  # keeps a -0
