"""Other metrics, precomputed distances and sparse points: scikit-learn does the search."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.neighbors import NearestNeighbors

from fastmix._distance.index import BLOCK_CELLS, RUN_NEIGHBOURS
from fastmix._distance.ownership import Ownership, kept
from fastmix._distance.ragged import from_table, keep, offsets_of, owners
from fastmix._distance.search import Expect
from fastmix._engine.memory import Array
from fastmix._engine.threads import keep_start_method, thread_count
from fastmix._kernels.distance.lists import Neighbours

_GROWTH = 8  # of a run of radius queries over the one before, while their lists are short


class ScikitLearnIndex:
    """The interface of `Index`, with scikit-learn's speed, checks and order of ties."""

    groups = None

    def __init__(self, points: Any, settings: dict[str, Any], ownership: Ownership) -> None:
        # scikit-learn copies sparse rows, and keeps a reference to dense ones.
        points = points if scipy.sparse.issparse(points) else kept(points, ownership)
        self.model, self.shape = NearestNeighbors(**settings).fit(points), points.shape

    def rows(self) -> Any:
        return self.model._fit_X

    def block_size(self, k: int) -> int:
        return max(1, BLOCK_CELLS // (2 * k))

    def tied_with_all(self, queries: Any) -> Array:
        return np.empty(0, np.int64)

    def nearest(self, queries: Any, k: int, n_jobs: int | None) -> tuple[Array, Array]:
        self.model.n_jobs = thread_count(n_jobs)
        with keep_start_method():
            distances, indices = self.model.kneighbors(queries, k)
        return distances, indices.astype(np.int64, copy=False)

    def nearest_with_ties(
        self, queries: Any, k: int, n_jobs: int | None
    ) -> Iterator[tuple[slice | Array, Neighbours]]:
        distances, indices = self.nearest(queries, k, n_jobs)
        yield slice(None), from_table(distances.astype(np.float64, copy=False), indices)

    def _within(self, queries: Any, widest: float) -> Neighbours:
        with keep_start_method():
            distances, indices = self.model.radius_neighbors(queries, widest, sort_results=True)
        return Neighbours(
            offsets_of(np.array([len(row) for row in indices], np.int64)),
            np.concatenate(list(distances), dtype=np.float64),
            np.concatenate(list(indices), dtype=np.int64),
        )

    def within(
        self, queries: Any, radii: Array, n_jobs: int | None, expect: Expect
    ) -> Iterator[tuple[slice, Neighbours]]:
        """Runs of queries with their neighbours. Each run is sized by the lists of the last."""
        self.model.n_jobs, widest = thread_count(n_jobs), float(radii.max())
        start, size = 0, max(1, RUN_NEIGHBOURS // self.shape[0])
        while start < len(radii):
            run = slice(start, min(start + size, len(radii)))
            found = self._within(queries[run], widest)
            expect(len(found.indices))
            own_radii = radii[run][owners(found)]
            yield run, keep(found, (found.distances <= own_radii) | (own_radii == widest))
            fitting = size * RUN_NEIGHBOURS // max(1, len(found.indices))
            start, size = run.stop, max(1, min(fitting, _GROWTH * size))
