"""From values stored column by column to rows."""

from fastmix._engine.jit import stage
from fastmix._engine.launch import Part, kernel
from fastmix._engine.memory import Array
from fastmix._engine.simd import load, store, transpose

_PATCH = 4
_RUN = 256  # rows: long enough for reads to stream, and few enough to be written in cache


@stage
def write_rows(
    columns: Array, first: int, n_rows: int, addend: float, out: Array, start: int
) -> None:
    """`out[start + t, j] = columns[j, first + t] + addend`, in the dtype of `out`."""
    n_columns = out.shape[1]
    if min(n_rows, n_columns) < _PATCH:
        for j in range(n_columns):
            for t in range(n_rows):
                store(out, (start + t, j), load(columns, (j, first + t), 1, 1) + addend)
        return
    # The last patches overlap their neighbours instead of running over the edge.
    for column_step in range(0, n_columns, _PATCH):
        for row_step in range(0, n_rows, _PATCH):
            j, t = min(column_step, n_columns - _PATCH), min(row_step, n_rows - _PATCH)
            patch = load(columns, (j, first + t), _PATCH, _PATCH) + addend
            store(out, (start + t, j), transpose(patch))


@kernel
def columns_to_rows(part: Part, columns: Array, rows: Array) -> None:
    for start in range(part.start, part.stop, _RUN):
        write_rows(columns, start, min(_RUN, part.stop - start), -0.0, rows, start)  # keeps a -0
