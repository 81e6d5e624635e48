"""weighted_moments and merge_moments, against the plain loops."""

import functools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.naive import gaussian as naive
from fastmix.kernels import merge_moments, weighted_moments
from tests.support import CONDITIONS, TOLERANCE, assert_same_gaussians, draw, odd_shape

pytestmark = pytest.mark.usefixtures("planning")


def rows_and_resp(kind, *arguments, **options):
    sample = draw(kind, *arguments, **options)
    return sample.X, naive.responsibilities(*sample, kind)[0].astype(sample.X.dtype)


def assert_moments_of(X, resp, kind, actual=None):
    actual, tolerance = actual or weighted_moments(X, resp, kind), TOLERANCE[X.dtype.type]
    expected = naive.weighted_moments(X, resp, kind)
    assert_allclose(actual.mass, expected.mass, rtol=tolerance)
    assert_same_gaussians(actual[1:], expected[1:], kind, tolerance)


@pytest.mark.parametrize("gap", [1, 25, 1e4])
def test_odd_shapes(kind, dtype, gap):
    """Many of these covariances are singular, so errors are measured against the largest entry."""
    for seed in range(16):
        X, resp = rows_and_resp(kind, dtype, odd_shape(seed), seed=seed, gap=gap)
        resp[resp < 1e-20] = 0
        actual, expected = weighted_moments(X, resp, kind), naive.weighted_moments(X, resp, kind)
        for result, right in zip(actual, expected, strict=True):
            assert (result.shape, result.dtype) == (right.shape, np.float64)
            assert_allclose(result, right, atol=TOLERANCE[dtype] * abs(right).max() + 1e-20, rtol=0)


@pytest.mark.parametrize("condition", CONDITIONS)
def test_hard_conditions(kind, dtype, condition):
    assert_moments_of(*rows_and_resp(kind, dtype, **CONDITIONS[condition]), kind)


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_scales_near_the_limits_of_float64(kind, scale):
    assert_moments_of(*rows_and_resp(kind, scale=scale), kind)


@pytest.mark.parametrize("n_features", [6, 19, 41])
def test_sparse_and_dense_responsibilities_side_by_side(rng, dtype, n_features):
    X = rng.normal(size=(1500, n_features)).astype(dtype)
    shares = [1, 0.6, 0.3, *[0.06] * 21]
    resp = rng.random((1500, 24)) * (rng.random((1500, 24)) < shares)
    resp[:600, 2] = 0
    assert_moments_of(X, resp.astype(dtype), "full")


def test_sorted_clusters_over_several_row_blocks(kind, dtype, small_blocks):
    """The first rows then say nothing about where most of the means are."""
    for gap in (1, 25, 1e6):
        X, resp = rows_and_resp(kind, dtype, (1201, 5, 3), gap=gap)
        order = resp.argmax(axis=1).argsort()
        assert_moments_of(X[order], resp[order], kind)


def test_several_parts(kind, dtype):
    assert_moments_of(*rows_and_resp(kind, dtype, (4100, 21, 7)), kind)


def test_a_huge_row_without_weight_changes_nothing(kind, dtype):
    for row in (0, -1):
        X, resp = rows_and_resp(kind, dtype)
        X[row], resp[row] = 9.97e36, 0
        assert_moments_of(X, resp, kind)


@pytest.mark.parametrize("factor", [1e-60, 1e-43, 1e-30, 1e30, 1e60])
@pytest.mark.parametrize("columns", [0, slice(None)], ids=["one", "all"])
def test_the_scale_of_the_weights_does_not_matter(kind, dtype, factor, columns):
    X, resp = rows_and_resp(kind, dtype, scale=1e-6)
    resp = resp.astype(np.float64)
    resp[:, columns] *= factor
    assert_moments_of(X, resp, kind)


def test_zero_mass_gives_zeros(kind, dtype):
    X, resp = rows_and_resp(kind, dtype, offset=5)
    resp[:, 1] = 0
    actual, expected = weighted_moments(X, resp, kind), naive.weighted_moments(X, resp, kind)
    for result, right in zip(actual, expected, strict=True):
        assert_allclose(result, right, atol=TOLERANCE[dtype] * abs(right).max())
        assert_array_equal(result[right == 0], 0)
    assert not any(part.any() for part in weighted_moments(X, 0 * resp, kind))


def test_a_constant_column_has_no_negative_variance(rng, kind, dtype):
    X, resp = rows_and_resp(kind, dtype)
    X[:, 1:] = rng.normal(size=4) * [1e-3, 1, 1e3, 1e6]
    for columns in (X, X[:, 1:]):
        _, means, covariances = weighted_moments(columns, resp, kind)
        matrices = naive.full_covariances(covariances, kind, *means.shape)
        assert np.diagonal(matrices, axis1=1, axis2=2).min() >= 0
    assert_allclose(means, X[:3, 1:], rtol=1e-15)
    assert_allclose(covariances, 0, atol=1e-18)


@pytest.mark.parametrize("condition", ["overlapping", "distant", "offset"])
def test_merged_chunks_equal_the_whole(kind, condition):
    X, resp = rows_and_resp(kind, shape=(400, 3, 3), **CONDITIONS[condition])
    resp[:100, 0] = resp[150:160] = resp[300:, 1] = 0
    cuts = [1, 100, 150, 160, 300]
    pairs = zip(np.split(X, cuts), np.split(resp, cuts), strict=True)
    chunks = [weighted_moments(*pair, kind) for pair in pairs]
    for ordered in (chunks, chunks[::-1]):
        assert_moments_of(X, resp, kind, functools.reduce(merge_moments, ordered))


def test_merging_nothing_changes_no_bit(kind):
    X, resp = rows_and_resp(kind, offset=1e6)
    some, none = weighted_moments(X, resp, kind), weighted_moments(X, 0 * resp, kind)
    for a, b, expected in [(some, none, some), (none, some, some), (none, none, none)]:
        np.testing.assert_equal(tuple(merge_moments(a, b)), tuple(expected))


@pytest.mark.parametrize("kind", ["tied", "diag"])
def test_shapes_that_fit_two_types(kind):
    X, resp = rows_and_resp(kind, shape=(100, 3, 3))
    a, b = weighted_moments(X[:40], resp[:40], kind), weighted_moments(X[40:], resp[40:], kind)
    assert a._fields == ("mass", "means", "covariances")
    assert_moments_of(X, resp, kind, merge_moments(*pickle.loads(pickle.dumps((a, b)))))
    assert_moments_of(X, resp, kind, merge_moments(tuple(a), list(b), kind))
    with pytest.raises(ValueError, match="pass covariance_type"):
        merge_moments(tuple(a), tuple(b))
    with pytest.raises(ValueError, match="across the covariance types"):
        merge_moments(a, b, "tied" if kind == "diag" else "diag")


GOOD = np.ones(2), np.zeros((2, 3)), np.ones(2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((GOOD, GOOD[:2]), "b must be a tuple"),
        ((([1, -1], *GOOD[1:]), GOOD), "a needs one non-negative mass"),
        ((GOOD, (*GOOD[:2], [1, np.nan])), "b.covariances contains NaN"),
        ((GOOD, (*GOOD[:2], np.ones((2, 3)))), "differ in shape"),
        ((GOOD, GOOD, "full"), "covariances of shape"),
        ((GOOD, GOOD, "round"), "covariance_type must be"),
        ((GOOD, GOOD, ["full"]), "covariance_type must be"),
        (((GOOD[0], GOOD[1] + 1e200, GOOD[2]), GOOD), "overflow"),
    ],
)
def test_bad_moments_cannot_be_merged(arguments, message):
    with pytest.raises(ValueError, match=message):
        merge_moments(*arguments)


@pytest.mark.parametrize("weight", [-1e-60, -1.0])
def test_any_negative_weight_is_named(rng, kind, dtype, weight):
    X, resp = rng.normal(size=(600, 8)).astype(dtype), rng.random((600, 3))
    resp[500, 1] = weight
    with pytest.raises(ValueError, match="resp is negative at row 500"):
        weighted_moments(X, resp, kind)
