"""k-means on dense and sparse rows: Lloyd iterations, a default fit, and prediction."""

from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks import data, sparse_data
from benchmarks.checks import assert_close, spot_rows
from benchmarks.libraries import SKLEARNEX, estimators
from benchmarks.naive import kmeans as naive
from benchmarks.table import (
    FASTEST_PEER,
    FASTMIX,
    SKLEARN,
    Case,
    Contender,
    Notes,
    Run,
    Target,
    Task,
    float32_only,
    small_only,
)

N_ITER = 20
KMEANS = "cluster.KMeans"
SPARSE = [
    Case(50_000, 20_000, 20, "TF-IDF", targets=(Target(SKLEARN, 1),)),
    Case(200_000, 1_000, 16, "one-hot", targets=(Target(SKLEARN, 1),)),
]


class Fit(NamedTuple):
    centers: np.ndarray
    labels: np.ndarray
    n_iter: int


def large(target: Target) -> list[Case]:
    sizes = [(1_000_000, 3, 16), (200_000, 32, 64), (100_000, 128, 256)]
    return [Case(*size, targets=(target,)) for size in sizes]


def rows(case: Case) -> Any:
    return sparse_data.rows(case) if case.kind else data.blobs(case)


def start(case: Case) -> np.ndarray:
    """Random rows, which leave more than `N_ITER` iterations of work on the large cases."""
    return sparse_data.start(case) if case.kind else data.blobs(case)[: case.k].copy()


def fitted_centers(case: Case) -> np.ndarray:
    return start(case) if case.kind else data.blob_centers(case)


def fitting(model: Any, case: Case) -> Run:
    X = rows(case)
    return lambda: Fit(model.fit(X).cluster_centers_, model.labels_, model.n_iter_)


def lloyd(estimator: type, case: Case) -> Run:
    return fitting(estimator(case.k, init=start(case), n_init=1, max_iter=N_ITER, tol=0), case)


def lloyd_faiss(case: Case) -> Run:
    import faiss

    X, centers = data.blobs(case), start(case)

    def run() -> Fit:
        model = faiss.Kmeans(case.d, case.k, niter=N_ITER, max_points_per_centroid=case.n)
        model.train(X, init_centroids=centers)
        return Fit(model.centroids, model.assign(X)[1], len(model.obj))  # labels, like the others

    return run


def lloyd_naive(case: Case) -> Run:
    X, centers = data.blobs(case), start(case)
    return lambda: Fit(*naive.lloyd(X, centers, N_ITER)[:2], N_ITER)


def default_fit(estimator: type, case: Case) -> Run:
    return fitting(estimator(case.k, random_state=0), case)


def predict(estimator: type, case: Case) -> Run:
    centers = fitted_centers(case)  # fitted to copies of themselves, they stay where they are
    model = estimator(case.k, init=centers, n_init=1, max_iter=1).fit(centers.repeat(2, axis=0))
    return partial(model.predict, rows(case))


def squared_distances(X: Any, centers: np.ndarray) -> np.ndarray:
    X, centers = X.astype(float), centers.astype(float)
    return (X * X).sum(axis=1)[:, None] - 2 * (X @ centers.T) + (centers**2).sum(axis=1)


def check_nearest(case: Case, centers: np.ndarray, labels: np.ndarray) -> None:
    some = spot_rows(case.n)
    squared = squared_distances(rows(case)[some], centers)
    assert_close(case, squared[np.arange(len(some)), labels[some]], squared.min(axis=1))


def mean_inertia(case: Case, fit: Fit) -> float:
    check_nearest(case, fit.centers, fit.labels)
    cells = (
        squared_distances(rows(case)[fit.labels == j], c[None]) for j, c in enumerate(fit.centers)
    )
    return float(sum(cell.sum() for cell in cells) / case.n)


def check_predict(case: Case, labels: np.ndarray) -> None:
    check_nearest(case, fitted_centers(case), labels)


@cache
def reference_inertia(case: Case) -> float:
    from sklearn.cluster import KMeans

    return mean_inertia(case, lloyd(KMeans, case)())


def check_lloyd(case: Case, fit: Fit) -> Notes:
    # Inertia, not centres: in float32 one row rounded across a boundary moves later centres.
    assert_close(case, mean_inertia(case, fit), reference_inertia(replace(case, dtype="float64")))
    return {"iterations": int(fit.n_iter)}


def check_default(case: Case, fit: Fit) -> Notes:
    # Seeds differ between libraries, so ask for most of the gain that the true centres give.
    inertia, total = mean_inertia(case, fit), data.blobs(case).var(axis=0, dtype=float).sum()
    assert total - inertia > 0.5 * (total - case.d)
    return {"iterations": int(fit.n_iter), "inertia per row": inertia}


TASKS = [
    Task(
        "lloyd",
        f"k-means, {N_ITER} iterations from a given start",
        [
            *large(Target(FASTEST_PEER, (4, 3))),
            Case(2_000, 3, 16, targets=(Target(FASTEST_PEER), Target("naive"))),
        ],
        [
            *estimators(KMEANS, lloyd, (FASTMIX, SKLEARN, SKLEARNEX)),
            Contender("faiss", lloyd_faiss, [float32_only], optional="faiss"),
            Contender("naive", lloyd_naive, [small_only], "baseline"),
        ],
        check_lloyd,
        charted=True,
    ),
    Task(
        "kmeans_default",
        "k-means, a default fit with seeding",
        large(Target(SKLEARN, 5)),
        estimators(KMEANS, default_fit),
        check_default,
    ),
    Task(
        "kmeans_predict",
        "`KMeans.predict`",
        [*large(Target(SKLEARN, 3)), Case(1, 32, 64, targets=(Target(SKLEARN, 3),))],
        estimators(KMEANS, predict, (FASTMIX, SKLEARN, SKLEARNEX)),
        check_predict,
    ),
    Task(
        "sparse_lloyd",
        f"k-means on CSR rows, up to {N_ITER} iterations from a given start",
        SPARSE,
        estimators(KMEANS, lloyd),
        check_lloyd,
    ),
    Task(
        "sparse_predict",
        "`KMeans.predict` on CSR rows",
        SPARSE,
        estimators(KMEANS, predict),
        check_predict,
    ),
]
