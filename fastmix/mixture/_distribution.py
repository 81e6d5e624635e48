"""A mixture as a distribution: its marginals, its conditionals, and draws from it."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from fastmix._engine.blas import cholesky
from fastmix._engine.memory import Array
from fastmix._engine.threads import serial_blas
from fastmix._gaussian.covariance import CovarianceType
from fastmix._kernels.gaussian.conditional import condition

Random = np.random.RandomState | np.random.Generator


class Parameters(NamedTuple):
    weights: Array
    means: Array
    covariances: Array


def column_positions(columns: Any, n_features: int, names: Array | None) -> Array:
    """From positions, names or a Boolean mask."""
    given = np.atleast_1d(np.asarray(columns))
    if given.ndim != 1 or not given.size:
        raise ValueError(f"columns must be a column or a list of at least one, got {columns!r}.")
    if given.dtype.kind in "OU":
        known = [] if names is None else list(names)
        if unknown := [name for name in given.tolist() if name not in known]:
            raise ValueError(f"columns holds {unknown[0]!r}, which is not among feature_names_in_.")
        given = np.array([known.index(name) for name in given])
    try:
        positions = np.arange(n_features)[given]
    except IndexError as error:
        raise ValueError(
            f"columns must lie among the model's {n_features} columns: {error}."
        ) from None
    if not 0 < len(positions) == len(set(positions)):
        raise ValueError(f"columns must name at least one column, and none twice, got {columns!r}.")
    return positions


def by_label(values: Any, labels: list[Any], name: str, noun: str) -> list[Any]:
    """The entries of a dict or Series for these labels."""
    if missing := [label for label in labels if label not in values]:
        raise ValueError(f"{name} has no entry for the {noun} {missing[0]!r}.")
    return [values[label] for label in labels]


def in_order_of(positions: Array, names: Array | None, values: Any) -> Any:
    """Values that are labelled by column name or position, as a list. Others stay as they are."""
    labels = list(values.keys()) if hasattr(values, "keys") else []
    if names is not None and any(isinstance(label, str) for label in labels):
        wanted = list(names)
    else:
        wanted = positions.tolist()
        n_found = sum(position in labels for position in wanted)
        # A Series' default index says nothing, unless it is also the only labelling there can be.
        is_default = labels == list(range(len(wanted))) and (
            names is not None or n_found < len(wanted)
        )
        if not isinstance(values, Mapping) and (is_default or not n_found):
            return values
    return by_label(values, wanted, "values", "column")


def marginal(kind: CovarianceType, model: Parameters, kept: Array) -> Parameters:
    """The mixture over some of the columns."""
    covariances = model.covariances if kind.is_isotropic else model.covariances.take(kept, -1)
    covariances = covariances.take(kept, -2) if kind.has_matrices else covariances
    return Parameters(model.weights, model.means.take(kept, 1), covariances)


def conditional(
    kind: CovarianceType, model: Parameters, known: Array, values: Array, rest: Array
) -> Parameters:
    """The mixture over the `rest` of the columns, given the values of the `known` ones."""
    n_known = len(known)
    weights = model.weights.copy()
    _, means, covariances = marginal(kind, model, rest)
    ordered = marginal(kind, model, np.concatenate([known, rest])).covariances
    roots = cholesky(ordered) if kind.has_matrices else np.sqrt(ordered)
    if kind.has_matrices:
        covariances = kind.square(roots[..., n_known:, n_known:])
    condition(
        kind.stored(roots, n_known + len(rest)), values - model.means.take(known, 1), weights, means
    )
    return Parameters(weights, means, covariances)


class Sampler:
    """A mixture that is factorised once, for any number of draws on any threads."""

    def __init__(
        self, kind: CovarianceType, weights: Array, means: Array, covariances: Array
    ) -> None:
        self.kind, self.weights, self.means = kind, weights / weights.sum(), means
        if kind.has_matrices:
            try:
                self.roots = kind.as_matrices(cholesky(covariances), *means.shape)
            except np.linalg.LinAlgError:
                raise ValueError("covariances_ is not positive definite.") from None
        elif covariances.min() <= 0:
            raise ValueError("covariances_ is not positive definite.")
        else:
            self.roots = np.sqrt(kind.diagonals(covariances))

    def reproducible(self, n_samples: int) -> AbstractContextManager[None]:
        """Draws of up to `n_samples` inside this give the same bits at any thread count."""
        n_features = self.means.shape[1]
        return serial_blas(self.kind.has_matrices * max(n_samples, n_features) * n_features**2)

    def draw(self, n_samples: int, rng: Random) -> tuple[Array, Array]:
        """Independent rows, and the component of each."""
        # Making each component's rows together and then shuffling beats choosing row by row.
        counts = rng.multinomial(n_samples, self.weights)
        rows = rng.standard_normal((n_samples, self.means.shape[1]))
        if self.kind.has_matrices:
            for members, root in zip(np.split(rows, counts.cumsum()[:-1]), self.roots, strict=True):
                members[...] = members @ root.T
        else:
            rows *= self.roots.repeat(counts, axis=0)
        rows += self.means.repeat(counts, axis=0)
        order = rng.permutation(n_samples)
        return rows.take(order, axis=0), np.arange(len(counts)).repeat(counts)[order]


def draw_samples(
    kind: CovarianceType,
    weights: Array,
    means: Array,
    covariances: Array,
    n_samples: int,
    rng: Random,
) -> tuple[Array, Array]:
    """Independent rows, and the component of each, in one draw."""
    sampler = Sampler(kind, weights, means, covariances)
    with sampler.reproducible(n_samples):
        return sampler.draw(n_samples, rng)
