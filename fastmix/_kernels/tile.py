"""Tiles: a few hundred rows, transposed so that each feature lies along the vector lanes.

A tile's `span` is its row count rounded up to whole strips. The padding repeats a real row, since
any other filler could overflow.
"""

from fastmix._engine.jit import inline, stage
from fastmix._engine.memory import Array
from fastmix._engine.simd import cast, lanes, load, load_transposed, spread, store
from fastmix._engine.target import STRIP


@inline
def whole_strips(n_rows: int, tile: Array) -> int:
    width = lanes(tile, STRIP)
    return (n_rows + width - 1) & -width


@inline
def list_rows(start: int, n_rows: int, span: int, rows: Array) -> None:
    for t in range(span):
        rows[t] = start + min(t, n_rows - 1)


@inline
def _load_features(
    X: Array, rows: Array, t: int, j: int, height: int, origin: Array, scale: float, tile: Array
) -> None:
    values = cast(load_transposed(X, rows, t, j, height, lanes(tile, 1)), origin)
    store(tile, (j, t), (values - spread(origin, (j,), height)) * scale)


@inline
def load_tile_by_column(
    columns: Array, start: int, n_rows: int, span: int, origin: Array, tile: Array
) -> None:
    """The same as `load_tile` for consecutive rows of a table that is stored column by column."""
    width = lanes(tile, 1)
    for j in range(len(columns)):
        for t in range(0, n_rows & -width, width):
            store(tile, (j, t), cast(load(columns, (j, start + t), 1, width), origin) - origin[j])
        for t in range(n_rows & -width, span):
            store(
                tile,
                (j, t),
                cast(load(columns, (j, start + min(t, n_rows - 1)), 1, 1), origin) - origin[j],
            )


@stage
def load_tile(X: Array, rows: Array, span: int, origin: Array, scale: float, tile: Array) -> None:
    """`tile[j, t] = (X[rows[t], j] - origin[j]) * scale`, computed in the origin's dtype."""
    n_features = X.shape[1]
    for t in range(0, span, lanes(tile, 1)):
        for j in range(0, n_features - 3, 4):
            _load_features(X, rows, t, j, 4, origin, scale, tile)
        if n_features & 2:
            _load_features(X, rows, t, n_features & -4, 2, origin, scale, tile)
        if n_features & 1:
            _load_features(X, rows, t, n_features - 1, 1, origin, scale, tile)
