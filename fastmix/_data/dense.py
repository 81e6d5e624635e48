"""Arrays and memory maps as row sources, and samples of any dense source."""

import operator
from typing import Any

import numpy as np

from fastmix._data.checks import check_finite
from fastmix._data.conversion import as_float_rows
from fastmix._data.local import LocalSource
from fastmix._data.sources import ALL_ONES, RowBlock, RowSource, joined, rows_per_block
from fastmix._engine.memory import Array


def check_zero_weight_rows(
    X: Array, weights: Array | None, allow_nan: bool, first_row: int = 0
) -> None:
    """Check the rows of zero weight, which no pass will read."""
    if weights is not None and not weights.all():
        dropped, step = np.flatnonzero(weights == 0), rows_per_block(X.shape[1], 1)
        for start in range(0, len(dropped), step):
            rows = dropped[start : start + step]
            check_finite(X[rows], "X", first_row + rows, allow_nan=allow_nan)


class ArraySource(LocalSource):
    """An array of any numeric dtype and order, converted once."""

    is_resident = True

    def __init__(
        self,
        X: Array,
        weights: Array | None = None,
        n_jobs: int | None = None,
        *,
        allow_nan: bool = False,
    ) -> None:
        super().__init__(X, weights, n_jobs, allow_nan)
        check_zero_weight_rows(X, weights, allow_nan)
        self.X = as_float_rows(self._with_weight(X), n_jobs)
        self._look_for_gaps()

    def replace(self, **changes: Any) -> "ArraySource":
        """A copy with other values for some attributes."""
        twin = object.__new__(ArraySource)
        twin.__dict__ = vars(self) | changes
        return twin

    def own_weights(self) -> Array:
        """Each row's weight as the caller gave it."""
        return self.whole().all_weights() * self.weight_unit

    def block(self, rows: slice) -> RowBlock:
        return RowBlock(
            self.X[rows], self.weights[rows], self.row_numbers[rows], rows.start, self.has_gaps
        )

    def rows_at(self, positions: Array) -> RowBlock:
        return self.whole().at(positions)

    def head(self, count: int) -> RowBlock:
        return RowBlock(self.X[:count], ALL_ONES, self.row_numbers[:count], 0, self.has_gaps)


class MappedSource(LocalSource):
    """A memory map of any numeric dtype and order, converted a block at a time."""

    def __init__(
        self, X: Array, weights: Array | None, n_jobs: int | None, *, allow_nan: bool = False
    ) -> None:
        super().__init__(X, weights, n_jobs, allow_nan)
        check_zero_weight_rows(X, weights, allow_nan)
        self.table = X
        self._look_for_gaps()

    def block(self, rows: slice) -> RowBlock:
        numbers = self.row_numbers[rows]
        X = as_float_rows(self.table[rows if isinstance(numbers, range) else numbers], self.n_jobs)
        return RowBlock(X, self.weights[rows], numbers, rows.start, self.has_gaps)

    def rows_at(self, positions: Array) -> RowBlock:
        numbers = self._numbers_at(positions)
        X = as_float_rows(self.table[numbers], self.n_jobs)
        return RowBlock(X, ALL_ONES, numbers, 0, self.has_gaps)


def standing_for(source: RowSource, rows: RowBlock, weights: Array) -> ArraySource:
    """Some rows of `source`, with `weights` if there are any, scaled to its total weight."""
    part = ArraySource(
        rows.X, weights if len(weights) else None, source.sample_n_jobs, allow_nan=source.has_gaps
    )
    part.row_numbers = part._with_weight(rows.row_numbers)
    part.weight_unit = source.total_weight / part.n_rows
    part.n_observations = part.n_rows * max(1, source.weight_unit)
    return part


def in_memory(source: RowSource) -> ArraySource:
    """All the rows of a dense source, with exactly its weights."""
    if isinstance(source, ArraySource):
        return source
    rows = joined(source.reduce(lambda block: [block], operator.add, 1))
    whole = standing_for(source, rows, ALL_ONES)
    whole.weights, whole.weight_unit = rows.weights, source.weight_unit
    return whole


def subset_of(source: ArraySource, is_kept: Array) -> ArraySource:
    """Some of the rows as a table of their own, with the weights that they had."""
    rows = source.whole()
    weights = rows.weights[is_kept] * source.weight_unit if source.has_weights else None
    part = ArraySource(rows.X[is_kept], weights, source.n_jobs, allow_nan=source.has_gaps)
    part.row_numbers = rows.numbers_at(np.flatnonzero(is_kept))
    return part


def sample_of(source: RowSource, count: int, rng: np.random.RandomState) -> ArraySource:
    """About `count` random rows of a dense source, or all of them if they are few."""
    if source.n_rows <= 2 * count:
        return in_memory(source)
    return standing_for(source, *source.draw(np.sort(rng.random_sample(count))))
