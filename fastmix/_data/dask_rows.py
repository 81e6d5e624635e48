"""Dask arrays and dataframes as rows. Imported only once such an input is seen."""

import functools
import itertools
import math
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array
import numpy as np

from fastmix._data.checks import as_table, float_dtype, is_dask, shaped_row_weights
from fastmix._data.pieces import Opener, Piece, PiecewiseSource, Task, describe_piece
from fastmix._engine.memory import Array

_FAN_IN = 8


def threads_per_task(n_jobs: int | None) -> int:
    """Dask runs a task on each of its cores already."""
    return max(n_jobs or 1, 1)


class DaskTable:
    """Partitions of whole rows, whose lengths may be unknown (NaN)."""

    def __init__(self, X: Any) -> None:
        if X.ndim != 2 or not X.shape[1] > 0:
            raise ValueError(
                f"X must be 2-D with a known number of columns, but has {X.ndim} dimensions."
            )
        self.header: Any  # no rows, but the width and any column names
        self.lengths: Sequence[Any]
        if hasattr(X, "columns"):
            self.header, self.partitions = X._meta, X.to_delayed()
            self.lengths = [math.nan] * X.npartitions
            self.dtype = float_dtype(as_table(X._meta_nonempty).dtype)
        else:
            whole_rows = X.rechunk({1: -1}) if X.numblocks[1] > 1 else X
            self.header, self.partitions = (
                np.empty((0, X.shape[1])),
                list(whole_rows.to_delayed(optimize_graph=False).ravel()),
            )
            self.lengths = list(whole_rows.chunks[0])
            self.dtype = float_dtype(as_table(np.zeros((1, 1), X.dtype)).dtype)
        self.shape = sum(self.lengths), X.shape[1]

    def map_rows(self, function: Callable[[Array], Any]) -> Any:
        """Lazy results of a function that gives one or more arrays, with a row for each row."""
        example = function(np.zeros((1, self.shape[1]), self.dtype))
        is_single = isinstance(example, np.ndarray)
        empty = [part[:0] for part in ([example] if is_single else example)]
        # One node for the function, so that each worker receives and unpacks the model once.
        shared = dask.delayed(
            functools.partial(_apply, function, self.dtype, empty), traverse=False
        )
        results = [shared(partition, number) for number, partition in enumerate(self.partitions)]
        outputs = [
            dask.array.concatenate(
                [
                    dask.array.from_delayed(result[place], (length, *meta.shape[1:]), meta=meta)
                    for result, length in zip(results, self.lengths, strict=True)
                ]
            )
            for place, meta in enumerate(empty)
        ]
        return outputs[0] if is_single else type(example)(outputs)


def _apply(
    function: Callable[[Array], Any], dtype: np.dtype, empty: list[Array], X: Any, number: int
) -> Any:
    if not len(X):
        return empty
    try:
        result = function(as_table(X).astype(dtype, copy=False))
    except ValueError as error:
        raise type(error)(f"In partition {number}: {error}") from error
    return [result] if isinstance(result, np.ndarray) else result


def _aligned_weights(sample_weight: Any, lengths: Sequence[int]) -> list[Any]:
    """A delayed array of weights for each partition."""
    if sample_weight is None:
        return [None] * len(lengths)
    if hasattr(sample_weight, "to_dask_array"):
        sample_weight = sample_weight.to_dask_array(lengths=True)
    elif is_dask(sample_weight) and math.isnan(sample_weight.size):
        sample_weight = sample_weight.copy().compute_chunk_sizes()
    weights = shaped_row_weights(sample_weight, sum(lengths))
    return list(dask.array.asarray(weights).rechunk((tuple(lengths),)).to_delayed())


def _run_task(task: Task, opener: Opener, piece: Piece, X: Any, weights: Any) -> Any:
    return task(opener.open(piece, X, weights))


def _merge_all(merge: Callable[[Any, Any], Any], *results: Any) -> Any:
    return functools.reduce(merge, results)


class DaskSource(PiecewiseSource):
    """Every task is a pure function of its partition, so Dask can repeat any that it loses."""

    def __init__(
        self, table: DaskTable, sample_weight: Any, n_jobs: int | None, *, allow_nan: bool = False
    ) -> None:
        self.n_jobs, self.sample_n_jobs, lengths = threads_per_task(n_jobs), n_jobs, table.lengths
        if math.isnan(sum(lengths)):
            lengths = dask.compute(*map(dask.delayed(len), table.partitions))
        partitions = [
            partition for partition, length in zip(table.partitions, lengths, strict=True) if length
        ]
        lengths = [length for length in lengths if length]
        weights = _aligned_weights(sample_weight, lengths) if lengths else []
        describe = describe_piece if sample_weight is None else dask.delayed(describe_piece)
        pieces = dask.compute(
            *map(describe, itertools.accumulate(lengths, initial=0), lengths, weights)
        )
        used = self._take_stock(list(pieces), table.shape[1], table.dtype, allow_nan)
        self.inputs = [(partitions[number], weights[number]) for number in used]
        self._look_for_gaps()

    def _on_pieces(self, tasks: dict[int, Task], merge: Callable[[Any, Any], Any]) -> Any:
        def delayed(function: Any, *known: Any) -> Any:
            # Bound in advance, or Dask would search the parameters for tasks, and hash them.
            return dask.delayed(
                functools.partial(function, *known), name=f"fastmix-{uuid.uuid4().hex}", pure=False
            )

        results = [
            delayed(_run_task, task, self._opener(), self.pieces[i])(*self.inputs[i])
            for i, task in tasks.items()
        ]
        while len(results) > _FAN_IN:
            groups = (results[start : start + _FAN_IN] for start in range(0, len(results), _FAN_IN))
            results = [delayed(_merge_all, merge)(*group) for group in groups]
        return _merge_all(merge, *dask.compute(*results, optimize_graph=False))
