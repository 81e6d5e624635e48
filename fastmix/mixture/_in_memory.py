"""Handing a table in memory to the compiled fit: a whole small table, or a large one's sample."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmix._data.conversion import as_float_rows
from fastmix._data.dense import ArraySource, in_memory
from fastmix._data.randomness import RandomNumbers
from fastmix._data.sources import ALL_ONES, RowSource
from fastmix._engine.memory import Array, read_only, reused
from fastmix._engine.tasks import map_on_threads
from fastmix._engine.threads import serial_blas, thread_count
from fastmix._gaussian.covariance import COVARIANCE_TYPES, CovarianceType, NotPositiveDefiniteError
from fastmix._gaussian.moments import Moments
from fastmix._gaussian.packing import bind_e_step, bind_evaluation, room_for
from fastmix._gaussian.plan import is_small_fit
from fastmix._kernels.distance.small_kmeans import load_rows
from fastmix._kernels.gaussian.fit import KMEANS, PARTITION, Fit
from fastmix._kernels.gaussian.search import search
from fastmix._kernels.gaussian.starts import LLOYD_STEPS, N_METRICS
from fastmix._kernels.gaussian.state import MOST_BOUNDS, Sizes
from fastmix._kernels.gaussian.whole import (
    MAY_HAVE_COLLAPSED,
    MAY_HAVE_FINDINGS,
    NEEDS_HOST,
    fit_whole,
)
from fastmix.cluster._lloyd import labels_and_centres
from fastmix.cluster._seeding import plusplus_seeds
from fastmix.cluster._small import UNSORTED, is_small, trials_per_seed
from fastmix.mixture._columns import is_sorted_whole
from fastmix.mixture._diagnosis import rows_needed, standing
from fastmix.mixture._effort import effort_for
from fastmix.mixture._em import (
    AUTOMATIC_TOLERANCE,
    Mixture,
    Problem,
    Run,
    plateau_share,
    write_plain_rule,
)
from fastmix.mixture._floors import Floor
from fastmix.mixture._steps import Steps

_FEW_ROWS = 256  # that it costs little to sort
_FEW_CLUSTERS, _MOST_SEED_TRIALS = 8, 32
# A start runs few k-means iterations, which do not repay preparing or compiling screens.
_LEEWAY = 8
_PROFILED = np.empty((0, 0))


def _seed_trials(count: int) -> int:
    """With many clusters, the usual few trials of k-means++ often leave two of them to one seed."""
    return min(2 * count, _MOST_SEED_TRIALS) if count > _FEW_CLUSTERS else trials_per_seed(count)


def _uniforms(count: int, n_features: int, rng: np.random.RandomState) -> Array:
    """The random numbers for the k-means seeds in each metric. One column has only one metric."""
    n_metrics = N_METRICS if min(count, n_features) > 1 else 1
    return rng.random_sample((n_metrics, 1 + (count - 1) * _seed_trials(count)))


@functools.lru_cache(maxsize=16)  # the tables of `fit_many` and the types of a search share a seed
def _attempts(count: int, n_features: int, n_init: int, seed: int) -> list[Array]:
    with RandomNumbers(seed) as rng:
        return [_uniforms(count, n_features, rng) for _ in range(n_init)]


def _without_repeats(source: ArraySource) -> ArraySource:
    """A single rounded column as its distinct values, weighted by their counts."""
    if source.n_features > 1 or source.n_rows <= _FEW_ROWS or source.has_weights:
        return source
    values = np.sort(source.X[:, 0])
    (ends,) = (values[1:] != values[:-1]).nonzero()
    if 2 * len(ends) > len(values):  # weights make each row a little dearer
        return source
    ends = np.concatenate([[-1], ends, [len(values) - 1]])
    distinct = ArraySource(values[ends[1:], None], ends[1:] - ends[:-1] + 0.0, source.n_jobs)
    distinct.n_observations = source.n_observations
    return distinct


def _most_copies(columns: Array) -> Array:
    """For each column, the number of copies of its commonest value."""
    values = np.sort(columns)
    ends = (np.flatnonzero(np.concatenate([[True], own[1:] != own[:-1], [True]])) for own in values)
    return np.array([np.diff(own).max() for own in ends])


class InMemoryFit:
    """The struct of a compiled fit, with its kernels bound to its own copy of the rows."""

    def __init__(self, sizes: Sizes, has_weights: bool, is_bound: bool) -> None:
        fit = self.fit = Fit(sizes)
        self.nbytes, self.n_components = fit.nbytes, sizes.n_components
        self.table, self.rows, self.rule, self.run = fit.table, fit.rows, fit.rule, fit.run
        self.columns, fit.is_bound = fit.columns, is_bound
        if is_bound:
            columns, weights = self.table.columns, self.table.weights if has_weights else ALL_ONES
            self.bound = (
                bind_e_step(self.rows, columns, weights, by_column=True),
                bind_evaluation(self.rows, columns),
            )

    def load_rows(self, source: ArraySource) -> None:
        """Take a copy of the rows. Few are sorted, so that their order cannot matter."""
        fit = self.fit
        X = source.X.astype(np.float64, copy=False)
        n_rows, n_features = source.X.shape
        self.order = X[:, 0].argsort() if n_rows <= _FEW_ROWS else UNSORTED
        load_rows(self.table, X, source.weights, self.order)
        self.rows.n_rows = n_rows
        fit.n_observations = source.n_observations
        is_compiled = is_small(n_rows, n_features, self.n_components, _LEEWAY)
        fit.n_trials = _seed_trials(self.n_components) if is_compiled else 0

    def set_effort(
        self, kind: CovarianceType, source: RowSource, n_in_all: int, *, is_strict: bool
    ) -> None:
        fit, shape = self.fit, (self.n_components, source.n_features)
        effort = effort_for(kind, shape, source.n_observations, source.n_rows, n_in_all, is_strict)
        fit.trial_tolerance, fit.trial_steps, fit.patience, fit.passes_left = effort[:4]
        fit.saved_by_agreement, fit.margin = effort[4:]
        fit.rows_needed = rows_needed(kind, source.n_features)

    def load_starts(self, kind: CovarianceType, starts: Sequence[Moments]) -> None:
        fit = self.fit
        fit.n_borrowed = len(starts)
        for i, (mass, means, covariances) in enumerate(starts):
            fit.borrowed_mass[i], fit.borrowed_means[i] = mass, means
            fit.borrowed_covariances[i] = kind.stored(covariances, means.shape[1])

    def load_rule(self, problem: Problem) -> None:
        problem.write_rule(self.rule)
        self.columns.assign(problem.profile)


def _sizes(source: RowSource, kind: CovarianceType, count: int) -> Sizes:
    sizes = kind.sizes(count, source.n_features, span=room_for(source.n_rows))
    return sizes._replace(n_borrowed=len(COVARIANCE_TYPES)) if kind.is_constrained else sizes


_reused_fit = reused(InMemoryFit)


def suits_whole_fit(source: RowSource, kind: CovarianceType, count: int, max_iter: int) -> bool:
    """Whether the rows are complete, in memory, and too few for threads or fast plans to pay."""
    return (
        isinstance(source, ArraySource)
        and not source.has_gaps
        and is_small_fit(source.n_rows, kind, (count, source.n_features))
        and is_small(source.n_rows, source.n_features, count, _LEEWAY)
        and 0 < max_iter <= MOST_BOUNDS
    )


class WholeFit:
    """An automatic fit that takes one compiled call for each of its `n_init` attempts.

    Its methods give None if the fit turns out to need the general driver.
    """

    def __init__(
        self,
        source: Any,
        kind: CovarianceType,
        count: int,
        tol: float | str,
        max_iter: int,
        n_init: int,
        seed: int,
        borrowed: Sequence[Moments],
    ) -> None:
        self.borrowed = borrowed
        self.source = source
        self.kind = kind
        self.count = count
        self.tol = tol
        self.max_iter = max_iter
        self.attempts = _attempts(count, min(source.n_features, 2), int(n_init), seed)

    def _loaded(self) -> InMemoryFit:
        """The calling thread's struct, with the rows in it."""
        source, kind = _without_repeats(self.source), self.kind
        own = _reused_fit(_sizes(source, kind, self.count), source.has_weights, True)
        own.load_rows(source)
        own.load_starts(kind, self.borrowed)
        own.set_effort(kind, self.source, self.source.n_rows, is_strict=False)
        return own

    def _run(
        self, own: InMemoryFit, values: Array, uniforms: Array, bound_unit: float
    ) -> Run | None:
        is_automatic, run = isinstance(self.tol, str), own.run
        tolerance = AUTOMATIC_TOLERANCE if is_automatic else float(self.tol) / bound_unit
        stopping = (
            is_automatic,
            tolerance,
            plateau_share(self.source, self.kind, self.count),
            self.max_iter,
        )
        with serial_blas(self.source.n_features**3):
            found = fit_whole(own.fit, values, uniforms, *stopping)
        if found == NEEDS_HOST:
            return None
        mixture = Mixture(self.kind, run.current)
        bounds = run.bounds[: run.n_bounds].tolist()
        doubts = bool(found & MAY_HAVE_COLLAPSED), bool(found & MAY_HAVE_FINDINGS)
        return Run(mixture, bounds, bool(run.is_converged), *doubts)

    def run(self, problem: Problem) -> Run | None:
        """The best run under the problem's rule. The attempts run side by side."""

        def attempt(uniforms: Array) -> Run | None:
            own = self._loaded()
            own.load_rule(problem)
            run = self._run(own, _PROFILED, uniforms, problem.bound_unit)
            return run and run._replace(mixture=run.mixture.copy())

        if len(self.attempts) == 1:
            return attempt(self.attempts[0])
        runs = map_on_threads(attempt, self.attempts, thread_count(self.source.n_jobs))
        if not all(runs):
            return None
        return max(
            map(problem.shrunk, filter(None, runs)), key=functools.partial(standing, problem)
        )

    def profile_and_run(self) -> tuple[Problem, Run] | None:
        """One attempt at maximum likelihood, in which the profile and the floor are found too.

        Its mixture and profile are the thread's own memory, which its next fit overwrites.
        """
        source, kind = self.source, self.kind
        if len(self.attempts) > 1 or source.has_weights or not is_sorted_whole(source):
            return None
        own, values = self._loaded(), source.X.T.astype(np.float64, order="C")
        values.sort()
        write_plain_rule(own.rule, kind, source)
        if not (run := self._run(own, values, self.attempts[0], 1.0)):
            return None
        floor = Floor.read_from(own.rule.floor, kind)
        return Problem(source, kind, self.count, floor, True, own.columns), run


class HostedSearch:
    """The search on a problem whose rows are in memory. Python takes the steps that are large."""

    def __init__(self, problem: Problem, rng: np.random.RandomState) -> None:
        source, kind, count = problem.source, problem.kind, problem.n_components
        is_bound = is_small_fit(source.n_rows, kind, (count, source.n_features))
        self.source, source = source, _without_repeats(in_memory(source))
        own = self.own = InMemoryFit(_sizes(source, kind, count), source.has_weights, is_bound)
        own.load_rows(source)
        own.load_rule(problem)
        if count > _FEW_CLUSTERS:
            own.fit.heaviest_values[:] = (
                _most_copies(own.table.columns[:, : source.n_rows])
                * source.whole().all_weights().max()
            )
        rows = source.replace()
        if len(own.order):
            rows.X = read_only(rows.X[own.order])
            rows.row_numbers = rows.whole().numbers_at(own.order)
            rows.weights = read_only(rows.weights[own.order]) if rows.has_weights else rows.weights
        self.problem, self.rng, self.fit = problem.replace(source=rows), rng, own.fit
        self.weights = rows.weights
        self.failure: NotPositiveDefiniteError | None = None

    def _serve(self, request: int) -> bool:
        """Take a step for the compiled fit."""
        problem, fit, run, n_rows = self.problem, self.fit, self.own.run, self.problem.source.n_rows
        partition = self.own.rows.partition[:n_rows]
        try:
            if request == KMEANS:
                source = problem.source
                X = as_float_rows(fit.view.columns.T, source.n_jobs, source.dtype)[:n_rows]
                view = ArraySource(X, self.weights if source.has_weights else None, source.n_jobs)
                seeds = plusplus_seeds(
                    view, problem.n_components, self.rng, _seed_trials(problem.n_components)
                ).X
                partition[:] = labels_and_centres(view, seeds, LLOYD_STEPS, fit.kmeans_tolerance)[0]
            elif request == PARTITION:
                run.current.assign(problem.from_labels(partition, fit.centres).state)
            else:
                steps = Steps(problem, run)
                while run.n_bounds < run.most_bounds and not run.is_converged:
                    steps.advance(is_last=run.n_bounds + 1 == run.most_bounds)
        except NotPositiveDefiniteError as error:
            self.failure = error
            return False
        return True

    def best(self, n_in_all: int, *, is_strict: bool) -> tuple[Mixture, bool]:
        """The best mixture, and whether it is sound. If all trials fail, raise their error."""
        source, fit, host = self.source, self.fit, self._serve
        fit.host = id(host)
        self.own.set_effort(self.problem.kind, source, n_in_all, is_strict=is_strict)
        search(fit, _uniforms(self.problem.n_components, source.n_features, self.rng))
        if fit.bound == -np.inf and fit.is_bound:  # only Python's steps can say why
            fit.is_bound = False
            return self.best(n_in_all, is_strict=is_strict)
        if fit.bound == -np.inf and self.failure:
            raise self.failure
        return Mixture(self.problem.kind, fit.best.copy()), bool(fit.is_sound)
