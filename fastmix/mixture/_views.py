"""Metrics for a k-means start. No shift or change of unit in a column affects them."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from fastmix._data.dense import ArraySource
from fastmix._engine.memory import Array
from fastmix._engine.threads import serial_blas
from fastmix._gaussian.covariance import SPHERICAL, CovarianceType, ratio
from fastmix.mixture._columns import standardise

_FLAT = 1e-10
_MOST_WHITENED = 1500  # columns: more would take longer than the fit, and keep Ctrl-C waiting
_MOST_EXCESS = 2.0  # that of two equal clusters: heavy tails should not count for more
_GAUSSIAN_WEIGHT = 0.15


def _by_range(standard: Array) -> Array:
    """Suits columns of one kind, such as pixels, where rare values make a deviation small."""
    ranges = standard.max(axis=0) - standard.min(axis=0)
    return standard / np.where(ranges > 0, ranges, 1)


def _by_kurtosis(standard: Array) -> Array:
    """Whitened, then stretched along the directions that look least Gaussian.

    These are the invariant coordinates of Tyler et al. (2009). They find clusters that are narrow
    across a direction in which the data is not.
    """
    if not standard.shape[1] < min(len(standard), _MOST_WHITENED):
        return standard  # too costly, or whitening would make the rows all equally far apart
    with serial_blas(standard.size * standard.shape[1]):
        variances, axes = np.linalg.eigh(standard.T @ standard / len(standard))
        kept = variances > _FLAT
        if not kept.any():
            return standard
        white = standard @ (axes[:, kept] / np.sqrt(variances[kept]))
        lengths = np.einsum("ij,ij->i", white, white)
        fourth_moments, axes = np.linalg.eigh((white.T * lengths) @ white / len(white))
        excess = np.minimum(np.abs(fourth_moments - (kept.sum() + 2)), _MOST_EXCESS)
        return white @ (axes * np.sqrt(excess + _GAUSSIAN_WEIGHT))


def views_of(sample: ArraySource, kind: CovarianceType) -> Iterator[ArraySource]:
    """The sample in one metric after another, without end."""
    standard, deviations = standardise(sample.X.astype(np.float64))

    def in_own_units(standard: Array) -> Array:
        return standard * ratio(deviations, deviations.max())

    # Spherical components take the columns' units as they are, so their start should too.
    metrics: list[Callable[[Array], Array]] = (
        [in_own_units, np.asarray] if kind is SPHERICAL else [np.asarray, _by_kurtosis, _by_range]
    )
    weights = sample.weights if len(sample.weights) else None
    return itertools.cycle(
        ArraySource(metric(standard).astype(sample.dtype), weights, sample.n_jobs)
        for metric in metrics
    )
