"""Shrinking each class's covariances towards those of all the classes. See docs/numerics.md.

This is regularised discriminant analysis (Friedman 1989), with the strength from empirical Bayes.
"""

from collections.abc import Sequence

import numpy as np
import scipy.special

from fastmix._engine.blas import product
from fastmix._engine.memory import Array
from fastmix._engine.threads import serial_blas
from fastmix._gaussian.covariance import DIAGONAL, FULL, CovarianceType
from fastmix._gaussian.parameters import Gaussians
from fastmix._kernels.gaussian.columns import Columns
from fastmix.mixture._em import Mixture, Problem
from fastmix.mixture._floors import Floor

_STRENGTHS = 2.0 ** np.arange(-50, 8, 0.25)[:, None, None]  # in rows, for each direction
_CAUTION = 2  # times the most likely strength: it classifies real data better


def _stored_as(kind: CovarianceType, gaussians: Gaussians) -> Gaussians:
    covariances = gaussians.kind.converted(gaussians.covariances, kind, *gaussians.means.shape)
    return Gaussians(kind, gaussians.means, covariances, kind.factorise(covariances, 1))


def _pooled(kind: CovarianceType, fits: Sequence[tuple[Problem, Mixture]]) -> Array:
    """The rows' covariance about their own components' means, as that of one component."""
    scatter, n_rows, n_components = np.zeros(1), 0.0, 0
    for problem, mixture in fits:
        free = problem.replace(kind=kind, is_small=True)
        stepped = free.step(Mixture.given(mixture.weights, _stored_as(kind, mixture.gaussians)))[1]
        rows = stepped.weights * problem.source.n_observations
        scatter = scatter + kind.pooled(stepped.moments.covariances, rows)
        n_rows, n_components = n_rows + rows.sum(), n_components + len(rows)
    if kind.has_matrices:  # as if one more row showed no correlation
        kind.diagonals(scatter)[...] *= 1 + 1 / n_rows
    return scatter / max(n_rows - n_components, 1)


def prior_strengths(ratios: Array, rows: Array, rank: int) -> Array:
    """For each component, the rows' worth of an inverse Wishart prior that explains it best.

    `ratios` are the eigenvalues of its covariance, in the units of the prior's mean.
    """
    strengths, freedom = _STRENGTHS * (rank + 1), np.maximum(rows - 1, 0)[:, None] / 2
    prior = (strengths + rank + 1) / 2
    shapes = prior - np.arange(ratios.shape[1]) % rank / 2
    evidence = scipy.special.gammaln(shapes + freedom) - scipy.special.gammaln(shapes)
    evidence += prior * np.log(strengths) - (prior + freedom) * np.log(
        strengths + rows[:, None] * ratios
    )
    doubt = np.log1p(1 / _STRENGTHS[..., 0])  # that a few rows are enough to rule the prior out
    return strengths[(evidence.sum(axis=2) - doubt).argmax(axis=0), 0, 0]


def pooled_gaussians(fits: Sequence[tuple[Problem, Mixture]], columns: Columns) -> list[Gaussians]:
    """Each class's Gaussians after shrinkage. They have matrices if the rows can support one."""
    n_features = columns.sizes.n_features
    n_rows = sum(problem.source.n_observations - len(mixture.weights) for problem, mixture in fits)
    kind, rank = (FULL, n_features) if n_rows > n_features else (DIAGONAL, 1)
    floor = Floor.automatic(columns, kind, 1)
    found = []
    with serial_blas(rank**3):
        target = floor.add(kind, _pooled(kind, fits))
        whitener = kind.factorise(target, 1)
        for problem, mixture in fits:
            own = _stored_as(kind, mixture.gaussians).covariances
            if kind.has_matrices:
                ratios = np.linalg.eigvalsh(
                    product(whitener.swapaxes(1, 2), product(own, whitener))
                )
            else:
                ratios = own / target
            rows = mixture.weights * problem.source.n_observations
            strengths = _CAUTION * prior_strengths(ratios.clip(0), rows, rank)
            shrunk = own + kind.shares(strengths, strengths + rows) * (target - own)
            found.append(Gaussians(kind, mixture.state.means, shrunk, kind.factorise(shrunk, 1)))
    return found
