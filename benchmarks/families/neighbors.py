"""Exact neighbour search: building plus querying, single queries, radii and classification."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite.binding import get_host_cpu_features
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from benchmarks.checks import TOLERANCE, assert_close, spot_rows
from benchmarks.data import queries_and_points
from benchmarks.libraries import SKLEARNEX, estimators
from benchmarks.naive import neighbors as naive
from benchmarks.table import (
    FASTEST_PEER,
    FASTMIX,
    SKLEARN,
    Case,
    Contender,
    Run,
    Target,
    Task,
    float32_only,
    small_only,
)

Search = Callable[[np.ndarray], Any]  # queries to distances and indices
Build = Callable[[Case, np.ndarray], Search]  # indexes the points

INTEGER_DOT = any(map(get_host_cpu_features().get, ("avx512vnni", "avxvnni", "dotprod")))
WITHOUT_INTEGER_DOT = (2.5, 1.5)
NEAREST = "neighbors.NearestNeighbors"


def headline(n: int, d: int, queries: int, ratio: tuple[float, float]) -> Case:
    ratio = ratio if INTEGER_DOT or d < 32 else WITHOUT_INTEGER_DOT
    return Case(n, d, 10, queries=queries, targets=(Target(FASTEST_PEER, ratio),))


def on_trees_and_brute_force(k: int, kind: str, ratio: float) -> list[Case]:
    """A narrow case and a wide one, since libraries change engine between them."""
    sizes = [(100_000, 3, 10_000), (50_000, 32, 2_000)]
    return [Case(n, d, k, kind, queries, (Target(SKLEARN, ratio),)) for n, d, queries in sizes]


def workers(case: Case) -> int:
    # Starting threads for one query costs SciPy and scikit-learn's trees more than the search.
    return 1 if case.queries == 1 else -1


def configured(estimator: type, case: Case, **parameters: Any) -> Any:
    if not estimator.__module__.startswith(FASTMIX):  # which uses all cores unless told otherwise
        parameters["n_jobs"] = workers(case)
    return estimator(**parameters)


def build_estimator(estimator: type, case: Case, points: np.ndarray) -> Search:
    return configured(estimator, case, n_neighbors=case.k).fit(points).kneighbors


def build_faiss(case: Case, points: np.ndarray) -> Search:
    import faiss

    def search(queries: np.ndarray) -> Any:
        squared, indices = faiss.knn(queries, points, case.k)  # the flat index, without its copy
        return np.sqrt(squared), indices

    return search


def build_scipy(case: Case, points: np.ndarray) -> Search:
    tree = KDTree(points, leafsize=16, balanced_tree=False, compact_nodes=False)  # quicker overall
    return partial(tree.query, k=case.k, workers=workers(case))


def build_pykdtree(case: Case, points: np.ndarray) -> Search:
    from pykdtree.kdtree import KDTree

    return partial(KDTree(points).query, k=case.k)


def build_naive(case: Case, points: np.ndarray) -> Search:
    return partial(naive.nearest_neighbors, points=points, k=case.k)


def build_and_search(build: Build, case: Case) -> Run:
    queries, points = queries_and_points(case)
    return lambda: build(case, points)(queries)


def search_only(build: Build, case: Case) -> Run:
    queries, points = queries_and_points(case)
    return partial(build(case, points), queries)


def few_features(case: Case) -> str | None:
    return None if case.d <= 16 else "a KD-tree visits nearly every point above 16 features"


def few_pairs(case: Case) -> str | None:
    hopeless = case.n * case.queries > 1e10
    return "brute force over more than 1e10 pairs is far behind the trees" if hopeless else None


def searchers(timed: Callable[[Build, Case], Run]) -> list[Contender]:
    def adapter(estimator: type, case: Case) -> Run:
        return timed(partial(build_estimator, estimator), case)

    return [
        *estimators(NEAREST, adapter, (FASTMIX, SKLEARN, SKLEARNEX)),
        Contender(
            "faiss", partial(timed, build_faiss), [float32_only, few_pairs], optional="faiss"
        ),
        Contender("scipy", partial(timed, build_scipy), [few_features]),
        Contender("pykdtree", partial(timed, build_pykdtree), [few_features], optional="pykdtree"),
        Contender("naive", partial(timed, build_naive), [small_only], "baseline"),
    ]


def spot_distances(case: Case) -> tuple[np.ndarray, np.ndarray]:
    """A few query numbers, and their distances to every point from float64 differences."""
    (queries, points), rows = queries_and_points(case), spot_rows(case.queries, 8)
    return rows, cdist(queries[rows], points)


def check_nearest(case: Case, answer: Any) -> None:
    rows, exact = spot_distances(case)
    distances, indices = (part[rows].reshape(len(rows), case.k) for part in answer)
    expected = np.sort(np.partition(exact, case.k, axis=1)[:, : case.k])
    assert_close(case, distances, expected)
    assert_close(case, np.take_along_axis(exact, indices.astype(int), axis=1), expected)


def radius(case: Case) -> float:
    """The radius within which a typical query has k points."""
    return float(np.median(np.partition(spot_distances(case)[1], case.k, axis=1)[:, case.k]))


def search_radius(estimator: type, case: Case) -> Run:
    queries, points = queries_and_points(case)
    model = configured(estimator, case, radius=radius(case))
    return lambda: model.fit(points).radius_neighbors(queries)


def check_radius(case: Case, answer: Any) -> None:
    (distances, indices), limit = answer, radius(case)
    for row, exact in zip(*spot_distances(case), strict=True):
        assert_close(case, distances[row], exact[indices[row]])
        disputed = np.setxor1d(indices[row], np.flatnonzero(exact <= limit))
        assert np.all(abs(exact[disputed] - limit) <= TOLERANCE[case.dtype] * limit)


def labelled(case: Case) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    queries, points = queries_and_points(case)
    return queries, points, points[:, :3].argmax(axis=1)


def classify(estimator: type, case: Case) -> Run:
    (queries, points, labels), model = (
        labelled(case),
        configured(estimator, case, n_neighbors=case.k),
    )
    return lambda: model.fit(points, labels).predict(queries)


def classify_naive(case: Case) -> Run:
    return partial(naive.classify, *labelled(case), case.k)


def check_labels(case: Case, answer: np.ndarray) -> None:
    (queries, points, labels), rows = labelled(case), spot_rows(case.queries)
    np.testing.assert_array_equal(
        answer[rows], naive.classify(queries[rows], points, labels, case.k)
    )


SMALL = Case(2_000, 16, 10, queries=200, targets=(Target(FASTEST_PEER), Target("naive")))
AWKWARD = ("uniform", "heavy tails", "one wide column", "sorted rows", "low intrinsic dimension")
TASKS = [
    Task(
        "kneighbors",
        "`fit` plus `kneighbors`",
        [
            headline(1_000_000, 3, 200_000, (3, 3)),
            headline(200_000, 8, 20_000, (3, 3)),
            headline(100_000, 32, 5_000, (6, 4)),
            headline(100_000, 128, 5_000, (6, 4)),
            headline(60_000, 768, 2_000, (5, 4)),
            SMALL,
        ],
        searchers(build_and_search),
        check_nearest,
        charted=True,
    ),
    Task(
        "awkward",
        "`fit` plus `kneighbors`, other k and awkward data",
        [
            case
            for k, kind in [(1, ""), (100, ""), *((10, kind) for kind in AWKWARD)]
            for case in on_trees_and_brute_force(k, kind, ratio=1)
        ],
        [c for c in searchers(build_and_search) if c.name in (FASTMIX, SKLEARN)],
        check_nearest,
    ),
    Task(
        "one_query",
        "One query on a fitted model",
        [
            Case(100_000, 128, 10, queries=1, targets=(Target(FASTEST_PEER, 2),)),
            Case(150, 4, 10, "iris", queries=1, targets=(Target(SKLEARN, 3),)),
        ],
        searchers(search_only),
        check_nearest,
    ),
    Task(
        "radius",
        "`fit` plus `radius_neighbors`, with about k points in range",
        on_trees_and_brute_force(30, "", ratio=3),
        estimators(NEAREST, search_radius),
        check_radius,
    ),
    Task(
        "classify",
        "`KNeighborsClassifier`, `fit` plus `predict`",
        [SMALL],
        [
            *estimators("neighbors.KNeighborsClassifier", classify, (FASTMIX, SKLEARN, SKLEARNEX)),
            Contender("naive", classify_naive, [small_only], "baseline"),
        ],
        check_labels,
    ),
]
