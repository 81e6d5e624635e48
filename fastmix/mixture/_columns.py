"""The profile of a table's columns: their units, from all the rows, and their exact relations."""

import functools
import operator
from typing import NamedTuple

import numpy as np

from fastmix._data.reductions import any_of
from fastmix._data.sources import RowBlock, RowSource
from fastmix._engine.memory import Array
from fastmix._engine.threads import split
from fastmix._gaussian.covariance import CovarianceType, check_factorised
from fastmix._kernels.gaussian.columns import (
    MOST_VALUES,
    N_SCRATCH_ROWS,
    Columns,
    Width,
    describe_columns,
    find_dependent,
    scaled_products,
)
from fastmix._kernels.tally import GROUP, SLOT_BITS, Tables, tally_values

_PROFILE_ROWS = 2048
_SORTED_CELLS = 1 << 15  # sorting all of so few takes less time than a preview and a tally
_SORTED_ROWS = 2048  # these few need no kernel, which a first fit would have to compile
_CYCLES_PER_CELL = 2000  # overstated, to keep each block's copy small
_ALL_ONES = np.empty((0, 0))


def redundant(columns: Columns, kind: CovarianceType) -> Array:
    """A mask of the columns in which every component of this type is flat."""
    return columns.is_constant | columns.is_dependent if kind.has_matrices else columns.is_constant


class Tally(NamedTuple):
    """For each column, its distinct values in order with NaN after them, and their total weights.

    It stops at one more than `MOST_VALUES`.
    """

    values: Array
    masses: Array

    def sizes(self) -> Array:
        return np.count_nonzero(self.values == self.values, axis=1)


class Rounding(NamedTuple):
    """The columns' grids, where the rows only stand for the rounded ones. See `Columns`."""

    steps: Array
    variances: Array
    has_many_values: Array


def _tally_of(values: Array, masses: Array) -> Tally:
    """Sort each row of `values`, and add up the masses of equal ones."""
    order = values.argsort(axis=1, kind="stable")
    values, masses = np.take_along_axis(values, order, 1), np.take_along_axis(masses, order, 1)
    is_known = values == values
    is_new = is_known.copy()
    is_new[:, 1:] &= values[:, 1:] != values[:, :-1]
    places = np.clip(is_new.cumsum(axis=1) - 1, 0, MOST_VALUES)
    shape = len(values), int(places.max()) + 1
    cells = (places + shape[1] * np.arange(len(values))[:, None])[is_known]
    distinct = np.full(shape, np.nan)
    distinct.ravel()[cells] = values[is_known]
    return Tally(distinct, np.bincount(cells, masses[is_known], distinct.size).reshape(shape))


def merge_tallies(a: Tally, b: Tally) -> Tally:
    return _tally_of(np.hstack([a.values, b.values]), np.hstack([a.masses, b.masses]))


def _tally_block(columns: Array, n_jobs: int | None, block: RowBlock) -> Tally:
    if block.n_rows <= _SORTED_ROWS:
        values = block.X.T[columns].astype(np.float64)
        return _tally_of(values, np.broadcast_to(block.all_weights(), values.shape))
    shape = len(columns), MOST_VALUES + 1
    tables = Tables(
        np.empty(shape),
        np.zeros(shape),
        np.zeros(len(columns), np.int64),
        np.zeros((len(columns), 1 << SLOT_BITS), np.int16),
    )
    division = split(-(-len(columns) // GROUP), 8 * GROUP * block.n_rows, n_jobs)
    tally_values(division, block.X, block.weights, columns, tables)
    width = max(1, tables.sizes.max())
    values = np.where(np.arange(width) < tables.sizes[:, None], tables.values[:, :width], np.nan)
    return _tally_of(values, tables.masses[:, :width])


def tally_columns(source: RowSource, columns: Array) -> Tally:
    summarise = functools.partial(_tally_block, columns.astype(np.int64), source.n_jobs)
    return source.reduce(summarise, merge_tallies, 8 * len(columns))


def _products(columns: Columns, block: RowBlock) -> Array:
    """`scaled_products` of the complete rows, and a last row that holds their number."""
    X, weights, n_terms = block.X, block.weights, block.X.shape[1] + 1
    if block.allows_nan:
        is_complete = ~np.isnan(X).any(axis=1)
        X, weights = X[is_complete], weights[is_complete] if len(weights) else weights
    terms, products = np.empty((n_terms, len(X))), np.empty((n_terms + 1, n_terms))
    terms[:-1], products[-1] = X.T, len(X)
    scaled_products(terms, weights, columns, products[:-1])
    return products


def _add_relations(columns: Columns, products: Array, n_jobs: int | None) -> None:
    """Set the covariance and the dependent columns, if the rows outnumber the columns."""
    n_features = products.shape[1] - 1
    if products[-1, 0] > n_features:
        shape = 1, n_features, n_features
        covariance, correlations, factor = np.empty(shape), np.empty(shape), np.zeros(shape)
        check_factorised(
            find_dependent(products, covariance, correlations, factor, n_jobs or 0, columns),
            n_features,
        )
        columns.covariance = covariance[0]


def _find_relations(source: RowSource, preview: RowBlock, columns: Columns) -> None:
    """Rows beyond the preview are read only if they matter."""
    if preview.n_rows == source.n_rows and not source.has_weights:
        return _add_relations(columns, _products(columns, preview), source.n_jobs)
    if not columns.n_rounded and preview.n_rows < source.n_rows:
        seen = columns.copy()
        _add_relations(seen, _products(seen, preview), source.n_jobs)
        if not any_of(seen.is_dependent):
            return
    cost = (_CYCLES_PER_CELL + source.n_features) * source.n_features
    with np.errstate(all="ignore"):
        products = source.reduce(functools.partial(_products, columns), operator.add, cost)
    if any_of(np.isnan(products)):
        source.check_finite()
    _add_relations(columns, products, source.n_jobs)


def describe(values: Array, masses: Array) -> tuple[Columns, bool]:
    columns = Columns(Width(len(values)))
    is_finite = describe_columns(
        values, masses, np.empty((N_SCRATCH_ROWS, values.shape[1])), columns
    )
    return columns, is_finite


def _recount(source: RowSource, columns: Columns) -> None:
    """Describe again, from all the rows and their weights, the columns that have few values."""
    if not len(few := np.flatnonzero(columns.n_spacings < MOST_VALUES)):
        return
    tally = tally_columns(source, few)
    if np.isinf(tally.values).any() or not tally.sizes().all():
        source.check_finite()
    own = describe(*tally)[0]
    is_cut_short = (tally.sizes() > MOST_VALUES) & ~columns.is_constant[few]
    own.scales[is_cut_short] = np.fmax(own.scales, columns.scales[few])[is_cut_short]
    np.copyto(own.middles, columns.middles[few], where=~np.isnan(columns.middles[few]))
    for name in ("middles", "scales", "steps", "variances", "has_many_values", "is_constant"):
        getattr(columns, name)[few] = getattr(own, name)
    columns.n_rounded = own.n_rounded


def is_sorted_whole(source: RowSource) -> bool:
    """Whether the profile sorts all the rows, and so needs no tally unless they have weights."""
    return source.n_rows <= _PROFILE_ROWS or source.n_rows * source.n_features <= _SORTED_CELLS


def profile_columns(
    source: RowSource, *, find_relations: bool, rounding: Rounding | None = None
) -> Columns:
    """A preview shows which columns are continuous. All the rows decide about the others."""
    n_features = source.n_features
    preview = source.preview(source.n_rows if is_sorted_whole(source) else _PROFILE_ROWS)
    values = preview.X.T.astype(np.float64, order="C")
    values.sort()
    columns, is_finite = describe(values, _ALL_ONES)
    if not is_finite:
        preview.check_finite()
    if preview.n_rows < source.n_rows or source.has_weights:
        _recount(source, columns)
    if rounding:
        is_varied = ~columns.is_constant
        columns.steps[:], columns.variances[:], columns.has_many_values[:] = (
            part * is_varied for part in rounding
        )
        columns.n_rounded = int(np.count_nonzero(columns.steps))
    columns.has_gaps, columns.is_wide = bool(source.has_gaps), source.n_rows <= n_features
    if find_relations and n_features > 1 and not columns.is_wide:
        _find_relations(source, preview, columns)
    return columns
