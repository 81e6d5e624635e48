"""Taking back what a mixture claims about columns that its rows say little or nothing about."""

from typing import NamedTuple

import numpy as np

from fastmix._data.dense import ArraySource
from fastmix._engine.blas import product
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import CovarianceType
from fastmix._kernels.gaussian.columns import Columns
from fastmix._kernels.gaussian.floor import OWN_SHARE
from fastmix._kernels.gaussian.shrinkage import target_share
from fastmix.mixture._columns import redundant


class Components(NamedTuple):
    kind: CovarianceType  # "full" or "diag"
    means: Array
    covariances: Array


def known_counts(rows: ArraySource) -> Array:
    """The observations in which each column is known."""
    weights = rows.whole().all_weights() * (rows.n_observations / rows.n_rows)
    return np.einsum("n,nj->j", weights, rows.X == rows.X)


def doubted(own: Components, rows: ArraySource, means: Array, variances: Array) -> Components:
    """Blend each rarely known column with an independent one that has these moments.

    Its few cells would else be explained almost exactly by the other columns.
    """
    kind, n_features = own.kind, rows.n_features
    rank, counts = n_features if kind.has_matrices else 1, known_counts(rows).tolist()
    # What the rows as a whole lack has been shrunk already.
    trust = np.array([1 - target_share(rank, count) for count in counts])
    trust = np.minimum(trust / (1 - target_share(rank, float(max(rows.n_observations, 1)))), 1)
    covariances = own.covariances * (np.outer(trust, trust) if kind.has_matrices else trust**2)
    kind.diagonals(covariances)[...] += (1 - trust**2) * variances
    return Components(kind, own.means + (1 - trust) * (means - own.means), covariances)


def with_shared_relations(own: Components, columns: Columns, widths: Array) -> Components:
    """Make each redundant column the same function of the others in all the components.

    It then adds the same to each one's log density. `widths` are its variances given the others.
    """
    kind, is_redundant = own.kind, redundant(columns, own.kind)
    if not is_redundant.any():
        return own
    slopes, is_dependent = np.diag(~is_redundant * 1.0), is_redundant & ~columns.is_constant
    if is_dependent.any() and columns.covariance is not None:
        scaled = columns.covariance / columns.scales / columns.scales[:, None]
        free, relation = np.ix_(~is_redundant, ~is_redundant), np.ix_(~is_redundant, is_dependent)
        slopes[relation] = np.linalg.lstsq(scaled[free], scaled[relation])[0]
        slopes *= columns.scales / columns.scales[:, None]
    origin = np.where(columns.is_constant, columns.middles, own.means.mean(axis=0))
    if kind.has_matrices:
        covariances = product(slopes.T, product(own.covariances, slopes))
        covariances = (covariances + covariances.swapaxes(1, 2)) / 2
    else:
        covariances = own.covariances * ~is_redundant
    variances = kind.diagonals(covariances)
    variances += is_redundant * (widths + OWN_SHARE * variances.max(axis=0))
    means = np.where(is_redundant, origin + product(own.means - origin, slopes), own.means)
    return Components(kind, means, covariances)
