"""GaussianMixtureImputer, and the deviations of `impute`."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.impute import KNNImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import parametrize_with_checks

from benchmarks.naive import missing
from fastmix import GaussianMixture, GaussianMixtureImputer
from tests.helpers import blobs, parameters_of, through_pickle, with_gaps

IRIS = load_iris().data


def rmse(imputer, rows, share=0.2):
    gappy = with_gaps(rows, share)
    return np.sqrt(np.mean((imputer.fit_transform(gappy) - rows)[np.isnan(gappy)] ** 2))


@parametrize_with_checks([GaussianMixtureImputer()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_deviations_match_plain_formulas(kind, dtype):
    model, rows = (
        GaussianMixture(3, covariance_type=kind, random_state=0).fit(IRIS),
        with_gaps(IRIS, 0.4).astype(dtype),
    )
    found = missing.expect(rows, *parameters_of(model), kind)
    squares = (found.filled - found.imputed()[:, None]) ** 2 + found.spreads.diagonal(0, 2, 3)
    filled, deviations = model.impute(rows, return_std=True)
    assert deviations.dtype == dtype and not deviations[~np.isnan(rows)].any()
    assert_equal(filled, model.impute(rows))
    assert_allclose(deviations**2, np.einsum("nk,nkd->nd", found.resp, squares), 1e-6, 1e-12)
    lazy = model.impute(da.from_array(rows, (40, -1)), return_std=True)
    assert_equal(da.compute(*lazy), (filled, deviations))


def test_deviations_survive_a_large_offset():
    model = GaussianMixture.from_parameters(
        [0.5, 0.5], [[0, 1e9 - 1], [0, 1e9 + 1]], [np.eye(2)] * 2
    )
    assert_allclose(model.impute([[0, np.nan]], return_std=True)[1], [[0, 2**0.5]])


@pytest.mark.parametrize("load", [load_iris, load_wine, load_breast_cancer])
def test_it_beats_neighbours_on_real_tables(load):
    rows = scale(load().data)
    assert rmse(GaussianMixtureImputer(), rows) < rmse(KNNImputer(), rows)


@pytest.mark.parametrize("shape", [(60, 40), (20, 50), (300, 5)])
def test_on_noise_it_is_as_good_as_the_column_means(rng, shape):
    rows = rng.normal(size=shape)
    assert rmse(GaussianMixtureImputer(), rows) < 1.1


@pytest.mark.parametrize("size", [200, 5000])
def test_it_follows_clusters_that_no_line_fits(size):
    rows = blobs([[0, 0], [10, 10], [20, 0], [30, 10]], size)[0]
    imputer = GaussianMixtureImputer(random_state=0).fit(rows)
    errors = imputer.transform(rows * [1, np.nan])[:, 1] - rows[:, 1]
    assert imputer.n_components_ >= 4 and errors.std() < 1.1


def test_units_and_offsets_do_not_matter():
    rows, units, offsets = with_gaps(IRIS, 0.2), np.array([1e-6, 1, 1e6, 3]), [0, 1e6, 0, -5]
    moved = GaussianMixtureImputer().fit_transform(rows * units + offsets)
    assert_allclose((moved - offsets) / units, GaussianMixtureImputer().fit_transform(rows), 1e-6)


def test_known_cells_stay_and_a_constant_column_gets_its_value(dtype):
    rows = with_gaps(np.column_stack([IRIS, np.full(150, 0.1)]), 0.2).astype(dtype)
    before, filled = rows.copy(), through_pickle(GaussianMixtureImputer().fit(rows)).transform(rows)
    assert_equal(rows, before)
    assert_equal(np.where(np.isnan(rows), np.nan, filled), rows)
    assert filled.dtype == dtype and (filled[:, 4] == dtype(0.1)).all()


def test_weights_count_as_rows():
    rows, weights = with_gaps(IRIS, 0.2), np.arange(150) % 4
    weighted = GaussianMixtureImputer().fit(rows, sample_weight=weights)
    repeated = GaussianMixtureImputer().fit(rows.repeat(weights, axis=0))
    assert_allclose(weighted.transform(rows), repeated.transform(rows), 1e-6)


def test_dask_with_gaps_gives_the_array_s_result():
    rows = with_gaps(IRIS, 0.2)
    lazy = GaussianMixtureImputer().fit_transform(da.from_array(rows, (40, -1)))
    assert_allclose(lazy.compute(), GaussianMixtureImputer().fit_transform(rows), 1e-7)


def test_in_a_pipeline_it_keeps_names_and_the_index():
    frame = pd.DataFrame(with_gaps(IRIS, 0.1), np.arange(150)[::-1], list("abcd"))
    pipeline = make_pipeline(GaussianMixtureImputer(3), LogisticRegression(max_iter=500))
    pipeline.set_output(transform="pandas").fit(frame, load_iris().target)
    filled = pipeline[0].transform(frame)
    assert filled.index.equals(frame.index) and list(pipeline[1].feature_names_in_) == list("abcd")
    assert pipeline[0].n_components_ == 3
    assert_equal(pipeline[0].mixture_.impute(frame), filled.to_numpy())


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (pd.DataFrame({"a": [1, 2, 3], "b": np.nan}), {}, "only NaN in column 1.*'b'"),
        ([[1, np.nan], [np.inf, 2], [0, 1]], {}, "row 1"),
        (IRIS * [1, 1e200, 1, 1], {}, "column 1 overflows"),
        (IRIS, {"n_components": 0}, "n_components"),
        (IRIS, {"n_components": 151}, "n_components"),
    ],
)
def test_bad_input_is_named(rows, options, message):
    with pytest.raises(ValueError, match=message):
        GaussianMixtureImputer(**options).fit(rows)


@pytest.mark.parametrize(("n_rows", "n_known"), [(2000, 40), (50_000, 200)])
def test_it_learns_a_column_that_is_rarely_known(rng, n_rows, n_known):
    rows = rng.normal(size=(n_rows, 4))
    rows[:, 0] += 50 + 10 * rows[:, 1]
    gappy = rows.copy()
    gappy[n_known:, 0] = np.nan
    errors = GaussianMixtureImputer(random_state=0).fit_transform(gappy) - rows
    assert np.sqrt(np.mean(errors[:, 0] ** 2)) < 1.15


@pytest.mark.parametrize("value", [510, -9999])
def test_one_bad_cell_does_not_spoil_other_rows(value):
    rows = np.vstack([with_gaps(IRIS, 0.15), [value, 3, 4, 1]])
    errors = (GaussianMixtureImputer().fit_transform(rows)[:-1] - IRIS)[np.isnan(rows[:-1])]
    assert np.sqrt(np.mean(errors**2)) < 0.4


@pytest.mark.parametrize("distance", [10, 1000])
def test_far_clusters_keep_their_own_correlations(distance):
    rng = np.random.default_rng(1)
    rows = blobs(distance * rng.normal(size=(6, 6)), 50, deviations=0.3)[0] + rng.normal(
        size=(300, 1)
    )
    assert rmse(GaussianMixtureImputer(), rows, 0.1) < 0.42  # the best is 0.33
