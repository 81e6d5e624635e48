"""The exactly nearest centre for a panel of rows, and its lead over the next."""

import math
from typing import Any, NamedTuple

from fastmix._engine.jit import inline, polymorphic
from fastmix._engine.memory import Array
from fastmix._engine.simd import (
    Block,
    cast,
    fill,
    fma,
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

# Rows of Scratch.bounds, in the frame's units: at most the distance to the nearest centre, at least
# that to any other, and a spare.
NEAREST, RUNNER_UP, _SPARE = range(3)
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
    bounds: Array
    distances: Array  # exact, to the best centre so far


@polymorphic
def find_nearest(centres: Any, X: Any, work: Scratch, worker: int) -> Any:
    """Fill the winners and bounds of the worker's rows. Says whether any row may not be finite."""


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
    X: Array, centres: Centres, work: Scratch, worker: int, limits: Block, row_floors: Block
) -> Block:
    """Decide by exact distances among the centres whose floors are within each row's limit.

    Returns the least distance that the remaining centres can have.
    """
    rows, winners, distances = work.rows[worker], work.winners[worker], work.distances[worker]
    bounds, scale = work.bounds[worker], centres.frame.scale
    store(distances, (0,), fill(distances, math.nan, 1, PANEL))
    remaining = fill(bounds, math.inf, 1, PANEL)
    store(bounds, (_SPARE, 0), remaining)
    for c in range(len(centres.exact)):
        floors = load(work.floors, (worker, c, 0), 1, PANEL)
        remaining = where(floors <= limits, remaining, minimum(floors, remaining))
        contenders = lane_bits(floors <= limits)
        while contenders:
            lane = lowest_bit(contenders)
            contenders ^= 1 << lane
            loser = distance = exact_distance(X, rows[lane], centres.exact, c)
            if not distance >= distances[lane]:
                loser, distances[lane], winners[lane] = distances[lane], distance, c
                bounds[NEAREST, lane] = distance * scale
            if loser * scale < bounds[_SPARE, lane]:
                bounds[_SPARE, lane] = loser * scale
    return minimum(load(bounds, (_SPARE, 0), 1, PANEL), sqrt(maximum(remaining + row_floors, 0.0)))


@find_nearest.register(Centres)
def _find_nearest(centres: Centres, X: Array, work: Scratch, worker: int) -> bool:
    probes, floors, bounds = centres.probes, work.floors[worker], work.bounds[worker]
    pack_panel(X, work.rows[worker], centres.frame, work.tiles[worker], work.panels, worker)
    for c in range(0, len(centres.exact), BLOCK):
        centre_floors = spread(probes.terms, (FLOOR, c), BLOCK)
        store(floors, (c, 0), screen(work.panels, worker, probes, c, centre_floors))

    lowest, second = load(floors, (0, 0), 1, PANEL), fill(floors, math.inf, 1, PANEL)
    winners = fill(work.winners, 0, 1, PANEL)
    for c in range(1, len(centres.exact)):
        candidate = load(floors, (c, 0), 1, PANEL)
        winners = where(candidate < lowest, c, winners)
        lowest, second = minimum(candidate, lowest), minimum(maximum(candidate, lowest), second)
    store(work.winners, (worker, 0), winners)

    for lane in range(PANEL):
        bounds[_SPARE, lane] = probes.terms[WIDTH, work.winners[worker, lane]]
    row_floors = load(work.panels.terms, (worker, FLOOR, 0), 1, PANEL)
    row_widths = load(work.panels.terms, (worker, WIDTH, 0), 1, PANEL)
    ceilings = lowest + row_widths + load(bounds, (_SPARE, 0), 1, PANEL)
    store(bounds, (NEAREST, 0), sqrt(ceilings + row_floors))
    runner_up = sqrt(maximum(second + row_floors, 0.0))
    unsure = second <= ceilings
    if lane_bits(unsure):
        settled = _settle(X, centres, work, worker, where(unsure, ceilings, -math.inf), row_floors)
        runner_up = where(unsure, settled, runner_up)
    store(bounds, (NEAREST, 0), load(bounds, (NEAREST, 0), 1, PANEL) * SLIGHTLY_MORE)
    store(bounds, (RUNNER_UP, 0), runner_up * SLIGHTLY_LESS)
    return lane_bits(math.inf <= row_widths) != 0
