"""Choosing the fastest arithmetic that is accurate for a model. See docs/numerics.md."""

from typing import NamedTuple

import numpy as np

from fastmix._data.checks import FLOAT32, FLOAT64
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import FULL, CovarianceType
from fastmix._gaussian.parameters import Gaussians

# How many times a rounding error may be magnified.
_FLOAT32_MAGNIFICATION = 1e3
_POOLED_MAGNIFICATION = 1e5
# Squares of differences, summed over a tile, stay far from float32's limits.
_FLOAT32_VARIANCES = 1e-20, 1e20


class Plan(NamedTuple):
    """`stages` is the covariance type whose kernels run: tied can borrow those of full.

    `origin` is subtracted from every row first, and its dtype is that of the arithmetic.
    """

    stages: CovarianceType
    origin: Array

    @property
    def caution(self) -> int:
        return (self.origin.dtype == FLOAT64) + (self.stages is FULL)


def careful_plan(kind: CovarianceType, n_features: int) -> Plan:
    """Direct float64 differences from each mean: right for any model."""
    return Plan(FULL if kind.is_shared else kind, np.zeros(n_features))


def choose_plan(gaussians: Gaussians, dtype: np.dtype) -> Plan:
    kind, means = gaussians.kind, gaussians.means
    if dtype == FLOAT64 and not kind.is_shared:
        return careful_plan(kind, means.shape[1])
    with np.errstate(all="ignore"):  # inf and NaN fail the comparisons, as they should
        origin = (means.sum(axis=0) / len(means)).astype(dtype)
        variances, offsets = kind.diagonals(gaussians.covariances), (means - origin) ** 2
        if dtype == FLOAT32 and _suits_float32(gaussians, variances, offsets):
            return Plan(kind, origin)
        if kind.is_shared and (offsets < _POOLED_MAGNIFICATION * variances).all():
            return Plan(kind, origin.astype(FLOAT64))
    return careful_plan(kind, means.shape[1])


def _suits_float32(gaussians: Gaussians, variances: Array, squared_offsets: Array) -> bool:
    precisions = gaussians.kind.precision_diagonals(gaussians.factors)
    # Pooled moments cancel in the square of a mean's offset, and all else only in the offset.
    spans = variances + (squared_offsets if gaussians.kind.is_shared else squared_offsets / 16)
    return bool(
        (spans * precisions).max() < _FLOAT32_MAGNIFICATION
        and (variances * precisions).min() > 0.999  # or the covariances belong to other factors
        and _FLOAT32_VARIANCES[0] < variances.min()
        and variances.max() < _FLOAT32_VARIANCES[1]
    )
