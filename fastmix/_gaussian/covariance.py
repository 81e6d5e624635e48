"""The covariance types. Covariances, precisions and factors have scikit-learn's shapes."""

import math
from typing import NamedTuple

import numpy as np

from fastmix._data.checks import check_option
from fastmix._data.reductions import least
from fastmix._engine.blas import product
from fastmix._engine.memory import Array
from fastmix._kernels.gaussian.cholesky import SUCCESS, factorise
from fastmix._kernels.gaussian.state import Sizes


class NotPositiveDefiniteError(ValueError):
    def __init__(self, component: int, feature: int) -> None:
        super().__init__(component, feature)
        self.component, self.feature = component, feature


def check_factorised(status: int, n_features: int) -> None:
    """Raise NotPositiveDefiniteError unless a routine's factorisation succeeded."""
    if status != SUCCESS:
        raise NotPositiveDefiniteError(*divmod(status, n_features))


def ratio(part: Array, whole: Array) -> Array:
    """`part / whole`, or `part` where `whole` is 0."""
    return part / (whole if least(whole) > 0 else np.where(whole > 0, whole, 1))


def _copies(letter: str, n_components: int) -> int:
    return n_components if letter == "V" else int(letter == "E")


class CovarianceType(NamedTuple):
    """How covariances are stored, and how they are constrained."""

    name: str
    # Whether the volumes, shapes and axes are Equal, Variable or the Identity's.
    letters: str
    has_matrices: bool  # the storage: else only diagonals
    is_shared: bool = False  # a constraint: one covariance for all components
    is_isotropic: bool = False  # a constraint: one variance for all features

    @property
    def can_expand(self) -> bool:
        """Whether densities are linear in few enough terms of a row."""
        return self.is_shared or not self.has_matrices

    @property
    def is_constrained(self) -> bool:
        """Whether covariances that are stored apart have something in common."""
        return "E" in self.letters and not self.is_shared

    @property
    def storage(self) -> "CovarianceType":
        """The type of scikit-learn's that has the same shapes."""
        return _BY_STORAGE[self[2:]]

    def own_rank(self, n_features: int) -> int:
        """In how many directions a component's own rows must vary to give it a covariance."""
        return (
            n_features
            if self.has_matrices and "V" in self.letters[1:]
            else int("V" in self.letters)
        )

    def sizes(
        self,
        n_components: int,
        n_features: int,
        has_gaps: bool = False,
        span: int = 0,
        has_noise: bool = False,
    ) -> Sizes:
        n_constrained = n_components if self.is_constrained else 0
        n_axis_sets = min(n_constrained, _copies(self.letters[2], n_components))
        storage = self.has_matrices, self.is_shared
        return Sizes(
            n_components,
            n_features,
            *storage,
            has_gaps,
            span,
            n_constrained,
            n_axis_sets,
            has_noise,
        )

    def shape(self, n_components: int, n_features: int) -> tuple[int, ...]:
        each = (n_features,) * (2 if self.has_matrices else 0 if self.is_isotropic else 1)
        return each if self.is_shared else (n_components, *each)

    def n_parameters(self, n_components: int, n_features: int) -> int:
        volumes, shapes, axis_sets = (_copies(letter, n_components) for letter in self.letters)
        return volumes + (n_features - 1) * (2 * shapes + axis_sets * n_features) // 2

    def n_terms(self, n_features: int) -> int:
        """The terms of an expanded row: its features, 1, and their squares or one sum of them."""
        return n_features + 1 + (1 if self.has_matrices else math.prod(self.shape(1, n_features)))

    def stored(self, values: Array, n_features: int) -> Array:
        """The values as routines take them: a stack of matrices, or of single rows."""
        if self.is_isotropic:
            return values.repeat(n_features).reshape(-1, 1, n_features)
        height = n_features if self.has_matrices else 1
        return np.ascontiguousarray(values).reshape(-1, height, n_features)

    def from_stored(self, stack: Array) -> Array:
        """A view in scikit-learn's shape of a stack that meets the constraints."""
        values = (
            stack if self.has_matrices else stack[:, 0, 0] if self.is_isotropic else stack[:, 0]
        )
        return values[0] if self.is_shared else values

    def constrained(self, stack: Array) -> Array:
        """The same for a stack whose diagonals may not be isotropic yet."""
        return (
            stack[:, 0].sum(axis=1) / stack.shape[2]
            if self.is_isotropic
            else self.from_stored(stack)
        )

    def diagonals(self, values: Array) -> Array:
        """A view of the diagonal entries, which broadcasts to (n_components, n_features)."""
        if not self.has_matrices:
            return values.reshape(len(values), -1)
        n_features = values.shape[-1]
        return values.reshape(-1, n_features * n_features)[:, :: n_features + 1]

    def as_matrices(self, values: Array, n_components: int, n_features: int) -> Array:
        """One full matrix for each component."""
        if self.has_matrices:
            return np.broadcast_to(values, (n_components, n_features, n_features))
        return self.diagonals(values)[:, None, :] * np.eye(n_features)

    def converted(
        self, values: Array, to: "CovarianceType", n_components: int, n_features: int
    ) -> Array:
        """The covariances in the shape of a type that is not shared, less what that cannot hold."""
        if to.has_matrices:
            return self.as_matrices(values, n_components, n_features)
        variances = np.empty((n_components, 1, n_features))
        variances[:, 0] = self.diagonals(values)
        return to.constrained(variances)

    def identity(self, n_components: int, n_features: int) -> Array:
        """Unit covariances, which are their own precisions and factors."""
        unit = np.zeros(self.shape(n_components, n_features))
        self.diagonals(unit)[...] = 1
        return unit

    def factorise(self, covariances: Array, n_jobs: int | None) -> Array:
        """Factors of the precisions of float64 covariances. Raises NotPositiveDefiniteError."""
        n_features = 1 if self.is_isotropic else covariances.shape[-1]
        stack = self.stored(covariances, n_features)
        factors = np.zeros(stack.shape)
        check_factorised(factorise(stack, factors, n_jobs or 0), n_features)
        return factors.reshape(covariances.shape)

    def square(self, factors: Array) -> Array:
        """The precisions that `factors` stand for."""
        return (
            product(factors, factors.swapaxes(-1, -2)) if self.has_matrices else factors * factors
        )

    def precision_diagonals(self, factors: Array) -> Array:
        """`diagonals(square(factors))`, at less cost."""
        if self.has_matrices:
            return np.einsum("...ij,...ij->...i", factors, factors)
        return self.diagonals(factors * factors)

    def pooled(self, values: Array, shares: Array) -> Array:
        """The average of the components' values, shaped as for one component."""
        if self.is_shared:
            return values
        return np.einsum("c,c...->...", shares, values)[None]

    def shares(self, mass: Array, of: Array) -> Array:
        """`mass / of` (0 where that is 0 / 0), shaped to multiply covariances."""
        if self.is_shared:
            return mass.sum() / (of.sum() or 1)
        return ratio(mass, of).reshape(self.shape(len(mass), 1))

    def outer(self, vectors: Array, weights: Array, mass: Array) -> Array:
        """The covariances of components of `mass` whose only scatter is `weight * v v^T`."""
        if self.is_shared:  # einsum, unlike BLAS, gives the same bits at any thread count
            scaled = vectors * np.sqrt(weights / (mass.sum() or 1))[:, None]
            return np.einsum("ci,cj->ij", scaled, scaled)
        left = vectors[:, :, None] if self.has_matrices else vectors[:, None, :]
        return self.constrained(left * vectors[:, None, :]) * self.shares(weights, mass)


def _family(letters: str, name: str = "") -> CovarianceType:
    return CovarianceType(
        name or letters, letters, letters[2] != "I", letters == "EEE", letters[1] == "I"
    )


FULL, TIED = _family("VVV", "full"), _family("EEE", "tied")
DIAGONAL, SPHERICAL = _family("VVI", "diag"), _family("VII", "spherical")
COVARIANCE_TYPES = {kind.name: kind for kind in (FULL, TIED, DIAGONAL, SPHERICAL)}
_BY_STORAGE = {kind[2:]: kind for kind in COVARIANCE_TYPES.values()}
# All of Celeux and Govaert's (1995), by the names that results give them.
FAMILIES = COVARIANCE_TYPES | {
    name: _family(name)
    for name in ("EII", "EEI", "VEI", "EVI", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV")
}
FAMILY_NAMES = FAMILIES | {kind.letters: kind for kind in COVARIANCE_TYPES.values()}


def covariance_type(name: str) -> CovarianceType:
    """One of scikit-learn's four."""
    check_option(name, "covariance_type", COVARIANCE_TYPES)
    return COVARIANCE_TYPES[name]


def family(name: str) -> CovarianceType:
    """One of the 14, by scikit-learn's name or by its letters."""
    check_option(name, "covariance_type", FAMILY_NAMES)
    return FAMILY_NAMES[name]
