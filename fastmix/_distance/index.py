"""An exact index for the Euclidean or the cosine metric."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import scipy.sparse

from fastmix._data.checks import as_float_rows, check_finite, check_output_size
from fastmix._data.progress import Advance, silent
from fastmix._distance.cosine import unit_rows
from fastmix._distance.groups import find_groups
from fastmix._distance.ragged import from_table, in_order, keep, owners, replace_some
from fastmix._distance.search import EuclideanSearch
from fastmix._engine.memory import Array, read_only
from fastmix._kernels.distance.lists import Neighbours

METRICS = ("euclidean", "cosine")
_BLOCK_CELLS = 1 << 23


class Index:
    """Keeps a reference to the points. Equal points are searched once, as a *group*.

    Methods take one block of finite queries, of any dtype and order.
    """

    def __init__(
        self, points: Array, metric: str, algorithm: str, n_jobs: int | None, name: str = "X"
    ) -> None:
        rows = as_float_rows(points)
        self.n_points, self.is_cosine = len(rows), metric == "cosine"
        self.groups = find_groups(rows, name)
        if self.groups:
            rows = read_only(rows[self.groups.members[self.groups.starts[:-1]]])
        self.n_groups, self.zero_groups = len(rows), None
        if self.is_cosine:
            rows, is_zero = unit_rows(rows, name, n_jobs)
            if is_zero.any():  # give them a direction of their own, at right angles to any query
                rows, self.zero_groups = read_only(np.column_stack([rows, is_zero])), is_zero
        self.search = EuclideanSearch(rows, algorithm, n_jobs)
        if self.search.may_hold_non_finite:
            check_finite(points, name)

    def block_size(self, k: int) -> int:
        """Queries that make a bounded amount of work and scratch memory."""
        cells = max(self.search.points.shape[1], 2 * k)
        return max(1, min(_BLOCK_CELLS // cells, self.search.queries_per_launch(k)))

    def _searchable(self, queries: Array, n_jobs: int | None) -> tuple[Array, Array]:
        """The queries as the search takes them, and the numbers of those without a direction."""
        rows = as_float_rows(queries)
        if not self.is_cosine:
            return rows, np.empty(0, np.int64)
        rows, is_zero = unit_rows(rows, "X", n_jobs)
        if self.zero_groups is not None:
            rows = np.column_stack([rows, np.zeros(len(rows))])
        return rows, np.flatnonzero(is_zero)

    def _as_cosine(self, found: Neighbours, n_jobs: int | None) -> Neighbours:
        distances = np.minimum(0.5 * found.distances**2, 2)
        if self.zero_groups is not None:
            distances[self.zero_groups[found.indices]] = 1
        return in_order(found._replace(distances=distances), n_jobs)

    def nearest_groups(self, queries: Array, k: int, n_jobs: int | None) -> tuple[Array, Array]:
        k, (rows, zeros) = min(k, self.n_groups), self._searchable(queries, n_jobs)
        distances, groups = self.search.nearest(rows, k, n_jobs)
        if self.is_cosine:
            found = self._as_cosine(from_table(distances, groups), n_jobs)
            distances, groups = found.distances.reshape(-1, k), found.indices.reshape(-1, k)
            distances[zeros], groups[zeros] = 1, np.arange(k)
        return distances, groups

    def groups_within(self, queries: Array, radii: Array, n_jobs: int | None) -> Neighbours:
        rows, zeros = self._searchable(queries, n_jobs)
        if not self.is_cosine:
            return self.search.within(rows, radii, n_jobs)
        reach = np.sqrt(2 * radii) * (1 + 1e-12)
        reach[zeros] = 2 * (radii[zeros] >= 1)
        found = self._as_cosine(self.search.within(rows, reach, n_jobs), n_jobs)
        if len(zeros):
            found.distances[np.isin(owners(found), zeros)] = 1
            found = in_order(found, n_jobs)
        return keep(found, found.distances <= radii[owners(found)])

    def nearest(self, queries: Array, k: int, n_jobs: int | None) -> tuple[Array, Array]:
        found = self.nearest_groups(queries, k, n_jobs)
        return self.groups.nearest_rows(*found, k, n_jobs) if self.groups else found

    def within(self, queries: Array, radii: Array, n_jobs: int | None) -> Neighbours:
        found = self.groups_within(queries, radii, n_jobs)
        return self.groups.all_rows(found, n_jobs) if self.groups else found

    def nearest_with_ties(self, queries: Array, k: int, n_jobs: int | None) -> Neighbours:
        """Groups that include every one no farther than the k-th nearest row."""
        distances, groups = self.nearest_groups(queries, k + 1, n_jobs)
        found = from_table(distances, groups)
        if groups.shape[1] == self.n_groups:
            return found
        kth = distances[:, k - 1]
        if self.groups:
            enough = self.groups.sizes[groups].cumsum(axis=1) >= k
            kth = distances[np.arange(len(groups)), enough.argmax(axis=1)]
        tied = np.flatnonzero(distances[:, -1] == kth)
        if not len(tied):
            return found
        return replace_some(
            found, tied, self.groups_within(queries[tied], kth[tied], n_jobs), n_jobs
        )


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
