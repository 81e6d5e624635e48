"""`init_params="auto"` on any source: the search on a sample, and what the sample misses."""

import contextlib
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from fastmix._data.dense import ArraySource, in_memory, sample_of
from fastmix._gaussian.covariance import NotPositiveDefiniteError
from fastmix._gaussian.moments import Moments
from fastmix._gaussian.plan import is_small_fit
from fastmix.mixture._diagnosis import has_collapsed, standing
from fastmix.mixture._em import Mixture, Problem, Run
from fastmix.mixture._floors import Floor
from fastmix.mixture._in_memory import HostedSearch
from fastmix.mixture._noise import beyond_sample
from fastmix.mixture._small_clusters import with_small_clusters
from fastmix.mixture._starts import partition, stand_ins

_SAMPLE_ROWS, _ROWS_PER_COMPONENT, _ROWS_PER_MEAN_ENTRY = 2048, 128, 6
_SHORT_TOLERANCE, _SHORT_STEPS = 1e-4, 30


def sample_rows_for(count: int, n_features: int) -> int:
    """How many rows are enough to choose a start from."""
    return max(_SAMPLE_ROWS, count * max(_ROWS_PER_COMPONENT, _ROWS_PER_MEAN_ENTRY * n_features))


def sample_for(problem: Problem, rng: np.random.RandomState) -> ArraySource:
    source, shape = problem.source, (problem.n_components, problem.source.n_features)
    if is_small_fit(source.n_rows, problem.kind, shape, source.has_gaps):
        return in_memory(source)
    return sample_of(source, sample_rows_for(*shape), rng)


def short_run(problem: Problem, start: Mixture) -> Run:
    """A run that is long enough to compare starts by."""
    return problem.shrunk(problem.run_accelerated(start, _SHORT_TOLERANCE, _SHORT_STEPS))


def _best_after_short_runs(problem: Problem, starts: list[Mixture]) -> tuple[Mixture, bool]:
    """The best of the starts after a short run, and whether it is sound."""
    runs = []
    for start in starts:
        with contextlib.suppress(NotPositiveDefiniteError):  # which only a fixed floor allows
            runs.append(short_run(problem, start))
    if not runs:
        return starts[0], False
    best = max(runs, key=functools.partial(standing, problem))
    return best.mixture, not has_collapsed(problem, best)


def best_on_sample(
    problem: Problem, starts: Sequence[Moments], rng: np.random.RandomState
) -> Mixture:
    """The one of these starts that does best on a sample, after its short run there."""
    on_sample = problem.replace(source=sample_for(problem, rng))
    best = _best_after_short_runs(on_sample, [problem.build(start) for start in starts])[0]
    return beyond_sample(problem.box, best) if problem.box else problem.build(best.moments, best)


def _best_start(
    problem: Problem, rng: np.random.RandomState, is_strict: bool
) -> tuple[Mixture, bool]:
    """A start under the problem's own floor, and whether it is sound."""
    source, count, sample = problem.source, problem.n_components, sample_for(problem, rng)
    sample.whole().check_finite()
    on_sample = problem.replace(source=sample)
    if source.has_gaps:
        completed = stand_ins(sample, problem.profile, count, rng)
        starts = [
            _best_start(problem.replace(source=rows), rng, is_strict)[0] for rows in completed
        ]
        best, is_sound = _best_after_short_runs(on_sample, starts)
    elif count == 1:
        return partition(on_sample, np.zeros(sample.n_rows, np.int32)), False
    else:
        search = HostedSearch(on_sample, rng)
        best, is_sound = search.best(source.n_rows, is_strict=is_strict)
        if search.fit.is_bound and sample.n_rows == source.n_rows:  # it has seen the worst row
            return best, is_sound
    return with_small_clusters(problem, sample, best), is_sound


def automatic_starts(problem: Problem, rng: np.random.RandomState) -> Iterator[Mixture]:
    """The best start. If it is sound, a second sound one may follow in case its run collapses."""
    # The best variational bound can merge clusters that are far apart, if their rows are few.
    coarse = problem.replace(prior=None) if problem.floor.own_share else problem
    if problem.floor.rounding is not None:
        # Under a lower limit, setting a rare flag's rows apart would beat finding the clusters.
        coarse = coarse.replace(
            floor=Floor.automatic(problem.profile, problem.kind, 1, gives_way=False)
        )
    start, is_sound = _best_start(coarse, rng, is_strict=False)
    yield problem.build(start.moments, start)
    if is_sound and problem.n_components > 1:
        second, is_second_sound = _best_start(coarse, rng, is_strict=True)
        if is_second_sound:
            yield problem.build(second.moments, second)
