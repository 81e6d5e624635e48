"""Gaussian mixtures on rows with missing (NaN) cells, one row and one component at a time."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .gaussian import Mixture, full_covariances


class Expectation(NamedTuple):
    resp: np.ndarray  # (n, k)
    log_likelihood: np.ndarray  # (n,), of the known cells
    filled: np.ndarray  # (n, k, d): the row, with each component's conditional means in its gaps
    spreads: np.ndarray  # (n, k, d, d): the gaps' conditional covariance, and 0 elsewhere

    def imputed(self) -> np.ndarray:
        return np.einsum("nk,nkd->nd", self.resp, self.filled)


def expect(
    X: ArrayLike, weights: ArrayLike, means: ArrayLike, covariances: ArrayLike, covariance_type: str
) -> Expectation:
    """All that each row's known cells say about its component and its other cells."""
    X, means = np.asarray(X, dtype=np.float64), np.asarray(means, dtype=np.float64)
    n, (k, d) = len(X), means.shape
    matrices = full_covariances(covariances, covariance_type, k, d)
    joint, filled, spreads = np.empty((n, k)), np.empty((n, k, d)), np.zeros((n, k, d, d))
    for i, row in enumerate(X):
        gaps = np.isnan(row)
        known = ~gaps
        for j, (mean, matrix) in enumerate(zip(means, matrices, strict=True)):
            difference, own = row[known] - mean[known], matrix[known][:, known]
            inverse, cross = np.linalg.inv(own), matrix[gaps][:, known]
            constant = known.sum() * math.log(2 * math.pi) + np.linalg.slogdet(own)[1]
            joint[i, j] = -0.5 * (constant + difference @ inverse @ difference)
            filled[i, j] = row
            filled[i, j, gaps] = mean[gaps] + cross @ inverse @ difference
            spreads[i, j][np.ix_(gaps, gaps)] = matrix[gaps][:, gaps] - cross @ inverse @ cross.T
    joint += np.log(weights)
    log_likelihood = np.logaddexp.reduce(joint, axis=1)
    return Expectation(np.exp(joint - log_likelihood[:, None]), log_likelihood, filled, spreads)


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
    k, d = mixture.means.shape
    for _ in range(n_iter):
        resp, _, filled, spreads = expect(X, *mixture, covariance_type)
        if sample_weight is not None:
            resp *= np.asarray(sample_weight)[:, None]
        mass, centres, full = resp.sum(axis=0), np.empty((k, d)), np.zeros((k, d, d))
        for j in range(k):
            shares = resp[:, j] / mass[j]
            centres[j] = shares @ filled[:, j]
            for row, spread, share in zip(filled[:, j], spreads[:, j], shares, strict=True):
                full[j] += share * (np.outer(row - centres[j], row - centres[j]) + spread)
        full += reg_covar * np.eye(d)
        variances = np.diagonal(full, axis1=1, axis2=2).copy()
        by_type = {
            "full": full,
            "tied": np.tensordot(mass / mass.sum(), full, axes=1),
            "diag": variances,
            "spherical": variances.mean(axis=1),
        }
        mixture = Mixture(mass / mass.sum(), centres, by_type[covariance_type])
    return mixture
