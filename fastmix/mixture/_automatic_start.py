"""`init_params="auto"`: cheap candidate starts, compared after short runs on a sample."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmix._data.dense import ArraySource, in_memory, sample_of
from fastmix._engine.memory import Array
from fastmix._gaussian.factors import NotPositiveDefiniteError
from fastmix.cluster._lloyd import labels_and_centres
from fastmix.cluster._seeding import plusplus_seeds
from fastmix.mixture._collapse import has_collapsed, profile_of
from fastmix.mixture._em import Mixture, Problem
from fastmix.mixture._floors import Floor
from fastmix.mixture._loop import accelerated_steps, run_em
from fastmix.mixture._small_clusters import propose_small_cluster, thinly_sampled, widened
from fastmix.mixture._starts import partition, stand_ins
from fastmix.mixture._views import views_of

_SAMPLE_ROWS, _ROWS_PER_COMPONENT, _ROWS_PER_MEAN_ENTRY = 2048, 128, 6
# More rows make the final run dearer, and so make more candidates worth their cost.
_FEWEST_CANDIDATES, _MOST_CANDIDATES, _SAMPLES_PER_CANDIDATE = 3, 12, 4
_FEW_ROWS = 256  # that it costs little to sort
_FEW_CLUSTERS, _MOST_SEED_TRIALS = 8, 32
_LLOYD_STEPS, _LLOYD_TOL = 8, 3e-3
_SHORT_STEPS, _SHORT_TOL = 6, 3e-3
_FINALISTS, _FINAL_STEPS = 4, 30
_NOISE_PER_PARAMETER = 3  # the most log-likelihood that one gains by chance
_SAME = 1e-3  # per row: candidates this close have found one optimum, and the earlier one wins


class Candidate(NamedTuple):
    mixture: Mixture
    bound: float
    optimism: float
    is_sound: bool  # no component has collapsed

    def beats(self, other: "Candidate") -> bool:
        return (self.is_sound, self.bound - self.optimism - _SAME) > (
            other.is_sound,
            other.bound - other.optimism,
        )


def _optimism(problem: Problem, mixture: Mixture) -> float:
    """How much components with few rows flatter the bound: AICc's addition to AIC, per row."""
    kind, n_rows, n_features = (
        problem.kind,
        problem.source.n_observations,
        problem.source.n_features,
    )
    if kind.is_shared or problem.is_regularised:
        return 0.0
    needed = 2 + (n_features if kind.has_matrices else 1)
    shares = np.minimum(needed / np.maximum(mixture.moments.mass * n_rows - needed, 1), 4)
    return float((kind.n_parameters(1, n_features) + n_features) * shares.sum() / n_rows)


def _try(
    problem: Problem, start: Callable[[], Mixture], n_steps: int = _SHORT_STEPS
) -> Candidate | None:
    """None if a fixed floor cannot keep the candidate's covariances positive definite."""
    try:
        mixture = start()
        run = run_em(accelerated_steps(problem, mixture, _SHORT_TOL / n_steps), mixture, n_steps)
    except NotPositiveDefiniteError:
        return None
    is_sound = not has_collapsed(problem, run.mixture)
    return Candidate(run.mixture, run.bound, _optimism(problem, run.mixture), is_sound)


def _from_kmeans(
    problem: Problem, view: ArraySource, count: int, rng: np.random.RandomState
) -> Mixture:
    # With many clusters, the usual few trials often leave two of them to one seed.
    n_trials = min(2 * count, _MOST_SEED_TRIALS) if count > _FEW_CLUSTERS else None
    seeds = plusplus_seeds(view, count, rng, n_trials).X
    tolerance = _LLOYD_TOL * float(np.einsum("ij,ij->", view.X, view.X)) / view.X.size
    return partition(problem, labels_and_centres(view, seeds, _LLOYD_STEPS, tolerance)[0], count)


def _placed(ranked: list[Candidate], candidate: Candidate) -> list[Candidate]:
    place = next((i for i, other in enumerate(ranked) if candidate.beats(other)), len(ranked))
    return [*ranked[:place], candidate, *ranked[place:]]


def _candidates(
    problem: Problem, count: int, most: int, rng: np.random.RandomState
) -> list[Candidate]:
    """The best first. Two that agree on the best so far end the search."""
    ranked: list[Candidate] = []
    for view in itertools.islice(views_of(in_memory(problem.source), problem.kind), most):
        candidate = _try(problem, functools.partial(_from_kmeans, problem, view, count, rng))
        if candidate is None:
            continue
        ranked = _placed(ranked, candidate)
        if ranked[0] is not candidate and candidate.is_sound and not ranked[0].beats(candidate):
            break
    return ranked


def _raced(problem: Problem, starts: list[Mixture]) -> list[Candidate]:
    """The best first, after longer runs."""
    runs = (
        _try(problem, functools.partial(problem.build, start.moments), _FINAL_STEPS)
        for start in starts
    )
    return functools.reduce(_placed, filter(None, runs), [])


def _sound_moves(
    trial: Problem, partitions: list[Array], count: int, rng: np.random.RandomState
) -> list[Candidate]:
    filled = replace(
        trial, source=stand_ins(in_memory(trial.source), profile_of(trial), count, rng)[0]
    )
    moves = (_try(trial, functools.partial(partition, filled, each, count)) for each in partitions)
    return [move for move in moves if move and move.is_sound]


def _winner(problem: Problem, n_sampled: int, rivals: list[Candidate]) -> Candidate:
    """A spare component fits a sample's noise, so all the rows judge those near the first rival."""
    source = problem.source
    if source.n_rows <= 2 * n_sampled:
        return max(rivals, key=lambda rival: rival.bound)

    def bound_on_all_rows(rival: Candidate) -> float:
        try:
            return problem.step(rival.mixture)[0]
        except NotPositiveDefiniteError:
            return -np.inf

    n_parameters = problem.kind.n_parameters(1, source.n_features) + source.n_features + 1
    least = rivals[0].bound - _NOISE_PER_PARAMETER * n_parameters / n_sampled
    near = [rival for rival in rivals if rival.bound >= least]
    return max(near, key=bound_on_all_rows) if len(near) > 1 else rivals[0]


def _with_small_clusters(
    problem: Problem, sample: ArraySource, best: Candidate, rng: np.random.RandomState
) -> Mixture:
    """Move spare components to groups of rows that the mixture fits badly, while that helps."""
    is_thin, count = thinly_sampled(problem, sample, best.mixture), len(best.mixture.weights)
    mixture, is_sound = widened(problem, best.mixture, is_thin), best.is_sound
    is_rough = bool(is_thin.any())  # until those components have been fitted to their own rows
    for _ in range(count - 1 + is_rough):
        proposal = propose_small_cluster(problem, sample, mixture)
        if proposal is None or not (proposal.partitions or is_rough):
            break
        trial = replace(problem, source=proposal.rows)
        rivals = _sound_moves(trial, proposal.partitions, count, rng)
        unmoved = _try(trial, functools.partial(trial.build, mixture.moments))
        if unmoved and is_rough:
            mixture, is_sound = unmoved.mixture, unmoved.is_sound
        if unmoved and is_sound:
            rivals.insert(0, unmoved)
        if rivals and (winner := _winner(problem, sample.n_rows, rivals)) is not unmoved:
            mixture, is_sound = winner.mixture, True
        elif not is_rough:
            break
        is_rough = False
    return mixture


def sample_rows_for(count: int, n_features: int) -> int:
    """How many rows are enough to choose a start from."""
    return max(_SAMPLE_ROWS, count * max(_ROWS_PER_COMPONENT, _ROWS_PER_MEAN_ENTRY * n_features))


def _distinct(source: ArraySource) -> ArraySource:
    """Sorted, with copies merged: the start is the same in any order, weighted or repeated."""
    rows = source.whole()
    order = np.lexsort(rows.X.T)
    X = rows.X[order]
    firsts = np.flatnonzero(np.append(True, (X[1:] != X[:-1]).any(axis=1)))
    weights = np.add.reduceat(rows.all_weights()[order], firsts) * source.weight_unit
    merged = ArraySource(X[firsts], weights, source.n_jobs)
    merged.n_observations = source.n_observations
    return merged


def _ranked_starts(problem: Problem, count: int, rng: np.random.RandomState) -> list[Mixture]:
    """Starts found on a sample of the rows under the problem's own floor, the best first."""
    sample = sample_of(problem.source, sample_rows_for(count, problem.source.n_features), rng)
    sample.whole().check_finite()
    if sample.n_rows <= _FEW_ROWS and not sample.has_gaps:
        sample = _distinct(sample)
    on_sample = replace(problem, source=sample)
    if problem.source.has_gaps:
        completed = [
            replace(problem, source=rows)
            for rows in stand_ins(sample, profile_of(problem), count, rng)
        ]
        starts = [_ranked_starts(each, count, rng)[0] for each in completed]
        ranked = _raced(on_sample, starts)
        if not ranked:
            return starts
        best = _with_small_clusters(problem, sample, ranked[0], rng)
        return [best, *(candidate.mixture for candidate in ranked[1:])]
    if count == 1:
        return [partition(on_sample, np.zeros(sample.n_rows, np.int32), 1)]
    affordable = problem.source.n_rows // (_SAMPLES_PER_CANDIDATE * sample.n_rows)
    ranked = _candidates(
        on_sample, count, min(_FEWEST_CANDIDATES + affordable, _MOST_CANDIDATES), rng
    )
    if affordable and len(ranked) > _FINALISTS:  # a short run says little where optima are many
        ranked = _raced(on_sample, [entry.mixture for entry in ranked[:_FINALISTS]]) or ranked
    if not ranked:  # let the error that they all met come out
        return [_from_kmeans(on_sample, next(views_of(sample, problem.kind)), count, rng)]
    best = _with_small_clusters(problem, sample, ranked[0], rng)
    return [best, *(candidate.mixture for candidate in ranked[1:] if candidate.is_sound)]


def automatic_starts(problem: Problem, count: int, rng: np.random.RandomState) -> list[Mixture]:
    """The best start, then others to fall back on if it collapses on the way to convergence."""
    if problem.floor.rounding is None:
        return _ranked_starts(problem, count, rng)
    coarse = replace(problem, floor=Floor.for_starts(profile_of(problem), problem.kind))
    starts = _ranked_starts(coarse, count, rng)
    return [problem.build(start.moments, start.gaussians) for start in starts]
