"""Mixtures made from parameters, from scikit-learn's, and from some of their own columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn import mixture as reference
from sklearn.exceptions import NotFittedError

from benchmarks.naive import gaussian as naive
from benchmarks.naive.missing import expect
from fastmix import GaussianMixture
from tests.helpers import assert_valid, matrices_of, parameters_of, through_pickle
from tests.support import draw

FRAME = pd.DataFrame(draw("full", gap=4).X, columns=list("abcde"))


@pytest.fixture
def sample(kind):
    return draw(kind, shape=(50, 5, 3), gap=2)


@pytest.fixture
def model(sample, kind):
    return GaussianMixture.from_parameters(*sample[1:], kind)


@pytest.fixture
def named():
    return GaussianMixture(3, random_state=0).fit(FRAME)


def test_from_parameters_is_fitted_and_owns_its_arrays(model, sample, kind):
    resp, scores = naive.responsibilities(*sample, kind)
    sample.means[:] = 0
    assert_allclose(through_pickle(model).score_samples(sample.X), scores)
    assert_allclose(model.predict_proba(sample.X), resp, atol=1e-12)
    assert (model.n_components, model.n_features_in_) == (3, 5)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("weights", value) for value in ([0.5, 0.6], [1], [2, -1])],
        *[("means", value) for value in ([0, 1], [[0, 0], [np.nan, 0]])],
        *[("covariances", [matrix] * 2) for matrix in (np.ones((2, 2)), [[1, 0.5], [0, 1]], 1)],
        ("covariance_type", "round"),
    ],
)
def test_bad_parameters_are_named(name, value):
    valid = {"weights": [0.5, 0.5], "means": np.eye(2), "covariances": [np.eye(2)] * 2}
    with pytest.raises(ValueError, match=name):
        GaussianMixture.from_parameters(**valid | {name: value})


def test_conversion_both_ways(kind, dtype):
    frame = FRAME.astype(dtype)
    theirs = reference.GaussianMixture(3, covariance_type=kind, random_state=0).fit(frame)
    ours = through_pickle(GaussianMixture.from_sklearn(theirs))
    assert_allclose(ours.score_samples(frame), theirs.score_samples(frame), 1e-5)
    assert_allclose(ours.bic(frame), theirs.bic(frame), 1e-5)
    assert_equal(vars(ours.to_sklearn()), vars(theirs))
    assert not np.shares_memory(ours.to_sklearn().means_, ours.means_)


def test_scikit_learn_can_use_and_refit_a_default_model(kind):
    ours = GaussianMixture(3, covariance_type=kind, random_state=0).fit(FRAME)
    theirs = ours.to_sklearn()
    assert type(theirs) is reference.GaussianMixture
    assert_allclose(theirs.score_samples(FRAME), ours.score_samples(FRAME))
    theirs.set_params(warm_start=True).fit(FRAME)
    assert_allclose(theirs.score(FRAME), ours.score(FRAME), atol=1e-5)


def test_conversion_needs_a_fitted_plain_mixture():
    with pytest.raises(TypeError, match="model must be"):
        GaussianMixture.from_sklearn(reference.BayesianGaussianMixture())
    with pytest.raises(NotFittedError):
        GaussianMixture.from_sklearn(reference.GaussianMixture())
    with pytest.raises(NotFittedError):
        GaussianMixture().to_sklearn()


@pytest.mark.parametrize("columns", [[3, 0], [2], [4, 3, 2, 1, 0]])
def test_marginal_matches_plain_loops(model, sample, kind, columns):
    rows = np.where(np.isin(range(5), columns), sample.X, np.nan)
    expected = expect(rows, *sample[1:], kind).log_likelihood
    assert_allclose(model.marginal(columns).score_samples(rows[:, columns]), expected)


@pytest.mark.parametrize("columns", [[3, 0], [2], [4, 1, 2, 0]])
def test_condition_matches_plain_loops(model, sample, kind, columns):
    rest = ~np.isin(range(5), columns)
    resp, _, filled, spreads = expect(np.where(rest, np.nan, sample.X[:1]), *sample[1:], kind)
    found = model.condition(columns, sample.X[0, columns])
    assert found.covariance_type == kind
    assert_allclose(found.weights_, resp[0])
    assert_allclose(found.means_, filled[0][:, rest])
    assert_allclose(matrices_of(found), spreads[0][:, rest][:, :, rest], atol=1e-12)


def test_a_bivariate_normal():
    model = GaussianMixture.from_parameters([1], [[0, 0]], [[[1, 0.8], [0.8, 1]]])
    found = model.condition(0, 1)
    assert_allclose([found.means_.item(), found.covariances_.item()], [0.8, 0.36])
    assert_allclose(model.impute([[1, np.nan]]), [[1, 0.8]])


@pytest.mark.parametrize("value", [1e3, -1e9, 1e200])
def test_values_far_from_every_component(model, value):
    found = model.condition([0, 1], [value, value])
    assert_valid(found, found.means_[[found.weights_.argmax()]])


@pytest.mark.parametrize("columns", [["b", "e"], [1, -1], FRAME.columns.isin(["b", "e"])])
def test_columns_are_names_positions_or_a_mask(named, columns):
    assert list(named.marginal(columns).feature_names_in_) == ["b", "e"]
    assert_array_equal(named.marginal(columns).means_, named.means_[:, [1, 4]])
    assert list(named.condition(columns, [0, 0]).feature_names_in_) == ["a", "c", "d"]


@pytest.mark.parametrize("form", [dict, pd.Series])
def test_labelled_values_are_read_by_name(named, form):
    found = named.condition(["a", "b"], form({"b": 2.0, "a": 1.0}))
    assert_equal(parameters_of(found), parameters_of(named.condition(["a", "b"], [1, 2])))


@pytest.mark.parametrize("columns", [[], [5], [0, 0], ["z"], [0.5], [[0, 1]], [True], None])
def test_bad_columns_are_named(named, columns):
    with pytest.raises(ValueError, match="columns"):
        named.marginal(columns)
    with pytest.raises(ValueError, match="columns"):
        named.condition(columns, [0])


@pytest.mark.parametrize("values", [[0], [0, np.nan], ["x", "y"], {"a": 0, "c": 0}])
def test_bad_values_are_named(named, values):
    with pytest.raises(ValueError, match="values"):
        named.condition([0, 1], values)


def test_conditioning_must_leave_a_column(named):
    with pytest.raises(ValueError, match="columns must leave"):
        named.condition(range(5), np.zeros(5))


@pytest.mark.parametrize(
    ("columns", "values", "expected"),
    [
        ([2, 0], pd.Series({0: 0.0, 2: 10.0}), [10, 0]),
        ([2, 0], {0: 0.0, 2: 10.0}, [10, 0]),
        ([1, 0], pd.Series([3.0, 4.0]), [4, 3]),
        ([2, 0], pd.Series([3.0, 4.0, 5.0]), [5, 3]),
        ([2, 0], pd.Series([3.0, 4.0]), [3, 4]),  # a default index that cannot be labels
    ],
)
def test_values_with_integer_labels_are_read_by_label(columns, values, expected):
    model = GaussianMixture.from_parameters([1], [[0, 0, 0]], [[[2, 1, 0], [1, 3, 2], [0, 2, 4]]])
    assert_equal(model.condition(columns, values).means_, model.condition(columns, expected).means_)
    with pytest.raises(ValueError, match="no entry for the column 2"):
        model.condition([2, 0], pd.Series({0: 0.0, 3: 1.0}))
