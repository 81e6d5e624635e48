"""What the row sources of this process share: arrays, memory maps and sparse matrices.

Their blocks follow from the table's shape alone, so an array and a map of it give the same bits.
"""

import functools
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastmix._data.checks import float_dtype
from fastmix._data.sources import (
    ALL_ONES,
    RowBlock,
    RowSource,
    mean_weight,
    rows_per_block,
    take_numbers,
)
from fastmix._engine.memory import Array, read_only


class LocalSource(RowSource):
    """A source that can be read in order, and for which callers can keep a value for each row."""

    def __init__(self, X: Any, weights: Array | None, n_jobs: int | None, allow_nan: bool) -> None:
        self.n_jobs = self.sample_n_jobs = n_jobs
        self.has_gaps, self.dtype = allow_nan, float_dtype(X.dtype)
        self.row_numbers: Any = range(X.shape[0])
        self.weight_unit, self.weights = 1.0, ALL_ONES
        if weights is not None:
            if not weights.all():
                self.row_numbers = np.flatnonzero(weights)
                weights = weights[self.row_numbers]
            self.weight_unit = mean_weight(weights)
            self.weights = read_only(weights / self.weight_unit)
        self.n_rows, self.n_features = len(self.row_numbers), X.shape[1]
        self.cells_per_row = self.n_features
        self.n_observations = max(self.n_rows, self.total_weight)

    @property
    def has_weights(self) -> bool:
        return len(self.weights) > 0

    def _with_weight(self, X: Any) -> Any:
        """The rows of the whole table that have any weight."""
        return X if self.n_rows == X.shape[0] else X[self.row_numbers]

    def _numbers_at(self, positions: Array) -> Array:
        return take_numbers(self.row_numbers, positions)

    @abstractmethod
    def block(self, rows: slice) -> RowBlock:
        """The rows at consecutive positions."""

    def blocks(self, cycles_per_row: float) -> Iterator[RowBlock]:
        """The same cost always gives the same blocks, so callers may keep state for each."""
        step = rows_per_block(self.cells_per_row, cycles_per_row)
        for start in range(0, self.n_rows, step):
            yield self.block(slice(start, start + step))

    def whole(self) -> RowBlock:
        return self.block(slice(0, self.n_rows))

    def reduce(self, summarise: Any, merge: Any, cycles_per_row: float) -> Any:
        return functools.reduce(merge, map(summarise, self.blocks(cycles_per_row)))

    def reduce_with_state(
        self, step: Any, merge: Any, cycles_per_row: float, states: list[Any] | None
    ) -> tuple[Any, list[Any]]:
        new_states: list[Any] = []

        def summarise(block: RowBlock) -> Any:
            summary, state = step(block, states and states[len(new_states)])
            new_states.append(state)
            return summary

        return self.reduce(summarise, merge, cycles_per_row), new_states

    def positions_at(self, quantiles: Array) -> Array:
        """The position of the row at each quantile of the weight."""
        if not len(self.weights):
            return np.minimum(quantiles * self.n_rows, self.n_rows - 1).astype(np.int64)
        running = self.weights.cumsum()
        return running[:-1].searchsorted(quantiles * running[-1], side="right")

    def draw(self, quantiles: Array) -> tuple[RowBlock, Array]:
        positions, counts = np.unique(self.positions_at(quantiles), return_counts=True)
        return self.rows_at(positions), counts if len(self.weights) else ALL_ONES
