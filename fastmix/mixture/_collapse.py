"""Finding collapsed components: those with no width of their own in some direction."""

import functools
import operator
from typing import NamedTuple

import numpy as np

from fastmix._data.reductions import any_of
from fastmix._data.sources import RowBlock
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import SPHERICAL, CovarianceType
from fastmix.mixture._columns import FLAT_LOCALLY, Columns
from fastmix.mixture._em import Mixture, Problem
from fastmix.mixture._floors import POINT_SHARE

WELL_FILLED = 10  # rows, at the least
PREVIEW_ROWS = 2048
CYCLES_PER_CELL = 1000  # overstated, to keep each block's copies small
_NARROW = 1e-4  # of a column's squared scale: a fixed floor below it makes a spike
_ONLY_FLOOR = 0.9  # its share of a variance


class Collapses(NamedTuple):
    """Masks of the components that have collapsed in each way."""

    on_few_rows: Array
    on_one_value: Array  # for each component and column
    on_a_plane: Array  # for each component, the columns that are linear in each other there


def profile_of(problem: Problem) -> Columns:
    assert problem.columns, "only automatic settings and searches look for degeneracy"
    return problem.columns


def rows_needed(kind: CovarianceType, n_features: int) -> int:
    """Components with this many rows are well filled, whatever their width."""
    return max(WELL_FILLED, 2 * (n_features + 1) * kind.has_matrices)


def _on_few_rows(problem: Problem, mixture: Mixture, variances: Array, precisions: Array) -> Array:
    kind, n_features = problem.kind, problem.source.n_features
    is_small = problem.rows_behind(mixture.moments) < rows_needed(kind, n_features)
    if not any_of(is_small):
        return is_small
    # In about how many directions the width is the floor's, and the whole table's is not.
    loads = np.broadcast_to(
        problem.floor.under(variances) * precisions, (len(is_small), n_features)
    )
    n_flat = 0 if kind is SPHERICAL else len(profile_of(problem).redundant(kind))
    return is_small & (loads.sum(axis=1) - n_flat > 0.5)


@np.errstate(over="ignore", invalid="ignore")
def _power_sums(mixture: Mixture, n_jobs: int | None, block: RowBlock) -> Array:
    """For each component and column: its known cells, and their offsets' sum and sum of squares."""
    labels, means = mixture.labels(block, n_jobs), mixture.gaussians.means
    offsets = (block.X - means.take(labels, 0)).ravel()
    cells = (labels[:, None] * means.shape[1] + np.arange(means.shape[1])).ravel()
    is_known = offsets == offsets
    offsets[~is_known] = 0
    sums = [np.bincount(cells, terms, means.size) for terms in (is_known, offsets, offsets**2)]
    return np.reshape(sums, (3, *means.shape))


@np.errstate(all="ignore")
def _narrow_in_rows(problem: Problem, mixture: Mixture, points: Array) -> Array:
    """Where a well-filled component's own rows vary by at most `points`. It reads the rows."""
    source = problem.source

    def judged(sums: Array) -> tuple[Array, Array]:
        return sums[2] / sums[0] - (sums[1] / sums[0]) ** 2 <= points, sums[0] >= WELL_FILLED

    preview, is_candidate = source.preview(PREVIEW_ROWS), profile_of(problem).has_many_values
    is_narrow, is_filled = judged(_power_sums(mixture, source.sample_n_jobs, preview))
    if preview.n_rows < source.n_rows and any_of((is_narrow | ~is_filled) & is_candidate):
        summarise = functools.partial(_power_sums, mixture, source.n_jobs)
        cost = (CYCLES_PER_CELL + len(is_narrow)) * source.n_features
        is_narrow, is_filled = judged(source.reduce(summarise, operator.add, cost))
    return is_narrow & is_filled


def _on_one_value(problem: Problem, mixture: Mixture, variances: Array, reads_rows: bool) -> Array:
    """Where a component has no spread in a column with many values."""
    columns, kind, is_automatic = profile_of(problem), problem.kind, problem.floor.own_share > 0
    points = np.maximum(columns.steps**2 / 12, 10 * POINT_SHARE * columns.scales**2)
    least = points[~columns.is_constant].min(initial=np.inf) if kind is SPHERICAL else points
    is_narrow = kind.diagonals(mixture.moments.covariances) <= least
    if problem.held.spread or not is_automatic:  # the caller chose the width
        is_narrow = is_narrow & (variances <= _NARROW * columns.scales**2)
    elif reads_rows and (kind.is_shared or kind is SPHERICAL):  # a pooled variance hides it
        is_narrow = is_narrow | _narrow_in_rows(problem, mixture, points)
    return is_narrow & columns.has_many_values


def _on_a_plane(problem: Problem, variances: Array, precisions: Array) -> Array:
    """The columns of any direction that has no width but what the automatic floor adds."""
    columns, floor = profile_of(problem), problem.floor
    loads = (floor.own_share * variances + floor.added) * precisions
    if not (problem.kind.has_matrices and floor.own_share and loads.sum() > _ONLY_FLOOR):
        return np.zeros(len(columns.scales), bool)
    # Clusters far apart on a line are as thin beside their length, but not beside a cluster.
    loads *= (precisions * columns.scales**2 * FLAT_LOCALLY > 1) | ~columns.has_many_values
    loads[:, columns.redundant(problem.kind)] = 0
    is_flat = loads.sum(axis=1, keepdims=True) > _ONLY_FLOOR
    return is_flat & (loads > loads.max(axis=1, keepdims=True) / 1000)


@np.errstate(over="ignore")
def collapses(problem: Problem, mixture: Mixture, *, reads_rows: bool) -> Collapses:
    """Each component that has rows counts under the first way that fits it.

    Without `reads_rows`, only what the parameters show is found.
    """
    kind, _, covariances, factors = mixture.gaussians
    variances, precisions = kind.diagonals(covariances), kind.precision_diagonals(factors)
    is_open = ~problem.is_starved(mixture.moments)
    on_few_rows = is_open & _on_few_rows(problem, mixture, variances, precisions)
    is_open = (is_open & ~on_few_rows)[:, None]
    on_one_value = is_open & _on_one_value(problem, mixture, variances, reads_rows)
    is_open &= ~on_one_value.any(axis=1, keepdims=True)
    return Collapses(
        on_few_rows, on_one_value, is_open & _on_a_plane(problem, variances, precisions)
    )


def has_collapsed(problem: Problem, mixture: Mixture) -> bool:
    """Whether any component has collapsed, as far as the parameters show."""
    return any(map(any_of, collapses(problem, mixture, reads_rows=False)))
