"""Spherical k-means (Dhillon and Modha 2001): Lloyd's passes on unit rows, with unit centres.

A row of zeros has no direction. It is left out as a row without weight is.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.preprocessing import normalize

from fastmix._data.checks import check_finite, check_output_size, float_dtype
from fastmix._data.conversion import as_float_rows
from fastmix._data.dense import ArraySource, MappedSource
from fastmix._data.reading import local_source_for, source_for
from fastmix._data.sources import RowBlock, RowSource, rows_per_block
from fastmix._data.sparse import canonical
from fastmix._data.weights import as_row_weights, checked_row_weights
from fastmix._distance.cosine import cosine_of_chords, unit_rows
from fastmix._engine.memory import Array, read_only
from fastmix.cluster._assignment import distances_to_centres, nearest_centres

_CANCELLED = 1e-12  # a mean of unit rows that is this short is rounding noise
_UNIT = 1e-6  # a length this near 1 is left alone, so that fitted centres keep their bits


def unit_centres(centres: Array, name: str) -> Array:
    """The centres at length 1. All zeros is an error."""
    units, is_zero = unit_rows(read_only(centres, np.float64), name, 1)
    if is_zero.any():
        raise ValueError(f"Row {is_zero.argmax()} of {name} is all zeros, so it has no direction.")
    return np.where(
        np.abs(units - centres).sum(axis=1, keepdims=True)
        < _UNIT * np.abs(units).sum(axis=1, keepdims=True),
        centres,
        units,
    )


def rounding_chord(dtype: np.dtype) -> float:
    """Parallel rows come within this distance of each other at length 1."""
    return 8 * float(np.finfo(dtype).eps)


def on_sphere(means: Array, centres: Array, dtype: np.dtype) -> Array:
    """The means at length 1, in place of these centres. A centre stays if its rows cancel.

    Those that differ only by rounding become equal, so that one of them takes all their rows.
    """
    lengths = np.sqrt(np.einsum("cj,cj->c", means, means))[:, None]
    is_moved = (lengths > _CANCELLED) & (means != centres).any(axis=1, keepdims=True)
    units = np.where(is_moved, means / lengths, centres)
    order = np.einsum("cj,j->c", units, np.cos(np.arange(units.shape[1]))).argsort(kind="stable")
    is_new = np.append(
        True, np.linalg.norm(np.diff(units[order], axis=0), axis=1) > rounding_chord(dtype)
    )
    units[order] = units[np.minimum.reduceat(order, np.flatnonzero(is_new))[is_new.cumsum() - 1]]
    return units


def _units(X: Array, row_numbers: Any, n_jobs: int | None) -> Array:
    """Dense rows at length 1, in their own float dtype."""
    X = as_float_rows(X, n_jobs)
    check_finite(X, "X", row_numbers)
    return read_only(unit_rows(X, "X", n_jobs)[0], X.dtype)


def _sparse_units(X: Any) -> Any:
    table = canonical(X).astype(float_dtype(X.dtype))
    return normalize(normalize(table, "max", copy=False), copy=False)  # so no square overflows


def _spans(table: Any) -> Iterator[slice]:
    step = rows_per_block(table.shape[1], 1)
    return (slice(start, start + step) for start in range(0, len(table), step))


def _has_direction(table: Any) -> Array:
    if scipy.sparse.issparse(table):
        return abs(table).sum(axis=1) > 0
    return np.concatenate([table[span].any(axis=1) for span in _spans(table)])


class _UnitMap(MappedSource):
    def _scaled(self, rows: RowBlock) -> RowBlock:
        return rows._replace(X=_units(rows.X, rows.row_numbers, self.n_jobs))

    def block(self, rows: slice) -> RowBlock:
        return self._scaled(super().block(rows))

    def rows_at(self, positions: Array) -> RowBlock:
        return self._scaled(super().rows_at(positions))


def _unit_partition(rows: Array, weights: Any) -> tuple[Array, Array]:
    weights = checked_row_weights(weights, len(rows), None) * rows.any(axis=1)
    # Bad cells are left for the passes, which know the rows' numbers.
    return _units(rows, None, 1) if np.isfinite(rows).all() else rows, weights


def direction_source(table: Any, sample_weight: Any, n_jobs: int | None) -> RowSource:
    """The source of the table's rows at length 1."""
    if scipy.sparse.issparse(table):
        table = _sparse_units(table)
    elif not isinstance(table, np.ndarray):
        weights = 1.0 if sample_weight is None else sample_weight
        return source_for(table.transformed(_unit_partition), weights, n_jobs)
    weights = as_row_weights(sample_weight, table.shape[0])
    if not (has_direction := _has_direction(table)).all():
        weights = has_direction * (1.0 if weights is None else weights)
        if not weights.any():
            raise ValueError(
                'Every row of X that has weight is all zeros: metric="cosine" finds no direction.'
            )
    source = local_source_for(table, weights, n_jobs)
    if isinstance(source, MappedSource):
        return _UnitMap(table, weights, n_jobs)
    if not isinstance(source, ArraySource):
        return source
    units = np.empty(source.X.shape, source.dtype)
    for block in source.blocks(1):
        units[block.span] = _units(block.X, block.row_numbers, n_jobs)
    return source.replace(X=read_only(units))


def _by_direction(
    measure: Callable[[Any], Array], table: Any, for_zeros: float, out: Array, n_jobs: int | None
) -> Array:
    """Fill `out` with a measure of the rows at length 1."""
    is_sparse = scipy.sparse.issparse(table)
    for span in [slice(None)] if is_sparse else _spans(table):
        units = (
            _sparse_units(table)
            if is_sparse
            else _units(table[span], range(len(table))[span], n_jobs)
        )
        out[span] = measure(units)
        out[span][~_has_direction(units)] = for_zeros
    return out


def nearest_directions(table: Any, centres: Array, n_jobs: int | None) -> Array:
    """Each row's centre of the least cosine distance."""
    out = np.empty(table.shape[0], np.int32)
    return _by_direction(lambda rows: nearest_centres(rows, centres, n_jobs), table, 0, out, n_jobs)


def cosine_distances(table: Any, centres: Array, n_jobs: int | None) -> Array:
    """From each row to each centre."""
    shape, dtype = (table.shape[0], len(centres)), float_dtype(table.dtype)
    check_output_size(shape[0] * shape[1] * dtype.itemsize, f"A {shape[0]:,} x {shape[1]:,} matrix")

    def measure(rows: Any) -> Array:
        return cosine_of_chords(distances_to_centres(rows, centres, n_jobs))

    return _by_direction(measure, table, 1, np.empty(shape, dtype), n_jobs)
