"""A set of Gaussians, and checks for the parameters that callers supply."""

import contextlib
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from fastmix._data.checks import as_parameter
from fastmix._data.reductions import all_of, any_of, least
from fastmix._engine.memory import Array, read_only
from fastmix._engine.threads import serial_blas
from fastmix._gaussian.covariance import CovarianceType, NotPositiveDefiniteError
from fastmix._kernels.gaussian.state import Sizes


class Box(NamedTuple):
    """Where a noise component is uniform. Its density goes on outside, so far rows are noise."""

    bounds: Array  # the lower, then the upper
    log_volume: float  # less than that of the bounds, if the rows lie on a plane

    @property
    def widths(self) -> Array:
        return self.bounds[1] - self.bounds[0]

    @classmethod
    def between(cls, bounds: Array) -> "Box":
        return cls(bounds, float(np.log(bounds[1] - bounds[0]).sum()))


class Gaussians(NamedTuple):
    """All float64. `factors` are those of the precisions, and they alone decide densities.

    With a `box` a noise component follows them, and their log weights end with its own.
    """

    kind: CovarianceType
    means: Array
    covariances: Array
    factors: Array
    box: Box | None = None

    def sizes(self, has_gaps: bool = False) -> Sizes:
        count, n_features = self.means.shape
        return self.kind.sizes(count, n_features, has_gaps, has_noise=self.box is not None)


def log_of(weights: Array) -> Array:
    """Logarithms of mixing weights, of which some may be 0."""
    if all_of(weights):
        return np.log(weights)
    return np.log(weights, out=np.full(len(weights), -np.inf), where=weights > 0)


def upper_triangular(factors: Array) -> Array:
    """Upper triangular factors, with positive diagonals, of the same matrices F F^T."""
    n_features = factors.shape[1]
    with serial_blas(n_features**3):
        uppers = np.stack([scipy.linalg.rq(factor, mode="r") for factor in factors])
    diagonals = np.diagonal(uppers, axis1=1, axis2=2)
    rounding = n_features * np.finfo(np.float64).eps * np.abs(uppers).max(axis=2)
    if (np.abs(diagonals) <= rounding).any():
        raise ValueError("precisions_cholesky is singular: a precision is not positive definite.")
    return uppers * np.sign(diagonals)[:, None, :]


def as_means(means: Any, name: str) -> Array:
    means = as_parameter(means, name)
    if means.ndim != 2 or not means.size:
        raise ValueError(f"{name} should be (n_components, n_features), but is {means.shape}.")
    return means


def as_mixing_weights(weights: Any, name: str, n_components: int) -> Array:
    weights = as_parameter(weights, name, (n_components,))
    if least(weights) < 0:
        raise ValueError(f"{name} must not be negative, but holds {weights.min()}.")
    if abs(weights.sum() - 1) > 1e-6:
        raise ValueError(f"{name} must sum to 1, but sums to {weights.sum()}.")
    # Beyond rounding, NumPy's samplers would refuse them.
    return weights if abs(weights.sum() - 1) < 1e-13 else read_only(weights / weights.sum())


def checked_factors(kind: CovarianceType, matrices: Array, name: str, n_jobs: int | None) -> Array:
    """Factorise the caller's covariances or precisions, which must be valid."""
    try:
        factors = kind.factorise(matrices, n_jobs)
    except NotPositiveDefiniteError as error:
        where = "" if kind.is_shared else f" for component {error.component}"
        raise ValueError(f"{name} is not positive definite{where}.") from None
    if kind.has_matrices and any_of(matrices != matrices.swapaxes(-1, -2)):
        deviations = np.sqrt(kind.diagonals(matrices))
        tolerance = 1e-5 * deviations[:, :, None] * deviations[:, None, :]
        if (np.abs(matrices - matrices.swapaxes(-1, -2)) > tolerance).any():
            raise ValueError(f"{name} must be symmetric.")
    return factors


def from_covariances(
    kind: CovarianceType, means: Array, covariances: Any, name: str, n_jobs: int | None
) -> Gaussians:
    covariances = as_parameter(covariances, name, kind.shape(*means.shape))
    return Gaussians(kind, means, covariances, checked_factors(kind, covariances, name, n_jobs))


def from_precisions(
    kind: CovarianceType, means: Array, precisions: Any, name: str, n_jobs: int | None
) -> Gaussians:
    precisions = as_parameter(precisions, name, kind.shape(*means.shape))
    covariances = kind.square(checked_factors(kind, precisions, name, n_jobs))
    return from_covariances(kind, means, covariances, name, n_jobs)


def with_matching_covariances(gaussians: Gaussians, n_jobs: int | None) -> Gaussians:
    """The same densities, with covariances from the factors if those given do not match them."""
    kind, means, covariances, factors, box = gaussians
    with contextlib.suppress(NotPositiveDefiniteError):
        implied = kind.factorise(np.asarray(covariances, np.float64), n_jobs)
        if all_of(np.abs(implied - factors) <= 1e-6 * np.abs(factors)):
            return gaussians
    found = from_precisions(kind, means, kind.square(factors), "precisions_cholesky_", n_jobs)
    return found._replace(box=box)


def from_factors(
    kind: CovarianceType, means: Array, factors: Any, name: str, covariances: Any = None
) -> Gaussians:
    """Without matching `covariances` to vouch for float32, densities are computed in float64."""
    factors = as_parameter(factors, name, kind.shape(*means.shape))
    if not least(kind.diagonals(factors)) > 0:
        raise ValueError(f"{name} must have a positive diagonal: it is not positive definite.")
    if not isinstance(covariances, np.ndarray) or covariances.shape != factors.shape:
        covariances = np.zeros(factors.shape)
    return Gaussians(kind, means, covariances, factors)
