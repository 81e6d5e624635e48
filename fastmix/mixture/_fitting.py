"""What the estimators that are fitted by EM share."""

import math
import warnings
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from fastmix._data.checks import (
    as_random_state,
    as_row_weights,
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
from fastmix._gaussian.covariance import CovarianceType, covariance_type
from fastmix._gaussian.factors import NotPositiveDefiniteError
from fastmix.mixture._automatic_start import automatic_starts
from fastmix.mixture._columns import Columns, profile_columns
from fastmix.mixture._diagnosis import degeneracies, explain, find_collapsed
from fastmix.mixture._em import Mixture, Problem
from fastmix.mixture._floors import DataFloor, FixedFloor, Floor
from fastmix.mixture._loop import Run, accelerated_steps, automatic_tolerance, plain_steps, run_em
from fastmix.mixture._scoring import MixtureModel
from fastmix.mixture._starts import STARTS

_FALLBACKS = 2  # further starts to try when a run collapses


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

    @abstractmethod
    def _problem(self, source: RowSource, kind: CovarianceType, floor: Floor) -> Problem: ...

    @abstractmethod
    def _resume(self, problem: Problem) -> Mixture:
        """The fitted attributes as a start."""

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

    def _starts(
        self, problem: Problem, columns: Columns | None, rng: np.random.RandomState
    ) -> list[Mixture]:
        if columns and is_auto(self.init_params):
            return automatic_starts(problem, columns, self.n_components, rng)[: 1 + _FALLBACKS]
        on_rows = replace(problem, source=problem.source.for_seeding(rng))
        return [STARTS[self.init_params](on_rows, self.n_components, rng)]

    def _run(
        self, problem: Problem, start: Mixture, advance: Advance, bound: float = -math.inf
    ) -> Run:
        if isinstance(self.tol, str):
            steps = accelerated_steps(problem, start, automatic_tolerance(problem.source))
        else:
            steps = plain_steps(problem, start, self.tol, bound)
        return run_em(steps, start, self.max_iter, advance)

    def _best_run(self, problem: Problem, columns: Columns | None, advance: Advance) -> Run:
        if self.warm_start and hasattr(self, "converged_"):
            shape, fitted = (self.n_components, problem.source.n_features), self._read_means().shape
            if fitted != shape:
                raise ValueError(
                    f"warm_start needs means_ of the shape {shape} to match n_components and X, "
                    f"but the fitted ones have {fitted}."
                )
            return self._run(problem, self._resume(problem), advance, self.lower_bound_)
        rng, ranked = as_random_state(self.random_state), []
        for _ in range(self.n_init):
            for start in self._starts(problem, columns, rng):
                run = self._run(problem, start, advance)
                judges = columns and is_auto(self.init_params)
                is_sound = not (
                    judges and columns and find_collapsed(problem, run.mixture, columns).any()
                )
                ranked = [max([*ranked, (is_sound, run.bound, run)], key=lambda entry: entry[:2])]
                if is_sound:
                    break
        return ranked[0][2]

    def _read_source(
        self, X: ArrayLike, sample_weight: ArrayLike | None, *, reset: bool
    ) -> RowSource:
        table = self._read_table(X, reset=reset)
        return RowSource(table, as_row_weights(sample_weight, len(table)), self.n_jobs)

    def _set_up(self, source: RowSource) -> tuple[Problem, Columns | None]:
        kind, columns = covariance_type(self.covariance_type), None
        if is_auto(self.reg_covar) or is_auto(self.init_params):
            columns = profile_columns(source, find_dependent=kind.has_matrices)
        floor = (
            DataFloor.of(columns, kind)
            if columns and is_auto(self.reg_covar)
            else FixedFloor(float(self.reg_covar))
        )
        return self._problem(source, kind, floor), columns

    def _store(self, problem: Problem, mixture: Mixture) -> None:
        self.weights_ = np.array(mixture.weights)
        self.means_, self.covariances_, self.precisions_cholesky_ = map(
            np.array, mixture.gaussians[1:]
        )
        self.precisions_ = problem.kind.square(self.precisions_cholesky_)

    def _fit_source(self, source: RowSource) -> tuple[Problem, Columns | None, Run]:
        source.check_enough_rows(self.n_components, "n_components")
        problem, columns = self._set_up(source)
        try:
            with progress(
                self.verbose, "EM", "iterations", interval=self.verbose_interval
            ) as advance:
                run = self._best_run(problem, columns, advance)
        except NotPositiveDefiniteError as error:
            for block in source.blocks(1):
                block.check_finite()
            raise explain(error, problem.kind) from None
        self._store(problem, run.mixture)
        self.converged_, self.n_iter_ = run.converged, len(run.bounds)
        self.lower_bound_, self.lower_bounds_ = run.bound, run.bounds
        return problem, columns, run

    def _warn(self, problem: Problem, columns: Columns | None, run: Run) -> None:
        """One warning at most, whatever is amiss."""
        findings = []
        if not run.converged and self.max_iter:
            findings.append(
                f"EM did not converge in max_iter={self.max_iter} iterations. Raise it or tol."
            )
        if columns and is_auto(self.reg_covar):
            names = getattr(self, "feature_names_in_", None)
            if found := degeneracies(problem, run.mixture, columns, names):
                findings.append(f"The fit is valid, but degenerate. {'; '.join(found)}.")
        if findings:
            warnings.warn(" ".join(findings), ConvergenceWarning, stacklevel=4)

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
        self._check_parameters()
        source = self._read_source(X, sample_weight, reset=True)
        if source.n_rows < 2 and source.total_weight < 2:
            raise ValueError("X has 1 sample, and a mixture needs at least 2.")
        self._warn(*self._fit_source(source))
        return self

    def fit_predict(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Array:
        """`fit`, then `predict` on the same rows."""
        return self.fit(X, sample_weight=sample_weight).predict(X)
