"""The GaussianMixture estimator."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmix._data.checks import as_parameter, is_auto
from fastmix._data.sources import RowSource
from fastmix._gaussian.covariance import CovarianceType, covariance_type
from fastmix._gaussian.parameters import as_mixing_weights, from_precisions
from fastmix.mixture._automatic_start import start_near
from fastmix.mixture._columns import Columns
from fastmix.mixture._em import Mixture, Problem
from fastmix.mixture._fitting import EMEstimator
from fastmix.mixture._floors import Floor


class GaussianMixture(EMEstimator):
    """Gaussian mixture."""

    __module__ = "fastmix.mixture"

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int = 1,
        init_params: str = "auto",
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

    def _problem(self, source: RowSource, kind: CovarianceType, floor: Floor) -> Problem:
        return Problem(source, kind, floor)

    def _starts(
        self, problem: Problem, columns: Columns | None, rng: np.random.RandomState
    ) -> list[Mixture]:
        shape = self.n_components, problem.source.n_features
        weights = means = spread = None
        if self.weights_init is not None:
            weights = as_mixing_weights(self.weights_init, "weights_init", self.n_components)
        if self.means_init is not None:
            means = as_parameter(self.means_init, "means_init", shape)
        if self.precisions_init is not None:
            spread = from_precisions(
                problem.kind, np.zeros(shape), self.precisions_init, "precisions_init", self.n_jobs
            )
        if weights is not None and means is not None and spread:
            return [problem.given(weights, spread._replace(means=means))]
        if means is not None and is_auto(self.init_params):
            found = [start_near(problem, means, rng)]
        else:
            found = super()._starts(problem, columns, rng)
        if weights is None and means is None and not spread:
            return found
        return [
            problem.given(
                start.weights if weights is None else weights,
                (spread or start.gaussians)._replace(
                    means=start.gaussians.means if means is None else means
                ),
            )
            for start in found
        ]

    def _resume(self, problem: Problem) -> Mixture:
        gaussians = self._gaussians()
        return problem.given(np.exp(self._log_weights(gaussians)), gaussians)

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
