"""Triangular factors of precision matrices."""

import numpy as np
import scipy.linalg

from fastmix._data.reductions import all_of
from fastmix._engine.memory import Array, aligned_zeros, read_only, reused, strip_lanes
from fastmix._engine.target import BLOCK
from fastmix._engine.threads import (
    LAUNCH_CYCLES,
    SERIAL_BLAS_PRODUCTS,
    Split,
    round_up,
    serial_blas,
    split,
)
from fastmix._kernels.gaussian.components import invert_cholesky, pack_factors
from fastmix._kernels.gaussian.workspace import padded_features

_PIECE = int(2 * LAUNCH_CYCLES)  # multiply-adds
_ELIMINATED_CELLS = 1 << 30  # in one launch: a feature visits the whole matrix


class NotPositiveDefiniteError(ValueError):
    def __init__(self, component: int, feature: int) -> None:
        super().__init__(component, feature)
        self.component, self.feature = component, feature


def product(a: Array, b: Array) -> Array:
    """`a @ b` for matrices or stacks, on one thread, in pieces between which Ctrl-C is handled."""
    if a.size * b.shape[-1] <= SERIAL_BLAS_PRODUCTS:
        return a @ b
    (n_rows, depth), n_columns = a.shape[-2:], b.shape[-1]
    n_products = n_rows * depth * n_columns
    with serial_blas(n_products):
        if n_products * max(a.size // (n_rows * depth), b.size // (depth * n_columns)) <= _PIECE:
            return a @ b
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        left, right = (np.broadcast_to(m, stack + m.shape[-2:]) for m in (a, b))
        result, step = np.empty((*stack, n_rows, n_columns)), -(-_PIECE // (depth * n_columns))
        for index in np.ndindex(stack):
            for rows in (slice(start, start + step) for start in range(0, n_rows, step)):
                np.matmul(left[index][rows], right[index], out=result[index][rows])
        return result


def cholesky(matrices: Array) -> Array:
    """The lower triangular root of a matrix, or of each in a stack, on one thread."""
    n_features = matrices.shape[-1]
    with serial_blas(n_features**3):
        if matrices.ndim == 2 or matrices.size * n_features <= _PIECE:
            return np.linalg.cholesky(matrices)
        return np.stack([np.linalg.cholesky(matrix) for matrix in matrices])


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
        invert_cholesky(division, matrices, *features, scratch[:count], factors, failed_at)
        if failed_at.max() >= 0:
            return


def inverse_factors(matrices: Array, n_jobs: int | None) -> Array:
    """Upper triangular U for each matrix, with U U^T its inverse."""
    count, n_features, _ = matrices.shape
    division = split(count, n_features**3 / 10 + 20 * n_features**2, n_jobs)
    factors, failed_at = np.zeros(matrices.shape), np.empty(count, np.int64)
    scratch = _elimination_scratch(division.n_workers, n_features)
    if n_features**3 <= _ELIMINATED_CELLS:
        invert_cholesky(division, read_only(matrices), 0, n_features, scratch, factors, failed_at)
    else:
        for first in range(0, count, len(scratch)):
            own = slice(first, first + len(scratch))
            _invert_in_steps(read_only(matrices[own]), scratch, factors[own], failed_at[own])
    component = int(failed_at.argmax())
    if failed_at[component] >= 0:
        raise NotPositiveDefiniteError(component, int(failed_at[component]))
    return factors


def as_panels(factors: Array, dtype: np.dtype, n_jobs: int | None) -> Array | None:
    """Factors as the density stage reads them, or None if one is not upper triangular."""
    count, n_features, _ = factors.shape
    height = padded_features(n_features)
    panels, is_upper = (
        np.zeros((count, height // BLOCK, height, BLOCK), dtype),
        np.empty(count, bool),
    )
    pack_factors(split(count, n_features**2, n_jobs), read_only(factors), panels, is_upper)
    return panels if all_of(is_upper) else None


def upper_triangular(factors: Array) -> Array:
    """Upper triangular factors, with positive diagonals, of the same matrices F F^T."""
    n_features = factors.shape[1]
    with serial_blas(n_features**3):
        uppers = np.stack([scipy.linalg.rq(factor, mode="r") for factor in factors])
    diagonals = np.diagonal(uppers, axis1=1, axis2=2)
    rounding = n_features * np.finfo(np.float64).eps * np.abs(uppers).max(axis=2)
    if (np.abs(diagonals) <= rounding).any():
        raise ValueError("precisions_cholesky is singular: a precision is not positive definite.")
    return uppers * np.sign(diagonals)[:, None, :]
