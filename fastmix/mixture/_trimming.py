"""A start for a mixture with noise, from the rows that look least like it. See docs/numerics.md."""

import contextlib
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from fastmix._data.dense import ArraySource, subset_of
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import NotPositiveDefiniteError
from fastmix._kernels.gaussian.degeneracy import WELL_FILLED
from fastmix._kernels.gaussian.search import SAME
from fastmix.mixture._automatic_start import sample_for, short_run
from fastmix.mixture._diagnosis import collapses
from fastmix.mixture._em import Mixture, Problem
from fastmix.mixture._noise import FIRST_SHARE, beyond_sample, with_noise

_TRIMMED_SHARES = (0.5, 0.15, None, None)  # None is the rows that are labelled noise
_STRAY_SHARE = 0.05  # of the rows


class _Candidate(NamedTuple):
    mixture: Mixture
    bound: float
    is_stray: Array  # for each Gaussian, whether its rows should be noise instead

    def standing(self) -> tuple[bool, float]:
        return not self.is_stray.any(), self.bound


def _candidate(problem: Problem, start: Mixture) -> _Candidate:
    run = short_run(problem, start)
    mass = run.mixture.state.mass
    is_stray = (mass * problem.source.n_observations < WELL_FILLED) & (mass < _STRAY_SHARE)
    if collapsed := collapses(problem, run.unshrunk, reads_rows=False):
        is_stray |= collapsed.on_one_value.any(axis=1)
    return _Candidate(run.mixture, run.bound, is_stray)


def _noise_probabilities(candidate: _Candidate, rows: ArraySource) -> Array:
    mixture = candidate.mixture
    resp = mixture.evaluated(rows.whole(), rows.n_jobs, by_component=True, scores=True).by_component
    return resp[:, np.append(candidate.is_stray, True)].sum(axis=1)


def trimmed_start(
    problem: Problem,
    starts_for: Callable[[Problem, np.random.RandomState], Iterable[Mixture]],
    rng: np.random.RandomState,
) -> Mixture:
    """The best of several starts without noise, each from a part of the rows.

    Among all the rows, clutter would take components that the clusters need.
    """
    sample = sample_for(problem, rng)
    on_sample = problem.replace(source=sample)

    def candidate_from(rows: ArraySource) -> _Candidate:
        start = next(iter(starts_for(problem.replace(source=rows, box=None), rng)))
        share = max(1 - rows.n_rows / sample.n_rows, FIRST_SHARE)
        return _candidate(on_sample, with_noise(problem.box, start, share))

    best = candidate_from(sample)
    for share in _TRIMMED_SHARES:
        chances = _noise_probabilities(best, sample)
        is_kept = chances <= (np.quantile(chances, 1 - share) if share else 0.5)
        if problem.n_components < is_kept.sum() < len(is_kept):
            with contextlib.suppress(NotPositiveDefiniteError):  # which only a fixed floor allows
                rival = candidate_from(subset_of(sample, is_kept))
                gain, best = rival.bound - best.bound, max(best, rival, key=_Candidate.standing)
                if not share and gain < SAME:
                    break
    return beyond_sample(problem.box, best.mixture)
