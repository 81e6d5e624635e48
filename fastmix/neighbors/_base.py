"""What the neighbour estimators share: fitting an index, and k-nearest queries."""

import copy
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.neighbors import BallTree, KDTree
from sklearn.utils import check_array

from fastmix._data.checks import check_integer, check_option
from fastmix._data.errors import names_columns
from fastmix._data.estimator import Estimator, row_by_row
from fastmix._data.progress import progress
from fastmix._distance.index import Index, dense_block, query_blocks
from fastmix._distance.ownership import Ownership, callers_ownership
from fastmix._distance.ragged import from_table
from fastmix._distance.results import check_nearest_peak, gather_tables
from fastmix._engine.memory import Array
from fastmix.neighbors._adapter import ScikitLearnIndex
from fastmix.neighbors._graphs import GRAPH_MODES, bytes_per_edge, gather_graph

_ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree")
_SEARCH_SETTINGS = ("n_neighbors", "algorithm", "leaf_size", "metric", "p", "metric_params")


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
    _index: Index | ScikitLearnIndex
    _settings: dict[str, Any]

    def _read_points(self, X: Any) -> Any:
        """Check and record the search settings, and return X as a table."""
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
        points = self._read_table(X, reset=True, sparse=True)
        self._settings = {name: getattr(self, name) for name in _SEARCH_SETTINGS}
        if self.metric_params:
            self._settings["metric_params"] = copy.deepcopy(self.metric_params)
        self.n_samples_fit_ = points.shape[0]
        return points

    def _build(self, points: Any, ownership: Ownership | None = None) -> None:
        """Index the points, which by default are the caller's. Only the index keeps them."""
        ownership, settings = ownership or callers_ownership(points), self._settings
        metric = None if scipy.sparse.issparse(points) else _own_metric(settings)
        if metric:
            self._index = Index(points, metric, settings["algorithm"], self.n_jobs, ownership)
            self.effective_metric_, self.effective_metric_params_ = metric, {}
        else:
            self._index = ScikitLearnIndex(points, settings, ownership)
            self.effective_metric_ = self._index.model.effective_metric_
            self.effective_metric_params_ = self._index.model.effective_metric_params_

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {**state, "_fit_X": self._index.rows()} if hasattr(self, "_index") else state

    def _derive(self) -> None:
        self._build(self.__dict__.pop("_fit_X"), Ownership.ADOPT)

    def _trial(self, n_features: int) -> tuple[Estimator, Array]:
        """A row of zeros may be out of reach of the caller's own weights, so they are left out."""
        is_weighted = callable(getattr(self, "weights", None))
        return self._snapshot(weights="uniform") if is_weighted else self, np.zeros((1, n_features))

    def _fitted_shape(self) -> tuple[int, ...]:
        """The shape of the indexed rows, which the fitted attributes must still describe."""
        self._check_fitted("_index")
        for name, size in zip(("n_samples_fit_", "n_features_in_"), self._index.shape, strict=True):
            if (value := getattr(self, name, None)) != size:
                raise ValueError(f"{name} is {value!r}, but fit set it to {size}. Call fit again.")
        return self._index.shape

    def _read_queries(self, X: Any) -> Any:
        _, n_features = self._fitted_shape()
        if X is None:
            return self._index.rows()
        if self._settings["metric"] == "precomputed":
            _check_precomputed(X)
        queries = self._read_table(X, reset=False, sparse=True)
        if queries.shape[1] != n_features:  # assigned `feature_names_in_` can match any width
            raise ValueError(f"X has {queries.shape[1]} features, but fit had {n_features}.")
        return queries

    def _read_k(self, n_neighbors: int | None, leaves_self_out: bool) -> int:
        k, n_points = self.n_neighbors if n_neighbors is None else n_neighbors, self._index.shape[0]
        check_integer(k, "n_neighbors", 1)
        if int(k) + leaves_self_out > n_points:
            relation = "<" if leaves_self_out else "<="
            raise ValueError(
                f"Expected n_neighbors {relation} n_samples_fit, but n_neighbors = {k}, "
                f"n_samples_fit = {n_points}."
            )
        return int(k)

    def _blocks(self, queries: Any, size: int) -> Iterator[tuple[slice, Any]]:
        is_own = isinstance(self._index, Index)  # scikit-learn has its own checks and conversions
        with progress(self.verbose, "Neighbours", "queries", queries.shape[0]) as advance:
            for rows in query_blocks(queries, size):
                if is_own:
                    yield rows, dense_block(queries, rows, "X")
                else:
                    yield rows, queries if size >= queries.shape[0] else queries[rows]
                advance(rows.stop - rows.start)

    def _nearest(
        self, queries: Any, k: int, leaves_self_out: bool
    ) -> Iterator[tuple[slice, tuple[Array, Array]]]:
        """Blocks of queries, with the distances and indices of their neighbours."""

        def search(rows: slice, block: Any) -> tuple[Array, Array]:
            distances, indices = self._index.nearest(block, k + leaves_self_out, self.n_jobs)
            if not leaves_self_out:
                return distances, indices
            others = indices != np.arange(rows.start, rows.stop, dtype=np.int64)[:, None]
            others[others.all(axis=1), -1] = False  # earlier duplicates crowded the row itself out
            return distances[others].reshape(-1, k), indices[others].reshape(-1, k)

        for rows, block in self._blocks(queries, self._index.block_size(k)):
            yield rows, search(rows, block)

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
        n_queries, first = queries.shape[0], 0 if return_distance else 1
        check_nearest_peak(n_queries, k, (16 if return_distance else 8) * k, self.n_jobs)
        blocks = ((rows, found[first:]) for rows, found in self._nearest(queries, k, X is None))
        tables = gather_tables(blocks, n_queries)
        return tuple(tables) if return_distance else tables[0]

    @names_columns
    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """`kneighbors` as a CSR matrix of shape (n_queries, n_samples_fit).

        It holds ones if `mode` is "connectivity", and distances if it is "distance".
        """
        check_option(mode, "mode", GRAPH_MODES)
        queries, k = self._read_queries(X), self._read_k(n_neighbors, X is None)
        n_queries, n_points = queries.shape[0], self._index.shape[0]
        check_nearest_peak(n_queries, k, bytes_per_edge(n_points, n_queries * k) * k, self.n_jobs)
        runs = (from_table(*found) for _, found in self._nearest(queries, k, X is None))
        return gather_graph(runs, mode, n_points, n_queries * k)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags
