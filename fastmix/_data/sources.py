"""The row source protocol: algorithms see data only as blocks to map over, and as chosen rows."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastmix._data.checks import check_finite, float_dtype
from fastmix._engine.memory import Array, read_only
from fastmix._engine.threads import LAUNCH_CYCLES

Summary = TypeVar("Summary")

ALL_ONES = read_only(np.empty(0))

_BLOCK_CELLS = 1 << 23  # it bounds converted copies
_MIN_BLOCK_ROWS = 1024
_CONVERTED_SHRINK = 32
_PREVIEW_ROWS = 255
GOLDEN = (5**0.5 - 1) / 2  # its multiples, modulo 1, spread evenly and have no period


def take_numbers(row_numbers: Any, positions: Array) -> Array:
    """`row_numbers[positions]`, where the numbers may be a range."""
    if isinstance(row_numbers, range):
        return row_numbers.start + positions
    return row_numbers[positions]


class RowBlock(NamedTuple):
    """Rows in the form that kernels read."""

    X: Any
    weights: Array  # ALL_ONES, or positive and relative to the source's `weight_unit`
    row_numbers: Any  # where each row is in the caller's data
    start: int = 0  # the first row's position in its source, which leaves out rows of no weight
    allows_nan: bool = False

    def check_finite(self) -> None:
        check_finite(self.X, "X", self.row_numbers, allow_nan=self.allows_nan)

    @property
    def n_rows(self) -> int:
        return len(self.row_numbers)

    def all_weights(self) -> Array:
        return self.weights if len(self.weights) else np.broadcast_to(1.0, self.n_rows)

    def numbers_at(self, rows: Array) -> Array:
        """The row numbers of some of the rows."""
        return take_numbers(self.row_numbers, rows)

    def at(self, rows: Array) -> "RowBlock":
        """Some of the dense rows, without their weights."""
        X = read_only(self.X.take(rows, 0))
        return RowBlock(X, ALL_ONES, self.numbers_at(rows), 0, self.allows_nan)

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.n_rows)


def joined(blocks: Sequence[RowBlock]) -> RowBlock:
    """Dense blocks, end to end."""
    X, weights, numbers = (np.concatenate(parts) for parts in list(zip(*blocks, strict=True))[:3])
    return RowBlock(read_only(X), read_only(weights), numbers, 0, blocks[0].allows_nan)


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


class RowSource(ABC):
    """The rows of a table that have any weight. A row's *position* counts only those.

    Weights are divided by their mean, `weight_unit`, so that their scale cannot affect a fit.
    """

    n_rows: int
    n_features: int
    cells_per_row: float  # that are stored
    dtype: np.dtype
    has_gaps: bool  # NaN is allowed, and some cell holds it
    weight_unit: float
    n_observations: float  # weights above 1 count as rows, but those of a sample do not
    n_jobs: int | None  # for work on one block
    sample_n_jobs: int | None  # for work on rows that were taken out
    is_sparse = False
    is_unordered = False  # its rows come in a new order in each pass, so their numbers say nothing
    is_resident = False  # the rows are in memory, so a packed copy of them is affordable

    @abstractmethod
    def reduce(
        self,
        summarise: Callable[[RowBlock], Summary],
        merge: Callable[[Summary, Summary], Summary],
        cycles_per_row: float,
    ) -> Summary:
        """Summarise each block, and merge the summaries in a fixed order."""

    @abstractmethod
    def reduce_with_state(
        self,
        step: Callable[[RowBlock, Any], tuple[Summary, Any]],
        merge: Callable[[Summary, Summary], Summary],
        cycles_per_row: float,
        states: list[Any] | None,
    ) -> tuple[Summary, list[Any] | None]:
        """Like `reduce`, but `step` also takes and returns its block's state, at first None.

        A source that cannot keep states returns None in their place.
        """

    @abstractmethod
    def rows_at(self, positions: Array) -> RowBlock:
        """The rows at these positions, dense and without their weights."""

    @abstractmethod
    def draw(self, quantiles: Array) -> tuple[RowBlock, Array]:
        """The distinct rows at sorted quantiles of the weight, and any weights that they need."""

    @property
    @abstractmethod
    def has_weights(self) -> bool:
        """Whether any weight may differ from 1."""

    @property
    def total_weight(self) -> float:
        return self.n_rows * self.weight_unit

    def check_enough_rows(self, needed: int, name: str, also_left_out: str = "") -> None:
        if self.n_rows < needed:
            raise ValueError(
                f"{name}={needed} is more than the n_samples={self.n_rows} rows of X, not counting "
                f"any of zero weight{also_left_out}."
            )

    def check_finite(self) -> None:
        self.reduce(lambda block: block.check_finite(), lambda *_: None, 1)

    def _look_for_gaps(self) -> None:
        """Where NaN is allowed but absent, the faster stages for complete rows can run."""
        self.has_gaps = self.has_gaps and self.reduce(_holds_nan, max, 1)

    def head(self, count: int) -> RowBlock:
        """The first `count` rows, or all if there are fewer."""
        return self.rows_at(np.arange(min(count, self.n_rows), dtype=np.int64))

    def preview(self, count: int = _PREVIEW_ROWS) -> RowBlock:
        """At most `count` rows from all over the data, always the same, and with no period."""
        if self.n_rows <= count:
            return self.head(count)
        return self.rows_at(_scattered_positions(count, self.n_rows))
