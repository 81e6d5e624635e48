"""Lloyd's reassignment with a lower bound for each group of centres (Ding et al. 2015, Yinyang).

Here centres lie along the lanes, so that any few rows can meet a group at the screen's full speed.
A centre's *slot* is its place in the order of the groups.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastmix._engine.jit import inline, polymorphic, stage
from fastmix._engine.launch import Part, kernel
from fastmix._engine.memory import Array
from fastmix._engine.simd import (
    Block,
    cast,
    fill,
    fma,
    lane_bits,
    lane_numbers,
    load,
    load_listed,
    lowest_bit,
    maximum,
    minimum,
    row_minima,
    short_dot,
    smallest,
    spread,
    sqrt,
    store,
    store_listed,
    where,
)
from fastmix._engine.target import VECTOR_BITS
from fastmix._kernels.distance.exact import exact_distance, fetch_row
from fastmix._kernels.distance.lloyd import ROUND_DOWN, move_rows
from fastmix._kernels.distance.nearest_centre import SLIGHTLY_LESS, SLIGHTLY_MORE, Centres
from fastmix._kernels.distance.screen import FLOOR, STEP, WIDTH, FloatPanels, Probes, ShortPanels

LANES = 16  # centres in a panel, and groups in a vector of bounds
MOST_GROUPS = 64  # the bits of a word
HEIGHT = 8 if VECTOR_BITS == 512 else 4  # rows that meet a panel at once
_HUGE = 1e37  # above any centre's floor. Only a group that was not screened has an infinite one


class Groups(NamedTuple):
    """The centres by slot. Spare slots have an infinite floor."""

    panels: Any  # of LANES centres
    width: int  # slots in a group: whole panels
    numbers: Array  # each slot's centre, or their count
    of_centre: Array  # each centre's group
    # How far, in the frame, each centre has moved in all, and each group's fastest in each pass.
    centre_drift: Array
    group_drift: Array  # padded to whole vectors
    used: int  # a bit for each group


class RowBounds(NamedTuple):
    """What is kept about each row between passes. A bound includes the drift at its own time."""

    labels: Array
    upper: Array  # on the distance to its centre
    lower: Array  # on the distance to the others in each group
    codes: Probes


class Batch(NamedTuple):
    """Scratch arrays for some consecutive rows. The first axis is the worker."""

    masks: Array  # for each row, a bit for each group that it must meet
    lists: Array  # for each group, those rows
    lengths: Array
    floors: Array  # for each row and slot, less the row's own floor
    lows: Array  # the least of those in each group
    found: Array  # the same for HEIGHT rows in one group
    moves: Array  # rows and their new labels


@polymorphic
def _screen(panels: Any, p: int, rows: Probes, first: int, listed: Array, i: int) -> Block:
    """The floors of the listed rows from place i on (counted from `first`) against panel p."""


@_screen.register(ShortPanels)
def _shorts(panels: ShortPanels, p: int, rows: Probes, first: int, listed: Array, i: int) -> Block:
    codes, dots = rows.codes[first:], fill(panels.codes, 0, HEIGHT, LANES)
    for word in range(panels.codes.shape[1]):
        own = load_listed(codes, listed, i, word, HEIGHT, 1)
        dots = short_dot(own, load(panels.codes, (p, word, 0), 1, LANES), dots)
    scaled = cast(dots, panels.terms) * (load(panels.terms, (p, STEP, 0), 1, LANES) * -2.0)
    steps = load_listed(rows.terms[first:], listed, i, np.intp(STEP), HEIGHT, 1)
    return fma(scaled, steps, load(panels.terms, (p, FLOOR, 0), 1, LANES))


@_screen.register(FloatPanels)
def _floats(panels: FloatPanels, p: int, rows: Probes, first: int, listed: Array, i: int) -> Block:
    codes = rows.codes[first:]
    sums = fill(codes, -0.0, HEIGHT, LANES) + load(panels.terms, (p, FLOOR, 0), 1, LANES)
    for j in range(panels.codes.shape[1]):
        own = load_listed(codes, listed, i, j, HEIGHT, 1)
        sums = fma(own, load(panels.codes, (p, j, 0), 1, LANES), sums)
    return sums


@inline
def _list_rows(
    groups: Groups, bounds: RowBounds, first: int, count: int, batch: Batch, worker: int
) -> None:
    """List each row under the groups that may hold a nearer centre, and then under its own too."""
    lists, lengths, lows = batch.lists[worker], batch.lengths[worker], batch.lows[worker]
    for g in range(len(lengths)):
        lengths[g] = 0
    for t in range(count):
        row = np.uintp(first + t)
        c = np.uintp(bounds.labels[row])
        upper, mask = bounds.upper[row] + groups.centre_drift[c] * SLIGHTLY_MORE, 0
        for j in range(0, len(groups.group_drift), LANES):
            drift = load(groups.group_drift, (j,), 1, LANES)
            mask |= lane_bits(load(bounds.lower, (row, j), 1, LANES) - drift > upper) << j
            store(lows, (t, j), fill(lows, math.inf, 1, LANES))
        mask = ~mask & groups.used
        if mask:
            mask |= 1 << groups.of_centre[c]
            fetch_row(bounds.codes.codes, first + t)
        batch.masks[worker, t] = mask
        while mask:
            own, mask = np.uintp(lowest_bit(mask)), mask & mask - 1
            lists[own, np.uintp(lengths[own])] = t
            lengths[own] += 1


@stage
def _screen_lists(groups: Groups, rows: Probes, first: int, batch: Batch, worker: int) -> None:
    floors, lows, found = batch.floors[worker], batch.lows[worker], batch.found[worker]
    for g in range(batch.lists.shape[1]):
        listed, length = batch.lists[worker, g], batch.lengths[worker, g]
        store(listed, (length,), fill(listed, listed[0], 1, HEIGHT))
        for i in range(0, length, HEIGHT):
            least = fill(floors, _HUGE, HEIGHT, LANES)
            for slot in range(g * groups.width, (g + 1) * groups.width, LANES):
                block = _screen(groups.panels, slot // LANES, rows, first, listed, i)
                store_listed(floors, listed, i, slot, block)
                least = minimum(block, least)
            store(found, (0,), row_minima(least))
            store_listed(lows, listed, i, g, spread(found, (0,), HEIGHT))


@inline
def _least(values: Array, start: int, stop: int, skipped: int) -> float:
    """The least of some whole vectors of values, without that in place `skipped`."""
    least, steps = fill(values, math.inf, 1, LANES), lane_numbers(fill(values, 0.0, 1, LANES))
    for j in range(start, stop, LANES):
        own = where(steps != skipped - j, load(values, (j,), 1, LANES), math.inf)
        least = minimum(own, least)
    return smallest(least)


@inline
def _place_of(values: Array, start: int, stop: int, least: float) -> int:
    """Where the least of some whole vectors of values is."""
    place = start
    for j in range(start, stop, LANES):
        bits = lane_bits(load(values, (j,), 1, LANES) <= least)
        place = j + lowest_bit(bits) if bits else place
    return place


@stage
def _settle(
    centres: Centres, groups: Groups, X: Array, row: int, mask: int, floors: Array, ceiling: float
) -> int:
    """The first exactly nearest of the screened centres whose floors are within the ceiling."""
    count = len(centres.exact)
    nearest, winner = math.inf, count
    while mask:
        start, mask = lowest_bit(mask) * groups.width, mask & mask - 1
        for slot in range(start, start + groups.width, LANES):
            hits = lane_bits(load(floors, (slot,), 1, LANES) <= ceiling)
            while hits:
                c, hits = groups.numbers[slot + lowest_bit(hits)], hits & hits - 1
                distance = exact_distance(X, row, centres.exact, c) if c < count else math.inf
                if distance < nearest or (distance == nearest and c < winner):
                    nearest, winner = distance, c
    return winner


@inline
def _relabel(
    centres: Centres,
    groups: Groups,
    X: Array,
    bounds: RowBounds,
    row: int,
    mask: int,
    floors: Array,
    lows: Array,
) -> Any:
    """Return the row's nearest centre, and renew its bounds for the groups that it has met."""
    zero, terms, n_lows = np.intp(0), bounds.codes.terms, len(groups.group_drift)
    lowest = _least(lows, zero, n_lows, np.intp(-1))
    g = _place_of(lows, zero, n_lows, lowest)
    start, stop = g * groups.width, (g + 1) * groups.width
    slot = _place_of(floors, start, stop, lowest)
    winner, next_in_group = (
        groups.numbers[slot],
        min(_least(floors, start, stop, slot), np.float32(_HUGE)),
    )
    ceiling = lowest + terms[row, WIDTH] + centres.probes.terms[WIDTH, winner]
    if not min(next_in_group, _least(lows, zero, n_lows, g)) > ceiling:
        # The winner's own floor stays in its group's bound, so the row is screened again next time.
        winner, next_in_group = _settle(centres, groups, X, row, mask, floors, ceiling), lowest
    steps = lane_numbers(fill(lows, 0.0, 1, LANES))
    for j in range(0, n_lows, LANES):
        own = where(steps != g - j, load(lows, (j,), 1, LANES), next_in_group)
        lower = sqrt(maximum(own + terms[row, FLOOR], 0.0)) * SLIGHTLY_LESS
        lower = (lower + load(groups.group_drift, (j,), 1, LANES)) * ROUND_DOWN
        old = load(bounds.lower, (row, j), 1, LANES)
        store(bounds.lower, (row, j), where(own < math.inf, lower, old))
    upper = math.sqrt(ceiling + terms[row, FLOOR]) * SLIGHTLY_MORE
    bounds.upper[row] = upper - groups.centre_drift[winner] * SLIGHTLY_LESS
    return winner


@kernel
def reassign_by_groups(
    part: Part,
    X: Array,
    weights: Array,
    bounds: RowBounds,
    centres: Centres,
    groups: Groups,
    anchors: Array,
    batch: Batch,
    sums: Array,
    n_changed: Array,
) -> None:
    """Relabel the rows whose bounds have met, and move those that changed between the sums."""
    worker, size, changed = part.worker, batch.masks.shape[1], 0
    moves = batch.moves[worker]
    for first in range(part.start, part.stop, size):
        count, n_moves = min(size, part.stop - first), 0
        _list_rows(groups, bounds, first, count, batch, worker)
        _screen_lists(groups, bounds.codes, first, batch, worker)
        for t in range(count):
            mask = batch.masks[worker, t]
            if mask:
                floors, lows = batch.floors[worker, t], batch.lows[worker, t]
                winner = _relabel(centres, groups, X, bounds, first + t, mask, floors, lows)
                if winner != bounds.labels[first + t]:
                    fetch_row(X, first + t)
                    moves[n_moves, 0], moves[n_moves, 1], n_moves = first + t, winner, n_moves + 1
        move_rows(centres, X, weights, bounds.labels, moves[:n_moves], anchors, sums[part.number])
        changed += n_moves
    n_changed[part.number] = changed
