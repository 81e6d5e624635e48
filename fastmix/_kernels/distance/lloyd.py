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
from fastmix._engine.simd import count_bits, first_bits, gather, lane_bits, load, lowest_bit, store
from fastmix._kernels.distance.exact import exact_distance
from fastmix._kernels.distance.nearest_centre import (
    Scratch,
    add_differences,
    distance_to,
    fetch,
    find_nearest,
)
from fastmix._kernels.distance.screen import PANEL, Frame
from fastmix._kernels.tile import list_rows

MASS, COUNT = -2, -1
# Covers the rounding of the drift to float32, now and when it is compared.
ROUND_DOWN = 1 - 2.0**-21


class Memory(NamedTuple):
    """What is kept about each row between passes.

    A cluster's *drift* adds up how much of any row's lead the moves of the centres can have
    used. A row's label holds until its cluster's drift reaches the row's expiry.
    """

    labels: Array  # n_clusters for a row that has none yet
    expiries: Array  # both are padded to whole panels
    packed: Any  # the rows as panels, or no panels where memory is short
    crowd: int  # with this many of a panel's rows to relabel, all of it is screened


@inline
def _add_row(
    centres: Any, X: Any, row: int, weight: float, anchors: Array, c: int, sums: Array
) -> None:
    """Add a row to cluster c, or with a negative weight take it away."""
    if len(anchors):
        add_differences(centres, X, row, weight, anchors[c], sums[c])
    sums[c, MASS] += weight
    sums[c, COUNT] += 1 if weight > 0 else -1


@inline
def move_rows(
    centres: Any, X: Any, weights: Array, labels: Array, moves: Array, anchors: Array, sums: Array
) -> None:
    """`moves` lists rows and their new labels."""
    for i in range(len(moves)):
        row, c = moves[i, 0], moves[i, 1]
        weight = weights[row] if len(weights) else 1.0
        if labels[row] < len(anchors):
            _add_row(centres, X, row, -weight, anchors, labels[row], sums)
        _add_row(centres, X, row, weight, anchors, c, sums)
        labels[row] = c


@inline
def _expired(memory: Memory, drift: Array, start: int, count: int) -> int:
    """A bit for each of `count` rows whose label may no longer hold."""
    drifts = gather(drift, load(memory.labels, (start,), 1, PANEL))
    return ~lane_bits(load(memory.expiries, (start,), 1, PANEL) > drifts) & first_bits(count)


@inline
def _renew(
    memory: Memory, drift: Array, p: int, count: int, rows: Array, winners: Array, leads: Array
) -> int:
    """Set the expiries of `rows`, which are panel p unless it is negative. Marks the movers."""
    chosen = load(winners, (0,), 1, PANEL)
    expiries = (gather(drift, chosen) + load(leads, (0,), 1, PANEL)) * ROUND_DOWN
    if p >= 0:
        store(memory.expiries, (p * PANEL,), expiries)
        return lane_bits(load(memory.labels, (p * PANEL,), 1, PANEL) != chosen) & first_bits(count)
    store(leads, (0,), expiries)
    moved = 0
    for lane in range(count):
        row = np.uintp(rows[lane])
        memory.expiries[row] = leads[lane]
        moved |= (memory.labels[row] != winners[lane]) << lane
    return moved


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
    worker, labels = part.worker, memory.labels
    rows, winners, waiting = work.rows[worker], work.winners[worker], work.waiting[worker]
    moves, n_waiting, n_moves, changed = work.moves[worker], 0, 0, 0
    # Two turns more: for the rows that still wait, and for their moves.
    for start in range(part.start, part.stop + 2 * PANEL, PANEL):
        count, p, moved = min(PANEL, part.stop - start), -1, 0
        expired = _expired(memory, drift, start, count) if count > 0 else 0
        if count_bits(expired) >= memory.crowd:
            p = start // PANEL
            list_rows(start, count, np.intp(PANEL), rows)
        else:
            while expired:
                row, expired = start + lowest_bit(expired), expired & expired - 1
                fetch(centres, X, row)
                waiting[n_waiting], n_waiting = row, n_waiting + 1
            if n_waiting < PANEL and count > 0:
                continue
            count = min(PANEL, n_waiting)
            n_waiting -= count
            for lane in range(PANEL if count else 0):
                rows[lane] = waiting[min(lane, count - 1)]
            store(waiting, (0,), load(waiting, (PANEL,), 1, PANEL))
        if count:
            # Rows move in the same order with and without kept panels, so sums have the same bits.
            kept = p if len(memory.packed.codes) else -1
            find_nearest(centres, X, memory.packed, kept, work, worker)
            moved = _renew(memory, drift, p, count, rows, winners, work.leads[worker])
        move_rows(centres, X, weights, labels, moves[:n_moves], anchors, sums[part.number])
        changed, n_moves = changed + n_moves, 0
        while moved:
            lane, moved = lowest_bit(moved), moved & moved - 1
            fetch(centres, X, rows[lane])
            moves[n_moves, 0], moves[n_moves, 1], n_moves = rows[lane], winners[lane], n_moves + 1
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
        suspect |= find_nearest(centres, X, work.panels, -1, work, worker)
        if count == PANEL:
            store(labels, (start,), load(work.winners, (worker, 0), 1, PANEL))
        else:
            for lane in range(count):
                labels[np.uintp(start + lane)] = work.winners[worker, lane]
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
    """Measure every row against its centre, from scratch. Without anchors, no differences."""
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

    anchors: Array  # without columns for sparse rows, whose anchors are 0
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
        squares = longest = 0.0
        for j in range(n_features):
            sums[j] += changes[c, j]
            anchor = clusters.anchors[c, j] if clusters.anchors.shape[1] else 0.0
            means[c, j] = anchor + sums[j] / mass if is_filled else centres[c, j]
            passed, held = passed + abs(changes[c, j]), held + abs(sums[j])
            reach += abs(means[c, j] - frame.origin[j])
            step = abs(means[c, j] - centres[c, j])
            squares, longest = (
                squares + (step * frame.scale) * (step * frame.scale),
                max(longest, step),
            )
        turnover[0], turnover[1] = turnover[0] + passed, turnover[1] + abs(changes[c, MASS])
        moves[c] = max(math.sqrt(squares) / frame.scale, longest)  # the squares may vanish
        of_differences = (turnover[0] + held) / (reach + n_features / frame.scale)
        wear[c] = (of_differences + turnover[1]) / abs(mass) if is_filled else 0.0
