"""The most likely variances along given axes, if components share a volume or a shape.

See Celeux and Govaert (1995), Gaussian parsimonious clustering models. The lower limits are ours.
"""

import math

from fastmix._engine.routine import subroutine
from fastmix._kernels.gaussian.state import Constraint

# Tolerances of an iterative M-step. Accelerated EM stops by the change in the covariances, so it
# can leave the rest to later steps.
ROUGH, EXACT = 1e-3, 1e-13
_MOST_STEPS = 200
_ROUNDING = 1e-13


@subroutine
def _share_shape(constraint: Constraint) -> None:
    """Alternate between the shape and the volumes, from the volumes as they are."""
    scatter, limits, volumes = constraint.scatter, constraint.limits, constraint.volumes
    shape, (count, n_features), total = constraint.variances[0], scatter.shape, 0.0
    for c in range(count):
        total += constraint.mass[c]
        volumes[c] = 1.0 if constraint.shares_volume else volumes[c]
    for _ in range(_MOST_STEPS):
        for j in range(n_features):
            mean = least = 0.0
            for c in range(count):
                mean += constraint.mass[c] * scatter[c, j] / volumes[c]
                least = limits[c, j] / volumes[c] if limits[c, j] > least * volumes[c] else least
            shape[j] = least if mean < least * total else mean / total
        gain = 0.0
        for c in range(0 if constraint.shares_volume else count):
            mean = least = 0.0
            for j in range(n_features):
                if not constraint.is_flat[j]:
                    mean += scatter[c, j] / shape[j] / constraint.n_varying
                    least = limits[c, j] / shape[j] if limits[c, j] > least * shape[j] else least
            volume = least if mean < least else mean
            change = (volume - volumes[c]) / (volume + volumes[c])
            gain, volumes[c] = gain + constraint.mass[c] * n_features * change * change, volume
        if not gain > constraint.tolerance * constraint.tolerance:
            break
    for c in range(count - 1, -1, -1):  # the first holds the shape until the end
        for j in range(n_features):
            constraint.variances[c, j] = volumes[c] * shape[j]


@subroutine
def _stretch_to(constraint: Constraint, c: int, log_determinant: float) -> int:
    """Find the factor on one component's scatter that gives this determinant, within its limits.

    The factor goes into `volumes`. Returns how many of the variances it sets.
    """
    scatter, limits, logs = constraint.scatter[c], constraint.limits[c], constraint.variances[c]
    factor, n_free = math.inf, len(logs) + 1
    while True:  # each variance that falls to its limit lowers the factor for the others
        rest, count = log_determinant, 0
        for j in range(len(logs)):
            if not constraint.is_flat[j]:
                is_free = not factor * scatter[j] < limits[j]
                rest, count = rest - (logs[j] if is_free else math.log(limits[j])), count + is_free
        if not 0 < count < n_free:
            constraint.volumes[c] = factor
            return n_free
        factor, n_free = math.exp(rest / count), count


@subroutine
def _share_volume(constraint: Constraint) -> None:
    """Stretch each scatter to one determinant. The inverse factors then average 1."""
    scatter, limits, variances = constraint.scatter, constraint.limits, constraint.variances
    (count, n_features), factors = scatter.shape, constraint.volumes
    total = volume = 0.0
    least = -math.inf
    for c in range(count):
        own = lowest = 0.0
        for j in range(n_features):
            if not constraint.is_flat[j]:
                variances[c, j] = math.log(scatter[c, j])
                own += variances[c, j] / constraint.n_varying
                lowest += math.log(limits[c, j]) if limits[c, j] > 0 else -math.inf
        total, volume = (
            total + constraint.mass[c],
            volume + constraint.mass[c] * math.exp(own),
        )
        least = lowest if lowest > least else least
    log_determinant = constraint.n_varying * math.log(volume / total)  # right unless a limit binds
    log_determinant = least if log_determinant < least else log_determinant
    for _ in range(_MOST_STEPS):  # Newton's method, on a convex function from its safe side
        mean = slope = 0.0
        for c in range(count):
            n_free = _stretch_to(constraint, c, log_determinant)
            mean, slope = (
                mean + constraint.mass[c] / factors[c],
                slope + constraint.mass[c] / factors[c] / n_free,
            )
        if not mean > total * (1 + _ROUNDING):
            break
        log_determinant += math.log(mean / total) * mean / slope
    for c in range(count):
        for j in range(n_features):
            variances[c, j] = factors[c] * scatter[c, j]


@subroutine
def _find_flat_axes(constraint: Constraint) -> None:
    """Along a constant or dependent column, sharing would only distort the other variances."""
    (count, n_features), is_flat = constraint.scatter.shape, constraint.is_flat
    constraint.n_varying = 0
    for j in range(n_features):
        is_flat[j] = (j < n_features - 1) | (constraint.n_varying > 0)
        for c in range(count):
            is_flat[j] &= constraint.scatter[c, j] < 2 * constraint.floors[c, j]
        constraint.n_varying += not is_flat[j]


@subroutine
def fit_variances(constraint: Constraint) -> None:
    """Set the constraint's `variances` from its `scatter`, `limits` and `floors`."""
    scatter, limits, variances = constraint.scatter, constraint.limits, constraint.variances
    _find_flat_axes(constraint)
    if constraint.shares_shape:
        _share_shape(constraint)
    elif constraint.shares_volume:
        _share_volume(constraint)
    for c in range(len(variances)):
        for j in range(variances.shape[1]):
            is_own = constraint.is_flat[j] | (
                (constraint.shares_shape | constraint.shares_volume) == 0
            )
            variance = scatter[c, j] if is_own else variances[c, j]
            variances[c, j] = limits[c, j] if variance < limits[c, j] else variance
