"""Small inputs of the kinds that have broken other libraries."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.naive import gaussian as naive
from fastmix import GaussianMixture
from tests.support import assert_same_gaussians, draw, mixture_options

pytestmark = pytest.mark.usefixtures("planning")


def fit(X, kind, n_components, **overrides):
    return GaussianMixture(**mixture_options(kind, n_components, **overrides)).fit(X)


def matrices_of(model):
    return naive.full_covariances(model.covariances_, model.covariance_type, *model.means_.shape)


def test_two_distant_float32_rows(kind):
    model = fit(np.float32([[9999], [0]]), kind, 2, reg_covar=0.1)
    assert_allclose(model.covariances_, 0.1, rtol=1e-9)
    assert_allclose(np.sort(model.means_[:, 0]), [0, 9999], atol=1e-9)


def test_timestamps(rng, kind):
    X = 1.7e9 + rng.normal(size=(1000, 2))
    expected = naive.weighted_moments(X - 1.7e9, np.ones((1000, 1)), kind, 1e-6).covariances
    assert_allclose(fit(X, kind, 1).covariances_, expected, atol=1e-9)


def test_millions_of_float32_rows(rng):
    X = 100 + rng.standard_normal((3_000_000, 2), np.float32)
    assert_allclose(fit(X, "diag", 1).covariances_[0], X.var(axis=0, dtype=np.float64), rtol=1e-5)


def test_a_density_too_large_for_a_float(kind, dtype):
    X = np.ones((2, 70), dtype)
    model = fit(X, kind, 1, reg_covar=1e-10)
    assert_allclose(model.score_samples(X), 741.58, atol=0.005)
    assert (model.predict_proba(X) == 1).all()


def test_a_row_a_million_deviations_away(kind, dtype):
    model, row = fit(draw(kind, dtype, gap=3).X, kind, 3), np.full((1, 5), 1e6, dtype)
    resp, scores = naive.responsibilities(
        row, model.weights_, model.means_, model.covariances_, kind
    )
    assert_allclose(model.score_samples(row), scores, rtol=1e-5)
    assert_allclose(model.predict_proba(row), resp, atol=1e-6)
    assert model.predict(row) == resp.argmax()


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_a_float32_column_that_totals_the_others(rng, kind):
    parts = (1000 * rng.normal(size=(5000, 3))).astype(np.float32)
    X = np.column_stack([parts, parts.sum(axis=1)])
    model = fit(X, kind, 2)
    assert_allclose(np.linalg.eigvalsh(matrices_of(model))[:, 0], 1e-6, rtol=0.05)
    assert np.isfinite(model.score(X))


@pytest.mark.parametrize("init_params", ["kmeans", "k-means++", "random", "random_from_data"])
@pytest.mark.parametrize("row", [0, 217, 399])
def test_a_float32_fill_value_gives_a_finite_model_or_names_its_row(kind, init_params, row):
    X = draw(kind, np.float32, gap=8).X
    X[row, 1] = 9.97e36
    try:
        model = fit(X, kind, 3, init_params=init_params)
    except ValueError as error:
        assert f"row {row}" in str(error).lower()
    else:
        for result in (model.weights_, model.means_, model.precisions_, model.score_samples(X)):
            assert np.isfinite(result).all()


def test_a_fill_value_in_its_own_component_spares_the_others(kind):
    X = draw(kind, np.float32, (400, 5, 1)).X
    X[0, 1] = 9.97e36
    model = fit(X, kind, 2)
    expected = naive.weighted_moments(X, np.eye(2)[model.predict(X)], kind, 1e-6)
    assert sorted(expected.mass) == [1, 399]
    assert_same_gaussians((model.means_, model.covariances_), expected[1:], kind, 1e-4)
