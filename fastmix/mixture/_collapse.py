"""Finding collapsed components: spikes whose width, and so whose likelihood, is the floor's."""

from typing import NamedTuple

import numpy as np

from fastmix._data.reductions import any_of
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import SPHERICAL, CovarianceType
from fastmix.mixture._columns import FLAT_LOCALLY, Columns
from fastmix.mixture._em import Mixture, Problem
from fastmix.mixture._floors import POINT_SHARE

WELL_FILLED = 10  # rows, at the least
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


def _on_one_value(problem: Problem, mixture: Mixture, variances: Array) -> Array:
    """Where a component has no spread in a column with many values, and only the floor's width."""
    columns, kind = profile_of(problem), problem.kind
    points = np.maximum(columns.steps**2 / 6, 10 * POINT_SHARE * columns.scales**2)
    if kind is SPHERICAL:
        points = points[~columns.is_constant].min(initial=np.inf)
    is_narrow = (kind.diagonals(mixture.moments.covariances) <= points) & columns.has_many_values
    if any_of(is_narrow):
        is_narrow &= variances <= points + 2 * problem.floor.under(variances)
    return is_narrow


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
    return is_flat & (loads > loads.max(axis=1, keepdims=True) / 4)


@np.errstate(over="ignore")
def collapses(problem: Problem, mixture: Mixture) -> Collapses:
    """Each component that has rows counts under the first way that fits it."""
    kind, _, covariances, factors = mixture.gaussians
    variances, precisions = kind.diagonals(covariances), kind.precision_diagonals(factors)
    is_open = ~problem.is_starved(mixture.moments)
    on_few_rows = is_open & _on_few_rows(problem, mixture, variances, precisions)
    is_open = (is_open & ~on_few_rows)[:, None]
    on_one_value = is_open & _on_one_value(problem, mixture, variances)
    is_open &= ~on_one_value.any(axis=1, keepdims=True)
    return Collapses(
        on_few_rows, on_one_value, is_open & _on_a_plane(problem, variances, precisions)
    )


def has_collapsed(problem: Problem, mixture: Mixture) -> bool:
    """Whether any component has collapsed in any way."""
    return any(map(any_of, collapses(problem, mixture)))
