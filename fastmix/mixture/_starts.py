"""scikit-learn's four ways to start a mixture."""

import functools
import math

import numpy as np

from fastmix._data.sources import RowBlock, RowSource
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import CovarianceType
from fastmix._gaussian.estimation import moments_under
from fastmix._gaussian.moments import Moments, merge
from fastmix._gaussian.parameters import Gaussians
from fastmix._gaussian.plan import choose_plan
from fastmix.cluster._lloyd import mean_variance, run_lloyd
from fastmix.cluster._seeding import choose_seeds
from fastmix.mixture._em import Mixture, Problem, mixing_weights

_KMEANS_MAX_ITER, _KMEANS_TOL = 300, 1e-4
_SHARPNESS = 1e8
_CYCLES_PER_RANDOM_NUMBER = 2000  # overstated, to keep blocks of random responsibilities small


def _isotropic(kind: CovarianceType, means: Array, deviation: float) -> Gaussians:
    covariances, factors = np.zeros(kind.shape(*means.shape)), np.zeros(kind.shape(*means.shape))
    kind.diagonals(covariances)[...] = deviation * deviation
    kind.diagonals(factors)[...] = 1 / deviation
    return Gaussians(kind, means, covariances, factors)


def from_partition(problem: Problem, cells: Gaussians) -> Mixture:
    """The mixture of the rows nearest each mean, in the metric that all the cells share.

    With very narrow components every responsibility is 0 or 1, so the EM pass itself does this.
    """
    narrow = cells._replace(factors=cells.factors * _SHARPNESS)
    plan = choose_plan(cells, problem.source.dtype)
    return problem.step(Mixture(np.ones(len(cells.means)), narrow, plan), None)[1]


def _from_moments(problem: Problem, moments: Moments, weights: Array) -> Mixture:
    gaussians = problem.maximise(moments)
    return Mixture(weights, gaussians, choose_plan(gaussians, problem.source.dtype))


def _from_rows(problem: Problem, rows: Array) -> Mixture:
    mass = np.ones(len(rows))
    moments = Moments(mass, rows.astype(np.float64), np.zeros(problem.kind.shape(*rows.shape)))
    return _from_moments(problem, moments, mass / problem.source.n_rows)


def _kmeans(problem: Problem, rows: RowSource, count: int, rng: np.random.RandomState) -> Mixture:
    seeds = rows.take(choose_seeds(rows, count, rng))
    variance = mean_variance(rows)
    clustering = run_lloyd(rows, seeds, _KMEANS_MAX_ITER, _KMEANS_TOL * variance)
    within = clustering.inertia / (rows.n_rows * rows.n_features)
    deviation = math.sqrt(within or variance / _SHARPNESS**2 or 1)
    return from_partition(problem, _isotropic(problem.kind, clustering.centres, deviation))


def _kmeans_plusplus(
    problem: Problem, rows: RowSource, count: int, rng: np.random.RandomState
) -> Mixture:
    return _from_rows(problem, rows.take(choose_seeds(rows, count, rng)))


def _random_rows(
    problem: Problem, rows: RowSource, count: int, rng: np.random.RandomState
) -> Mixture:
    rows.whole().check_finite()
    return _from_rows(
        problem, rows.take(rng.choice(rows.n_rows, count, replace=False, p=rows.shares()))
    )


def _random(problem: Problem, rows: RowSource, count: int, rng: np.random.RandomState) -> Mixture:
    def under_random_shares(block: RowBlock) -> Moments:
        block.check_finite()
        resp = rng.uniform(size=(len(block.X), count))
        resp /= resp.sum(axis=1, keepdims=True)
        if len(block.weights):
            resp *= block.weights[:, None]
        own = RowSource(block.X, None, rows.n_jobs)
        return moments_under(
            own, problem.kind, lambda part: resp[part.row_numbers.start : part.row_numbers.stop]
        )

    combine = functools.partial(merge, problem.kind)
    moments = rows.reduce(under_random_shares, combine, _CYCLES_PER_RANDOM_NUMBER * count)
    return _from_moments(problem, moments, mixing_weights(moments.mass))


STARTS = {
    "kmeans": _kmeans,
    "k-means++": _kmeans_plusplus,
    "random": _random,
    "random_from_data": _random_rows,
}
