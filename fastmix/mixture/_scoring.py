"""What any fitted mixture can do with new rows."""

import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin

from fastmix._data.checks import as_parameter, as_random_state, as_row_weights, check_integer
from fastmix._data.estimator import Estimator
from fastmix._data.sources import RowBlock, RowSource
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import covariance_type
from fastmix._gaussian.evaluation import evaluate, log_of
from fastmix._gaussian.parameters import Gaussians, as_mixing_weights, from_factors
from fastmix._kernels.gaussian.passes import Output
from fastmix.mixture._sampling import draw_samples


class MixtureModel(DensityMixin, Estimator):
    """Reads the fitted attributes on every call, so that values a user assigns take effect."""

    covariance_type: str
    random_state: Any
    weights_: Array
    means_: Array
    covariances_: Array
    precisions_cholesky_: Array

    def _read_means(self) -> Array:
        self._check_fitted("means_")
        means = as_parameter(self.means_, "means_")
        if means.ndim != 2 or not means.size:
            raise ValueError(f"means_ should be (n_components, n_features), but is {means.shape}.")
        return means

    def _gaussians(self) -> Gaussians:
        means, kind = self._read_means(), covariance_type(self.covariance_type)
        self._check_fitted("precisions_cholesky_")
        covariances = getattr(self, "covariances_", None)
        return from_factors(
            kind, means, self.precisions_cholesky_, "precisions_cholesky_", covariances
        )

    def _log_weights(self, gaussians: Gaussians) -> Array:
        weights = as_parameter(self.weights_, "weights_", gaussians.means.shape[:1])
        if weights.min() < 0 or not weights.any():
            raise ValueError("weights_ must be non-negative, and not all zero.")
        return log_of(weights)

    def _read_rows(self, X: ArrayLike, gaussians: Gaussians) -> Array:
        table = self._read_table(X, reset=False)
        if table.shape[1] != gaussians.means.shape[1]:
            raise ValueError(
                f"X has {table.shape[1]} features, but means_ has {gaussians.means.shape[1]}."
            )
        return table

    def _evaluate(self, X: ArrayLike, **wanted: bool) -> Output:
        gaussians = self._gaussians()
        table = self._read_rows(X, gaussians)
        return evaluate(table, gaussians, self._log_weights(gaussians), self.n_jobs, **wanted)

    def predict(self, X: ArrayLike) -> Array:
        """The most probable component of each row, of shape (n_samples,)."""
        return self._evaluate(X, labels=True).labels

    def predict_proba(self, X: ArrayLike) -> Array:
        """Each component's probability for each row, of shape (n_samples, n_components)."""
        return self._evaluate(X, by_component=True, scores=True).by_component

    def score_samples(self, X: ArrayLike) -> Array:
        """The log-likelihood of each row, of shape (n_samples,)."""
        return self._evaluate(X, scores=True).scores

    def _mean_score(self, X: ArrayLike, sample_weight: ArrayLike | None) -> tuple[float, float]:
        """The weighted mean log-likelihood, and the total weight."""
        gaussians, n_jobs = self._gaussians(), self.n_jobs
        table, log_weights = self._read_rows(X, gaussians), self._log_weights(gaussians)
        source = RowSource(table, as_row_weights(sample_weight, len(table)), n_jobs)

        def total_score(block: RowBlock) -> float:
            scores = evaluate(
                block.X, gaussians, log_weights, n_jobs, scores=True, row_numbers=block.row_numbers
            ).scores
            return float(
                (scores * block.weights if len(block.weights) else scores).sum(dtype=np.float64)
            )

        return source.reduce(total_score, operator.add, 1) / source.n_rows, source.total_weight

    def score(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """The mean log-likelihood of the rows. A weight of w counts as w rows. `y` is ignored."""
        return self._mean_score(X, sample_weight)[0]

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[Array, Array]:
        """Draw independent rows from the mixture.

        Parameters
        ----------
        n_samples : int, default=1
        random_state : int or RandomState, optional
            Defaults to the estimator's own.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
        components : ndarray of shape (n_samples,)
        """
        means, kind = self._read_means(), covariance_type(self.covariance_type)
        check_integer(n_samples, "n_samples", 1)
        weights = as_mixing_weights(self.weights_, "weights_", len(means))
        covariances = as_parameter(self.covariances_, "covariances_", kind.shape(*means.shape))
        rng = as_random_state(self.random_state if random_state is None else random_state)
        return draw_samples(kind, weights, means, covariances, n_samples, rng)
