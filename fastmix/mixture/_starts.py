"""Single starts for a mixture: scikit-learn's four, and one around given means."""

import functools
from dataclasses import replace

import numpy as np

from fastmix._data.sources import RowBlock, RowSource
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import SPHERICAL
from fastmix._gaussian.estimation import moments_under
from fastmix._gaussian.moments import Moments, merge
from fastmix.cluster._assignment import nearest_centres
from fastmix.cluster._lloyd import labels_and_centres, mean_variance
from fastmix.cluster._seeding import choose_seeds
from fastmix.mixture._columns import Columns, standardise
from fastmix.mixture._em import Mixture, Problem
from fastmix.mixture._given import Given
from fastmix.mixture._missing import completions

_KMEANS_MAX_ITER, _KMEANS_TOL = 300, 1e-4
_CYCLES_PER_RANDOM_NUMBER = 2000  # overstated, to keep blocks of random responsibilities small
_SCATTER = 0.5  # of a column's scale, to either side


def stand_ins(
    source: RowSource, columns: Columns, count: int, rng: np.random.RandomState
) -> list[RowSource]:
    """`completions`, with the filled cells scattered.

    On a single value they would make spikes, from which EM recovers slowly or never.
    """
    found = completions(source, columns, count)
    if source.has_gaps:
        rows, reach = found[0].whole(), _SCATTER * columns.scales * ~columns.is_constant
        noise = rng.uniform(-1, 1, rows.X.shape) * reach * np.isnan(source.whole().X)
        weights, n_observations = rows.all_weights() * source.weight_unit, found[0].n_observations
        found[0] = RowSource((rows.X + noise).astype(source.dtype), weights, source.n_jobs)
        found[0].n_observations = n_observations
    return found


def seeding_problem(problem: Problem, count: int, rng: np.random.RandomState) -> Problem:
    """The problem on complete rows in memory."""
    rows = problem.source.for_seeding(rng)
    if problem.columns:
        rows = stand_ins(rows, problem.columns, count, rng)[-1]
    return replace(problem, source=rows)


def partition(problem: Problem, labels: Array, count: int) -> Mixture:
    """The mixture of labelled rows. A component without rows sits on the first row."""
    members = np.zeros(count, np.int64)
    members[labels] = np.arange(len(labels))
    return problem.from_labels(labels, problem.source.take(members).astype(np.float64))


def _from_rows(problem: Problem, rows: Array) -> Mixture:
    shares = np.full(len(rows), 1 / problem.source.n_observations)
    spreads = np.zeros(problem.kind.shape(*rows.shape))
    return problem.build(Moments(shares, rows.astype(np.float64), spreads))


def _kmeans(problem: Problem, count: int, rng: np.random.RandomState) -> Mixture:
    rows = problem.source
    seeds = rows.take(choose_seeds(rows, count, rng))
    tolerance = _KMEANS_TOL * mean_variance(rows)
    return problem.from_labels(*labels_and_centres(rows, seeds, _KMEANS_MAX_ITER, tolerance))


def _kmeans_plusplus(problem: Problem, count: int, rng: np.random.RandomState) -> Mixture:
    return _from_rows(problem, problem.source.take(choose_seeds(problem.source, count, rng)))


def _random_rows(problem: Problem, count: int, rng: np.random.RandomState) -> Mixture:
    rows = problem.source
    rows.whole().check_finite()
    return _from_rows(
        problem, rows.take(rng.choice(rows.n_rows, count, replace=False, p=rows.shares()))
    )


def _random(problem: Problem, count: int, rng: np.random.RandomState) -> Mixture:
    rows = problem.source

    def under_random_shares(block: RowBlock) -> Moments:
        block.check_finite()
        resp = rng.uniform(size=(len(block.X), count))
        resp /= resp.sum(axis=1, keepdims=True)
        if len(block.weights):
            resp *= block.weights[:, None]
        own = RowSource(block.X, None, rows.n_jobs)
        return moments_under(own, problem.kind, lambda part: resp[part.span])

    combine = functools.partial(merge, problem.kind)
    moments = rows.reduce(under_random_shares, combine, _CYCLES_PER_RANDOM_NUMBER * count)
    return problem.build(moments._replace(mass=moments.mass / moments.mass.sum()))


def matched(problem: Problem, start: Mixture, given: Given) -> Mixture:
    """The start's components in the order that suits the caller's weights and covariances."""
    order, (mass, means, covariances) = given.best_order(problem.kind, start.moments), start.moments
    covariances = covariances if problem.kind.is_shared else covariances[order]
    return problem.build(Moments(mass[order], means[order], covariances))


def start_near(problem: Problem, means: Array, rng: np.random.RandomState) -> Mixture:
    """Weights and covariances from the rows nearest each of the caller's means."""
    seeding = seeding_problem(problem, len(means), rng)
    rows = seeding.source
    rows.whole().check_finite()
    deviations = standardise(rows.preview().X.astype(np.float64))[1]
    scales = np.where(deviations > 0, deviations, 1) if problem.kind is not SPHERICAL else 1
    centres = (means - means[0]) / scales
    labels = np.concatenate(
        [
            nearest_centres((block.X - means[0]) / scales, centres, rows.n_jobs)
            for block in rows.blocks(1)
        ]
    )
    found = seeding.from_labels(labels, means)
    # A mean that no row is nearest to needs some weight and width to compete with.
    mass, _, covariances = found.moments
    is_empty = mass * rows.n_rows < 2
    if not problem.kind.is_shared:
        covariances[is_empty] = problem.kind.pooled(covariances, mass)
    mass = np.maximum(mass, is_empty / rows.n_rows)
    return problem.build(Moments(mass / mass.sum(), means, covariances))


STARTS = {
    "kmeans": _kmeans,
    "k-means++": _kmeans_plusplus,
    "random": _random,
    "random_from_data": _random_rows,
}
