"""Row sources: algorithms see data only as blocks to map over, and as samples."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from fastmix._data.checks import check_finite, float_dtype
from fastmix._data.conversion import as_float_rows
from fastmix._engine.memory import Array, read_only
from fastmix._engine.threads import LAUNCH_CYCLES

Summary = TypeVar("Summary")

ALL_ONES = read_only(np.empty(0))

_BLOCK_CELLS = 1 << 23  # it bounds converted copies
_MIN_BLOCK_ROWS = 1024
_CONVERTED_SHRINK = 32
_PREVIEW_ROWS = 255
GOLDEN = (5**0.5 - 1) / 2  # its multiples, modulo 1, spread evenly and have no period


class RowBlock(NamedTuple):
    """Rows in the form that kernels read."""

    X: Any
    weights: Array  # ALL_ONES, or positive and relative to the source's `weight_unit`
    row_numbers: Any  # where each row is in the caller's data
    start: int = 0  # where the block is in its source
    allows_nan: bool = False

    def check_finite(self) -> None:
        check_finite(self.X, "X", self.row_numbers, allow_nan=self.allows_nan)

    def dense_rows(self, rows: Array, n_features: int) -> Array:
        return self.X[rows]

    @property
    def n_rows(self) -> int:
        return len(self.row_numbers)

    def all_weights(self) -> Array:
        return self.weights if len(self.weights) else np.broadcast_to(1.0, self.n_rows)

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.n_rows)


def _holds_nan(block: RowBlock) -> bool:
    return bool(np.isnan(block.X.min()))


def mean_weight(weights: Array) -> float:
    largest = weights.max()
    return float(np.mean(weights / largest) * largest)


def evenly_spaced(X: Array, count: int) -> Array:
    """At most `count` rows from all over X."""
    return X[:: -(-X.shape[0] // count)]


@functools.lru_cache(maxsize=8)
def _scattered_positions(count: int, n_rows: int) -> Array:
    return read_only(np.unique((np.arange(count) * GOLDEN % 1 * n_rows).astype(np.int64)))


def rows_per_block(n_features: float, cycles_per_row: float) -> int:
    return max(_MIN_BLOCK_ROWS, int(min(_BLOCK_CELLS / n_features, LAUNCH_CYCLES / cycles_per_row)))


def rows_per_read(X: Array, cycles_per_row: float) -> int:
    """The same for a table as the caller has it. Blocks that need converting stay in cache."""
    is_ready = X.dtype == float_dtype(X.dtype) and X.flags.c_contiguous
    return rows_per_block(X.shape[1] * (1 if is_ready else _CONVERTED_SHRINK), cycles_per_row)


class RowSource:
    """The rows of an array that have any weight.

    Weights are divided by their mean, `weight_unit`, so that their scale cannot affect a fit.
    """

    is_sparse = False
    is_resident = True  # the rows are in memory, so a packed copy of them is affordable

    def __init__(
        self,
        X: Array,
        weights: Array | None = None,
        n_jobs: int | None = None,
        *,
        allow_nan: bool = False,
        first_row: int = 0,
        has_gaps_known: bool = False,
    ) -> None:
        self.n_jobs = self.sample_n_jobs = n_jobs
        self.has_gaps, self.dtype = allow_nan, float_dtype(X.dtype)
        self.row_numbers: Any = range(first_row, first_row + X.shape[0])
        self.weight_unit, self.weights = 1.0, ALL_ONES
        if weights is not None:
            if not weights.all():
                self._check_dropped(X[weights == 0], first_row + np.flatnonzero(weights == 0))
                kept = np.flatnonzero(weights)
                X, weights, self.row_numbers = X[kept], weights[kept], first_row + kept
            self.weight_unit = mean_weight(weights)
            self.weights = read_only(weights / self.weight_unit)
        self.X = self._convert(X)
        self.n_rows, self.n_features = X.shape
        self.cells_per_row: float = self.n_features
        # The evidence in the rows: weights above 1 count as rows, but those of a sample do not.
        self.n_observations = max(self.n_rows, self.total_weight)
        if not has_gaps_known:
            self._look_for_gaps()

    def _look_for_gaps(self) -> None:
        """Where NaN is allowed but absent, the faster stages for complete rows can run."""
        self.has_gaps = self.has_gaps and self.reduce(_holds_nan, max, 1)

    def _check_dropped(self, X: Any, rows: Array) -> None:
        check_finite(X, "X", rows, allow_nan=self.has_gaps)

    def _convert(self, X: Any) -> Any:
        return as_float_rows(X, self.n_jobs)

    @property
    def total_weight(self) -> float:
        return self.n_rows * self.weight_unit

    def check_enough_rows(self, needed: int, name: str) -> None:
        if self.n_rows < needed:
            raise ValueError(
                f"{name}={needed} is more than the n_samples={self.n_rows} rows of X, not counting "
                "any of zero weight."
            )

    def blocks(self, cycles_per_row: float) -> Iterator[RowBlock]:
        """The same cost always gives the same blocks, so callers may keep state for each."""
        step = rows_per_block(self.cells_per_row, cycles_per_row)
        for start in range(0, self.n_rows, step):
            yield self._block(slice(start, start + step))

    def head(self, n_rows: int) -> RowBlock:
        return self._block(slice(n_rows))

    def _block(self, rows: slice) -> RowBlock:
        return RowBlock(
            self.X[rows], self.weights[rows], self.row_numbers[rows], rows.start or 0, self.has_gaps
        )

    def reduce(
        self,
        summarise: Callable[[RowBlock], Summary],
        merge: Callable[[Summary, Summary], Summary],
        cycles_per_row: float,
    ) -> Summary:
        """Summarise each block, and merge the summaries in a fixed order."""
        return functools.reduce(merge, map(summarise, self.blocks(cycles_per_row)))

    def reduce_with_state(
        self,
        step: Callable[[RowBlock, Any], tuple[Summary, Any]],
        merge: Callable[[Summary, Summary], Summary],
        cycles_per_row: float,
        states: list[Any] | None,
    ) -> tuple[Summary, list[Any] | None]:
        """Like `reduce`, but `step` also takes and returns its block's state, at first None."""
        merged, new_states = None, []
        for number, block in enumerate(self.blocks(cycles_per_row)):
            summary, state = step(block, states and states[number])
            merged = summary if merged is None else merge(merged, summary)
            new_states.append(state)
        return cast(Summary, merged), new_states

    def preview(self, count: int = _PREVIEW_ROWS) -> RowBlock:
        """At most `count` rows from all over the data, always the same, and with no period."""
        if self.n_rows <= count:
            return self.head(count)
        return self._rows_at(_scattered_positions(count, self.n_rows))

    def _rows_at(self, positions: Array) -> RowBlock:
        numbers = self.row_numbers
        numbers = numbers.start + positions if isinstance(numbers, range) else numbers[positions]
        return RowBlock(read_only(self.X.take(positions, 0)), ALL_ONES, numbers, 0, self.has_gaps)

    def _draw(self, quantiles: Array) -> tuple[RowBlock, Array]:
        """The distinct rows at sorted quantiles of the weight, and any weights that they need."""
        if not len(self.weights):
            positions = np.minimum(quantiles * self.n_rows, self.n_rows - 1).astype(np.int64)
            return self._rows_at(np.unique(positions)), ALL_ONES
        running = self.weights.cumsum()
        drawn = running[:-1].searchsorted(quantiles * running[-1], side="right")
        positions, counts = np.unique(drawn, return_counts=True)
        return self._rows_at(positions), counts

    def _standing_for_self(
        self, block: RowBlock, weights: Array, n_observations: float
    ) -> "RowSource":
        rows = RowSource(
            block.X, weights if len(weights) else None, self.sample_n_jobs, allow_nan=self.has_gaps
        )
        rows.row_numbers, rows.n_observations = block.row_numbers, n_observations
        rows.weight_unit = self.total_weight / rows.n_rows
        return rows

    def in_memory(self) -> "RowSource":
        return self

    def sample(self, count: int, rng: np.random.RandomState) -> "RowSource":
        """About `count` random rows in memory, with the same total weight. Few rows stay whole."""
        if self.n_rows <= 2 * count:
            return self.in_memory()
        block, weights = self._draw(np.sort(rng.random_sample(count)))
        return self._standing_for_self(block, weights, block.n_rows * max(1, self.weight_unit))

    def for_seeding(self, rng: np.random.RandomState) -> "RowSource":
        """Rows in memory that a start can be chosen from."""
        return self

    def whole(self) -> RowBlock:
        return self._block(slice(None))

    def take(self, rows: Array) -> Array:
        """A few rows, dense."""
        return self.whole().dense_rows(rows, self.n_features)

    def shares(self) -> Array | None:
        """Each row's chance of being drawn, or None if all are equal."""
        return self.weights / self.weights.sum() if len(self.weights) else None
