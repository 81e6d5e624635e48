"""Shrinking each class's covariances towards those of all the classes. See docs/numerics.md.

This is regularised discriminant analysis (Friedman 1989), with the strength from empirical Bayes.
"""

from collections.abc import Sequence

import numpy as np
import scipy.special

from fastmix._data.dense import ArraySource, in_memory
from fastmix._engine.blas import product
from fastmix._engine.memory import Array
from fastmix._engine.threads import serial_blas
from fastmix._gaussian.covariance import DIAGONAL, FULL, CovarianceType
from fastmix._gaussian.parameters import Gaussians
from fastmix._kernels.gaussian.columns import Columns
from fastmix._kernels.gaussian.shrinkage import target_share
from fastmix.mixture._em import Mixture, Problem
from fastmix.mixture._floors import Floor
from fastmix.mixture._rare_columns import Components, doubted, with_shared_relations

_STRENGTHS = 2.0 ** np.arange(-50, 8, 0.25)[:, None, None]  # in rows, for each direction
_WIDEST_SINGULAR = 256  # features, for a matrix on fewer rows than that
_FLAT = 1e-3  # of a redundant column's squared scale: its variance given the others
_CAUTION = 2  # times the most likely strength: it classifies real data better


def _scatters(kind: CovarianceType, floor: Floor, problem: Problem, mixture: Mixture) -> Array:
    """The covariance of each component's rows, free of the family, but no less than the floor."""
    own, means, covariances, *_ = mixture.gaussians
    covariances = own.converted(covariances, kind, *means.shape)
    start = Mixture.given(
        mixture.weights, Gaussians(kind, means, covariances, kind.factorise(covariances, 1))
    )
    stepped = problem.replace(kind=kind, floor=floor, is_small=True).step(start)[1]
    scatters = floor.add(kind, stepped.moments.covariances)
    if floor.rounding is not None:
        np.maximum(kind.diagonals(scatters), floor.rounding, out=kind.diagonals(scatters))
    return scatters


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


def _shrunk(kind: CovarianceType, covariances: Array, rows: Array, target: Array) -> Array:
    """Covariances on so many rows, shrunk towards the target."""
    if kind.has_matrices:
        whitener = kind.factorise(target, 1)
        ratios = np.linalg.eigvalsh(
            product(whitener.swapaxes(1, 2), product(covariances, whitener))
        )
    else:
        ratios = covariances / target
    strengths = _CAUTION * prior_strengths(
        ratios.clip(0), rows, target.shape[1] if kind.has_matrices else 1
    )
    return covariances + kind.shares(strengths, strengths + rows) * (target - covariances)


def _column_moments(table: ArraySource, floor: Floor) -> tuple[Array, Array]:
    """The mean and the floored variance of each column's known cells."""
    cells, weights = np.ma.masked_invalid(table.X.astype(np.float64)), table.whole().all_weights()
    means = np.ma.average(cells, 0, weights)
    variances = np.asarray(np.ma.average((cells - means) ** 2, 0, weights))
    return np.asarray(means), variances + floor.under(variances)


def pooled_gaussians(
    fits: Sequence[tuple[Problem, Mixture]], table: ArraySource, columns: Columns
) -> list[Gaussians]:
    """Each class's Gaussians after shrinkage. They have matrices, unless the table is very wide."""
    rows = np.concatenate([each.weights * problem.source.n_observations for problem, each in fits])
    n_features, n_spare = columns.sizes.n_features, max(rows.sum() - len(rows), 1)
    has_matrices = n_features <= max(n_spare, _WIDEST_SINGULAR)
    kind, rank = (FULL, n_features) if has_matrices else (DIAGONAL, 1)
    floor, given = Floor.automatic(columns, kind, 1), fits[0][0].floor
    floor = floor if given.own_share else floor._replace(added=floor.added + given.added)
    with serial_blas(rank**3):
        scatters = np.concatenate([_scatters(kind, floor, *fit) for fit in fits])
        target = kind.pooled(scatters, rows / n_spare)
        if has_matrices:  # if it is thin itself, its own target is its diagonal
            target += target_share(rank, n_spare + 1.0) * (target * np.eye(rank) - target)
        shrunk = _shrunk(kind, scatters, rows, target)
        ends = np.cumsum([len(mixture.weights) for _, mixture in fits])[:-1]
        classes = [
            Components(kind, mixture.state.means, part)
            for (_, mixture), part in zip(fits, np.split(shrunk, ends), strict=True)
        ]
        if table.has_gaps:
            moments = _column_moments(table, floor)
            classes = [
                doubted(own, in_memory(problem.source), *moments)
                for own, (problem, _) in zip(classes, fits, strict=True)
            ]
        together = Components(kind, *map(np.concatenate, list(zip(*classes, strict=True))[1:]))
        _, means, covariances = with_shared_relations(together, columns, _FLAT * columns.scales**2)
    return [
        Gaussians(kind, centres, part, kind.factorise(part, 1))
        for centres, part in zip(np.split(means, ends), np.split(covariances, ends), strict=True)
    ]
