"""Columns that the rows say little about must not decide a class, a size or a filled value."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris

from fastmix import GaussianMixtureClassifier, GaussianMixtureImputer, GaussianMixtureSearch
from tests.helpers import blobs

X, y = load_iris(return_X_y=True)


def classifier(rows, labels):
    return GaussianMixtureClassifier(random_state=0).fit(rows, labels)


@pytest.mark.parametrize("seed", range(4))
def test_all_the_levels_of_a_one_hot_code_favour_no_class(seed):
    rng = np.random.default_rng(seed)
    labels = rng.random(1150) < 0.12
    rows = np.column_stack([rng.normal(size=1150) + labels, np.eye(2)[rng.integers(2, size=1150)]])
    assert classifier(rows[:150], labels[:150]).score(rows[150:], labels[150:]) > 0.85


@pytest.mark.parametrize("redundant", [np.zeros(150), np.full(150, 2024), X[:, 0] - 3 * X[:, 2]])
def test_a_redundant_column_that_changes_later_does_not_change_the_probabilities(redundant):
    model = classifier(np.column_stack([X, redundant]), y)
    before, after = (model.predict_proba(np.column_stack([X, redundant + each])) for each in (0, 5))
    assert_allclose(after, before, atol=1e-5)


@pytest.mark.parametrize("n_known", [1, 3, 6, 10])
def test_a_rarely_known_column_of_noise_does_no_harm(rng, n_known):
    rows = np.column_stack([X, rng.normal(size=150)])
    gappy = rows[::2].copy()
    gappy[rng.permutation(75)[n_known:], -1] = np.nan
    assert classifier(gappy, y[::2]).score(rows[1::2], y[1::2]) > 0.9


@pytest.mark.parametrize("column", range(4))
def test_a_class_that_never_has_some_column_is_still_found(column):
    gappy = X[::2].copy()
    gappy[y[::2] == 2, column] = np.nan
    assert classifier(gappy, y[::2]).score(X[1::2], y[1::2]) > 0.9


def test_the_imputer_doubts_a_regression_on_five_cells(rng):
    rows = rng.normal(size=(300, 8))
    known, rows[5:, 0] = rows[:5, 0], np.nan
    deviations = GaussianMixtureImputer().fit(rows).mixture_.impute(rows, return_std=True)[1]
    assert deviations[5:, 0].mean() > 0.7 * known.std()


@pytest.mark.parametrize("value", [0, 2024, 1.7e9])
@pytest.mark.parametrize("scale", [1, 1e-3])
def test_a_constant_column_does_not_change_the_size_that_a_search_chooses(value, scale):
    rows = np.column_stack([blobs([[0, 0], [6, 6]], 100)[0] * [scale, 2 * scale], [value] * 200])
    assert GaussianMixtureSearch(random_state=0).fit(rows).best_params_["n_components"] == 2
