"""Peak memory, refusals, scratch, and the integers that reach kernels."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from fastmix import KNeighborsClassifier, NearestNeighbors, kernels
from fastmix._engine.memory import reused
from tests.neighbors.reference import assert_nearest, distances, hard_rows, traced

MIB = 1 << 20
# Each finds about 1.5 million neighbours among 10,000 uniform rows.
LARGE_QUERIES = {
    "radius": lambda model, X: model.radius_neighbors(X, 0.07),
    "radius indices": lambda model, X: model.radius_neighbors(X, 0.07, return_distance=False),
    "radius graph": lambda model, X: model.radius_neighbors_graph(X, 0.07, "distance"),
    "nearest": lambda model, X: model.kneighbors(X, 150),
    "nearest indices": lambda model, X: model.kneighbors(X, 150, return_distance=False),
    "nearest graph": lambda model, X: model.kneighbors_graph(X, 150),
}


@pytest.fixture
def container(monkeypatch):
    """Set the memory limit that the process appears to have."""
    return lambda limit: monkeypatch.setattr(
        "proclimits.get_memory_budget", lambda: SimpleNamespace(limit=limit)
    )


@pytest.mark.parametrize("kind", ["distinct", "repeated", "scikit-learn's"])
@pytest.mark.parametrize("name", LARGE_QUERIES)
def test_the_peak_is_near_the_result_and_a_refusal_counts_it(
    name, kind, container, monkeypatch, rng
):
    # Blocks are as much smaller than usual as the result is smaller than a machine's memory.
    for module in ("_distance.index", "_distance.results", "neighbors._adapter"):
        monkeypatch.setattr(f"fastmix.{module}.BLOCK_CELLS", 1 << 17)
    for module in ("_distance.index", "neighbors._adapter"):
        monkeypatch.setattr(f"fastmix.{module}.RUN_NEIGHBOURS", 1 << 14)
    monkeypatch.setattr("fastmix._data.checks._SURELY_FITS", 0)
    X = rng.random((10_000, 2))
    X[:5000] = X[5000:] if kind == "repeated" else X[:5000]
    metric = "chebyshev" if kind == "scikit-learn's" else "euclidean"
    model, query = NearestNeighbors(metric=metric, n_jobs=1).fit(X), LARGE_QUERIES[name]
    query(model, X[:500])
    _, held, peak = traced(lambda: query(model, None))
    assert held > 10 * MIB
    assert peak < held + 5 * MIB
    container(peak - 1)
    with pytest.raises(MemoryError, match="this process may use"):
        query(model, None)
    container(2 * peak)
    query(model, None)


@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
def test_a_large_k_takes_scratch_in_proportion_and_frees_it(algorithm, container, monkeypatch, rng):
    X, k = rng.normal(size=(250_000, 2)), 200_000
    model = NearestNeighbors(algorithm=algorithm).fit(X)
    model.kneighbors(X[:1])
    found, held, peak = traced(lambda: model.kneighbors(X[:1], k))
    assert_nearest(found, distances(X[:1], X), k)
    assert held < 17 * k
    assert peak < 150 * k
    monkeypatch.setattr("fastmix._data.checks._SURELY_FITS", 0)
    container(peak - 1)
    with pytest.raises(MemoryError, match="200,000 neighbours"):
        model.kneighbors(X[:1], k)


def test_a_small_share_of_crowded_queries_is_refused_before_the_search(container, rng):
    X = rng.normal(size=(200_000, 2))
    X[rng.random(len(X)) < 0.05] = 0
    model = NearestNeighbors(radius=0).fit(X)
    container(800 * MIB)

    def refused():
        with pytest.raises(MemoryError):
            model.radius_neighbors()

    assert traced(refused)[2] < 100 * MIB


def test_a_containers_limit_applies_to_a_matrix(container):
    container(100 * MIB)
    with pytest.raises(MemoryError, match=r"take 0.7 GiB, but this process may use 0.1 GiB"):
        kernels.pairwise_distances(np.zeros((10_000, 1)))


def test_only_small_scratch_is_kept():
    scratch = reused(lambda size: (3, (np.empty(size, np.uint8),)))
    small = scratch(10)
    assert scratch(100 * MIB) is not scratch(100 * MIB)
    assert scratch(10) is small
    assert traced(lambda: [len(scratch(size * MIB)) for size in (9, 10, 11)])[1] < 16 * MIB


class NumPyWithoutDefaultIntegers:
    """On Windows, NumPy 1 makes 32-bit integers unless it is told otherwise."""

    def __getattr__(self, name):
        function = getattr(np, name)
        if name not in ("arange", "array", "cumsum", "full"):
            return function

        def checked(*arguments, **options):
            result = function(*arguments, **options)
            given = (*arguments, *options.values())
            assert result.dtype.kind != "i" or any(value is np.int64 for value in given), name
            return result

        return checked


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize(("shape", "n_features"), [("normal", 16), ("lattice", 3)])
def test_no_integer_array_has_the_platforms_default_dtype(shape, n_features, metric, monkeypatch):
    for name, module in list(sys.modules.items()):
        if name.startswith(("fastmix._distance.", "fastmix.neighbors.")) and hasattr(module, "np"):
            monkeypatch.setattr(module, "np", NumPyWithoutDefaultIntegers())
    queries, X = hard_rows(shape, 100, 9000, n_features)
    queries[0] = 0
    model = NearestNeighbors(metric=metric).fit(X[:2100])
    for rows in (queries, None):
        model.kneighbors_graph(rows)
        model.radius_neighbors_graph(rows, 0.01)
    KNeighborsClassifier(metric=metric).fit(X, [0, 1] * 4500).predict(queries)
