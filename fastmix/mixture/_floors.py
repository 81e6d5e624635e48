"""Floors under covariances: the two meanings of `reg_covar`. See docs/numerics.md."""

from typing import Any, NamedTuple

import numpy as np

from fastmix._data.reductions import all_finite, largest
from fastmix._engine.blas import product
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import FULL, CovarianceType
from fastmix._gaussian.parameters import Gaussians
from fastmix._kernels.gaussian.columns import MOST_ROUNDING_LOAD, Columns
from fastmix._kernels.gaussian.floor import (
    OWN_SHARE,
    POINT_SHARE,
    ROUNDING_SHARE,
    SMALLEST,
    automatic_floor,
    make_diagonal_root,
)
from fastmix._kernels.gaussian.state import Limits
from fastmix._kernels.linalg import eigh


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
    def automatic(
        cls, columns: Columns, kind: CovarianceType, n_jobs: int | None, *, gives_way: bool = True
    ) -> "Floor":
        """In the columns' units. If it `gives_way`, its limit is nowhere above the table's own."""
        limits = Limits(kind.sizes(1, columns.sizes.n_features))
        automatic_floor(columns, kind.has_matrices, kind.is_isotropic, gives_way, limits)
        floor, covariance = cls.read_from(limits, kind), columns.covariance
        if (
            floor.rounding is None
            or not (kind.has_matrices and gives_way)
            or columns.rounding_load < MOST_ROUNDING_LOAD
            or covariance is None
            or not all_finite(covariance)
        ):
            return floor
        floor = floor._replace(added=limits.plain_added.copy())
        # With gaps, a constant column has its width from the limit, which must stay.
        table = cls(floor.added + floor.rounding * columns.is_constant, OWN_SHARE).add(
            FULL, covariance
        )
        floor = floor.lowered(*floor.thin_directions(FULL.factorise(table, n_jobs)))
        return floor._replace(added=floor.added + ROUNDING_SHARE * floor.rounding)

    @classmethod
    def read_from(cls, limits: Limits, kind: CovarianceType) -> "Floor":
        """A copy of the floor that `automatic_floor` has filled."""
        width = 1 if kind.is_isotropic else None
        return cls(
            limits.added[:width].copy(),
            OWN_SHARE,
            limits.rounding[:width].copy() if limits.n_rounded else None,
        )

    @classmethod
    def below(cls, gaussians: Gaussians) -> "Floor":
        """The automatic floor where there are no rows to take the units from."""
        narrowest = 1 / gaussians.kind.precision_diagonals(gaussians.factors)
        return cls(POINT_SHARE * np.atleast_2d(narrowest).min(axis=0) + SMALLEST, OWN_SHARE)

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

    def write_into(self, limits: Limits) -> None:
        """Put this floor into the struct that the M-step reads."""
        limits.own_share, limits.added[:] = self.own_share, self.added
        limits.rounding[:] = 0 if self.rounding is None else self.rounding
        make_diagonal_root(limits)
        if self.root is not None and len(limits.root) > 1:
            limits.has_root = True
            limits.root[: limits.n_rounded, limits.rounding > 0] = self.root.T

    def under(self, variances: Array) -> Array:
        """The most of each variance that can be due to the floor."""
        return (
            self.own_share * variances
            + self.added
            + (0 if self.rounding is None else self.rounding)
        )

    def spanned_by(self, directions: Array) -> Array:
        """Directions in the limit's units, as columns, in the units of the rounded columns."""
        if self.root is None:
            return np.sqrt(self.rounding[self.rounding > 0])[:, None] * directions
        return product(self.root, directions)

    def thin_directions(self, factor: Array) -> tuple[Array, Array]:
        """Directions in the limit's units, and how many times the limit exceeds a covariance there.

        `factor` is that of the covariance's inverse.
        """
        rows = factor[self.rounding > 0]
        rows = self.spanned_by(rows) if self.root is None else product(self.root.T, rows)
        precisions, directions = np.empty(len(rows)), np.empty((len(rows), len(rows)))
        eigh(FULL.square(rows), precisions, directions)
        return directions.T, np.maximum(precisions, 1)

    def lowered(self, directions: Array, excesses: Array) -> "Floor":
        """This floor with its limit divided by `excesses` along those directions."""
        if largest(excesses) == 1:
            return self
        root, rounding = self.spanned_by(directions / np.sqrt(excesses)), self.rounding.copy()
        rounding[rounding > 0] = np.einsum("ij,ij->i", root, root) + SMALLEST
        return self._replace(rounding=rounding, root=root)
