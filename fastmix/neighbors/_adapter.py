"""Other metrics, precomputed distances and sparse points: scikit-learn does the search."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors

from fastmix._distance.ragged import from_table, keep, offsets_of, owners
from fastmix._engine.memory import Array
from fastmix._engine.threads import thread_count
from fastmix._kernels.distance.lists import Neighbours


class ScikitLearnIndex:
    """The interface of `Index`, with scikit-learn's speed, checks and order of ties."""

    groups = None

    def __init__(self, points: Any, settings: dict[str, Any]) -> None:
        self.model = NearestNeighbors(**settings).fit(points)

    def block_size(self, k: int) -> int:
        return sys.maxsize

    def nearest(self, queries: Any, k: int, n_jobs: int | None) -> tuple[Array, Array]:
        self.model.n_jobs = thread_count(n_jobs)
        return self.model.kneighbors(queries, k)

    def nearest_with_ties(
        self, queries: Any, k: int, n_jobs: int | None
    ) -> Iterator[tuple[slice, Neighbours]]:
        distances, indices = self.nearest(queries, k, n_jobs)
        found = from_table(distances.astype(np.float64), indices.astype(np.int64))
        yield slice(0, len(indices)), found

    def within(self, queries: Any, radii: Array, n_jobs: int | None) -> Neighbours:
        self.model.n_jobs, widest = thread_count(n_jobs), float(radii.max())
        distances, indices = self.model.radius_neighbors(queries, widest, sort_results=True)
        found = Neighbours(
            offsets_of(np.array([len(row) for row in indices])),
            np.concatenate(list(distances)).astype(np.float64),
            np.concatenate(list(indices)).astype(np.int64),
        )
        own_radii = radii[owners(found)]
        return keep(found, (found.distances <= own_radii) | (own_radii == widest))
