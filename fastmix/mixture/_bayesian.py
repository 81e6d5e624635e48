"""The BayesianGaussianMixture estimator."""

import math
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmix._data.checks import as_parameter, check_option, is_auto
from fastmix._data.sources import RowBlock
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import CovarianceType, covariance_type
from fastmix._gaussian.estimation import moments_under
from fastmix._gaussian.parameters import Gaussians, checked_factors
from fastmix._kernels.gaussian.columns import Columns
from fastmix._kernels.gaussian.small_calls import LOGARITHMS
from fastmix._kernels.gaussian.state import Posterior, Prior
from fastmix._kernels.gaussian.variational import expected_log_weights
from fastmix.mixture._diagnosis import listing, rows_needed, too_little_weight
from fastmix.mixture._em import Mixture, Problem, Run
from fastmix.mixture._fitting import EMEstimator

_TIGHT = 0.1
_WEIGHT_PRIORS = ("dirichlet_process", "dirichlet_distribution")


def _positive(value: Any, name: str, default: float, above: float = 0) -> float:
    if value is not None and not (isinstance(value, Real) and above < float(value) < math.inf):
        raise ValueError(f"{name} must be None or a number greater than {above:g}, got {value!r}.")
    return default if value is None else float(value)


def _cluster_share(columns: Columns, variances: Array) -> float:
    """About how much of the data's variance is one cluster's, or 1 unless that is a small share.

    A prior as wide as all the data would swamp clusters that are much tighter.
    """
    is_varying = ~columns.is_constant & (variances > 0)
    shares = (columns.scales[is_varying] / 2) ** 2 / np.broadcast_to(variances, is_varying.shape)[
        is_varying
    ]
    share = float(shares.min(initial=1))
    return share if share < _TIGHT else 1.0


def _all_in_one(block: RowBlock) -> Array:
    return np.ones((block.n_rows, 1), block.X.dtype)


def _is_swamped(problem: Problem, mixture: Mixture) -> Array:
    """Well-filled components that the covariance prior makes at least twice as wide."""
    kind = problem.kind
    counts = mixture.moments.mass * problem.source.total_weight
    prior = problem.rule.prior
    own = kind.diagonals(mixture.moments.covariances)
    evidence = mixture.state.posterior.degrees_of_freedom[:, None] - prior.degrees_of_freedom
    is_wider = kind.diagonals(kind.from_stored(prior.covariance[None])) > 3 * evidence * own
    is_wider &= own > problem.floor.under(own)  # on a single value, any prior is wider
    return is_wider.any(axis=1) & (counts >= rows_needed(kind, problem.source.n_features))


class BayesianGaussianMixture(EMEstimator):
    """A Gaussian mixture fitted by variational Bayes, which drives spare components' weights to 0.

    Parameters
    ----------
    n_components : int, default=1
        The most that may be used.
    weight_concentration_prior_type : {"dirichlet_process", "dirichlet_distribution"}
    weight_concentration_prior : float, default=1 / n_components
        Higher values keep more components.
    mean_precision_prior : float, default=1
        The rows' worth of evidence that `mean_prior` carries.
    mean_prior : array-like of shape (n_features,), default: the mean of X
    degrees_of_freedom_prior : float, default=n_features
    covariance_prior : float or array-like, default: the covariance of X
        Of shape (n_features, n_features) for "full" and "tied", and (n_features,) for "diag". With
        `reg_covar="auto"`, this default and that of `mean_precision_prior` shrink where clusters
        are far tighter than all of X.
    covariance_type, tol, reg_covar, max_iter, n_init, init_params, random_state, warm_start, \
verbose, verbose_interval, n_jobs
        As in `GaussianMixture`. A numeric `tol` applies to the total bound, not to its mean.

    Attributes
    ----------
    weight_concentration_ : ndarray of shape (n_components,), or a pair of them for a process
    mean_precision_, degrees_of_freedom_ : ndarray of shape (n_components,)
        The posterior. `degrees_of_freedom_` is one number for "tied".
    weight_concentration_prior_, mean_precision_prior_, mean_prior_, degrees_of_freedom_prior_, \
covariance_prior_
        The priors that were used. It also has the attributes of `GaussianMixture`.
    """

    __module__ = "fastmix.mixture"
    _has_prior = True

    def __init__(
        self,
        *,
        n_components: int = 1,
        covariance_type: str = "full",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int = 1,
        init_params: str = "auto",
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | None = None,
        mean_precision_prior: float | None = None,
        mean_prior: ArrayLike | None = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: ArrayLike | None = None,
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
        self.weight_concentration_prior_type = weight_concentration_prior_type
        self.weight_concentration_prior = weight_concentration_prior
        self.mean_precision_prior = mean_precision_prior
        self.mean_prior = mean_prior
        self.degrees_of_freedom_prior = degrees_of_freedom_prior
        self.covariance_prior = covariance_prior
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.n_jobs = n_jobs

    def _kind(self) -> CovarianceType:
        return covariance_type(self.covariance_type)

    def _prior_spread(self, problem: Problem) -> tuple[Array, Array, float]:
        """The prior mean, covariance and default mean precision, as given or from the data."""
        source, kind = problem.source, problem.kind
        shape, tightness = kind.shape(1, source.n_features), 1.0
        if any(
            part is None
            for part in (self.mean_prior, self.covariance_prior, self.mean_precision_prior)
        ):
            _, (mean,), covariance = moments_under(source, kind, _all_in_one)
            covariance *= source.n_observations / (source.n_observations - 1)
            if is_auto(self.reg_covar):
                tightness = _cluster_share(problem.profile, kind.diagonals(covariance)[0])
                # Without the floor, a constant column would leave the prior singular.
                covariance = problem.floor.add(kind, covariance * tightness)
        if self.mean_prior is not None:
            mean = as_parameter(self.mean_prior, "mean_prior", (source.n_features,))
        if self.covariance_prior is not None:
            given_shape = shape if kind.is_shared else shape[1:] or (1,)
            covariance = as_parameter(
                self.covariance_prior, "covariance_prior", given_shape
            ).reshape(shape)
            checked_factors(kind, covariance, "covariance_prior", self.n_jobs)
        return mean, covariance, tightness

    def _specialise(self, problem: Problem) -> None:
        check_option(
            self.weight_concentration_prior_type, "weight_concentration_prior_type", _WEIGHT_PRIORS
        )
        n_features = problem.source.n_features
        mean, covariance, tightness = self._prior_spread(problem)
        prior = problem.prior = Prior(problem.kind.sizes(self._count, n_features))
        prior.is_process = self.weight_concentration_prior_type == "dirichlet_process"
        prior.concentration = _positive(
            self.weight_concentration_prior, "weight_concentration_prior", 1 / self._count
        )
        prior.mean_precision = _positive(
            self.mean_precision_prior, "mean_precision_prior", tightness
        )
        prior.degrees_of_freedom = _positive(
            self.degrees_of_freedom_prior, "degrees_of_freedom_prior", n_features, n_features - 1
        )
        prior.mean[:], prior.covariance[:] = mean, problem.kind.stored(covariance, n_features)[0]

    def _store(self, problem: Problem, mixture: Mixture) -> None:
        super()._store(problem, mixture)
        posterior = mixture.state.posterior
        prior = problem.rule.prior
        is_shared = problem.kind.is_shared
        taken, left = map(np.array, posterior.weight_concentration)
        self.weight_concentration_ = (taken, left) if prior.is_process else taken
        self.mean_precision_ = np.array(posterior.mean_precision)
        self.degrees_of_freedom_ = np.array(posterior.degrees_of_freedom)[0 if is_shared else ...]
        self.weight_concentration_prior_ = prior.concentration
        self.mean_prior_ = np.array(prior.mean)
        self.mean_precision_prior_ = prior.mean_precision
        self.degrees_of_freedom_prior_ = prior.degrees_of_freedom
        covariance = problem.kind.from_stored(prior.covariance[None])
        self.covariance_prior_ = np.array(covariance)[() if is_shared else 0]

    def _findings(self, problem: Problem, run: Run, names_from: Any) -> dict[str, str]:
        findings = {each: each for each in too_little_weight(problem.source)}
        findings |= super()._findings(problem, run, names_from)
        is_default = self.covariance_prior is None and is_auto(self.reg_covar)
        if is_default and (swamped := _is_swamped(problem, run.mixture)).any():
            findings["swamped"] = (
                f"The default prior swamps {listing('component', np.flatnonzero(swamped))}. "
                "Set covariance_prior to about that of one cluster."
            )
        return findings

    def _given_weights(self) -> tuple[Any, int]:
        return self._log_weights(self._gaussians()), LOGARITHMS

    def _log_weights(self, gaussians: Gaussians) -> Array:
        count, n_features = gaussians.means.shape
        posterior, log_weights = Posterior(gaussians.kind.sizes(count, n_features)), np.empty(count)
        posterior.is_process = isinstance(self.weight_concentration_, tuple)
        for name in ("weight_concentration", "mean_precision", "degrees_of_freedom"):
            try:
                getattr(posterior, name)[:] = getattr(self, f"{name}_")
            except ValueError as error:
                raise ValueError(f"{name}_ does not match means_: {error}.") from None
        expected_log_weights(posterior, n_features, log_weights)
        return as_parameter(log_weights, "The posterior's log weights")
