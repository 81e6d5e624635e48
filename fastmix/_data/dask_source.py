"""A Dask table as a row source. Each partition is opened as an array when its task runs."""

import functools
import itertools
import math
import operator
import uuid
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import dask
import numpy as np

from fastmix._data.checks import FLOAT32, float_dtype
from fastmix._data.conversion import as_float_rows
from fastmix._data.dask_table import DaskTable, read_partition, threads_per_task
from fastmix._data.dense import ArraySource, check_zero_weight_rows
from fastmix._data.local import LocalSource
from fastmix._data.sources import RowBlock, RowSource, joined, mean_weight
from fastmix._data.weights import checked_row_weights
from fastmix._engine.memory import Array, read_only

_FAN_IN = 8

Task = Callable[[ArraySource], Any]


class _Contents(NamedTuple):
    """What a partition holds."""

    length: int
    n_rows: int  # that have weight
    mean_weight: float
    dtype: np.dtype


class _Setting(NamedTuple):
    """What a task needs to open its partition."""

    names: list[Any] | None
    dtype: np.dtype
    weight_unit: float
    n_jobs: int | None
    has_gaps: bool
    first_row: int
    first_position: int


class _Partition(ArraySource):
    """Its blocks have the weights, row numbers and positions of the whole table."""

    def __init__(self, setting: _Setting, X: Any, weights: Any) -> None:
        rows, first = read_partition(X, setting.names), setting.first_row
        weights = None if weights is None else checked_row_weights(weights, len(rows), first)
        LocalSource.__init__(self, rows, weights, setting.n_jobs, setting.has_gaps)
        check_zero_weight_rows(rows, weights, setting.has_gaps, first)
        self.X = as_float_rows(self._with_weight(rows), setting.n_jobs, setting.dtype)
        self.weights = read_only(self.weights * (self.weight_unit / setting.weight_unit))
        is_all = self.n_rows == len(rows)
        self.row_numbers = range(first, first + len(rows)) if is_all else first + self.row_numbers
        self.first_position = setting.first_position

    def block(self, rows: slice) -> RowBlock:
        return super().block(rows)._replace(start=self.first_position + rows.start)


def _contents(names: list[Any] | None, X: Any, weights: Any, first_row: int | None) -> _Contents:
    if not len(X):
        return _Contents(0, 0, 0.0, FLOAT32)
    dtype = float_dtype(read_partition(X, names).dtype)
    if weights is None:
        return _Contents(len(X), len(X), 1.0, dtype)
    if np.ndim(weights) and len(weights) != len(X):
        raise ValueError(
            f"A partition has {len(X)} rows of X, but {len(weights)} of sample_weight."
        )
    positive = checked_row_weights(weights, len(X), first_row)
    positive = positive[positive > 0]
    return _Contents(len(X), len(positive), mean_weight(positive) if len(positive) else 0.0, dtype)


def _survey(table: DaskTable, inputs: list[Any], has_weights: bool) -> list[_Contents]:
    """What each partition holds, from a pass over the table unless its metadata can be trusted."""
    is_sized = not math.isnan(table.shape[0])
    if is_sized and table.dtype != FLOAT32 and not has_weights:
        return [_Contents(length, length, 1.0, table.dtype) for length in table.lengths]
    firsts = itertools.accumulate(table.lengths, initial=0) if is_sized else itertools.repeat(None)
    describe = _delayed(_contents, table.names)
    described = [describe(*pair, first) for pair, first in zip(inputs, firsts, strict=False)]
    return list(dask.compute(*described, optimize_graph=False))


def _delayed(function: Any, *known: Any) -> Any:
    """Arguments are bound in advance, or Dask would search them for tasks, and hash them."""
    name = f"fastmix-{uuid.uuid4().hex}"
    return dask.delayed(functools.partial(function, *known), name=name, pure=False)


def _run_task(task: Task, setting: _Setting, X: Any, weights: Any) -> Any:
    return task(_Partition(setting, X, weights))


def _merge_all(merge: Callable[[Any, Any], Any], *results: Any) -> Any:
    return functools.reduce(merge, results)


def _rows_at(positions: Array, partition: ArraySource) -> list[RowBlock]:
    return [partition.rows_at(positions)]


def _draw(quantiles: Array, partition: ArraySource) -> list[tuple[RowBlock, Array]]:
    return [partition.draw(quantiles)]


def _by_partition(places: Array, sizes: Array) -> Iterator[tuple[int, Array]]:
    """Share sorted places out among the partitions, and measure each from its partition's start."""
    starts = sizes.cumsum() - sizes
    for number, own in enumerate(np.split(places, places.searchsorted(starts[1:]))):
        if len(own):
            yield number, own - starts[number]


class DaskSource(RowSource):
    """Every task is a pure function of its partition, so Dask can repeat any that it loses."""

    def __init__(
        self, table: DaskTable, sample_weight: Any, n_jobs: int | None, *, allow_nan: bool = False
    ) -> None:
        self.n_jobs, self.sample_n_jobs, self.names = threads_per_task(n_jobs), n_jobs, table.names
        inputs = table.with_weights(sample_weight)
        *sizes, mean_weights, dtypes = zip(
            *_survey(table, inputs, sample_weight is not None), strict=True
        )
        (lengths, counts), weights = np.array(sizes, np.int64), np.array(mean_weights)
        used = np.flatnonzero(counts)
        if not len(used):
            raise ValueError("X has no rows, or all weights in sample_weight are zero.")
        self.inputs, self.counts = [inputs[number] for number in used], counts[used]
        self.first_rows = (lengths.cumsum() - lengths)[used].tolist()
        self.first_positions = (self.counts.cumsum() - self.counts).tolist()
        self.n_rows, self.dtype = int(counts.sum()), np.result_type(table.dtype, *set(dtypes))
        self.n_features = self.cells_per_row = table.shape[1]
        self.masses = self.counts / self.n_rows * weights[used]
        self.weight_unit = 1.0 if sample_weight is None else float(self.masses.sum())
        self.n_observations, self.has_gaps = max(self.n_rows, self.total_weight), allow_nan
        self.is_unordered, self._has_weights = table.is_unordered, sample_weight is not None
        self._look_for_gaps()

    @property
    def has_weights(self) -> bool:
        return self._has_weights

    def _run(self, tasks: dict[int, Task], merge: Callable[[Any, Any], Any]) -> Any:
        """Run each task on its opened partition, and merge the results in a fixed order."""
        shared = self.names, self.dtype, self.weight_unit, self.n_jobs, self.has_gaps
        results = [
            _delayed(
                _run_task, task, _Setting(*shared, self.first_rows[i], self.first_positions[i])
            )(*self.inputs[i])
            for i, task in tasks.items()
        ]
        while len(results) > _FAN_IN:
            groups = (results[start : start + _FAN_IN] for start in range(0, len(results), _FAN_IN))
            results = [_delayed(_merge_all, merge)(*group) for group in groups]
        return _merge_all(merge, *dask.compute(*results, optimize_graph=False))

    def reduce(self, summarise: Any, merge: Any, cycles_per_row: float) -> Any:
        task = operator.methodcaller("reduce", summarise, merge, cycles_per_row)
        return self._run(dict.fromkeys(range(len(self.inputs)), task), merge)

    def reduce_with_state(
        self, step: Any, merge: Any, cycles_per_row: float, states: Any
    ) -> tuple[Any, None]:
        """No state is kept: it would be lost with a worker."""
        return self.reduce(lambda block: step(block, None)[0], merge, cycles_per_row), None

    def rows_at(self, positions: Array) -> RowBlock:
        distinct, places = np.unique(positions, return_inverse=True)
        asked = _by_partition(distinct, self.counts)
        tasks: dict[int, Task] = {i: functools.partial(_rows_at, own) for i, own in asked}
        return joined(self._run(tasks, operator.add)).at(places)

    def draw(self, quantiles: Array) -> tuple[RowBlock, Array]:
        asked = _by_partition(quantiles * self.weight_unit, self.masses)
        tasks: dict[int, Task] = {
            i: functools.partial(_draw, own / self.masses[i]) for i, own in asked
        }
        blocks, weights = zip(*self._run(tasks, operator.add), strict=True)
        return joined(blocks), np.concatenate(weights)
