"""The distance that decides every neighbour and every label."""

import math

import numpy as np

from fastmix._engine.jit import inline
from fastmix._engine.launch import Part, kernel
from fastmix._engine.memory import Array
from fastmix._engine.simd import cast, fill, line_length, load, prefetch, total

_DOUBLE = np.float64(0)
_INTERLEAVE = 8  # fixed, and without fused multiply-adds, so that every CPU gives the same bits
_SMALLEST_SAFE_SUM = 2.0**-900
_RESCALE = 2.0**600
_FETCHED_LINES = 16  # of a longer row, the CPU foresees the rest


@inline
def fetch_row(X: Array, row: int) -> None:
    """Start bringing a row into the cache."""
    n_cells = min(X.shape[1], _FETCHED_LINES * line_length(X))
    prefetch(X, (row, n_cells - 1))
    for j in range(0, n_cells, line_length(X)):
        prefetch(X, (row, j))


@inline
def _sum_of_squares(X: Array, row: int, Y: Array, other: int, scale: float) -> float:
    n_features = X.shape[1]
    whole, result = n_features & -_INTERLEAVE, 0.0
    if whole:
        sums = fill(_DOUBLE, 0.0, 1, _INTERLEAVE)
        for j in range(0, whole, _INTERLEAVE):
            x, y = load(X, (row, j), 1, _INTERLEAVE), load(Y, (other, j), 1, _INTERLEAVE)
            differences = (cast(x, _DOUBLE) - cast(y, _DOUBLE)) * scale
            sums += differences * differences
        result = total(sums)
    for j in range(whole, n_features):
        x1, y1 = load(X, (row, j), 1, 1), load(Y, (other, j), 1, 1)
        difference = total(cast(x1, _DOUBLE) - cast(y1, _DOUBLE)) * scale
        result += difference * difference
    return result


@inline
def exact_distance(X: Array, row: int, Y: Array, other: int) -> float:
    """From float64 direct differences, rescaled if their squares overflow or vanish."""
    squares = _sum_of_squares(X, row, Y, other, 1.0)
    if _SMALLEST_SAFE_SUM < squares < math.inf:
        return math.sqrt(squares)
    scale = _RESCALE if squares < 1 else 1 / _RESCALE
    return math.sqrt(_sum_of_squares(X, row, Y, other, scale)) / scale


@kernel
def normalise_rows(part: Part, X: Array, zeros: Array, lengths: Array, units: Array) -> None:
    """Each row's length, and the row divided by it. A row of zeros stays as it is."""
    for row in range(part.start, part.stop):
        lengths[row] = length = exact_distance(X, row, zeros, np.intp(0))
        divisor = length if length else 1.0
        for j in range(X.shape[1]):
            units[row, j] = X[row, j] / divisor
