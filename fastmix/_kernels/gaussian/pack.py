"""From a mixture's parameters to the padded layout that the density stages read."""

import math

from fastmix._engine.routine import routine, subroutine
from fastmix._engine.target import BLOCK
from fastmix._engine.view import Matrix, Stack, Vector
from fastmix._kernels.gaussian.noise import LOG_WEIGHT
from fastmix._kernels.gaussian.state import Model
from fastmix._kernels.linalg import SECOND, multiply

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


@routine
def log_root_determinant(factor: Matrix) -> float:
    """Half the log determinant of the precision that a triangular or diagonal factor stands for."""
    result = 0.0
    for j in range(factor.shape[1]):
        result += math.log(factor[j if len(factor) > 1 else 0, j])
    return result


@subroutine
def _pack_for_gaps(means: Matrix, factors: Stack, model: Model) -> None:
    terms, panels, (count, n_features) = model.gap_terms, model.gap_panels, means.shape
    for c in range(0 if len(panels) else count):
        for j in range(n_features):
            terms[c, 0, j] = 2 * (math.log(factors[c, 0, j]) - LOG_ROOT_TWO_PI)
    for c in range(len(panels) * BLOCK):  # the last component fills any spare lanes
        if c < len(factors):
            multiply(factors[c], factors[c], SECOND, terms[0])
        for j in range(n_features):
            panels[c // BLOCK, n_features, j, c % BLOCK] = means[c if c < count else count - 1, j]
            for i in range(n_features):
                panels[c // BLOCK, j, i, c % BLOCK] = terms[0, j, i]


@routine
def pack(log_weights: Vector, means: Matrix, factors: Stack, model: Model) -> bool:
    """Fill the model. Returns False unless all is finite, and the factors are upper triangular."""
    (count, n_features), offsets, panels = means.shape, model.offsets, model.panels
    highest, log_root, alarm, is_upper = -math.inf, 0.0, 0.0, True
    for c in range(count):
        if c < len(factors):
            factor = factors[c]
            log_root = log_root_determinant(factor)
            for i in range(len(factor)):
                for j in range(n_features):
                    value = factor[i, j]
                    alarm += value - value
                    if j < i:
                        is_upper &= value == 0
                    elif panels.shape[1]:
                        panels[c, j // BLOCK, i, j % BLOCK] = value
                    else:
                        model.inverse_deviations[c, j] = value
        offsets[c] = log_root + log_weights[c]
        highest = highest if offsets[c] <= highest else offsets[c]
        alarm += (log_root - log_root) + (0.0 if offsets[c] < math.inf else math.nan)
        for j in range(n_features):
            model.means[c, j] = means[c, j]
            alarm += means[c, j] - means[c, j]
    for c in range(count):
        offsets[c] -= highest
    model.shift = highest - n_features * LOG_ROOT_TWO_PI
    if len(model.noise):
        model.noise[LOG_WEIGHT] = log_weights[count] - model.shift
    if len(model.gap_terms):
        _pack_for_gaps(means, factors, model)
    return is_upper and alarm == 0 and highest > -math.inf
