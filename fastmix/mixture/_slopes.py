"""Keeping the rounding limit from flattening slopes that the table or a component shows."""

import numpy as np

from fastmix._data.reductions import any_of, largest
from fastmix._data.sources import RowSource
from fastmix._engine.blas import product
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import FULL, NotPositiveDefiniteError
from fastmix._gaussian.moments import Moments
from fastmix._kernels.gaussian.columns import MOST_ROUNDING_LOAD, Columns
from fastmix.mixture._columns import Rounding, profile_columns
from fastmix.mixture._diagnosis import rows_needed
from fastmix.mixture._em import Mixture, Problem
from fastmix.mixture._floors import Floor

# Of a residual variance. The rows that a component takes from the next grid value cost less.
_LEAST_LOSS = 0.01
_GRID_ERROR = 1 / 3  # squared steps: the most that widening costs a relation between flags
_NEARLY_FLAT = 1e-4
_TABLE_STEPS, _TABLE_TOL = 100, 1e-5


def profile_table(
    source: RowSource, *, find_relations: bool, rounding: Rounding | None = None
) -> Columns:
    """The columns' profile. With gaps the complete rows can mislead, so EM finds its relations."""
    columns = profile_columns(source, find_relations=find_relations, rounding=rounding)
    if (
        not (source.has_gaps and find_relations)
        or columns.is_wide
        or not (columns.n_rounded or any_of(columns.is_dependent))
    ):
        return columns
    continuous = columns.copy()
    continuous.steps[:] = continuous.is_dependent[:] = continuous.n_rounded = 0
    problem = Problem(
        source, FULL, 1, Floor.automatic(continuous, FULL, source.n_jobs), is_small=True
    )
    start = problem.build(
        Moments(np.ones(1), columns.middles[None], np.diag(columns.scales**2)[None])
    )
    # A column's variance given the earlier ones, over its own. EM nears 0 only step by step.
    _, _, (covariance,), (factor,), _ = problem.run_accelerated(
        start, _TABLE_TOL, _TABLE_STEPS
    ).mixture.gaussians
    columns.is_dependent[factor.diagonal() ** -2 >= _NEARLY_FLAT * covariance.diagonal()] = False
    columns.covariance, columns.rounding_load = covariance, np.inf
    return columns


def _losses(floor: Floor, factor: Array, directions: Array, excesses: Array, steps: Array) -> Array:
    """For each direction, the most that widening it raises a column's error given the others.

    It is a share of the error without the limit, and leaves out what the column's own grid blurs.
    """
    precisions = FULL.precision_diagonals(factor)[:, None]
    moves = product(factor, product(factor[floor.rounding > 0].T, floor.spanned_by(directions)))
    # By the Sherman-Morrison formula. `overlaps` are squared cosines, in the covariance's metric.
    overlaps, shortfalls = np.minimum(moves**2 / (precisions * excesses), 1), 1 - 1 / excesses
    losses = shortfalls**2 * overlaps * (1 - overlaps) / (1 - shortfalls * overlaps) ** 2
    return (losses - _GRID_ERROR * steps[:, None] ** 2 * precisions).max(axis=0)


def floor_that_keeps_slopes(problem: Problem, mixture: Mixture) -> Floor | None:
    """A floor lowered to the components' own widths where it matters, or None if it does not.

    The whole table hides slopes that differ between clusters, so only a fit can show them.
    """
    floor, kind, n_features = problem.floor, problem.kind, problem.source.n_features
    if floor.rounding is None or not kind.has_matrices or n_features == 1:
        return None
    # A covariance that was widened has the limit's own width in some direction.
    if (
        floor.root is None
        and largest(mixture.state.precision_diagonals @ floor.rounding) < MOST_ROUNDING_LOAD
    ):
        return None
    rows, square = (
        problem.rows_behind(mixture),
        (-1, n_features, n_features),
    )
    if rows.max() < rows_needed(kind, n_features):
        return None
    unlimited = problem.replace(floor=floor._replace(rounding=None, root=None))
    try:
        own = unlimited.build(mixture.moments, mixture).gaussians
    except NotPositiveDefiniteError:
        return None
    is_widened = (own.covariances != mixture.gaussians.covariances).reshape(square).any(axis=(1, 2))
    for c in np.flatnonzero(
        is_widened & (rows[: len(is_widened)] >= rows_needed(kind, n_features))
    ):
        factor = own.factors.reshape(square)[c]
        directions, excesses = floor.thin_directions(factor)
        losses = _losses(floor, factor, directions, excesses, problem.profile.steps)
        chance = np.expm1(2 * n_features * np.log(rows[c]) / rows[c])  # twice BIC's price
        floor = floor.lowered(directions, np.where(losses > max(_LEAST_LOSS, chance), excesses, 1))
    return None if floor is problem.floor else floor
