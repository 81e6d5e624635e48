"""Small inputs on which other libraries have gone wrong."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastmix import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from fastmix.kernels import pairwise_distances
from tests.neighbors.reference import assert_nearest, distances, traced


def search(algorithm, points, queries, k):
    return NearestNeighbors(algorithm=algorithm).fit(points).kneighbors(queries, k)


def test_n1_timestamps(algorithm):
    X = 1.7e9 + np.array([[3], [2], [1], [0]])
    assert_array_equal(search(algorithm, X, X[-1:], 4), [[[0, 1, 2, 3]], [[3, 2, 1, 0]]])


@pytest.mark.parametrize("n_queries", [1, 19, 20, 1100])
def test_n2_float32_far_from_the_origin_at_any_batch_size(algorithm, n_queries):
    X = np.full((3, 128), 20_000, np.float32)
    X[:, 0] += [3, 1, 0]
    found = search(algorithm, X, X[[2] * n_queries], 3)
    assert_array_equal(found, [[[0, 1, 3]] * n_queries, [[2, 1, 0]] * n_queries])


def test_n3_self_distances_are_zero(algorithm, rng):
    X = rng.normal(size=(50, 20))
    assert_array_equal(search(algorithm, X, X.copy(), 1), [np.zeros((50, 1)), np.c_[:50]])


def test_n4_distance_weights_reproduce_the_targets(algorithm, rng):
    X, y = rng.normal(size=(50, 20)) + 1e4, rng.normal(size=50)
    model = KNeighborsRegressor(weights="distance", algorithm=algorithm).fit(X, y)
    assert_array_equal(model.predict(X.copy()), y)


def test_n5_ties_go_to_the_lower_index(algorithm):
    grid = np.indices((10, 10)).reshape(2, -1).T
    assert_array_equal(search(algorithm, grid, [[4.5, 4.5]], 2)[1], [[44, 45]])


def test_n6_self_is_left_out_by_index(algorithm):
    found = search(algorithm, np.c_[[0, 5, 5, 9, 20, 30]], None, 1)
    assert_array_equal(found, [np.c_[[5, 0, 0, 4, 10, 10]], np.c_[[1, 2, 1, 1, 5, 4]]])


def test_n7_two_values_are_searched_as_two_points(algorithm):
    X = np.repeat([[0.0], [1.0]], 150_000, axis=0)
    model = KNeighborsClassifier(3, algorithm=algorithm).fit(X, X[:, 0])
    assert model._index.n_groups == 2
    assert_array_equal(model.kneighbors(X)[1], 150_000 * X + [0, 1, 2])
    assert_array_equal(model.predict(None), X[:, 0])


def test_n8_bytes_do_not_wrap_around(algorithm, rng):
    queries, points = (rng.integers(256, size=(n, 64), dtype=np.uint8) for n in (20, 200))
    assert_nearest(search(algorithm, points, queries, 5), distances(queries, points), 5)


def test_n8_queries_are_converted_block_by_block(rng, monkeypatch):
    monkeypatch.setattr("fastmix._distance.index.BLOCK_CELLS", 1 << 15)
    queries = rng.integers(256, size=(10_000, 256), dtype=np.uint8)
    model = NearestNeighbors(n_neighbors=1).fit(queries[:50])
    model.kneighbors(queries[:1])
    assert traced(lambda: model.kneighbors(queries))[2] < queries.nbytes


@pytest.mark.parametrize("scale", [1e25, 1e-25])
def test_n9_squares_neither_overflow_nor_vanish(algorithm, scale, rng):
    X = (rng.normal(size=(100, 20)) * scale).astype(np.float32)
    assert_nearest(search(algorithm, X, X, 5), distances(X, X), 5)
    assert_allclose(pairwise_distances(X), distances(X, X), rtol=1e-5)


def test_n10_tied_rows_share_the_vote_in_any_order(algorithm, rng):
    labels = np.array(list("aaabbbbbbb"))
    for y in (labels, labels[::-1], rng.permutation(labels)):
        model = KNeighborsClassifier(3, algorithm=algorithm).fit(np.zeros((10, 1)), y)
        assert model.predict([[0]]) == ["b"]
        assert_allclose(model.predict_proba([[0]]), [[0.3, 0.7]], rtol=1e-15)
