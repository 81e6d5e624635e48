"""`noise=True`."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy.special import logsumexp, softmax
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from benchmarks.naive import gaussian, missing
from fastmix import GaussianMixture, GaussianMixtureSearch
from tests.helpers import (
    assert_nearly_always,
    assert_same_mixture,
    blobs,
    matrices_of,
    parameters_of,
    through_pickle,
    warnings_of,
    with_gaps,
)

CENTRES = np.array([[0, 0], [8, 0], [0, 8]])


def cluttered(size, share=0.2, reach=6, seed=0):
    """Three unit clusters, then uniform clutter with the label -1."""
    rows, labels = blobs(CENTRES, size, seed)
    count = round(len(rows) * share / (1 - share))
    clutter = np.random.default_rng(seed + 100).uniform(-reach, 8 + reach, (count, 2))
    return np.vstack([rows, clutter]), np.append(labels, [-1] * count)


X, _ = cluttered(100)


def mixture(kind="full", **options):
    return GaussianMixture(3, covariance_type=kind, noise=True, **{"random_state": 0} | options)


def joint_densities(model, rows):
    """Each row's weighted log density under each Gaussian, and last under the noise."""
    found = missing.expect(rows, model.weights_, model.means_, matrices_of(model), "full")
    widths = np.where(np.isnan(rows), 1, np.ptp(model.noise_bounds_, axis=0))
    with np.errstate(divide="ignore"):
        gaussians = np.log(found.resp) + found.log_likelihood[:, None]
    return np.column_stack([gaussians, np.log(model.noise_weight_ / widths.prod(axis=1))])


@parametrize_with_checks([GaussianMixture(noise=True)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("share", "reach"), [(0.2, 6), (0.2, 60), (0.6, 10), (0.002, 1e4)])
def test_clutter_does_not_widen_the_clusters(share, reach):
    def holds(seed):
        model = mixture(random_state=seed).fit(cluttered(1000, share, reach, seed)[0])
        assert abs(model.noise_weight_ - share) < 0.02
        return np.abs(model.covariances_ - np.eye(2)).max() < 0.2

    assert_nearly_always(holds)


@pytest.mark.parametrize("gaps", [0, 0.15])
def test_results_match_plain_formulas(kind, dtype, planning, gaps):
    rows = with_gaps(X, gaps).astype(dtype)
    model = through_pickle(mixture(kind, missing="marginalize").fit(rows))
    joint, tolerance = joint_densities(model, rows), 1e-9 if dtype == np.float64 else 1e-4
    assert_allclose(model.noise_bounds_, [np.nanmin(rows, axis=0), np.nanmax(rows, axis=0)])
    assert_allclose(model.weights_.sum() + model.noise_weight_, 1)
    assert_allclose(model.score_samples(rows), logsumexp(joint, axis=1), tolerance, tolerance)
    assert_allclose(model.predict_proba(rows), softmax(joint, axis=1), atol=tolerance)
    assert_equal(model.predict(rows), np.array([0, 1, 2, -1])[joint.argmax(axis=1)])
    size = 3 + 1 + 6 + {"full": 9, "tied": 3, "diag": 6, "spherical": 3}[kind]
    assert_allclose(model.aic(rows), 2 * size - 2 * logsumexp(joint, axis=1).sum(), tolerance)
    assert model.converged_ and np.diff(model.lower_bounds_).min() > -tolerance


def test_a_step_matches_plain_em(kind, dtype, planning):
    rows, weights = X.astype(dtype), 1 + np.arange(len(X)) % 3
    options = {"reg_covar": 0, "tol": 0, "max_iter": 1, "warm_start": True}
    model = mixture(kind, means_init=CENTRES, **options).fit(rows, sample_weight=weights)
    resp = softmax(joint_densities(model, rows), axis=1) * (weights / weights.sum())[:, None]
    model.fit(rows, sample_weight=weights)
    tolerance = 1e-9 if dtype == np.float64 else 1e-4
    assert_same_mixture(model, gaussian.weighted_moments(rows, resp[:, :3], kind), tolerance)
    assert_allclose(model.noise_weight_, resp[:, 3].sum(), tolerance)


def test_dask_gives_the_array_s_fit(kind):
    options = {"means_init": CENTRES, "tol": 0, "max_iter": 4}
    model, lazy = mixture(kind, **options).fit(X), da.from_array(X, (100, -1))
    assert_same_mixture(mixture(kind, **options).fit(lazy), parameters_of(model))
    assert_equal(model.predict(lazy).compute(), model.predict(X))


def test_clean_rows_get_no_noise_but_far_ones_later_do(kind, dtype, planning):
    rows = blobs(CENTRES, 300)[0].astype(dtype)
    model = mixture(kind)
    assert not warnings_of(model, rows)
    assert model.noise_weight_ < 0.01
    assert_equal(model.predict(np.array([[50, 50], [1e30, -1e30]], dtype)), -1)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_bad_cells_are_errors_and_not_noise(kind, planning, value):
    model, rows = mixture(kind).fit(X), X.copy()
    rows[5, 1] = value
    for method in (model.fit, model.predict, model.predict_proba, model.score):
        with pytest.raises(ValueError, match="row 5"):
            method(rows)


@pytest.mark.parametrize("extra", ["constant", "total"])
def test_a_redundant_column_changes_little(kind, extra):
    rows, labels = cluttered(300)
    column = rows.sum(axis=1) if extra == "total" else np.full(len(rows), 7.0)
    model = mixture(kind).fit(wider := np.column_stack([rows, column]))
    assert adjusted_rand_score(labels, model.predict(wider)) > 0.75
    if kind in ("full", "tied"):
        assert_allclose(model.noise_weight_, mixture(kind).fit(rows).noise_weight_, atol=0.01)


def test_imputing_conditioning_and_sampling_agree(kind):
    model = mixture(kind).fit(X)
    rows, labels = model.sample(200_000, 0)
    assert_allclose(np.mean(labels == -1), model.noise_weight_, atol=0.005)
    for value in (0.5, 4, 12.5):
        near, given = rows[np.abs(rows[:, 0] - value) < 0.2, 1], model.condition([0], [value])
        (filled,), (deviations,) = model.impute([[value, np.nan]], return_std=True)
        drawn = given.sample(100_000, 0)[0]
        assert_allclose([near.mean(), near.std()], [filled[1], deviations[1]], atol=0.6)
        assert_allclose([drawn.mean(), drawn.std()], [filled[1], deviations[1]], atol=0.06)
        parts = given.score([[3]]) + model.marginal([0]).score([[value]])
        assert_allclose(parts, model.score([[value, 3]]))


def test_the_search_finds_the_clusters():
    search = GaussianMixtureSearch(range(1, 6), noise=True, random_state=0).fit(X)
    assert search.best_params_ == {"n_components": 3, "covariance_type": "EII"}
    assert search.predict_proba(X).shape == (len(X), 4) and -1 in search.predict(X)
    assert_allclose(search.results_["bic"][search.best_index_], search.best_estimator_.bic(X))


def test_fixed_weights_keep_their_proportions():
    model = mixture(weights_init=[0.5, 0.3, 0.2], fixed="weights").fit(X)
    assert_allclose(model.weights_ / (1 - model.noise_weight_), [0.5, 0.3, 0.2])


def test_a_stream_ends_near_the_fit(rng):
    rows, model = rng.permutation(cluttered(3000)[0]), mixture()
    for chunk in np.array_split(rows, 20):
        model.partial_fit(chunk)
    assert_allclose(model.noise_bounds_, [rows.min(axis=0), rows.max(axis=0)])
    assert_allclose(model.score(rows), mixture().fit(rows).score(rows), atol=0.01)


@pytest.mark.parametrize("warm_start", [False, True])
def test_it_can_be_switched_off_and_on(warm_start):
    model = mixture(warm_start=warm_start).fit(X)
    share = model.noise_weight_
    with pytest.raises(ValueError, match="no noise component"):
        model.to_sklearn()
    model.set_params(noise=False).fit(X)
    assert not hasattr(model, "noise_weight_") and model.predict_proba(X).shape[1] == 3
    assert_allclose(model.weights_.sum(), 1)
    assert_allclose(model.set_params(noise=True).fit(X).noise_weight_, share, atol=0.05)
    with pytest.raises(ValueError, match="noise"):
        model.set_params(noise=0.1).fit(X)


def test_noise_that_takes_every_row_gives_a_warning_and_loses_the_search():
    rows = load_wine().data
    for name in ("EII", "spherical"):
        model = mixture(name)
        (message,) = warnings_of(model, rows)
        assert "The noise has" in message and np.isfinite(model.score(rows))
    search = GaussianMixtureSearch([2, 3], noise=True, random_state=0).fit(rows)
    assert search.best_estimator_.noise_weight_ < 0.2


@pytest.mark.parametrize("count", [1, 3, 30])
def test_fill_values_go_to_the_noise(count):
    rows, labels = blobs([[0, 0], [5, 0], [0, 5]], 100)
    found = mixture().fit_predict(np.vstack([rows, np.full((count, 2), -999.0)]))
    assert (found[300:] == -1).all() and adjusted_rand_score(labels, found[:300]) > 0.9


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "given",
    [
        {"precisions_init": [np.eye(2)] * 3, "fixed": "covariances"},
        {"weights_init": [1 / 3] * 3},
        {"init_params": "kmeans"},
    ],
    ids=lambda given: next(iter(given)),
)
def test_other_starts_reach_the_same_optimum(given, seed):
    rows = cluttered(300, reach=25, seed=seed)[0]
    assert mixture(**given).fit(rows).score(rows) > mixture().fit(rows).score(rows) - 0.02


def test_fitted_attributes_serve_as_a_start():
    model = mixture().fit(X)
    given = {
        f"{name}_init": getattr(model, f"{name}_") for name in ("weights", "means", "precisions")
    }
    assert_allclose(mixture(max_iter=0, **given).fit(X).score_samples(X), model.score_samples(X))
