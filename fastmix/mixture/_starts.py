"""Single starts for a mixture: scikit-learn's four, and one around given means."""

import functools
from dataclasses import replace

import numpy as np

from fastmix._data.dense import ArraySource, sample_of
from fastmix._data.local import LocalSource
from fastmix._data.sources import RowBlock
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import SPHERICAL
from fastmix._gaussian.estimation import moments_under
from fastmix._gaussian.moments import Moments, merge
from fastmix._gaussian.summary import from_array
from fastmix.cluster._assignment import nearest_centres, passes_for
from fastmix.cluster._lloyd import labels_and_centres, mean_variance
from fastmix.cluster._seeding import plusplus_seeds, random_seeds
from fastmix.mixture._columns import Columns, standardise
from fastmix.mixture._em import Mixture, Problem
from fastmix.mixture._given import Given
from fastmix.mixture._missing import completions

_KMEANS_MAX_ITER, _KMEANS_TOL = 300, 1e-4
_CYCLES_PER_RANDOM_NUMBER = 2000  # overstated, to keep blocks of random responsibilities small
_SAMPLE_CELLS, _SAMPLE_ROWS, _ROWS_PER_COMPONENT = 1 << 20, 1 << 13, 16
_SCATTER = 0.5  # of a column's scale, to either side


def stand_ins(
    source: ArraySource, columns: Columns, count: int, rng: np.random.RandomState
) -> list[ArraySource]:
    """`completions`, with the filled cells scattered.

    On a single value they would make spikes, from which EM recovers slowly or never.
    """
    found = completions(source, columns, count)
    if source.has_gaps:
        rows, reach = found[0].whole(), _SCATTER * columns.scales * ~columns.is_constant
        noise = rng.uniform(-1, 1, rows.X.shape) * reach * np.isnan(source.whole().X)
        weights, n_observations = rows.all_weights() * source.weight_unit, found[0].n_observations
        found[0] = ArraySource((rows.X + noise).astype(source.dtype), weights, source.n_jobs)
        found[0].n_observations = n_observations
    return found


def _large_sample(problem: Problem, count: int, rng: np.random.RandomState) -> ArraySource:
    n_rows = max(_SAMPLE_CELLS // problem.source.n_features, _SAMPLE_ROWS)
    return sample_of(problem.source, max(n_rows, _ROWS_PER_COMPONENT * count), rng)


def seeding_problem(problem: Problem, count: int, rng: np.random.RandomState) -> Problem:
    """The problem on complete rows."""
    if not (problem.columns and problem.source.has_gaps):
        return problem
    rows = stand_ins(_large_sample(problem, count, rng), problem.columns, count, rng)[-1]
    return replace(problem, source=rows)


def partition(problem: Problem, labels: Array, count: int) -> Mixture:
    """The mixture of labelled rows. A component without rows sits on the first row."""
    members = np.zeros(count, np.int64)
    members[labels] = np.arange(len(labels))
    references = problem.source.rows_at(members).X.astype(np.float64)
    return problem.from_labels(from_array(labels), references)


def _from_rows(problem: Problem, rows: Array) -> Mixture:
    shares = np.full(len(rows), 1 / len(rows))
    spreads = np.zeros(problem.kind.shape(*rows.shape))
    return problem.build(Moments(shares, rows.astype(np.float64), spreads))


def _kmeans(problem: Problem, count: int, rng: np.random.RandomState) -> Mixture:
    rows = problem.source
    seeds, tolerance = plusplus_seeds(rows, count, rng).X, _KMEANS_TOL * mean_variance(rows)
    labels, centres = labels_and_centres(rows, seeds, _KMEANS_MAX_ITER, tolerance)
    labels_of = passes_for(rows, centres).label if labels is None else from_array(labels)
    return problem.from_labels(labels_of, centres)


def _kmeans_plusplus(problem: Problem, count: int, rng: np.random.RandomState) -> Mixture:
    return _from_rows(problem, plusplus_seeds(problem.source, count, rng).X)


def _random_rows(problem: Problem, count: int, rng: np.random.RandomState) -> Mixture:
    problem.source.check_finite()
    return _from_rows(problem, random_seeds(problem.source, count, rng, by_shares=False).X)


def _random(problem: Problem, count: int, rng: np.random.RandomState) -> Mixture:
    rows = problem.source
    if not isinstance(rows, LocalSource):  # its tasks could not share one random generator
        rows = _large_sample(problem, count, rng)

    def under_random_shares(block: RowBlock) -> Moments:
        block.check_finite()
        resp = rng.uniform(size=(len(block.X), count))
        resp /= resp.sum(axis=1, keepdims=True)
        if len(block.weights):
            resp *= block.weights[:, None]
        own = ArraySource(block.X, None, rows.n_jobs)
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
    rows.check_finite()
    deviations = standardise(rows.preview().X.astype(np.float64))[1]
    scales = np.where(deviations > 0, deviations, 1) if problem.kind is not SPHERICAL else 1
    origin, n_jobs = means[0], rows.n_jobs
    centres = (means - origin) / scales
    found = seeding.from_labels(
        lambda block: nearest_centres((block.X - origin) / scales, centres, n_jobs), means
    )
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
