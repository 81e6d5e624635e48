"""Calls of BLAS and LAPACK that give the same bits at any thread count, and let Ctrl-C through."""

import numpy as np

from fastmix._engine.memory import Array
from fastmix._engine.threads import LAUNCH_CYCLES, SERIAL_BLAS_PRODUCTS, serial_blas

_PIECE = int(2 * LAUNCH_CYCLES)  # multiply-adds


def product(a: Array, b: Array, out: Array | None = None) -> Array:
    """`a @ b` for matrices or stacks, on one thread, in pieces between which Ctrl-C is handled."""
    if a.size * b.shape[-1] <= SERIAL_BLAS_PRODUCTS:
        return np.matmul(a, b, out)
    (n_rows, depth), n_columns = a.shape[-2:], b.shape[-1]
    n_products = n_rows * depth * n_columns
    with serial_blas(n_products):
        if n_products * max(a.size // (n_rows * depth), b.size // (depth * n_columns)) <= _PIECE:
            return np.matmul(a, b, out)
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        left, right = (np.broadcast_to(m, stack + m.shape[-2:]) for m in (a, b))
        result = np.empty((*stack, n_rows, n_columns)) if out is None else out
        step = -(-_PIECE // (depth * n_columns))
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
