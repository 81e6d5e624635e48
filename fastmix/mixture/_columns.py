"""The units of each column, and what is degenerate about it. None of it depends on a shift."""

import functools
import operator
from typing import NamedTuple

import numpy as np

from fastmix._data.sources import RowBlock, RowSource
from fastmix._engine.memory import Array
from fastmix._engine.threads import serial_blas
from fastmix._gaussian.covariance import FULL, CovarianceType
from fastmix.mixture._grids import MOST_VALUES, grid_steps, sorted_spacings, tally_columns

_PROFILE_ROWS = 2048
_MANY_VALUES = 30
_FLAT = 1e-10  # the variance of a unit combination of standardised columns
FLAT_LOCALLY = 1e-6  # of a column's squared scale, left over by the others
_LARGEST = 1e100  # as a scale, or in scales, so that its square is finite
_CYCLES_PER_CELL = 2000  # overstated, to keep each block's copy small


class Columns(NamedTuple):
    middles: Array
    scales: Array  # about the width of a cluster: outliers and gaps between clusters do not count
    steps: Array  # of the grid that the values lie on, or 0
    variances: Array  # of the columns with a grid
    has_many_values: Array  # so that one of them is no category: many on a grid, or no grid
    is_constant: Array
    is_dependent: Array  # a linear function of earlier columns
    covariance: Array | None  # of the table, if it is needed and the rows outnumber the columns
    has_gaps: bool
    is_wide: bool  # there are no more rows than columns

    def redundant(self, kind: CovarianceType) -> Array:
        """The positions of the columns in which every component of this type is flat."""
        return np.flatnonzero(self.is_constant | (self.is_dependent & kind.has_matrices))


def standardise(rows: Array) -> tuple[Array, Array]:
    """Columns of mean 0 and variance 1, and their deviations. Constant columns and NaN become 0."""
    is_known = rows == rows
    centred = np.where(is_known, rows - np.fmin.reduce(rows, axis=0), 0)
    ranges = centred.max(axis=0)
    centred /= np.where(ranges > 0, ranges, 1)  # so that no square overflows
    centred -= is_known * (centred.sum(axis=0) / np.maximum(is_known.sum(axis=0), 1))
    deviations = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(rows))
    return centred / np.where(deviations > 0, deviations, 1), deviations * ranges


def _products(middles: Array, scales: Array, block: RowBlock) -> Array:
    """The weighted sums of products of the complete rows' scaled columns and a column of ones.

    The first cell of a last row counts those rows.
    """
    is_complete = ~np.isnan(block.X).any(axis=1) if block.allows_nan else slice(None)
    X, weights = block.X[is_complete], block.all_weights()[is_complete]
    terms = np.ones((len(middles) + 1, len(X)))
    with np.errstate(all="ignore"):
        np.subtract(X.T, middles[:, None], out=terms[:-1])
        terms[:-1] /= scales[:, None]
        np.clip(terms, -_LARGEST, _LARGEST, out=terms)
    if len(block.weights):
        terms *= np.sqrt(weights)
    with serial_blas(terms.size * len(terms)):
        return np.vstack([terms @ terms.T, np.full(len(terms), len(X))])


def _scaled_covariance(products: Array) -> Array | None:
    """None unless the rows outnumber the columns."""
    n_features = products.shape[1] - 1
    if products[-1, 0] <= n_features:
        return None
    averages = products[:n_features] / products[n_features, n_features]
    return averages[:, :-1] - np.outer(averages[:, -1], averages[:, -1])


def _dependent_columns(scaled_covariance: Array, n_jobs: int | None) -> Array:
    variances = np.maximum(scaled_covariance.diagonal(), 0)
    units = np.where(variances > _FLAT, variances, np.inf) ** -0.5
    correlations = scaled_covariance * units * units[:, None]
    FULL.diagonals(correlations)[...] = 1 + _FLAT / 100
    # Column j of the factor is the combination that j's regression on earlier columns leaves over.
    factor = FULL.factorise(correlations, n_jobs)
    is_flat = np.einsum("ij,ij->j", factor, factor) * _FLAT > 1
    # Clusters far apart on a line leave little of the whole variance, but all of their own.
    return is_flat & (variances < FLAT_LOCALLY * factor.diagonal() ** 2)


def _with_relations(source: RowSource, preview: RowBlock, columns: Columns) -> Columns:
    """Add what the columns have in common. Rows beyond the preview are read only if they matter."""
    products = functools.partial(_products, columns.middles, columns.scales)
    if not columns.steps.any() and preview.n_rows < source.n_rows:
        seen = _scaled_covariance(products(preview))
        if seen is None or not _dependent_columns(seen, source.n_jobs).any():
            return columns
    cost = (_CYCLES_PER_CELL + source.n_features) * source.n_features
    totals = source.reduce(products, operator.add, cost)
    if np.isnan(totals).any():
        source.check_finite()
    if (covariance := _scaled_covariance(totals)) is None:
        return columns
    return columns._replace(
        is_dependent=_dependent_columns(covariance, source.n_jobs),
        covariance=covariance * columns.scales * columns.scales[:, None],
    )


def _scales(values: Array) -> tuple[Array, Array]:
    """Each row's median spacing times the number of spacings, and that number."""
    spacings, counts = sorted_spacings(values)
    return spacings[np.arange(len(values)), (counts - 1) // 2] * counts, counts


@np.errstate(all="ignore")  # a pass over the rows reports overflow
def profile_columns(source: RowSource, *, find_relations: bool) -> Columns:
    """A preview shows which columns are continuous. All the rows decide about the others."""
    preview, n_features = source.preview(_PROFILE_ROWS), source.n_features
    preview.check_finite()
    values = np.sort(preview.X.T.astype(np.float64, order="C"), axis=1)
    middles = values[np.arange(n_features), (np.count_nonzero(values == values, axis=1) - 1) // 2]
    scales, n_spacings = _scales(values)
    steps, variances = np.zeros(n_features), np.zeros(n_features)
    if len(few := np.flatnonzero(n_spacings < MOST_VALUES)):
        tally = tally_columns(source, few)
        if np.isinf(tally.values).any() or not tally.sizes().all():
            source.check_finite()
        own_scales, n_spacings[few] = _scales(tally.values)
        is_cut_short = tally.sizes() > MOST_VALUES
        scales[few] = np.where(is_cut_short, np.fmax(scales[few], own_scales), own_scales)
        middles[few] = np.where(np.isnan(middles[few]), tally.values[:, 0], middles[few])
        steps[few], variances[few] = grid_steps(tally), tally.variances()
    is_constant = n_spacings == 0
    sizes = np.minimum(np.abs(middles[is_constant]), _LARGEST)
    scales[is_constant] = np.where(sizes > 0, sizes, 1)
    has_many_values = ~is_constant & ((steps == 0) | (n_spacings >= _MANY_VALUES - 1))
    columns = Columns(
        middles=middles,
        scales=scales,
        steps=steps,
        variances=variances,
        has_many_values=has_many_values,
        is_constant=is_constant,
        is_dependent=np.zeros(n_features, bool),
        covariance=None,
        has_gaps=source.has_gaps,
        is_wide=source.n_rows <= n_features,
    )
    if find_relations and n_features > 1 and not columns.is_wide:
        return _with_relations(source, preview, columns)
    return columns
