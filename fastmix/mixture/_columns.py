"""The units of each column, and what is degenerate about it. None of it depends on a shift."""

import functools
from typing import NamedTuple

import numpy as np

from fastmix._data.sources import RowBlock, RowSource
from fastmix._engine.memory import Array
from fastmix._engine.threads import serial_blas
from fastmix._gaussian.covariance import FULL

_PROFILE_ROWS = 2048
_OFF_GRID = 0.02  # of a step: float32 and decimal steps are not exact
_ON_GRID_SHARE = 0.9
_SMALL_GAPS = 64  # large multiples of a step cannot be told from their neighbours
_DIVISORS = (1, 2, 3)  # of the smallest gap, since no two values need be neighbours on the grid
_MIN_GAPS_TO_DIVIDE = 6  # with fewer, some divisor would often fit by chance
_FLAT = 1e-10  # of a column's variance, left over by the earlier columns
_FLAT_LOCALLY = 1e-6
_LARGEST_CONSTANT = 1e100  # as a scale, so that its square is finite


class Columns(NamedTuple):
    middles: Array
    scales: Array  # about the width of a cluster: outliers and gaps between clusters do not count
    steps: Array  # of the rounding, or 0
    is_constant: Array
    is_dependent: Array  # a linear function of earlier columns
    has_gaps: bool = False


def _sorted_gaps(values: Array) -> Array:
    """Each column's gaps between distinct values, in order, with NaN after them."""
    gaps = values[:, 1:] - values[:, :-1]
    gaps[~(gaps > 4 * np.finfo(np.float64).eps * np.abs(values[:, 1:]))] = np.nan
    return np.sort(gaps, axis=1)


def _rounding_steps(gaps: Array, n_gaps: Array) -> Array:
    smallest, steps = gaps[:, :_SMALL_GAPS], np.zeros(len(gaps))
    multiples = smallest / gaps[:, :1] * np.array(_DIVISORS)[:, None, None]
    n_on_grid = (np.abs(multiples - multiples.round()) < _OFF_GRID).sum(axis=2)
    fits = (n_on_grid >= _ON_GRID_SHARE * np.minimum(n_gaps, _SMALL_GAPS)) & (n_gaps > 0)
    fits[1:] &= n_gaps >= _MIN_GAPS_TO_DIVIDE
    rounded = fits.any(axis=0)
    steps[rounded] = (gaps[:, 0] / (1 + fits.argmax(axis=0)))[rounded]
    return steps


def _dependent_columns(rows: Array, scales: Array, n_jobs: int | None) -> Array:
    standard, deviations = standardise(rows)
    with serial_blas(standard.size * standard.shape[1]):
        correlations = standard.T @ standard / len(rows)
    FULL.diagonals(correlations)[...] = 1 + _FLAT / 100
    left_over = FULL.diagonals(FULL.factorise(correlations, n_jobs))[0] ** -2
    # Clusters far apart on a line leave little of the whole variance, but all of their own.
    return (left_over < _FLAT) & (np.sqrt(left_over) * deviations < _FLAT_LOCALLY**0.5 * scales)


def standardise(rows: Array) -> tuple[Array, Array]:
    """Columns of mean 0 and variance 1, and their deviations. Constant columns and NaN become 0."""
    is_known = rows == rows
    centred = np.where(is_known, rows - np.fmin.reduce(rows, axis=0), 0)
    ranges = centred.max(axis=0)
    centred /= np.where(ranges > 0, ranges, 1)  # so that no square overflows
    centred -= is_known * (centred.sum(axis=0) / np.maximum(is_known.sum(axis=0), 1))
    deviations = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(rows))
    return centred / np.where(deviations > 0, deviations, 1), deviations * ranges


def _least(a: Array, b: Array) -> Array:
    return np.fmin(a, b)


def _extremes(columns: Array, block: RowBlock) -> Array:
    values = block.X[:, columns]
    return np.stack([np.fmin.reduce(values, axis=0), -np.fmax.reduce(values, axis=0)])


def _least_rise(columns: Array, lowest: Array, block: RowBlock) -> Array:
    rises = block.X[:, columns] - lowest
    return np.where(rises > 0, rises, np.inf).min(axis=0)


def _steps_of_rare_values(source: RowSource, columns: Array, lowest: Array, ranges: Array) -> Array:
    """For columns that vary in few rows, such as rare flags."""
    rises = source.reduce(functools.partial(_least_rise, columns, lowest), _least, 1)
    multiples = ranges / rises
    is_on_grid = (np.abs(multiples - multiples.round()) < _OFF_GRID) & (multiples <= _SMALL_GAPS)
    return np.where(is_on_grid, rises, 0)


@np.errstate(all="ignore")  # a pass over the rows reports overflow
def profile_columns(source: RowSource, *, find_dependent: bool) -> Columns:
    sample = source.preview(_PROFILE_ROWS)
    sample.check_finite()
    rows = sample.X.astype(np.float64)
    values = np.sort(np.vstack([rows, rows[:1]]).T, axis=1)  # one more, so that there is a gap
    middles, gaps = (
        values[np.arange(len(values)), ((values == values).sum(axis=1) - 1) // 2],
        _sorted_gaps(values),
    )
    n_gaps = (gaps == gaps).sum(axis=1)
    scales = gaps[np.arange(len(gaps)), (n_gaps - 1) // 2] * n_gaps
    is_constant, steps = n_gaps == 0, _rounding_steps(gaps, n_gaps)
    if is_constant.any():  # only all the rows can tell
        flat = np.flatnonzero(is_constant)
        extremes = source.reduce(functools.partial(_extremes, flat), _least, 1)
        lowest, minus_highest = extremes.astype(np.float64)
        middles[flat] = lowest
        is_constant[flat] = lowest == -minus_highest
        ranges = -minus_highest - lowest
        sizes = np.where(is_constant[flat], np.minimum(np.abs(lowest), _LARGEST_CONSTANT), ranges)
        scales[flat] = np.where(sizes > 0, sizes, 1)
        if (rare := ranges > 0).any():
            steps[flat[rare]] = _steps_of_rare_values(
                source, flat[rare], lowest[rare], ranges[rare]
            )
    is_dependent = np.zeros(len(gaps), bool)
    if source.has_gaps:
        rows = rows[(rows == rows).all(axis=1)]
    if find_dependent and 1 < len(gaps) < len(rows):
        is_dependent = _dependent_columns(rows, scales, source.n_jobs)
    return Columns(middles, scales, steps, is_constant, is_dependent, source.has_gaps)
