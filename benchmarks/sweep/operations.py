"""What the sweep times. An adapter takes a library, and prepares the same call for either side."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from sklearn import cluster, metrics, mixture, neighbors

import fastmix
from benchmarks import vectorised
from benchmarks.bayesian import warm_start
from benchmarks.checks import spot_rows
from benchmarks.sweep import costs
from benchmarks.sweep.cases import Draw, Inputs
from benchmarks.table import SKLEARN, Run

EM_ITERATIONS, LLOYD_ITERATIONS = 5, 10
REG_COVAR = 1e-2  # many draws have fewer rows in a component than features
Adapter = Callable[[Any, Inputs], Run]


@dataclass(frozen=True)
class Family:
    name: str
    target: float  # for the geometric mean of the ratios
    kinds: Sequence[str] = ("",)
    has_k: bool = True
    has_queries: bool = False


MIXTURES = Family("mixtures", 20, ("full", "tied", "diag", "spherical"))
KMEANS = Family("k-means", 4)
NEIGHBOURS = Family("neighbours", 4, has_queries=True)
PAIRWISE = Family("pairwise", 2, ("euclidean", "sqeuclidean", "cosine"), False, True)


@dataclass(frozen=True)
class Operation:
    family: Family
    adapter: Adapter
    peers: Callable[[Draw], dict[str, Any]]  # libraries by name, of which the fastest counts
    cost: Callable[[Draw], float]
    # The part of an answer that ties and rounding leave alone, as a list of arrays.
    digest: Callable[[Inputs, Any], list[Any]] = lambda inputs, answer: [answer]
    tolerance: float | None = None  # in place of the dtype's
    ours: Any = fastmix


def only(library: Any, name: str = SKLEARN) -> Callable[[Draw], dict[str, Any]]:
    return lambda case: {name: library}


def table(library: Any, inputs: Inputs) -> Any:
    """For peers that take no DataFrame. Converting it is part of their timed call."""
    return inputs.X if library in (fastmix, fastmix.kernels) else np.asarray(inputs.X)


def fit_mixture(estimator: type, inputs: Inputs, start: dict[str, Any]) -> Run:
    case, plain = inputs.case, {"tol": 0, "reg_covar": REG_COVAR, "init_params": "kmeans"}
    model = estimator(
        n_components=case.k, covariance_type=case.kind, max_iter=EM_ITERATIONS, **plain
    )

    def run() -> list[Any]:
        vars(model).update(start)
        # scikit-learn's `fit` also labels the rows, so only `fit_predict` is equal work.
        return [model.fit_predict(inputs.X), model.n_iter_, model.lower_bound_, model.means_]

    return run


def em(library: Any, inputs: Inputs) -> Run:
    start = {"weights_init": inputs.mixture.weights, "precisions_init": inputs.precisions}
    return fit_mixture(library.GaussianMixture, inputs, start | {"means_init": inputs.start})


def bayesian(library: Any, inputs: Inputs) -> Run:
    gaussians = inputs.mixture._replace(means=inputs.start)
    start = warm_start(gaussians, inputs.precisions_cholesky, inputs.case.kind, inputs.case.n)
    return fit_mixture(library.BayesianGaussianMixture, inputs, start)


def mixture_method(method: str, library: Any, inputs: Inputs) -> Run:
    model = library.GaussianMixture(inputs.case.k, covariance_type=inputs.case.kind)
    model.weights_, model.means_, model.covariances_ = inputs.mixture
    model.precisions_cholesky_, model.n_features_in_ = inputs.precisions_cholesky, inputs.case.d
    if hasattr(inputs.X, "columns"):
        model.feature_names_in_ = inputs.X.columns.to_numpy(object)
    return partial(getattr(model, method), inputs.X)


def gaussian_kernel(kernel: str, library: Any, inputs: Inputs) -> Run:
    rest: Sequence[Any] = inputs.mixture[1:] if kernel == "log_density" else inputs.mixture
    if kernel == "weighted_moments":
        resp = vectorised.responsibilities(inputs.rows, *rest, inputs.case.kind)[0]
        rest = [np.where(resp < 1e-30, 0, resp)]  # subnormal products would slow BLAS down
    return lambda: getattr(library, kernel)(table(library, inputs), *rest, inputs.case.kind)


def lloyd(library: Any, inputs: Inputs) -> Run:
    model = library.KMeans(inputs.case.k, init=inputs.start, max_iter=LLOYD_ITERATIONS, tol=0)
    return lambda: model.fit(inputs.X).inertia_


def seeds(library: Any, inputs: Inputs) -> Run:
    return lambda: library.kmeans_plusplus(table(library, inputs), inputs.case.k, random_state=0)[0]


def typical_distance(inputs: Inputs, centres: np.ndarray) -> list[Any]:
    return [cdist(inputs.rows[spot_rows(inputs.case.n, 256)], centres).min(axis=1).mean()]


def kmeans_method(method: str, library: Any, inputs: Inputs) -> Run:
    model = library.KMeans(inputs.case.k, init=inputs.start, max_iter=1)
    model.fit(inputs.X[: 2 * inputs.case.k]).cluster_centers_ = inputs.start
    return partial(getattr(model, method), inputs.X)


def searchers(case: Draw) -> dict[str, Any]:
    """scikit-learn's trees are threaded only on request, which small searches do not repay."""
    classes = {name: getattr(neighbors, name) for name in neighbors.__all__}
    threaded = SimpleNamespace(
        **{name: partial(c, n_jobs=-1) for name, c in classes.items() if callable(c)}
    )
    return {SKLEARN: neighbors} | (
        {f"{SKLEARN}, n_jobs=-1": threaded} if costs.uses_tree(case) else {}
    )


def search(estimator: str, method: str, library: Any, inputs: Inputs) -> Run:
    model = getattr(library, estimator)(n_neighbors=inputs.case.k)
    y = np.sin(inputs.rows[:, 0].astype(float))  # equal rows share a target, so ties are harmless
    y = np.digitize(y, [-0.5, 0, 0.5]) if "Classifier" in estimator else y
    return lambda: getattr(model.fit(inputs.X, y), method)(inputs.Q)


def search_kernel(library: Any, inputs: Inputs) -> Run:
    if library is fastmix:
        return partial(fastmix.kernels.nearest_neighbors, inputs.Q, inputs.X, inputs.case.k)
    return search("NearestNeighbors", "kneighbors", library, inputs)


def search_radius(library: Any, inputs: Inputs) -> Run:
    distances = cdist(inputs.query_rows[:16], inputs.rows)
    typical = np.quantile(distances, inputs.case.k / inputs.case.n)  # about k points in range
    model = library.NearestNeighbors(radius=1.0001 * typical + 1e-4)  # clear of tied distances
    return lambda: model.fit(inputs.X).radius_neighbors(inputs.Q)


def pairwise(function: Any, inputs: Inputs) -> Run:
    return partial(function, inputs.Q, inputs.X, inputs.case.kind)


def sklearn_distances(X: Any, Y: Any, metric: str) -> np.ndarray:
    if metric == "cosine":
        return metrics.pairwise.cosine_distances(X, Y)
    return metrics.euclidean_distances(X, Y, squared=metric == "sqeuclidean")


def distance_functions(case: Draw) -> dict[str, Any]:
    loops_may_win = case.d <= 32 or case.n * case.queries * case.d < 1e7
    return {SKLEARN: sklearn_distances} | ({"scipy": cdist} if loops_may_win else {})


def times(count: float, cost: Callable[[Draw], float]) -> Callable[[Draw], float]:
    return lambda case: count * cost(case)


def parts(chosen: slice) -> Callable[[Inputs, Any], list[Any]]:
    return lambda inputs, answer: list(answer)[chosen]


mixture_fit = partial(
    Operation,
    MIXTURES,
    peers=only(mixture),
    cost=times(1.7 * EM_ITERATIONS + 1, costs.factorised_pass),
    digest=parts(slice(None)),
)
kernel = partial(
    Operation,
    MIXTURES,
    peers=only(vectorised, "numpy"),
    cost=costs.factorised_pass,
    ours=fastmix.kernels,
)
kmeans = partial(Operation, KMEANS, peers=only(cluster), cost=costs.assignment)
neighbours = partial(Operation, NEIGHBOURS, peers=searchers, cost=costs.search)

OPERATIONS: dict[str, Operation] = {
    "mixture.fit": mixture_fit(em),
    "bayesian.fit": mixture_fit(bayesian),
    **{
        f"mixture.{name}": Operation(
            MIXTURES, partial(mixture_method, name), only(mixture), costs.gaussian_pass
        )
        for name in ("predict", "predict_proba", "score_samples", "score")
    },
    "log_density": kernel(partial(gaussian_kernel, "log_density")),
    **{
        name: kernel(partial(gaussian_kernel, name), digest=parts(slice(3)))
        for name in ("responsibilities", "weighted_moments")
    },
    # One row rounded across a boundary changes every later centre or seed.
    "kmeans.fit": kmeans(lloyd, cost=times(LLOYD_ITERATIONS + 5, costs.assignment), tolerance=1e-2),
    "kmeans_plusplus": kmeans(seeds, cost=costs.seeding, digest=typical_distance, tolerance=0.2),
    "kmeans.predict": kmeans(partial(kmeans_method, "predict")),
    "kmeans.transform": kmeans(partial(kmeans_method, "transform"), cost=costs.transform),
    "kmeans.score": kmeans(partial(kmeans_method, "score")),
    "nearest_neighbors": neighbours(search_kernel, digest=parts(slice(1))),
    "kneighbors": neighbours(
        partial(search, "NearestNeighbors", "kneighbors"), digest=parts(slice(1))
    ),
    "radius_neighbors": neighbours(
        search_radius,
        cost=times(2, costs.search),
        digest=lambda inputs, answer: [[len(found) for found in answer[1]]],
    ),
    "classifier.predict": neighbours(partial(search, "KNeighborsClassifier", "predict")),
    "regressor.predict": neighbours(partial(search, "KNeighborsRegressor", "predict")),
    "transformer.transform": neighbours(
        partial(search, "KNeighborsTransformer", "transform"),
        digest=lambda inputs, graph: [graph.data],
    ),
    "pairwise_distances": Operation(
        PAIRWISE,
        pairwise,
        distance_functions,
        costs.pairwise,
        ours=fastmix.kernels.pairwise_distances,
    ),
}
