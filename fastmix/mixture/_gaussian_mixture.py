"""The GaussianMixture estimator."""

import math
import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from fastmix._data.checks import (
    as_parameter,
    as_row_weights,
    check_flag,
    check_integer,
    check_non_negative,
    check_option,
)
from fastmix._data.estimator import atomic
from fastmix._data.progress import progress
from fastmix._data.sources import RowSource
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import covariance_type
from fastmix._gaussian.factors import NotPositiveDefiniteError
from fastmix._gaussian.parameters import as_mixing_weights, from_precisions
from fastmix._gaussian.plan import choose_plan
from fastmix.mixture._em import Mixture, Problem, Run, explain, run_em
from fastmix.mixture._scoring import MixtureModel
from fastmix.mixture._starts import STARTS


class GaussianMixture(MixtureModel):
    """Gaussian mixture."""

    __module__ = "fastmix.mixture"

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float = 1e-6,
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.n_jobs = n_jobs

    def _check_parameters(self) -> None:
        for name, minimum in [
            ("n_components", 1),
            ("max_iter", 0),
            ("n_init", 1),
            ("verbose", 0),
            ("verbose_interval", 1),
        ]:
            check_integer(getattr(self, name), name, minimum)
        check_non_negative(self.tol, "tol", finite=False)
        check_non_negative(self.reg_covar, "reg_covar")
        check_option(self.init_params, "init_params", STARTS)
        check_flag(self.warm_start, "warm_start")

    def _start(self, problem: Problem, rng: np.random.RandomState) -> Mixture:
        source, shape = problem.source, (self.n_components, problem.source.n_features)
        weights = means = gaussians = None
        if self.weights_init is not None:
            weights = as_mixing_weights(self.weights_init, "weights_init", self.n_components)
        if self.means_init is not None:
            means = as_parameter(self.means_init, "means_init", shape)
        if self.precisions_init is not None:
            gaussians = from_precisions(
                problem.kind, np.zeros(shape), self.precisions_init, "precisions_init", self.n_jobs
            )
        if weights is None or means is None or gaussians is None:
            found = STARTS[self.init_params](
                problem, source.for_seeding(rng), self.n_components, rng
            )
            weights = found.weights if weights is None else weights
            means = found.gaussians.means if means is None else means
            gaussians = gaussians or found.gaussians
        gaussians = gaussians._replace(means=means)
        return Mixture(weights, gaussians, choose_plan(gaussians, source.dtype))

    def _resume(self, problem: Problem) -> Mixture:
        gaussians, shape = self._gaussians(), (self.n_components, problem.source.n_features)
        if gaussians.means.shape != shape:
            raise ValueError(
                f"warm_start needs means_ of the shape {shape} to match n_components and X, but "
                f"the fitted ones have {gaussians.means.shape}."
            )
        weights = np.exp(self._log_weights(gaussians))
        return Mixture(weights, gaussians, choose_plan(gaussians, problem.source.dtype))

    def _best_run(self, problem: Problem) -> Run:
        rng = check_random_state(self.random_state)
        with progress(self.verbose, "EM", "iterations", interval=self.verbose_interval) as advance:
            if self.warm_start and hasattr(self, "converged_"):
                start = self._resume(problem)
                return run_em(problem, start, self.tol, self.max_iter, advance, self.lower_bound_)
            starts = (self._start(problem, rng) for _ in range(self.n_init))
            runs = (run_em(problem, start, self.tol, self.max_iter, advance) for start in starts)
            return max(runs, key=lambda run: run.bound)

    @atomic
    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the mixture by EM. If this fails, the estimator stays as it was.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            A weight of w counts as w copies of the row.
        """
        self._check_parameters()
        kind, table = covariance_type(self.covariance_type), self._read_table(X, reset=True)
        source = RowSource(table, as_row_weights(sample_weight, len(table)), self.n_jobs)
        if len(table) < 2:
            raise ValueError("X has 1 sample, and a mixture needs at least 2.")
        source.check_enough_rows(self.n_components, "n_components")
        try:
            run = self._best_run(Problem(source, kind, self.reg_covar))
        except NotPositiveDefiniteError as error:
            raise explain(error, kind) from None
        if not run.converged and self.max_iter:
            warnings.warn(
                f"EM did not converge in max_iter={self.max_iter} iterations. Raise it or tol.",
                ConvergenceWarning,
                stacklevel=3,
            )
        self.weights_ = np.array(run.mixture.weights)
        self.means_, self.covariances_, self.precisions_cholesky_ = map(
            np.array, run.mixture.gaussians[1:]
        )
        self.precisions_ = kind.square(self.precisions_cholesky_)
        self.converged_, self.n_iter_ = run.converged, len(run.bounds)
        self.lower_bound_, self.lower_bounds_ = run.bound, run.bounds
        return self

    def fit_predict(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Array:
        """`fit`, then `predict` on the same rows."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def _n_parameters(self) -> int:
        count, n_features = self._read_means().shape
        spread = covariance_type(self.covariance_type).n_parameters(count, n_features)
        return spread + count * n_features + count - 1

    def bic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The Bayesian information criterion: lower is better. Weights count as rows."""
        score, n_rows = self._mean_score(X, sample_weight)
        return -2 * score * n_rows + self._n_parameters() * math.log(n_rows)

    def aic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Akaike's information criterion: lower is better. Weights count as rows."""
        score, n_rows = self._mean_score(X, sample_weight)
        return -2 * score * n_rows + 2 * self._n_parameters()
