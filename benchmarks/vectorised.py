"""The Gaussian kernels as a practised user writes them in NumPy and SciPy, in the dtype of X."""

import math

import numpy as np
from scipy.linalg import solve_triangular

from benchmarks.naive.gaussian import Moments


def _whitener(covariance: np.ndarray) -> tuple[np.ndarray, float]:
    """W such that `x @ W` has unit covariance, and the covariance's log determinant."""
    factor = np.linalg.cholesky(covariance)
    inverse = solve_triangular(factor, np.eye(len(factor), dtype=factor.dtype), lower=True)
    return inverse.T, 2 * float(np.log(factor.diagonal()).sum())


def _squared_norms(X: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", X, X)


def log_density(X: np.ndarray, means: np.ndarray, covariances: np.ndarray, kind: str) -> np.ndarray:
    k, d = means.shape
    if kind == "full":
        out = np.empty((k, len(X)), X.dtype).T
        for j in range(k):
            W, log_det = _whitener(covariances[j])
            out[:, j] = _squared_norms((X - means[j]) @ W) + log_det
    elif kind == "tied":
        W, log_det = _whitener(covariances)
        X, means = X @ W, means @ W
        out = X @ (-2 * means.T)
        out += _squared_norms(X)[:, None]
        out += _squared_norms(means) + log_det
    else:
        precisions = np.broadcast_to(1 / covariances.reshape(k, -1), (k, d)).copy()
        out = X**2 @ precisions.T
        out -= X @ (2 * means * precisions).T
        out += (means**2 * precisions - np.log(precisions)).sum(axis=1)
    out += d * math.log(2 * math.pi)
    out *= -0.5
    return out


def responsibilities(
    X: np.ndarray, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray, kind: str
) -> tuple[np.ndarray, np.ndarray]:
    resp = log_density(X, means, covariances, kind)
    resp += np.log(weights)
    top = resp.max(axis=1, keepdims=True)
    resp -= top
    total = np.exp(resp, out=resp).sum(axis=1, keepdims=True)
    resp /= total
    return resp, (top + np.log(total)).ravel()


def weighted_moments(X: np.ndarray, resp: np.ndarray, kind: str) -> Moments:
    mass = np.ones(len(X), X.dtype) @ resp
    means = resp.T @ X / mass[:, None]
    if kind == "full":
        covariances = np.empty((len(mass), X.shape[1], X.shape[1]), X.dtype)
        for j, mean in enumerate(means):
            scaled = X - mean
            scaled *= np.sqrt(resp[:, j, None])
            covariances[j] = scaled.T @ scaled / mass[j]  # BLAS computes one triangle only
    elif kind == "tied":
        covariances = ((X.T * resp.sum(axis=1)) @ X - (means.T * mass) @ means) / mass.sum()
    else:
        variances = resp.T @ X**2 / mass[:, None] - means**2
        covariances = variances if kind == "diag" else variances.mean(axis=1)
    return Moments(mass, means, covariances)
