"""Drawing rows from a mixture."""

import numpy as np

from fastmix._engine.memory import Array
from fastmix._engine.threads import serial_blas
from fastmix._gaussian.covariance import CovarianceType


def draw_samples(
    kind: CovarianceType,
    weights: Array,
    means: Array,
    covariances: Array,
    n_samples: int,
    rng: np.random.RandomState | np.random.Generator,
) -> tuple[Array, Array]:
    """Independent rows, and the component of each."""
    components = rng.choice(len(weights), size=n_samples, p=weights / weights.sum())
    rows = rng.standard_normal((n_samples, means.shape[1]))
    if kind.has_matrices:
        with serial_blas(max(rows.shape) * means.shape[1] ** 2):
            try:
                roots = kind.as_matrices(np.linalg.cholesky(covariances), *means.shape)
            except np.linalg.LinAlgError:
                raise ValueError("covariances_ is not positive definite.") from None
            for component, root in enumerate(roots):
                members = np.flatnonzero(components == component)
                rows[members] = rows[members] @ root.T
    elif covariances.min() <= 0:
        raise ValueError("covariances_ is not positive definite.")
    else:
        rows *= np.sqrt(kind.diagonals(covariances))[components]
    return rows + means[components], components
