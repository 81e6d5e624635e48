"""Proxy rows: weighted rows that have exactly each summary's moments, and that `fit` can read.

They play the part of the sigma points in Goldberger, Greenspan and Dreyfuss (2008), Simplifying
mixture models using the unscented transform.
"""

import numpy as np

from fastmix._engine.blas import product
from fastmix._engine.memory import Array
from fastmix._engine.threads import serial_blas
from fastmix._gaussian.covariance import CovarianceType
from fastmix.mixture._stream.summaries import Summaries

_ROWS_PER_PARAMETER, _FEWEST_ROWS, _MOST_CELLS = 50, 2048, 1 << 21
_MOST_PER_ROW = 10  # proxy rows for each real one, so that a young stream is quick
_NOISE = 1e-14  # in an eigenvalue of a correlation matrix


def rows_wanted(kind: CovarianceType, n_components: int, n_features: int) -> int:
    """Enough proxy rows that a mixture gains little from their chance pattern."""
    n_parameters = kind.n_parameters(n_components, n_features) + n_components * n_features
    return max(min(_ROWS_PER_PARAMETER * n_parameters, _MOST_CELLS // n_features), _FEWEST_ROWS)


def _roots(summaries: Summaries) -> tuple[Array, Array]:
    """Each covariance's rank, and a matrix R with R^T R equal to it and no further rows but 0."""
    deviations = np.sqrt(np.maximum(summaries.kind.diagonals(summaries.covariances), 0))
    if not summaries.kind.has_matrices:
        return deviations.any(axis=1).astype(int), deviations
    units = np.where(deviations > 0, deviations, np.inf)
    with serial_blas(deviations.shape[1] ** 3):
        values, vectors = np.linalg.eigh(summaries.covariances / units[:, None] / units[..., None])
    values = np.where(values > _NOISE * values[:, -1:], values, 0)
    roots = (vectors * np.sqrt(values)[:, None] * deviations[..., None]).swapaxes(1, 2)
    return np.count_nonzero(values, axis=1), roots[:, ::-1]


def _standard_rows(shape: tuple[int, ...], has_matrices: bool, rng: np.random.Generator) -> Array:
    """Stacks of normal draws with exactly zero means and unit variances, and uncorrelated too."""
    count, n_rows, width = shape
    if n_rows % 2 == 0 and n_rows >= 2 * (width if has_matrices else 1):
        half = rng.standard_normal((count, n_rows // 2, width))
        rows = np.concatenate([half, -half], axis=1)  # which have no skew either
    else:
        rows = rng.standard_normal(shape)
        rows -= rows.mean(axis=1, keepdims=True)
    if not has_matrices:
        return rows / rows.std(axis=1, keepdims=True)
    with serial_blas(n_rows * width**2):
        return np.linalg.qr(rows)[0] * n_rows**0.5


def _row_counts(mass: Array, ranks: Array, n_observations: float, n_wanted: int) -> Array:
    """How many proxy rows each summary gets: half by its mass, and half in equal parts."""
    shares = mass / mass.sum()
    n_real = shares * n_observations
    wanted = np.minimum(n_wanted * (shares + shares.mean()) / 2, _MOST_PER_ROW * n_real)
    wanted = 2 * np.ceil(2 ** (np.rint(2 * np.log2(wanted / 2)) / 2))  # few sizes, all even
    n_copies = np.minimum(wanted, np.rint(n_real)).clip(1)
    return np.where(ranks > 0, np.maximum(wanted, ranks + 1), n_copies).astype(int)


def _gaps(known: Array, rng: np.random.Generator) -> Array:
    """Gaps at random, so that drawn cells do not count as known. Rows that had any keep one."""
    chances = rng.random(known.shape) / np.maximum(1 - known, 1e-300)
    is_partly = (known > 0) & (known < 1)
    least = np.where(is_partly, chances, np.inf).min(axis=1, keepdims=True)
    return (chances < 1) | (is_partly & (chances == least))


def proxy_rows(
    summaries: Summaries, n_observations: float, n_wanted: int, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """The rows with their gaps, their weights, and for each the summary that it stands for."""
    (ranks, roots), has_matrices = _roots(summaries), summaries.kind.has_matrices
    counts = _row_counts(summaries.mass, ranks, n_observations, n_wanted)
    n_features = summaries.means.shape[1]
    owners = np.arange(len(counts)).repeat(counts)
    X, sizes = summaries.means[owners], counts[owners]
    for count in np.unique(counts[counts > 1]).tolist():
        own = roots[counts == count]
        width = min(n_features, count - 1) if has_matrices else n_features
        rows = _standard_rows((len(own), count, width), has_matrices, rng)
        offsets = product(rows, own[:, :width]) if has_matrices else rows * own[:, None]
        X[sizes == count] += offsets.reshape(-1, n_features)
    if summaries.known.min() < 1:
        X[_gaps(summaries.known[owners], rng)] = np.nan
    return X, (summaries.mass / counts)[owners], owners
