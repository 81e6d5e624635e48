"""Classification and regression: shared ties, weights, labels and outputs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from sklearn import neighbors as peer
from sklearn.exceptions import DataConversionWarning

from benchmarks.naive import neighbors as naive
from fastmix import KNeighborsClassifier, KNeighborsRegressor
from tests.neighbors.reference import (
    cosine_distances,
    distances,
    traced,
    vote_weights,
    without_self,
)

WEIGHTS = ["uniform", "distance", pytest.param(lambda d: 1 / (1 + d), id="callable")]


def tied_problem(rng):
    """Points on a small lattice, some repeated often and some not at all."""
    X = np.round(rng.normal(size=(420, 2)) * 1.5)
    return X, rng.integers(3, size=420), rng.integers(-8, 9, (60, 2)) / 2


@pytest.mark.parametrize("k", [1, 2, 5, 40, 419])
@pytest.mark.parametrize("weights", WEIGHTS)
def test_ties_are_shared_in_any_row_order(weights, k, is_grouped, rng):
    X, y, queries = tied_problem(rng)
    targets = rng.normal(size=(420, 2))
    votes = vote_weights(distances(queries, X), k, weights)
    own_votes = vote_weights(without_self(distances(X, X)), k, weights)
    for algorithm, order in (("kd_tree", np.arange(420)), ("brute", rng.permutation(420))):
        options = {"weights": weights, "algorithm": algorithm}
        classifier = KNeighborsClassifier(k, **options).fit(X[order], y[order])
        regressor = KNeighborsRegressor(k, **options).fit(X[order], targets[order])
        assert (classifier._index.groups is not None) == is_grouped
        for rows, right in ((queries, votes), (None, own_votes[order])):
            shares = right @ np.eye(3)[y]
            assert_allclose(classifier.predict_proba(rows), shares, atol=1e-14)
            assert_array_equal(classifier.predict(rows), shares.round(11).argmax(axis=1))
            assert_allclose(regressor.predict(rows), right @ targets, atol=1e-14)


def test_small_batches_match_the_plain_loops(is_grouped, small_batches, rng):
    X, y, queries = tied_problem(rng)
    model = KNeighborsClassifier(4).fit(X, y)
    assert_allclose(model.predict_proba(queries), naive.vote_shares(queries, X, y, 4), atol=1e-15)
    assert_array_equal(model.predict(queries), naive.classify(queries, X, y, 4))
    votes = vote_weights(without_self(distances(X, X)), 4)
    assert_allclose(model.predict_proba(None), votes @ np.eye(3)[y], atol=1e-15)
    assert_allclose(KNeighborsRegressor(4).fit(X, y).predict(None), votes @ y, atol=1e-14)


def test_a_tied_vote_goes_to_the_first_class():
    for y in ("abba", "baab"):
        assert KNeighborsClassifier(3).fit(np.c_[[1, -1, 1, -1]], list(y)).predict([[0]]) == ["a"]


def test_cosine_ties_include_zero_rows_and_right_angles(is_grouped, rng):
    rows = rng.uniform(1, 2, (60, 30)) * (rng.permuted(np.tile(np.arange(30), (60, 1)), axis=1) < 3)
    rows[0] = 0
    chosen, targets = rng.integers(60, size=400), rng.normal(size=400)
    model = KNeighborsRegressor(200, metric="cosine").fit(rows[chosen], targets)
    votes = vote_weights(cosine_distances(rows, rows)[:, chosen], 200)
    assert_allclose(model.predict(rows), votes @ targets, atol=1e-14)


def test_cosine_distances_that_vanish_are_tied():
    X = [[1, 1e-200], [1, 2e-200], [1, 3e-200], [0, 1]]
    model = KNeighborsRegressor(1, metric="cosine").fit(X, [1, 2, 6, 100])
    assert_allclose(model.predict([[1, 0]]), [3])


def test_queries_tied_with_every_point_take_bounded_memory(rng, monkeypatch):
    monkeypatch.setattr("fastmix._distance.index.RUN_NEIGHBOURS", 10_000)
    X, y, queries = rng.normal(size=(2000, 3)), rng.normal(size=2000), np.full((400, 3), 1e37)
    model = KNeighborsRegressor().fit(X, y)
    model.predict(queries[:1])
    predictions, _, peak = traced(lambda: model.predict(queries))
    assert_allclose(predictions, y.mean())
    assert peak < 8 * len(X) * len(queries)


def test_a_huge_target_that_is_left_out_leaves_no_trace(is_grouped):
    y = np.ones(400)
    y[0] = 1e30
    assert KNeighborsRegressor().fit(np.c_[:400] % 4, y).predict(None)[0] == pytest.approx(1)


@pytest.mark.parametrize("scale", [1e-310, 1, 1e300])
def test_distance_weights_at_any_scale(scale):
    model = KNeighborsRegressor(2, weights="distance").fit(scale * np.c_[[1, -3, 9]], [0, 4, 99])
    assert_allclose(model.predict([[0]]), [1])


@np.errstate(divide="ignore")
def test_infinite_weights_outvote_the_rest(rng):
    X, y, queries = tied_problem(rng)
    model = KNeighborsClassifier(weights=lambda d: 1 / d).fit(X, y)
    right = vote_weights(distances(queries, X), 5, "distance") @ np.eye(3)[y]
    assert_allclose(model.predict_proba(queries), right, atol=1e-14)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (lambda d: d[:, 0], r"weights must return numbers of the shape \(1, 2\)"),
        (lambda d: d * np.nan, "no NaN"),
        (lambda d: None, "weights must return numbers"),
        (lambda d: d > 99, "zero weight"),
    ],
)
def test_bad_callable_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsClassifier(2, weights=weights).fit(np.eye(3), [0, 1, 1]).predict([[0, 0, 0]])


@pytest.mark.parametrize(
    "labels",
    [
        ["b", "a", "long"],
        [True, False, True],
        [3.0, -1.0, 7.0],
        [5, 5, 5],
        np.array([2**63 + 1, 2**63, 0], np.uint64),
        np.array(["b", "a", "c"], object),
        pd.Series(["b", "a", "c"], dtype="category"),
        pd.Series(["b", "a", "c"], dtype="string"),
    ],
)
def test_label_types(labels):
    X = np.eye(3)
    model, right = (
        KNeighborsClassifier(1).fit(X, labels),
        peer.KNeighborsClassifier(1).fit(X, labels),
    )
    assert model.predict(X).tolist() == list(labels)
    assert_array_equal(model.classes_, right.classes_, strict=True)


@pytest.mark.parametrize("weights", WEIGHTS)
def test_several_outputs_match_scikit_learn(weights, rng):
    X, queries = rng.normal(size=(2, 80, 3))
    y = rng.integers([2, 5, 3], size=(80, 3))
    for labels in (y, y.astype(str), y % 2):
        model = KNeighborsClassifier(weights=weights).fit(X, labels)
        right = peer.KNeighborsClassifier(weights=weights).fit(X, labels)
        assert model.outputs_2d_
        assert_array_equal(model.predict(queries), right.predict(queries), strict=True)
        for pair in zip(model.predict_proba(queries), right.predict_proba(queries), strict=True):
            assert_allclose(*pair)
    for targets in (y, y[:, :1], y[:, 0]):
        right = peer.KNeighborsRegressor(weights=weights).fit(X, targets).predict(queries)
        predictions = KNeighborsRegressor(weights=weights).fit(X, targets).predict(queries)
        assert predictions.shape == right.shape
        assert_allclose(predictions, right)


def test_a_column_of_labels_is_one_output():
    with pytest.warns(DataConversionWarning):
        model = KNeighborsClassifier(1).fit(np.eye(3), [[4], [5], [6]])
    assert model.predict(np.eye(3)).tolist() == [4, 5, 6]


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("name", ["iris", "digits", "wine"])
def test_predictions_equal_scikit_learns_where_no_tie_decides(name, weights):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    queries, X, y = X[::5], np.delete(X, np.s_[::5], axis=0), np.delete(y, np.s_[::5])
    ordered = np.sort(distances(queries, X))
    is_clear = ordered[:, 5] - ordered[:, 4] > 1e-9
    assert is_clear.mean() > 0.7
    queries = queries[is_clear]
    model = KNeighborsClassifier(weights=weights).fit(X, y)
    right = peer.KNeighborsClassifier(weights=weights).fit(X, y)
    assert_array_equal(model.predict(queries), right.predict(queries))
    assert_allclose(model.predict_proba(queries), right.predict_proba(queries), atol=1e-9)
    means = peer.KNeighborsRegressor(weights=weights).fit(X, y).predict(queries)
    assert_allclose(KNeighborsRegressor(weights=weights).fit(X, y).predict(queries), means, 1e-9)
