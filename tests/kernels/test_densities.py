"""log_density and responsibilities, against the plain loops."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.naive import gaussian as naive
from fastmix.kernels import log_density, responsibilities
from tests.support import CONDITIONS, TOLERANCE, draw, odd_shape

pytestmark = pytest.mark.usefixtures("planning")


def check_against_loops(sample, kind):
    X, _, means, covariances = sample
    actual = log_density(X, means, covariances, kind), *responsibilities(*sample, kind)
    right = naive.log_density(X, means, covariances, kind), *naive.responsibilities(*sample, kind)
    tolerance = TOLERANCE[X.dtype.type]
    for result, expected in zip(actual, right, strict=True):
        assert (result.shape, result.dtype) == (expected.shape, X.dtype)
        assert_allclose(result, expected, rtol=tolerance, atol=tolerance, equal_nan=False)
    assert_allclose(actual[1].sum(axis=1), 1, rtol=16 * np.finfo(X.dtype).eps)


@pytest.mark.parametrize("gap", [1, 25, 1e4])
def test_odd_shapes(kind, dtype, gap):
    for seed in range(16):
        check_against_loops(draw(kind, dtype, odd_shape(seed), seed=seed, gap=gap), kind)


@pytest.mark.parametrize("condition", CONDITIONS)
def test_hard_conditions(kind, dtype, condition):
    check_against_loops(draw(kind, dtype, **CONDITIONS[condition]), kind)


@pytest.mark.parametrize("shape", [(70, 260, 2), (70, 2, 700), (3000, 20, 9)])
def test_many_features_components_or_parts(kind, dtype, shape):
    check_against_loops(draw(kind, dtype, shape), kind)


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_scales_near_the_limits_of_float64(kind, scale):
    check_against_loops(draw(kind, scale=scale), kind)


def test_several_row_blocks(kind, dtype, small_blocks):
    check_against_loops(draw(kind, dtype, (901, 3, 2)), kind)


def test_a_single_mean_needs_no_component_axis(kind):
    X, _, means, covariances = draw(kind, shape=(9, 3, 1))
    expected = naive.log_density(X, means[0], covariances, kind)
    for given in (covariances, covariances if kind == "tied" else covariances[0]):
        result = log_density(X, means[0], given, kind)
        assert result.shape == (9,)
        assert_allclose(result, expected, rtol=1e-9)


@pytest.mark.parametrize("triangle", ["upper", "lower"])
def test_precisions_cholesky_instead_of_covariances(kind, dtype, triangle):
    X, weights, means, covariances = sample = draw(kind, dtype)
    if kind in ("diag", "spherical"):
        factors = covariances**-0.5
    elif triangle == "lower":
        factors = np.linalg.cholesky(np.linalg.inv(covariances))
    else:
        factors = np.triu(np.linalg.inv(np.linalg.cholesky(covariances)).swapaxes(-1, -2))
    given = {"covariance_type": kind, "precisions_cholesky": factors}
    expected = naive.log_density(X, means, covariances, kind)
    assert_allclose(log_density(X, means, **given), expected, rtol=TOLERANCE[dtype])
    expected = naive.responsibilities(*sample, kind)[0]
    assert_allclose(responsibilities(X, weights, means, **given)[0], expected, TOLERANCE[dtype])


@pytest.mark.parametrize("weights", [[0, 0.5, 0.5], [1, 0, 0], [1e-300, 1, 1e-60]])
def test_zero_and_tiny_weights(kind, dtype, weights):
    check_against_loops(draw(kind, dtype)._replace(weights=weights), kind)


def test_a_density_that_overflows_has_a_finite_logarithm(kind, dtype):
    matrix, variances = 1e-10 * np.eye(70), np.full((1, 70), 1e-10)
    covariances = {"full": [matrix], "tied": matrix, "diag": variances, "spherical": [1e-10]}[kind]
    X = np.ones((1, 70), dtype)
    resp, scores = responsibilities(X, [1], X, covariances, kind)
    assert resp == 1
    assert_allclose([scores[0], log_density(X, X, covariances, kind)[0, 0]], 741.58, atol=0.005)


def test_a_row_far_from_every_component(kind, dtype):
    sample = draw(kind, dtype)
    sample.X[7] = 1e6
    resp, scores = responsibilities(*sample, kind)
    assert_allclose(resp.sum(axis=1), 1, rtol=1e-6)
    assert_allclose(scores, naive.responsibilities(*sample, kind)[1], rtol=TOLERANCE[dtype])


def test_squares_that_overflow_float32_spoil_no_other_row(kind):
    sample = draw(kind, np.float32)
    expected = naive.responsibilities(*sample, kind)
    sample.X[-1, 2] = 9.97e36
    resp, scores = responsibilities(*sample, kind)
    assert_allclose(resp[:-1], expected[0][:-1], atol=1e-4)
    assert_allclose(scores[:-1], expected[1][:-1], rtol=1e-4)
    assert resp[-1].sum() == pytest.approx(1)
    assert scores[-1] < -1e38


def test_overflow_for_one_component_gives_it_no_share():
    X, means = [[1e200, 1e200]], np.zeros((2, 2))
    covariances = [1e-250 * np.array([[1, 0.5], [0.5, 1]]), 1e200 * np.eye(2)]
    assert_allclose(log_density(X, means, covariances), [[-np.inf, -1e200]])
    assert_array_equal(responsibilities(X, [0.5, 0.5], means, covariances)[0], [[0, 1]])
