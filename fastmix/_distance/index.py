"""An exact index for the Euclidean or the cosine metric."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import scipy.sparse

from fastmix._data.checks import check_finite, check_output_size
from fastmix._data.conversion import as_float_rows
from fastmix._data.progress import Advance, silent
from fastmix._distance.cosine import cosine_of_chords, longest_chords, unit_rows
from fastmix._distance.groups import find_groups
from fastmix._distance.ragged import from_table, in_order, keep, move, owners, replace_some
from fastmix._distance.search import EuclideanSearch, TooManyNeighbours
from fastmix._engine.memory import Array, read_only
from fastmix._kernels.distance.lists import Neighbours

METRICS = ("euclidean", "cosine")
_BLOCK_CELLS = 1 << 23
_MOST_TIES = 1 << 22  # held at once. A query can be tied with every point


class Index:
    """Keeps a reference to the points. Equal points are searched once, as a *group*.

    Methods take one block of finite queries, of any dtype and order.
    """

    def __init__(
        self, points: Array, metric: str, algorithm: str, n_jobs: int | None, name: str = "X"
    ) -> None:
        rows = as_float_rows(points, n_jobs)
        self.n_points, self.is_cosine = len(rows), metric == "cosine"
        self.groups = find_groups(rows, name)
        if self.groups:
            rows = read_only(rows[self.groups.members[self.groups.starts[:-1]]])
        self.n_groups, self.has_zero_rows = len(rows), False
        if self.is_cosine:
            rows, is_zero = unit_rows(rows, name, n_jobs)
            if is_zero.any():  # give them a direction of their own, at right angles to any query
                rows, self.has_zero_rows = read_only(np.column_stack([rows, is_zero])), True
        self.search = EuclideanSearch(rows, algorithm, n_jobs)
        if self.search.may_hold_non_finite:
            check_finite(points, name)

    def block_size(self, k: int) -> int:
        """Queries that make a bounded amount of work and scratch memory."""
        cells = max(self.search.points.shape[1], 2 * k)
        return max(1, min(_BLOCK_CELLS // cells, self.search.queries_per_launch(k)))

    def _searchable(self, queries: Array, n_jobs: int | None) -> tuple[Array, Array]:
        """The queries as the search takes them, and the numbers of those without a direction."""
        rows = as_float_rows(queries, n_jobs)
        if not self.is_cosine:
            return rows, np.empty(0, np.int64)
        rows, is_zero = unit_rows(rows, "X", n_jobs)
        if self.has_zero_rows:
            rows = np.column_stack([rows, np.zeros(len(rows))])
        if is_zero.any():  # their distances are known, and any point is an easier query
            rows = np.where(is_zero[:, None], self.search.points[0], rows)
        return rows, np.flatnonzero(is_zero)

    def nearest_groups(self, queries: Array, k: int, n_jobs: int | None) -> tuple[Array, Array]:
        k, (rows, zeros) = min(k, self.n_groups), self._searchable(queries, n_jobs)
        distances, groups = self.search.nearest(rows, k, n_jobs)
        if not self.is_cosine:
            return distances, groups
        found = in_order(from_table(cosine_of_chords(distances), groups), n_jobs)
        distances, groups = found.distances.reshape(-1, k), found.indices.reshape(-1, k)
        # Unequal chords tie at 1 and at 2, so the search may have passed over a lower index.
        is_unsure = (distances[:, -1] == 1) | (distances[:, -1] == 2)
        is_unsure[zeros] = False
        unsure, size = np.flatnonzero(is_unsure), max(1, _MOST_TIES // self.n_groups)
        for start in range(0, len(unsure), size):
            some = unsure[start : start + size]
            move(
                self.groups_within(queries[some], distances[some, -1], n_jobs), some, found, n_jobs
            )
        distances[zeros], groups[zeros] = 1, np.arange(k)
        return distances, groups

    def groups_within(
        self, queries: Array, radii: Array, n_jobs: int | None, most: float = math.inf
    ) -> Neighbours:
        rows, zeros = self._searchable(queries, n_jobs)
        if not self.is_cosine:
            return self.search.within(rows, radii, n_jobs, most)
        reach = longest_chords(radii)
        reach[zeros] = np.where(radii[zeros] >= 1, math.inf, 0)
        found = self.search.within(rows, reach, n_jobs, most)
        distances, owner = cosine_of_chords(found.distances), owners(found)
        distances[np.isin(owner, zeros)] = 1
        found = keep(found._replace(distances=distances), distances <= radii[owner])
        return in_order(found, n_jobs)

    def nearest(self, queries: Array, k: int, n_jobs: int | None) -> tuple[Array, Array]:
        found = self.nearest_groups(queries, k, n_jobs)
        return self.groups.nearest_rows(*found, k, n_jobs) if self.groups else found

    def within(self, queries: Array, radii: Array, n_jobs: int | None) -> Neighbours:
        found = self.groups_within(queries, radii, n_jobs)
        return self.groups.all_rows(found, n_jobs) if self.groups else found

    def nearest_with_ties(
        self, queries: Array, k: int, n_jobs: int | None
    ) -> Iterator[tuple[slice, Neighbours]]:
        """For runs of queries, groups that include every one as near as the k-th nearest row."""
        distances, groups = self.nearest_groups(queries, k + 1, n_jobs)
        if groups.shape[1] == self.n_groups:
            yield slice(0, len(queries)), from_table(distances, groups)
            return
        kth = distances[:, k - 1]
        if self.groups:
            enough = self.groups.sizes[groups].cumsum(axis=1) >= k
            kth = distances[np.arange(len(groups)), enough.argmax(axis=1)]
        runs = [slice(0, len(queries))]
        while runs:
            run = runs.pop()
            found = from_table(distances[run], groups[run])
            if len(tied := np.flatnonzero(distances[run, -1] == kth[run])):
                most = _MOST_TIES if len(tied) > 1 else math.inf
                try:
                    ties = self.groups_within(queries[run][tied], kth[run][tied], n_jobs, most)
                except TooManyNeighbours:
                    middle = run.start + tied[len(tied) // 2]
                    runs += slice(middle, run.stop), slice(run.start, middle)
                    continue
                found = replace_some(found, tied, ties, n_jobs)
            yield run, found


def query_blocks(
    queries: Any, size: int, name: str, advance: Advance = silent
) -> Iterator[tuple[slice, Any]]:
    """Blocks of dense queries, each checked to be finite."""
    n_queries = queries.shape[0]
    for start in range(0, n_queries, size):
        rows = slice(start, min(start + size, n_queries))
        block = queries[rows].toarray() if scipy.sparse.issparse(queries) else queries[rows]
        check_finite(block, name, range(start, n_queries))
        yield rows, block
        advance(rows.stop - start)


def gather_tables(
    results: Iterable[tuple[slice, tuple[Array, Array]]], n_queries: int, k: int
) -> tuple[Array, Array]:
    """Put the blocks' distances and indices together."""
    check_output_size(
        16 * n_queries * int(k), f"{k:,} neighbours for each of {n_queries:,} queries"
    )
    distances, indices = np.empty((n_queries, k)), np.empty((n_queries, k), np.int64)
    for rows, found in results:
        if len(found[0]) == n_queries:
            distances, indices = found
        else:
            distances[rows], indices[rows] = found
    return distances, indices
