"""Sorting and moving lists of neighbours."""

from typing import NamedTuple

import numpy as np

from fastmix._engine.jit import inline, stage
from fastmix._engine.launch import Part, kernel
from fastmix._engine.memory import Array
from fastmix._engine.simd import fill, load, store, where

_SHORT = 32  # up to here, counting ranks is fastest
_GAP_SPAN = 20  # the disorder that an insertion sort copes with


class Neighbours(NamedTuple):
    """Query q's are from `offsets[q]` to `offsets[q + 1]`."""

    offsets: Array
    distances: Array
    indices: Array


class Sorter(NamedTuple):
    """Scratch for each worker, at least 8 longer than the longest list."""

    distances: Array
    indices: Array
    bucket_ends: Array


@inline
def _bucket(distance: float, lowest: float, per_unit: float, n_buckets: int) -> int:
    share = (distance - lowest) * per_unit
    place = share * share * n_buckets  # neighbours crowd towards the far end
    return int(place) if place < n_buckets - 1 else n_buckets - 1


@inline
def _distribute(
    distances: Array, indices: Array, first: int, last: int, sorter: Sorter, worker: int
) -> int:
    """Nearly sort, into buckets by distance. Returns the size of the fullest bucket."""
    count, ends = last - first, sorter.bucket_ends[worker]
    lowest = highest = distances[first]
    for i in range(count):
        distance = sorter.distances[worker, i] = distances[first + i]
        sorter.indices[worker, i], ends[i + 1] = indices[first + i], 0
        lowest, highest = min(lowest, distance), max(highest, distance)
    per_unit, fullest, ends[0] = 1 / (highest - lowest), 0, first
    for i in range(count):
        ends[_bucket(sorter.distances[worker, i], lowest, per_unit, count) + 1] += 1
    for i in range(count):
        fullest = max(fullest, ends[i + 1])
        ends[i + 1] += ends[i]
    for i in range(count):
        bucket = _bucket(sorter.distances[worker, i], lowest, per_unit, count)
        distances[ends[bucket]], indices[ends[bucket]] = (
            sorter.distances[worker, i],
            sorter.indices[worker, i],
        )
        ends[bucket] += 1
    return fullest


@inline
def _sort_by_rank(
    distances: Array, indices: Array, first: int, last: int, sorter: Sorter, worker: int
) -> None:
    """Count the neighbours that precede each one, which needs no branch."""
    keys, ties, ranks = sorter.distances[worker], sorter.indices[worker], sorter.bucket_ends[worker]
    count = last - first
    for i in range(count):
        keys[i], ties[i] = distances[np.uintp(first + i)], indices[np.uintp(first + i)]
    for start in range(0, count, 8):
        own_keys, own_ties = load(keys, (start,), 1, 8), load(ties, (start,), 1, 8)
        places = fill(ranks, first, 1, 8)
        for i in range(count):
            precedes = (keys[i] < own_keys) | (keys[i] <= own_keys) & (ties[i] < own_ties)
            places = where(precedes, places + 1, places)
        store(ranks, (start,), places)
    for i in range(count):
        distances[np.uintp(ranks[i])], indices[np.uintp(ranks[i])] = keys[i], ties[i]


@stage
def sort_neighbours(
    distances: Array, indices: Array, first: int, last: int, sorter: Sorter, worker: int
) -> None:
    """Order by (distance, index). Long lists go into buckets, and a Shell sort does the rest."""
    if last - first <= _SHORT:
        _sort_by_rank(distances, indices, first, last, sorter, worker)
        return
    disorder, gap = _distribute(distances, indices, first, last, sorter, worker), 1
    while _GAP_SPAN * gap < disorder:
        gap = 3 * gap + 1
    while gap:
        for i in range(first + gap, last):
            distance, index, j = distances[i], indices[i], i
            while j - gap >= first and (
                distances[j - gap] > distance
                or (distances[j - gap] == distance and indices[j - gap] > index)
            ):
                distances[j], indices[j] = distances[j - gap], indices[j - gap]
                j -= gap
            distances[j], indices[j] = distance, index
        gap //= 3


@kernel
def sort_all(part: Part, found: Neighbours, sorter: Sorter) -> None:
    for q in range(part.start, part.stop):
        first, last = found.offsets[q], found.offsets[q + 1]
        sort_neighbours(found.distances, found.indices, first, last, sorter, part.worker)


@kernel
def move_neighbours(part: Part, source: Neighbours, targets: Array, out: Neighbours) -> None:
    """Copy query q's neighbours to query `targets[q]`, as far as both have room."""
    for q in range(part.start, part.stop):
        start, place = source.offsets[q], out.offsets[targets[q]]
        for i in range(min(source.offsets[q + 1] - start, out.offsets[targets[q] + 1] - place)):
            out.distances[place + i] = source.distances[start + i]
            out.indices[place + i] = source.indices[start + i]
