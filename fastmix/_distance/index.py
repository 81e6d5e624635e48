"""An exact index for the Euclidean or the cosine metric."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from fastmix._data.checks import check_finite
from fastmix._data.conversion import as_float_rows
from fastmix._distance.cosine import cosine_of_chords, longest_chords, unit_rows
from fastmix._distance.groups import find_groups
from fastmix._distance.ownership import Ownership, kept
from fastmix._distance.ragged import (
    from_table,
    in_order,
    keep,
    lists_of,
    move,
    owners,
    runs_of,
    shifted,
)
from fastmix._distance.search import EuclideanSearch, Expect
from fastmix._engine.memory import Array, read_only
from fastmix._kernels.distance.lists import Neighbours

METRICS = ("euclidean", "cosine")
# These bound working memory, through the size of a block of queries and of a run of radius results.
BLOCK_CELLS, RUN_NEIGHBOURS = 1 << 23, 1 << 20


def accept_any(n_neighbours: int) -> None:
    """The `Expect` of a caller that keeps no more than one run of results."""


class Index:
    """Equal points are searched once, as a *group*.

    Methods take one block of finite queries, of any dtype and order.
    """

    def __init__(
        self,
        points: Array,
        metric: str,
        algorithm: str,
        n_jobs: int | None,
        ownership: Ownership,
        name: str = "X",
    ) -> None:
        self.shape, self.dtype, self.is_cosine = points.shape, points.dtype, metric == "cosine"
        # The search can give its points back, but unit rows have lost their lengths.
        keeps_rows = self.is_cosine or ownership is Ownership.BORROW
        self._rows = kept(points, ownership) if keeps_rows else None
        rows, self.has_zero_rows = as_float_rows(points, n_jobs), False
        if self.is_cosine:
            rows, is_zero = unit_rows(rows, name, n_jobs)
            if is_zero.any():  # give them a direction of their own, at right angles to any query
                rows, self.has_zero_rows = read_only(np.column_stack([rows, is_zero])), True
        self.groups = find_groups(rows, name, n_jobs)
        if self.groups:
            rows = read_only(rows.take(self.groups.first_rows(), axis=0))
        if not np.may_share_memory(rows, points):
            ownership = Ownership.ADOPT
        self.n_groups, self.search = len(rows), EuclideanSearch(rows, algorithm, n_jobs, ownership)
        if self.search.may_hold_non_finite:
            check_finite(points, name)

    def rows(self) -> Array:
        """The indexed rows, in their own dtype if that is narrower than the search's."""
        if self._rows is not None:
            return self._rows
        rows = self.search.points()
        rows = rows.astype(self.dtype) if self.dtype.itemsize < rows.itemsize else rows
        return rows.take(self.groups.of_row, axis=0) if self.groups else rows

    def block_size(self, k: int) -> int:
        """Queries that make a bounded amount of work and scratch memory."""
        cells = max(self.search.shape[1], 2 * k)
        return max(1, min(BLOCK_CELLS // cells, self.search.queries_per_launch(k)))

    def _searchable(self, queries: Array, n_jobs: int | None) -> tuple[Array, Array]:
        """The queries as the search takes them, and the numbers of those without a direction."""
        rows = as_float_rows(queries, n_jobs)
        if not self.is_cosine:
            return rows, np.empty(0, np.int64)
        rows, is_zero = unit_rows(rows, "X", n_jobs)
        if self.has_zero_rows:
            rows = np.column_stack([rows, np.zeros(len(rows))])
        if is_zero.any():  # their distances are known, and any point is an easier query
            rows = np.where(is_zero[:, None], self.search.first_point, rows)
        return rows, np.flatnonzero(is_zero)

    def tied_with_all(self, queries: Array) -> Array:
        """The numbers of the queries that the metric puts at distance 1 from every point."""
        return np.flatnonzero(~queries.any(axis=1)) if self.is_cosine else np.empty(0, np.int64)

    def nearest_groups(self, queries: Array, k: int, n_jobs: int | None) -> tuple[Array, Array]:
        """Each query's k nearest groups. Where points repeat, equal queries are searched once."""
        queries = as_float_rows(queries, n_jobs)
        repeats = find_groups(queries, "X", n_jobs) if self.groups else None
        if not repeats:
            return self._search_groups(queries, k, n_jobs)
        distances, groups = self._search_groups(
            queries.take(repeats.first_rows(), axis=0), k, n_jobs
        )
        return distances.take(repeats.of_row, axis=0), groups.take(repeats.of_row, axis=0)

    def _search_groups(self, queries: Array, k: int, n_jobs: int | None) -> tuple[Array, Array]:
        k, (rows, zeros) = min(k, self.n_groups), self._searchable(queries, n_jobs)
        distances, groups = self.search.nearest(rows, k, n_jobs)
        if not self.is_cosine:
            return distances, groups
        found = in_order(from_table(cosine_of_chords(distances), groups), n_jobs)
        distances, groups = found.distances.reshape(-1, k), found.indices.reshape(-1, k)
        # Unequal chords tie at 1 and at 2, so the search may have passed over a lower index.
        is_unsure = (distances[:, -1] == 1) | (distances[:, -1] == 2)
        is_unsure[zeros] = False
        if len(unsure := np.flatnonzero(is_unsure)):
            for run, ties in self.groups_within(queries[unsure], distances[unsure, -1], n_jobs):
                move(ties, unsure[run], found, n_jobs)
        distances[zeros], groups[zeros] = 1, np.arange(k, dtype=np.int64)
        return distances, groups

    def groups_within(
        self, queries: Array, radii: Array, n_jobs: int | None, expect: Expect = accept_any
    ) -> Iterator[tuple[slice, Neighbours]]:
        """Runs of queries, with the groups within their radii."""
        rows, zeros = self._searchable(queries, n_jobs)
        if not self.is_cosine:
            yield from self.search.within(rows, radii, n_jobs, RUN_NEIGHBOURS, expect)
            return
        reach = longest_chords(radii)
        reach[zeros] = np.where(radii[zeros] >= 1, math.inf, 0)
        for run, found in self.search.within(rows, reach, n_jobs, RUN_NEIGHBOURS, expect):
            distances, owner = cosine_of_chords(found.distances), run.start + owners(found)
            distances[np.isin(owner, zeros)] = 1
            found = keep(found._replace(distances=distances), distances <= radii[owner])
            yield run, in_order(found, n_jobs)

    def nearest(self, queries: Array, k: int, n_jobs: int | None) -> tuple[Array, Array]:
        found = self.nearest_groups(queries, k, n_jobs)
        return self.groups.nearest_rows(*found, k, n_jobs) if self.groups else found

    def within(
        self, queries: Array, radii: Array, n_jobs: int | None, expect: Expect
    ) -> Iterator[tuple[slice, Neighbours]]:
        """Runs of queries, with the rows within their radii."""
        for run, found in self.groups_within(queries, radii, n_jobs, expect):
            if not self.groups:
                yield run, found
                continue
            offsets = self.groups.row_offsets(found)
            expect(int(offsets[-1]))
            for part in runs_of(offsets, RUN_NEIGHBOURS):
                yield shifted(part, run.start), self.groups.all_rows(lists_of(found, part), n_jobs)

    def nearest_with_ties(
        self, queries: Array, k: int, n_jobs: int | None
    ) -> Iterator[tuple[slice | Array, Neighbours]]:
        """Sets of queries, with groups that include every one as near as the k-th nearest row."""
        distances, groups = self.nearest_groups(queries, k + 1, n_jobs)
        if groups.shape[1] == self.n_groups:
            yield slice(None), from_table(distances, groups)
            return
        kth = distances[:, k - 1]
        if self.groups:
            enough = self.groups.sizes[groups].cumsum(axis=1) >= k
            kth = distances[np.arange(len(groups), dtype=np.int64), enough.argmax(axis=1)]
        is_tied = distances[:, -1] == kth
        if not len(tied := np.flatnonzero(is_tied)):
            yield slice(None), from_table(distances, groups)
            return
        if len(clear := np.flatnonzero(~is_tied)):
            yield clear, from_table(distances[clear], groups[clear])
        for run, found in self.groups_within(queries[tied], kth[tied], n_jobs):
            yield tied[run], found


def query_blocks(queries: Any, size: int) -> Iterator[slice]:
    n_queries = queries.shape[0]
    return (slice(start, min(start + size, n_queries)) for start in range(0, n_queries, size))


def dense_block(queries: Any, rows: slice, name: str) -> Array:
    """Some of the queries as an array, checked to be finite."""
    block = queries[rows].toarray() if scipy.sparse.issparse(queries) else queries[rows]
    check_finite(block, name, range(rows.start, rows.stop))
    return block
