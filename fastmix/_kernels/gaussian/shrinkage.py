"""Shrinking the covariances that rest on too few rows. See docs/numerics.md.

The target is the pooled covariance, as in Friedman (1989), Regularized discriminant analysis.
`counts` are the rows behind each component.
"""

import math

from fastmix._engine.routine import routine, subroutine
from fastmix._engine.view import Vector
from fastmix._kernels.gaussian.cholesky import SUCCESS
from fastmix._kernels.gaussian.m_step import m_step
from fastmix._kernels.gaussian.state import Rule, State
from fastmix._kernels.linalg import combine, copy, set_all


@routine
def target_share(rank: int, n_rows: float) -> float:
    """The target's share in a covariance from this many rows, which must span `rank` directions."""
    # Whole rows, so that a spike whose mass is just under the limit cannot pass for shrunk.
    missing = 1 - math.floor(n_rows + 0.5) / (2 * rank + 2)
    return missing * missing if (missing > 0) & (rank > 0) else 0.0


@subroutine
def _pooled_rows(counts: Vector) -> float:
    """The rows behind the pooled covariance: each further mean uses one up."""
    n_rows = 1.0
    for c in range(len(counts)):
        n_rows += counts[c] - 1
    return n_rows


@subroutine
def _lacks_complete_rows(rule: Rule, state: State, c: int) -> bool:
    """Whether a matrix could lay all its complete rows in a plane, and so gain without end."""
    rank = state.covariances.shape[1]
    n_rows = (
        rule.n_complete * state.mass[c]
        if rule.own_rank == rank
        else rule.n_complete - len(state.mass) + 1
    )
    return (rank > 1) & (n_rows < rank + 0.5) & (state.mass[c] >= rule.starved_mass)


@routine
def is_thin(rule: Rule, state: State, counts: Vector) -> bool:
    """Whether some covariance is to be shrunk."""
    if rule.is_variational | rule.fixes_covariances | (rule.floor.own_share == 0):
        return False
    shares = target_share(state.covariances.shape[1], _pooled_rows(counts))
    for c in range(len(counts)):
        if state.mass[c] >= rule.starved_mass:
            shares += target_share(rule.own_rank, counts[c])
        if rule.n_complete < math.inf:
            shares += _lacks_complete_rows(rule, state, c)
    return shares > 0


@routine
def shrink(rule: Rule, state: State, counts: Vector, out: State) -> bool:
    """Set `out` to the state with its thin covariances shrunk. False if one is then singular."""
    mass, own, pooled = state.mass, state.row_covariances, rule.matrices[0]
    count, height, n_features = own.shape
    set_all(pooled.flat, 0.0)
    for c in range(count):
        combine(pooled.flat, 1.0, pooled.flat, mass[c] if count > 1 else 1.0, own[c].flat)
    # If the pooled covariance is thin too, its own target is its diagonal.
    kept = 1 - target_share(height, _pooled_rows(counts))
    for i in range(height if height > 1 else 0):
        for j in range(n_features):
            pooled[i, j] *= 1.0 if i == j else kept
    copy(out.mass, mass)
    copy(out.row_means.flat, state.row_means.flat)
    copy(out.row_covariances.flat, pooled.flat if count == 1 else own.flat)
    for c in range(count if count > 1 else 0):
        # The target takes the component's size, with one value of the pooled size as a prior.
        spare, sizes, n_values = counts[c] - 1, 1.0, 1.0
        for j in range(n_features if spare > 0 else 0):
            if pooled[j % height, j] > 0:
                sizes += spare * own[c, j % height, j] / pooled[j % height, j]
                n_values += spare
        for i in range(height if rule.own_rank < height else 0):  # it shares its correlations
            for j in range(n_features):
                out.row_covariances[c, i, j] *= 1.0 if i == j else kept
        share, shrunk = target_share(rule.own_rank, counts[c]), out.row_covariances[c].flat
        combine(shrunk, 1 - share, shrunk, share * sizes / n_values, pooled.flat)
    for c in range(count if rule.n_complete < math.inf else 0):
        if _lacks_complete_rows(rule, state, c):  # as if one more row showed no correlation
            for j in range(n_features):
                out.row_covariances[c, j, j] *= 1 + 1 / rule.n_rows
    return m_step(rule, out, state) == SUCCESS
