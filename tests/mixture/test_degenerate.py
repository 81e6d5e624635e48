"""Degenerate data gives a valid model, and one warning that says what is wrong."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from fastmix import (
    BayesianGaussianMixture,
    DegenerateFitWarning,
    GaussianMixture,
    GaussianMixtureSearch,
)
from fastmix.mixture import _diagnosis
from tests.helpers import (
    assert_nearly_always,
    assert_valid,
    blobs,
    variances_of,
    warnings_of,
    with_gaps,
)
from tests.support import ROOT

X, LABELS = blobs([[0, 0], [8, 8]], 300)


def unfitted(count, kind="full", seed=0, **options):
    return GaussianMixture(count, covariance_type=kind, random_state=seed, **options)


def test_more_features_than_a_component_has_rows():
    def holds(seed):
        rows = 1000 * np.random.default_rng(seed).standard_normal((60, 30), np.float32)
        messages = warnings_of(model := unfitted(5, seed=seed), rows)
        assert_valid(model, rows)
        return len(messages) == 1 and re.search(r"Components? \d.*too few rows", messages[0])

    assert_nearly_always(holds)


def test_a_starved_component_keeps_its_place(kind):
    def holds(seed):
        rows, labels = blobs([[1000, 1000], [1100, 1000], [1000, 1100]], 200, seed)
        model = unfitted(3, kind, seed, warm_start=True).fit(rows)
        starved, means = model.predict([[1000, 1100]])[0], model.means_
        (message,) = warnings_of(model, rows[labels < 2])
        assert_valid(model, rows)
        return f"Component {starved}: no rows" in message and np.allclose(model.means_, means)

    assert_nearly_always(holds)


@pytest.mark.parametrize("width", [2, 3], ids=["alone", "with a constant column"])
def test_two_points_for_five_components(kind, width):
    points = np.array([[1.0, 2, 5], [3, 7, 5]])[:, :width]

    def holds(seed):
        messages = warnings_of(model := unfitted(5, kind, seed), points.repeat(500, axis=0))
        assert_valid(model, points)
        masses = [model.weights_ @ (abs(model.means_ - p) < 0.01).all(axis=1) for p in points]
        return np.allclose(masses, 0.5) and len(messages) == 1 and "Components" in messages[0]

    assert_nearly_always(holds)


@pytest.mark.parametrize("estimator", [GaussianMixture, BayesianGaussianMixture])
@pytest.mark.parametrize("value", [0, 0.1, 1.7e9, 1e200])
def test_a_constant_column_is_recorded_and_harmless(estimator, kind, value):
    frame = pd.DataFrame({"a": X[:, 0], "same": value, "b": X[:, 1]})
    model = estimator(n_components=2, covariance_type=kind, random_state=0)
    assert not warnings_of(model, frame)
    assert model.redundant_features_.tolist() == [1]
    assert_valid(model, frame)
    assert adjusted_rand_score(LABELS, model.predict(frame)) == 1


def test_a_total_column_is_recorded_where_it_matters(kind, dtype):
    parts = X.astype(dtype)
    rows = np.column_stack([parts, parts.sum(axis=1)])
    model = unfitted(2, kind)
    assert not warnings_of(model, rows)
    assert model.redundant_features_.tolist() == ([2] if kind in ("full", "tied") else [])
    assert_valid(model, rows)
    assert adjusted_rand_score(LABELS, model.predict(rows)) == 1


@pytest.mark.parametrize("n_levels", [3, 150])
def test_the_last_column_of_a_one_hot_block_is_recorded(rng, n_levels):
    model, levels = unfitted(1), np.append(rng.integers(n_levels - 1, size=5000), n_levels - 1)
    assert not warnings_of(model, np.eye(n_levels)[levels])
    assert model.redundant_features_.tolist() == [n_levels - 1]


def test_a_flag_is_no_collapse(kind):
    rows = np.column_stack([X, LABELS])
    assert not warnings_of(model := unfitted(2, kind), rows)
    assert adjusted_rand_score(LABELS, model.predict(rows)) == 1


def test_a_point_mass_is_named_and_spares_the_others():
    rows = np.vstack([X, np.full((200, 2), 20.5)])
    (message,) = warnings_of(model := unfitted(3), rows)
    point = model.predict(rows[-1:])[0]
    assert f"Component {point}: collapsed on one value of columns 0, 1." in message
    assert_allclose(np.delete(variances_of(model), point, axis=0), 1, atol=0.25)


def test_a_collapsed_candidate_does_not_win():
    def holds(seed):
        rows = np.vstack([blobs([[0, 0], [8, 8]], 100, seed)[0], [[25, -25]]])
        return unfitted(2, seed=seed).fit(rows).weights_.min() > 0.4

    assert_nearly_always(holds)


@pytest.mark.parametrize("n_rows", [100, 10_000])
@pytest.mark.parametrize("value", [1e6, -1e9])
def test_an_extreme_outlier_is_never_silent(kind, dtype, n_rows, value):
    rows = np.vstack([blobs([[0, 0], [8, 8]], n_rows)[0], [[0, value]]]).astype(dtype)
    (message,) = warnings_of(unfitted(2, kind), rows)
    assert f"Outliers in column 1: with row {2 * n_rows}," in message


@pytest.mark.parametrize("n_outliers", [1, 5])
@pytest.mark.parametrize("share", [0, 0.05], ids=["complete", "missing cells"])
def test_a_stretched_component_and_its_column_are_named(small_blocks, n_outliers, share):
    rows = with_gaps(blobs([[0, 0], [8, 8]], 3000)[0], share)
    rows[1000 * np.arange(n_outliers)] = [8, 1e6]
    model = unfitted(2, "diag", means_init=[[0, 0], [8, 8]], missing="marginalize")
    (message,) = warnings_of(model, pd.DataFrame(rows, columns=["a", "b"]))
    stretched = model.covariances_[:, 1].argmax()
    assert model.covariances_[stretched, 1] > 1e6
    named = "row 0" if n_outliers == 1 else "rows 0, 1000, 2000, 3000, 4000"
    assert f"column 'b': with {named}, the variance of component {stretched} " in message


def test_an_outlier_that_captures_a_tied_component_is_named():
    rows = np.vstack([X, [[1e6, 1e6]]])
    (message,) = warnings_of(unfitted(3, "tied"), rows)
    assert "columns 0, 1: with row 600," in message


@pytest.mark.parametrize("n_cells", [1, 3, 12, 150])
@pytest.mark.parametrize("n_rows", [200, 2000])
def test_fill_values_are_named(kind, n_rows, n_cells):
    for seed in range(6):
        rows, _ = blobs([[0, 0], [100, 0], [0, 100]], n_rows, seed, 10)
        rows[17 : 17 + n_cells, 1] = -9999
        (message,) = warnings_of(unfitted(3, kind, seed), rows)
        assert re.search(r"columns? (0, )?1: with rows? 17\b|one value of column 1", message)


def test_every_copy_of_a_fill_value_is_counted(rng, small_blocks):
    rows = rng.normal(size=(3000, 1))
    rows[::10] = -9999
    (message,) = warnings_of(unfitted(1), rows)
    assert "with rows 0, 10, 20, 30, 40, 50, 60, 70 and 292 more," in message


def test_rows_that_a_flag_explains_and_rare_amounts_are_no_outliers(rng):
    flag = rng.random(5000) < 0.01
    assert not warnings_of(unfitted(1), np.column_stack([flag, 100 * flag + rng.normal(size=5000)]))
    assert not warnings_of(unfitted(1), (flag * rng.lognormal(5, 1, 5000))[:, None])


def test_a_low_count_is_no_collapse(rng):
    counts = np.append(rng.poisson(0.15, 1000), rng.poisson(50, 2000))[:, None]
    search = GaussianMixtureSearch(range(1, 5), random_state=0)
    assert not warnings_of(search, counts)
    assert search.best_params_["n_components"] == 2


@pytest.mark.parametrize("share", [0.1, 0.6])
def test_a_search_says_that_the_zeros_of_an_amount_ruled_out_better_fits(rng, share):
    amounts = np.where(rng.random(3000) < share, 0, 5 + rng.normal(size=3000)).round(3)[:, None]
    search = GaussianMixtureSearch(range(1, 5), random_state=0)
    messages = " ".join(warnings_of(search, amounts))
    assert "one value of column 0, and could not win" in messages
    assert not warnings_of(search.set_params(reg_covar=0.01), amounts)
    assert search.best_params_["n_components"] == 2


@pytest.mark.parametrize("n_rows", [50, 3000])
def test_rows_are_named_only_if_they_multiply_a_variance(rng, n_rows):
    n_named = 0
    for _ in range(20):
        values = rng.lognormal(0, 2, n_rows)
        for message in warnings_of(unfitted(1), values[:, None]):
            named = list(map(int, re.search(r"with rows? ([\d, ]+),", message)[1].split(",")))
            assert values.var() > 4 * np.delete(values, named).var()
            n_named += 1
    assert 0 < n_named < 10


@pytest.mark.parametrize("n_rows", [50, 3000])
def test_skewed_and_distant_clusters_and_rare_flags_are_no_outliers(rng, kind, n_rows):
    distant = blobs([[0, 0], [1e6, 0], [0, 1e6]], n_rows)[0]
    flagged = np.column_stack([rng.normal(size=n_rows), np.arange(n_rows) == 7])
    for rows in (rng.exponential(size=(n_rows, 3)), distant, distant.round(), flagged):
        assert "Outliers" not in " ".join(warnings_of(unfitted(2, kind), rows))


def test_an_ordinary_fit_does_not_search_all_the_rows_for_outliers(kind, monkeypatch):
    monkeypatch.delattr(_diagnosis, "_tails")
    assert not warnings_of(unfitted(2, kind), blobs([[0, 0], [1e6, 1e6]], 3000)[0])


@pytest.mark.parametrize("decimals", [3, 15])
@pytest.mark.parametrize("estimator", [GaussianMixture, BayesianGaussianMixture])
def test_a_component_on_the_zeros_of_an_amount_is_named(rng, decimals, estimator):
    amounts = np.where(rng.random(2000) < 0.6, 0, 5 + rng.normal(size=2000)).round(decimals)
    model = estimator(n_components=2, random_state=0)
    (message,) = warnings_of(model, pd.DataFrame({"paid": amounts}))
    zeros = model.means_.argmin()
    assert f"Component {zeros}: collapsed on one value of column 'paid'" in message
    assert_allclose(model.weights_[zeros], np.mean(amounts == 0), atol=0.002)


@pytest.mark.parametrize("seed", range(4))
def test_popular_values_win_no_search(seed):
    tips = np.loadtxt(ROOT / "tests/data/tips.csv", skiprows=1)[:, None]
    assert not warnings_of(search := GaussianMixtureSearch(random_state=seed), tips)
    assert search.best_params_["n_components"] in (2, 3)
    assert search.best_estimator_.covariances_.min() > 0.1**2


def test_a_component_on_an_exact_line_is_named(rng):
    rows = np.vstack([X, 30 + rng.normal(size=(200, 1)).repeat(2, axis=1)])
    (message,) = warnings_of(model := unfitted(3), rows)
    assert (
        f"Component {model.predict(rows[-1:])[0]}: collapsed on an exact linear relation" in message
    )


@pytest.mark.parametrize(
    "init_params", ["auto", "kmeans", "k-means++", "random", "random_from_data"]
)
@pytest.mark.parametrize("max_iter", [0, 100])
@pytest.mark.parametrize("count", [1, 3])
def test_weights_sum_to_one(init_params, max_iter, count):
    model = unfitted(count, init_params=init_params, max_iter=max_iter)
    messages = warnings_of(model, X[:10] if count == 1 else X)
    assert abs(model.weights_.sum() - 1) < 1e-15 and model.weights_.max() <= 1
    assert model.to_sklearn().sample(5)[0].shape == (5, 2)
    assert not messages or (max_iter and count > 1)


@pytest.mark.parametrize("shape", [(2, 1), (3, 20), (50, 3)])
@pytest.mark.parametrize("spread", [0, 1])
def test_as_many_components_as_rows(rng, kind, dtype, shape, spread):
    rows = (5 + spread * rng.normal(size=shape)).astype(dtype)
    model = unfitted(len(rows), kind)
    assert len(warnings_of(model, rows)) == 1
    assert_valid(model, rows)


def test_each_class_of_problem_has_one_warning(rng):
    rows = np.vstack([rng.normal(size=(500, 12)), np.full((200, 12), 20.5), np.full((1, 12), -1e4)])
    with pytest.warns(ConvergenceWarning) as caught:
        unfitted(4, max_iter=2, means_init=rows[[0, 1, 500, 700]]).fit(rows)
    assert [each.category for each in caught] == [ConvergenceWarning, DegenerateFitWarning]
    unconverged, degenerate = (str(each.message) for each in caught)
    assert "max_iter" in unconverged and "Component 3: too few rows" in degenerate
    assert "columns 0, 1, 2, 3, 4, 5, 6, 7 and 4 more" in degenerate


@pytest.mark.parametrize("fill", [1e20, 9.96921e36, -3.4028235e38])
@pytest.mark.parametrize("init_params", ["auto", "kmeans"])
def test_the_largest_fill_values_are_named(rng, fill, init_params):
    for n_rows in range(50, 250, 7):
        values = np.append(fill, rng.normal(size=n_rows))[:, None]
        (message,) = warnings_of(GaussianMixture(init_params=init_params), values)
        assert "with row 0," in message
