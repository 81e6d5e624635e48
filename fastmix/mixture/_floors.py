"""Floors under covariances: the two meanings of `reg_covar`."""

from typing import Any, NamedTuple

import numpy as np

from fastmix._engine.memory import Array
from fastmix._engine.threads import serial_blas
from fastmix._gaussian.covariance import FULL, SPHERICAL, CovarianceType
from fastmix._gaussian.factors import product
from fastmix._gaussian.parameters import Gaussians
from fastmix.mixture._columns import Columns

_SMALLEST = 1e-300
_OWN_SHARE = 1e-10  # of a component's own variances
POINT_SHARE = 1e-12  # of a column's squared scale
_FLAT_SHARE = 1e-6  # the same, where all the data is flat. It outweighs any component's own share
_ROUNDING_SHARE = 1e-8  # of the rounding limit: bounds the eigenvalues that `_widen` must resolve


class Floor(NamedTuple):
    """Its arrays broadcast against a covariance type's diagonals."""

    added: Any = 0.0
    own_share: float = 0.0
    rounding: Any = None  # or an array of lower limits, which are not added
    # Where that limit is a matrix R R^T over the rounded columns, with `rounding` its diagonal.
    root: Array | None = None

    @classmethod
    def fixed(cls, amount: float) -> "Floor":
        """scikit-learn's: one number, added to every variance."""
        return cls(amount)

    @classmethod
    @np.errstate(over="ignore")
    def automatic(cls, columns: Columns, kind: CovarianceType, n_jobs: int | None) -> "Floor":
        """In the columns' units. Its limit is nowhere above the covariance of the whole table."""
        shares = np.full(len(columns.scales), POINT_SHARE)
        shares[columns.redundant(kind)] = _FLAT_SHARE
        added = shares * columns.scales**2 + _SMALLEST
        rounding = np.minimum(columns.steps**2 / 12, columns.variances)
        if kind is SPHERICAL:  # its one variance must not be swamped by the widest column
            varying = rounding[~columns.is_constant]
            rounding = varying.min(keepdims=True) * len(varying) / len(added) if len(varying) else 0
            return cls(added.min(keepdims=True), _OWN_SHARE, rounding if np.any(rounding) else None)
        if kind.has_matrices and columns.is_wide and not columns.has_gaps:
            # Most directions have no width, so adding does the limit's job without eigenvectors.
            return cls(added + rounding, _OWN_SHARE)
        floor = cls(added, _OWN_SHARE, rounding if rounding.any() else None)
        if columns.has_gaps and columns.is_constant.any():
            # Gaps hand a variance on to the next step, so on a constant column additions pile up.
            point = np.where(columns.is_constant, added * (POINT_SHARE / _FLAT_SHARE), added)
            floor = cls(point, _OWN_SHARE, np.where(columns.is_constant, added, rounding))
        if not kind.has_matrices or floor.rounding is None:
            return floor
        if columns.covariance is not None and np.isfinite(columns.covariance).all():
            table = cls(added, _OWN_SHARE).add(FULL, columns.covariance)
            floor = floor.lowered(*floor.thin_directions(FULL.factorise(table, n_jobs)))
        return floor._replace(added=floor.added + _ROUNDING_SHARE * floor.rounding)

    @classmethod
    def for_starts(cls, columns: Columns, kind: CovarianceType) -> "Floor":
        """The automatic floor with the grids' whole limit, however little the table varies.

        Under a lower one, setting a rare flag's rows apart would beat finding the clusters.
        """
        unbounded = columns._replace(variances=np.full(len(columns.steps), np.inf), covariance=None)
        return cls.automatic(unbounded, kind, 1)

    @classmethod
    def below(cls, gaussians: Gaussians) -> "Floor":
        """The automatic floor where there are no rows to take the units from."""
        narrowest = 1 / gaussians.kind.precision_diagonals(gaussians.factors)
        return cls(POINT_SHARE * np.atleast_2d(narrowest).min(axis=0) + _SMALLEST, _OWN_SHARE)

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
        if self.rounding is not None and kind.has_matrices:
            with serial_blas(covariances.shape[-1] ** 3):
                is_widened = self._widen(covariances, factors)
            if is_widened:
                factors = kind.factorise(covariances, n_jobs)
        return covariances, factors

    def under(self, variances: Array) -> Array:
        """The most of each variance that can be due to the floor."""
        return (
            self.own_share * variances
            + self.added
            + (0 if self.rounding is None else self.rounding)
        )

    def _in_limit_units(self, factors: Array) -> Array:
        """R^T F, for the rounded columns' rows of each factor F."""
        rounded = np.flatnonzero(self.rounding)
        rows = factors.reshape(-1, *factors.shape[-2:])[:, rounded]
        if self.root is None:
            return rows * np.sqrt(self.rounding[rounded])[:, None]
        return product(self.root.T, rows)

    def spanned_by(self, directions: Array) -> Array:
        """Directions in the limit's units, as columns, in the units of the rounded columns."""
        if self.root is None:
            return np.sqrt(self.rounding[self.rounding > 0])[:, None] * directions
        return product(self.root, directions)

    def thin_directions(self, factor: Array) -> tuple[Array, Array]:
        """Directions in the limit's units, and how many times the limit exceeds a covariance there.

        `factor` is that of the covariance's inverse.
        """
        precisions, directions = _eigenpairs(self._in_limit_units(factor)[0])
        return directions, np.maximum(precisions, 1)

    def lowered(self, directions: Array, excesses: Array) -> "Floor":
        """This floor with its limit divided by `excesses` along those directions."""
        if excesses.max() == 1:
            return self
        root, rounding = self.spanned_by(directions / np.sqrt(excesses)), self.rounding.copy()
        rounding[rounding > 0] = np.einsum("ij,ij->i", root, root) + _SMALLEST
        return self._replace(rounding=rounding, root=root)

    def _widen(self, covariances: Array, factors: Array) -> bool:
        """Raise every direction that is narrower than the limit to just that width, in place.

        This is the most likely covariance within the limit, so EM still never loses likelihood.
        """
        # No eigenvalue of a precision, in units of the limit, exceeds its trace.
        if self.root is None and (self.rounding @ (factors * factors)).sum(axis=-1).max() <= 1:
            return False
        rounded, roots = np.flatnonzero(self.rounding), self._in_limit_units(factors)
        suspects = np.flatnonzero(np.einsum("cij,cij->c", roots, roots) > 1)
        if not len(suspects):
            return False
        precisions, directions = _eigenpairs(roots[suspects])
        shortfalls = np.sqrt(1 - 1 / np.maximum(precisions, 1))
        widening = FULL.square(self.spanned_by(directions * shortfalls[:, None]))
        stack = covariances.reshape(-1, *covariances.shape[-2:])
        stack[np.ix_(suspects, rounded, rounded)] += widening
        return bool(shortfalls.any())


def _eigenpairs(roots: Array) -> tuple[Array, Array]:
    """The eigenvalues and eigenvectors of each `root @ root.T`."""
    with serial_blas(roots.shape[-2] ** 3):
        return np.linalg.eigh(FULL.square(roots))
