"""Sparse matrices as a row source. They are never made dense whole."""

from typing import Any

import numpy as np
import scipy.sparse

from fastmix._data.checks import check_finite
from fastmix._data.local import LocalSource
from fastmix._data.sources import ALL_ONES, RowBlock
from fastmix._engine.memory import Array, read_only
from fastmix._kernels.distance.sparse import SparseRows


class SparseBlock(RowBlock):
    """Its X is SparseRows."""

    def check_finite(self) -> None:
        """The source has done this."""


def canonical(matrix: Any) -> Any:
    """A CSR array whose entries are in range, unique and finite. The caller's is not changed."""
    table = scipy.sparse.csr_array((matrix.data, matrix.indices, matrix.indptr), matrix.shape)
    table.check_format(full_check=True)
    if not table.has_canonical_format:
        table = table.copy()
        table.sum_duplicates()
    if not np.isfinite(table.data).all():
        row = int(table.indptr.searchsorted(np.isfinite(table.data).argmin(), side="right")) - 1
        check_finite(table[[row]].toarray(), "X", [row])
    return table


class SparseSource(LocalSource):
    """A sparse matrix, held as CSR."""

    is_sparse = is_resident = True

    def __init__(self, X: Any, weights: Array | None = None, n_jobs: int | None = None) -> None:
        super().__init__(X, weights, n_jobs, allow_nan=False)
        table = self._with_weight(canonical(X))
        self.X = SparseRows(
            read_only(table.indptr, np.int64),
            read_only(table.indices, np.int32),
            read_only(table.data, self.dtype),
        )
        self.cells_per_row = len(self.X.values) / self.n_rows + 1

    def drop_empty_columns(self) -> Array:
        """Keep only the columns in which some row stores a value, and return their numbers."""
        is_used = np.zeros(self.n_features, bool)
        is_used[self.X.columns] = is_used[0] = True  # one column must remain
        if not is_used.all():
            new_numbers = is_used.cumsum(dtype=np.int32) - 1
            self.X = self.X._replace(columns=read_only(new_numbers[self.X.columns], np.int32))
            self.n_features = int(new_numbers[-1]) + 1
        return np.flatnonzero(is_used)

    def block(self, rows: slice) -> RowBlock:
        start, stop, _ = rows.indices(self.n_rows)
        part = self.X._replace(starts=self.X.starts[start : stop + 1])
        return SparseBlock(part, self.weights[rows], self.row_numbers[rows], start)

    def rows_at(self, positions: Array) -> RowBlock:
        starts, columns, values = self.X
        dense = np.zeros((len(positions), self.n_features), self.dtype)
        for target, row in zip(dense, positions, strict=True):
            stored = slice(starts[row], starts[row + 1])
            target[columns[stored]] = values[stored]
        return RowBlock(read_only(dense), ALL_ONES, self._numbers_at(positions))
