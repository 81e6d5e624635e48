"""Metrics for a k-means start. No shift or change of unit in a column affects them."""

import math

from fastmix._engine.routine import routine, subroutine
from fastmix._engine.simd import load, sqrt, store
from fastmix._engine.view import Matrix, Stack, Vector, head
from fastmix._kernels.distance.small_kmeans import LANES, SmallTable, squared_distances
from fastmix._kernels.linalg import NEITHER, SECOND, combine, dot, eigh, multiply, set_all

_FLAT = 1e-10
_MOST_EXCESS = 2.0  # that of two equal clusters: heavy tails should not count for more
_GAUSSIAN_WEIGHT = 0.15


@routine
def standardise(columns: Matrix, weights: Vector, standard: Matrix, deviations: Vector) -> None:
    """Give each column a weighted mean of 0 and a variance of 1, or make it 0 if it is constant.

    It reads a cell for each weight, and the weights' mean is 1. It notes each column's deviation.
    """
    n_rows = len(weights)
    for j in range(len(columns)):
        column = columns[j]
        out = head(standard[j], n_rows)
        low = math.inf
        high = -math.inf
        variance = 0.0
        set_all(standard[j], 0.0)
        for t in range(n_rows):
            low = column[t] if column[t] < low else low
            high = column[t] if column[t] > high else high
        reach = high - low if high > low else 1.0
        for t in range(n_rows):
            out[t] = (column[t] - low) / reach  # so that no square overflows
        mean = dot(out, weights) / n_rows
        for t in range(n_rows):
            out[t] -= mean
            variance += weights[t] * out[t] * out[t]
        deviation = math.sqrt(variance / n_rows)
        deviations[j] = deviation * reach
        combine(out, 1 / deviation if deviation else 0.0, out, 0.0, out)


@subroutine
def _principal_axes(
    table: SmallTable, rows: Matrix, power: int, scratch: Stack, values: Vector, axes: Matrix
) -> None:
    """The eigenvectors of the weighted mean of `|x|^power x x^T`, for a power of 0 or 2."""
    scaled, origin = table.columns, table.row
    set_all(origin, 0.0)
    for t in range(0, scaled.shape[1], LANES):
        shares = load(table.weights, (t,), 1, LANES) * (1 / table.n_rows)
        roots = sqrt(shares * squared_distances(rows, t, origin) if power else shares)
        for j in range(len(rows)):
            store(scaled, (j, t), load(rows, (j, t), 1, LANES) * roots)
    multiply(scaled, scaled, SECOND, scratch[0])
    eigh(scratch[0], values, axes)


@subroutine
def invariant_coordinates(
    standard: Matrix, scratch: Stack, values: Vector, out: SmallTable
) -> None:
    """Whiten standardised columns, then stretch them along the directions that look least Gaussian.

    See Tyler, Critchley, Duembgen and Oja (2009), Invariant co-ordinate selection. They find
    clusters that are narrow across a direction in which the data is not.
    """
    whitener, axes, rank = scratch[1], scratch[2], 0
    _principal_axes(out, standard, 0, scratch, values, whitener)
    for j in range(len(values)):
        combine(
            whitener[j],
            1 / math.sqrt(values[j]) if values[j] > _FLAT else 0.0,
            whitener[j],
            0.0,
            whitener[j],
        )
        rank += values[j] > _FLAT
    multiply(whitener, standard, NEITHER, out.columns)
    _principal_axes(out, out.columns, 2, scratch, values, axes)
    for j in range(len(values)):
        excess = math.fabs(values[j] - (rank + 2))
        stretch = math.sqrt((excess if excess < _MOST_EXCESS else _MOST_EXCESS) + _GAUSSIAN_WEIGHT)
        combine(axes[j], stretch, axes[j], 0.0, axes[j])
    multiply(axes, whitener, NEITHER, scratch[0])
    multiply(scratch[0], standard, NEITHER, out.columns)
