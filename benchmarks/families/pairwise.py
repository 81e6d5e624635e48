"""The full matrix of Euclidean distances, beside the two costs that no method avoids."""

from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from benchmarks.checks import assert_close, spot_rows
from benchmarks.data import queries_and_points
from benchmarks.naive import neighbors as naive
from benchmarks.table import (
    FASTEST_PEER,
    FASTMIX,
    NEAR_LIMIT,
    SKLEARN,
    Case,
    Contender,
    Run,
    Target,
    Task,
    float32_only,
    small_only,
)


def calling(name: str, module: str, function: str, **options: Any) -> Contender:
    def prepare(case: Case) -> Run:
        return partial(getattr(import_module(module), function), *queries_and_points(case))

    return Contender(name, prepare, **options)


def with_faiss(case: Case) -> Run:
    import faiss

    X, Y = queries_and_points(case)

    def run() -> np.ndarray:
        squared = faiss.pairwise_distances(X, Y)
        return np.sqrt(np.abs(squared, out=squared), out=squared)  # rounding can go below zero

    return run


def fill_output(case: Case) -> Run:
    return partial(np.ones, (case.queries, case.n), case.dtype)


def bare_product(case: Case) -> Run:
    X, Y = queries_and_points(case)
    return lambda: X @ Y.T


def check(case: Case, answer: np.ndarray) -> None:
    (X, Y), rows = queries_and_points(case), spot_rows(case.queries)
    # Squared, because the root magnifies the peers' rounding errors on close pairs.
    assert_close(case, answer[rows] ** 2, cdist(X[rows], Y, "sqeuclidean"))


LOOPS = {"role": "baseline", "rules": [small_only]}
TASKS = [
    Task(
        "pairwise",
        "Pairwise distances",
        [
            *(
                Case(4_000, d, queries=4_000, targets=(Target(FASTEST_PEER, 2), NEAR_LIMIT))
                for d in (3, 32, 256)
            ),
            Case(300, 32, queries=300, targets=(Target(FASTEST_PEER), Target("naive"))),
        ],
        [
            calling(FASTMIX, "fastmix.kernels", "pairwise_distances", role="subject"),
            calling(SKLEARN, "sklearn.metrics", "euclidean_distances"),
            calling("scipy", "scipy.spatial.distance", "cdist"),
            Contender("faiss", with_faiss, [float32_only], optional="faiss"),
            calling("naive", naive.__name__, "distances_two_loops", **LOOPS),
            calling("one-loop", naive.__name__, "distances_one_loop", **LOOPS),
            calling("no-loop", naive.__name__, "distances_no_loop", role="baseline"),
            Contender("fill-output", fill_output, role="limit"),
            Contender("bare-product", bare_product, role="limit"),
        ],
        check,
        charted=True,
    )
]
