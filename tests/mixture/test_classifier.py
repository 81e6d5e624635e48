"""GaussianMixtureClassifier."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy.special import log_softmax
from scipy.stats import multivariate_normal
from sklearn.datasets import load_iris, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from benchmarks.naive import missing
from fastmix import GaussianMixtureClassifier
from tests.helpers import blobs, matrices_of, through_pickle, warnings_of, with_gaps

X, Y = load_iris(return_X_y=True)


def classifier(*arguments, **options):
    return GaussianMixtureClassifier(*arguments, random_state=0, **options)


@parametrize_with_checks(
    [GaussianMixtureClassifier(), GaussianMixtureClassifier(1, missing="error")]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("priors", [None, [0.7, 0.3, 0]])
def test_a_given_model_is_bayes_rule_on_each_class_s_own_fit(priors):
    weights = 1 + np.arange(len(X)) % 3 + Y
    model = classifier(1, covariance_type="full", priors=priors).fit(X, Y, weights)
    rows, labels = X.repeat(weights, axis=0), Y.repeat(weights)
    classes = [rows[labels == c] for c in range(3)]
    densities = [
        multivariate_normal(each.mean(0), np.cov(each.T, ddof=0)).logpdf(X) for each in classes
    ]
    with np.errstate(divide="ignore"):
        joint = np.transpose(densities) + np.log(priors or np.bincount(labels))
    assert_allclose(model.predict_log_proba(X), log_softmax(joint, axis=1), 1e-6, 1e-6)
    assert_allclose(model.predict_proba(X), np.exp(log_softmax(joint, axis=1)), atol=1e-6)
    assert_equal(model.predict(X), joint.argmax(axis=1))


def test_it_finds_several_clusters_in_a_class():
    rows, corners = blobs([[0, 0], [8, 8], [0, 8], [8, 0], [20, 20]], 100)
    model = classifier().fit(rows, corners // 2)
    assert [each["n_components"] for each in model.best_params_] == [2, 2, 1]
    assert model.score(rows, corners // 2) == 1


def test_on_few_rows_it_is_about_as_good_as_a_shared_covariance():
    rows, labels = load_wine(return_X_y=True)
    ours, theirs = (
        cross_val_score(each, rows, labels).mean()
        for each in (classifier(), LinearDiscriminantAnalysis())
    )
    assert ours > theirs - 0.015


def test_pooling_leaves_a_tight_class_tight(rng):
    rows, labels = (
        rng.normal(size=(400, 3)) * np.repeat([0.01, 100], 200)[:, None],
        np.arange(400) // 200,
    )
    tight = classifier().fit(rows, labels).mixtures_[0]
    assert_allclose(tight.covariances_[0].diagonal(), 1e-4, 0.2)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_tiny_class_borrows_its_covariance(size):
    rows, labels = blobs([[0, 0, 0], [8, 0, 0], [0, 8, 0]], [100, 100, size])
    units = [1e-3, 1, 1e4]
    assert not warnings_of(model := classifier(), rows * units, y=labels)
    assert model.score(blobs([[0, 8, 0]], 200, 1)[0] * units, [2] * 200) > 0.95


def test_a_column_that_is_constant_in_a_class_leaves_its_clusters_visible(rng):
    rows, corners = blobs([[0, 0], [8, 8], [0, 8], [8, 0]], 100)
    amounts = rng.lognormal(size=400) * (corners // 2)
    model = classifier().fit(np.column_stack([rows, amounts]), corners // 2)
    assert model.best_params_[0]["n_components"] == 2


def test_gaps_are_marginalised():
    rows = with_gaps(X, 0.2)
    rows[0] = np.nan
    model = through_pickle(classifier().fit(rows, Y))
    scores = [
        missing.expect(rows, each.weights_, each.means_, matrices_of(each), "full").log_likelihood
        for each in model.mixtures_
    ]
    assert_allclose(
        model.predict_log_proba(rows), log_softmax(np.transpose(scores), axis=1), atol=1e-9
    )
    assert model.score(rows, Y) > 0.9
    with pytest.raises(ValueError, match=r'row 0.*missing="marginalize"'):
        classifier(missing="error").fit(rows, Y)


def test_log_probabilities_stay_finite_far_away(dtype):
    found = classifier().fit(X, Y).predict_log_proba(np.full((1, 4), 1e4, dtype))
    assert np.isfinite(found).all() and found.min() < -1e4


def test_frames_names_and_classes_without_weight():
    frame, names = pd.DataFrame(X, columns=list("abcd")), np.array(["c", "a", "b"])[Y]
    model = classifier().fit(frame, pd.Series(names), sample_weight=Y < 2)
    assert list(model.classes_) == ["a", "c"]
    assert_equal(model.predict(frame[:100]), names[:100])
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame[list("dcba")])


def test_a_warning_names_the_class_and_the_caller_s_row():
    rows = X.copy()
    rows[120, 2] = -9999
    (message,) = warnings_of(classifier(1), rows, y=Y)
    assert "Class 2: Outliers in column 2: with row 120" in message


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("priors", value) for value in ([0.5, 0.5], [1, 1, 1], [2, -1, 0])],
        *[("n_components", value) for value in (0, "best", 51)],
        *[("covariance_type", "round"), ("missing", "drop"), ("reg_covar", -1), ("n_jobs", 0)],
    ],
)
def test_bad_parameters_are_named(name, value):
    model = GaussianMixtureClassifier(**{name: value})
    with pytest.raises(ValueError, match=name):
        model.fit(X, Y)
    assert not hasattr(model, "classes_")


@pytest.mark.parametrize("seed", range(3))
def test_many_gaps_in_many_columns(seed):
    rows, labels = load_wine(return_X_y=True)
    rows = with_gaps(rows, 0.35, seed)
    assert classifier().fit(rows[::2], labels[::2]).score(rows[1::2], labels[1::2]) > 0.85


@pytest.mark.parametrize(("size", "n_features"), [(5, 4), (25, 30)])
def test_small_classes_keep_the_correlations_that_they_share(size, n_features):
    def draw(size, seed):
        rows, labels = blobs(np.outer([0, 6, 12, 18], np.eye(n_features)[0]), size, seed)
        rows[:, :2] += 50 * np.random.default_rng(seed + 9).normal(size=(len(rows), 1))
        return rows, labels

    assert classifier().fit(*draw(size, 0)).score(*draw(200, 1)) > 0.85


@pytest.mark.parametrize("weight", [1e-3, 1000])
def test_the_scale_of_the_weights_does_not_matter(weight):
    weights = 1 + np.arange(150) % 3
    scaled, plain = (
        classifier().fit(X, Y, each).predict_proba(X) for each in (weight * weights, weights)
    )
    assert_allclose(scaled, plain, atol=1e-4)


def test_counts_of_coarse_rows_are_evidence():
    rows, labels = blobs([[0], [8], [4]], 1000)
    table, counts = np.unique(
        np.column_stack([rows.round(), labels // 2]), axis=0, return_counts=True
    )
    model = classifier().fit(table[:, :1], table[:, 1], counts)
    assert [each["n_components"] for each in model.best_params_] == [2, 1]


def test_labelled_priors_are_read_by_class():
    priors = pd.Series([0.5, 0.3, 0.2], [2, 0, 1])
    assert_equal(classifier(1, priors=priors).fit(X, Y).priors_, [0.3, 0.2, 0.5])
    with pytest.raises(ValueError, match="priors has no entry for the class 2"):
        classifier(1, priors={0: 0.5, 1: 0.5}).fit(X, Y)
