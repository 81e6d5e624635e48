"""The automatic floor stops spikes on rounded columns, and never overrules what the rows show."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import train_test_split

from benchmarks.naive import gaussian as naive
from fastmix import BayesianGaussianMixture, GaussianMixture, GaussianMixtureSearch
from tests.helpers import (
    blobs,
    matrices_of,
    through_pickle,
    variances_of,
    warnings_of,
    with_gaps,
)
from tests.support import assert_same_gaussians


def fit(X, count=1, kind="full", seed=0, **options):
    return GaussianMixture(count, covariance_type=kind, random_state=seed, **options).fit(X)


def flag_and_effect(rng, share, n_rows=20_000):
    flag = rng.random(n_rows) < share
    return np.column_stack([flag, 100 * flag + rng.normal(size=n_rows)])


def counts_and_effect(rng):
    counts = rng.poisson(1.5, 5000)
    return np.column_stack([counts, 100 * counts + rng.normal(size=5000)])


def rare_amounts(rng):
    return (rng.lognormal(5, 1, 200_000) * (rng.random(200_000) < 5e-4))[:, None]


def nearly_equal_flags(rng):
    common = rng.random((3000, 1)) < 0.5
    return (common ^ (rng.random((3000, 4)) < 0.01)).astype(float)


NON_SINGULAR = {
    "rare flag": lambda rng: flag_and_effect(rng, 0.01),
    "rare flag, rounded effect": lambda rng: flag_and_effect(rng, 0.01).round(),
    "one flagged row": lambda rng: np.column_stack(
        [rng.normal(size=50_000), np.eye(1, 50_000, 7)[0]]
    ),
    "counts": counts_and_effect,
    "nearly equal flags": nearly_equal_flags,
    "rare amounts": rare_amounts,
    "a lone flag": lambda rng: flag_and_effect(rng, 0.02, 500)[:, :1],
    "few rows": lambda rng: rng.integers(3, size=(14, 6)).astype(float),
}


@pytest.mark.parametrize("table", NON_SINGULAR)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_one_component_has_the_sample_covariance(rng, table, kind, is_weighted):
    X = NON_SINGULAR[table](rng)
    weights = rng.uniform(0.5, 2, len(X)) if is_weighted else np.ones(len(X))
    model = GaussianMixture(covariance_type=kind).fit(
        X, sample_weight=weights if is_weighted else None
    )
    expected = naive.weighted_moments(X, weights[:, None], kind)
    assert_same_gaussians((model.means_, model.covariances_), expected[1:], kind, 1e-5)


def test_rare_amounts_have_their_variance_in_any_order():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = rare_amounts(rng)
        for rows in (X, np.sort(X, axis=0), X.round(2)):
            assert_allclose(fit(rows, seed=seed).covariances_.item(), rows.var(), rtol=1e-6)


@pytest.mark.parametrize("share", [0.01, 0.05, 0.2])
@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("kind", ["full", "tied"])
def test_the_slope_on_a_flag_is_kept(rng, share, count, kind):
    X = flag_and_effect(rng, share)
    model = fit(X, count, kind)
    assert_allclose(model.impute([[1, np.nan], [0, np.nan]])[:, 1], [100, 0], atol=0.5)
    given = model.condition([0], [1])
    assert_allclose(given.weights_ @ given.means_, 100, atol=0.5)
    assert_allclose(np.corrcoef(model.sample(50_000)[0].T), np.corrcoef(X.T), atol=0.01)


@pytest.mark.parametrize("count", [1, 2, 4])
def test_the_slope_on_a_count_is_kept(rng, count):
    queries = np.column_stack([range(5), np.full(5, np.nan)])
    assert_allclose(
        fit(counts_and_effect(rng), count).impute(queries)[:, 1], range(0, 500, 100), atol=1
    )


@pytest.mark.parametrize("count", [1, 2, 3])
def test_the_effects_of_a_one_hot_block_are_kept(rng, count):
    levels = rng.integers(30, size=6000)
    X = np.column_stack([np.eye(30)[levels], rng.normal(0, 5, 30)[levels] + rng.normal(size=6000)])
    queries = np.where(np.arange(31) == 30, np.nan, X)
    errors = fit(X, count).impute(queries)[:, 30] - X[:, 30]
    assert np.sqrt(np.mean(errors**2)) < 1.03


@pytest.mark.parametrize("estimator", [GaussianMixture, BayesianGaussianMixture])
@pytest.mark.parametrize("share", [0.02, 0.5])
def test_slopes_that_the_whole_table_hides_are_kept(rng, estimator, share):
    sides, flag = rng.choice([-1, 1], 8000), rng.random(8000) < share
    noise = rng.normal(size=(2, 8000))
    X = np.column_stack([flag, 30 * sides + noise[0], 20 * sides * flag + noise[1]])
    start = {"means_init": [X[sides == side].mean(axis=0) for side in (-1, 1)]}
    options = start if estimator is GaussianMixture else {"init_params": "kmeans"}
    model = estimator(n_components=2, random_state=0, **options).fit(X)
    assert_allclose(model.impute([[1, -30, np.nan], [1, 30, np.nan]])[:, 2], [-20, 20], atol=0.6)
    assert model.converged_ and np.diff(model.lower_bounds_).min() > -1e-6


@pytest.mark.parametrize("gaps", [0.1, 0.6])
def test_slopes_are_kept_with_missing_cells(rng, gaps):
    X = with_gaps(np.hstack([flag_and_effect(rng, 0.05, 4000), rng.normal(size=(4000, 6))]), gaps)
    model = fit(X, missing="marginalize")
    assert_allclose(model.impute([[1] + [np.nan] * 7])[0, 1], 100, atol=1)


@pytest.mark.parametrize("seed", range(5))
def test_a_flag_that_is_set_only_in_rows_with_gaps_keeps_its_limit(seed):
    rng = np.random.default_rng(seed)
    labels, flag, noise = (
        rng.integers(2, size=3000),
        rng.random(3000) < 0.02,
        rng.normal(size=(2, 3000)),
    )
    X = np.column_stack([6 * labels + noise[0], flag, np.where(flag, np.nan, noise[1])])
    model = fit(X, 2, missing="marginalize")
    assert adjusted_rand_score(labels, model.predict(X)) > 0.97 and variances_of(model).min() > 0.01


def test_columns_that_agree_only_in_the_complete_rows_are_not_redundant(rng):
    (first, second), has_changed = rng.integers(1, 6, (2, 3000)), rng.random(3000) < 0.5
    X = np.column_stack(
        [
            first,
            np.where(has_changed, second, first),
            np.where(has_changed, np.nan, rng.normal(size=3000)),
        ]
    )
    assert not len(fit(X, missing="marginalize").redundant_features_)


def test_a_stream_and_its_pickle_keep_the_slope(rng):
    model = GaussianMixture(random_state=0)
    for chunk in np.array_split(flag_and_effect(rng, 0.05), 10):
        model = through_pickle(model.partial_fit(chunk))
    assert_allclose(model.impute([[1, np.nan]])[0, 1], 100, atol=0.5)


@pytest.mark.parametrize("share", [0.001, 0.5])
def test_a_flag_does_not_widen_spherical_components(rng, share):
    rows, labels = blobs([[0, 0], [0.3, 0], [0, 0.3]], 700, deviations=0.01)
    X = np.column_stack([rows, rng.random(len(rows)) < share])
    start = {
        "kind": "spherical",
        "count": 3,
        "means_init": [X[labels == c].mean(0) for c in range(3)],
    }
    ours, fixed = fit(X, **start), fit(X, reg_covar=1e-6, **start)
    assert_allclose(ours.covariances_, fixed.covariances_, rtol=0.05)
    assert adjusted_rand_score(fixed.predict(X), ours.predict(X)) > 0.99


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_a_rare_flag_does_not_take_a_component_from_the_clusters(kind):
    def holds(seed):
        rows, labels = blobs([[0, 0], [4, 0]], 1500, seed)
        X = np.column_stack([rows, np.random.default_rng(seed).random(3000) < 0.01])
        return adjusted_rand_score(labels, fit(X, 2, kind, seed).predict(X)) > 0.8

    assert sum(map(holds, range(20))) >= 16


def in_units(step, dtype):
    """Rows on a grid, each cluster mostly on one point of it, and no slope between the columns."""
    centres = [[0, 0], [9, 0], [0, 9], [9, 9]]
    return (step * blobs(centres, 300, deviations=0.2)[0].round()).astype(dtype)


@pytest.mark.parametrize("step", [1, 0.1, 2.5e6])
def test_no_component_is_narrower_than_the_rounding(kind, dtype, step):
    narrowest = np.linalg.eigvalsh(matrices_of(fit(in_units(step, dtype), 4, kind)))
    assert_allclose(narrowest, step**2 / 12, rtol=1e-4)


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_the_rounding_is_a_limit_and_not_an_addition(rng, kind):
    X = rng.normal(size=(500, 2)).round()
    assert_allclose(variances_of(fit(X, 1, kind))[0], X.var(axis=0), rtol=1e-6)


def limit_of(values):
    """The floor under a column, as the variance of a component that is given its lowest value."""
    is_lowest = values < values.min() + 1e-9
    X = np.column_stack([values, 100.0 * is_lowest + np.sin(range(len(values)))])
    means = [X[is_lowest].mean(axis=0), X[~is_lowest].mean(axis=0)]
    model = GaussianMixture(2, covariance_type="diag", means_init=means).fit(X)
    return model.covariances_[0, 0]


FILLS = {
    "the mean": lambda rng, values: [values.mean()],
    "a round number": lambda rng, values: [3.01],
    "a fifth of the cells": lambda rng, values: [values.mean()] * (len(values) // 5),
    "a regression": lambda rng, values: rng.uniform(1.5, 4.5, 12),
}


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("n_rows", [400, 9000])
def test_a_grid_survives_filled_cells(rng, fill, n_rows, dtype):
    ratings = rng.integers(1, 6, n_rows).astype(float)
    cells = FILLS[fill](rng, ratings)
    ratings[: len(cells)] = cells
    assert_allclose(limit_of(ratings.astype(dtype).astype(float)), 1 / 12, rtol=1e-6)


def test_grids_of_few_levels_and_of_computed_values(rng):
    levels, starts = rng.integers(1, 4, 2000).astype(float), rng.uniform(0, 100, 2000).round(1)
    flags = levels.clip(1, 2) - 1
    for values in (
        np.append(levels, 2.02),
        np.append(flags, [flags.mean()] * 300),
        (starts + levels) - starts,
    ):
        assert_allclose(limit_of(values), 1 / 12, rtol=1e-6)


@pytest.mark.parametrize("blocks", ["one", "small"])
def test_every_row_decides_the_grid_in_any_order(rng, request, blocks):
    if blocks == "small":
        request.getfixturevalue("small_blocks")
    values = np.append(rng.choice([0.0, 10, 20], 30_000), [1, 2, 13, 14, 15, 19])
    limits = [limit_of(each) for each in (values, np.sort(values), rng.permutation(values))]
    assert_allclose(limits, 1 / 12, rtol=1e-6)


def test_a_relation_that_rare_rows_break_is_no_dependence(rng):
    X = rng.normal(size=(50_000, 1)).repeat(2, axis=1)
    X[[11, 30_001], 1] += 0.5
    model = fit(X)
    assert not len(model.redundant_features_)
    assert_allclose(
        np.linalg.eigvalsh(model.covariances_[0]), np.linalg.eigvalsh(np.cov(X.T)), 1e-3
    )


@pytest.mark.parametrize("change", [np.asarray, np.round])
def test_a_search_sees_that_one_line_explains_a_rounded_column(rng, change):
    levels = rng.normal(size=3000).round()
    X = np.column_stack([levels, 100 * levels + rng.normal(size=3000)])
    search = GaussianMixtureSearch(range(1, 8), random_state=0).fit(change(X))
    assert search.best_params_["n_components"] == 1


def test_three_components_per_class_classify_the_digits():
    X, y = datasets.load_digits(return_X_y=True)
    train, test, train_y, test_y = train_test_split(X, y, random_state=0)
    scores = np.array([fit(train[train_y == digit], 3).score_samples(test) for digit in range(10)])
    assert np.isfinite(scores).all()
    assert np.mean(scores.argmax(axis=0) == test_y) >= 0.88


@pytest.mark.parametrize(("shape", "count"), [((20, 200), 1), ((50, 100), 2), ((60, 300), 3)])
@pytest.mark.parametrize("kind", ["full", "tied"])
@pytest.mark.parametrize("change", [np.asarray, np.round, lambda X: X + 1e4])
def test_more_features_than_rows_stop_in_a_few_passes(rng, shape, count, kind, change):
    model = GaussianMixture(count, covariance_type=kind, random_state=0)
    (message,) = warnings_of(model, change(rng.normal(size=shape)))
    assert model.converged_ and model.n_iter_ <= 4
    assert 'covariance_type="diag"' in message and "reg_covar" in message


def test_column_order_changes_no_label(rng):
    X = np.hstack([flag_and_effect(rng, 0.3, 600), rng.poisson(1, (600, 2))])
    start = X[[0, np.argmax(X[:, 0] != X[0, 0])]]
    labels = fit(X, 2, means_init=start).predict(X)
    assert_array_equal(fit(X[:, ::-1], 2, means_init=start[:, ::-1]).predict(X[:, ::-1]), labels)
