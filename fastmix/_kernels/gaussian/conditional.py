"""The distribution of a mixture's other columns, given the values of its first ones."""

import math

from fastmix._engine.routine import routine
from fastmix._engine.view import Matrix, Stack, Vector, head
from fastmix._kernels.linalg import combine, dot


@routine
def condition(roots: Stack, differences: Matrix, weights: Vector, means: Matrix) -> None:
    """Turn the weights, and the means of the other columns, into the conditional ones.

    `roots` are lower Cholesky factors over all columns, which hold each regression, or rows of
    deviations. `differences` are the given values less their means, and are overwritten.
    """
    n_known, nearest, highest, total = differences.shape[1], math.inf, -math.inf, 0.0
    for c in range(len(weights)):
        root, whitened = roots[c if c < len(roots) else 0], differences[c]
        distance, log_weight = 0.0, math.log(weights[c])
        for j in range(n_known):
            deviation = root[j if len(root) > 1 else 0, j]
            explained = dot(head(whitened, j), root[j]) if len(root) > 1 else 0.0
            whitened[j] = (whitened[j] - explained) / deviation
            distance = math.hypot(distance, whitened[j])
            log_weight = log_weight - math.log(deviation)
        for j in range(means.shape[1] if len(root) > 1 else 0):
            means[c, j] += dot(whitened, root[n_known + j])
        nearest = distance if weights[c] > 0 and distance < nearest else nearest
        weights[c], whitened[0] = log_weight, distance
    for c in range(len(weights)):  # relative to the nearest, which cannot overflow
        distance = differences[c, 0]
        weights[c] -= (
            (distance - nearest) * (distance / 2 + nearest / 2) if distance > nearest else 0.0
        )
        highest = weights[c] if weights[c] > highest else highest
    for c in range(len(weights)):
        weights[c] = math.exp(weights[c] - highest)
        total += weights[c]
    combine(weights, 1 / total, weights, 0.0, weights)
