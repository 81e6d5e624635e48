"""Seeded inputs, the same for every contender. The latest are cached, so do not write to them."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from benchmarks.naive.gaussian import Mixture
from benchmarks.table import Case
from fastmix.datasets import make_mixture


def _centers(d: int, k: int) -> np.ndarray:
    return np.random.default_rng(0).normal(size=(k, d)) * 3 / np.sqrt(d)


@lru_cache(1)
def _blobs(n: int, d: int, k: int) -> np.ndarray:
    return make_mixture(
        n,
        d,
        k,
        covariance_type="spherical",
        means=_centers(d, k),
        covariances=np.ones(k),
        random_state=0,
    ).X


def blobs(case: Case) -> np.ndarray:
    """Unit Gaussians that overlap at any width, so that few responsibilities are negligible."""
    return _blobs(case.n, case.d, case.k).astype(case.dtype, copy=False)


def blob_centers(case: Case) -> np.ndarray:
    return _centers(case.d, case.k).astype(case.dtype)


def mixture_start(case: Case) -> Mixture:
    """Equal weights, unit covariances, and means far enough out for one EM step to show."""
    k, d = case.k, case.d
    unit = {
        "full": np.tile(np.eye(d), (k, 1, 1)),
        "tied": np.eye(d),
        "diag": np.ones((k, d)),
        "spherical": np.ones(k),
    }
    parts = np.full(k, 1 / k), 0.9 * blob_centers(case), unit[case.kind]
    return Mixture(*(part.astype(case.dtype) for part in parts))


def _iris(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    from sklearn.datasets import load_iris

    return np.resize(load_iris().data, (n, d))  # the queries repeat the first flowers


def _flat(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    return rng.normal(size=(n, 2)) @ rng.normal(size=(2, d)) + 0.01 * rng.normal(size=(n, d))


POINT_KINDS: dict[str, Callable[[np.random.Generator, int, int], np.ndarray]] = {
    "": lambda rng, n, d: rng.normal(size=(n, d)),
    "sorted rows": lambda rng, n, d: rng.normal(size=(n, d)),
    "uniform": lambda rng, n, d: rng.random((n, d)),
    "heavy tails": lambda rng, n, d: rng.standard_t(2, size=(n, d)),
    "one wide column": lambda rng, n, d: rng.normal(size=(n, d)) * np.r_[1e3, np.ones(d - 1)],
    "low intrinsic dimension": _flat,
    "iris": _iris,
}


@lru_cache(1)
def _cloud(n: int, d: int, kind: str) -> np.ndarray:
    return POINT_KINDS[kind](np.random.default_rng(0), n, d)


@lru_cache(1)
def queries_and_points(case: Case) -> tuple[np.ndarray, np.ndarray]:
    rows = _cloud(case.n + case.queries, case.d, case.kind).astype(case.dtype, copy=False)
    queries, points = rows[case.n :], rows[: case.n]
    return queries, points[points[:, 0].argsort()] if case.kind == "sorted rows" else points
