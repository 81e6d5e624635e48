"""What `fastmix profile` runs: public calls that are the same for both libraries."""

import functools
from argparse import Namespace
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import sklearn.cluster
import sklearn.metrics
import sklearn.mixture
import sklearn.neighbors

import fastmix
from fastmix._cli.measure import peak_bytes, time_best
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import covariance_type


class Library(NamedTuple):
    mixture: Callable[..., Any]
    kmeans: Callable[..., Any]
    kmeans_plusplus: Callable[..., Any]
    neighbors: Callable[..., Any]
    distances: Callable[..., Any]


def our_library(n_threads: int) -> Library:
    calls = (
        fastmix.GaussianMixture,
        fastmix.KMeans,
        fastmix.kmeans_plusplus,
        fastmix.NearestNeighbors,
        fastmix.kernels.pairwise_distances,
    )
    return Library(*(functools.partial(call, n_jobs=n_threads) for call in calls))


def scikit_learn(n_threads: int) -> Library:
    """Its trees need n_jobs. Everything else is threaded by BLAS or OpenMP."""
    return Library(
        sklearn.mixture.GaussianMixture,
        sklearn.cluster.KMeans,
        sklearn.cluster.kmeans_plusplus,
        functools.partial(sklearn.neighbors.NearestNeighbors, n_jobs=n_threads),
        sklearn.metrics.pairwise_distances,
    )


class Phase(NamedTuple):
    name: str
    seconds: float
    compile_seconds: float
    peak_bytes: int
    n_rows: int
    flops: int | None  # of the textbook algorithm, where it has a fixed count

    def over(self, n_iterations: int) -> "Phase":
        """The same phase, known to have passed over its rows this many times."""
        return self._replace(
            name=f"{self.name} x {n_iterations}",
            n_rows=self.n_rows * n_iterations,
            flops=self.flops and self.flops * n_iterations,
        )


class Outcome(NamedTuple):
    phases: list[Phase]
    answer: float  # shows whether the libraries computed the same thing


def _phase(
    name: str, call: Callable[[], Any], n_rows: int, flops_per_row: int | None = None
) -> tuple[Phase, Any]:
    _, seconds, compile_seconds = time_best(call)
    result, n_bytes = peak_bytes(call)  # a call of its own, since tracing slows it down
    flops = flops_per_row and flops_per_row * n_rows
    return Phase(name, seconds, compile_seconds, n_bytes, n_rows, flops), result


def _mixture(library: Library, X: Array, options: Namespace) -> Outcome:
    (n_rows, n_features), count = X.shape, options.components
    kind = covariance_type(options.covariance_type)
    make = functools.partial(library.mixture, count, covariance_type=kind.name, random_state=0)
    start, _ = _phase("start", lambda: make(max_iter=0).fit(X), n_rows)
    # Plain EM from a given start, so that both libraries take the very same steps.
    model = make(
        tol=0,
        max_iter=options.iterations,
        reg_covar=1e-6,
        init_params="random_from_data",
        weights_init=np.full(count, 1 / count),
        means_init=np.array(X[:count]),
        precisions_init=kind.identity(count, n_features).astype(X.dtype),
    )
    # Densities take a multiply-add for each parameter, and moments as many again.
    flops = 2 * (kind.n_parameters(count, n_features) + count * n_features)
    em, _ = _phase("EM", lambda: model.fit(X), n_rows, 2 * flops)
    predict = _phase("predict", lambda: model.predict(X), n_rows, flops)[0]
    score, answer = _phase("score", lambda: model.score(X), n_rows, flops)
    return Outcome([start, em.over(model.n_iter_), predict, score], float(answer))


def _kmeans(library: Library, X: Array, options: Namespace) -> Outcome:
    n_rows, count = len(X), options.components
    seeding, _ = _phase(
        "k-means++", lambda: library.kmeans_plusplus(X, count, random_state=0), n_rows
    )
    model = library.kmeans(count, init=np.array(X[:count]), tol=0, max_iter=options.iterations)
    flops = 2 * count * X.shape[1]
    lloyd, _ = _phase("Lloyd", lambda: model.fit(X), n_rows, flops)
    predict, _ = _phase("predict", lambda: model.predict(X), n_rows, flops)
    return Outcome([seeding, lloyd.over(model.n_iter_), predict], model.inertia_ / n_rows)


def _knn(library: Library, X: Array, options: Namespace) -> Outcome:
    points, queries = X[: options.rows], X[options.rows :]
    build, model = _phase(
        "build", lambda: library.neighbors(n_neighbors=options.neighbors).fit(points), len(points)
    )
    query, (distances, _) = _phase(
        "query", lambda: model.kneighbors(queries), len(queries), 2 * points.size
    )
    return Outcome([build, query], float(distances.mean(dtype=np.float64)))


def _distances(library: Library, X: Array, options: Namespace) -> Outcome:
    points, queries = X[: options.rows], X[options.rows :]
    phase, distances = _phase(
        "distances", lambda: library.distances(points, queries), len(points), 2 * queries.size
    )
    return Outcome([phase], float(distances.mean(dtype=np.float64)))


class Workload(NamedTuple):
    description: str
    run: Callable[[Library, Array, Namespace], Outcome]
    answer: str
    defaults: dict[str, Any]  # its options, beyond those that all workloads have
    # Roughly the most that a run holds beyond the data, given the options and the size of a number.
    n_bytes: Callable[[Namespace, int], int]


def _mixture_bytes(options: Namespace, itemsize: int) -> int:
    cells = options.compare * (4 * options.components + 2 * options.features)
    return options.rows * (8 + cells * itemsize)


def _kmeans_bytes(options: Namespace, itemsize: int) -> int:
    packed = 0 if options.path else 4 * options.features
    return options.rows * (20 + max(packed, options.compare * 2 * options.features * itemsize))


def _knn_bytes(options: Namespace, itemsize: int) -> int:
    index = options.rows * (16 + options.features * itemsize)
    return index + 16 * options.queries * options.neighbors


def _distances_bytes(options: Namespace, itemsize: int) -> int:
    return options.rows * options.queries * itemsize * (1 + options.compare)


WORKLOADS = {
    "mixture": Workload(
        "GaussianMixture: its default start, plain EM from a fixed one, predict and score.",
        _mixture,
        "log-likelihood per row",
        {"rows": 200_000, "components": 16, "covariance_type": "full", "iterations": 10},
        _mixture_bytes,
    ),
    "kmeans": Workload(
        "KMeans: k-means++, Lloyd's algorithm from a fixed start, and predict.",
        _kmeans,
        "inertia per row",
        {"rows": 500_000, "components": 32, "iterations": 20},
        _kmeans_bytes,
    ),
    "knn": Workload(
        "NearestNeighbors: building the index, and querying it.",
        _knn,
        "mean neighbour distance",
        {"rows": 100_000, "components": 16, "queries": 5000, "neighbors": 10},
        _knn_bytes,
    ),
    "distances": Workload(
        "The Euclidean distance from each row to each query.",
        _distances,
        "mean distance",
        {"rows": 20_000, "components": 16, "queries": 1000},
        _distances_bytes,
    ),
}
