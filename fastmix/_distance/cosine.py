"""Cosine distance is half the squared Euclidean distance between unit vectors."""

import numpy as np

from fastmix._data.checks import check_finite
from fastmix._engine.memory import Array, read_only
from fastmix._engine.threads import split
from fastmix._kernels.distance.exact import normalise_rows


def unit_rows(X: Array, name: str, n_jobs: int | None) -> tuple[Array, Array]:
    """Rows of length 1 in float64, and which rows are all zeros and have no direction."""
    units, lengths = np.empty(X.shape), np.empty(len(X))
    origin = np.zeros((1, X.shape[1]))
    normalise_rows(split(len(X), 3 * X.shape[1] + 20, n_jobs), X, origin, lengths, units)
    if not np.isfinite(lengths).all():
        check_finite(X, name)
        return unit_rows(
            read_only(np.where(np.isinf(lengths)[:, None], X * 2.0**-64, X)), name, n_jobs
        )
    return read_only(units), lengths == 0
