"""The `missing` option: reading rows that may have gaps, and complete rows to start from."""

import functools
import typing
from typing import Any

import numpy as np

from fastmix._data.checks import check_option
from fastmix._data.dense import ArraySource
from fastmix._data.errors import ColumnError, NaNError
from fastmix._data.estimator import Method
from fastmix._data.reading import source_for
from fastmix._data.sources import RowSource
from fastmix.mixture._columns import Columns

MISSING_OPTIONS = ("error", "marginalize")
_COMPLETE_SHARE, _COMPLETE_ROWS_PER_MEAN_ENTRY = 0.1, 5


def names_missing_option(method: Method) -> Method:
    """Add the remedy to an error about NaN, on the estimators that have it."""

    @functools.wraps(method)
    def explained(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(self, *args, **kwargs)
        except NaNError as error:
            owner = "" if "missing" in vars(self) else " on a GaussianMixture"
            error.args = (f'{error} To treat NaN as missing, set missing="marginalize"{owner}.',)
            raise

    return typing.cast(Method, explained)


def mixture_source(table: Any, sample_weight: Any, missing: str, n_jobs: int | None) -> RowSource:
    check_option(missing, "missing", MISSING_OPTIONS)
    return source_for(table, sample_weight, n_jobs, allow_nan=missing == "marginalize")


def check_no_empty_column(source: RowSource) -> None:
    if source.has_gaps:
        is_empty = source.reduce(lambda block: np.isnan(block.X).all(axis=0), np.logical_and, 1)
        if is_empty.any():
            column = int(is_empty.argmax())
            message = f"X holds only NaN in column {column}, so it cannot be fitted."
            raise ColumnError(message, "X", column)


def completions(source: ArraySource, columns: Columns, count: int) -> list[ArraySource]:
    """Complete rows that stand for an in-memory source's.

    Filling gaps with a middling value makes false clusters, and leaving rows out can lose true
    ones. The second is offered too if enough rows remain.
    """
    if not source.has_gaps:
        return [source]
    rows = source.whole()
    is_gap = np.isnan(rows.X)
    weights = rows.all_weights() * source.weight_unit
    filled = ArraySource(
        np.where(is_gap, columns.middles.astype(source.dtype), rows.X), weights, source.n_jobs
    )
    found = [filled]
    is_complete = ~is_gap.any(axis=1)
    needed = max(
        _COMPLETE_SHARE * rows.n_rows,
        _COMPLETE_ROWS_PER_MEAN_ENTRY * count * (source.n_features + 1),
    )
    if is_complete.sum() >= needed:
        found.append(ArraySource(rows.X[is_complete], weights[is_complete], source.n_jobs))
    for completed in found:
        completed.n_observations = source.n_observations * completed.n_rows / source.n_rows
    return found
