"""Distances from sparse rows to dense centres, in time proportional to the stored values.

A squared distance is the squared differences at the stored columns, plus what is left of the
centre's squared norm without those columns. That rest is kept as the sum of two floats, and is
summed directly where even that would cancel.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastmix._engine.jit import inline, stage
from fastmix._engine.launch import Part, kernel
from fastmix._engine.memory import Array
from fastmix._engine.simd import (
    Block,
    absolute,
    fill,
    fma,
    lane_bits,
    lane_numbers,
    load,
    load_transposed,
    lowest_bit,
    maximum,
    minimum,
    smallest,
    store,
    total,
    where,
)
from fastmix._kernels.distance.nearest_centre import (
    SLIGHTLY_LESS,
    SLIGHTLY_MORE,
    Scratch,
    add_differences,
    distance_to,
    find_nearest,
)
from fastmix._kernels.distance.screen import PANEL
from fastmix._kernels.tile import list_rows

CENTRE_LANES = 8
_LONGEST_LEAD = 1e38  # within float32
_TRUSTED_SHARE = 2.0**-60  # of a squared norm, of which two floats hold about 2^-100


class SparseRows(NamedTuple):
    """CSR with sorted, distinct columns. `starts` may begin anywhere in the other two."""

    starts: Array
    columns: Array
    values: Array


class SparseCentres(NamedTuple):
    """Sparse rows cannot be moved, so their differences are taken from the origin."""

    transposed: Array  # (features, centres in whole groups of CENTRE_LANES)
    norms: Array  # (3, the same): squared and rounded, the rounding error, the count of non-zeros
    n_centres: int
    scale: float
    largest_norm: float = 0.0  # squared


@kernel
def transpose_centres(part: Part, exact: Array, centres: SparseCentres, rows: Array) -> None:
    """The items are groups of centres."""
    for group in range(part.start, part.stop):
        c = group * CENTRE_LANES
        list_rows(c, len(exact) - c, np.intp(CENTRE_LANES), rows[part.worker])
        rounded = error = n_stored = fill(exact, 0.0, 1, CENTRE_LANES)
        for j in range(exact.shape[1]):
            values = load_transposed(exact, rows[part.worker], np.intp(0), j, 1, CENTRE_LANES)
            store(centres.transposed, (j, c), values)
            larger, smaller = maximum(rounded, values * values), minimum(rounded, values * values)
            rounded = larger + smaller
            error += smaller - (rounded - larger)
            n_stored = where(absolute(values) > 0.0, n_stored + 1.0, n_stored)
        store(centres.norms, (0, c), rounded)
        store(centres.norms, (1, c), error)
        store(centres.norms, (2, c), n_stored)


@stage
def _squares_elsewhere(centres: SparseCentres, c: int, X: SparseRows, row: int) -> float:
    """The sum of centre c's squares at the columns where the row stores nothing."""
    i, stop, n_left, squares = X.starts[row], X.starts[row + 1], centres.norms[2, c], 0.0
    for stored in range(i, stop):
        n_left -= centres.transposed[X.columns[stored], c] != 0
    for j in range(len(centres.transposed) if n_left else 0):
        if i < stop and X.columns[i] == j:
            i += 1
        else:
            squares += centres.transposed[j, c] * centres.transposed[j, c]
    return squares


@inline
def _squared_distances(
    centres: SparseCentres, c: int, count: int, X: SparseRows, row: int, is_careful: bool
) -> Block:
    squares = fill(centres.norms, 0.0, 1, count)
    rest, error = load(centres.norms, (0, c), 1, count), load(centres.norms, (1, c), 1, count)
    for i in range(np.uintp(X.starts[row]), np.uintp(X.starts[row + 1])):
        coordinates = load(centres.transposed, (X.columns[i], c), 1, count)
        differences, own_square = coordinates - X.values[i], coordinates * coordinates
        squares = fma(differences, differences, squares)
        smaller_rest = rest - own_square
        rest, error = smaller_rest, error + ((rest - smaller_rest) - own_square)
    result, doubtful = squares + maximum(0.0, rest + error), 0
    if is_careful:
        doubtful = lane_bits(result < load(centres.norms, (0, c), 1, count) * _TRUSTED_SHARE)
    while doubtful:
        lane, doubtful = lowest_bit(doubtful), doubtful & doubtful - 1
        exact = squares + _squares_elsewhere(centres, c + lane, X, row)
        result = where(absolute(lane_numbers(result) - lane) < 0.5, exact, result)
    return result


@distance_to.register(SparseCentres)
def _distance_to(centres: SparseCentres, c: int, X: SparseRows, row: int) -> float:
    return math.sqrt(total(_squared_distances(centres, c, 1, X, row, True)))


@add_differences.register(SparseCentres)
def _add_differences(
    centres: SparseCentres, X: SparseRows, row: int, weight: float, anchor: Array, sums: Array
) -> None:
    for i in range(X.starts[row], X.starts[row + 1]):
        sums[X.columns[i]] += weight * X.values[i]


@inline
def _two_nearest(
    centres: SparseCentres, X: SparseRows, row: int, is_careful: bool
) -> tuple[Block, Block, Block]:
    """For each lane of centres: the nearest, its squared distance, and that of the next."""
    lowest = second = fill(centres.norms, math.inf, 1, CENTRE_LANES)
    winners = numbers = lane_numbers(lowest)
    for c in range(0, centres.n_centres, CENTRE_LANES):
        squares = _squared_distances(centres, c, CENTRE_LANES, X, row, is_careful)
        squares = where(numbers < centres.n_centres - c, squares, math.inf)
        winners = where(squares < lowest, numbers + c, winners)
        lowest, second = minimum(squares, lowest), minimum(maximum(squares, lowest), second)
    return winners, lowest, second


@find_nearest.register(SparseCentres)
def _find_nearest(
    centres: SparseCentres, X: SparseRows, packed: Any, p: int, work: Scratch, worker: int
) -> bool:
    rows, overflows, least_trusted = work.rows[worker], False, centres.largest_norm * _TRUSTED_SHARE
    for lane in range(PANEL):
        if lane and rows[lane] <= rows[lane - 1]:
            work.winners[worker, lane] = 0  # padding, but it is used as an index
            continue
        winners, lowest, second = _two_nearest(centres, X, rows[lane], False)
        nearest = smallest(lowest)
        if nearest < least_trusted:
            winners, lowest, second = _two_nearest(centres, X, rows[lane], True)
            nearest = smallest(lowest)
        winner = smallest(where(lowest <= nearest, winners, math.inf))
        runner_up = smallest(where(absolute(winners - winner) < 0.5, second, lowest))
        work.winners[worker, lane] = winner
        others_from = min(math.sqrt(runner_up) * centres.scale, _LONGEST_LEAD) * SLIGHTLY_LESS
        work.leads[worker, lane] = others_from - math.sqrt(nearest) * centres.scale * SLIGHTLY_MORE
        overflows |= nearest == math.inf
    return overflows


@kernel
def measure_all(part: Part, X: SparseRows, centres: SparseCentres, squares: Array) -> None:
    """Every squared distance, with the padding centres included."""
    for row in range(part.start, part.stop):
        for c in range(0, centres.n_centres, CENTRE_LANES):
            store(squares, (row, c), _squared_distances(centres, c, CENTRE_LANES, X, row, True))
