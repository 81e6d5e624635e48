"""Rows too many to hold at once. Each piece is opened as an in-memory source when needed."""

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmix._data.checks import as_table, checked_row_weights, float_dtype, shaped_row_weights
from fastmix._data.conversion import as_float_rows
from fastmix._data.sources import ALL_ONES, RowBlock, RowSource, mean_weight, rows_per_read
from fastmix._engine.memory import Array, read_only

_SEEDING_CELLS, _SEEDING_ROWS = 1 << 19, 1 << 14

Task = Callable[[RowSource], Any]


class Piece(NamedTuple):
    """What is known about a piece without its rows."""

    first_row: int
    n_rows: int  # that have weight
    mean_weight: float


class Opener(NamedTuple):
    """Small enough to send to wherever a piece is."""

    dtype: np.dtype
    weight_unit: float
    n_jobs: int | None
    allow_nan: bool

    def open(self, piece: Piece, X: Any, weights: Array | None) -> RowSource:
        rows = as_float_rows(as_table(X), self.n_jobs, self.dtype)
        weights = None if weights is None else np.asarray(weights, np.float64)
        source = RowSource(
            rows,
            weights,
            self.n_jobs,
            first_row=piece.first_row,
            allow_nan=self.allow_nan,
            has_gaps_known=True,
        )
        if weights is not None:
            source.weights = read_only(source.weights * (source.weight_unit / self.weight_unit))
        return source


def describe_piece(first_row: int, n_rows: int, weights: Any) -> Piece:
    if weights is None:
        return Piece(first_row, n_rows, 1.0)
    positive = checked_row_weights(weights, n_rows, first_row)
    positive = positive[positive > 0]
    return Piece(first_row, len(positive), mean_weight(positive) if len(positive) else 0.0)


def _reduce_piece(summarise: Any, merge: Any, cycles_per_row: float, source: RowSource) -> Any:
    return source.reduce(summarise, merge, cycles_per_row)


def _rows_at(positions: Array, source: RowSource) -> list[RowBlock]:
    return [source._rows_at(positions)]


def _draw(quantiles: Array, source: RowSource) -> list[tuple[RowBlock, Array]]:
    return [source._draw(quantiles)]


def _by_piece(places: Array, sizes: Array) -> Iterator[tuple[int, Array]]:
    """Share sorted places out among consecutive pieces, and measure each from its piece's start."""
    starts = sizes.cumsum() - sizes
    for number, own in enumerate(np.split(places, places.searchsorted(starts[1:]))):
        if len(own):
            yield number, own - starts[number]


def _joined(blocks: Sequence[RowBlock]) -> RowBlock:
    X, numbers = (
        np.concatenate([getattr(b, field) for b in blocks]) for field in ("X", "row_numbers")
    )
    return RowBlock(read_only(X), ALL_ONES, numbers, 0, blocks[0].allows_nan)


class PiecewiseSource(RowSource, ABC):
    is_resident = False

    def _take_stock(
        self, pieces: list[Piece], n_features: int, dtype: np.dtype, allow_nan: bool
    ) -> list[int]:
        """Set the source's sizes, and return the numbers of the pieces that have rows."""
        used = [number for number, piece in enumerate(pieces) if piece.n_rows]
        if not used:
            raise ValueError("X has no rows, or all weights in sample_weight are zero.")
        self.pieces = [pieces[number] for number in used]
        self.counts = np.array([piece.n_rows for piece in self.pieces])
        self.n_rows, self.n_features, self.dtype = int(self.counts.sum()), n_features, dtype
        self.masses = self.counts / self.n_rows * [piece.mean_weight for piece in self.pieces]
        self.weight_unit, self.cells_per_row = float(self.masses.sum()), n_features
        self.n_observations, self.has_gaps = max(self.n_rows, self.total_weight), allow_nan
        return used

    def _opener(self) -> Opener:
        return Opener(self.dtype, self.weight_unit, self.n_jobs, self.has_gaps)

    @abstractmethod
    def _on_pieces(self, tasks: dict[int, Task], merge: Callable[[Any, Any], Any]) -> Any:
        """Run each task on its opened piece, and merge the results in a fixed order."""

    def reduce(self, summarise: Any, merge: Any, cycles_per_row: float) -> Any:
        task = functools.partial(_reduce_piece, summarise, merge, cycles_per_row)
        return self._on_pieces(dict.fromkeys(range(len(self.pieces)), task), merge)

    def reduce_with_state(
        self, step: Any, merge: Any, cycles_per_row: float, states: Any
    ) -> tuple[Any, None]:
        """No state is kept: it would grow with the rows, and be lost with a worker."""
        return self.reduce(lambda block: step(block, None)[0], merge, cycles_per_row), None

    def _rows_at(self, positions: Array) -> RowBlock:
        asked = _by_piece(positions, self.counts)
        return _joined(
            self._on_pieces({i: functools.partial(_rows_at, own) for i, own in asked}, operator.add)
        )

    def _draw(self, quantiles: Array) -> tuple[RowBlock, Array]:
        asked = _by_piece(quantiles * self.weight_unit, self.masses)
        tasks: dict[int, Task] = {
            i: functools.partial(_draw, own / self.masses[i]) for i, own in asked
        }
        blocks, weights = zip(*self._on_pieces(tasks, operator.add), strict=True)
        return _joined(blocks), np.concatenate(weights)

    def head(self, n_rows: int) -> RowBlock:
        return self._rows_at(np.arange(min(n_rows, self.n_rows)))

    def whole(self) -> RowBlock:
        blocks = self.reduce(lambda block: [block], operator.add, 1)
        return _joined(blocks)._replace(
            weights=read_only(np.concatenate([b.weights for b in blocks]))
        )

    def in_memory(self) -> RowSource:
        block = self.whole()
        return self._standing_for_self(block, block.weights, self.n_observations)

    def for_seeding(self, rng: np.random.RandomState) -> RowSource:
        return self.sample(max(_SEEDING_CELLS // self.n_features, _SEEDING_ROWS) // 2, rng)


class MappedSource(PiecewiseSource):
    """A memory map of any numeric dtype and order."""

    def __init__(
        self, X: Array, sample_weight: Any, n_jobs: int | None, *, allow_nan: bool = False
    ) -> None:
        self.n_jobs, self.sample_n_jobs, self.X = n_jobs, n_jobs, X
        self.step, self.given_weights = (
            rows_per_read(X, 1),
            shaped_row_weights(sample_weight, len(X)),
        )
        starts = range(0, len(X), self.step)
        pieces = [
            describe_piece(start, min(self.step, len(X) - start), self._weights_from(start))
            for start in starts
        ]
        self._take_stock(pieces, X.shape[1], float_dtype(X.dtype), allow_nan)
        self._look_for_gaps()

    def _weights_from(self, start: int) -> Array | None:
        if self.given_weights is None:
            return None
        return np.asarray(self.given_weights[start : start + self.step])

    def _open(self, piece: Piece) -> RowSource:
        start = piece.first_row
        return self._opener().open(
            piece, self.X[start : start + self.step], self._weights_from(start)
        )

    def _on_pieces(self, tasks: dict[int, Task], merge: Callable[[Any, Any], Any]) -> Any:
        return functools.reduce(
            merge, (task(self._open(self.pieces[i])) for i, task in tasks.items())
        )

    def blocks(self, cycles_per_row: float) -> Iterator[RowBlock]:
        for piece in self.pieces:
            for block in self._open(piece).blocks(cycles_per_row):
                yield block._replace(start=piece.first_row + block.start)
