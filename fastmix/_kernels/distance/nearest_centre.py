"""The exactly nearest centre for a panel of rows, and its lead over the next."""

import math
from typing import Any, NamedTuple

from fastmix._engine.jit import inline, polymorphic
from fastmix._engine.memory import Array
from fastmix._engine.simd import (
    cast,
    fill,
    fma,
    gather,
    lane_bits,
    load,
    lowest_bit,
    maximum,
    minimum,
    spread,
    sqrt,
    store,
    where,
)
from fastmix._engine.target import BLOCK
from fastmix._kernels.distance.exact import exact_distance
from fastmix._kernels.distance.screen import FLOOR, PANEL, WIDTH, Frame, Probes, pack_panel, screen

LONGEST_LEAD = 1e38  # within float32
SLIGHTLY_MORE, SLIGHTLY_LESS = 1 + 2.0**-20, 1 - 2.0**-20


class Centres(NamedTuple):
    exact: Array
    probes: Probes
    frame: Frame


class Scratch(NamedTuple):
    """The first axis is the worker, and the last runs over a panel's rows."""

    rows: Array
    tiles: Array
    panels: Any
    floors: Array  # for each centre
    winners: Array
    leads: Array  # in the frame: at most how much nearer the winner is than any other centre
    limits: Array
    waiting: Array  # rows, until they fill a panel


@polymorphic
def find_nearest(centres: Any, X: Any, packed: Any, p: int, work: Scratch, worker: int) -> Any:
    """Fill the winners and leads of the worker's rows. Says whether any row may not be finite.

    Unless p is negative, panel p of `packed` holds those rows already.
    """


@polymorphic
def distance_to(centres: Any, c: int, X: Any, row: int) -> Any:
    """The distance that decides labels."""


@polymorphic
def add_differences(
    centres: Any, X: Any, row: int, weight: float, anchor: Array, sums: Array
) -> None:
    """Add `weight * (X[row] - anchor)` to the start of `sums`."""


@distance_to.register(Centres)
def _distance_to(centres: Centres, c: int, X: Array, row: int) -> float:
    return exact_distance(X, row, centres.exact, c)


@add_differences.register(Centres)
def _add_differences(
    centres: Centres, X: Array, row: int, weight: float, anchor: Array, sums: Array
) -> None:
    n_features = X.shape[1]
    for j in range(0, n_features - 7, 8):
        differences = cast(load(X, (row, j), 1, 8), sums) - load(anchor, (j,), 1, 8)
        store(sums, (j,), fma(differences, weight, load(sums, (j,), 1, 8)))
    for j in range(n_features & -8, n_features):
        difference = cast(load(X, (row, j), 1, 1), sums) - load(anchor, (j,), 1, 1)
        store(sums, (j,), fma(difference, weight, load(sums, (j,), 1, 1)))


@inline
def _settle(
    centres: Centres, X: Array, work: Scratch, worker: int, lane: int, row_floor: float
) -> None:
    """Decide one row by its exact distances to the centres whose floors are within its limit."""
    nearest, runner_up, lowest_other, winner = math.inf, math.inf, math.inf, 0
    for c in range(len(centres.exact)):
        floor = work.floors[worker, c, lane]
        if floor > work.limits[worker, lane]:
            lowest_other = min(lowest_other, floor)
            continue
        distance = exact_distance(X, work.rows[worker, lane], centres.exact, c)
        runner_up = min(runner_up, max(nearest, distance))
        if distance < nearest:
            nearest, winner = distance, c
    scale = centres.frame.scale
    runner_up = min(runner_up * scale, math.sqrt(max(lowest_other + row_floor, 0.0)), LONGEST_LEAD)
    work.winners[worker, lane] = winner
    work.leads[worker, lane] = runner_up * SLIGHTLY_LESS - nearest * scale * SLIGHTLY_MORE


@find_nearest.register(Centres)
def _find_nearest(
    centres: Centres, X: Array, packed: Any, p: int, work: Scratch, worker: int
) -> bool:
    probes, floors, panels, place = centres.probes, work.floors[worker], packed, p
    if p < 0:
        panels, place = work.panels, worker
        pack_panel(X, work.rows[worker], centres.frame, work.tiles[worker], panels, place)
    for c in range(0, len(centres.exact), BLOCK):
        centre_floors = spread(probes.terms, (FLOOR, c), BLOCK)
        store(floors, (c, 0), screen(panels, place, probes, c, centre_floors))

    lowest, second = load(floors, (0, 0), 1, PANEL), fill(floors, math.inf, 1, PANEL)
    winners = fill(work.winners, 0, 1, PANEL)
    for c in range(1, len(centres.exact)):
        candidate = load(floors, (c, 0), 1, PANEL)
        winners = where(candidate < lowest, c, winners)
        lowest, second = minimum(candidate, lowest), minimum(maximum(candidate, lowest), second)
    store(work.winners, (worker, 0), winners)

    row_floors = load(panels.terms, (place, FLOOR, 0), 1, PANEL)
    row_widths = load(panels.terms, (place, WIDTH, 0), 1, PANEL)
    ceilings = lowest + row_widths + gather(probes.terms[WIDTH], winners)
    runner_up, nearest = sqrt(maximum(second + row_floors, 0.0)), sqrt(ceilings + row_floors)
    store(work.leads, (worker, 0), runner_up * SLIGHTLY_LESS - nearest * SLIGHTLY_MORE)
    store(work.limits, (worker, 0), ceilings)
    unsure = lane_bits(second <= ceilings)
    while unsure:
        lane = lowest_bit(unsure)
        unsure ^= 1 << lane
        _settle(centres, X, work, worker, lane, panels.terms[place, FLOOR, lane])
    return lane_bits(math.inf <= row_widths) != 0
