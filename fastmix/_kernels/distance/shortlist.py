"""From screened candidates to exact, ordered neighbours. Both search engines end here.

An engine admits every point whose floor is within the query's limit. The k-th lowest ceiling so far
is the limit, so exact distances can wait until the end, when few candidates are left.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastmix._engine.jit import inline, polymorphic, stage
from fastmix._engine.memory import Array
from fastmix._engine.simd import fill, load, maximum, minimum, shift_in, smallest, store, where
from fastmix._engine.target import VECTOR_BITS
from fastmix._kernels.distance.exact import exact_distance, fetch_row
from fastmix._kernels.distance.lists import Sorter, sort_neighbours

_VECTOR = VECTOR_BITS // 32
# Keeping more ceilings in order costs more than it saves: exact distances then set the limit.
MAX_CEILINGS = 1024
GAVE_UP = -1
_LIKELY_WIDTHS = 0.8  # below the limit: about k floors lie so low, as the limit is a ceiling
_FETCHED_AHEAD = 2  # candidates


class Points(NamedTuple):
    rows: Array


@polymorphic
def measure(points: Any, candidate: int, queries: Array, q: int, worker: int) -> Any:
    """A candidate's exact distance from a query, and its index."""


@polymorphic
def fetch_candidate(points: Any, candidate: int) -> None:
    """Start bringing a candidate into the cache, unless its layout keeps it there."""


@fetch_candidate.register(Points)
def _fetch(points: Points, candidate: int) -> None:
    fetch_row(points.rows, candidate)


@measure.register(Points)
def _measure(points: Points, candidate: int, queries: Array, q: int, worker: int) -> Any:
    return exact_distance(queries, q, points.rows, candidate), candidate


class Search(NamedTuple):
    """Query q owns `distances` and `indices` from `offsets[q]` to `offsets[q + 1]`.

    `counts[q]` becomes the number of neighbours, which for a radius may be more than there was
    room for, or GAVE_UP if the query cost more than `budget` cycles. A radius search does not sort.
    """

    queries: Array
    n_points: int
    scale: float  # floors, ceilings and limits are squares of distances times this
    k: int  # 0 for a radius search
    radii: Array
    budget: float
    offsets: Array
    distances: Array
    indices: Array
    counts: Array


class Shortlists(NamedTuple):
    """Scratch with one slot for each query in progress. Its values leave out the slot's base."""

    bases: Array
    limits: Array
    sizes: Array
    costs: Array
    ceilings: Array  # the lowest, in order
    floors: Array
    candidates: Array
    exact_distances: Array  # these three are for each worker
    exact_indices: Array
    sorter: Sorter


@inline
def single_slot(lists: Shortlists, worker: int) -> Shortlists:
    """A view whose slot 0 is the worker's, where each has one and the short arrays are spaced."""
    first = worker * (len(lists.limits) // len(lists.floors))
    return Shortlists(
        lists.bases[first:],
        lists.limits[first:],
        lists.sizes[first:],
        lists.costs[first:],
        lists.ceilings[first:],
        lists.floors[worker:],
        lists.candidates[worker:],
        lists.exact_distances,
        lists.exact_indices,
        lists.sorter,
    )


@inline
def _limit_for(distance: float, scale: float, base: float) -> float:
    scaled = distance * scale
    return scaled * scaled * (1 + 2.0**-20) + 2.0**-110 - base


@inline
def begin(search: Search, q: int, lists: Shortlists, slot: int, base: float) -> None:
    radius = math.inf if search.k else search.radii[q]
    lists.bases[slot], lists.limits[slot] = base, _limit_for(radius, search.scale, base)
    lists.sizes[slot] = lists.costs[slot] = search.counts[q] = 0
    for i in range(0, lists.ceilings.shape[1], _VECTOR):
        store(lists.ceilings, (slot, i), fill(lists.ceilings, math.inf, 1, _VECTOR))


@inline
def guess_limit(
    search: Search, lists: Shortlists, slot: int, ceilings: Array, n_real: int, width: int
) -> None:
    """Before a query's first points, set its limit to their k-th ceiling, so that few get in."""
    if lists.limits[slot] == math.inf and 0 < search.k <= 3 * n_real // 4:
        own, n_lower = load(ceilings, (0,), 1, width), fill(ceilings, 0.0, 1, width)
        for i in range(n_real):
            n_lower = where(own > ceilings[i], n_lower + 1.0, n_lower)
        # Padding repeats a real point, so it has that point's rank.
        lists.limits[slot] = -smallest(where(n_lower < search.k, own * -1.0, math.inf))


@inline
def admit(lists: Shortlists, slot: int, point: int, floor: float, ceiling: float) -> None:
    """The caller sees to it that there is room, and calls `tighten` after a batch."""
    place, size = np.uintp(slot), np.uintp(lists.sizes[slot])
    lists.floors[place, size], lists.candidates[place, size] = floor, point
    lists.sizes[place] += 1
    lower = fill(lists.ceilings, -math.inf, 1, _VECTOR)
    for i in range(0, lists.ceilings.shape[1], _VECTOR):  # an insertion without branches
        old = load(lists.ceilings, (slot, i), 1, _VECTOR)
        store(lists.ceilings, (slot, i), maximum(shift_in(lower, old), minimum(old, ceiling)))
        lower = old


@inline
def _drop_beyond_limit(lists: Shortlists, slot: int) -> int:
    floors, candidates, kept = lists.floors[slot], lists.candidates[slot], 0
    for i in range(lists.sizes[slot]):
        floor = floors[i]
        floors[kept], candidates[kept] = floor, candidates[i]
        kept += floor <= lists.limits[slot]
    lists.sizes[slot] = kept
    return kept


@inline
def _measure_last(
    search: Search, points: Any, q: int, lists: Shortlists, slot: int, worker: int, n_taken: int
) -> None:
    """Take the slot's last candidates, and merge them into the query's neighbours."""
    distances, indices = lists.exact_distances[worker], lists.exact_indices[worker]
    first, count, k, n_new = search.offsets[q], search.counts[q], search.k, 0
    reach = math.inf if k else search.radii[q]
    if 0 < k == count:
        reach = search.distances[first + k - 1]
    end, candidates = lists.sizes[slot], lists.candidates[slot]
    for i in range(end - n_taken, end):
        fetch_candidate(points, candidates[min(i + _FETCHED_AHEAD, end - 1)])
        distance, point = measure(points, candidates[i], search.queries, q, worker)
        distances[n_new], indices[n_new] = distance, point
        n_new += distance <= reach
    lists.costs[slot] += (n_taken - n_new * (not k)) * (search.queries.shape[1] // 2 + 60)
    lists.sizes[slot] -= n_taken
    if k:
        for i in range(count):
            distances[n_new + i] = search.distances[first + i]
            indices[n_new + i] = search.indices[first + i]
        sort_neighbours(distances, indices, np.intp(0), n_new + count, lists.sorter, worker)
        count, n_new = 0, min(k, n_new + count)
        if n_new == k:
            limit = _limit_for(distances[k - 1], search.scale, lists.bases[slot])
            lists.limits[slot] = min(lists.limits[slot], limit)
    for i in range(min(n_new, search.offsets[q + 1] - first - count)):
        place = np.uintp(first + count + i)
        search.distances[place], search.indices[place] = distances[i], indices[i]
    search.counts[q] = count + n_new


@inline
def _likeliest_last(lists: Shortlists, slot: int) -> int:
    """Move the candidates with the lowest floors to the end, and count them."""
    floors, candidates, end = lists.floors[slot], lists.candidates[slot], lists.sizes[slot]
    lowest = floors[0]
    for i in range(end):
        lowest = min(lowest, floors[i])
    likely, start = lists.limits[slot] - _LIKELY_WIDTHS * (lists.ceilings[slot, 0] - lowest), end
    for i in range(end - 1, -1, -1):
        if floors[i] <= likely:
            start -= 1
            floors[i], floors[start] = floors[start], floors[i]
            candidates[i], candidates[start] = candidates[start], candidates[i]
    return end - start


@stage
def _settle(search: Search, points: Any, q: int, lists: Shortlists, slot: int, worker: int) -> None:
    """Empty the slot. Exact distances to the likeliest can rule many of the others out."""
    is_crowded = 0 < search.k <= MAX_CEILINGS and lists.sizes[slot] > 2 * search.k + 4
    n_taken = _likeliest_last(lists, slot) if is_crowded else lists.sizes[slot]
    while lists.sizes[slot]:
        _measure_last(search, points, q, lists, slot, worker, n_taken)
        n_taken = _drop_beyond_limit(lists, slot)


@inline
def tighten(
    search: Search, points: Any, q: int, lists: Shortlists, slot: int, worker: int, batch: int
) -> None:
    """Lower the limit after some admissions, and make room for `batch` more."""
    if 0 < search.k <= MAX_CEILINGS:
        lists.limits[slot] = min(lists.limits[slot], lists.ceilings[slot, search.k - 1])
    room = lists.floors.shape[1] - batch
    if lists.sizes[slot] > room and _drop_beyond_limit(lists, slot) > room // 2:
        _settle(search, points, q, lists, slot, worker)
    if lists.costs[slot] > search.budget:
        lists.limits[slot], search.counts[q] = -math.inf, GAVE_UP


@inline
def finish(search: Search, points: Any, q: int, lists: Shortlists, slot: int, worker: int) -> None:
    if search.counts[q] != GAVE_UP:
        _drop_beyond_limit(lists, slot)
        _settle(search, points, q, lists, slot, worker)
