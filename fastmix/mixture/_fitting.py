"""What the estimators that are fitted by EM share."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastmix._data.checks import (
    as_parameter,
    as_random_state,
    check_flag,
    check_integer,
    check_non_negative,
    check_option,
    is_auto,
)
from fastmix._data.estimator import atomic
from fastmix._data.progress import Advance, progress
from fastmix._data.sources import RowSource
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import covariance_type
from fastmix._gaussian.layout import is_small_job
from fastmix._gaussian.parameters import with_matching_covariances
from fastmix.mixture._automatic_start import automatic_starts
from fastmix.mixture._columns import Columns
from fastmix.mixture._diagnosis import degeneracies, explained_failure, warn_of
from fastmix.mixture._em import Mixture, Problem
from fastmix.mixture._floors import Floor
from fastmix.mixture._loop import Run, run_from
from fastmix.mixture._missing import check_no_empty_column, mixture_source, names_missing_option
from fastmix.mixture._runs import best_run, keeping_slopes
from fastmix.mixture._scoring import MixtureModel
from fastmix.mixture._slopes import profile_table
from fastmix.mixture._starts import STARTS, seeding_problem


def check_two_rows(source: RowSource) -> None:
    if source.n_observations < 2:
        raise ValueError("X has 1 sample, and a mixture needs at least 2.")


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

    @property
    def _count(self) -> int:
        """`n_components` as a Python integer, which cannot overflow."""
        return int(self.n_components)

    @abstractmethod
    def _specialise(self, problem: Problem) -> Problem:
        """Add what this estimator knows or assumes to the maximum-likelihood problem."""

    def _check_parameters(self) -> None:
        minimums = {
            "n_components": 1,
            "max_iter": 0,
            "n_init": 1,
            "verbose": 0,
            "verbose_interval": 1,
        }
        for name, minimum in minimums.items():
            check_integer(getattr(self, name), name, minimum)
        for name in ("tol", "reg_covar"):
            if not is_auto(value := getattr(self, name)):
                check_non_negative(value, f'{name}, unless "auto",', finite=name != "tol")
        check_option(self.init_params, "init_params", ("auto", *STARTS))
        check_flag(self.warm_start, "warm_start")

    def _problem(self, source: RowSource, columns: Columns | None = None) -> Problem:
        kind = covariance_type(self.covariance_type)
        if columns is None and (
            is_auto(self.reg_covar) or is_auto(self.init_params) or source.has_gaps
        ):
            columns = profile_table(source, find_relations=kind.has_matrices)
        if columns and is_auto(self.reg_covar):
            floor = Floor.automatic(columns, kind, source.n_jobs)
        else:
            floor = Floor.fixed(float(self.reg_covar))
        is_small = is_small_job(source.n_rows, kind, (self._count, source.n_features))
        return self._specialise(Problem(source, kind, floor, columns, is_small=is_small))

    def _starts(self, problem: Problem, rng: np.random.RandomState) -> list[Mixture]:
        if is_auto(self.init_params):
            return automatic_starts(problem, self._count, rng)
        return [
            STARTS[self.init_params](seeding_problem(problem, self._count, rng), self._count, rng)
        ]

    def _resume(self, problem: Problem) -> Mixture:
        """The fitted attributes as a start."""
        gaussians, shape = self._gaussians(), (self._count, problem.source.n_features)
        if gaussians.means.shape != shape:
            raise ValueError(
                f"To go on (warm_start or partial_fit), means_ must have the shape {shape} of "
                f"n_components and X, but it has {gaussians.means.shape}."
            )
        weights = as_parameter(self.weights_, "weights_", shape[:1])
        start = problem.given(weights, with_matching_covariances(gaussians, self.n_jobs))
        return start._replace(log_weights=self._log_weights(gaussians))

    def _run(self, problem: Problem, advance: Advance, resumes: bool) -> tuple[Problem, Run]:
        """The best run, and the problem with the floor that it ended under."""
        run = functools.partial(
            run_from, tol=self.tol, max_iter=int(self.max_iter), advance=advance
        )
        best = self._best_run(problem, functools.partial(run, problem), resumes)
        return keeping_slopes(problem, best, run, int(self.max_iter))

    def _best_run(self, problem: Problem, run: Callable[..., Run], resumes: bool) -> Run:
        if resumes:
            return run(self._resume(problem), previous_bound=self.lower_bound_ / problem.bound_unit)
        rng = as_random_state(self.random_state)
        attempts = (self._starts(problem, rng) for _ in range(self.n_init))
        return best_run(problem, attempts, run, avoids_collapse=is_auto(self.init_params))

    def _store(self, problem: Problem, mixture: Mixture) -> None:
        self._set_parameters(mixture.weights, mixture.gaussians)

    def _fit_source(
        self, source: RowSource, columns: Columns | None = None, resumes: bool = False
    ) -> tuple[Problem, Run]:
        source.check_enough_rows(self._count, "n_components")
        check_no_empty_column(source)
        problem = self._problem(source, columns)
        with (
            explained_failure(problem),
            progress(
                self.verbose, "EM", "iterations", interval=int(self.verbose_interval)
            ) as advance,
        ):
            problem, run = self._run(problem, advance, resumes)
        self._store(problem, run.mixture)
        self.__dict__.pop("redundant_features_", None)
        if problem.columns:
            self.redundant_features_ = problem.columns.redundant(problem.kind)
        self.converged_, self.n_iter_ = run.converged, len(run.bounds)
        self.lower_bounds_ = [bound * problem.bound_unit for bound in run.bounds]
        self.lower_bound_ = run.bound * problem.bound_unit
        return problem, run

    def _findings(self, problem: Problem, run: Run, names_from: Any) -> list[str]:
        """Sentences on what is degenerate about the fit. A start alone is not judged."""
        if not (is_auto(self.reg_covar) and run.bounds):
            return []
        return degeneracies(problem, run.mixture, getattr(names_from, "feature_names_in_", None))

    def _unconverged(self) -> list[str]:
        if self.converged_ or not self.max_iter:
            return []
        return [f"EM did not converge in max_iter={self.max_iter} iterations. Raise it or tol."]

    @atomic
    @names_missing_option
    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the mixture. If this fails, the estimator stays as it was.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            A weight of w counts as w copies of the row.
        """
        self._check_parameters()
        source = mixture_source(
            self._read_table(X, reset=True, lazy=True), sample_weight, self.missing, self.n_jobs
        )
        check_two_rows(source)
        problem, run = self._fit_source(
            source, resumes=self.warm_start and hasattr(self, "converged_")
        )
        warn_of(self._unconverged(), self._findings(problem, run, self))
        return self

    def fit_predict(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Array:
        """`fit`, then `predict` on the same rows."""
        return self.fit(X, sample_weight=sample_weight).predict(X)
