"""Moves from a mixture to a start near it: merge two components, and use the freed one elsewhere.

See Ueda, Nakano, Ghahramani and Hinton (2000), SMEM algorithm for mixture models.
"""

import math

from fastmix._engine.routine import routine, subroutine
from fastmix._engine.view import Matrix, Vector
from fastmix._kernels.gaussian.fisher import add_outer_difference, squared_mahalanobis
from fastmix._kernels.gaussian.pack import log_root_determinant
from fastmix._kernels.gaussian.state import Rule, State
from fastmix._kernels.linalg import combine, copy, dot, set_all

_TINY = 1e-300
_LEAST_LOSS = 0.1  # of the loss that a merge would have if the two did not overlap
_REACH = 0.85  # deviations, by which a split moves each half


@routine
def merge_losses(rule: Rule, state: State, losses: Matrix) -> None:
    """Estimate the log-likelihood per row that merging each pair loses. The rest is infinite."""
    mass, means, factors = state.mass, state.means, state.factors
    set_all(losses.flat, math.inf)
    for i in range(len(mass)):
        losses[i, i] = log_root_determinant(factors[i % len(factors)])  # until its row is done
    for i in range(len(mass) - 1, -1, -1):
        for j in range(i):
            first, second = factors[i % len(factors)], factors[j % len(factors)]
            both, half = mass[i] + mass[j] + _TINY, means.shape[1] / 2
            a, b = mass[i] / both, mass[j] / both
            # The merged covariance grows along the line between the means, and by unequal sizes.
            nearness = a / (squared_mahalanobis(rule, first, means[i], means[j]) + _TINY)
            nearness += b / (squared_mahalanobis(rule, second, means[i], means[j]) + _TINY)
            log_ratio = (losses[i, i] - losses[j, j]) / half
            growth = math.log1p(a * b / (nearness + _TINY)) / 2
            growth += half * (math.log(a + b * math.exp(log_ratio) + _TINY) - b * log_ratio)
            loss = growth + a * math.log(a + _TINY) + b * math.log(b + _TINY)
            losses[i, j] = both * (loss if loss > _LEAST_LOSS * growth else _LEAST_LOSS * growth)
        losses[i, i] = math.inf


@routine
def merge(state: State, kept: int, freed: int, out: State) -> None:
    """Set the moments of `out` to the state's, with one component's rows given to another."""
    mass, means, covariances = out.mass, out.row_means, out.row_covariances
    copy(mass, state.mass)
    copy(means.flat, state.row_means.flat)
    copy(covariances.flat, state.row_covariances.flat)
    both, count = mass[kept] + mass[freed], len(covariances)
    share, merged = mass[freed] / (both + _TINY), covariances[kept % count]
    combine(merged.flat, 1 - share, merged.flat, share, covariances[freed % count].flat)
    spread = share * (1 - share) * (1.0 if count > 1 else both)
    add_outer_difference(merged, spread, means[kept], means[freed])
    combine(means[kept], 1 - share, means[kept], share, means[freed])
    mass[kept], mass[freed] = both, 0.0


@subroutine
def seed(state: State, host: int, freed: int, mean: Vector, share: float, size: float) -> None:
    """Give the freed component this mean, a share of the host's mass, and its covariance x size."""
    covariances = state.row_covariances
    state.mass[freed] = share * state.mass[host]
    state.mass[host] *= 1 - share
    copy(state.row_means[freed], mean)
    if len(covariances) > 1:
        combine(covariances[freed].flat, size, covariances[host].flat, 0.0, covariances[host].flat)


@subroutine
def split(rule: Rule, state: State, host: int, freed: int, row: Vector, scales: Vector) -> None:
    """Halve the host across the direction in which the row lies, in columns divided by `scales`.

    The halves move by the regression on that direction, so mostly along the host's long axes.
    """
    count, mean = len(state.row_covariances), state.row_means[host]
    covariance, axis, half = state.row_covariances[host % count], rule.vectors[0], rule.vectors[1]
    for j in range(len(axis)):
        axis[j] = (row[j] - mean[j]) / scales[j] / scales[j] if scales[j] else 0.0
    for j in range(len(axis)):
        half[j] = dot(covariance[j], axis) if len(covariance) > 1 else covariance[0, j] * axis[j]
    variance = dot(half, axis)
    combine(half, _REACH / math.sqrt(variance) if variance > 0 else 0.0, half, 1.0, mean)
    add_outer_difference(covariance, -1.0 if count > 1 else -state.mass[host], half, mean)
    seed(state, host, freed, half, 0.5, 1.0)
    combine(mean, 2.0, mean, -1.0, half)
