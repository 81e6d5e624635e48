"""Distinct values and their weights, against NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastmix._data.dense import ArraySource
from fastmix.mixture._columns import MOST_VALUES, tally_columns


@pytest.mark.parametrize("n_rows", [300, 9000])
def test_values_and_masses(rng, dtype, n_rows):
    spreads = np.geomspace(0.1, 3000, 11)
    X = ((rng.normal(size=(n_rows, 11)) * spreads).round() / 10).astype(dtype)  # with some -0
    X[rng.random(X.shape) < 0.1], weights = np.nan, rng.uniform(0.5, 2, n_rows)
    columns = np.arange(1, 11)
    tally = tally_columns(ArraySource(X, weights, allow_nan=True), columns)
    for column, values, masses, size in zip(X.T[columns], *tally, tally.sizes(), strict=True):
        distinct, places = np.unique(column[column == column], return_inverse=True)
        assert size == min(len(distinct), MOST_VALUES + 1)
        if size <= MOST_VALUES:
            assert_array_equal(values[:size], distinct)
            assert_allclose(
                masses[:size] * weights.mean(), np.bincount(places, weights[column == column])
            )
