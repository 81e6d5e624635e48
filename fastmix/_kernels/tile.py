"""Tiles: a few hundred rows, transposed so that each feature lies along the vector lanes.

A tile's `span` is its row count rounded up to whole strips. The padding repeats a real row, since
any other filler could overflow.
"""

from fastmix._engine.jit import inline, stage
from fastmix._engine.memory import Array
from fastmix._engine.simd import (
    Block,
    cast,
    fill,
    lane_bits,
    lane_numbers,
    lanes,
    line_length,
    load,
    load_narrow_rows,
    load_transposed,
    minimum,
    prefetch,
    spread,
    store,
)
from fastmix._engine.target import STRIP, VECTOR_BITS

_WIDE = min(8, VECTOR_BITS // 32)  # features that are transposed together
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
def _place(values: Block, j: int, t: int, height: int, frame: tuple, tile: Array) -> None:
    origin, scale = frame
    store(tile, (j, t), (cast(values, origin) - spread(origin, (j,), height)) * scale)


@inline
def _load_narrow(X: Array, first: int, span: int, height: int, frame: tuple, tile: Array) -> None:
    width = lanes(tile, 1)
    for t in range(0, span, width):
        for cell in range(0, height * width, line_length(X)):
            prefetch(X, (first + t, _LINES_AHEAD * line_length(X) + cell))
        _place(load_narrow_rows(X, first + t, height, width), 0, t, height, frame, tile)


@inline
def _load_listed(
    X: Array, rows: Array, span: int, height: int, is_run: bool, frame: tuple, tile: Array
) -> None:
    """`height` features at a time. The last few overlap the ones before."""
    n_features, width, line = X.shape[1], lanes(tile, 1), line_length(X)
    # The CPU does not foresee reads from many rows at once, so later rows are asked for by hand.
    ahead = is_run * (width * n_features + _LINES_AHEAD * line)
    for t in range(0, span, width):
        for step in range(0, n_features, height):
            j = min(step, n_features - height)
            for cell in range(0, height * width, line):
                prefetch(X, (rows[t], ahead + j * width + cell))
            _place(load_transposed(X, rows, t, j, height, width), j, t, height, frame, tile)


@stage
def load_tile(X: Array, rows: Array, span: int, origin: Array, scale: float, tile: Array) -> None:
    """`tile[j, t] = (X[rows[t], j] - origin[j]) * scale`, computed in the origin's dtype."""
    n_features, frame, steps = (
        X.shape[1],
        (origin, scale),
        lane_numbers(fill(rows, 0, 1, lanes(rows, 1))),
    )
    is_run = True
    for t in range(0, span, lanes(rows, 1)):
        is_run &= not lane_bits(load(rows, (t,), 1, lanes(rows, 1)) != steps + (rows[0] + t))
    if n_features >= _WIDE:
        _load_listed(X, rows, span, _WIDE, is_run, frame, tile)
    elif n_features >= 4:
        _load_listed(X, rows, span, 4, is_run, frame, tile)
    elif is_run and n_features == 3:
        _load_narrow(X, rows[0], span, 3, frame, tile)
    elif is_run and n_features == 2:
        _load_narrow(X, rows[0], span, 2, frame, tile)
    elif is_run:
        _load_narrow(X, rows[0], span, 1, frame, tile)
    else:
        _load_listed(X, rows, span, 1, is_run, frame, tile)


@inline
def load_tile_by_column(
    columns: Array, start: int, n_rows: int, span: int, origin: Array, tile: Array
) -> None:
    """The same for consecutive rows of a table that is stored column by column."""
    width, frame = lanes(tile, 1), (origin, 1.0)
    for j in range(len(columns)):
        for t in range(0, n_rows & -width, width):
            _place(load(columns, (j, start + t), 1, width), j, t, 1, frame, tile)
        for t in range(n_rows & -width, span):
            _place(load(columns, (j, start + min(t, n_rows - 1)), 1, 1), j, t, 1, frame, tile)
