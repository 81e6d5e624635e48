"""Covariances on too few rows borrow from the pooled one. All others are at maximum likelihood."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.naive import gaussian as naive
from fastmix import GaussianMixture, GaussianMixtureSearch
from tests.helpers import assert_same_mixture, blobs, matrices_of, parameters_of, warnings_of


def separate_clusters(sizes, n_features, seed=0, deviations=1):
    centres = 1000 * np.eye(len(sizes), n_features)
    return (*blobs(centres, sizes, seed, deviations), centres)


def fitted(X, centres, kind="full", sample_weight=None, **options):
    model = GaussianMixture(len(centres), covariance_type=kind, means_init=centres, **options)
    warnings_of(model, X, sample_weight=sample_weight)
    return model


def sample_covariances(X, labels):
    return np.array([np.cov(X[labels == c].T, bias=True) for c in np.unique(labels)])


def test_the_formula():
    sizes, d = np.array([200, 18, 17, 7, 1]), 8
    X, labels, centres = separate_clusters(sizes, d)
    own = sample_covariances(X[labels < 4], labels[labels < 4])
    own = np.append(own, np.zeros((1, d, d)), axis=0)
    pooled = np.average(own, axis=0, weights=sizes)
    ratios = np.einsum("cii->ci", own) / pooled.diagonal()
    scales = (1 + (sizes - 1) * ratios.sum(axis=1)) / (1 + (sizes - 1) * d)
    shares = np.maximum(1 - sizes / (2 * d + 2), 0)[:, None, None] ** 2
    expected = (1 - shares) * own + shares * scales[:, None, None] * pooled
    start = {"weights_init": sizes / sizes.sum(), "precisions_init": [np.eye(d)] * len(sizes)}
    assert_allclose(fitted(X, centres, **start).covariances_, expected, atol=1e-5)


def test_well_filled_components_keep_their_sample_covariance(kind):
    X, labels, centres = separate_clusters([100, 18 if kind == "full" else 4], 8)
    expected = naive.weighted_moments(X, np.eye(2)[labels], kind)[2]
    assert_allclose(fitted(X, centres, kind).covariances_, expected, atol=1e-5)


@pytest.mark.parametrize("deviation", [1, 0.01])
def test_seven_rows_in_eight_features_generalise(deviation):
    for seed in range(10):
        X, labels, centres = separate_clusters([200, 7], 8, seed)
        X[labels == 1] = centres[1] + deviation * (X[labels == 1] - centres[1])
        new = centres[1] + deviation * np.random.default_rng(seed).normal(size=(200, 8))
        true_score = np.log(7 / 207) - 8 * np.log(deviation * np.sqrt(2 * np.pi * np.e))
        model = GaussianMixture(2, random_state=seed)
        assert "too few rows" in warnings_of(model, X)[0]
        assert model.score(new) > true_score - 20


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_more_features_than_rows_generalise(rng, kind):
    X, new = rng.normal(size=(2, 20, 200))
    model = fitted(X, np.zeros((1, 200)), kind)
    assert_allclose(matrices_of(model)[0].diagonal(), X.var(axis=0), rtol=1e-5)
    assert model.score(new) > -2 * 200


def test_an_exact_relation_of_the_table_survives():
    X, _, centres = separate_clusters([100, 4], 3)
    X, centres = (np.column_stack([rows, rows.sum(axis=1)]) for rows in (X, centres))
    thin, relation = fitted(X, centres).covariances_[1], np.array([1, 1, 1, -1])
    assert relation @ thin @ relation < 1e-3
    assert np.linalg.eigvalsh(thin[:3, :3]).min() > 0.05


def test_a_number_for_reg_covar_shrinks_nothing():
    X, labels, centres = separate_clusters([200, 7], 8)
    expected = sample_covariances(X, labels) + 1e-3 * np.eye(8)
    assert_allclose(fitted(X, centres, reg_covar=1e-3).covariances_, expected, atol=1e-8)


def test_the_bound_is_the_shrunk_models():
    X, _, centres = separate_clusters([200, 7], 8)
    model = fitted(X, centres)
    assert_allclose(model.lower_bound_, model.score(X))
    assert np.diff(model.lower_bounds_).min(initial=0) > -1e-7


def test_light_rows_are_whole_observations():
    X, labels, centres = separate_clusters([100, 100], 3)
    model = fitted(X, centres, sample_weight=np.where(labels, 1e-3, 1))
    assert_allclose(model.covariances_, sample_covariances(X, labels), atol=1e-5)


def test_one_light_row_leaves_shrinkage_on():
    X, _, centres = separate_clusters([50, 3], 3)
    model = fitted(X, centres, sample_weight=np.where(X[:, 0] == X[:, 0].max(), 1e-3, 1))
    assert np.linalg.eigvalsh(model.covariances_).min() > 0.05


@pytest.mark.parametrize("n_cells", [10, 12, 17])
def test_shrinkage_hides_no_fill_value(n_cells):
    X = separate_clusters([200, 200], 8)[0]
    X[:n_cells, 3] = -999
    (message,) = warnings_of(GaussianMixture(3, random_state=0), X)
    assert "one value of column 3" in message


@pytest.mark.parametrize("weight", [1e-6, 1, 2])
def test_only_weights_above_one_add_rows(weight):
    X, _, centres = separate_clusters([50, 3], 3)
    copies = fitted(X.repeat(max(1, weight), axis=0), centres)
    model = fitted(X, centres, sample_weight=np.full(len(X), weight))
    assert_same_mixture(model, parameters_of(copies), 1e-6)


def test_attempts_are_compared_after_shrinkage(rng):
    X = rng.standard_t(3, size=(100, 5))
    for seed in range(5):
        models = [
            GaussianMixture(5, init_params="kmeans", n_init=n, random_state=seed) for n in (1, 8)
        ]
        for model in models:
            warnings_of(model, X)
        assert models[1].score(X) > models[0].score(X) - 1e-6


def test_an_outliers_own_component_can_win_a_search():
    X = blobs([[0, 0], [8, 8]], 200)[0]
    X[3, 0] = -999
    (message,) = warnings_of(search := GaussianMixtureSearch(range(1, 6), random_state=0), X)
    assert search.best_params_["n_components"] == 3 and "with row 3," in message
