"""Groups of equal points."""

from typing import NamedTuple

import numpy as np

from fastmix._data.checks import check_finite
from fastmix._data.reductions import largest
from fastmix._distance.ragged import in_order, offsets_of, ranges
from fastmix._engine.memory import Array
from fastmix._engine.threads import split
from fastmix._kernels.distance.duplicates import (
    count_hashes,
    list_members,
    nearest_members,
    number_groups,
)
from fastmix._kernels.distance.lists import Neighbours

# A search that reaches a row meets all its copies. Up to these many, that is cheaper than grouping.
_MOST_COPIES, _MEAN_COPIES = 64, 1.5
_ROWS_PER_COUNTER, _FEWEST_COUNTERS = 16, 1024
_FEW_ROWS = 32
_KEY_COLUMNS = 8
_COUNTING_THREADS = 8  # each has its own counters


class Groups(NamedTuple):
    """Numbered by first appearance. Group g is `members[starts[g] : starts[g + 1]]`, in order."""

    of_row: Array
    starts: Array
    members: Array
    sizes: Array

    def first_rows(self) -> Array:
        return self.members[self.starts[:-1]]

    def nearest_rows(
        self, distances: Array, groups: Array, k: int, n_jobs: int | None
    ) -> tuple[Array, Array]:
        """The k nearest rows, given the k nearest groups or all of them."""
        division = split(len(groups), 20 * k, n_jobs)
        cursors = np.empty((division.n_workers, groups.shape[1] + 16), np.int64)
        result = np.empty((len(groups), k)), np.empty((len(groups), k), np.int64)
        nearest_members(division, distances, groups, self.starts, self.members, cursors, *result)
        return result

    def row_offsets(self, found: Neighbours) -> Array:
        """The offsets that `all_rows` would give."""
        return offsets_of(self.sizes[found.indices])[found.offsets]

    def all_rows(self, found: Neighbours, n_jobs: int | None) -> Neighbours:
        """The lists with each group replaced by its rows."""
        sizes = self.sizes[found.indices]
        rows = self.members[ranges(self.starts[found.indices], sizes)]
        offsets = self.row_offsets(found)
        return in_order(Neighbours(offsets, found.distances.repeat(sizes), rows), n_jobs)


def one_group(n_rows: int) -> Groups:
    """All rows as a single group."""
    sizes, members = np.array([n_rows], np.int64), np.arange(n_rows, dtype=np.int64)
    return Groups(np.zeros(n_rows, np.int64), offsets_of(sizes), members, sizes)


def _may_repeat_often(X: Array, n_columns: int, n_jobs: int | None) -> bool:
    """Whether counts of all rows, by a hash of their middle columns, allow many copies.

    Equal rows share a counter. So the largest count bounds any row's copies, and the pairs that
    share one, less those expected by chance, estimate the pairs of equal rows.
    """
    n_rows, n_features = X.shape
    n_counters = max(_FEWEST_COUNTERS, 1 << (n_rows // _ROWS_PER_COUNTER).bit_length())
    division = split(n_rows, 2 * n_columns, n_jobs)
    division = division._replace(n_workers=min(division.n_workers, _COUNTING_THREADS))
    by_worker = np.zeros((division.n_workers, n_counters), np.int64)
    count_hashes(division, X, (n_features - n_columns) // 2, n_columns, by_worker)
    counts = by_worker.sum(axis=0)
    if largest(counts) > _MOST_COPIES:
        return True
    return bool(counts @ counts / n_rows - (n_rows - 1) / n_counters > _MEAN_COPIES)


def find_groups(points: Array, name: str, n_jobs: int | None) -> Groups | None:
    """The groups of equal rows, or None if copies are too few to slow a search down."""
    n_rows, n_features = points.shape
    # Rows that differ in a few columns differ, which saves reading most wide tables in full.
    widths = sorted({min(_KEY_COLUMNS, n_features), n_features})
    if n_rows <= _FEW_ROWS or not all(_may_repeat_often(points, w, n_jobs) for w in widths):
        return None
    check_finite(points, name)
    in_turn = split(n_rows, 200 + 2 * n_features, 1)
    table = np.full(2 << n_rows.bit_length(), -1, np.int64)
    of_row, members = np.empty(n_rows, np.int64), np.empty(n_rows, np.int64)
    number_groups(in_turn, points, table, of_row, np.zeros(1, np.int64))
    sizes = np.bincount(of_row).astype(np.int64, copy=False)
    starts = offsets_of(sizes)
    list_members(in_turn, of_row, starts.copy(), members)
    return Groups(of_row, starts, members, sizes)
