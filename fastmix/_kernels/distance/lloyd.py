"""The passes of Lloyd's algorithm.

`sums[part, c]` holds weighted differences from cluster c's anchor, then the weight, then the
number of rows.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastmix._engine.jit import inline
from fastmix._engine.launch import Part, kernel
from fastmix._engine.memory import Array
from fastmix._kernels.distance.exact import exact_distance
from fastmix._kernels.distance.nearest_centre import (
    NEAREST,
    RUNNER_UP,
    Scratch,
    add_differences,
    distance_to,
    find_nearest,
)
from fastmix._kernels.distance.screen import PANEL, Frame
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
def _add_row(
    centres: Any, X: Any, row: int, weight: float, anchors: Array, c: int, sums: Array
) -> None:
    """Add a row to cluster c, or with a negative weight take it away."""
    add_differences(centres, X, row, weight, anchors[c], sums[c])
    sums[c, MASS] += weight
    sums[c, COUNT] += 1 if weight > 0 else -1


@kernel
def reassign(
    part: Part,
    X: Any,
    weights: Array,
    memory: Memory,
    centres: Any,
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
        find_nearest(centres, X, work, worker)
        for lane in range(count):
            row, winner = rows[lane], winners[lane]
            lead = bounds[RUNNER_UP, lane] - np.float64(bounds[NEAREST, lane])
            expiries[row] = (drift[winner] + lead) * _ROUND_DOWN
            if labels[row] != winner:
                weight = weights[row] if len(weights) else 1.0
                if labels[row] < len(anchors):
                    _add_row(centres, X, row, -weight, anchors, labels[row], own_sums)
                _add_row(centres, X, row, weight, anchors, winner, own_sums)
                labels[row] = winner
                changed += 1
    n_changed[part.number] = changed


@kernel
def label_rows(
    part: Part, X: Any, centres: Any, work: Scratch, labels: Array, suspects: Array
) -> None:
    """Each row's nearest centre. `suspects` marks the parts that may hold NaN or inf."""
    worker, suspect = part.worker, False
    for start in range(part.start, part.stop, PANEL):
        count = min(PANEL, part.stop - start)
        list_rows(start, count, np.intp(PANEL), work.rows[worker])
        suspect |= find_nearest(centres, X, work, worker)
        for lane in range(count):
            labels[start + lane] = work.winners[worker, lane]
    suspects[part.number] = suspect


@kernel
def label_few_rows(part: Part, X: Array, centres: Array, labels: Array) -> None:
    """The same by exact distances alone, for rows too few to repay packing the centres."""
    for row in range(part.start, part.stop):
        nearest, labels[row] = math.inf, 0
        for c in range(len(centres)):
            distance = exact_distance(X, row, centres, c)
            if distance < nearest:
                nearest, labels[row] = distance, c


class Findings(NamedTuple):
    """For each part and cluster."""

    sums: Array
    inertia: Array
    farthest_distances: Array
    farthest_rows: Array


@kernel
def survey(
    part: Part, X: Any, weights: Array, labels: Array, centres: Any, anchors: Array, found: Findings
) -> None:
    """Measure every row against its centre, from scratch."""
    sums, inertia = found.sums[part.number], found.inertia[part.number]
    distances, rows = found.farthest_distances[part.number], found.farthest_rows[part.number]
    for row in range(part.start, part.stop):
        c, weight = labels[row], weights[row] if len(weights) else 1.0
        distance = distance_to(centres, c, X, row)
        inertia[c] += weight * distance * distance
        _add_row(centres, X, row, weight, anchors, c, sums)
        if distance > distances[c]:
            distances[c], rows[c] = distance, row


class Clusters(NamedTuple):
    """Each mean is its cluster's anchor plus the weighted mean difference in its sums."""

    anchors: Array
    sums: Array
    turnover: Array  # how much has passed through each cluster's differences, and its mass


@kernel
def update_means(
    part: Part,
    clusters: Clusters,
    changes: Array,
    centres: Array,
    frame: Frame,
    means: Array,
    moves: Array,
    wear: Array,
) -> None:
    """Apply changes to the sums, and measure the new means against the old centres.

    `wear` is how many times the rounding of the sums is magnified in each mean.
    """
    n_features = centres.shape[1]
    for c in range(part.start, part.stop):
        sums, turnover = clusters.sums[c], clusters.turnover[c]
        sums[MASS], sums[COUNT] = sums[MASS] + changes[c, MASS], sums[COUNT] + changes[c, COUNT]
        is_filled, mass, passed, held, reach = sums[COUNT] > 0, sums[MASS], 0.0, 0.0, 0.0
        for j in range(n_features):
            sums[j] += changes[c, j]
            means[c, j] = clusters.anchors[c, j] + sums[j] / mass if is_filled else centres[c, j]
            passed, held = passed + abs(changes[c, j]), held + abs(sums[j])
            reach += abs(means[c, j] - frame.origin[j])
        turnover[0], turnover[1] = turnover[0] + passed, turnover[1] + abs(changes[c, MASS])
        moves[c] = exact_distance(means, c, centres, c)
        of_differences = (turnover[0] + held) / (reach + n_features / frame.scale)
        wear[c] = (of_differences + turnover[1]) / abs(mass) if is_filled else 0.0
