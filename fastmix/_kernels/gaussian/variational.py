"""Variational Bayes for mixtures, in scikit-learn's formulation.

See Bishop, Pattern Recognition and Machine Learning (2006), 10.2, and for the Dirichlet process
Blei and Jordan (2006). The posterior follows from the same moments as a maximum-likelihood fit.
"""

import math

from fastmix._engine.jit import stage
from fastmix._engine.routine import routine, subroutine
from fastmix._engine.view import Vector
from fastmix._kernels.gaussian.fisher import (
    add_outer_difference,
    squared_mahalanobis,
    whiten_covariance,
)
from fastmix._kernels.gaussian.pack import LOG_ROOT_TWO_PI, log_root_determinant
from fastmix._kernels.gaussian.state import Posterior, Rule, State
from fastmix._kernels.linalg import combine


@stage
def _digamma(x: float) -> float:
    """For positive x, by the recurrence up to 12 and the asymptotic series from there."""
    result = 0.0 if x > 0 else math.nan
    while x < 12 and x > 0:
        result, x = result - 1 / x, x + 1
    s = 1 / (x * x)
    tail = 1 / 240 - s * (1 / 132 - s * (691 / 32760))
    return result + math.log(x) - 0.5 / x - s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s * tail)))


@routine
def expected_log_weights(posterior: Posterior, n_features: int, out: Vector) -> None:
    """Set `out` to all that the expected log density adds to that of the mean Gaussians."""
    taken = posterior.weight_concentration[0]
    left = posterior.weight_concentration[1]
    total = 0.0
    earlier = 0.0
    for c in range(len(out)):
        total += taken[c]
    for c in range(len(out)):
        of_all = _digamma(taken[c] + left[c] if posterior.is_process else total)
        half = posterior.degrees_of_freedom[c] / 2
        log_determinant = -n_features * math.log(half)
        for j in range(n_features):
            log_determinant += _digamma(half - j / 2)
        spread = (log_determinant - n_features / posterior.mean_precision[c]) / 2
        out[c] = _digamma(taken[c]) - of_all + earlier + spread
        if posterior.is_process:
            earlier += _digamma(left[c]) - of_all


@subroutine
def apply_prior(rule: Rule, state: State) -> None:
    """Turn the state's means and covariances into the posterior's, and set its weights."""
    prior, posterior, mass, weights = rule.prior, state.posterior, state.mass, state.weights
    count, is_shared = len(mass), len(state.covariances) < len(mass)
    taken, left, later = posterior.weight_concentration[0], posterior.weight_concentration[1], 0.0
    posterior.is_process = prior.is_process
    for c in range(count - 1, -1, -1):
        n_rows = mass[c] * rule.total_weight
        taken[c] = n_rows + (1.0 if prior.is_process else prior.concentration)
        left[c], later = prior.concentration + later, later + n_rows
    remaining, total = 1.0, 0.0
    for c in range(count):
        n_rows = mass[c] * rule.total_weight
        evidence = later / count if is_shared else n_rows
        posterior.degrees_of_freedom[c] = degrees = prior.degrees_of_freedom + evidence
        posterior.mean_precision[c] = prior.mean_precision + n_rows
        covariance = state.covariances[0 if is_shared else c]
        pull = prior.mean_precision / posterior.mean_precision[c]
        if c < len(state.covariances):
            combine(
                covariance.flat,
                evidence / degrees,
                covariance.flat,
                1 / degrees,
                prior.covariance.flat,
            )
        share = n_rows * pull / (degrees * count if is_shared else degrees)
        add_outer_difference(covariance, share, state.means[c], prior.mean)
        for j in range(len(prior.mean)):
            state.means[c, j] -= (state.means[c, j] - prior.mean[j]) * pull
        weights[c] = taken[c] * remaining / (taken[c] + left[c]) if prior.is_process else taken[c]
        remaining, total = remaining * left[c] / (taken[c] + left[c]), total + weights[c]
    for c in range(count):
        weights[c] /= total
    expected_log_weights(posterior, len(prior.mean), state.log_weights)


@subroutine
def variational_bound(rule: Rule, before: State, mean_score: float, after: State) -> float:
    """The bound per row after a step.

    The responsibilities' entropy needs no pass: it is the score less the mean log density.
    """
    posterior, (height, n_features) = after.posterior, rule.prior.covariance.shape
    entropy, normalisers, total = mean_score, 0.0, 0.0
    trace = old_root = new_root = 0.0
    for c in range(len(after.mass)):
        own = c if c < len(after.factors) else 0
        if own == c:
            whiten_covariance(rule, before.factors[c], after.row_covariances[c])
            trace = 0.0
            for j in range(n_features):
                trace += rule.matrices[0, j if height > 1 else 0, j]
            old_root = log_root_determinant(before.factors[c])
            new_root = log_root_determinant(after.factors[c])
        squares = trace + squared_mahalanobis(
            rule, before.factors[own], after.row_means[c], before.means[c]
        )
        log_peak = before.log_weights[c] + old_root - n_features * LOG_ROOT_TWO_PI
        entropy -= after.mass[c] * (log_peak - squares / 2)
        half, taken = posterior.degrees_of_freedom[c] / 2, posterior.weight_concentration[0, c]
        normalisers += half * (2 * new_root - n_features * math.log(half)) + math.lgamma(taken)
        normalisers -= n_features / 2 * math.log(posterior.mean_precision[c])
        for j in range(n_features):
            normalisers += math.lgamma(half - j / 2)
        if posterior.is_process:
            left = posterior.weight_concentration[1, c]
            normalisers += math.lgamma(left) - math.lgamma(taken + left)
        total += taken
    if not posterior.is_process:
        normalisers -= math.lgamma(total)
    return entropy + normalisers / rule.total_weight
