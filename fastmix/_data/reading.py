"""From a table of any kind to the row source that suits it."""

from typing import Any

import numpy as np
import scipy.sparse

from fastmix._data.checks import as_row_weights
from fastmix._data.pieces import MappedSource
from fastmix._data.sources import RowSource
from fastmix._data.sparse import SparseSource


def source_for(
    table: Any, sample_weight: Any, n_jobs: int | None, *, allow_nan: bool = False
) -> RowSource:
    if isinstance(table, np.memmap):
        return MappedSource(table, sample_weight, n_jobs, allow_nan=allow_nan)
    if isinstance(table, np.ndarray):
        return RowSource(
            table, as_row_weights(sample_weight, len(table)), n_jobs, allow_nan=allow_nan
        )
    if scipy.sparse.issparse(table):
        return SparseSource(table, as_row_weights(sample_weight, table.shape[0]), n_jobs)
    from fastmix._data.dask_rows import DaskSource

    return DaskSource(table, sample_weight, n_jobs, allow_nan=allow_nan)
