"""What the neighbour estimators share: fitting an index, and k-nearest queries."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse
from sklearn import get_config
from sklearn.neighbors import BallTree, KDTree
from sklearn.utils import check_array

from fastmix._data.checks import check_integer, check_option, is_dask
from fastmix._data.estimator import Estimator, row_by_row
from fastmix._data.progress import progress
from fastmix._distance.index import Index, gather_tables, query_blocks
from fastmix._distance.ragged import from_table
from fastmix._engine.memory import Array
from fastmix._kernels.distance.lists import Neighbours
from fastmix.neighbors._adapter import ScikitLearnIndex

_ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree")
_SEARCH_SETTINGS = ("n_neighbors", "algorithm", "leaf_size", "metric", "p", "metric_params")
GRAPH_MODES = ("connectivity", "distance")


def _own_metric(settings: dict[str, Any]) -> str | None:
    """The metric's name on our kernels, or None if they do not have it."""
    metric, options = settings["metric"], dict(settings["metric_params"] or {})
    if not isinstance(metric, str):
        return None
    if metric == "minkowski" and options.pop("p", settings["p"]) == 2:
        metric = "euclidean"
    if any(value is not None for value in options.values()):
        return None
    return {"euclidean": "euclidean", "l2": "euclidean", "cosine": "cosine"}.get(metric)


def _check_precomputed(X: Any) -> None:
    """What scikit-learn checks before it converts X or looks at its width."""
    if scipy.sparse.issparse(X) and X.format not in ("csr", "csc", "coo", "lil"):
        raise TypeError(
            f"Sparse distances in {X.format!r} format are not supported due to its handling of "
            "explicit zeros. Use CSR."
        )
    check_array(X, accept_sparse="csr", input_name="X")


def as_graph(found: Neighbours, mode: str, n_points: int) -> Any:
    """A CSR graph with each row in order of distance. Zero distances stay as stored entries."""
    values = found.distances if mode == "distance" else np.ones(len(found.indices))
    wants_array = get_config().get("sparse_interface") == "sparray"
    container = scipy.sparse.csr_array if wants_array else scipy.sparse.csr_matrix
    shape = len(found.offsets) - 1, n_points
    narrow = np.int32 if max(n_points, len(values)) < 2**31 else np.int64  # much of SciPy needs it
    return container(
        (values, found.indices.astype(narrow), found.offsets.astype(narrow)), shape=shape
    )


class NeighborsBase(Estimator):
    _derived: tuple[str, ...] = ("_index",)

    n_neighbors: int
    algorithm: str
    leaf_size: int
    metric: Any
    p: float
    metric_params: dict[str, Any] | None
    verbose: int
    n_samples_fit_: int
    _fit_X: Any
    _settings: dict[str, Any]

    def _fit_points(self, X: Any) -> None:
        if self.n_neighbors is not None:
            check_integer(self.n_neighbors, "n_neighbors", 1)
        check_option(self.algorithm, "algorithm", _ALGORITHMS)
        check_integer(self.leaf_size, "leaf_size", 1)
        if self.p is not None and not (isinstance(self.p, Real) and self.p > 0):
            raise ValueError(f"p must be a positive number, got {self.p!r}.")
        if not isinstance(self.metric_params, dict | None):
            raise ValueError(f"metric_params must be a dict or None, got {self.metric_params!r}.")
        if isinstance(X, NeighborsBase):
            X = X._read_queries(None)
        elif isinstance(X, BallTree | KDTree):
            X = np.asarray(X.data)
        if self.metric == "precomputed":
            _check_precomputed(X)
        self._fit_X = self._read_table(X, reset=True, sparse=True)
        self._settings = {name: getattr(self, name) for name in _SEARCH_SETTINGS}
        self.n_samples_fit_ = self._fit_X.shape[0]

    def _derive(self) -> None:
        metric = None if scipy.sparse.issparse(self._fit_X) else _own_metric(self._settings)
        self._index: Index | ScikitLearnIndex
        if metric:
            self._index = Index(self._fit_X, metric, self._settings["algorithm"], self.n_jobs)
            self.effective_metric_, self.effective_metric_params_ = metric, {}
        else:
            self._index = ScikitLearnIndex(self._fit_X, self._settings)
            self.effective_metric_ = self._index.model.effective_metric_
            self.effective_metric_params_ = self._index.model.effective_metric_params_

    def _read_queries(self, X: Any) -> Any:
        self._check_fitted("_index")
        if X is None:
            return self._fit_X
        if self._settings["metric"] == "precomputed":
            _check_precomputed(X)
        return self._read_table(X, reset=False, sparse=True)

    def _read_k(self, n_neighbors: int | None, leaves_self_out: bool) -> int:
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        check_integer(k, "n_neighbors", 1)
        if int(k) + leaves_self_out > self.n_samples_fit_:
            relation = "<" if leaves_self_out else "<="
            raise ValueError(
                f"Expected n_neighbors {relation} n_samples_fit, but n_neighbors = {k}, "
                f"n_samples_fit = {self.n_samples_fit_}."
            )
        return int(k)

    def _blocks(self, queries: Any, size: int) -> Iterator[tuple[slice, Any]]:
        n_queries = queries.shape[0]
        with progress(self.verbose, "Neighbours", "queries", n_queries) as advance:
            if isinstance(self._index, Index):
                yield from query_blocks(queries, size, "X", advance)
            else:
                yield slice(0, n_queries), queries
                advance(n_queries)

    @row_by_row
    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Each query's nearest fitted rows, ordered by distance and then by index.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), optional
            Defaults to the fitted rows, each of which is then left out of its own neighbours.
        n_neighbors : int, optional
            Defaults to the estimator's.
        return_distance : bool, default=True

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors), if `return_distance`
        indices : ndarray of shape (n_queries, n_neighbors)
        """
        queries, k = self._read_queries(X), self._read_k(n_neighbors, X is None)

        def search(rows: slice, block: Any) -> tuple[Array, Array]:
            distances, indices = self._index.nearest(block, k + (X is None), self.n_jobs)
            if X is not None:
                return distances, indices
            others = indices != np.arange(rows.start, rows.stop)[:, None]
            others[others.all(axis=1), -1] = False  # earlier duplicates crowded the row itself out
            return distances[others].reshape(-1, k), indices[others].reshape(-1, k)

        blocks = self._blocks(queries, self._index.block_size(k))
        results = ((rows, search(rows, block)) for rows, block in blocks)
        distances, indices = gather_tables(results, queries.shape[0], k)
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """`kneighbors` as a CSR matrix of shape (n_queries, n_samples_fit).

        It holds ones if `mode` is "connectivity", and distances if it is "distance".
        """
        check_option(mode, "mode", GRAPH_MODES)
        X = X.compute() if is_dask(X) else X  # a sparse graph is not lazy
        return as_graph(from_table(*self.kneighbors(X, n_neighbors)), mode, self.n_samples_fit_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags
