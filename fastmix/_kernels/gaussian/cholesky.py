"""Inverse Cholesky factors: for a positive definite C, the upper triangular U with U U^T = C^-1."""

import math

import numpy as np

from fastmix._engine.jit import inline
from fastmix._engine.launch import Part, kernel
from fastmix._engine.memory import Array, aligned_zeros, reused, strip_lanes
from fastmix._engine.routine import in_python, routine
from fastmix._engine.simd import fill, fma, lanes, load, spread, store
from fastmix._engine.target import BLOCK, STRIP
from fastmix._engine.threads import Split, round_up, split
from fastmix._engine.view import Stack
from fastmix._kernels.gaussian.workspace import padded_features

SUCCESS = -1
_NARROW, _FEW_PRODUCTS = 16, 100_000  # up to either, plain loops beat a launch
_ELIMINATED_CELLS = 1 << 30  # in one launch: a feature visits the whole matrix


@inline
def _eliminate(rows: Array, j: int, height: int, pivots: range, strips: range) -> None:
    """From each of `height` rows, subtract its multiple of every finished row in `pivots`."""
    width, half = lanes(rows, STRIP), rows.shape[1] // 2
    for t in strips:
        block = load(rows, (j, t), height, width)
        for i in range(max(pivots.start, t - half), pivots.stop):
            block = fma(spread(rows, (i, j), height) * -1.0, load(rows, (i, t), 1, width), block)
        store(rows, (j, t), block)


@inline
def _invert(matrix: Array, start: int, stop: int, rows: Array, factor: Array) -> int:
    """Returns the first feature without a positive pivot, or -1."""
    n_features, width, half = len(matrix), lanes(rows, STRIP), rows.shape[1] // 2
    for first in range(start, stop, BLOCK):
        last = min(first + BLOCK, n_features)
        strips = range(first & -width, half + last, width)
        for t in strips:
            store(rows, (first, t), fill(rows, 0.0, BLOCK, width))
        for j in range(first, last):
            for i in range(j, n_features):
                rows[j, i] = matrix[j, i]
            rows[j, half + j] = 1
        _eliminate(rows, first, BLOCK, range(first), strips)
        for j in range(first, last):
            _eliminate(rows, j, 1, range(first, j), strips)
            if not 0 < rows[j, j] < math.inf:
                return j
            scale = 1 / math.sqrt(rows[j, j])
            for t in strips:
                store(rows, (j, t), load(rows, (j, t), 1, width) * scale)
            for i in range(j + 1):
                factor[i, j] = rows[j, half + i]
    return -1


@kernel
def eliminate(
    part: Part,
    matrices: Array,
    start: int,
    stop: int,
    scratch: Array,
    factors: Array,
    failed_at: Array,
) -> None:
    """Upper triangular `factors[c]` with U U^T = inverse of `matrices[c]`.

    Row reduction of [matrix | identity] gives [L^T | inverse of L], and U is the transpose of the
    latter. `scratch[worker]` has whole blocks of rows, and each half is whole strips wide.

    It does the features from `start`, a whole block, to `stop`. To go on from an earlier call,
    each matrix must have scratch of its own.
    """
    for c in range(part.start, part.stop):
        own = c if len(scratch) == len(matrices) else part.worker
        failed_at[c] = _invert(matrices[c], start, stop, scratch[own], factors[c])


@reused
def _elimination_scratch(n_workers: int, n_features: int) -> Array:
    # One strip more than needed keeps power-of-two sizes from sharing cache sets.
    half = round_up(n_features, strip_lanes(np.float64)) + strip_lanes(np.float64)
    return aligned_zeros((n_workers, padded_features(n_features), 2 * half), np.float64)


def _invert_in_steps(matrices: Array, scratch: Array, factors: Array, failed_at: Array) -> None:
    """One wide matrix for each worker, in several launches between which Ctrl-C is handled."""
    count, n_features, _ = matrices.shape
    step = round_up(max(1, _ELIMINATED_CELLS // n_features**2), BLOCK)
    for start in range(0, n_features, step):
        features = start, min(start + step, n_features)
        division = Split(count, 1, count, count)
        eliminate(division, matrices, *features, scratch[:count], factors, failed_at)
        if failed_at.max() >= 0:
            return


@in_python
def _factorise_wide(matrices: Stack, factors: Stack, n_jobs: int) -> int:
    count, n_features, _ = matrices.shape
    division = split(count, n_features**3 / 10 + 20 * n_features**2, n_jobs or None)
    failed_at = np.empty(count, np.int64)
    scratch = _elimination_scratch(division.n_workers, n_features)
    if n_features**3 <= _ELIMINATED_CELLS:
        eliminate(division, matrices, 0, n_features, scratch, factors, failed_at)
    else:
        for first in range(0, count, len(scratch)):
            own = slice(first, first + len(scratch))
            _invert_in_steps(matrices[own], scratch, factors[own], failed_at[own])
    component = int(failed_at.argmax())
    return (
        component * n_features + int(failed_at[component]) if failed_at[component] >= 0 else SUCCESS
    )


@routine
def factorise(covariances: Stack, factors: Stack, n_jobs: int) -> int:
    """Fill `factors`, which must be 0 below the diagonal. A covariance of one row is diagonal.

    Returns SUCCESS, or `component * n_features + feature` for a pivot that is not positive.
    `n_jobs` is 0 for None.
    """
    count, height, n_features = covariances.shape
    if height > _NARROW and count * height * height * height > _FEW_PRODUCTS:
        return _factorise_wide(covariances, factors, n_jobs)
    for c in range(count):
        covariance, factor = covariances[c], factors[c]
        for j in range(n_features):
            row = j if height > 1 else 0
            pivot = covariance[row, j]
            for i in range(row):  # the Cholesky factor itself waits below the diagonal
                value = covariance[i, j]
                for t in range(i):
                    value -= factor[j, t] * factor[i, t]
                factor[j, i] = value = value * factor[i, i]
                pivot -= value * value
            if not (pivot > 0 and pivot < math.inf):
                return c * n_features + j
            factor[row, j] = scale = 1 / math.sqrt(pivot)
            for i in range(row):
                value = 0.0
                for t in range(i, j):
                    value -= factor[i, t] * factor[j, t]
                factor[i, j] = value * scale
        for j in range(height):
            for i in range(j):
                factor[j, i] = 0.0
    return SUCCESS
