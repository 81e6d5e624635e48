"""From a table of any kind to the row source that suits it."""

from typing import Any

import numpy as np
import scipy.sparse

from fastmix._data.dense import ArraySource, MappedSource
from fastmix._data.local import LocalSource
from fastmix._data.sources import RowSource
from fastmix._data.sparse import SparseSource
from fastmix._data.tables import as_table, is_dask, unwrapped
from fastmix._data.weights import as_row_weights

_SMALL_MAP_CELLS = 1 << 21  # joblib hands its workers maps of any array above 1 MB


def as_any_table(X: Any) -> Any:
    """X as an array or a CSR matrix, or as a `DaskTable` if it is lazy."""
    if not is_dask(X):
        return as_table(X, sparse=True)
    from fastmix._data.dask_table import DaskTable

    return DaskTable(unwrapped(X))


def local_source_for(
    table: Any, sample_weight: Any, n_jobs: int | None, *, allow_nan: bool = False
) -> LocalSource:
    """The source for an array, a memory map or a sparse matrix."""
    weights = as_row_weights(sample_weight, table.shape[0])
    if not isinstance(table, np.ndarray):
        return SparseSource(table, weights, n_jobs)
    if isinstance(table, np.memmap) and table.size > _SMALL_MAP_CELLS:
        return MappedSource(table, weights, n_jobs, allow_nan=allow_nan)
    return ArraySource(table, weights, n_jobs, allow_nan=allow_nan)


def source_for(
    table: Any, sample_weight: Any, n_jobs: int | None, *, allow_nan: bool = False
) -> RowSource:
    """The source for any of those, or for a `DaskTable`."""
    if isinstance(table, np.ndarray) or scipy.sparse.issparse(table):
        return local_source_for(table, sample_weight, n_jobs, allow_nan=allow_nan)
    from fastmix._data.dask_source import DaskSource

    return DaskSource(table, sample_weight, n_jobs, allow_nan=allow_nan)
