"""What the estimators that are fitted by EM share."""

import functools
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastmix._data.checks import (
    as_parameter,
    check_flag,
    check_integer,
    check_non_negative,
    check_option,
    is_auto,
)
from fastmix._data.estimator import atomic
from fastmix._data.progress import Advance, progress, silent
from fastmix._data.randomness import RandomNumbers, as_seed
from fastmix._data.sources import RowSource
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import NotPositiveDefiniteError
from fastmix._gaussian.moments import Moments
from fastmix._gaussian.parameters import with_matching_covariances
from fastmix._gaussian.plan import is_small_fit
from fastmix._kernels.gaussian.columns import Columns
from fastmix.mixture._automatic_start import automatic_starts, best_on_sample
from fastmix.mixture._columns import redundant
from fastmix.mixture._diagnosis import as_warnings, degeneracies, explained, has_collapsed
from fastmix.mixture._em import Mixture, Problem, Run, report
from fastmix.mixture._floors import Floor
from fastmix.mixture._in_memory import WholeFit, suits_whole_fit
from fastmix.mixture._input import (
    MISSING_OPTIONS,
    names_missing_option,
    source_to_fit,
)
from fastmix.mixture._noise import FIRST_SHARE, box_around, extremes_of, with_noise
from fastmix.mixture._scoring import MixtureModel
from fastmix.mixture._slopes import floor_that_keeps_slopes, profile_table
from fastmix.mixture._starts import STARTS, seeding_problem
from fastmix.mixture._trimming import trimmed_start

_LOWERINGS = 3  # of the floor, where it bends a slope
_MINIMUMS = {"n_components": 1, "max_iter": 0, "n_init": 1, "verbose": 0, "verbose_interval": 1}


def _best_run(
    problem: Problem,
    attempts: Iterable[Iterable[Mixture]],
    run_from: Callable[[Mixture], Run],
    *,
    avoids_collapse: bool,
) -> Run:
    """Each attempt is a start, and then another in case the run from it collapses."""

    def judged_runs() -> Iterator[tuple[bool, Run]]:
        for starts in attempts:
            for run in map(problem.shrunk, map(run_from, starts)):
                is_sound = not (avoids_collapse and has_collapsed(problem, run))
                yield is_sound, run
                if is_sound:
                    break

    return max(judged_runs(), key=lambda judged: (judged[0], judged[1].bound))[1]


class EMEstimator(MixtureModel, ABC):
    n_components: int
    tol: float | str
    reg_covar: float | str
    max_iter: int
    n_init: int
    init_params: str
    warm_start: bool
    verbose: int
    verbose_interval: int
    lower_bound_: float
    converged_: bool
    redundant_features_: Array
    noise = False
    _has_prior = False

    @property
    def _count(self) -> int:
        """`n_components` as a Python integer, which cannot overflow."""
        return int(self.n_components)

    @abstractmethod
    def _specialise(self, problem: Problem) -> None:
        """Add what this estimator knows or assumes to the maximum-likelihood problem."""

    def _check_parameters(self) -> None:
        for name, minimum in _MINIMUMS.items():
            check_integer(getattr(self, name), name, minimum)
        for name in ("tol", "reg_covar"):
            if not is_auto(value := getattr(self, name)):
                check_non_negative(value, f'{name}, unless "auto",', finite=name != "tol")
        check_option(self.init_params, "init_params", ("auto", *STARTS))
        check_flag(self.warm_start, "warm_start")
        check_flag(self.noise, "noise")
        self._kind()
        check_option(self.missing, "missing", MISSING_OPTIONS)

    def _problem(self, source: RowSource, columns: Columns | None = None) -> Problem:
        kind = self._kind()
        if columns is None and (
            is_auto(self.reg_covar) or is_auto(self.init_params) or source.has_gaps or self.noise
        ):
            columns = profile_table(source, find_relations=kind.has_matrices)
        if columns and is_auto(self.reg_covar):
            floor = Floor.automatic(columns, kind, source.n_jobs)
        else:
            floor = Floor.fixed(float(self.reg_covar))
        problem = self._problem_under(source, floor, columns)
        return (
            problem.replace(box=box_around(problem, extremes_of(source))) if self.noise else problem
        )

    def _problem_under(self, source: RowSource, floor: Floor, columns: Columns | None) -> Problem:
        kind, count = self._kind(), self._count
        is_small = is_small_fit(source.n_rows, kind, (count, source.n_features))
        problem = Problem(source, kind, count, floor, is_small, columns)
        self._specialise(problem)
        return problem

    def _starts(self, problem: Problem, rng: np.random.RandomState) -> Iterable[Mixture]:
        if problem.box:
            return [trimmed_start(problem, functools.partial(EMEstimator._starts, self), rng)]
        if is_auto(self.init_params):
            return automatic_starts(problem, rng)
        return [
            STARTS[self.init_params](seeding_problem(problem, self._count, rng), self._count, rng)
        ]

    def _check_shape_to_resume(self, n_features: int) -> None:
        if (found := self._read_means().shape) != (shape := (self._count, n_features)):
            raise ValueError(
                f"To go on (warm_start or partial_fit), means_ must have the shape {shape} of "
                f"n_components and X, but it has {found}."
            )

    def _resume(self, problem: Problem) -> Mixture:
        """The fitted attributes as a start."""
        gaussians = self._gaussians()
        self._check_shape_to_resume(problem.source.n_features)
        weights = as_parameter(self.weights_, "weights_", (self._count,))
        start = Mixture.given(
            weights, with_matching_covariances(gaussians, self.n_jobs), self._log_weights(gaussians)
        )
        if not (problem.box or start.box):
            return start
        share = getattr(self, "noise_weight_", FIRST_SHARE) if problem.box else 0.0
        return with_noise(problem.box, start, share)

    @property
    def _draws_one_seed(self) -> bool:
        """Whether a fit takes just one number from a generator, to seed its own."""
        return is_auto(self.init_params)

    def _has_given_parameters(self) -> bool:
        return False

    def _first_run(
        self,
        source: RowSource,
        columns: Columns | None,
        advance: Advance,
        borrowed: Sequence[Moments],
    ) -> tuple[Problem, Run]:
        """The best run from new starts, or from the borrowed ones if there are any."""
        kind, count, tol, max_iter = self._kind(), self._count, self.tol, int(self.max_iter)
        is_automatic, problem = is_auto(self.init_params), None
        random_state = as_seed(self.random_state) if is_automatic else self.random_state
        if (
            is_automatic
            and is_auto(self.reg_covar)
            and not (self.noise or self._has_given_parameters())
            and suits_whole_fit(source, kind, count, max_iter)
        ):
            whole = WholeFit(
                source, kind, count, tol, max_iter, self.n_init, random_state, borrowed
            )
            found = None if self._has_prior else whole.profile_and_run()
            problem = found[0] if found else self._problem(source, columns)
            run = found[1] if found else whole.run(problem)
            if run:
                report(run.bounds, advance)
                return problem, run
        own = problem or self._problem(source, columns)
        with RandomNumbers(random_state) as rng:
            attempts: Iterable[Iterable[Mixture]] = (
                [[best_on_sample(own, borrowed, rng)]]
                if borrowed
                else (self._starts(own, rng) for _ in range(self.n_init))
            )
            return own, _best_run(
                own,
                attempts,
                lambda start: own.run(start, tol, max_iter, advance),
                avoids_collapse=is_automatic,
            )

    def _run(
        self,
        source: RowSource,
        columns: Columns | None,
        advance: Advance,
        resumes: bool,
        borrowed: Sequence[Moments],
    ) -> tuple[Problem, Run]:
        if not resumes:
            return self._finished(*self._first_run(source, columns, advance, borrowed), advance)
        problem = self._problem(source, columns)
        start, last_bound = self._resume(problem), self.lower_bound_ / problem.bound_unit
        run = problem.run(start, self.tol, int(self.max_iter), advance, last_bound)
        return self._finished(problem, run, advance)

    def _finished(
        self, problem: Problem, run: Run, advance: Advance = silent
    ) -> tuple[Problem, Run]:
        """The problem under a floor that keeps the run's slopes, and the run on it, shrunk."""
        tol, max_iter = self.tol, int(self.max_iter)
        for _ in range(_LOWERINGS if run.bounds else 0):
            if (floor := floor_that_keeps_slopes(problem, run.mixture)) is None:
                break
            problem = problem.replace(floor=floor)
            start = problem.build(run.mixture.moments, run.mixture)
            more = problem.run(start, tol, max_iter - len(run.bounds), advance)
            run = more._replace(bounds=run.bounds + more.bounds)
        return problem, problem.shrunk(run)

    def _store(self, problem: Problem, mixture: Mixture) -> None:
        self._set_parameters(mixture.weights, mixture.gaussians)

    def _fit_source(
        self,
        source: RowSource,
        columns: Columns | None = None,
        resumes: bool = False,
        borrowed: Sequence[Moments] = (),
    ) -> tuple[Problem, Run]:
        """Set the fitted attributes. The result's mixture and profile last until the next fit."""
        source.check_enough_rows(self._count, "n_components")
        try:
            with progress(
                self.verbose, "EM", "iterations", interval=int(self.verbose_interval)
            ) as advance:
                problem, run = self._run(source, columns, advance, resumes, borrowed)
        except NotPositiveDefiniteError as error:
            raise explained(error, source, self._kind()) from None
        self._record(problem, run)
        return problem, run

    def _record(self, problem: Problem, run: Run) -> None:
        self._store(problem, run.mixture)
        self.__dict__.pop("redundant_features_", None)
        if problem.columns:
            self.redundant_features_ = redundant(problem.columns, problem.kind).nonzero()[0]
        self.converged_, self.n_iter_, unit = run.converged, len(run.bounds), problem.bound_unit
        self.lower_bounds_ = [bound * unit for bound in run.bounds]
        self.lower_bound_ = run.bound * unit

    def _findings(self, problem: Problem, run: Run, names_from: Any) -> dict[str, str]:
        """Sentences on what is degenerate about the fit, by fault. A start alone is not judged."""
        if not (
            is_auto(self.reg_covar)
            and run.bounds
            and (run.may_have_collapsed or run.may_have_findings)
        ):
            return {}
        return degeneracies(problem, run, getattr(names_from, "feature_names_in_", None))

    def _unconverged(self) -> list[str]:
        if self.converged_ or not self.max_iter:
            return []
        return [f"EM did not converge in max_iter={self.max_iter} iterations. Raise it or tol."]

    @names_missing_option
    def _fit(self, X: ArrayLike, sample_weight: ArrayLike | None) -> list[Warning]:
        self._check_parameters()
        table = self._read_table(X, reset=True, lazy=True)
        source = source_to_fit(table, sample_weight, self.missing, self.n_jobs)
        problem, run = self._fit_source(
            source, resumes=self.warm_start and hasattr(self, "converged_")
        )
        return as_warnings(self._unconverged(), [*self._findings(problem, run, self).values()])

    @atomic
    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the mixture. If this fails, the estimator stays as it was.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            A weight of w counts as w copies of the row.
        """
        for warning in self._fit(X, sample_weight):
            warnings.warn(warning, stacklevel=3)
        return self

    def fit_predict(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Array:
        """`fit`, then `predict` on the same rows."""
        return self.fit(X, sample_weight=sample_weight).predict(X)
