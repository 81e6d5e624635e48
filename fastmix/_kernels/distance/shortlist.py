"""From screened candidates to exact, ordered neighbours. Both search engines end here.

An engine admits every point whose floor is within the query's limit. The k-th lowest ceiling so far
is the limit, so exact distances can wait until the end, when few candidates are left.
"""

import math
from typing import NamedTuple

import numpy as np

from fastmix._engine.jit import inline, stage
from fastmix._engine.memory import Array
from fastmix._engine.simd import fill, load, maximum, minimum, shift_in, store
from fastmix._engine.target import VECTOR_BITS
from fastmix._kernels.distance.exact import exact_distance
from fastmix._kernels.distance.lists import Sorter, sort_neighbours

_VECTOR = VECTOR_BITS // 32
# Keeping more ceilings in order costs more than it saves: exact distances then set the limit.
MAX_CEILINGS = 1024
GAVE_UP = -1


class Search(NamedTuple):
    """Query q owns `distances` and `indices` from `offsets[q]` to `offsets[q + 1]`.

    `counts[q]` becomes the number of neighbours, which for a radius may be more than there was
    room for, or GAVE_UP if the query cost more than `budget` cycles. A radius search does not sort.
    """

    queries: Array
    points: Array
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
def admit(lists: Shortlists, slot: int, point: int, floor: float, ceiling: float) -> None:
    """The caller sees to it that there is room, and calls `tighten` after a batch."""
    size = lists.sizes[slot]
    lists.floors[slot, size], lists.candidates[slot, size] = floor, point
    lists.sizes[slot] = size + 1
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


@stage
def _settle(search: Search, q: int, lists: Shortlists, slot: int, worker: int) -> None:
    """Measure the slot's candidates exactly, and merge them into the query's neighbours."""
    distances, indices = lists.exact_distances[worker], lists.exact_indices[worker]
    first, count, k, n_new = search.offsets[q], search.counts[q], search.k, 0
    reach = (
        search.radii[q] if not k else search.distances[first + k - 1] if count == k else math.inf
    )
    for i in range(lists.sizes[slot]):
        point = lists.candidates[slot, i]
        distance = exact_distance(search.queries, q, search.points, point)
        distances[n_new], indices[n_new] = distance, point
        n_new += distance <= reach
    lists.costs[slot] += (lists.sizes[slot] - n_new * (not k)) * (search.points.shape[1] // 2 + 60)
    lists.sizes[slot] = 0
    if k:
        for i in range(count):
            distances[n_new + i], indices[n_new + i] = (
                search.distances[first + i],
                search.indices[first + i],
            )
        sort_neighbours(distances, indices, np.intp(0), n_new + count, lists.sorter, worker)
        count, n_new = 0, min(k, n_new + count)
        if n_new == k:
            limit = _limit_for(distances[k - 1], search.scale, lists.bases[slot])
            lists.limits[slot] = min(lists.limits[slot], limit)
    for i in range(min(n_new, search.offsets[q + 1] - first - count)):
        search.distances[first + count + i], search.indices[first + count + i] = (
            distances[i],
            indices[i],
        )
    search.counts[q] = count + n_new


@inline
def tighten(search: Search, q: int, lists: Shortlists, slot: int, worker: int, batch: int) -> None:
    """Lower the limit after some admissions, and make room for `batch` more."""
    if 0 < search.k <= MAX_CEILINGS:
        lists.limits[slot] = min(lists.limits[slot], lists.ceilings[slot, search.k - 1])
    room = lists.floors.shape[1] - batch
    if lists.sizes[slot] > room and _drop_beyond_limit(lists, slot) > room // 2:
        _settle(search, q, lists, slot, worker)
    if lists.costs[slot] > search.budget:
        lists.limits[slot], search.counts[q] = -math.inf, GAVE_UP


@inline
def finish(search: Search, q: int, lists: Shortlists, slot: int, worker: int) -> None:
    if search.counts[q] != GAVE_UP:
        _drop_beyond_limit(lists, slot)
        _settle(search, q, lists, slot, worker)
