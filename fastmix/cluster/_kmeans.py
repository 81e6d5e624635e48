"""The KMeans estimator."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from fastmix._data.checks import (
    as_parameter,
    check_flag,
    check_integer,
    check_non_negative,
    check_option,
)
from fastmix._data.errors import names_columns
from fastmix._data.estimator import Estimator, atomic, row_by_row
from fastmix._data.progress import progress
from fastmix._data.randomness import RandomNumbers, as_random_state
from fastmix._data.reading import as_any_table, source_for
from fastmix._data.sources import RowSource
from fastmix._data.sparse import SparseSource
from fastmix._data.tables import is_dask
from fastmix._engine.memory import Array
from fastmix._engine.threads import check_n_jobs
from fastmix.cluster._assignment import (
    distances_to_centres,
    inertia_of,
    nearest_centres,
)
from fastmix.cluster._lloyd import mean_variance, run_lloyd
from fastmix.cluster._seeding import plusplus_seeds, random_seeds
from fastmix.cluster._small import for_kmeans
from fastmix.cluster._spherical import (
    cosine_distances,
    direction_source,
    nearest_directions,
    unit_centres,
)

_RANDOM_STARTS = 10


class _Metric(NamedTuple):
    """The steps of k-means that depend on the metric."""

    source: Callable[[Any, Any, int | None], RowSource]
    centres: Callable[[Array, str], Array]  # from given ones, and their name
    labels: Callable[[Any, Array, int | None], Array]
    distances: Callable[[Any, Array, int | None], Array]
    inertia_factor: (
        float  # for a unit of squared distance between the source's rows and the centres
    )
    left_out: str = ""  # rows, in the words of an error


_METRICS = {
    "euclidean": _Metric(
        source_for, lambda given, _: given, nearest_centres, distances_to_centres, 1
    ),
    "cosine": _Metric(
        direction_source, unit_centres, nearest_directions, cosine_distances, 0.5, " or all zeros"
    ),
}


@names_columns
def kmeans_plusplus(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: ArrayLike | None = None,
    x_squared_norms: ArrayLike | None = None,
    random_state: Any = None,
    n_local_trials: int | None = None,
    n_jobs: int | None = None,
) -> tuple[Array, Array]:
    """Choose starting centres among the rows by greedy k-means++.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
    n_clusters : int
    sample_weight : array-like of shape (n_samples,), optional
    x_squared_norms : ignored
        Distances come from direct differences.
    random_state : int or RandomState, optional
    n_local_trials : int, optional
        Candidates for each centre. Defaults to 2 + log(n_clusters).
    n_jobs : int, optional
        Threads. None uses all usable cores, and -2 all but one.

    Returns
    -------
    centers : ndarray of shape (n_clusters, n_features)
    indices : ndarray of shape (n_clusters,)
    """
    check_n_jobs(n_jobs)
    count = check_integer(n_clusters, "n_clusters", 1)
    if n_local_trials is not None:
        n_local_trials = check_integer(n_local_trials, "n_local_trials", 1)
    table, rng = as_any_table(X), as_random_state(random_state)
    if is_dask(X):
        table.check_order()
    source = source_for(table, sample_weight, n_jobs)
    source.check_enough_rows(count, "n_clusters")
    seeds = plusplus_seeds(source, count, rng, n_local_trials)
    return np.array(seeds.X), seeds.row_numbers


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """k-means by Lloyd's algorithm. Every row goes to its exactly nearest centre.

    Parameters
    ----------
    n_clusters : int, default=8
    init : {"k-means++", "random"}, array of shape (n_clusters, n_features) or callable
        A callable is called as `init(X, n_clusters, random_state=...)`.
    n_init : "auto" or int, default="auto"
        Runs, of which the lowest inertia wins. "auto" is 10 for "random" and callables, else 1.
    max_iter : int, default=300
    tol : float, default=1e-4
        Stop once the centres' squared moves sum to this share of the mean variance of a column.
    verbose : int, default=0
        1 shows a progress bar.
    random_state : int or RandomState, optional
    copy_x : bool, default=True
        Has no effect: X is never changed.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Has no effect: both give the same result, and bounds are used wherever they pay.
    metric : {"euclidean", "cosine"}, default="euclidean"
        "cosine" is spherical k-means: only a row's direction counts, and centres have length 1.
    n_jobs : int, optional
        Threads. None uses all usable cores, and -2 all but one.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
    labels_ : ndarray of shape (n_samples,)
        Always equal to `predict(X)`. A tie goes to the lower index.
    inertia_ : float
        The weighted sum of the squared distances under those labels, or of the cosine distances.
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,), if X had column names
    """

    __module__ = "fastmix.cluster"
    _draws_one_seed = False  # it takes random numbers as scikit-learn does
    cluster_centers_: Array

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        metric: str = "euclidean",
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric
        self.n_jobs = n_jobs

    def _check_parameters(self) -> None:
        for name, minimum in [("n_clusters", 1), ("max_iter", 1), ("verbose", 0)]:
            check_integer(getattr(self, name), name, minimum)
        if self.n_init != "auto":
            check_integer(self.n_init, "n_init", 1)
        if isinstance(self.init, str):
            check_option(self.init, "init", ("k-means++", "random"))
        check_non_negative(self.tol, "tol", finite=False)
        check_flag(self.copy_x, "copy_x")
        check_option(self.algorithm, "algorithm", ("lloyd", "elkan"))

    @property
    def _metric(self) -> _Metric:
        check_option(self.metric, "metric", _METRICS)
        return _METRICS[self.metric]

    def _n_runs(self) -> int:
        if not (isinstance(self.init, str) or callable(self.init)):
            return 1
        if self.n_init == "auto":
            return 1 if self.init == "k-means++" else _RANDOM_STARTS
        return int(self.n_init)

    def _start(self, table: Any, source: RowSource, rng: np.random.RandomState) -> Array:
        count = int(self.n_clusters)
        if not isinstance(self.init, str):
            given = self.init(table, count, random_state=rng) if callable(self.init) else self.init
            given = given.toarray() if scipy.sparse.issparse(given) else given
            given = np.array(as_parameter(given, "init", (count, source.n_features)))
            if callable(self.init) and self.metric == "cosine" and not given.any(axis=1).all():
                is_zero = ~given.any(axis=1)  # it has chosen rows that take no part
                given[is_zero] = random_seeds(source, is_zero.sum(), rng, by_shares=True).X
            return self._metric.centres(given, "init")
        if self.init == "k-means++":
            return plusplus_seeds(source, count, rng).X
        return random_seeds(source, count, rng, by_shares=True).X

    def _fit(self, X: Any, sample_weight: ArrayLike | None) -> list[Warning]:
        self._check_parameters()
        table = self._read_table(X, reset=True, sparse=True, lazy=True)
        source = self._metric.source(table, sample_weight, self.n_jobs)
        source.check_enough_rows(self.n_clusters, "n_clusters", self._metric.left_out)
        source, n_features = for_kmeans(source, int(self.n_clusters)), table.shape[1]
        columns: Array | slice = slice(None)
        if isinstance(source, SparseSource) and isinstance(self.init, str):
            columns = source.drop_empty_columns()  # centres are dense, and stay 0 there
        tolerance = self.tol and self.tol * mean_variance(source) * (source.n_features / n_features)
        with (
            RandomNumbers(self.random_state, is_kept=callable(self.init)) as rng,
            progress(self.verbose, "k-means", "iterations") as advance,
        ):
            starts = (
                self._start(X if is_dask(X) else table, source, rng) for _ in range(self._n_runs())
            )
            is_spherical = self.metric == "cosine"
            runs = (
                run_lloyd(
                    source, start, self.max_iter, tolerance, advance, is_spherical=is_spherical
                )
                for start in starts
            )
            best = min(runs, key=lambda run: run.inertia)
        self.cluster_centers_ = np.zeros((len(best.centres), n_features), source.dtype)
        self.cluster_centers_[:, columns] = best.centres
        if best.labels is not None and source.n_rows == table.shape[0]:
            self.labels_ = best.labels
        elif is_dask(X) and table.is_unordered:
            self.labels_ = table.refused_result()
        else:  # rows without weight took no part, and Dask keeps no labels
            self.labels_ = self.predict(X)
        self.inertia_ = best.inertia * source.weight_unit * self._metric.inertia_factor
        self.n_iter_ = best.n_iter
        found: list[Warning] = []
        if not (isinstance(self.init, str) or callable(self.init) or self.n_init in ("auto", 1)):
            found.append(
                RuntimeWarning("Explicit initial center position passed: n_init is ignored.")
            )
        if best.n_filled < self.n_clusters:
            message = (
                f"Number of distinct clusters ({best.n_filled}) found smaller than n_clusters "
                f"({self.n_clusters}). X may have too few distinct rows."
            )
            found.append(ConvergenceWarning(message))
        return found

    @atomic
    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows. If this fails, the estimator stays as it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            A weight of w counts as w copies of the row.
        """
        for warning in self._fit(X, sample_weight):
            warnings.warn(warning, stacklevel=3)
        return self

    def _centres(self) -> Array:
        self._check_fitted("cluster_centers_")
        return as_parameter(self.cluster_centers_, "cluster_centers_")

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _read_rows(self, X: Any) -> tuple[Any, Array]:
        centres, table = self._centres(), self._read_table(X, reset=False, sparse=True, lazy=True)
        if centres.shape[1:] != table.shape[1:] or not centres.size:
            raise ValueError(
                f"X has {table.shape[1]} features, but cluster_centers_ is {centres.shape}."
            )
        return table, self._metric.centres(centres, "cluster_centers_")

    @row_by_row
    def predict(self, X: Any) -> Array:
        """The nearest centre of each row, of shape (n_samples,)."""
        return self._metric.labels(*self._read_rows(X), self.n_jobs)

    @row_by_row
    def transform(self, X: Any) -> Array:
        """The distance from each row to each centre, of shape (n_samples, n_clusters)."""
        return self._metric.distances(*self._read_rows(X), self.n_jobs)

    @names_columns
    def score(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Minus the inertia of these rows, under their nearest centres."""
        table, centres = self._read_rows(X)
        source = self._metric.source(table, sample_weight, self.n_jobs)
        return -inertia_of(source, centres) * self._metric.inertia_factor

    def fit_predict(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Array:
        """`fit`, and return `labels_`."""
        self.fit(X, sample_weight=sample_weight)
        return self.predict(X) if is_dask(X) else self.labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Array:
        """`fit`, then `transform` on the same rows."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if is_dask(state.get("labels_")):  # pickles hold only plain arrays
            del state["labels_"]
        return state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
