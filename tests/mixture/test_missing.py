"""`missing="marginalize"` and `impute`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from benchmarks.naive import missing as naive
from fastmix import BayesianGaussianMixture, GaussianMixture, GaussianMixtureSearch
from tests.helpers import (
    assert_same_mixture,
    assert_valid,
    blobs,
    parameters_of,
    variances_of,
    warnings_of,
    with_gaps,
)
from tests.support import TOLERANCE, draw, starting_at

X, LABELS = blobs([[0, 0, 0], [9, 9, 9], [18, -9, -9]], 200)


def unfitted(count=3, kind="full", **options):
    options = {"missing": "marginalize", "random_state": 0, **options}
    return GaussianMixture(count, covariance_type=kind, **options)


@parametrize_with_checks([GaussianMixture(missing="marginalize")])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("shape", "share"), [((350, 4, 3), 0.4), ((65, 13, 2), 0.1)])
def test_weighted_steps_match_plain_loops(rng, kind, dtype, shape, share, small_blocks):
    sample = draw(kind, dtype, shape, gap=2, offset=100)
    rows, weights = with_gaps(sample.X, share), rng.integers(4, size=shape[0])
    model = GaussianMixture(**starting_at(sample, kind, max_iter=2, tol=0), missing="marginalize")
    expected = naive.fit_mixture(rows, *sample[1:], kind, 2, 1e-6, weights)
    assert_same_mixture(model.fit(rows, sample_weight=weights), expected)


def test_scores_and_imputation_match_plain_loops(kind, dtype, small_blocks):
    sample = draw(kind, dtype, (400, 5, 3), gap=2)
    rows = np.vstack([sample.X[:320], with_gaps(sample.X[320:], 0.4)])
    model = GaussianMixture.from_parameters(*sample[1:], kind, missing="marginalize")
    expected, tolerance = naive.expect(rows, *sample[1:], kind), TOLERANCE[dtype]
    assert_allclose(model.score_samples(rows), expected.log_likelihood, atol=tolerance)
    assert_allclose(model.score(rows), expected.log_likelihood.mean(), atol=tolerance)
    assert_allclose(model.predict_proba(rows), expected.resp, atol=tolerance)
    assert_array_equal(model.predict(rows), expected.resp.argmax(axis=1))
    assert_allclose(model.impute(rows), expected.imputed(), atol=tolerance)


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_gaps_beside_a_very_thin_axis(kind):
    sample = draw(kind, shape=(200, 6, 2), thin=1e-10)
    rows = with_gaps(sample.X, 0.4)
    rows = rows[np.isnan(rows).any(axis=1)]  # or the oracle would be the less accurate
    options = starting_at(sample, kind, max_iter=1, reg_covar=0)
    model = GaussianMixture(**options, missing="marginalize").fit(rows)
    assert_same_mixture(model, naive.fit_mixture(rows, *sample[1:], kind, 1, 0), 1e-4)
    assert_allclose(np.linalg.eigvalsh(model.covariances_)[..., 0], 1e-10, rtol=0.1)


@pytest.mark.parametrize("estimator", [GaussianMixture, BayesianGaussianMixture])
def test_any_model_imputes_into_a_copy(estimator, dtype):
    model, rows = estimator(n_components=3, random_state=0).fit(X), with_gaps(X.astype(dtype), 0.05)
    is_gap, filled = np.isnan(rows), model.impute(rows)
    assert filled.dtype == dtype and np.isnan(rows).any()
    assert_array_equal(filled[~is_gap], rows[~is_gap])
    assert np.median(np.abs(filled - X)[is_gap]) < 1
    assert not np.shares_memory(model.impute(X), X)


def test_a_row_of_only_nan_gets_the_prior(kind):
    model, row = unfitted(kind=kind).fit(X[:100]), np.full((1, 3), np.nan)
    assert_allclose(model.predict_proba(row)[0], model.weights_)
    assert_allclose(model.score_samples(row), 0, atol=1e-12)
    assert_allclose(model.impute(row)[0], model.weights_ @ model.means_)


def test_complete_rows_give_the_same_bits_as_without_the_option(kind):
    assert_equal(
        *(parameters_of(unfitted(3, kind, missing=m).fit(X)) for m in ("error", "marginalize"))
    )


@pytest.mark.parametrize("init_params", ["auto", "kmeans", "k-means++"])
def test_fits_find_the_clusters_in_any_units(kind, init_params):
    is_free = init_params == "auto" and kind != "spherical"
    units = np.array([1e-8, 1, 1e8]) if is_free else 1
    model = unfitted(3, kind, init_params=init_params)
    assert not warnings_of(model, (with_gaps(X, 0.2) + 1e6) * units)
    assert adjusted_rand_score(LABELS, model.predict((X + 1e6) * units)) == 1
    assert_allclose(variances_of(model) / units**2, 1, atol=0.35)


def test_little_is_left_to_gain_at_the_end(kind):
    rows = with_gaps(draw(kind, shape=(1000, 3, 3), gap=2).X, 0.3)
    model = unfitted(3, kind).fit(rows)
    before = model.score(rows)
    model.set_params(warm_start=True, tol=0, max_iter=100).fit(rows)
    assert abs(model.score(rows) - before) * len(rows) < 0.05


@pytest.mark.parametrize("kind", ["full", "tied"])
@pytest.mark.parametrize(
    "column",
    [X.sum(axis=1), np.full(600, 7.0), np.where(np.arange(600) < 3, 7, np.nan)],
    ids=["total", "constant", "constant and rarely known"],
)
def test_a_degenerate_column_with_gaps(kind, column):
    rows = with_gaps(np.column_stack([X, column]), 0.15)
    model = unfitted(3, kind)
    assert not warnings_of(model, rows)
    assert model.converged_ and model.redundant_features_.tolist() == [3]
    assert_valid(model, rows)
    assert adjusted_rand_score(LABELS, model.predict(rows)) > 0.95


@pytest.mark.parametrize("init_params", ["auto", "kmeans"])
def test_a_column_that_one_cluster_never_has_is_no_spike(kind, init_params):
    rows = X.copy()
    rows[LABELS == 0, 2] = np.nan
    assert not warnings_of(model := unfitted(3, kind, init_params=init_params), rows)
    assert variances_of(model).min() > 0.1


def test_a_rarely_known_column_does_not_take_a_component(rng):
    rows, labels = blobs([[0, 0], [8, 8], [0, 8]], 2000)
    rows = np.column_stack([rows, with_gaps(1000 * rng.normal(size=len(rows)), 0.998)])
    for seed in range(5):
        model = unfitted(3, "diag", random_state=seed, max_iter=20).fit(rows)
        assert adjusted_rand_score(labels, model.predict(rows)) > 0.99


@pytest.mark.parametrize(
    "model", [GaussianMixture(), BayesianGaussianMixture(), GaussianMixtureSearch(1)], ids=type
)
def test_by_default_nan_is_an_error_that_names_the_option(model):
    model.fit(X)
    for method in ("fit", "partial_fit", "predict", "predict_proba", "score_samples", "score"):
        if hasattr(model, method):
            with pytest.raises(ValueError, match=r'NaN at row .* missing="marginalize"'):
                getattr(model, method)(with_gaps(X, 0.01))


def test_what_is_still_an_error():
    with pytest.raises(ValueError, match="X holds only NaN in column 1"):
        unfitted().fit(X * [1, np.nan, 1])
    with pytest.raises(ValueError, match="missing must be one of"):
        unfitted(missing="drop").fit(X)
    model, rows = unfitted().fit(X), with_gaps(X, 0.1)
    rows[123, 2] = np.inf
    for method in (model.fit, model.predict, model.score, model.impute):
        with pytest.raises(ValueError, match="infinity at row 123, column 2"):
            method(rows)
