"""The automatic start reaches optima that k-means starts miss."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris, make_blobs
from sklearn.metrics import adjusted_rand_score

from benchmarks.naive import gaussian as naive
from benchmarks.optima.ablations import EDITS
from fastmix import BayesianGaussianMixture, GaussianMixture
from fastmix._gaussian.covariance import COVARIANCE_TYPES
from fastmix._kernels.gaussian.moves import merge
from fastmix._kernels.gaussian.state import State
from tests.helpers import (
    assert_nearly_always,
    assert_same_mixture,
    blobs,
    parameters_of,
    variances_of,
    warnings_of,
)
from tests.support import ROOT


def test_iris_reaches_its_optimum_from_every_seed():
    X = load_iris().data
    scores = [GaussianMixture(3, random_state=seed).fit(X).score(X) for seed in range(500)]
    assert_allclose(np.multiply(scores, len(X)), -180.19, atol=0.02)


@pytest.mark.parametrize("n_each", [2000, 30_000], ids=["all the rows", "a sample"])
def test_two_peaks_beside_a_wide_one(n_each):
    def holds(seed):
        X = np.random.default_rng(seed).normal([-12, 0, 3.5], [8, 1.2, 2], (n_each, 3))
        model = GaussianMixture(3, random_state=seed).fit(X.reshape(-1, 1))
        return np.allclose(np.sort(model.means_.ravel()), [-12, 0, 3.5], atol=1)

    assert_nearly_always(holds)


@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
@pytest.mark.parametrize("n_cells", [1, 3, 40])
def test_fill_values_take_a_spare_component(kind, n_cells):
    for seed in range(10):
        X = blobs([[0, 0], [8, 8]], 500, seed)[0]
        X[:n_cells, 0] = -999
        model = GaussianMixture(3, covariance_type=kind, random_state=seed)
        assert warnings_of(model, X)
        assert_allclose(variances_of(model)[model.means_[:, 0] > -10], np.ones((2, 2)), atol=0.25)


@pytest.mark.parametrize("estimator", [GaussianMixture, BayesianGaussianMixture])
@pytest.mark.parametrize(("shape", "count"), [((60, 10), 3), ((200, 10), 8), ((300, 20), 5)])
def test_far_clusters_of_few_rows_are_not_merged(estimator, shape, count):
    def holds(seed):
        X, labels = make_blobs(*shape, centers=count, random_state=seed)
        warnings_of(model := estimator(n_components=count, random_state=seed), X)
        return adjusted_rand_score(labels, model.predict(X)) == 1

    assert_nearly_always(holds)


def test_a_spare_bayesian_component_on_one_row_is_no_spike():
    for seed in range(20):
        X = make_blobs(300, 10, centers=5, random_state=seed)[0]
        messages = warnings_of(BayesianGaussianMixture(n_components=10, random_state=seed), X)
        assert "one value" not in " ".join(messages)


@pytest.mark.parametrize(("shape", "n_cells"), [((200, 4), 1), ((10_000, 4), 1), ((500, 8), 3)])
def test_fill_values_cost_no_cluster(shape, n_cells):
    def holds(seed):
        X, labels = make_blobs(*shape, centers=3, random_state=seed)
        X[:n_cells, 0] = -999
        (message,) = warnings_of(model := GaussianMixture(3, random_state=seed), X)
        assert "column 0" in message
        return adjusted_rand_score(labels[n_cells:], model.predict(X[n_cells:])) > 0.95

    assert_nearly_always(holds)


@pytest.mark.parametrize("kind", ["tied", "diag"])
def test_small_clusters_in_a_small_table(kind):
    def holds(seed):
        sizes, rng = [12, 30, 3000, 5000], np.random.default_rng(seed)
        centres = 10 * np.column_stack([rng.permutation(4), rng.normal(size=(4, 2))])
        model = GaussianMixture(4, covariance_type=kind, random_state=seed)
        weights = model.fit(blobs(centres, sizes, seed)[0]).weights_
        return np.allclose(np.sort(weights) * sum(sizes), sizes, rtol=0.1)

    assert_nearly_always(holds)


def test_a_column_of_repeated_values_reaches_a_fixed_point_of_em():
    X = blobs([[0], [5]], [3000, 1000])[0].round(1)
    model = GaussianMixture(2, random_state=0).fit(X)
    resp, scores = naive.responsibilities(X, *parameters_of(model), "full")
    mass, means, covariances = naive.weighted_moments(X, resp, "full")
    assert_same_mixture(model, (mass / len(X), means, covariances), 1e-4)
    assert_allclose(model.lower_bound_, scores.mean())


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_a_merge_has_the_moments_of_both_components_rows(kind):
    X, labels = blobs([[0, 0, 1], [3, 1, 0], [1, 5, 2]], [20, 30, 50])
    sizes = COVARIANCE_TYPES[kind].sizes(3, 3)
    before, after = State(sizes), State(sizes)
    mass, before.row_means[:], covariances = naive.weighted_moments(X, np.eye(3)[labels], kind)
    before.mass[:], before.row_covariances.flat[:] = mass / len(X), covariances.ravel()
    merge(before, 1, 2, after)
    mass, means, covariances = naive.weighted_moments(X, np.eye(2)[labels.clip(max=1)], kind)
    assert_allclose(after.mass, [*mass / len(X), 0])
    assert_allclose(after.row_means[:2], means)
    assert_allclose(after.row_covariances[:2].ravel(), covariances.ravel())


@pytest.mark.parametrize("name", [name for name, edit in EDITS.items() if edit[1]])
def test_each_ablation_still_finds_its_text(name):
    path, text, _ = EDITS[name]
    assert (ROOT / "fastmix" / path).read_text("utf-8").count(text) == 1
