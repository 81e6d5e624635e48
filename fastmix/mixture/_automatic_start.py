"""`init_params="auto"`: cheap candidate starts, compared after short runs on a sample."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastmix._data.dense import ArraySource, in_memory, sample_of
from fastmix._data.reductions import any_of
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import NotPositiveDefiniteError
from fastmix._gaussian.moments import Moments
from fastmix._gaussian.plan import is_small_fit
from fastmix._kernels.gaussian.starts import SHORT_STEPS, SHORT_TOL
from fastmix.mixture._diagnosis import has_collapsed
from fastmix.mixture._em import Mixture, Problem
from fastmix.mixture._floors import Floor
from fastmix.mixture._in_memory import FEWEST_CANDIDATES, Candidates
from fastmix.mixture._small_clusters import propose_small_cluster, thinly_sampled, widened
from fastmix.mixture._starts import partition, stand_ins

_SAMPLE_ROWS, _ROWS_PER_COMPONENT, _ROWS_PER_MEAN_ENTRY = 2048, 128, 6
# More rows make the final run dearer, and so make more candidates worth their cost.
_MOST_CANDIDATES, _SAMPLES_PER_CANDIDATE, _FINALISTS = 12, 4, 4
_NOISE_PER_PARAMETER = 3  # the most log-likelihood that one gains by chance


class Candidate(NamedTuple):
    mixture: Mixture
    bound: float
    is_sound: bool  # no component has collapsed


def _try(problem: Problem, start: Callable[[], Mixture]) -> Candidate | None:
    """The end of a short run, or None if a fixed floor cannot keep it positive definite."""
    try:
        run = problem.run_accelerated(start(), SHORT_TOL / SHORT_STEPS, SHORT_STEPS)
    except NotPositiveDefiniteError:
        return None
    return Candidate(run.mixture, run.bound, not has_collapsed(problem, run.mixture))


def _sound_moves(
    trial: Problem, partitions: list[Array], count: int, rng: np.random.RandomState
) -> list[Candidate]:
    filled = trial.replace(source=stand_ins(in_memory(trial.source), trial.profile, count, rng)[0])
    moves = (_try(trial, functools.partial(partition, filled, each)) for each in partitions)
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
    problem: Problem, sample: ArraySource, best: Mixture, is_sound: bool, rng: np.random.RandomState
) -> Mixture:
    """Move spare components to groups of rows that the mixture fits badly, while that helps."""
    is_thin, count = thinly_sampled(problem, sample, best), len(best.weights)
    mixture = widened(problem, best, is_thin)
    is_rough = bool(any_of(is_thin))  # until those components have been fitted to their own rows
    for _ in range(count - 1 + is_rough):
        proposal = propose_small_cluster(problem, sample, mixture)
        if proposal is None or not (proposal.partitions or is_rough):
            break
        trial = problem.replace(source=proposal.rows)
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


def _ranked_starts(problem: Problem, rng: np.random.RandomState) -> list[Moments]:
    """Starts found on a sample of the rows under the problem's own floor, the best first."""
    source, count = problem.source, problem.n_components
    is_whole = is_small_fit(
        source.n_rows, problem.kind, (count, source.n_features), source.has_gaps
    )
    sample = (
        in_memory(source)
        if is_whole
        else sample_of(source, sample_rows_for(count, source.n_features), rng)
    )
    sample.whole().check_finite()
    on_sample = problem.replace(source=sample)
    if source.has_gaps:
        completed = stand_ins(sample, problem.profile, count, rng)
        starts = [_ranked_starts(problem.replace(source=rows), rng)[0] for rows in completed]
        candidates = Candidates(on_sample, len(starts), rng)
        candidates.enter(starts)
        candidates.race(len(starts))
    elif count == 1:
        return [partition(on_sample, np.zeros(sample.n_rows, np.int32)).moments]
    else:
        affordable = source.n_rows // (_SAMPLES_PER_CANDIDATE * sample.n_rows)
        most = min(FEWEST_CANDIDATES + affordable, _MOST_CANDIDATES)
        candidates = Candidates(
            on_sample, most, rng, moves_components=sample.n_rows == source.n_rows
        )
        candidates.find()
        if affordable and candidates.fit.n_ranked > _FINALISTS:
            candidates.race(_FINALISTS)  # a short run says little where optima are many
    (best, is_sound), *others = candidates.ranked()
    if not candidates.fit.n_worst:  # else compiled code has looked at all the rows
        best = _with_small_clusters(problem, sample, on_sample.build(best), is_sound, rng).moments
    return [best, *(moments for moments, is_sound in others if is_sound or source.has_gaps)]


def automatic_starts(problem: Problem, rng: np.random.RandomState) -> Iterator[Mixture]:
    """The best start, then others to fall back on if it collapses on the way to convergence."""
    coarse = problem
    if problem.floor.rounding is not None:
        # Under a lower limit, setting a rare flag's rows apart would beat finding the clusters.
        coarse = problem.replace(
            floor=Floor.automatic(problem.profile, problem.kind, 1, gives_way=False)
        )
    return map(problem.build, _ranked_starts(coarse, rng))
