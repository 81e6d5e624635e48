"""`init_params="auto"`: cheap candidate starts, compared after short runs on a sample."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmix._data.sources import RowSource
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import SPHERICAL
from fastmix._gaussian.factors import NotPositiveDefiniteError
from fastmix._gaussian.moments import Moments
from fastmix.cluster._assignment import nearest_centres
from fastmix.cluster._lloyd import run_lloyd
from fastmix.cluster._seeding import choose_seeds
from fastmix.mixture._columns import Columns, standardise
from fastmix.mixture._diagnosis import find_collapsed
from fastmix.mixture._em import Mixture, Problem
from fastmix.mixture._loop import accelerated_steps, run_em
from fastmix.mixture._small_clusters import propose_small_cluster
from fastmix.mixture._starts import partition
from fastmix.mixture._views import views_of

_SAMPLE_ROWS, _ROWS_PER_COMPONENT, _ROWS_PER_MEAN_ENTRY = 2048, 128, 6
_MIN_CANDIDATES, _MAX_CANDIDATES = 2, 6
_LLOYD_STEPS, _LLOYD_TOL = 10, 1e-3
_SHORT_STEPS, _SHORT_TOL = 6, 5e-4
_SAME = 1e-3  # per row: candidates this close have found one optimum, and the earlier one wins


class Candidate(NamedTuple):
    mixture: Mixture
    bound: float
    is_sound: bool  # no component has collapsed

    def beats(self, other: "Candidate") -> bool:
        return (self.is_sound, self.bound - _SAME) > (other.is_sound, other.bound)


def _try(problem: Problem, columns: Columns, start: Callable[[], Mixture]) -> Candidate | None:
    """None if a fixed floor cannot keep the candidate's covariances positive definite."""
    try:
        mixture = start()
        run = run_em(accelerated_steps(problem, mixture, _SHORT_TOL), mixture, _SHORT_STEPS)
    except NotPositiveDefiniteError:
        return None
    is_sound = not find_collapsed(problem, run.mixture, columns).any()
    return Candidate(run.mixture, run.bound, is_sound)


def _from_kmeans(
    problem: Problem, view: RowSource, count: int, rng: np.random.RandomState
) -> Mixture:
    seeds = view.take(choose_seeds(view, count, rng))
    tolerance = _LLOYD_TOL * float(np.einsum("ij,ij->", view.X, view.X)) / view.X.size
    return partition(problem, run_lloyd(view, seeds, _LLOYD_STEPS, tolerance).all_labels(), count)


def _candidates(
    problem: Problem, columns: Columns, count: int, rng: np.random.RandomState
) -> list[Candidate]:
    """The best first. Two that agree on the best so far end the search."""
    ranked: list[Candidate] = []
    for view in itertools.islice(views_of(problem.source, problem.kind), _MAX_CANDIDATES):
        candidate = _try(
            problem, columns, functools.partial(_from_kmeans, problem, view, count, rng)
        )
        if candidate is None:
            continue
        place = next((i for i, other in enumerate(ranked) if candidate.beats(other)), len(ranked))
        ranked.insert(place, candidate)
        if place and candidate.is_sound and not ranked[0].beats(candidate):
            break
    return ranked


def _with_small_clusters(
    problem: Problem, sample: RowSource, columns: Columns, mixture: Mixture
) -> Mixture:
    """Move spare components to groups of rows that the mixture fits badly, while that helps."""
    count = len(mixture.weights)
    for _ in range(count - 1):
        proposal = propose_small_cluster(problem, sample, mixture)
        if proposal is None:
            break
        trial = replace(problem, source=proposal.rows)
        # The group is known to be large enough, but its rows stand for fewer than the others do.
        moved = _try(trial, columns, functools.partial(partition, trial, proposal.labels, count))
        unmoved = _try(trial, columns, functools.partial(trial.build, mixture.moments))
        if not (moved and moved.is_sound and (not unmoved or moved.bound > unmoved.bound)):
            break
        mixture = moved.mixture
    return mixture


def automatic_starts(
    problem: Problem, columns: Columns, count: int, rng: np.random.RandomState
) -> list[Mixture]:
    """The best start, then others to fall back on if it collapses on the way to convergence."""
    per_component = max(_ROWS_PER_COMPONENT, _ROWS_PER_MEAN_ENTRY * problem.source.n_features)
    sample = problem.source.sample(max(_SAMPLE_ROWS, count * per_component), rng)
    sample.whole().check_finite()
    on_sample = replace(problem, source=sample)
    if count == 1:
        return [partition(on_sample, np.zeros(sample.n_rows, np.int32), 1)]
    ranked = _candidates(on_sample, columns, count, rng)
    if not ranked:  # let the error that they all met come out
        return [_from_kmeans(on_sample, next(views_of(sample, problem.kind)), count, rng)]
    best = _with_small_clusters(problem, sample, columns, ranked[0].mixture)
    return [best, *(candidate.mixture for candidate in ranked[1:] if candidate.is_sound)]


def start_near(problem: Problem, means: Array, rng: np.random.RandomState) -> Mixture:
    """Weights and covariances from the rows nearest each of the caller's means."""
    rows = problem.source.for_seeding(rng)
    rows.whole().check_finite()
    deviations = standardise(rows.preview().X.astype(np.float64))[1]
    scales = np.where(deviations > 0, deviations, 1) if problem.kind is not SPHERICAL else 1
    centres = (means - means[0]) / scales
    labels = np.concatenate(
        [
            nearest_centres(np.nan_to_num((block.X - means[0]) / scales), centres, rows.n_jobs)
            for block in rows.blocks(1)
        ]
    )
    found = replace(problem, source=rows).from_labels(labels, means)
    # A mean that no row is nearest to needs some weight and width to compete with.
    mass, _, covariances = found.moments
    is_empty = mass * rows.n_rows < 2
    if not problem.kind.is_shared:
        covariances[is_empty] = problem.kind.pooled(covariances, mass)
    mass = np.maximum(mass, is_empty / rows.n_rows)
    return problem.build(Moments(mass / mass.sum(), means, covariances))
