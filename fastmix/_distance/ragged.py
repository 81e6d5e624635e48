"""Lists of neighbours whose lengths differ between queries."""

from collections.abc import Iterator

import numpy as np

from fastmix._engine.memory import Array
from fastmix._engine.threads import split
from fastmix._kernels.distance.lists import Neighbours, Sorter, move_neighbours, sort_all


def offsets_of(counts: Array) -> Array:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, dtype=np.int64, out=offsets[1:])
    return offsets


def ranges(starts: Array, lengths: Array) -> Array:
    """`range(start, start + length)` for each pair, end to end."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1], dtype=np.int64)


def even_offsets(n_queries: int, length: int) -> Array:
    """The offsets of lists that all have one length."""
    return np.arange(0, n_queries * length + 1, length, dtype=np.int64)


def empty_neighbours(offsets: Array) -> Neighbours:
    return Neighbours(offsets, np.empty(offsets[-1]), np.empty(offsets[-1], np.int64))


def from_table(distances: Array, indices: Array) -> Neighbours:
    return Neighbours(even_offsets(*indices.shape), distances.ravel(), indices.ravel())


def query_numbers(found: Neighbours) -> Array:
    return np.arange(len(found.offsets) - 1, dtype=np.int64)


def owners(found: Neighbours) -> Array:
    """The query that each neighbour belongs to."""
    return query_numbers(found).repeat(np.diff(found.offsets))


def runs_of(offsets: Array, most: int) -> Iterator[slice]:
    """Consecutive runs of queries, each with at most `most` neighbours or only one query."""
    start = 0
    while start < len(offsets) - 1:
        stop = max(start + 1, int(offsets.searchsorted(offsets[start] + most, "right")) - 1)
        yield slice(start, stop)
        start = stop


def shifted(run: slice, by: int) -> slice:
    return slice(run.start + by, run.stop + by)


def lists_of(found: Neighbours, run: slice) -> Neighbours:
    """A view of the lists of a run of queries."""
    offsets = found.offsets[run.start : run.stop + 1]
    entries = slice(offsets[0], offsets[-1])
    return Neighbours(offsets - offsets[0], found.distances[entries], found.indices[entries])


def keep(found: Neighbours, mask: Array) -> Neighbours:
    return Neighbours(offsets_of(mask)[found.offsets], found.distances[mask], found.indices[mask])


def sorter(n_workers: int, longest: int) -> Sorter:
    shape = n_workers, longest + 16
    return Sorter(np.empty(shape), np.empty(shape, np.int64), np.empty(shape, np.int64))


def in_order(found: Neighbours, n_jobs: int | None) -> Neighbours:
    """Order each list by (distance, index), in place."""
    counts = np.diff(found.offsets)
    division = split(len(counts), 40 * len(found.indices) / len(counts), n_jobs)
    sort_all(division, found, sorter(division.n_workers, int(counts.max())))
    return found


def move(source: Neighbours, targets: Array, out: Neighbours, n_jobs: int | None) -> None:
    cost = 20 + 2 * len(source.indices) / len(targets)
    move_neighbours(split(len(targets), cost, n_jobs), source, targets, out)
