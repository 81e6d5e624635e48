"""Finding equal rows, so that a search need meet each distinct point only once."""

import numpy as np

from fastmix._engine.jit import inline
from fastmix._engine.launch import Part, kernel
from fastmix._engine.memory import Array
from fastmix._engine.simd import Block, cast, fill, lane_numbers, load, reinterpret, total

_DOUBLE = np.float64(0)
_MIXER = 0x5851F42D4C957F2D
_LANES = 8


@inline
def _stirred(state: Block) -> Block:
    state = state * _MIXER
    return state ^ state >> 32


@inline
def _mixed(state: Block, X: Array, row: int, j: int, count: int) -> Block:
    bits = reinterpret(cast(load(X, (row, j), 1, count), _DOUBLE) + 0.0)  # -0 becomes 0
    return _stirred(state ^ bits)


@inline
def _hash(X: Array, row: int, first: int, n_columns: int, like: Array) -> int:
    """A hash of the row's `n_columns` values from column `first` on."""
    whole, state = n_columns & -_LANES, fill(like, 0, 1, 1)
    if whole:
        states = lane_numbers(fill(like, 0, 1, _LANES)) * _MIXER
        for j in range(first, first + whole, _LANES):
            states = _mixed(states, X, row, j, _LANES)
        state += total(_stirred(states))  # or small integers in different lanes would cancel
    for j in range(first + whole, first + n_columns):
        state = _mixed(state, X, row, j, 1)
    return total(state * _MIXER) >> 24


@inline
def _are_equal(X: Array, row: int, other: int) -> bool:
    if X[row, 0] != X[other, 0]:
        return False
    n_different = 0  # counted to the end, which vectorises
    for j in range(X.shape[1]):
        n_different += X[np.uintp(row), j] != X[np.uintp(other), j]
    return not n_different


@kernel
def count_hashes(part: Part, X: Array, first: int, n_columns: int, counts: Array) -> None:
    """Count the rows by a hash of some columns. Each worker has a power of two of counters."""
    own, mask = counts[part.worker], counts.shape[1] - 1
    for row in range(part.start, part.stop):
        own[np.uintp(_hash(X, row, first, n_columns, counts) & mask)] += 1


@kernel
def number_groups(part: Part, X: Array, table: Array, groups: Array, n_groups: Array) -> None:
    """Number the distinct rows by first appearance. Run it on one thread, and on finite rows.

    `table` is a hash table of row numbers, full of -1. Its size is a power of two above the rows'.
    `n_groups[0]` carries the count from one part to the next.
    """
    count, mask = n_groups[0], len(table) - 1
    for row in range(part.start, part.stop):
        place = _hash(X, row, np.intp(0), X.shape[1], table) & mask
        while table[place] >= 0 and not _are_equal(X, row, table[place]):
            place = place + 1 & mask
        if table[place] < 0:
            table[place], groups[row] = row, count
            count += 1
        else:
            groups[row] = groups[table[place]]
    n_groups[0] = count


@kernel
def list_members(part: Part, groups: Array, cursors: Array, members: Array) -> None:
    """Sort the row numbers by group, given where each group starts. Run it on one thread."""
    for row in range(part.start, part.stop):
        members[cursors[groups[row]]] = row
        cursors[groups[row]] += 1


@kernel
def nearest_members(
    part: Part,
    group_distances: Array,
    groups: Array,
    starts: Array,
    members: Array,
    cursors: Array,
    distances: Array,
    indices: Array,
) -> None:
    """From each query's nearest groups to its nearest rows, merging tied groups by row number."""
    cursor = cursors[part.worker]
    for q in range(part.start, part.stop):
        for g in range(groups.shape[1]):
            cursor[g] = starts[groups[q, g]]
        closest = 0
        for i in range(indices.shape[1]):
            while cursor[closest] == starts[groups[q, closest] + 1]:
                closest += 1
            best = closest
            for g in range(closest + 1, groups.shape[1]):
                if group_distances[q, g] > group_distances[q, closest]:
                    break
                if (
                    cursor[g] < starts[groups[q, g] + 1]
                    and members[cursor[g]] < members[cursor[best]]
                ):
                    best = g
            distances[q, i], indices[q, i] = group_distances[q, best], members[cursor[best]]
            cursor[best] += 1
