"""Tiles: a few hundred rows, transposed so that each feature lies along the vector lanes.

A tile's `span` is its row count rounded up to whole strips. The padding repeats a real row, since
any other filler could overflow.
"""

from fastmix._engine.jit import inline, stage
from fastmix._engine.memory import Array
from fastmix._engine.simd import (
    fill,
    in_frame,
    lane_bits,
    lane_numbers,
    lanes,
    line_length,
    load,
    load_narrow_rows,
    load_transposed,
    minimum,
    prefetch,
    store,
)
from fastmix._engine.target import STRIP

_LINES_AHEAD = 64


@inline
def whole_strips(n_rows: int, tile: Array) -> int:
    width = lanes(tile, STRIP)
    return (n_rows + width - 1) & -width


@inline
def list_rows(start: int, n_rows: int, span: int, rows: Array) -> None:
    steps = lane_numbers(fill(rows, 0, 1, lanes(rows, 1)))
    for t in range(0, span, lanes(rows, 1)):
        store(rows, (t,), minimum(steps + t, n_rows - 1) + start)


@inline
def _load_narrow(X: Array, first: int, span: int, origin: Array, scale: float, tile: Array) -> None:
    """Consecutive rows of up to three features."""
    n_features, width = X.shape[1], lanes(tile, 1)
    for t in range(0, span, width):
        for cell in range(0, n_features * width, line_length(X)):
            prefetch(X, (first + t, _LINES_AHEAD * line_length(X) + cell))
        if n_features == 3:
            store(
                tile, (0, t), in_frame(load_narrow_rows(X, first + t, 3, width), origin, 0, scale)
            )
        elif n_features == 2:
            store(
                tile, (0, t), in_frame(load_narrow_rows(X, first + t, 2, width), origin, 0, scale)
            )
        else:
            store(
                tile, (0, t), in_frame(load_narrow_rows(X, first + t, 1, width), origin, 0, scale)
            )


@inline
def _load_listed(
    X: Array, rows: Array, span: int, is_run: bool, origin: Array, scale: float, tile: Array
) -> None:
    """Four features at a time if there are as many. The last four overlap the ones before."""
    n_features, width, line = X.shape[1], lanes(tile, 1), line_length(X)
    # The CPU does not foresee reads from many rows at once, so later rows are asked for by hand.
    ahead = is_run * (width * n_features + _LINES_AHEAD * line)
    for t in range(0, span, width):
        for step in range(0, n_features * (n_features >= 4), 4):
            j = min(step, n_features - 4)
            for cell in range(0, 4 * width, line):
                prefetch(X, (rows[t], ahead + j * width + cell))
            store(
                tile, (j, t), in_frame(load_transposed(X, rows, t, j, 4, width), origin, j, scale)
            )
        for j in range(n_features * (n_features < 4)):
            store(
                tile, (j, t), in_frame(load_transposed(X, rows, t, j, 1, width), origin, j, scale)
            )


@inline
def _is_run(rows: Array, span: int) -> bool:
    """Whether the rows are consecutive."""
    width, strays = lanes(rows, 1), 0
    steps = lane_numbers(fill(rows, 0, 1, width))
    for t in range(0, span, width):
        strays |= lane_bits(load(rows, (t,), 1, width) != steps + (rows[0] + t))
    return not strays


@stage
def load_tile(X: Array, rows: Array, span: int, origin: Array, scale: float, tile: Array) -> None:
    """`tile[j, t] = (X[rows[t], j] - origin[j]) * scale`, computed in the origin's dtype."""
    is_run = _is_run(rows, span)
    if is_run and X.shape[1] < 4:
        _load_narrow(X, rows[0], span, origin, scale, tile)
    else:
        _load_listed(X, rows, span, is_run, origin, scale, tile)


@inline
def load_tile_by_column(
    columns: Array, start: int, n_rows: int, span: int, origin: Array, tile: Array
) -> None:
    """The same for consecutive rows of a table that is stored column by column."""
    width = lanes(tile, 1)
    for j in range(len(columns)):
        for t in range(0, n_rows & -width, width):
            store(tile, (j, t), in_frame(load(columns, (j, start + t), 1, width), origin, j, 1.0))
        for t in range(n_rows & -width, span):
            value = load(columns, (j, start + min(t, n_rows - 1)), 1, 1)
            store(tile, (j, t), in_frame(value, origin, j, 1.0))
