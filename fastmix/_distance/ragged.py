"""Lists of neighbours whose lengths differ between queries."""

from collections.abc import Sequence

import numpy as np

from fastmix._data.checks import check_output_size
from fastmix._engine.memory import Array
from fastmix._engine.threads import split
from fastmix._kernels.distance.lists import Neighbours, Sorter, move_neighbours, sort_all


def offsets_of(counts: Array) -> Array:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def ranges(starts: Array, lengths: Array) -> Array:
    """`range(start, start + length)` for each pair, end to end."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def empty_neighbours(offsets: Array) -> Neighbours:
    size = int(offsets[-1])
    check_output_size(16 * size, f"{size:,} neighbours")
    return Neighbours(offsets, np.empty(size), np.empty(size, np.int64))


def from_table(distances: Array, indices: Array) -> Neighbours:
    offsets = np.arange(0, indices.size + 1, indices.shape[1])
    return Neighbours(offsets, distances.ravel(), indices.ravel())


def owners(found: Neighbours) -> Array:
    """The query that each neighbour belongs to."""
    return np.repeat(np.arange(len(found.offsets) - 1), np.diff(found.offsets))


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


def replace_some(
    found: Neighbours, queries: Array, new: Neighbours, n_jobs: int | None
) -> Neighbours:
    """`found`, with the lists of the given queries taken from `new`."""
    counts = np.diff(found.offsets)
    counts[queries] = np.diff(new.offsets)
    result = empty_neighbours(offsets_of(counts))
    move(found, np.arange(len(counts)), result, n_jobs)
    move(new, queries, result, n_jobs)
    return result


def concatenate(parts: Sequence[Neighbours]) -> Neighbours:
    if len(parts) == 1:
        return parts[0]
    offsets = offsets_of(np.concatenate([np.diff(part.offsets) for part in parts]))
    result = empty_neighbours(offsets)
    np.concatenate([part.distances for part in parts], out=result.distances)
    np.concatenate([part.indices for part in parts], out=result.indices)
    return result
