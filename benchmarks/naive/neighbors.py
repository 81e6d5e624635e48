"""Euclidean distances, nearest neighbours by full sort, and classification by vote."""

import math

import numpy as np
from numpy.typing import ArrayLike


def distances_two_loops(X: ArrayLike, Y: ArrayLike) -> np.ndarray:
    """The defining distance: squared differences summed in column order in float64, then sqrt."""
    rows, others = (np.asarray(a, dtype=np.float64).tolist() for a in (X, Y))
    out = np.empty((len(rows), len(others)))
    for i, x in enumerate(rows):
        for j, y in enumerate(others):
            total = 0.0  # not sum(), which compensates for rounding from Python 3.12 on
            for a, b in zip(x, y, strict=True):
                total += (a - b) * (a - b)
            out[i, j] = math.sqrt(total)
    return out


def distances_one_loop(X: ArrayLike, Y: ArrayLike) -> np.ndarray:
    """One row against all of Y at a time. The same bits as `distances_two_loops`."""
    X, Y = np.asarray(X, dtype=np.float64), np.asarray(Y, dtype=np.float64)
    out = np.empty((len(X), len(Y)))
    for i, x in enumerate(X):
        # cumsum adds in column order; sum adds pairwise.
        out[i] = np.sqrt(np.cumsum((Y - x) ** 2, axis=1)[:, -1])
    return out


def distances_no_loop(X: ArrayLike, Y: ArrayLike) -> np.ndarray:
    """The identity |x - y|^2 = |x|^2 - 2 x.y + |y|^2, which cancels far from the origin."""
    X, Y = np.asarray(X, dtype=np.float64), np.asarray(Y, dtype=np.float64)
    squared = (X**2).sum(axis=1)[:, None] - 2 * X @ Y.T + (Y**2).sum(axis=1)
    return np.sqrt(np.maximum(squared, 0))


def nearest_neighbors(
    queries: ArrayLike, points: ArrayLike, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Distances and indices of each query's k nearest points, ordered by (distance, index)."""
    distances = distances_one_loop(queries, points)
    indices = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, indices, axis=1), indices


def vote_shares(queries: ArrayLike, points: ArrayLike, labels: ArrayLike, k: int) -> np.ndarray:
    """Each sorted class's share of k votes. Points tied at the k-th distance share what is left."""
    classes, codes = np.unique(labels, return_inverse=True)
    distances = distances_one_loop(queries, points)
    votes = np.empty((len(distances), len(classes)))
    for i, row in enumerate(distances):
        kth = np.sort(row)[k - 1]
        inside = np.bincount(codes[row < kth], minlength=len(classes))
        tied = np.bincount(codes[row == kth], minlength=len(classes))
        # Whole numbers until the one division, so that equal votes compare equal.
        votes[i] = (inside * tied.sum() + tied * (k - inside.sum())) / (k * tied.sum())
    return votes


def classify(queries: ArrayLike, points: ArrayLike, labels: ArrayLike, k: int) -> np.ndarray:
    """The label with most votes. A tied vote goes to the first class in sorted order."""
    return np.unique(labels)[vote_shares(queries, points, labels, k).argmax(axis=1)]
