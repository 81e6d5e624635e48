"""The four covariance types. Covariances, precisions and factors have scikit-learn's shapes."""

import math
from abc import ABC, abstractmethod

import numpy as np

from fastmix._data.checks import check_option
from fastmix._data.reductions import largest, least
from fastmix._engine.memory import Array
from fastmix._engine.threads import serial_blas
from fastmix._gaussian.factors import NotPositiveDefiniteError, inverse_factors, product


class CovarianceType(ABC):
    """What differs between the types, so that no other code tests for one by name."""

    name: str
    has_matrices: bool
    is_shared = False
    can_expand = True  # whether densities are linear in few enough terms of a row

    @abstractmethod
    def shape(self, n_components: int, n_features: int) -> tuple[int, ...]: ...

    @abstractmethod
    def n_parameters(self, n_components: int, n_features: int) -> int: ...

    @abstractmethod
    def diagonals(self, values: Array) -> Array:
        """A view of the diagonal entries, which broadcasts to (n_components, n_features)."""

    @abstractmethod
    def factorise(self, covariances: Array, n_jobs: int | None) -> Array:
        """Factors of the precisions. Raises NotPositiveDefiniteError."""

    @abstractmethod
    def square(self, factors: Array) -> Array:
        """The precisions that `factors` stand for."""

    @abstractmethod
    def precision_diagonals(self, factors: Array) -> Array:
        """`diagonals(square(factors))`, at less cost."""

    @abstractmethod
    def outer(self, vectors: Array, weights: Array, mass: Array) -> Array:
        """The covariances of components of `mass` whose only scatter is `weight * v v^T`."""

    @abstractmethod
    def as_matrices(self, values: Array, n_components: int, n_features: int) -> Array:
        """One full matrix for each component."""

    @abstractmethod
    def whiten(self, vectors: Array, factor: Array) -> Array:
        """Rows of differences from a mean, in the units of one component."""

    @abstractmethod
    def squared_change(self, factors: Array, means: Array, covariances: Array) -> Array:
        """Each component's squared length, in its Fisher metric, of a change in its parameters."""

    @abstractmethod
    def expected_squares(self, factors: Array, offsets: Array, covariances: Array) -> Array:
        """The mean squared whitened length of rows with these offsets and covariances."""

    def identity(self, n_components: int, n_features: int) -> Array:
        """Unit covariances, which are their own precisions and factors."""
        unit = np.zeros(self.shape(n_components, n_features))
        self.diagonals(unit)[...] = 1
        return unit

    def pooled(self, values: Array, shares: Array) -> Array:
        """The average of the components' values, shaped as for one component."""
        return values if self.is_shared else np.einsum("c,c...->...", shares, values)[None]

    def n_terms(self, n_features: int) -> int:
        """The terms of an expanded row: its features, 1, and their squares or one sum of them."""
        return n_features + 1 + (1 if self.has_matrices else math.prod(self.shape(1, n_features)))

    def from_stack(self, stack: Array, mass: Array) -> Array:
        """Reduce each component's own matrix, or row of variances, to this type."""
        return stack

    def shares(self, mass: Array, of: Array) -> Array:
        """`mass / of` (0 where that is 0 / 0), shaped to multiply covariances."""
        return ratio(mass, of).reshape(self.shape(len(mass), 1))

    def __reduce__(self) -> tuple:
        return covariance_type, (self.name,)


def ratio(part: Array, whole: Array) -> Array:
    return part / (whole if least(whole) > 0 else np.where(whole > 0, whole, 1))


class Full(CovarianceType):
    name, has_matrices, can_expand = "full", True, False

    def shape(self, n_components: int, n_features: int) -> tuple[int, ...]:
        return n_components, n_features, n_features

    def n_parameters(self, n_components: int, n_features: int) -> int:
        return n_components * n_features * (n_features + 1) // 2

    def diagonals(self, values: Array) -> Array:
        n_features = values.shape[-1]
        return values.reshape(-1, n_features * n_features)[:, :: n_features + 1]

    def factorise(self, covariances: Array, n_jobs: int | None) -> Array:
        stack = covariances.reshape(-1, *covariances.shape[-2:])
        return inverse_factors(stack, n_jobs).reshape(covariances.shape)

    def square(self, factors: Array) -> Array:
        return product(factors, factors.swapaxes(-1, -2))

    def precision_diagonals(self, factors: Array) -> Array:
        return np.einsum("...ij,...ij->...i", factors, factors)

    def outer(self, vectors: Array, weights: Array, mass: Array) -> Array:
        return vectors[:, :, None] * vectors[:, None, :] * self.shares(weights, mass)

    def as_matrices(self, values: Array, n_components: int, n_features: int) -> Array:
        return np.broadcast_to(values, (n_components, n_features, n_features))

    def whiten(self, vectors: Array, factor: Array) -> Array:
        return product(vectors, factor.reshape(factor.shape[-2:]))

    def squared_change(self, factors: Array, means: Array, covariances: Array) -> Array:
        with serial_blas(factors.shape[-1] ** 3):
            shifts = means[:, None] @ factors
            stretches = product(product(factors.swapaxes(-1, -2), covariances), factors)
        return (shifts * shifts).sum(axis=(1, 2)) + (stretches * stretches).sum(axis=(-2, -1)) / 2

    def expected_squares(self, factors: Array, offsets: Array, covariances: Array) -> Array:
        shifts, spreads = product(offsets[:, None], factors), product(covariances, factors)
        return (shifts * shifts).sum(axis=(1, 2)) + (spreads * factors).sum(axis=(-2, -1))


class Tied(Full):
    name, is_shared, can_expand = "tied", True, True

    def shape(self, n_components: int, n_features: int) -> tuple[int, ...]:
        return n_features, n_features

    def n_parameters(self, n_components: int, n_features: int) -> int:
        return super().n_parameters(1, n_features)

    def outer(self, vectors: Array, weights: Array, mass: Array) -> Array:
        # einsum, unlike BLAS, gives the same bits at any thread count.
        scaled = vectors * np.sqrt(weights / (mass.sum() or 1))[:, None]
        return np.einsum("ci,cj->ij", scaled, scaled)

    def from_stack(self, stack: Array, mass: Array) -> Array:
        return np.einsum("c,cij->ij", mass / (mass.sum() or 1), stack)

    def shares(self, mass: Array, of: Array) -> Array:
        return mass.sum() / (of.sum() or 1)


class Diagonal(CovarianceType):
    name, has_matrices = "diag", False

    def shape(self, n_components: int, n_features: int) -> tuple[int, ...]:
        return n_components, n_features

    def n_parameters(self, n_components: int, n_features: int) -> int:
        return n_components * n_features

    def diagonals(self, values: Array) -> Array:
        return values.reshape(len(values), -1)

    def factorise(self, covariances: Array, n_jobs: int | None) -> Array:
        variances = self.diagonals(covariances)
        if not (least(variances) > 0 and largest(variances) < np.inf):
            is_valid = (variances > 0) & (variances < np.inf)
            raise NotPositiveDefiniteError(*map(int, np.argwhere(~is_valid)[0]))
        return 1 / np.sqrt(covariances)

    def square(self, factors: Array) -> Array:
        return factors * factors

    def precision_diagonals(self, factors: Array) -> Array:
        return self.diagonals(factors * factors)

    def outer(self, vectors: Array, weights: Array, mass: Array) -> Array:
        return self.from_stack(vectors * vectors, mass) * self.shares(weights, mass)

    def as_matrices(self, values: Array, n_components: int, n_features: int) -> Array:
        return self.diagonals(values)[:, None, :] * np.eye(n_features)

    def whiten(self, vectors: Array, factor: Array) -> Array:
        return vectors * factor

    def squared_change(self, factors: Array, means: Array, covariances: Array) -> Array:
        scales = self.diagonals(factors)
        return (
            (means * scales) ** 2 + (self.diagonals(covariances) * scales * scales) ** 2 / 2
        ).sum(axis=1)

    def expected_squares(self, factors: Array, offsets: Array, covariances: Array) -> Array:
        return (
            (offsets * offsets + self.diagonals(covariances)) * self.precision_diagonals(factors)
        ).sum(axis=1)


class Spherical(Diagonal):
    name = "spherical"

    def shape(self, n_components: int, n_features: int) -> tuple[int, ...]:
        return (n_components,)

    def n_parameters(self, n_components: int, n_features: int) -> int:
        return n_components

    def from_stack(self, stack: Array, mass: Array) -> Array:
        return stack.sum(axis=1) / stack.shape[1]


FULL, TIED, DIAGONAL, SPHERICAL = Full(), Tied(), Diagonal(), Spherical()
COVARIANCE_TYPES = {kind.name: kind for kind in (FULL, TIED, DIAGONAL, SPHERICAL)}


def covariance_type(name: str) -> CovarianceType:
    check_option(name, "covariance_type", COVARIANCE_TYPES)
    return COVARIANCE_TYPES[name]
