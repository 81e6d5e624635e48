"""Differences of means and covariances, measured in the units of one component."""

from fastmix._engine.routine import subroutine
from fastmix._engine.view import Matrix, Vector, as_matrix
from fastmix._kernels.gaussian.state import Rule
from fastmix._kernels.linalg import FIRST, NEITHER, combine, dot, multiply


@subroutine
def add_outer_difference(covariance: Matrix, weight: float, a: Vector, b: Vector) -> None:
    """Add `weight * (a - b) (a - b)^T` to a covariance in either storage."""
    for i in range(len(covariance)):
        for j in range(len(a)):
            other = i if len(covariance) > 1 else j
            covariance[i, j] += weight * ((a[other] - b[other]) * (a[j] - b[j]))


@subroutine
def squared_mahalanobis(rule: Rule, factor: Matrix, a: Vector, b: Vector) -> float:
    """The squared length of `U^T (a - b)`, for the factor U. The rule's last vector gets it."""
    difference, whitened = rule.vectors[0], rule.vectors[1]
    combine(difference, 1.0, a, -1.0, b)
    if len(factor) > 1:
        multiply(as_matrix(difference, 1, len(a)), factor, NEITHER, as_matrix(whitened, 1, len(a)))
    else:
        for j in range(len(a)):
            whitened[j] = difference[j] * factor[0, j]
    return dot(whitened, whitened)


@subroutine
def whiten_covariance(rule: Rule, factor: Matrix, covariance: Matrix) -> None:
    """Set the rule's first scratch matrix to `U^T C U`. C may be that matrix."""
    whitened, half = rule.matrices[0], rule.matrices[1]
    if len(factor) > 1:
        multiply(covariance, factor, NEITHER, half)
        multiply(factor, half, FIRST, whitened)
    else:
        for j in range(factor.shape[1]):
            whitened[0, j] = covariance[0, j] * factor[0, j] * factor[0, j]
