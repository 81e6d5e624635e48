"""Neighbour searches and graphs."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from fastmix._data.checks import check_flag, check_non_negative, check_option, nan_where_masked
from fastmix._data.errors import names_columns
from fastmix._data.estimator import atomic, row_by_row
from fastmix._data.sources import evenly_spaced
from fastmix._data.tables import as_table
from fastmix._distance.index import Index, accept_any
from fastmix._distance.ownership import Ownership
from fastmix._distance.ragged import keep, owners
from fastmix._distance.results import check_peak
from fastmix._engine.memory import Array
from fastmix._kernels.distance.lists import Neighbours
from fastmix.neighbors._base import NeighborsBase
from fastmix.neighbors._graphs import GRAPH_MODES, bytes_per_edge, gather_graph

_FIRST_PILOT, _LARGEST_PILOT = 16, 1024  # queries
_FEW_PAIRS = 1 << 26  # of a query and a point: they fit in memory even if all are neighbours
_VIEW_BYTES = 128  # for each array in an array of arrays


def _as_radii(radius: Any, n_queries: int) -> Array:
    radii = np.asarray(nan_where_masked(radius))
    if radii.dtype.kind not in "fiu" or not (radii >= 0).all():
        raise ValueError(f"radius must be a non-negative number, got {radius!r}.")
    if radii.shape not in ((), (n_queries,)):
        raise ValueError(f"radius should have the shape {(n_queries,)}, but has {radii.shape}.")
    return np.full(n_queries, radii, np.float64)


def _as_object_array(values: Array, offsets: Array) -> Array:
    bounds = offsets.tolist()
    pieces = map(values.__getitem__, map(slice, bounds, bounds[1:]))
    return np.fromiter(pieces, object, len(offsets) - 1)


class NearestNeighbors(NeighborsBase):
    """Exact nearest-neighbour and radius search.

    Parameters
    ----------
    n_neighbors : int, default=5
    radius : float, default=1.0
        The defaults for the query methods.
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
        Affects only the time. Both tree names select the same tree.
    leaf_size : int, default=30
        Used only where scikit-learn does the search.
    metric : str or callable, default="minkowski"
        Euclidean (also as "minkowski" with p=2) and "cosine" run on fastmix's kernels. Other
        metrics, "precomputed" and sparse training rows are searched by scikit-learn.
    p : float, default=2
    metric_params : dict, optional
    n_jobs : int, optional
        Threads. None uses all usable cores, and -2 all but one.
    verbose : int, default=0
        1 shows a progress bar during queries.

    Attributes
    ----------
    effective_metric_ : str or callable
    effective_metric_params_ : dict
    n_samples_fit_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,), if X had column names
    """

    __module__ = "fastmix.neighbors"

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.verbose = verbose

    @atomic
    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows of X, of shape (n_samples, n_features)."""
        if self.radius is not None:
            check_non_negative(self.radius, "radius", finite=False)
        self._build(self._read_points(X))
        return self

    def _expected_count(self, queries: Any, radii: Array, n_sampled: int) -> int:
        """An estimate of the neighbours of all queries, from those of a few."""
        sample: Any = evenly_spaced(queries, n_sampled)
        if isinstance(self._index, Index):
            sample = sample.toarray() if scipy.sparse.issparse(sample) else sample
            if not np.isfinite(sample).all():  # the search itself will name the cell
                return 0
        runs = self._index.within(sample, evenly_spaced(radii, n_sampled), self.n_jobs, accept_any)
        counts = np.concatenate([np.diff(found.offsets) for _, found in runs])
        # One crowded query in so few says little about the rest.
        return int(np.sort(counts)[:-1].mean() * len(radii))

    def _within(
        self, X: Any, radius: Any, result_bytes: Callable[[int, int], int]
    ) -> Iterator[Neighbours]:
        """The neighbours of consecutive runs of queries.

        `result_bytes(n_queries, n_neighbours)` is what the caller will keep of them.
        """
        queries, radius = self._read_queries(X), self.radius if radius is None else radius
        radii, n_found = _as_radii(radius, queries.shape[0]), 0

        def expect(n_more: int) -> None:
            count = n_found + n_more
            check_peak(result_bytes(len(radii), count), count, f"About {count:,} neighbours")

        if len(radii) > 8 * _FIRST_PILOT and len(radii) * self._index.shape[0] > _FEW_PAIRS:
            # The first pilot refuses at once. The second notices a small share of crowded queries.
            expect(self._expected_count(queries, radii, _FIRST_PILOT))
            if (n_sampled := min(len(radii) // 256, _LARGEST_PILOT)) > 4 * _FIRST_PILOT:
                expect(self._expected_count(queries, radii, n_sampled))
        for rows, block in self._blocks(queries, self._index.block_size(1)):
            for run, found in self._index.within(block, radii[rows], self.n_jobs, expect):
                if X is None:
                    found = keep(found, found.indices != rows.start + run.start + owners(found))
                n_found += len(found.indices)
                yield found

    @row_by_row
    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """The fitted rows within a radius of each query. The boundary is inside.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), optional
            Defaults to the fitted rows, each of which is then left out of its own neighbours.
        radius : float or array-like of shape (n_queries,), optional
            Defaults to the estimator's.
        return_distance : bool, default=True
        sort_results : bool, default=False
            Has no effect: results are always ordered by distance and then by index.

        Returns
        -------
        distances : ndarray of shape (n_queries,) that holds arrays, if `return_distance`
        indices : ndarray of shape (n_queries,) that holds arrays
        """
        fields = ("distances", "indices") if return_distance else ("indices",)

        def result_bytes(n_queries: int, n_neighbours: int) -> int:
            return len(fields) * (_VIEW_BYTES * n_queries + 8 * n_neighbours)

        # Each query's arrays are views of its run's, so the runs are never joined.
        runs = [
            [_as_object_array(getattr(found, field), found.offsets) for field in fields]
            for found in self._within(X, radius, result_bytes)
        ]
        results = tuple(np.concatenate(parts) for parts in zip(*runs, strict=True))
        return results if return_distance else results[0]

    @names_columns
    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: Any = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """`radius_neighbors` as a CSR matrix. `mode` is as in `kneighbors_graph`."""
        check_option(mode, "mode", GRAPH_MODES)
        n_points, _ = self._fitted_shape()

        def result_bytes(n_queries: int, n_edges: int) -> int:
            return 24 * n_queries + (bytes_per_edge(n_points, n_edges) + 1) * n_edges  # 1 to grow

        return gather_graph(self._within(X, radius, result_bytes), mode, n_points)


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NeighborsBase):
    """Transform rows into a sparse graph of their nearest fitted rows.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        "distance" adds one neighbour, since each fitted row is its own nearest.
    n_neighbors, algorithm, leaf_size, metric, p, metric_params, n_jobs, verbose
        As in `NearestNeighbors`, whose attributes this has too.
    """

    __module__ = "fastmix.neighbors"

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.mode = mode
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.verbose = verbose

    @atomic
    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows of X, of shape (n_samples, n_features)."""
        check_option(self.mode, "mode", GRAPH_MODES)
        self._build(self._read_points(X))
        self._n_features_out = self.n_samples_fit_
        return self

    def transform(self, X: Any) -> Any:
        """A CSR matrix of shape (n_queries, n_samples_fit)."""
        self._check_fitted("_index")
        k = self._read_k(None, leaves_self_out=False) + (self.mode == "distance")
        return self.kneighbors_graph(X, k, self.mode)


def _fitted_and_queries(
    X: Any, mode: str, include_self: bool | str, **settings: Any
) -> tuple[Any, Any]:
    if include_self != "auto":
        check_flag(include_self, "include_self")
    if isinstance(X, NeighborsBase):
        for name in ("metric", "p", "metric_params"):
            if (given := settings[name]) is not (own := getattr(X, name)) and given != own:
                raise ValueError(f"Got {name}={given!r}, but the estimator has {own!r}.")
    else:
        rows, X = as_table(X) if hasattr(X, "columns") else X, NearestNeighbors(**settings)
        X._build(X._read_points(rows), Ownership.BORROW)  # this model does not outlive the call
    has_self = mode == "connectivity" if include_self == "auto" else include_self
    return X, X._read_queries(None) if has_self else None


@names_columns
def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """The graph from each row to its nearest rows, as a CSR matrix.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features), or a fitted NearestNeighbors
    n_neighbors : int
    mode : {"connectivity", "distance"}, default="connectivity"
    metric, p, metric_params, n_jobs
        As in `NearestNeighbors`.
    include_self : bool or "auto", default=False
        Whether a row is its own neighbour. "auto" says yes for "connectivity" alone.
    """
    settings = {"metric": metric, "p": p, "metric_params": metric_params, "n_jobs": n_jobs}
    model, queries = _fitted_and_queries(X, mode, include_self, n_neighbors=n_neighbors, **settings)
    return model.kneighbors_graph(queries, n_neighbors, mode)


@names_columns
def radius_neighbors_graph(
    X: Any,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """The graph from each row to the rows within `radius`. Otherwise as `kneighbors_graph`."""
    settings = {"metric": metric, "p": p, "metric_params": metric_params, "n_jobs": n_jobs}
    model, queries = _fitted_and_queries(X, mode, include_self, **settings)
    return model.radius_neighbors_graph(queries, radius, mode)
