"""The passes of Lloyd's algorithm.

`sums[part, c]` holds weighted differences from cluster c's anchor, then the weight, then the
number of rows.
"""

from typing import NamedTuple

import numpy as np

from fastmix._engine.jit import inline
from fastmix._engine.launch import Part, kernel
from fastmix._engine.memory import Array
from fastmix._engine.simd import cast, fma, load, store
from fastmix._kernels.distance.exact import exact_distance
from fastmix._kernels.distance.nearest_centre import (
    NEAREST,
    RUNNER_UP,
    Centres,
    Scratch,
    find_nearest,
)
from fastmix._kernels.distance.screen import PANEL
from fastmix._kernels.tile import list_rows

MASS, COUNT = -2, -1
_ROUND_DOWN = 1 - 2.0**-22


class Memory(NamedTuple):
    """What is kept about each row between passes.

    A cluster's *drift* adds up how much of any row's lead the moves of the centres can have
    used. A row's label holds until its cluster's drift reaches the row's expiry.
    """

    labels: Array  # n_clusters for a row that has none yet
    expiries: Array


@inline
def add_row(X: Array, row: int, weight: float, anchors: Array, c: int, sums: Array) -> None:
    """Add a row to cluster c, or with a negative weight take it away."""
    n_features = X.shape[1]
    for j in range(0, n_features - 7, 8):
        differences = cast(load(X, (row, j), 1, 8), sums) - load(anchors, (c, j), 1, 8)
        store(sums, (c, j), fma(differences, weight, load(sums, (c, j), 1, 8)))
    for j in range(n_features & -8, n_features):
        difference = cast(load(X, (row, j), 1, 1), sums) - load(anchors, (c, j), 1, 1)
        store(sums, (c, j), fma(difference, weight, load(sums, (c, j), 1, 1)))
    sums[c, MASS] += weight
    sums[c, COUNT] += 1 if weight > 0 else -1


@kernel
def reassign(
    part: Part,
    X: Array,
    weights: Array,
    memory: Memory,
    centres: Centres,
    drift: Array,
    anchors: Array,
    work: Scratch,
    sums: Array,
    n_changed: Array,
) -> None:
    """Relabel the rows whose labels have expired, and move those that changed between the sums."""
    worker, labels, expiries = part.worker, memory.labels, memory.expiries
    rows, winners, bounds = work.rows[worker], work.winners[worker], work.bounds[worker]
    own_sums, changed, cursor = sums[part.number], 0, part.start
    while cursor < part.stop:
        count = 0
        while count < PANEL and cursor < part.stop:
            rows[count] = cursor
            count += not expiries[cursor] > drift[labels[cursor]]
            cursor += 1
        if not count:
            break
        for lane in range(count, PANEL):
            rows[lane] = rows[0]
        find_nearest(X, centres, work, worker)
        for lane in range(count):
            row, winner = rows[lane], winners[lane]
            lead = bounds[RUNNER_UP, lane] - np.float64(bounds[NEAREST, lane])
            expiries[row] = (drift[winner] + lead) * _ROUND_DOWN
            if labels[row] != winner:
                weight = weights[row] if len(weights) else 1.0
                if labels[row] < len(anchors):
                    add_row(X, row, -weight, anchors, labels[row], own_sums)
                add_row(X, row, weight, anchors, winner, own_sums)
                labels[row] = winner
                changed += 1
    n_changed[part.number] = changed


@kernel
def label_rows(
    part: Part, X: Array, centres: Centres, work: Scratch, labels: Array, suspects: Array
) -> None:
    """Each row's nearest centre. `suspects` marks the parts that may hold NaN or inf."""
    worker, suspect = part.worker, False
    for start in range(part.start, part.stop, PANEL):
        count = min(PANEL, part.stop - start)
        list_rows(start, count, np.intp(PANEL), work.rows[worker])
        suspect |= find_nearest(X, centres, work, worker)
        for lane in range(count):
            labels[start + lane] = work.winners[worker, lane]
    suspects[part.number] = suspect


class Findings(NamedTuple):
    """For each part and cluster."""

    sums: Array  # with the centres as anchors
    inertia: Array
    farthest_distances: Array
    farthest_rows: Array


@kernel
def survey(
    part: Part, X: Array, weights: Array, labels: Array, centres: Array, found: Findings
) -> None:
    """Measure every row against its centre, from scratch."""
    sums, inertia = found.sums[part.number], found.inertia[part.number]
    distances, rows = found.farthest_distances[part.number], found.farthest_rows[part.number]
    for row in range(part.start, part.stop):
        c, weight = labels[row], weights[row] if len(weights) else 1.0
        distance = exact_distance(X, row, centres, c)
        inertia[c] += weight * distance * distance
        add_row(X, row, weight, centres, c, sums)
        if distance > distances[c]:
            distances[c], rows[c] = distance, row
