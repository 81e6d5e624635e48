"""Lloyd's algorithm, one row at a time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .neighbors import distances_one_loop


class Clustering(NamedTuple):
    centers: np.ndarray
    labels: np.ndarray
    inertia: float


def lloyd(
    X: ArrayLike, centers: ArrayLike, n_iter: int, sample_weight: ArrayLike | None = None
) -> Clustering:
    """The centres after exactly `n_iter` updates, with their labels and inertia.

    Ties go to the lower index. An empty cluster keeps its centre.
    """
    X, centers = np.asarray(X, dtype=np.float64), np.array(centers, dtype=np.float64)
    weights = np.ones(len(X)) if sample_weight is None else np.asarray(sample_weight, np.float64)
    for _ in range(n_iter):
        labels = distances_one_loop(X, centers).argmin(axis=1)
        sums, mass = np.zeros_like(centers), np.zeros(len(centers))
        for row, label, weight in zip(X, labels, weights, strict=True):
            sums[label] += weight * row
            mass[label] += weight
        for j in np.flatnonzero(mass):
            centers[j] = sums[j] / mass[j]
    distances = distances_one_loop(X, centers)
    inertia = float(weights @ distances.min(axis=1) ** 2)
    return Clustering(centers, distances.argmin(axis=1), inertia)


def greedy_seeds(X: np.ndarray, weights: np.ndarray, first: int, uniforms: np.ndarray) -> list[int]:
    """The rows that greedy k-means++ chooses. Each row of `uniforms` draws one round's trials."""
    seeds, closest = [first], distances_one_loop(X[[first]], X)[0] ** 2
    for own in uniforms:
        running = np.cumsum(weights * closest)
        trials = running.searchsorted(own * running[-1], side="right")
        outcomes = np.minimum(distances_one_loop(X[trials], X) ** 2, closest)
        best = int((outcomes @ weights).argmin())
        seeds, closest = [*seeds, int(trials[best])], outcomes[best]
    return seeds


def spherical_lloyd(
    X: np.ndarray, centers: np.ndarray, n_iter: int, weights: np.ndarray
) -> Clustering:
    """As `lloyd`, by the cosine distance. No row is all zeros, and no cluster becomes empty."""

    def unit(rows: np.ndarray) -> np.ndarray:
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    X, centers = unit(X.astype(np.float64)), unit(centers.astype(np.float64))
    for _ in range(n_iter):
        labels = (X @ centers.T).argmax(axis=1)
        centers = unit(
            np.array([weights[labels == c] @ X[labels == c] for c in range(len(centers))])
        )
    distances = 1 - X @ centers.T
    return Clustering(centers, distances.argmin(axis=1), float(weights @ distances.min(axis=1)))
