"""Dask arrays and dataframes as partitions of rows. Imported only once such an input is seen."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array
import numpy as np

from fastmix._data.checks import float_dtype
from fastmix._data.dask_order import (
    count_disk_shuffles,
    depends_on_plan,
    needs_full_plan,
    refuse_unordered,
)
from fastmix._data.errors import ColumnError
from fastmix._data.tables import as_table, is_dask, is_frame, unwrapped
from fastmix._engine.memory import Array


def threads_per_task(n_jobs: int | None) -> int:
    """Dask runs a task on each of its cores already."""
    return max(int(n_jobs or 1), 1)


def _partitions_of(values: Any) -> list[Any]:
    """A delayed value for each partition of whole rows."""
    if is_frame(values):
        if needs_full_plan(values):
            return values.to_delayed()
        # Full optimisation would fuse files, and results would not match the frame's partitions.
        return values.simplify().to_delayed(optimize_graph=False)
    whole_rows = values.rechunk({1: -1}) if math.prod(values.numblocks[1:]) > 1 else values
    return list(whole_rows.to_delayed(optimize_graph=False).ravel())


def _is_unordered(values: Any) -> bool:
    """Whether the rows can come in another order each time."""
    return is_dask(values) and bool(
        depends_on_plan(values) or count_disk_shuffles(_partitions_of(values))
    )


def _as_tuple(*values: Any) -> tuple[Any, ...]:
    return values


def _in_one_graph(X: Any, companions: Sequence[Any]) -> list[Any] | None:
    """For each partition, a delayed tuple of X's rows and those of its weights or labels.

    None if they are not columns of one frame. They can then be matched by position.
    """
    inputs = [X, *companions]
    if all(is_dask(each) and is_frame(each) for each in inputs):
        from dask.dataframe.dask_expr._expr import are_co_aligned

        if are_co_aligned(*(each.expr for each in inputs)):
            options = {"meta": X._meta, "enforce_metadata": False, "align_dataframes": False}
            partitions = _partitions_of(X.map_partitions(_as_tuple, *companions, **options))
            if count_disk_shuffles(partitions) <= count_disk_shuffles(_partitions_of(X)):
                return partitions
    if any(map(_is_unordered, inputs)):
        refuse_unordered("its weights or labels")
    return None


def _check_order(values: Any) -> None:
    if _is_unordered(values):
        refuse_unordered()


def computed_in_order(X: Any) -> Any:
    """X in memory, if the caller's own computation of it would give the same order of rows."""
    _check_order(X)
    return X.compute()


def computed_together(X: Any, *companions: Any) -> Sequence[Any]:
    """X and its weights or labels in memory, with their rows aligned."""
    if companions and (partitions := _in_one_graph(X, companions)):
        import pandas as pd

        return [pd.concat(parts) for parts in zip(*dask.compute(*partitions), strict=True)]
    return [each.compute() if is_dask(each) else each for each in (X, *companions)]


def read_partition(X: Any, names: list[Any] | None) -> Array:
    """A partition's rows, with any named columns in the order of `names`."""
    if names is not None and list(X.columns) != names:
        if missing := [name for name in names if name not in X.columns]:
            raise ValueError(f"A partition of X has no column {missing[0]!r}.")
        X = X[names]
    return as_table(X)


def _split_like(values: Any, lengths: Sequence[int], name: str) -> list[Any]:
    """One number for each row, as a delayed array for each partition."""
    _check_order(values)
    if not is_dask(values):
        values = values if isinstance(values, np.ndarray) else np.asarray(values)
    elif values.ndim == 1 and (is_frame(values) or math.isnan(values.size)):
        parts = _partitions_of(values)
        sizes = dask.compute(*map(dask.delayed(len), parts))
        values = dask.array.concatenate(
            [
                dask.array.from_delayed(dask.delayed(np.asanyarray)(part), (size,), float)
                for part, size in zip(parts, sizes, strict=True)
            ]
        )
    if values.ndim != 1 or len(values) != sum(lengths):
        raise ValueError(f"{name} should have the shape {(sum(lengths),)}, but has {values.shape}.")
    chunks = (tuple(lengths),)
    if is_dask(values):
        return _partitions_of(values.rechunk(chunks))
    return _partitions_of(dask.array.from_array(values, chunks, name=False, asarray=False))


class DaskTable:
    """Partitions of whole rows, whose lengths may be unknown (NaN)."""

    def __init__(self, X: Any) -> None:
        if X.ndim != 2 or not X.shape[1] > 0:
            raise ValueError(
                f"X must be 2-D with a known number of columns, but has {X.ndim} dimensions."
            )
        self.collection, self.partitions = X, _partitions_of(X)
        self.header: Any  # no rows, but the width and any column names
        self.lengths: Sequence[Any]
        self.names: list[Any] | None
        if is_frame(X):
            self.header, self.names, example = X._meta, list(X.columns), X._meta_nonempty.copy()
            # Dask's stand-ins for such values are text, so only the partitions can tell.
            example[
                [name for name, dtype in X.dtypes.items() if str(dtype) in ("object", "category")]
            ] = 0.0
            self.lengths = [math.nan] * len(self.partitions)
        else:
            self.header, self.names = np.empty((0, X.shape[1])), None
            self.lengths, example = X.chunks[0], np.zeros((1, 1), X.dtype)
        self.dtype = float_dtype(as_table(example).dtype)  # as declared: blocks may be wider
        self.shape = sum(self.lengths), X.shape[1]

    @property
    def is_unordered(self) -> bool:
        """Whether the rows can come in another order each time."""
        return _is_unordered(self.collection)

    def check_order(self) -> None:
        if self.is_unordered:
            refuse_unordered()

    def refused_result(self) -> Any:
        """A lazy array that raises the error of `check_order` if it is computed."""
        return dask.array.from_delayed(dask.delayed(refuse_unordered)(), (math.nan,), np.int32)

    def known_lengths(self) -> Sequence[int]:
        if math.isnan(self.shape[0]):
            return dask.compute(*map(dask.delayed(len), self.partitions))
        return self.lengths

    def with_weights(self, weights: Any) -> list[Any]:
        """For each partition, a delayed pair of its rows and their weights, or None."""
        weights = unwrapped(weights)
        if weights is None or np.isscalar(weights):
            parts = [weights] * len(self.partitions)
        elif pairs := _in_one_graph(self.collection, [weights]):
            return [(pair[0], pair[1]) for pair in pairs]
        else:
            parts = _split_like(weights, self.known_lengths(), "sample_weight")
        return list(zip(self.partitions, parts, strict=True))

    def transformed(self, function: Callable[[Array, Any], tuple[Array, Array]]) -> "DaskTable":
        """The table whose rows and weights are a function of those of each partition."""
        return _TransformedTable(self, function)

    def map_rows(self, function: Callable[..., Any], example: Any, by_row: dict[str, Any]) -> Any:
        """Lazy results of a function that gives one or more arrays, with a row for each row.

        `example` is its result for some row. `by_row` has arguments with a number for each row.
        """
        self.check_order()
        is_single = isinstance(example, np.ndarray)
        empty = [part[:0] for part in ([example] if is_single else example)]
        # One node for the function, so that each worker receives and unpacks the model once.
        apply = functools.partial(_apply, function, self.names, self.dtype, empty)
        shared = dask.delayed(apply, traverse=False)
        arguments = {
            name: _split_like(unwrapped(values), self.known_lengths(), name)
            for name, values in by_row.items()
        }
        results = [
            shared(partition, number, **{name: parts[number] for name, parts in arguments.items()})
            for number, partition in enumerate(self.partitions)
        ]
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


def _transform(function: Callable[..., Any], names: list[Any] | None, X: Any, weights: Any) -> Any:
    return function(read_partition(X, names), weights) if len(X) else (X, weights)


class _TransformedTable(DaskTable):
    def __init__(self, table: DaskTable, function: Callable[..., Any]) -> None:
        self.__dict__ = vars(table) | {"names": None}
        self.apply = dask.delayed(
            functools.partial(_transform, function, table.names), traverse=False
        )

    def with_weights(self, weights: Any) -> list[Any]:
        pairs = (self.apply(*pair) for pair in super().with_weights(weights))
        return [(pair[0], pair[1]) for pair in pairs]


def _apply(
    function: Callable[..., Any],
    names: list[Any] | None,
    dtype: np.dtype,
    empty: list[Array],
    X: Any,
    number: int,
    **by_row: Array,
) -> Any:
    if not len(X):
        return empty
    try:
        rows = read_partition(X, names)
        # A block can be wider than its array's declared dtype, and must not be rounded to that.
        widest = np.promote_types(float_dtype(rows.dtype), dtype)
        result = function(rows.astype(widest, copy=False), **by_row)
    except ValueError as error:
        if isinstance(error, ColumnError) and names:
            error.add_name(X[names])
        error.args = (f"In partition {number}: {error}",)
        raise
    return [result] if isinstance(result, np.ndarray) else result
