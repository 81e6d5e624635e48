"""Synthetic data whose true model is known."""

import contextlib
import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy.optimize import brentq
from scipy.spatial import KDTree
from scipy.special import ndtr, ndtri

from fastmix._data.checks import (
    FLOAT32,
    FLOAT64,
    as_parameter,
    check_integer,
    check_output_size,
)
from fastmix._data.npy import check_disk_space, npy_file
from fastmix._data.randomness import as_random_state
from fastmix._engine.memory import Array
from fastmix._engine.threads import check_n_jobs, serial_blas, thread_count
from fastmix._gaussian import covariance
from fastmix._gaussian.covariance import CovarianceType
from fastmix._gaussian.parameters import as_mixing_weights, checked_factors
from fastmix.mixture._distribution import Sampler

__all__ = ["SyntheticMixture", "make_mixture"]

# Each block has its own random stream, so changing these changes every seeded data set.
_BLOCK_CELLS, _MIN_BLOCK_ROWS = 1 << 17, 256
_DEVIATIONS = 0.5, 1.5


class SyntheticMixture(NamedTuple):
    """Rows, and the mixture that they were drawn from.

    Attributes
    ----------
    X : ndarray of shape (n_samples, n_features)
    labels : ndarray of shape (n_samples,)
        The component that each row came from.
    weights : ndarray of shape (n_components,)
    means : ndarray of shape (n_components, n_features)
    covariances : ndarray
        In the shape of `GaussianMixture.covariances_`.
    """

    X: Array
    labels: Array
    weights: Array
    means: Array
    covariances: Array


def make_mixture(
    n_samples: int,
    n_features: int,
    n_components: int,
    *,
    overlap: float = 0.02,
    covariance_type: str = "full",
    weights: ArrayLike | None = None,
    means: ArrayLike | None = None,
    covariances: ArrayLike | None = None,
    dtype: DTypeLike = np.float64,
    random_state: Any = None,
    path: str | os.PathLike[str] | None = None,
    n_jobs: int | None = None,
) -> SyntheticMixture:
    """Draw independent rows from a Gaussian mixture.

    A seed gives the same rows in memory and in a file, at any `n_jobs`. It gives the same mixture
    at any `n_samples`, and its float32 rows are its float64 rows rounded.

    Parameters
    ----------
    n_samples, n_features, n_components : int
    overlap : float, default=0.02
        The expected share of rows that lie past the halfway plane between their component's mean
        and the mean closest to that one. Above 0 and below 0.5. For two components of equal
        weight and equal spherical covariance, it is the error rate of the best classifier.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
    weights : array-like of shape (n_components,), optional
        Defaults to equal weights.
    means : array-like of shape (n_components, n_features), optional
        Defaults to normal draws, scaled to give `overlap`. Given means are used as they are.
    covariances : array-like, optional
        Of shape (n_components, n_features, n_features) for "full", (n_features, n_features) for
        "tied", (n_components, n_features) for "diag" and (n_components,) for "spherical".
        Defaults to standard deviations from 0.5 to 1.5, along random axes for matrices.
    dtype : {float64, float32}, default=float64
        Of X. The parameters are always float64.
    random_state : int or RandomState, optional
    path : str or path-like, optional
        An .npy file to write X to, a block at a time. It is replaced only once it is complete.
        X is then a read-only memory map, and the labels take the narrowest unsigned type.
    n_jobs : int, optional
        Threads. None uses all usable cores, and -2 all but one.

    Returns
    -------
    SyntheticMixture
        The named tuple `(X, labels, weights, means, covariances)`.

    Raises
    ------
    MemoryError, OSError
        Before drawing anything, if the result cannot fit in memory or on the disk.
    """
    sizes = {"n_samples": n_samples, "n_features": n_features, "n_components": n_components}
    for name, size in sizes.items():
        check_integer(size, name, 1)
    n_samples, n_features, n_components = map(int, sizes.values())  # NumPy's integers overflow
    check_n_jobs(n_jobs)
    if not (isinstance(overlap, Real) and 0 < float(overlap) < 0.5):
        raise ValueError(f"overlap must be above 0 and below 0.5, got {overlap!r}.")
    kind, dtype = covariance.covariance_type(covariance_type), _as_float_dtype(dtype)
    label_type = np.dtype(np.int64) if path is None else np.min_scalar_type(n_components - 1)
    n_bytes, what = n_samples * n_features * dtype.itemsize, f"{n_samples:,} x {n_features:,} rows"
    if path is not None:
        check_disk_space(Path(path), n_bytes, what)
    check_output_size(
        n_samples * label_type.itemsize + n_bytes * (path is None),
        f"{what} and their labels" if path is None else f"The labels of {what}",
    )

    rng = as_random_state(random_state)
    seed = rng.randint(2**32, size=4, dtype=np.uint32)
    mixture = _complete(kind, (n_components, n_features), weights, means, covariances, overlap, rng)
    sampler, labels = Sampler(kind, *mixture), np.empty(n_samples, label_type)
    if path is None:
        X = np.empty((n_samples, n_features), dtype)
        _draw_blocks(sampler, seed, dtype, labels, X.__setitem__, n_jobs)
    else:
        with npy_file(Path(path), (n_samples, n_features), dtype) as file:
            _draw_blocks(sampler, seed, dtype, labels, lambda _, rows: file.write(rows), n_jobs)
        X = np.load(path, mmap_mode="r")
    return SyntheticMixture(X, labels, *mixture)


def _as_float_dtype(dtype: Any) -> np.dtype:
    with contextlib.suppress(TypeError):
        if np.dtype(dtype) in (FLOAT32, FLOAT64):
            return np.dtype(dtype)
    raise ValueError(f"dtype must be float32 or float64, got {dtype!r}.")


def _complete(
    kind: CovarianceType,
    shape: tuple[int, int],
    weights: Any,
    means: Any,
    covariances: Any,
    overlap: float,
    rng: np.random.RandomState,
) -> tuple[Array, Array, Array]:
    """Check and copy the parameters that were given, and make up the others."""
    count, n_features = shape
    check_output_size(
        8 * (count * n_features + 2 * kind.n_parameters(*shape)),
        f"{count:,} {kind.name} components of {n_features:,} features",
    )
    weights = np.full(count, 1 / count) if weights is None else weights
    weights = as_mixing_weights(weights, "weights", count)
    if covariances is None:
        covariances = _random_covariances(kind, shape, rng)
    else:
        covariances = as_parameter(covariances, "covariances", kind.shape(*shape))
        checked_factors(kind, covariances, "covariances", 1)
    if means is None:
        means = rng.standard_normal(shape)
        means *= _scale_for(overlap, kind, weights, means, covariances) if count > 1 else 1
    return np.array(weights), np.array(as_parameter(means, "means", shape)), np.array(covariances)


def _random_covariances(
    kind: CovarianceType, shape: tuple[int, int], rng: np.random.RandomState
) -> Array:
    own_shape = kind.shape(*shape)
    if not kind.has_matrices:
        return rng.uniform(*_DEVIATIONS, own_shape) ** 2
    with serial_blas(shape[1] ** 3):
        axes = np.linalg.qr(rng.standard_normal(own_shape))[0]
    return kind.square(axes * rng.uniform(*_DEVIATIONS, own_shape[:-1])[..., None, :])


def _scale_for(
    overlap: float, kind: CovarianceType, weights: Array, means: Array, covariances: Array
) -> float:
    """The factor on the means that gives this overlap."""
    gaps = means[KDTree(means).query(means, k=2)[1][:, 1]] - means
    if kind.has_matrices:
        matrices = kind.as_matrices(covariances, *means.shape)
        spreads = np.einsum("ci,cij,cj->c", gaps, matrices, gaps)
    else:
        spreads = (gaps * gaps * kind.diagonals(covariances)).sum(axis=1)
    # From each mean to its halfway plane, in that component's deviations across the plane.
    margins = (gaps * gaps).sum(axis=1) / (2 * np.sqrt(spreads))
    shares, unit = weights / weights.sum(), -ndtri(overlap) / margins.min()
    return unit * brentq(lambda x: (shares * ndtr(-x * unit * margins)).sum() - overlap, 0, 2)


def _draw_blocks(
    sampler: Sampler,
    seed: Array,
    dtype: np.dtype,
    labels: Array,
    store: Callable[[slice, Any], object],
    n_jobs: int | None,
) -> None:
    """Fill `labels`, and `store` the rows in order. Only a few blocks exist at a time."""
    size = max(_MIN_BLOCK_ROWS, _BLOCK_CELLS // sampler.means.shape[1])

    def draw(start: int) -> tuple[slice, Array]:
        span, stream = slice(start, start + size), np.random.SeedSequence(seed, spawn_key=[start])
        rng = np.random.Generator(np.random.SFC64(stream))
        rows, labels[span] = sampler.draw(len(labels[span]), rng)
        return span, rows.astype(dtype, copy=False)

    n_threads = thread_count(n_jobs)
    pending: deque[Future[tuple[slice, Array]]] = deque()
    with sampler.reproducible(size), ThreadPoolExecutor(n_threads) as pool:
        for start in range(0, len(labels), size):
            pending.append(pool.submit(draw, start))
            if len(pending) > 2 * n_threads:
                store(*pending.popleft().result())
        for block in pending:
            store(*block.result())
