"""Finding collapsed components: spikes whose width, and so whose likelihood, is the floor's."""

from typing import NamedTuple

import numpy as np

from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import SPHERICAL, CovarianceType
from fastmix.mixture._columns import FLAT_LOCALLY, Columns
from fastmix.mixture._em import Mixture, Problem
from fastmix.mixture._floors import POINT_SHARE

WELL_FILLED = 10  # rows, at the least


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


def _on_one_value(problem: Problem, mixture: Mixture) -> Array:
    """Where a component has no spread in a column with many values, and only the floor's width."""
    columns, kind = profile_of(problem), problem.kind
    points = np.maximum(columns.steps**2 / 6, 10 * POINT_SHARE * columns.scales**2)
    if kind is SPHERICAL:
        points = points[~columns.is_constant].min(initial=np.inf)
    own, fitted = (
        kind.diagonals(each.covariances) for each in (mixture.moments, mixture.gaussians)
    )
    is_narrow = (own <= points) & (fitted <= points + 2 * problem.floor.under(fitted))
    return np.broadcast_to(is_narrow & columns.has_many_values, mixture.gaussians.means.shape)


@np.errstate(over="ignore")
def collapses(problem: Problem, mixture: Mixture) -> Collapses:
    (kind, means, covariances, factors), floor = mixture.gaussians, problem.floor
    columns, has_rows = profile_of(problem), ~problem.is_starved(mixture.moments)
    variances = kind.diagonals(covariances)
    precisions = np.broadcast_to(kind.precision_diagonals(factors), means.shape)
    n_flat = 0 if kind is SPHERICAL else len(columns.redundant(kind))

    # In about how many directions the width is the floor's, and the whole table's is not.
    n_directions = (floor.under(variances) * precisions).sum(axis=1) - n_flat
    is_small = problem.rows_behind(mixture.moments) < rows_needed(kind, means.shape[1])
    on_few_rows = has_rows & is_small & (n_directions > 0.5)
    is_filled = has_rows & ~on_few_rows
    on_one_value = _on_one_value(problem, mixture) & is_filled[:, None]
    on_a_plane = np.zeros(means.shape, bool)
    if kind.has_matrices and floor.own_share:
        # Clusters far apart on a line are as thin beside their length, but not beside a cluster.
        is_thin = (precisions * columns.scales**2 * FLAT_LOCALLY > 1) | ~columns.has_many_values
        loads = floor._replace(rounding=None).under(variances) * precisions * is_thin
        loads[:, columns.redundant(kind)] = 0
        is_flat = is_filled & ~on_one_value.any(axis=1) & (loads.sum(axis=1) > 0.9)
        on_a_plane = is_flat[:, None] & (loads > loads.max(axis=1, keepdims=True) / 4)
    return Collapses(on_few_rows, on_one_value, on_a_plane)


def find_collapsed(problem: Problem, mixture: Mixture) -> Array:
    """A mask of the components that have collapsed in any way."""
    found = collapses(problem, mixture)
    return found.on_few_rows | (found.on_one_value | found.on_a_plane).any(axis=1)
