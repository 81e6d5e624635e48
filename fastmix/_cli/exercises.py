"""Small public calls that between them reach every compiled variant of every kernel.

A kernel is compiled anew for each dtype and for each kind of model, screen or rows that it is
given. To cover a new one, add a function of the dtype to `EXERCISES`.
"""

import itertools
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse
from sklearn.exceptions import ConvergenceWarning

from fastmix import (
    GaussianMixture,
    KMeans,
    KNeighborsClassifier,
    NearestNeighbors,
    kernels,
    kmeans_plusplus,
)
from fastmix._engine.memory import Array
from fastmix._engine.routine import compile_routines
from fastmix._gaussian.covariance import COVARIANCE_TYPES

_DTYPES = (np.float64, np.float32)
# Two clusters' distance from the origin, in deviations, decides the arithmetic plan: the fastest,
# the second best, and direct differences in float64.
_GAPS = (1, 25, 1e4)
_PLANNED_ROWS = 40_000  # far fewer would always take the last


def _noise(n_rows: int, n_features: int, dtype: type) -> Array:
    return np.random.default_rng(0).standard_normal((n_rows, n_features)).astype(dtype)


def _mixtures(covariance_type: str, dtype: type) -> None:
    sides = np.eye(2)[np.arange(_PLANNED_ROWS) % 2]
    for gap in _GAPS:
        X = _noise(_PLANNED_ROWS, 3, dtype)
        X[:, 0] += gap * (sides[:, 0] - sides[:, 1])
        model = GaussianMixture(2, covariance_type=covariance_type, max_iter=5, random_state=0)
        model.fit(X).predict(X)
        model.fit(X[:300]).predict(X[:1])
        model.set_params(n_init=2).fit(X[:300])
        kernels.weighted_moments(X, sides, covariance_type)
        kernels.weighted_moments(X, sides.astype(np.float32), covariance_type)


def _missing_values(dtype: type) -> None:
    X = _noise(400, 3, dtype)
    X[::7, 0] = np.nan
    for covariance_type in ("full", "diag"):
        model = GaussianMixture(
            2, covariance_type=covariance_type, max_iter=5, missing="marginalize"
        )
        model.fit(X).predict(X)
        model.impute(X)


def _rounded_columns(dtype: type) -> None:
    GaussianMixture(2, max_iter=2).fit(_noise(_PLANNED_ROWS, 3, dtype).round())


def _kmeans(n_rows: int, n_features: int, n_clusters: int, dtype: type) -> None:
    X = _noise(n_rows, n_features, dtype)
    model = KMeans(n_clusters, max_iter=2, random_state=0).fit(X)
    model.predict(X)
    model.predict(X[:1])


def _many_components(dtype: type) -> None:
    """Clusters that each overlap a few others, in float32 and then too far apart for it."""
    X = _noise(_PLANNED_ROWS, 16, dtype)
    X += 1.5 * X[np.arange(_PLANNED_ROWS) % 128]
    for gap, covariance_type in itertools.product((0, 1e4), ("full", "diag")):
        X[::2, 0] += gap
        GaussianMixture(128, covariance_type=covariance_type, max_iter=5, random_state=0).fit(X)


def _many_centres(dtype: type) -> None:
    X = _noise(_PLANNED_ROWS, 32, dtype)
    KMeans(384, max_iter=40, random_state=0).fit(X)
    X[:, 0] += 1e4 * (np.arange(_PLANNED_ROWS) % 2)  # for which seeding refines its codes
    kmeans_plusplus(X, 256)


def _exact_seeding(dtype: type) -> None:
    X = _noise(_PLANNED_ROWS, 3, dtype)
    X[0] = 1e12  # too far off for float32
    kmeans_plusplus(X, 3)


def _sparse_kmeans(dtype: type) -> None:
    X = scipy.sparse.csr_array(_noise(200, 8, dtype).clip(0))
    model = KMeans(3, max_iter=2, random_state=0).fit(X)
    model.predict(X)
    model.transform(X)


def _neighbours(algorithm: str, n_features: int, dtype: type) -> None:
    # Enough points for the integer screen, and for a tree that sorts its queries.
    points = _noise(50_000, n_features, dtype)
    model = NearestNeighbors(algorithm=algorithm).fit(points)
    for query_dtype in _DTYPES:
        queries = _noise(300, n_features, query_dtype)
        model.kneighbors(queries)
        model.radius_neighbors(queries, 0.1)


def _votes(dtype: type) -> None:
    repeated = _noise(50, 3, dtype).repeat(20, axis=0)
    for metric in ("euclidean", "cosine"):
        model = KNeighborsClassifier(metric=metric).fit(repeated, np.arange(len(repeated)) % 2)
        model.predict(repeated)
        model.kneighbors(repeated)


def _distances(dtype: type) -> None:
    # Few features take direct differences, and many take dot products.
    for n_features, out_dtype in itertools.product((3, 32), _DTYPES):
        X = _noise(600, n_features, dtype)
        kernels.pairwise_distances(X[:300], X[300:], out=np.empty((300, 300), out_dtype))


def _routines(dtype: type) -> None:
    compile_routines()
    kernels.weighted_moments(_noise(400, 40, dtype), np.ones((400, 3)))
    GaussianMixture(3, max_iter=2).fit(_noise(400, 40, dtype))  # its matrices count as wide


def _threads(dtype: type) -> None:
    kernels.pairwise_distances(_noise(1000, 32, dtype), n_jobs=2)


EXERCISES: dict[str, Callable[[type], None]] = {
    "distances": _distances,
    "thread launch": _threads,
    "k-means, float screen": partial(_kmeans, _PLANNED_ROWS, 3, 3),
    "k-means, 16-bit screen": partial(_kmeans, 5000, 16, 32),
    "k-means, 8-bit screen": partial(_kmeans, 25_000, 128, 64),
    "k-means, many centres": _many_centres,
    "k-means, float64 seeding": _exact_seeding,
    "k-means, sparse": _sparse_kmeans,
    "routines": _routines,
    **{f"mixtures, {name}": partial(_mixtures, name) for name in COVARIANCE_TYPES},
    "mixtures, many components": _many_components,
    "mixtures, rounded columns": _rounded_columns,
    "mixtures, missing values": _missing_values,
    "neighbours, tree": partial(_neighbours, "kd_tree", 8),
    "neighbours, float screen": partial(_neighbours, "brute", 8),
    "neighbours, integer screen": partial(_neighbours, "brute", 16),
    "votes, repeated rows and cosine": _votes,
}


def perform(name: str) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # fits are cut short on purpose
        for dtype in _DTYPES:
            EXERCISES[name](dtype)
