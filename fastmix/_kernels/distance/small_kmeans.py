"""k-means on a table that is too small to repay screening: float64 differences, in one call.

The seeds and labels are those of the screened passes. See docs/architecture.md.
"""

import math
from typing import NamedTuple

import numpy as np

from fastmix._engine.jit import inline
from fastmix._engine.routine import long_routine, routine, subroutine
from fastmix._engine.simd import (
    Block,
    fill,
    fma,
    lane_bits,
    load,
    lowest_bit,
    maximum,
    minimum,
    store,
    total,
    where,
)
from fastmix._engine.struct import Struct, Table, number
from fastmix._engine.target import VECTOR_BITS
from fastmix._engine.view import Integers, Matrix, Vector, as_matrix, head
from fastmix._kernels.distance.exact import exact_distance
from fastmix._kernels.linalg import copy, dot, set_all

LANES = 2 * VECTOR_BITS // 64
# Where a second centre is this near, or squares are this small, exact distances decide.
_NEAR_TIE, _TINY = 1 + 1e-9, 1e-250


class Shape(NamedTuple):
    n_features: int
    span: int  # room for rows, in whole LANES


class SmallTable(Struct):
    """Rows along the lanes. The padding is finite, and has no weight."""

    n_rows = number(int)
    columns = Table("n_features", "span")
    weights = Table("span")
    labels = Table("span")
    squares = Table("span")  # each row's squared distance to its centre
    scratch = Table(4, "span")
    row = Table("n_features")
    has_empty_cluster = number(bool)  # after any iteration
    inertia = number(float)


@inline
def squared_distances(columns: Matrix, t: int, point: Vector) -> Block:
    """From the point to rows t to t + LANES."""
    squares = fill(columns, 0.0, 1, LANES)
    for j in range(len(columns)):
        differences = load(columns, (j, t), 1, LANES) - point[j]
        squares = fma(differences, differences, squares)
    return squares


@routine
def load_rows(table: SmallTable, X: Matrix, weights: Vector, order: Integers) -> None:
    """Fill the table. Empty `weights` stands for all ones.

    Unless it is empty, `order` sorts the rows by their first column. Later ones then break ties.
    """
    table.n_rows = len(X)
    for place in range(1, len(order)):
        row = order[place]
        while place:
            j, other = 0, order[place - 1]
            while j < X.shape[1] - 1 and X[row, j] == X[other, j]:
                j += 1
            if not X[row, j] < X[other, j]:
                break
            order[place], place = other, place - 1
        order[place] = row
    set_all(table.weights, 0.0)
    for place in range(len(X)):
        row = order[place] if len(order) else place
        table.weights[place] = weights[row] if len(weights) else 1.0
        for j in range(X.shape[1]):
            table.columns[j, place] = X[row, j]


@subroutine
def read_row(table: SmallTable, row: int, out: Vector) -> None:
    """Copy one of the table's rows."""
    for j in range(len(out)):
        out[j] = table.columns[j, row]


@routine
def choose_seeds(table: SmallTable, uniforms: Vector, seeds: Matrix, positions: Integers) -> None:
    """Choose rows by greedy k-means++. The first takes one random number, and the rest share."""
    columns, weights, closest, running = table.columns, table.weights, table.squares, table.labels
    trial, best = table.scratch[0], table.scratch[1]
    n_trials, used = 1, 0
    for c in range(len(seeds)):
        potential, least = 0.0, math.nan
        for row in range(table.n_rows):
            running[row] = potential = potential + weights[row] * (closest[row] if c else 1.0)
        for i in range(used, used + n_trials):
            low, high = 0, table.n_rows - 1
            while low < high:
                middle = (low + high) >> 1
                low, high = (
                    (low, middle)
                    if running[middle] > uniforms[i] * potential
                    else (middle + 1, high)
                )
            read_row(table, low, table.row)
            for t in range(0, table.n_rows, LANES):
                squares = squared_distances(columns, t, table.row)
                store(
                    trial, (t,), minimum(load(closest, (t,), 1, LANES), squares) if c else squares
                )
            left = dot(head(trial, table.n_rows), weights)
            if not left >= least:
                least, positions[c], trial, best = left, low, best, trial
        copy(closest, best)
        read_row(table, positions[c], seeds[c])
        used += n_trials
        n_trials = (len(uniforms) - 1) // (len(seeds) - 1 or 1)


@subroutine
def _exactly_nearest(table: SmallTable, row: int, centres: Matrix) -> int:
    read_row(table, row, table.row)
    point, nearest, label = as_matrix(table.row, 1, len(table.row)), math.inf, 0
    for c in range(len(centres)):
        distance = exact_distance(point, np.intp(0), centres, c)
        if distance < nearest:
            nearest, label = distance, c
    return label


@subroutine
def _assign(table: SmallTable, centres: Matrix) -> bool:
    """Label each row with its nearest centre, and say whether any label changed."""
    columns, labels, changes = table.columns, table.labels, 0
    for t in range(0, table.n_rows, LANES):
        lowest = second = fill(columns, math.inf, 1, LANES)
        chosen, before = fill(columns, 0.0, 1, LANES), load(labels, (t,), 1, LANES)
        for c in range(len(centres)):
            squares = squared_distances(columns, t, centres[c])
            chosen = where(squares < lowest, c, chosen)
            lowest, second = minimum(squares, lowest), minimum(maximum(squares, lowest), second)
        store(labels, (t,), chosen)
        store(table.squares, (t,), lowest)
        has_weight = lane_bits(load(table.weights, (t,), 1, LANES) > 0.0)
        unsure = lane_bits(second <= fma(lowest, _NEAR_TIE, _TINY)) & has_weight
        while unsure:
            row, unsure = t + lowest_bit(unsure), unsure & unsure - 1
            labels[row] = _exactly_nearest(table, row, centres)
        changes |= lane_bits(load(labels, (t,), 1, LANES) != before) & has_weight
    return changes != 0


@inline
def _move_to_mean(table: SmallTable, c: int, centre: Vector) -> float:
    """Move a centre to the mean of its rows. Returns the squared move, never 0 if it moved."""
    shares, mass, anchor, shift = table.scratch[0], fill(centre, 0.0, 1, LANES), -1, 0.0
    for t in range(0, table.n_rows, LANES):
        others = load(table.labels, (t,), 1, LANES) != c
        weights = where(others, 0.0, load(table.weights, (t,), 1, LANES))
        store(shares, (t,), weights)
        mass += weights
        members = lane_bits(weights > 0.0)
        if anchor < 0 and members:
            anchor = t + lowest_bit(members)
    table.has_empty_cluster |= anchor < 0
    for j in range(len(centre) if anchor >= 0 else 0):
        # Differences from a member keep the mean of equal rows exact.
        column, sums = table.columns[j], fill(centre, 0.0, 1, LANES)
        for t in range(0, table.n_rows, LANES):
            sums = fma(
                load(column, (t,), 1, LANES) - column[anchor], load(shares, (t,), 1, LANES), sums
            )
        mean = column[anchor] + total(sums) / total(mass)
        shift += (mean - centre[j]) * (mean - centre[j]) + (5e-324 if mean != centre[j] else 0.0)
        centre[j] = mean
    return shift


@long_routine
def lloyd(
    table: SmallTable, centres: Matrix, max_iter: int, tolerance: float, is_single: bool
) -> int:
    """Run Lloyd's algorithm (1982) in place, and return the iterations.

    It stops when no label changes, or the squared moves add up to at most `tolerance`. If
    `is_single`, the last centres are rounded to float32.
    """
    table.labels[0], table.has_empty_cluster, n_iter, goes_on = -1.0, False, 0, True
    while goes_on:
        has_changed, shift, n_iter = _assign(table, centres), 0.0, n_iter + 1
        for c in range(len(centres) if has_changed else 0):
            shift += _move_to_mean(table, c, centres[c])
        goes_on = n_iter < max_iter and shift > tolerance
    for i in range(len(centres.flat) if is_single else 0):
        centres.flat[i] = np.float32(centres.flat[i])
    if shift or is_single:
        _assign(table, centres)
    table.inertia = dot(head(table.squares, table.n_rows), table.weights)
    return n_iter
