"""The GaussianMixtureClassifier estimator."""

import warnings
from typing import Any, Self

import numpy as np
import scipy.special
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin

from fastmix._data.checks import is_auto
from fastmix._data.dense import ArraySource
from fastmix._data.estimator import Estimator, atomic, row_by_row
from fastmix._data.tables import in_memory_together
from fastmix._data.targets import class_labels, unmasked
from fastmix._data.weights import as_row_weights
from fastmix._engine.memory import Array
from fastmix._gaussian.parameters import as_mixing_weights, log_of
from fastmix.mixture._classes import fit_classes
from fastmix.mixture._distribution import by_label
from fastmix.mixture._gaussian_mixture import GaussianMixture
from fastmix.mixture._input import check_enough_to_fit, names_missing_option


class GaussianMixtureClassifier(ClassifierMixin, Estimator):
    """Classify by Bayes' rule, with a Gaussian mixture for each class.

    Parameters
    ----------
    n_components : "auto", int or sequence of int, default="auto"
        The sizes from which BIC chooses for each class. "auto" is 1 to 5, with at least 10 and
        2 (n_features + 1) rows for each component.
    covariance_type : "auto", str or sequence of str, default="auto"
        The families from which BIC chooses, as in `GaussianMixture`. "auto" tries all 14, and then
        shrinks the covariance of each component's rows towards that of all the classes.
    priors : array-like of shape (n_classes,), optional
        In the order of `classes_`, or a dict or Series by class. Defaults to each class's share of
        the weight.
    missing : {"marginalize", "error"}, default="marginalize"
        "marginalize" takes NaN cells as missing at random.
    reg_covar, random_state, n_jobs
        As in `GaussianMixture`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Those that have any weight.
    priors_ : ndarray of shape (n_classes,)
    mixtures_ : list of GaussianMixture
    best_params_ : list of dict
        The "n_components" and "covariance_type" that BIC chose for each class.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,), if X had column names

    References
    ----------
    Fraley and Raftery (2002), Model-based clustering, discriminant analysis, and density
    estimation.

    Examples
    --------
    >>> from fastmix import GaussianMixtureClassifier
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> GaussianMixtureClassifier(random_state=0).fit(X, y).predict(X[::50]).tolist()
    [0, 1, 2]
    """

    __module__ = "fastmix.mixture"

    def __init__(
        self,
        n_components: Any = "auto",
        *,
        covariance_type: Any = "auto",
        priors: ArrayLike | None = None,
        missing: str = "marginalize",
        reg_covar: float | str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.priors = priors
        self.missing = missing
        self.reg_covar = reg_covar
        self.random_state = random_state
        self.n_jobs = n_jobs

    @atomic
    @names_missing_option
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit each class's mixture to its rows of X. A weight of w counts as w copies."""
        template = GaussianMixture(
            reg_covar=self.reg_covar,
            missing=self.missing,
            random_state=self.random_state,
            n_jobs=self.n_jobs,
        )
        template._check_parameters()
        X, y, sample_weight = in_memory_together(X, y, sample_weight)
        table = self._read_table(X, reset=True)
        self._lend_columns(template)
        weights = as_row_weights(sample_weight, len(table))
        source = ArraySource(table, weights, self.n_jobs, allow_nan=self.missing == "marginalize")
        self.classes_, labels = class_labels(self, y, len(table), source.row_numbers)
        check_enough_to_fit(source)
        shares = np.bincount(labels, source.whole().all_weights())
        priors: Any = shares / shares.sum() if self.priors is None else self.priors
        if hasattr(priors, "keys"):
            priors = by_label(priors, self.classes_.tolist(), "priors", "class")
        self.priors_ = np.array(as_mixing_weights(priors, "priors", len(shares)))
        sizes, types = (
            None if is_auto(each) else each for each in (self.n_components, self.covariance_type)
        )
        self.mixtures_, self.best_params_, found = fit_classes(
            template, source, labels, self.classes_, sizes, types
        )
        for warning in found:
            warnings.warn(warning, stacklevel=4)
        return self

    def _joint_log_likelihood(self, X: ArrayLike) -> Array:
        self._check_fitted("mixtures_")
        # Rounding two large log densities to float32 would lose their difference.
        table = self._read_table(X, reset=False).astype(np.float64, copy=False)
        scores = [each._for_plain_rows(self.n_jobs).score_samples(table) for each in self.mixtures_]
        return np.column_stack(scores) + log_of(self.priors_)

    def _trial(self, n_features: int) -> tuple[Estimator, Array]:
        self._check_fitted("mixtures_")
        return self, self.mixtures_[0].means_[:1]

    @row_by_row
    def predict(self, X: ArrayLike) -> Array:
        """The most probable class of each row, of shape (n_samples,)."""
        best = self._joint_log_likelihood(X).argmax(axis=1)
        return self.classes_[best]

    @row_by_row
    def predict_log_proba(self, X: ArrayLike) -> Array:
        """The logarithm of `predict_proba`, which stays finite where that underflows."""
        return scipy.special.log_softmax(self._joint_log_likelihood(X), axis=1)

    @row_by_row
    def predict_proba(self, X: ArrayLike) -> Array:
        """Each class's probability for each row, of shape (n_samples, n_classes)."""
        return scipy.special.softmax(self._joint_log_likelihood(X), axis=1)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of the rows, or of their weight, that `predict` gets right."""
        X, y, sample_weight = in_memory_together(X, y, sample_weight)
        return super().score(X, unmasked(y, "y"), unmasked(sample_weight, "sample_weight"))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "marginalize"
        return tags
