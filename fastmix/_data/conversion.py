"""Dense tables in the one form that kernels read: read-only floats, row by row."""

import functools

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fastmix._data.checks import float_dtype
from fastmix._engine.memory import Array, read_only
from fastmix._engine.threads import split
from fastmix._kernels.transpose import columns_to_rows

_FEW_CELLS = 1 << 13  # NumPy copies these in the time that a launch takes to prepare


def _from_columns(X: Array, n_jobs: int | None) -> Array:
    # X may be some rows of a longer table. The kernel reads none of the cells between its columns.
    shape = X.shape[1], X.strides[1] // X.itemsize
    columns, rows = as_strided(X.T, shape, writeable=False), np.empty(X.shape, X.dtype)
    columns_to_rows(split(len(X), 2 * X.shape[1], n_jobs, multiple=16), columns, rows)
    return rows


@functools.cache
def _compile_for(dtype: np.dtype) -> None:
    """Along with the first table's kernels, so that no later one waits because of its order."""
    _from_columns(np.zeros((2, 2), dtype, order="F"), 1)


def _is_stored_by_column(X: Array) -> bool:
    """As data frames usually are."""
    down, across = X.strides
    return X.shape[1] > 1 and down == X.itemsize and across >= down * len(X) and X.flags.aligned


def as_float_rows(X: Array, n_jobs: int | None, dtype: np.dtype | None = None) -> Array:
    """X itself, or a copy if its order or dtype needs one. Any `dtype` must be a float."""
    own_dtype = float_dtype(X.dtype)
    _compile_for(own_dtype)
    if X.size > _FEW_CELLS and X.dtype == own_dtype and _is_stored_by_column(X):
        X = _from_columns(X, n_jobs)
    return read_only(X, own_dtype if dtype is None else dtype)
