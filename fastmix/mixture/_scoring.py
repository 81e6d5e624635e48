"""What any fitted mixture can do with new rows: predictions, scores and information criteria."""

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin

from fastmix._data.checks import as_parameter, check_flag, check_integer, float_dtype
from fastmix._data.errors import names_columns
from fastmix._data.estimator import Estimator, row_by_row
from fastmix._data.randomness import as_random_state
from fastmix._data.reductions import any_of, least
from fastmix._data.sources import RowBlock, RowSource
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import CovarianceType, family
from fastmix._gaussian.evaluation import evaluate
from fastmix._gaussian.imputation import impute
from fastmix._gaussian.parameters import (
    Box,
    Gaussians,
    as_means,
    as_mixing_weights,
    from_covariances,
    from_factors,
    log_of,
    with_matching_covariances,
)
from fastmix._gaussian.small_calls import evaluate_small
from fastmix._kernels.gaussian.columns import Columns
from fastmix._kernels.gaussian.small_calls import WEIGHTS
from fastmix.mixture._distribution import Parameters, draw_samples
from fastmix.mixture._em import Mixture
from fastmix.mixture._input import mixture_source, names_missing_option

CRITERIA = ("bic", "aic", "icl")
_LEAST_NOISE = 1e-16  # so that a row that is far from every Gaussian is still noise
_CYCLES_PER_PROBABILITY = 1000  # overstated, to keep each block's probabilities small


class Evidence(NamedTuple):
    log_likelihood: float
    doubt: float  # minus the log probability of the most probable labels
    n_rows: float

    def criteria(self, n_parameters: int) -> dict[str, float]:
        bic = n_parameters * math.log(self.n_rows) - 2 * self.log_likelihood
        return {
            "bic": bic,
            "aic": 2 * n_parameters - 2 * self.log_likelihood,
            "icl": bic + 2 * self.doubt,
        }


def _block_totals(
    gaussians: Gaussians, log_weights: Array, with_doubt: bool, n_jobs: int | None, block: RowBlock
) -> Array:
    found = evaluate(
        block.X,
        gaussians,
        log_weights,
        n_jobs,
        by_component=with_doubt,
        scores=True,
        row_numbers=block.row_numbers,
        allows_nan=block.allows_nan,
    )

    def total(values: Array) -> float:
        return (values * block.weights if len(block.weights) else values).sum(dtype=np.float64)

    doubt = -total(np.log(found.by_component.max(axis=1))) if with_doubt else 0.0
    return np.array([total(found.scores), doubt])


def weigh_evidence(
    source: RowSource, gaussians: Gaussians, log_weights: Array, *, with_doubt: bool = False
) -> Evidence:
    summarise = functools.partial(_block_totals, gaussians, log_weights, with_doubt, source.n_jobs)
    cost = len(log_weights) * (_CYCLES_PER_PROBABILITY if with_doubt else source.n_features)
    log_likelihood, doubt = source.reduce(summarise, operator.add, cost) * source.weight_unit
    return Evidence(float(log_likelihood), float(doubt), source.total_weight)


def rounding_penalty(
    mixture: Mixture, columns: Columns, n_rows: float, n_jobs: int | None
) -> float:
    """What a criterion gains only because the data is rounded.

    Times the step, a narrow component's densities at a column's possible values add up to more
    than 1. Without this, the best model of a count would put one component on each value.
    """
    (kind, means, covariances, *_), rounded = mixture.gaussians, np.flatnonzero(columns.steps)
    if not len(rounded):
        return 0.0
    # The sum over the grid factorises, with each column taken given the coarser ones.
    order = rounded[(columns.variances[rounded] / columns.steps[rounded] ** 2).argsort()]
    if kind.has_matrices:
        factors = kind.factorise(covariances[..., order[:, None], order], n_jobs)
        variances = kind.diagonals(factors) ** -2
    else:
        variances = np.broadcast_to(kind.diagonals(covariances), means.shape)[:, order]
    widths = variances / columns.steps[order] ** 2
    totals = np.maximum(1 + 2 * np.exp(-2 * np.pi**2 * widths), (2 * np.pi * widths) ** -0.5)
    return float(2 * n_rows * (mixture.weights * np.log(totals).sum(axis=1)).sum())


def _check_width(table: Any, gaussians: Gaussians) -> None:
    if table.shape[1] != gaussians.means.shape[1]:
        raise ValueError(
            f"X has {table.shape[1]} features, but means_ has {gaussians.means.shape[1]}."
        )


class MixtureModel(DensityMixin, Estimator):
    """Reads the fitted attributes on every call, so that values a user assigns take effect."""

    covariance_type: str
    missing = "error"
    random_state: Any
    weights_: Array
    means_: Array
    covariances_: Array
    precisions_cholesky_: Array

    def _kind(self) -> CovarianceType:
        return family(self.covariance_type)

    def _read_means(self) -> Array:
        self._check_fitted("means_")
        return as_means(self.means_, "means_")

    def _gaussians(self) -> Gaussians:
        means, covariances = self._read_means(), getattr(self, "covariances_", None)
        self._check_fitted("precisions_cholesky_")
        gaussians = from_factors(
            self._kind(), means, self.precisions_cholesky_, "precisions_cholesky_", covariances
        )
        return gaussians._replace(box=self._box(means.shape[1])) if self._has_noise else gaussians

    @property
    def _has_noise(self) -> bool:
        return hasattr(self, "noise_weight_")

    def _box(self, n_features: int) -> Box:
        bounds = as_parameter(self.noise_bounds_, "noise_bounds_", (2, n_features))
        if not (bounds[1] > bounds[0]).all():
            raise ValueError("noise_bounds_ must hold lower bounds, and then greater upper ones.")
        return Box(bounds, -as_parameter(self.noise_log_density_, "noise_log_density_").item())

    def _noise_share(self) -> float:
        share = float(getattr(self, "noise_weight_", 0.0))
        if not 0 <= share <= 1:
            raise ValueError(f"noise_weight_ must lie from 0 to 1, but is {share}.")
        return share

    def _parameters(self) -> Parameters:
        """Those of the Gaussians alone."""
        means = self._read_means()
        if hasattr(self, "covariances_"):
            found = from_covariances(
                self._kind(), means, self.covariances_, "covariances_", self.n_jobs
            )
        else:
            found = with_matching_covariances(self._gaussians(), self.n_jobs)
        weights = self.weights_ / np.sum(self.weights_) if self._has_noise else self.weights_
        return Parameters(
            as_mixing_weights(weights, "weights_", len(means)), means, found.covariances
        )

    def _set_parameters(self, weights: Array, gaussians: Gaussians) -> None:
        self.weights_ = np.array(weights)
        self.means_, self.covariances_, self.precisions_cholesky_ = map(np.array, gaussians[1:4])
        self.precisions_ = gaussians.kind.square(self.precisions_cholesky_)
        if gaussians.box:
            self._set_noise(gaussians.box, max(1 - weights.sum(), _LEAST_NOISE))
        elif self._has_noise:
            del self.noise_weight_, self.noise_bounds_, self.noise_log_density_

    def _set_noise(self, box: Box, share: float) -> None:
        self.noise_weight_, self.noise_bounds_ = float(share), np.array(box.bounds)
        self.noise_log_density_ = -box.log_volume

    def _log_weights(self, gaussians: Gaussians) -> Array:
        weights = as_parameter(self.weights_, "weights_", gaussians.means.shape[:1])
        if least(weights) < 0 or not any_of(weights):
            raise ValueError("weights_ must be non-negative, and not all zero.")
        return log_of(np.append(weights, self._noise_share()) if gaussians.box else weights)

    def _given_weights(self) -> tuple[Any, int]:
        """What `_log_weights` follows from, unchecked, and its form."""
        return getattr(self, "weights_", None), WEIGHTS

    def _trial(self, n_features: int) -> tuple[Estimator, Array]:
        return self, self._read_means()[:1]

    def _read_rows(self, X: ArrayLike, gaussians: Gaussians) -> Array:
        table = self._read_table(X, reset=False, lazy=True)
        _check_width(table, gaussians)
        return table

    @names_missing_option
    def _evaluate(
        self, X: ArrayLike, by_component: bool, scores: bool, labels: bool
    ) -> tuple[Array, ...]:
        """The fields of `passes.Output`. Few rows take one call, which checks the model too."""
        self._check_fitted("means_")
        table, allows_nan = self._read_table(X, reset=False), self.missing == "marginalize"
        weights, form = self._given_weights()
        factors = getattr(self, "precisions_cholesky_", None)
        wanted = by_component, scores, labels
        if not self._has_noise and (
            found := evaluate_small(
                table,
                self._kind(),
                weights,
                self.means_,
                factors,
                wanted,
                form,
                allows_nan=allows_nan,
            )
        ):
            return found
        gaussians = self._gaussians()
        _check_width(table, gaussians)
        return evaluate(
            table,
            gaussians,
            self._log_weights(gaussians),
            self.n_jobs,
            by_component=by_component,
            scores=scores,
            labels=labels,
            allows_nan=allows_nan,
        )

    @row_by_row
    def predict(self, X: ArrayLike) -> Array:
        """The most probable component of each row, of shape (n_samples,). Noise is -1."""
        labels = self._evaluate(X, by_component=False, scores=False, labels=True)[2]
        if self._has_noise:
            labels[labels == len(self.means_)] = -1
        return labels

    @row_by_row
    def predict_proba(self, X: ArrayLike) -> Array:
        """Each component's probability for each row, of shape (n_samples, n_components).

        Any noise has one more column, the last.
        """
        return self._evaluate(X, by_component=True, scores=True, labels=False)[0]

    @row_by_row
    def score_samples(self, X: ArrayLike) -> Array:
        """The log-likelihood of each row, of shape (n_samples,)."""
        return self._evaluate(X, by_component=False, scores=True, labels=False)[1]

    @names_columns
    @names_missing_option
    def _evidence(
        self, X: ArrayLike, sample_weight: ArrayLike | None
    ) -> tuple[Evidence, RowSource]:
        gaussians = self._gaussians()
        source = mixture_source(
            self._read_rows(X, gaussians), sample_weight, self.missing, self.n_jobs
        )
        return weigh_evidence(source, gaussians, self._log_weights(gaussians)), source

    def score(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """The mean log-likelihood of the rows. A weight of w counts as w rows. `y` is ignored."""
        evidence, _ = self._evidence(X, sample_weight)
        return evidence.log_likelihood / evidence.n_rows

    @row_by_row
    def impute(self, X: ArrayLike, return_std: bool = False) -> Any:
        """X as a new array, with each NaN replaced by its mean given the row's other cells.

        With `return_std`, a second array holds each cell's standard deviation given those others,
        which is 0 where the cell is known.
        """
        check_flag(return_std, "return_std")
        gaussians = self._gaussians()
        table = self._read_rows(X, gaussians)
        deviations = np.zeros(table.shape, float_dtype(table.dtype)) if return_std else None
        filled = impute(table, gaussians, self._log_weights(gaussians), self.n_jobs, deviations)
        return (filled, deviations) if return_std else filled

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
            Noise is -1.
        """
        parameters = self._parameters()
        n_samples = check_integer(n_samples, "n_samples", 1)
        rng = as_random_state(self.random_state if random_state is None else random_state)
        rows, components = draw_samples(self._kind(), *parameters, n_samples, rng)
        if self._has_noise:
            is_noise = rng.random(n_samples) < self._noise_share()
            low, high = self._box(rows.shape[1]).bounds
            rows[is_noise] = rng.uniform(low, high, rows[is_noise].shape)
            components[is_noise] = -1
        return rows, components

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "marginalize"
        return tags
