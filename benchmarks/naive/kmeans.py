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
