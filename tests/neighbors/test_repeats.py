"""Repeated rows add no more than linear work."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastmix import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from fastmix._distance.groups import find_groups
from fastmix._distance.search import EuclideanSearch
from fastmix._engine.memory import read_only
from tests.neighbors.reference import cosine_distances, vote_weights, without_self


@pytest.fixture
def searched(monkeypatch):
    """A list of the queries that reach an engine, with the neighbours found, for each call."""
    calls, attempt = [], EuclideanSearch._attempt

    def counted(*arguments):
        counts = attempt(*arguments)
        calls.append((len(counts), counts.sum()))
        return counts

    monkeypatch.setattr(EuclideanSearch, "_attempt", counted)
    return calls


@pytest.mark.parametrize("n_features", [3, 20])
@pytest.mark.parametrize("n_copies", [65, 1200, 3000, 90_000])
def test_one_row_with_many_copies_is_always_grouped(n_copies, n_features, dtype, rng):
    X = rng.normal(size=(100_000, n_features)).astype(dtype)
    copies = np.sort(rng.choice(len(X), n_copies, replace=False))
    X[copies] = 0
    groups = find_groups(read_only(X), "X", None)
    assert len(groups.sizes) == len(X) - n_copies + 1
    assert_array_equal(np.flatnonzero(groups.of_row == groups.of_row[copies[0]]), copies)
    assert_array_equal(groups.members, np.argsort(groups.of_row, kind="stable"))


def test_rows_that_all_have_a_copy_are_grouped_over_several_launches(rng, monkeypatch):
    monkeypatch.setattr("fastmix._engine.threads.LAUNCH_CYCLES", 1e5)
    X = np.tile(rng.normal(size=(20_000, 2)), (2, 1))
    assert_array_equal(find_groups(read_only(X), "X", None).of_row, np.arange(40_000) % 20_000)


@pytest.mark.parametrize("shape", [(50_000,), (200, 200), (4,) * 8, (2,) * 16])
@pytest.mark.parametrize("shift", [0, -0.5, 1.7e9])
def test_distinct_rows_on_a_lattice_are_not_grouped(shape, shift):
    X = np.indices(shape).reshape(len(shape), -1).T + shift
    assert find_groups(read_only(X, np.float64), "X", None) is None


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("Voter", [KNeighborsClassifier, KNeighborsRegressor])
def test_the_copies_of_a_row_are_searched_once(Voter, metric, searched, rng):
    X = rng.normal(size=(20_000, 3))
    X[::80] = 0
    model = Voter(metric=metric).fit(X, np.arange(len(X)) % 3)
    for query in (model.predict, model.kneighbors):
        searched.clear()
        query(None)
        n_queries, n_neighbours = np.sum(searched, axis=0)
        assert n_queries <= len(X) - 249
        assert n_neighbours <= 7 * len(X)


def test_parallel_rows_are_one_point_under_cosine():
    X = np.c_[1:1001] * np.tile(np.eye(2), (500, 1))
    model = NearestNeighbors(n_neighbors=2, metric="cosine").fit(X)
    assert model._index.n_groups == 2
    assert_array_equal(model.kneighbors([[3, 0], [0, 3]]), [np.zeros((2, 2)), [[0, 2], [1, 3]]])


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("n_zeros", [1, 100, 200])
def test_under_cosine_all_other_rows_vote_on_a_row_of_zeros(n_zeros, weights, small_batches, rng):
    X, y = rng.normal(size=(200, 3)), rng.integers(3, size=200)
    X[rng.permutation(200) < n_zeros] = 0
    votes = vote_weights(without_self(cosine_distances(X, X)), 5, weights)
    options = {"metric": "cosine", "weights": weights}
    shares = KNeighborsClassifier(**options).fit(X, y).predict_proba(None)
    assert_allclose(shares, votes @ np.eye(3)[y], atol=1e-9)
    assert_allclose(KNeighborsRegressor(**options).fit(X, y).predict(None), votes @ y, atol=1e-9)
