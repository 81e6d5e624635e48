"""The GaussianMixture estimator."""

import copy
import math
import warnings
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import sklearn.mixture
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from fastmix._data.checks import FLOAT64, as_parameter, is_auto
from fastmix._data.dense import in_memory
from fastmix._data.estimator import atomic
from fastmix._data.tables import in_memory_together
from fastmix._data.weights import checked_row_weights
from fastmix._engine.memory import Array, read_only
from fastmix._gaussian.covariance import NotPositiveDefiniteError
from fastmix._gaussian.parameters import Box, as_means, as_mixing_weights, from_covariances
from fastmix.mixture import _distribution
from fastmix.mixture._diagnosis import DegenerateFitWarning, explained, too_little_weight
from fastmix.mixture._distribution import Parameters
from fastmix.mixture._em import NOTHING, Given, Mixture, Problem
from fastmix.mixture._fitting import EMEstimator
from fastmix.mixture._input import (
    check_no_empty_column,
    fixed_names,
    fixed_part,
    mixture_source,
    names_missing_option,
    read_given,
)
from fastmix.mixture._noise import FIRST_SHARE, with_noise
from fastmix.mixture._starts import matched, start_near
from fastmix.mixture._stream.resuming import migrated, resumed, saved
from fastmix.mixture._stream.state import Past
from fastmix.mixture._stream.update import learn

_MOST_NOISE = 1 - 1e-16  # so that the Gaussians keep their proportions
_THEIR_DEFAULTS = {"tol": 1e-3, "reg_covar": 1e-6, "init_params": "kmeans"}


def _convert(model: Any, target_class: type) -> Any:
    """A `target_class` with the parameters that it knows, and all the fitted attributes."""
    check_is_fitted(model, "means_")
    target, settings = target_class(), model.get_params()
    shared = {name: settings[name] for name in target.get_params() if name in settings}
    automatic = {name: value for name, value in _THEIR_DEFAULTS.items() if is_auto(shared[name])}
    target.set_params(**copy.deepcopy(shared | automatic))
    for name, value in vars(model).items():
        if name.endswith("_") and not name.startswith("_"):
            setattr(target, name, copy.deepcopy(value))
    return target


class GaussianMixture(EMEstimator):
    """A Gaussian mixture, fitted by EM.

    A number or one of scikit-learn's strings for `tol`, `reg_covar` and `init_params` means exactly
    what it does there.

    Parameters
    ----------
    n_components : int, default=1
    covariance_type : str, default="full"
        "full", "tied", "diag", "spherical", or one of mclust's families: EII, VII, EEI, VEI, EVI,
        VVI, EEE, VEE, EVE, VVE, EEV, VEV, EVV or VVV. Their letters say whether the components'
        volumes, shapes and orientations are Equal, Variable or the Identity's.
    tol : "auto" or float, default="auto"
        "auto" accelerates EM, and stops when little is left to gain. A number stops plain EM once
        the mean log-likelihood changes by less.
    reg_covar : "auto" or float, default="auto"
        "auto" is a floor in the data's own units, and shrinks any covariance that rests on too few
        rows. A number is added to every variance.
    max_iter : int, default=1000
        The most passes over the rows.
    n_init : int, default=1
    init_params : {"auto", "kmeans", "k-means++", "random", "random_from_data"}, default="auto"
        "auto" searches for the best optimum: k-means starts, then split-and-merge moves.
    weights_init : array-like of shape (n_components,), optional
    means_init : array-like of shape (n_components, n_features), optional
    precisions_init : array-like, optional
        In the shape of `covariances_`.
    random_state : int or RandomState, optional
    warm_start : bool, default=False
        Go on from the fitted attributes, if there are any.
    verbose : int, default=0
        1 shows a progress bar.
    verbose_interval : int, default=10
        Iterations between updates of the log-likelihood beside the bar.
    missing : {"error", "marginalize"}, default="error"
        "marginalize" takes NaN cells as missing at random, in fitting and scoring alike.
    fixed : str or sequence of {"weights", "means", "covariances"}, default=()
        These stay at `weights_init`, `means_init` or `precisions_init`.
    noise : bool, default=False
        Add a uniform component for outliers and clutter. Its rows get the label -1.
    n_jobs : int, optional
        Threads. None uses all usable cores, and -2 all but one. Results do not depend on it.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
    means_ : ndarray of shape (n_components, n_features)
    covariances_, precisions_, precisions_cholesky_ : ndarray
        Of shape (n_components, n_features, n_features) for "full", (n_features, n_features) for
        "tied", (n_components, n_features) for "diag" and (n_components,) for "spherical". A family
        has the smallest of these that holds it, and only EEE is "tied". All are float64.
    noise_weight_ : float, with `noise`
        The noise's share. `weights_` sum to the rest.
    noise_bounds_ : ndarray of shape (2, n_features), with `noise`
    noise_log_density_ : float, with `noise`
        The box that the noise fills, and its log density there and beyond.
    converged_ : bool
    n_iter_ : int
    lower_bound_ : float
    lower_bounds_ : list of float
        The mean log-likelihood before the last iteration, and before each. If a covariance was
        shrunk after them, `lower_bound_` is that of the shrunk model.
    redundant_features_ : ndarray of int, unless `reg_covar` and `init_params` are both set
        The columns that are constant or, for "full" and "tied", a linear function of earlier ones.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,), if X had column names

    References
    ----------
    Celeux and Govaert (1995), Gaussian parsimonious clustering models.
    Banfield and Raftery (1993), Model-based Gaussian and non-Gaussian clustering.
    """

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
        missing: str = "error",
        fixed: Any = (),
        noise: bool = False,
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
        self.missing = missing
        self.fixed = fixed
        self.noise = noise
        self.n_jobs = n_jobs

    def _given_noise_share(self) -> float:
        """What `weights_init` leaves to the noise, as a fit's `weights_` do."""
        if not self.noise or self.weights_init is None:
            return 0.0
        share = 1 - as_parameter(self.weights_init, "weights_init").sum()
        return share if 1e-6 < share < 1 else 0.0

    def _given(self, problem: Problem) -> Given:
        shape, weights = (self._count, problem.source.n_features), self.weights_init
        if self._given_noise_share():
            weights = np.divide(weights, np.sum(weights))  # type: ignore[arg-type]
        return read_given(
            problem.kind,
            shape,
            weights,
            self.means_init,
            self.precisions_init,
            self.n_jobs,
        )

    def _specialise(self, problem: Problem) -> None:
        problem.fixed = fixed_part(self._given(problem), self.fixed)

    def _has_given_parameters(self) -> bool:
        starts = self.weights_init, self.means_init, self.precisions_init
        return any(each is not None for each in starts) or bool(fixed_names(self.fixed))

    def _starts(self, problem: Problem, rng: np.random.RandomState) -> Iterable[Mixture]:
        if (given := self._given(problem)) is NOTHING:
            return super()._starts(problem, rng)
        starts = self._starts_from(given, problem, rng)
        if not problem.box:
            return starts
        share = self._given_noise_share() or FIRST_SHARE
        return (with_noise(problem.box, start, share) for start in starts)

    def _starts_from(
        self, given: Given, problem: Problem, rng: np.random.RandomState
    ) -> Iterable[Mixture]:
        weights, means, spread = given
        if weights is not None and means is not None and spread:
            return [Mixture.given(weights, spread._replace(means=means))]
        if not is_auto(self.init_params):
            found = super()._starts(problem, rng)
        elif means is not None:
            found = [start_near(problem.replace(box=None), means, rng)]
        else:
            free = problem.replace(fixed=NOTHING)
            found = (matched(free, start, given) for start in super()._starts(free, rng))
        return (
            Mixture.given(
                start.weights if weights is None else weights,
                (spread or start.gaussians)._replace(
                    means=start.state.means if means is None else means
                ),
            )
            for start in found
        )

    def _store(self, problem: Problem, mixture: Mixture) -> None:
        super()._store(problem, mixture)
        self._stream = Past.of(problem)._asdict()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "reserve" in state.get("_stream", ()):
            self._stream = migrated(self, state["_stream"])

    @atomic
    @names_missing_option
    def partial_fit(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn from one more chunk of rows, in constant memory.

        The chunks may have any sizes and any order, and early rows count as much as late ones.
        This also goes on from `fit`, or from assigned attributes. A chunk without rows, or without
        weight, changes nothing.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
        """
        self._check_parameters()
        is_first, before = not hasattr(self, "means_"), dict(vars(self))
        X, sample_weight = in_memory_together(X, sample_weight)
        if getattr(X, "shape", ())[:1] == (0,):
            return self
        table = self._read_table(X, reset=is_first)
        if sample_weight is not None and not checked_row_weights(sample_weight, len(table)).any():
            self.__dict__ = before
            return self
        chunk = in_memory(mixture_source(table, sample_weight, self.missing, self.n_jobs))
        chunk = chunk.replace(X=read_only(chunk.X, FLOAT64), dtype=FLOAT64)
        chunk.check_finite()
        if is_first:
            check_no_empty_column(chunk)
        try:
            stream = resumed(self, getattr(self, "_stream", None), chunk)
            stream, found = learn(self, stream, chunk, len(table))
        except NotPositiveDefiniteError as error:
            raise explained(error, chunk, self._kind()) from None
        self._stream = saved(self, stream)
        for warning in found:
            warnings.warn(warning, stacklevel=4)
        return self

    def _n_parameters(self) -> int:
        count, n_features = self._read_means().shape
        sizes = {
            "weights": count - 1,
            "means": count * n_features,
            "covariances": self._kind().n_parameters(count, n_features),
        }
        n_free = sum(size for name, size in sizes.items() if name not in fixed_names(self.fixed))
        return n_free + 2 * self._has_noise  # its weight and its volume

    def _criterion(self, name: str, X: ArrayLike, sample_weight: ArrayLike | None) -> float:
        evidence, source = self._evidence(X, sample_weight)
        for finding in too_little_weight(source):
            warnings.warn(finding, DegenerateFitWarning, stacklevel=3)
        return evidence.criteria(self._n_parameters())[name]

    def bic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The Bayesian information criterion: lower is better. Weights count as rows."""
        return self._criterion("bic", X, sample_weight)

    def aic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Akaike's information criterion: lower is better. Weights count as rows."""
        return self._criterion("aic", X, sample_weight)

    @classmethod
    def from_parameters(
        cls,
        weights: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        covariance_type: str = "full",
        **settings: Any,
    ) -> Self:
        """A fitted mixture with these parameters, in the shapes of the fitted attributes.

        `settings` go to the constructor.
        """
        centres = as_means(means, "means")
        model = cls(len(centres), covariance_type=covariance_type, **settings)
        gaussians = from_covariances(model._kind(), centres, covariances, "covariances", None)
        model._set_parameters(as_mixing_weights(weights, "weights", len(centres)), gaussians)
        model.n_features_in_, model.converged_, model.n_iter_ = centres.shape[1], True, 0
        model.lower_bound_, model.lower_bounds_ = -math.inf, []
        return model

    @classmethod
    def from_sklearn(cls, model: Any) -> Self:
        """A copy of a fitted `sklearn.mixture.GaussianMixture`, with its settings."""
        if not isinstance(model, sklearn.mixture.GaussianMixture):
            raise TypeError(f"model must be a sklearn.mixture.GaussianMixture, got {type(model)}.")
        return _convert(model, cls)

    def to_sklearn(self) -> Any:
        """A fitted `sklearn.mixture.GaussianMixture`. Its defaults take the place of "auto".

        A constrained family becomes the type that has the same shapes.
        """
        if self._has_noise:
            raise ValueError("scikit-learn's mixture has no noise component. Fit with noise=False.")
        model = self._snapshot(covariance_type=self._kind().storage.name)
        return _convert(model, sklearn.mixture.GaussianMixture)

    def _over_columns(self, parameters: Parameters, columns: Array, noise_share: float) -> Self:
        settings = {name: getattr(self, name) for name in ("random_state", "missing", "n_jobs")}
        model = self.from_parameters(*parameters, self._kind().storage.name, **settings)
        if hasattr(self, "feature_names_in_"):
            model.feature_names_in_ = self.feature_names_in_[columns]
        if self._has_noise:
            box = self._box(self._read_means().shape[1])
            is_whole = len(columns) == len(box.widths)
            own = Box.between(box.bounds[:, columns])
            model.noise, model.weights_ = True, model.weights_ * (1 - noise_share)
            model._set_noise(
                own._replace(log_volume=box.log_volume) if is_whole else own, noise_share
            )
        return model

    def _positions(self, columns: Any) -> Array:
        names = getattr(self, "feature_names_in_", None)
        return _distribution.column_positions(columns, self._read_means().shape[1], names)

    def marginal(self, columns: Any) -> Self:
        """The fitted mixture over `columns` alone: positions, names or a Boolean mask."""
        kept = self._positions(columns)
        return self._over_columns(
            _distribution.marginal(self._kind(), self._parameters(), kept),
            kept,
            self._noise_share(),
        )

    def condition(self, columns: Any, values: ArrayLike) -> Self:
        """The fitted mixture over the other columns, given one value for each of `columns`.

        A Series or dict of `values` is read by its labels: column names, or else positions.
        """
        known, model = self._positions(columns), self._parameters()
        rest = (np.bincount(known, minlength=model.means.shape[1]) == 0).nonzero()[0]
        if not len(rest):
            raise ValueError("columns must leave at least one column for the result.")
        names = self.feature_names_in_[known] if hasattr(self, "feature_names_in_") else None
        given = as_parameter(_distribution.in_order_of(known, names, values), "values", known.shape)
        noise_share = 0.0
        if self._has_noise:
            seen = self.marginal(known)._for_plain_rows(self.n_jobs)
            noise_share = min(seen.predict_proba(given[None])[0, -1], _MOST_NOISE)
        return self._over_columns(
            _distribution.conditional(self._kind(), model, known, given, rest), rest, noise_share
        )
