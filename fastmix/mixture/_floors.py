"""Floors under covariances: the two meanings of `reg_covar`."""

from typing import Any, NamedTuple

import numpy as np

from fastmix._engine.memory import Array
from fastmix._engine.threads import serial_blas
from fastmix._gaussian.covariance import FULL, SPHERICAL, CovarianceType
from fastmix._gaussian.parameters import Gaussians
from fastmix.mixture._columns import Columns

_SMALLEST = 1e-300
_OWN_SHARE = 1e-10  # of a component's own variances
_POINT_SHARE = 1e-12  # of a column's squared scale
_FLAT_SHARE = 1e-6  # the same, where all the data is flat. It outweighs any component's own share
_ROUNDING_SHARE = 1e-6  # of the rounding limit: bounds the eigenvalues that `_widen` must resolve


class Floor(NamedTuple):
    """Its arrays broadcast against a covariance type's diagonals."""

    added: Any = 0.0
    own_share: float = 0.0
    rounding: Array | None = None  # a lower limit, not an addition

    @classmethod
    def fixed(cls, amount: float) -> "Floor":
        """scikit-learn's: one number, added to every variance."""
        return cls(amount)

    @classmethod
    def automatic(cls, columns: Columns, kind: CovarianceType) -> "Floor":
        is_flat = columns.is_constant | (columns.is_dependent & kind.has_matrices)
        with np.errstate(over="ignore"):
            added = np.where(is_flat, _FLAT_SHARE, _POINT_SHARE) * columns.scales**2
            rounding = columns.steps**2 / 12
        if columns.has_gaps and kind is not SPHERICAL:
            # Gaps hand a variance on to the next step, so on a constant column additions pile up.
            rounding = np.where(columns.is_constant, added, rounding)
            added[columns.is_constant] *= _POINT_SHARE / _FLAT_SHARE
        if kind is SPHERICAL:  # its one variance must not be swamped by the widest column
            added, rounding = added.min(keepdims=True), rounding.mean(keepdims=True)
        added += _ROUNDING_SHARE * rounding * kind.has_matrices + _SMALLEST
        return cls(added, _OWN_SHARE, rounding if rounding.any() else None)

    @classmethod
    def below(cls, gaussians: Gaussians) -> "Floor":
        """The automatic floor where there are no rows to take the units from."""
        narrowest = 1 / gaussians.kind.precision_diagonals(gaussians.factors)
        return cls(_POINT_SHARE * np.atleast_2d(narrowest).min(axis=0) + _SMALLEST, _OWN_SHARE)

    def add(self, kind: CovarianceType, raw: Array) -> Array:
        covariances = raw.copy()
        variances = kind.diagonals(covariances)
        variances += self.own_share * variances + self.added if self.own_share else self.added
        return covariances

    def remove(self, kind: CovarianceType, covariances: Array) -> Array:
        """Undo `add`."""
        raw = np.array(covariances, np.float64, order="C")
        variances = kind.diagonals(raw)
        variances[...] = np.maximum(variances - self.added, 0) / (1 + self.own_share)
        return raw

    def limit(
        self, kind: CovarianceType, covariances: Array, n_jobs: int | None
    ) -> tuple[Array, Array]:
        """The covariances, widened in place to the rounding, and their factors."""
        if self.rounding is not None and not kind.has_matrices:
            variances = kind.diagonals(covariances)
            np.maximum(variances, self.rounding, out=variances)
        factors = kind.factorise(covariances, n_jobs)
        if (
            self.rounding is not None
            and kind.has_matrices
            and _widen(covariances, factors, self.rounding)
        ):
            factors = kind.factorise(covariances, n_jobs)
        return covariances, factors

    def under(self, variances: Array) -> Array:
        """The most of each variance that can be due to the floor."""
        return (
            self.own_share * variances
            + self.added
            + (0 if self.rounding is None else self.rounding)
        )


def _widen(covariances: Array, factors: Array, rounding: Array) -> bool:
    """Raise every direction that is narrower than the rounding to just that width, in place.

    This is the most likely covariance within the limit, so EM still never loses likelihood.
    """
    shape, rounded = (-1, *covariances.shape[-2:]), np.flatnonzero(rounding)
    limits = np.sqrt(rounding[rounded])[:, None]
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
