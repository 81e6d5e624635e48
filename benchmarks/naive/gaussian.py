"""Gaussian densities, moments and EM, one row and one component at a time.

Covariances have scikit-learn's shapes: full (k, d, d), tied (d, d), diag (k, d), spherical (k,).
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Moments(NamedTuple):
    mass: np.ndarray
    means: np.ndarray
    covariances: np.ndarray


class Mixture(NamedTuple):
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray


def full_covariances(covariances: ArrayLike, covariance_type: str, k: int, d: int) -> np.ndarray:
    """Expand covariances of any type to (k, d, d)."""
    values = np.asarray(covariances, dtype=np.float64)
    if covariance_type in ("full", "tied"):
        return np.broadcast_to(values, (k, d, d))
    return values.reshape(k, -1, 1) * np.eye(d)


def log_density(
    X: ArrayLike, means: ArrayLike, covariances: ArrayLike, covariance_type: str = "full"
) -> np.ndarray:
    """Log density of each row under each component: (n, k), or (n,) for a single mean."""
    X, centres = np.asarray(X, dtype=np.float64), np.array(means, dtype=np.float64, ndmin=2)
    k, d = centres.shape
    out = np.empty((len(X), k))
    for j, covariance in enumerate(full_covariances(covariances, covariance_type, k, d)):
        inverse = np.linalg.inv(covariance)
        constant = d * math.log(2 * math.pi) + np.linalg.slogdet(covariance)[1]
        for i, row in enumerate(X):
            difference = row - centres[j]
            out[i, j] = -0.5 * (constant + difference @ inverse @ difference)
    return out[:, 0] if np.ndim(means) == 1 else out


def responsibilities(
    X: ArrayLike,
    weights: ArrayLike,
    means: ArrayLike,
    covariances: ArrayLike,
    covariance_type: str = "full",
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's component probabilities (n, k) and log-likelihood (n,)."""
    with np.errstate(divide="ignore"):
        log_weights = np.log(np.asarray(weights, dtype=np.float64))
    joint = log_density(X, means, covariances, covariance_type) + log_weights
    resp, log_likelihood = np.empty_like(joint), np.empty(len(joint))
    for i, row in enumerate(joint):
        scaled = np.exp(row - row.max())
        resp[i] = scaled / scaled.sum()
        log_likelihood[i] = row.max() + math.log(scaled.sum())
    return resp, log_likelihood


def weighted_moments(
    X: ArrayLike, resp: ArrayLike, covariance_type: str = "full", reg_covar: float = 0.0
) -> Moments:
    """Mass, mean and covariance for each column of `resp`. Zero mass gives zeros."""
    X, resp = np.asarray(X, dtype=np.float64), np.asarray(resp, dtype=np.float64)
    k, d = resp.shape[1], X.shape[1]
    mass, means, full = resp.sum(axis=0), np.zeros((k, d)), np.zeros((k, d, d))
    for j in np.flatnonzero(mass):
        shares = resp[:, j] / mass[j]
        for row, share in zip(X, shares, strict=True):
            means[j] += share * row
        for row, share in zip(X, shares, strict=True):
            full[j] += share * np.outer(row - means[j], row - means[j])
    full += reg_covar * np.eye(d)
    variances = np.diagonal(full, axis1=1, axis2=2).copy()
    covariances = {
        "full": full,
        "tied": np.tensordot(mass / (mass.sum() or 1.0), full, axes=1),
        "diag": variances,
        "spherical": variances.mean(axis=1),
    }
    return Moments(mass, means, covariances[covariance_type])


def fit_mixture(
    X: ArrayLike,
    weights: ArrayLike,
    means: ArrayLike,
    covariances: ArrayLike,
    covariance_type: str,
    n_iter: int,
    reg_covar: float,
    sample_weight: ArrayLike | None = None,
) -> Mixture:
    """The mixture after exactly `n_iter` EM iterations from the given start."""
    mixture = Mixture(*(np.asarray(a, dtype=np.float64) for a in (weights, means, covariances)))
    for _ in range(n_iter):
        resp, _ = responsibilities(X, *mixture, covariance_type)
        if sample_weight is not None:
            resp *= np.asarray(sample_weight)[:, None]
        moments = weighted_moments(X, resp, covariance_type, reg_covar)
        mixture = Mixture(moments.mass / moments.mass.sum(), moments.means, moments.covariances)
    return mixture
