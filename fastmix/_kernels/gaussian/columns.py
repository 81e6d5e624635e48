"""The units of a table's columns: each one's scale, and the grid that its values lie on."""

import math
from typing import NamedTuple

import numpy as np

from fastmix._engine.jit import inline
from fastmix._engine.memory import Array
from fastmix._engine.routine import routine, subroutine
from fastmix._engine.struct import Struct, Table, number
from fastmix._engine.view import Matrix, Stack, Vector
from fastmix._kernels.gaussian.cholesky import factorise
from fastmix._kernels.linalg import SECOND, copy, dot, multiply
from fastmix._kernels.selection import select

MOST_VALUES = 1024  # a column with more counts as continuous
MOST_ROUNDING_LOAD = 0.9  # of a table or covariance that surely is nowhere as thin as its rounding
LARGEST = 1e100  # as a scale, or in scales, so that its square is finite
FLAT_LOCALLY = 1e-6  # of a column's squared scale, left over by the others
_FLAT = 1e-10  # the variance of a unit combination of standardised columns
MANY_VALUES = 30
_ROUNDING = float(4 * np.finfo(np.float64).eps)
_COMPUTED = 1e-13  # the relative noise of computed values, such as an end less a start
OFF_GRID = 0.02  # of a step: float32 and decimal steps are not exact
_ON_GRID_SHARE = 0.9
_SMALL_SPACINGS = 64  # large multiples of a step cannot be told from their neighbours
_MOST_DIVISOR = 3  # of the smallest spacing, since no two values need be neighbours on the grid
_FEWEST_TO_DIVIDE = 6  # spacings. With fewer, some divisor would often fit by chance
_FEWEST_TO_OUTVOTE = 4  # values on a grid, which show that one more is a filled cell
FILLED_SHARE = 0.1  # of the weight outside a column's commonest value
_VALUES, _MASSES, _KEPT, _SPACINGS, N_SCRATCH_ROWS = range(5)


class Width(NamedTuple):
    n_features: int


class Columns(Struct):
    """What is known about each column. No shift of a column changes more than its middle."""

    middles = Table("n_features")
    # About the width of a cluster: outliers and the distances between clusters do not count.
    scales = Table("n_features")
    n_spacings = Table("n_features", dtype=np.int64)  # between distinct values
    steps = Table("n_features")  # of the grid that the values lie on, or 0
    variances = Table("n_features")  # of the columns with a grid
    # So that one value is no category: many on a grid, or no grid.
    has_many_values = Table("n_features", dtype=bool)
    is_constant = Table("n_features", dtype=bool)
    is_dependent = Table("n_features", dtype=bool)  # a linear function of earlier columns
    n_rounded = number(int)  # columns with a step
    # The sum of step^2 / 12 over each column's variance given the others. Below 1, the table is
    # nowhere thinner than its rounding.
    rounding_load = number(float)
    has_gaps = number(bool)
    is_wide = number(bool)  # there are no more rows than columns
    covariance: Array | None = None  # of the table, if it is needed. Only Python sees it


@subroutine
def _list_spacings(scratch: Matrix, size: int) -> int:
    """List and count the differences between the kept values, except those due to rounding."""
    kept, spacings, last, count = scratch[_KEPT], scratch[_SPACINGS], math.nan, 0
    reach = scratch[_VALUES, size - 1] - scratch[_VALUES, 0]
    for t in range(size):
        if kept[t] == kept[t]:
            spacings[count], magnitude = kept[t] - last, math.fabs(last)
            noise = _COMPUTED * (magnitude if magnitude < reach else reach)
            count += (spacings[count] > noise) & (spacings[count] > _ROUNDING * magnitude)
            last = kept[t]
    return count


@subroutine
def _exact_step(spacings: Vector, count: int) -> float:
    """The step of the grid that nearly all the smallest spacings fit, or 0."""
    n_small = count if count < _SMALL_SPACINGS else _SMALL_SPACINGS
    if count:
        select(spacings, count, n_small - 1)
        least = select(spacings, n_small, 0)
        for divisor in range(1, 1 + (_MOST_DIVISOR if count >= _FEWEST_TO_DIVIDE else 1)):
            n_on_grid = 0
            for t in range(n_small):
                multiple = divisor * (spacings[t] / least)
                n_on_grid += math.fabs(multiple - np.rint(multiple)) < OFF_GRID
            if n_on_grid >= _ON_GRID_SHARE * n_small:
                return least / divisor
    return 0.0


@subroutine
def _least_common_mass(scratch: Matrix, size: int, total: float) -> float:
    """The mass below which values are rare: all those together hold a small share."""
    masses, low, high = scratch[_SPACINGS], 0, size - 1
    copy(masses, scratch[_MASSES])
    heaviest = select(masses, size, high)
    if select(masses, size, 0) == heaviest:
        return 0.0
    while low < high:
        middle, lighter = (low + high) // 2, 0.0
        select(masses, high + 1, middle)
        for t in range(middle + 1):
            lighter += masses[t]
        low, high = (
            (low, middle) if lighter > FILLED_SHARE * (total - heaviest) else (middle + 1, high)
        )
    return select(masses, size, low) * (1 - 1e-9)


@inline
def _grid_step(scratch: Matrix, size: int, count: int, total: float, mean_rise: float) -> float:
    """The step of a column's grid, or 0. A few filled cells may lie off it.

    One fill value, such as the mean, lies at an end of the smallest spacing. Several are rare.
    """
    values = scratch[_VALUES]
    masses = scratch[_MASSES]
    kept = scratch[_KEPT]
    spacings = scratch[_SPACINGS]
    n_small = count if count < _SMALL_SPACINGS else _SMALL_SPACINGS
    step, least, closest = _exact_step(spacings, count), select(spacings, n_small, 0), 0
    # If three spacings are the step, leaving one value out cannot widen it.
    if step == least and count > 2 and select(spacings, n_small, 2) < (1 + OFF_GRID) * least:
        return step
    while values[closest + 1] - values[closest] != least:
        closest += 1
    common = _least_common_mass(scratch, size, total) if size <= _FEWEST_TO_OUTVOTE else math.inf
    for t in range(closest, closest + 2):
        if t > 0 and t < size - 1 and masses[t] < common:
            kept[t] = math.nan
            without = _exact_step(spacings, _list_spacings(scratch, size))
            step, kept[t] = without if without > step else step, values[t]
    if step:
        return step
    common, n_dropped = _least_common_mass(scratch, size, total), 0
    for t in range(size):
        is_mean = math.fabs(values[t] - values[0] - mean_rise) < OFF_GRID * least
        if masses[t] < common or (is_mean and t > 0 and t < size - 1):
            kept[t], n_dropped = math.nan, n_dropped + 1
    return _exact_step(spacings, _list_spacings(scratch, size)) if n_dropped else 0.0


@routine
def describe_columns(values: Matrix, masses: Matrix, scratch: Matrix, columns: Columns) -> bool:
    """Describe each column from its row of sorted `values`, which may repeat, and end with NaN.

    Empty `masses` stands for all ones. Returns whether every value is finite.
    """
    distinct, weights, is_finite = scratch[_VALUES], scratch[_MASSES], True
    columns.n_rounded = 0
    for j in range(len(values)):
        size = n_known = 0
        total = rise = variance = 0.0
        while n_known < values.shape[1] and values[j, n_known] == values[j, n_known]:
            value, mass = values[j, n_known], masses[j, n_known] if len(masses) else 1.0
            is_new = size == 0 or value != distinct[size - 1]
            size += is_new
            distinct[size - 1] = value
            weights[size - 1] = mass if is_new else weights[size - 1] + mass
            total, rise, n_known = total + mass, rise + mass * (value - distinct[0]), n_known + 1
        is_finite &= (
            n_known == values.shape[1]
            and math.fabs(distinct[0]) + math.fabs(distinct[size - 1]) < math.inf
        )
        copy(scratch[_KEPT], distinct)
        count = _list_spacings(scratch, size) if size else 0
        columns.middles[j] = middle = values[j, (n_known - 1) // 2] if size else math.nan
        scale, step = math.fabs(middle) if middle else 1.0, 0.0
        scale = scale if scale < LARGEST else LARGEST
        if count:
            scale = select(scratch[_SPACINGS], count, (count - 1) // 2) * count
        if count and size <= MOST_VALUES:
            step = _grid_step(scratch, size, count, total, rise / total)
            for t in range(size):
                offset = distinct[t] - distinct[0] - rise / total
                variance += weights[t] * offset * offset
        columns.scales[j], columns.steps[j], columns.variances[j] = scale, step, variance / total
        columns.n_spacings[j], columns.is_constant[j] = count, count == 0
        columns.has_many_values[j] = count > 0 and (step == 0 or count >= MANY_VALUES - 1)
        columns.is_dependent[j], columns.n_rounded = False, columns.n_rounded + (step > 0)
    return is_finite


@routine
def scaled_products(terms: Matrix, weights: Vector, columns: Columns, products: Matrix) -> None:
    """Fill the weighted sums of products of the scaled columns and a column of ones.

    `terms` holds the columns as rows, and a spare row. It is overwritten.
    """
    ones = terms[len(terms) - 1]
    for t in range(len(ones)):
        ones[t] = math.sqrt(weights[t]) if len(weights) else 1.0
    for j in range(len(terms) - 1):
        middle, scale = columns.middles[j], columns.scales[j]
        for t in range(len(ones)):
            value = (terms[j, t] - middle) / scale
            terms[j, t] = (
                math.copysign(LARGEST, value) if math.fabs(value) > LARGEST else value
            ) * ones[t]
    multiply(terms, terms, SECOND, products)


@routine
def find_dependent(
    products: Matrix,
    covariance: Stack,
    correlations: Stack,
    factor: Stack,
    n_jobs: int,
    columns: Columns,
) -> int:
    """Fill the covariance, and mark the columns that follow from earlier ones. Gives a status.

    `products` are the sums of products of the scaled columns and a column of ones. The stacks
    hold one matrix each.
    """
    n_features = covariance.shape[1]
    sums, scales = products[n_features], columns.scales
    for i in range(n_features):
        for j in range(n_features):
            covariance[0, i, j] = (products[i, j] - sums[i] * sums[j] / sums[n_features]) / sums[
                n_features
            ]
    for i in range(n_features):
        for j in range(n_features):
            first, second = covariance[0, i, i], covariance[0, j, j]
            unit = (
                1 / math.sqrt(first) / math.sqrt(second)
                if first > _FLAT and second > _FLAT
                else 0.0
            )
            correlations[0, i, j] = 1 + _FLAT / 100 if i == j else covariance[0, i, j] * unit
    status, columns.rounding_load = factorise(correlations, factor, n_jobs), 0.0
    for j in range(n_features):
        # Column j of the factor is the combination that j's regression on earlier ones leaves over.
        length, variance = 0.0, covariance[0, j, j]
        for i in range(n_features):
            length += factor[0, i, j] * factor[0, i, j]
            covariance[0, j, i] *= scales[i] * scales[j]
        # Clusters far apart on a line leave little of the whole variance, but all of their own.
        is_thin = variance < FLAT_LOCALLY * factor[0, j, j] * factor[0, j, j]
        if columns.steps[j]:
            limit = columns.steps[j] / scales[j] * columns.steps[j] / scales[j] / 12
            columns.rounding_load += limit * dot(factor[0, j], factor[0, j]) / math.fabs(variance)
        columns.is_dependent[j] = (length * _FLAT > 1) & is_thin
    return status
