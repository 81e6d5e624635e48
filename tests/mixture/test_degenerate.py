"""Degenerate data gives a valid model, and one warning that says what is wrong."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

from fastmix import BayesianGaussianMixture, GaussianMixture
from fastmix.mixture import _outliers
from tests.helpers import (
    assert_nearly_always,
    assert_valid,
    blobs,
    variances_of,
    warnings_of,
    with_gaps,
)

X, LABELS = blobs([[0, 0], [8, 8]], 300)


def unfitted(count, kind="full", seed=0, **options):
    return GaussianMixture(count, covariance_type=kind, random_state=seed, **options)


def test_more_features_than_a_component_has_rows():
    def holds(seed):
        rows = 1000 * np.random.default_rng(seed).standard_normal((60, 30), np.float32)
        messages = warnings_of(model := unfitted(5, seed=seed), rows)
        assert_valid(model, rows)
        return len(messages) == 1 and re.search(r"components? \d.*too few rows", messages[0])

    assert_nearly_always(holds)


def test_a_starved_component_keeps_its_place(kind):
    def holds(seed):
        rows, labels = blobs([[1000, 1000], [1100, 1000], [1000, 1100]], 200, seed)
        model = unfitted(3, kind, seed, warm_start=True).fit(rows)
        starved, means = model.predict([[1000, 1100]])[0], model.means_
        (message,) = warnings_of(model, rows[labels < 2])
        assert_valid(model, rows)
        return f"component {starved} (no rows" in message and np.allclose(model.means_, means)

    assert_nearly_always(holds)


@pytest.mark.parametrize("width", [2, 3], ids=["alone", "with a constant column"])
def test_two_points_for_five_components(kind, width):
    points = np.array([[1.0, 2, 5], [3, 7, 5]])[:, :width]

    def holds(seed):
        messages = warnings_of(model := unfitted(5, kind, seed), points.repeat(500, axis=0))
        assert_valid(model, points)
        masses = [model.weights_ @ (abs(model.means_ - p) < 0.01).all(axis=1) for p in points]
        return np.allclose(masses, 0.5) and len(messages) == 1 and "components" in messages[0]

    assert_nearly_always(holds)


@pytest.mark.parametrize("estimator", [GaussianMixture, BayesianGaussianMixture])
@pytest.mark.parametrize("value", [0, 0.1, 1.7e9, 1e200])
def test_a_constant_column_is_named_and_harmless(estimator, kind, value):
    frame = pd.DataFrame({"a": X[:, 0], "same": value, "b": X[:, 1]})
    model = estimator(n_components=2, covariance_type=kind, random_state=0)
    (message,) = warnings_of(model, frame)
    assert "column 'same' (constant)" in message and "component" not in message
    assert_valid(model, frame)
    assert adjusted_rand_score(LABELS, model.predict(frame)) == 1


def test_a_total_column_is_named_where_it_matters(kind, dtype):
    parts = X.astype(dtype)
    rows = np.column_stack([parts, parts.sum(axis=1)])
    messages = warnings_of(model := unfitted(2, kind), rows)
    assert len(messages) == (kind in ("full", "tied"))
    assert all("column 2 (a linear" in text and "component" not in text for text in messages)
    assert_valid(model, rows)
    assert adjusted_rand_score(LABELS, model.predict(rows)) == 1


def test_a_flag_is_no_collapse(kind):
    rows = np.column_stack([X, LABELS])
    assert not warnings_of(model := unfitted(2, kind), rows)
    assert adjusted_rand_score(LABELS, model.predict(rows)) == 1


def test_a_point_mass_is_named_and_spares_the_others():
    rows = np.vstack([X, np.full((200, 2), 20.5)])
    (message,) = warnings_of(model := unfitted(3), rows)
    point = model.predict(rows[-1:])[0]
    assert f"component {point} (copies of a single row)" in message
    assert_allclose(np.delete(variances_of(model), point, axis=0), 1, atol=0.25)


def test_a_collapsed_candidate_does_not_win():
    def holds(seed):
        rows = np.vstack([blobs([[0, 0], [8, 8]], 100, seed)[0], [[25, -25]]])
        return not warnings_of(unfitted(2, seed=seed), rows)

    assert_nearly_always(holds)


@pytest.mark.parametrize("n_rows", [100, 10_000])
@pytest.mark.parametrize("value", [1e6, -1e9])
def test_an_extreme_outlier_is_never_silent(kind, dtype, n_rows, value):
    rows = np.vstack([blobs([[0, 0], [8, 8]], n_rows)[0], [[0, value]]]).astype(dtype)
    (message,) = warnings_of(model := unfitted(2, kind), rows)
    named = re.search(r"components? ([\d, ]+) \([^)]*outliers", message)[1]
    assert str(model.predict(rows[-1:])[0]) in named


@pytest.mark.parametrize("n_outliers", [1, 5])
@pytest.mark.parametrize("share", [0, 0.05], ids=["complete", "missing cells"])
def test_a_stretched_component_and_its_column_are_named(small_blocks, n_outliers, share):
    rows = with_gaps(blobs([[0, 0], [8, 8]], 3000)[0], share)
    rows[1000 * np.arange(n_outliers)] = [8, 1e6]
    model = unfitted(2, "diag", means_init=[[0, 0], [8, 8]], missing="marginalize")
    (message,) = warnings_of(model, pd.DataFrame(rows, columns=["a", "b"]))
    stretched = model.covariances_[:, 1].argmax()
    assert model.covariances_[stretched, 1] > 1e6
    assert f"component {stretched} (distorted by extreme outliers in column 'b'," in message


def test_an_outlier_that_captures_a_tied_component_is_named():
    rows = np.vstack([X, [[1e6, 1e6]]])
    (message,) = warnings_of(model := unfitted(3, "tied"), rows)
    assert f"component {model.predict(rows[-1:])[0]} (distorted by extreme outliers" in message


@pytest.mark.parametrize("n_rows", [50, 3000])
def test_heavy_tails_and_distant_clusters_are_no_outliers(rng, kind, n_rows):
    shape, distant = (n_rows, 3), blobs([[0, 0], [1e6, 0], [0, 1e6]], n_rows)[0]
    for rows in (rng.standard_cauchy(shape), rng.lognormal(0, 2, shape), distant, distant.round()):
        assert "distorted" not in " ".join(warnings_of(unfitted(2, kind), rows))


def test_an_ordinary_fit_does_not_search_the_rows_for_outliers(kind, monkeypatch):
    monkeypatch.delattr(_outliers, "_tails")
    assert not warnings_of(unfitted(2, kind), blobs([[0, 0], [1e6, 1e6]], 300)[0] * [1, 1e4])


@pytest.mark.parametrize("shape", [(2, 1), (3, 20), (50, 3)])
@pytest.mark.parametrize("spread", [0, 1])
def test_as_many_components_as_rows(rng, kind, dtype, shape, spread):
    rows = (5 + spread * rng.normal(size=shape)).astype(dtype)
    model = unfitted(len(rows), kind)
    assert len(warnings_of(model, rows)) == 1
    assert_valid(model, rows)


def test_several_problems_share_one_warning(rng):
    rows = np.column_stack([rng.normal(size=(500, 2)), np.zeros((500, 10))])
    (message,) = warnings_of(unfitted(3, max_iter=2), rows)
    assert "max_iter" in message and "columns 2, 3, 4, 5, 6, 7, 8, 9 and 2 more" in message
