"""The error bounds of the vector exp and log."""

import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_array_equal

from fastmix._engine.elementary import LOWEST_EXPONENT, exp, log
from fastmix._engine.simd import lanes, load, store

# The largest relative errors, in units of the dtype's epsilon, with or without fused multiply-add.
EXP_BOUND = {np.float32: 3, np.float64: 5}
LOG_BOUND = {np.float32: 2.5, np.float64: 2.5}

needs_wide_reference = pytest.mark.skipif(
    np.finfo(np.longdouble).nmant <= 52, reason="the reference needs more bits than float64"
)


@njit
def _both(x, cutoff, out):
    for t in range(0, len(x), lanes(x, 1)):
        block = load(x, (t,), 1, lanes(x, 1))
        store(out, (0, t), exp(block, cutoff))
        store(out, (1, t), log(block))


def exp_and_log(x, cutoff=None):
    padded = np.resize(x, len(x) + -len(x) % 16)
    out = np.empty((2, len(padded)), x.dtype)
    _both(padded, cutoff or LOWEST_EXPONENT[x.dtype], out)
    return out[:, : len(x)]


def worst_error(actual, exact):
    return np.abs(actual / exact - 1).max() / np.finfo(actual.dtype).eps


@needs_wide_reference
def test_exp_is_within_its_bound(rng, dtype):
    lowest = LOWEST_EXPONENT[np.dtype(dtype)]
    seams = np.arange(-0.5, lowest / np.log(2), -1) * np.log(2)
    spread = rng.uniform(lowest, 0, 500_000), -np.logspace(-30, 1, 200_000)
    x = np.concatenate([*spread, seams, seams * (1 + 1e-7), [lowest]]).astype(dtype)
    assert worst_error(exp_and_log(x)[0], np.exp(x.astype(np.longdouble))) < EXP_BOUND[dtype]


@needs_wide_reference
def test_log_is_within_its_bound(rng, dtype):
    info = np.finfo(dtype)
    anywhere = 2 ** rng.uniform(info.minexp, info.maxexp - 1, 200_000)
    near_one = 1 + np.arange(-1000, 1000) * info.eps
    x = np.concatenate([anywhere, rng.uniform(0.5, 4, 500_000), near_one, [info.tiny, info.max]])
    x = x[x.astype(dtype) != 1].astype(dtype)
    assert worst_error(exp_and_log(x)[1], np.log(x.astype(np.longdouble))) < LOG_BOUND[dtype]


def test_special_values_of_exp(dtype):
    x = np.array([0, -0.0, -25.001, -1e4, np.finfo(dtype).min, -np.inf, np.nan, -25], dtype)
    result = exp_and_log(x, cutoff=-25.0)[0]
    assert_array_equal(result[:-1], [1, 1, 0, 0, 0, 0, np.nan])
    assert result[-1] == pytest.approx(np.exp(-25), rel=1e-6, abs=0)


def test_special_values_of_log(dtype):
    assert_array_equal(exp_and_log(np.array([1, np.nan, np.inf], dtype))[1], [0, np.nan, np.nan])
