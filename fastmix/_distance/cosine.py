"""Cosine distance is half the squared Euclidean distance between unit vectors."""

import numpy as np

from fastmix._data.checks import check_finite
from fastmix._engine.memory import Array, read_only
from fastmix._engine.threads import split
from fastmix._kernels.distance.exact import normalise_rows

_SHORTEST = 2.0**-1000  # a length much below this is subnormal, and has lost digits
_RIGHT_ANGLE = 2.0**-44  # a distance this close to 1 differs from it only by rounding


def unit_rows(X: Array, name: str, n_jobs: int | None) -> tuple[Array, Array]:
    """Rows of length 1 in float64, and which rows are all zeros and have no direction."""
    units, lengths = np.empty(X.shape), np.empty(len(X))
    origin = np.zeros((1, X.shape[1]))
    normalise_rows(split(len(X), 3 * X.shape[1] + 20, n_jobs), X, origin, lengths, units)
    is_short, is_long = (lengths > 0) & (lengths < _SHORTEST), ~np.isfinite(lengths)
    if (is_short | is_long).any():
        check_finite(X, name)
        factors = np.select([is_short, is_long], [2.0**128, 2.0**-128], 1)
        return unit_rows(read_only(X * factors[:, None]), name, n_jobs)
    return read_only(units), lengths == 0


def cosine_of_chords(chords: Array) -> Array:
    """From distances between unit vectors. All right angles give exactly 1, so that they tie."""
    distances = np.minimum(0.5 * chords**2, 2)
    distances[np.abs(distances - 1) <= _RIGHT_ANGLE] = 1
    return distances


def longest_chords(distances: Array) -> Array:
    """No longer chord has a cosine distance within these."""
    return np.sqrt(2 * np.minimum(distances, 2)) * (1 + 1e-12) + 1e-150
