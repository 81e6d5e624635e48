"""Sorting and moving lists of neighbours."""

from typing import NamedTuple

from fastmix._engine.jit import inline, stage
from fastmix._engine.launch import Part, kernel
from fastmix._engine.memory import Array

_SHORT = 20  # up to here an insertion sort alone is fastest


class Neighbours(NamedTuple):
    """Query q's are from `offsets[q]` to `offsets[q + 1]`."""

    offsets: Array
    distances: Array
    indices: Array


class Sorter(NamedTuple):
    """Scratch for each worker, at least one longer than the longest list."""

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


@stage
def sort_neighbours(
    distances: Array, indices: Array, first: int, last: int, sorter: Sorter, worker: int
) -> None:
    """Order by (distance, index): buckets first, then a Shell sort for what they leave."""
    disorder, gap = last - first, 1
    if disorder > _SHORT:
        disorder = _distribute(distances, indices, first, last, sorter, worker)
    while _SHORT * gap < disorder:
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
