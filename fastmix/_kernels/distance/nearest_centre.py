"""The exactly nearest centre for a panel of rows, and its lead over the next."""

import math
from typing import Any, NamedTuple

from fastmix._engine.jit import inline, polymorphic
from fastmix._engine.memory import Array
from fastmix._engine.simd import (
    Block,
    cast,
    count_bits,
    fill,
    fma,
    gather,
    lane_bits,
    line_length,
    load,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    spread,
    sqrt,
    store,
    where,
)
from fastmix._engine.target import BLOCK
from fastmix._kernels.distance.exact import exact_distance, fetch_row
from fastmix._kernels.distance.screen import FLOOR, PANEL, WIDTH, Frame, Probes, pack_panel, screen

_PANELS_AHEAD = 128 // PANEL
SLIGHTLY_MORE, SLIGHTLY_LESS = 1 + 2.0**-20, 1 - 2.0**-20


class Centres(NamedTuple):
    exact: Array
    probes: Probes
    frame: Frame
    row_share: float  # of each row's slack that is needed: the centres' terms may carry the rest
    widest: float  # of the centres' widths


class Scratch(NamedTuple):
    """The first axis is the worker, and the last runs over a panel's rows."""

    rows: Array
    tiles: Array
    panels: Any
    floors: Array  # for each centre
    winners: Array
    leads: Array  # in the frame: at most how much nearer the winner is than any other centre
    nearest: Array  # exact distances
    waiting: Array  # rows, until they fill a panel
    moves: Array  # rows and their new labels, while the rows are fetched
    tallies: Array


# In Scratch.tallies: exact distances so far, and the last panel's unsure rows.
N_MEASURED, _LAST_UNSURE = range(2)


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


@polymorphic
def fetch(centres: Any, X: Any, row: int) -> None:
    """Start bringing a row into the cache."""


@fetch.register(Centres)
def _fetch(centres: Centres, X: Array, row: int) -> None:
    fetch_row(X, row)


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
    centres: Centres, X: Array, work: Scratch, worker: int, unsure: int, limits: Block
) -> None:
    """Decide the unsure rows by their exact distances to the centres that are within their limits.

    Their leads stay negative, so they are looked at again in the next pass.
    """
    rows, nearest, winners = work.rows[worker], work.nearest[worker], work.winners[worker]
    undecided, n_measured = unsure, 0
    for c in range(len(centres.exact)):
        hits = lane_bits(load(work.floors, (worker, c, 0), 1, PANEL) <= limits) & unsure
        while hits:
            lane = lowest_bit(hits)
            distance = exact_distance(X, rows[lane], centres.exact, c)
            is_nearer = (undecided >> lane & 1) | (distance < nearest[lane])
            nearest[lane] = distance if is_nearer else nearest[lane]
            winners[lane] = c if is_nearer else winners[lane]
            hits, undecided, n_measured = hits ^ 1 << lane, undecided & ~(1 << lane), n_measured + 1
    work.tallies[worker, N_MEASURED] += n_measured


@inline
def _two_lowest(floors: Array, n_centres: int, like: Array) -> tuple[Block, Block, Block]:
    """For each row, the first centre with the lowest floor, that floor, and the next."""
    lowest, second = load(floors, (0, 0), 1, PANEL), fill(floors, math.inf, 1, PANEL)
    winners = number = fill(like, 0, 1, PANEL)
    for c in range(1, n_centres):
        candidate, number = load(floors, (c, 0), 1, PANEL), number + 1
        winners = where(candidate < lowest, number, winners)
        lowest, second = minimum(candidate, lowest), minimum(maximum(candidate, lowest), second)
    return winners, lowest, second


@inline
def _fetch_panel(panels: Any, p: int) -> None:
    """With few features a panel is done before the CPU sees that the next one follows."""
    for lane in range(0, PANEL, line_length(panels.codes)):
        for j in range(min(panels.codes.shape[1], 8)):
            prefetch(panels.codes, (p, j, lane))
        for term in (FLOOR, WIDTH):
            prefetch(panels.terms, (p, term, lane))


@find_nearest.register(Centres)
def _find_nearest(
    centres: Centres, X: Array, packed: Any, p: int, work: Scratch, worker: int
) -> bool:
    probes, floors, panels, place = centres.probes, work.floors[worker], packed, p
    if p < 0:
        panels, place = work.panels, worker
        pack_panel(X, work.rows[worker], centres.frame, work.tiles[worker], panels, place)
    else:
        _fetch_panel(packed, p + _PANELS_AHEAD)
    # If the last panel left many rows unsure, these are fetched while the screen runs.
    is_doubtful = p >= 0 and work.tallies[worker, _LAST_UNSURE] > PANEL // 8
    per_block = PANEL * BLOCK // len(centres.exact) + 1 if is_doubtful else 0
    for c in range(0, len(centres.exact), BLOCK):
        for lane in range(c // BLOCK * per_block, min((c // BLOCK + 1) * per_block, PANEL)):
            fetch_row(X, work.rows[worker, lane])
        centre_floors = spread(probes.terms, (FLOOR, c), BLOCK)
        store(floors, (c, 0), screen(panels, place, probes, c, centre_floors))
    winners, lowest, second = _two_lowest(floors, len(centres.exact), work.winners)
    store(work.winners, (worker, 0), winners)

    own_widths = load(panels.terms, (place, WIDTH, 0), 1, PANEL)
    row_widths = own_widths * centres.row_share
    ceilings = lowest + row_widths + centres.widest
    unsure = lane_bits(second <= ceilings)
    if unsure:  # one distant centre can be far wider than the winner
        ceilings = lowest + row_widths + gather(probes.terms[WIDTH], winners)
        unsure = lane_bits(second <= ceilings)
    row_floors = fma(own_widths - row_widths, 0.5, load(panels.terms, (place, FLOOR, 0), 1, PANEL))
    runner_up, nearest = sqrt(maximum(second + row_floors, 0.0)), sqrt(ceilings + row_floors)
    store(work.leads, (worker, 0), runner_up * SLIGHTLY_LESS - nearest * SLIGHTLY_MORE)
    work.tallies[worker, _LAST_UNSURE] = count_bits(unsure)
    if unsure:
        _settle(centres, X, work, worker, unsure, ceilings)
    return lane_bits(math.inf <= own_widths) != 0
