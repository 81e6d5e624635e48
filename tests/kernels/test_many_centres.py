"""Bounds for groups of centres, and screened seeding, against plain loops."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from benchmarks.naive import kmeans as naive
from fastmix import KMeans, kmeans_plusplus
from fastmix.cluster import _groups, _lloyd, _screened_trials, _seeding
from tests.helpers import assert_exact_clustering


def _far_groups(rng, shape):
    return rng.normal(size=shape) + 1e5 * rng.integers(2, size=(shape[0], 1))


def _with_outliers(rng, shape):
    return rng.normal(size=shape) * np.where(np.arange(shape[0]) % 500 == 7, 1e17, 1)[:, None]


TABLES = {
    "noise": lambda rng, shape: rng.normal(size=shape),
    "heavy tails": lambda rng, shape: rng.standard_t(2, shape) * np.logspace(0, 1, shape[1]),
    "ties": lambda rng, shape: rng.integers(2, size=shape) + 0.0,
    "offset": lambda rng, shape: rng.normal(size=shape) + 1e4,
    "tiny": lambda rng, shape: 1e-30 * rng.normal(size=shape),
    "far groups": _far_groups,
    "outliers": _with_outliers,
}
on_each_table = pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)


@pytest.fixture
def grouped_passes(monkeypatch):
    """Makes every fit change to groups at once, and lists its passes with them."""
    calls, launch = [], _groups.reassign_by_groups
    monkeypatch.setattr(_groups, "reassign_by_groups", lambda *a: calls.append(launch(*a)))
    monkeypatch.setattr(_groups, "_FEWEST_PRODUCTS", 0)
    monkeypatch.setattr(_groups, "_FEWEST_CLUSTERS", 0)
    monkeypatch.setattr(_groups, "_MOST_COST", np.inf)
    monkeypatch.setattr(_lloyd, "_LAST_PASSES", 0)
    return calls


@pytest.fixture
def screened_seeds(monkeypatch):
    """Makes all seeding use the screen, in several blocks."""
    monkeypatch.setattr(_seeding, "suits_screened_trials", lambda *_: True)
    monkeypatch.setattr(_screened_trials, "rows_per_block", lambda *_: 700)


@on_each_table
@pytest.mark.parametrize("shape", [(1501, 13, 65), (2000, 12, 300)], ids=str)
def test_groups_give_the_exact_labels(grouped_passes, rng, dtype, table, shape):
    X, weights = table(rng, shape[:2]).astype(dtype), rng.random(shape[0])
    model = KMeans(shape[2], max_iter=9, tol=0, random_state=0).fit(X, sample_weight=weights)
    assert grouped_passes
    assert_exact_clustering(model, X, weights)


@pytest.mark.parametrize("count", [64, 1024])
def test_groups_take_the_steps_of_plain_lloyd(grouped_passes, rng, count):
    X = rng.normal(size=(4000, 33))
    model = KMeans(count, init=X[:count], max_iter=6, tol=0).fit(X)
    right = naive.lloyd(X, X[:count], 6)
    assert len(grouped_passes) >= 3
    assert_equal(model.labels_, right.labels)
    assert_allclose(model.cluster_centers_, right.centers, atol=1e-12)


@on_each_table
def test_screened_seeds_are_the_greedy_ones(screened_seeds, rng, dtype, table):
    X, weights = table(rng, (2001, 19)).astype(dtype), rng.random(2001)
    found = kmeans_plusplus(X, 50, sample_weight=weights, random_state=0, n_local_trials=5)[1]
    uniforms = np.random.RandomState(0).random_sample(1 + 49 * 5)[1:].reshape(49, 5)
    assert found.tolist() == naive.greedy_seeds(X, weights, found[0], uniforms)


def test_maps_and_threads_give_the_same_bits(
    grouped_passes, screened_seeds, small_blocks, rng, tmp_path
):
    np.save(tmp_path / "X.npy", X := rng.normal(size=(6000, 24)))
    tables = (X, 1), (X, 3), (np.load(tmp_path / "X.npy", mmap_mode="r"), 2)
    first, *others = (
        KMeans(70, random_state=0, n_jobs=n_jobs).fit(rows) for rows, n_jobs in tables
    )
    assert grouped_passes
    for other in others:
        assert_equal(other.cluster_centers_, first.cluster_centers_)
