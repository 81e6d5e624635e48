"""Floors under covariances: the two meanings of `reg_covar`."""

from typing import NamedTuple

import numpy as np

from fastmix._engine.memory import Array
from fastmix._engine.threads import serial_blas
from fastmix._gaussian.covariance import FULL, SPHERICAL, CovarianceType
from fastmix.mixture._columns import Columns

_OWN_SHARE = 1e-10  # of a component's own variances
_POINT_SHARE = 1e-12  # of a column's squared scale
_FLAT_SHARE = 1e-6  # the same, where all the data is flat. It outweighs any component's own share
_ROUNDING_SHARE = 1e-6  # of the rounding limit: bounds the eigenvalues that `_widen` must resolve


class FixedFloor(NamedTuple):
    """scikit-learn's: one number, added to every variance."""

    amount: float

    def apply(self, kind: CovarianceType, raw: Array, n_jobs: int | None) -> tuple[Array, Array]:
        """The covariances with the floor under them, and their factors."""
        covariances = raw.copy()
        kind.diagonals(covariances)[...] += self.amount
        return covariances, kind.factorise(covariances, n_jobs)

    def under(self, variances: Array) -> Array:
        """The most of each variance that can be due to the floor."""
        return np.full(variances.shape, self.amount)


class DataFloor(NamedTuple):
    """In the data's own units. Its arrays broadcast against a covariance type's diagonals."""

    added: Array
    rounding: Array  # a lower limit, not an addition

    @classmethod
    def of(cls, columns: Columns, kind: CovarianceType) -> "DataFloor":
        is_flat = columns.is_constant | (columns.is_dependent & kind.has_matrices)
        with np.errstate(over="ignore"):
            added = np.where(is_flat, _FLAT_SHARE, _POINT_SHARE) * columns.scales**2
            rounding = columns.steps**2 / 12
        if kind is SPHERICAL:  # its one variance must not be swamped by the widest column
            added, rounding = added.min(keepdims=True), rounding.mean(keepdims=True)
        return cls(
            added + _ROUNDING_SHARE * rounding * kind.has_matrices + np.finfo(float).tiny * 1e20,
            rounding,
        )

    def apply(self, kind: CovarianceType, raw: Array, n_jobs: int | None) -> tuple[Array, Array]:
        covariances = raw.copy()
        variances = kind.diagonals(covariances)
        variances += _OWN_SHARE * variances + self.added
        if not kind.has_matrices:
            np.maximum(variances, self.rounding, out=variances)
        factors = kind.factorise(covariances, n_jobs)
        if kind.has_matrices and self.rounding.any() and self._widen(covariances, factors):
            factors = kind.factorise(covariances, n_jobs)
        return covariances, factors

    def _widen(self, covariances: Array, factors: Array) -> bool:
        """Raise every direction that is narrower than the rounding to just that width, in place.

        This is the most likely covariance within the limit, so EM still never loses likelihood.
        """
        shape, rounded = (-1, *covariances.shape[-2:]), np.flatnonzero(self.rounding)
        limits = np.sqrt(self.rounding[rounded])[:, None]
        roots = factors.reshape(shape)[:, rounded] * limits
        # No eigenvalue of a precision, in units of the limit, exceeds its trace.
        suspects = np.flatnonzero(np.einsum("cij,cij->c", roots, roots) > 1)
        if not len(suspects):
            return False
        with serial_blas(covariances.shape[-1] ** 3):
            precisions, directions = np.linalg.eigh(FULL.square(roots[suspects]))
            shortfalls = np.sqrt(1 - 1 / np.maximum(precisions, 1))
            widening = FULL.square(limits * directions * shortfalls[:, None])
        covariances.reshape(shape)[np.ix_(suspects, rounded, rounded)] += widening
        return bool(shortfalls.any())

    def under(self, variances: Array) -> Array:
        return _OWN_SHARE * variances + self.added + self.rounding


Floor = FixedFloor | DataFloor
