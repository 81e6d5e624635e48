"""Single starts for a mixture: scikit-learn's four, and one around given means."""

import functools

import numpy as np
import scipy.optimize

from fastmix._data.dense import ArraySource, in_memory, sample_of
from fastmix._data.local import LocalSource
from fastmix._data.sources import RowBlock
from fastmix._engine.memory import Array
from fastmix._gaussian.estimation import moments_under
from fastmix._gaussian.moments import Moments, merge
from fastmix._kernels.gaussian.columns import Columns
from fastmix._kernels.gaussian.metrics import standardise
from fastmix._kernels.gaussian.pack import log_root_determinant
from fastmix.cluster._assignment import nearest_centres, passes_for
from fastmix.cluster._lloyd import labels_and_centres, mean_variance
from fastmix.cluster._seeding import plusplus_seeds, random_seeds
from fastmix.cluster._small import for_kmeans
from fastmix.mixture._em import Given, Mixture, Problem

_COMPLETE_SHARE, _COMPLETE_ROWS_PER_MEAN_ENTRY = 0.1, 5
_KMEANS_MAX_ITER, _KMEANS_TOL = 300, 1e-4
_CYCLES_PER_RANDOM_NUMBER = 2000  # overstated, to keep blocks of random responsibilities small
_SAMPLE_CELLS, _SAMPLE_ROWS, _ROWS_PER_COMPONENT = 1 << 20, 1 << 13, 16
_SCATTER = 0.5  # of a column's scale, to either side


def _completions(source: ArraySource, columns: Columns, count: int) -> list[ArraySource]:
    """Complete rows that stand for an in-memory source's.

    Filling gaps with a middling value makes false clusters, and leaving rows out can lose true
    ones. The second is offered too if enough rows remain.
    """
    if not source.has_gaps:
        return [source]
    rows = source.whole()
    is_gap = np.isnan(rows.X)
    weights = rows.all_weights() * source.weight_unit
    filled = ArraySource(
        np.where(is_gap, columns.middles.astype(source.dtype), rows.X), weights, source.n_jobs
    )
    found = [filled]
    is_complete = ~is_gap.any(axis=1)
    needed = max(
        _COMPLETE_SHARE * rows.n_rows,
        _COMPLETE_ROWS_PER_MEAN_ENTRY * count * (source.n_features + 1),
    )
    if is_complete.sum() >= needed:
        found.append(ArraySource(rows.X[is_complete], weights[is_complete], source.n_jobs))
    for completed in found:
        completed.n_observations = source.n_observations * completed.n_rows / source.n_rows
    return found


def stand_ins(
    source: ArraySource, columns: Columns, count: int, rng: np.random.RandomState
) -> list[ArraySource]:
    """`_completions`, with the filled cells scattered.

    On a single value they would make spikes, from which EM recovers slowly or never.
    """
    found = _completions(source, columns, count)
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
    return problem.replace(source=rows)


def partition(problem: Problem, labels: Array) -> Mixture:
    """The mixture of labelled rows. A component without rows sits on the first row."""
    members = np.zeros(problem.n_components, np.int64)
    members[labels] = np.arange(len(labels))
    references = in_memory(problem.source).X.take(members, 0).astype(np.float64, copy=False)
    return problem.from_labels(labels, references)


def _from_rows(problem: Problem, rows: Array) -> Mixture:
    shares = np.full(len(rows), 1 / len(rows))
    spreads = np.zeros(problem.kind.shape(*rows.shape))
    return problem.build(Moments(shares, rows.astype(np.float64), spreads))


def _kmeans(problem: Problem, count: int, rng: np.random.RandomState) -> Mixture:
    rows = for_kmeans(problem.source, count)
    seeds, tolerance = plusplus_seeds(rows, count, rng).X, _KMEANS_TOL * mean_variance(rows)
    labels, centres = labels_and_centres(rows, seeds, _KMEANS_MAX_ITER, tolerance)
    return problem.from_labels(
        passes_for(rows, centres).label if labels is None else labels, centres
    )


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


def reordered(problem: Problem, start: Mixture, order: Array) -> Mixture:
    """The mixture with its components in this order."""
    mass, means, covariances = start.moments
    covariances = covariances if problem.kind.is_shared else covariances[order]
    return problem.build(Moments(mass[order], means[order], covariances))


def matched(problem: Problem, start: Mixture, given: Given) -> Mixture:
    """The start's components in the order that suits the caller's weights and covariances."""
    kind, (mass, means, _) = problem.kind, start.moments
    # Each component's mean log density on each cluster's rows, as if their means were the same.
    fits = np.zeros((len(mass), len(mass)))
    if given.weights is not None:
        fits += np.log(given.weights + 1e-300)[:, None]
    if given.spread and not kind.is_shared:
        factors = kind.stored(given.spread.factors, means.shape[1])
        precisions = kind.stored(kind.square(given.spread.factors), means.shape[1])
        fits += np.array(list(map(log_root_determinant, factors)))[:, None]
        fits -= np.einsum("aij,bij->ab", precisions, start.state.row_covariances) / 2
    order = scipy.optimize.linear_sum_assignment(np.nan_to_num(fits * mass), maximize=True)[1]
    return reordered(problem, start, order)


def start_near(problem: Problem, means: Array, rng: np.random.RandomState) -> Mixture:
    """Weights and covariances from the rows nearest each of the caller's means."""
    seeding = seeding_problem(problem, len(means), rng)
    rows = seeding.source
    rows.check_finite()
    columns = rows.preview().X.T.astype(np.float64, order="C")
    deviations = np.empty(rows.n_features)
    standardise(columns, np.ones(columns.shape[1]), np.empty(columns.shape), deviations)
    scales = 1 if problem.kind.is_isotropic else np.where(deviations > 0, deviations, 1)
    origin, n_jobs = means[0], rows.n_jobs
    centres = (means - origin) / scales
    found = seeding.from_labels(
        lambda block: nearest_centres((block.X - origin) / scales, centres, n_jobs), means
    )
    # About its own mean, a flat cell would lose every row on moving to the caller's.
    moved = seeding.replace(fixed=Given(means=means)).build(found.moments)
    # A mean that no row is nearest to needs some weight and width to compete with.
    mass, covariances = found.moments.mass, moved.gaussians.covariances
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
