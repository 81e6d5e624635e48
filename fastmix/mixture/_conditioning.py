"""The distribution of some columns of a mixture, alone or given the others."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.special

from fastmix._engine.memory import Array
from fastmix._engine.threads import serial_blas
from fastmix._gaussian.covariance import CovarianceType
from fastmix._gaussian.evaluation import log_of
from fastmix._gaussian.factors import cholesky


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
    if missing := [label for label in wanted if label not in labels]:
        raise ValueError(f"values has no entry for the column {missing[0]!r}.")
    return [values[label] for label in wanted]


def marginal(kind: CovarianceType, model: Parameters, kept: Array) -> Parameters:
    covariances = model.covariances
    if kind.has_matrices:
        covariances = covariances[..., kept[:, None], kept]
    elif covariances.ndim == 2:
        covariances = covariances[:, kept]
    return Parameters(model.weights, model.means[:, kept], covariances)


def conditional(
    kind: CovarianceType, model: Parameters, known: Array, values: Array, rest: Array
) -> Parameters:
    differences, n_known = values - model.means[:, known], len(known)
    _, means, covariances = marginal(kind, model, rest)
    if kind.has_matrices:
        # With the known columns first, a Cholesky factor holds the regression and its residual.
        ordered = marginal(kind, model, np.concatenate([known, rest])).covariances
        with serial_blas(model.means.shape[1] ** 3):
            root = cholesky(ordered)
            roots = kind.as_matrices(root, *model.means.shape)
            pairs = zip(roots[:, :n_known, :n_known], differences, strict=True)
            whitened = np.array(
                [scipy.linalg.solve_triangular(*pair, lower=True) for pair in pairs]
            )
        means = means + np.einsum("cij,cj->ci", roots[:, n_known:, :n_known], whitened)
        covariances, deviations = (
            kind.square(root[..., n_known:, n_known:]),
            kind.diagonals(root)[:, :n_known],
        )
    else:
        deviations = np.sqrt(
            np.broadcast_to(kind.diagonals(model.covariances), model.means.shape)[:, known]
        )
        whitened = differences / deviations
    distances = np.hypot.reduce(whitened, axis=1, initial=0)
    nearest = distances[model.weights > 0].min()
    with np.errstate(over="ignore"):  # relative to the nearest, which cannot overflow
        excess = np.maximum(distances - nearest, 0) * (distances / 2 + nearest / 2)
    weights = scipy.special.softmax(log_of(model.weights) - np.log(deviations).sum(axis=1) - excess)
    return Parameters(weights, means, covariances)
