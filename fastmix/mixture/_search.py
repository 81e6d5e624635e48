"""Choosing the number of components and the covariance type."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from fastmix._data.checks import check_integer, check_option
from fastmix._data.estimator import Estimator, atomic
from fastmix._data.randomness import as_seed
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import FAMILIES
from fastmix.mixture._diagnosis import (
    SPIKE_REMEDY,
    as_warnings,
    listing,
    too_little_weight,
)
from fastmix.mixture._gaussian_mixture import GaussianMixture
from fastmix.mixture._grid import fit_grid, grid_of, rank
from fastmix.mixture._input import (
    names_missing_option,
    source_to_fit,
)
from fastmix.mixture._scoring import CRITERIA
from fastmix.mixture._slopes import profile_table

_GRID_SETTINGS = ("n_components", "covariance_types", "criterion", "verbose")


class GaussianMixtureSearch(DensityMixin, Estimator):
    """Fit a Gaussian mixture for every size and covariance type, and keep the best.

    A collapsed fit, with a spike on one value or many rows in tiny components, cannot win.

    Parameters
    ----------
    n_components : int or sequence of int, default=1 to 9
        An integer is that one size. Sizes above the number of rows are skipped.
    covariance_types : str or sequence of str, default=all 14 families
        As in `GaussianMixture`. Results use scikit-learn's name for a family that has one.
    criterion : {"bic", "aic", "icl"}, default="bic"
        Lower is better. "icl" adds to BIC a penalty for rows whose component is uncertain.
    tol, reg_covar, max_iter, n_init, init_params, missing, noise, random_state, n_jobs
        For every fit, as in `GaussianMixture`.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    best_estimator_ : GaussianMixture
    best_params_ : dict
        Its "n_components" and "covariance_type".
    best_index_ : int
        Its place in `results_`.
    results_ : dict of ndarray
        For `pandas.DataFrame`, with a row for each fit: n_components, covariance_type,
        log_likelihood, n_parameters, bic, aic, icl, rounding_penalty, converged, collapsed and
        n_iter. The penalty, 0 on continuous columns, is added to the criterion for the ranking.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,), if X had column names
    """

    __module__ = "fastmix.mixture"
    _draws_one_seed = True

    def __init__(
        self,
        n_components: Any = (1, 2, 3, 4, 5, 6, 7, 8, 9),
        covariance_types: Any = tuple(FAMILIES),
        criterion: str = "bic",
        *,
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int = 1,
        init_params: str = "auto",
        missing: str = "error",
        noise: bool = False,
        random_state: Any = None,
        verbose: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_types = covariance_types
        self.criterion = criterion
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.missing = missing
        self.noise = noise
        self.random_state = random_state
        self.verbose = verbose
        self.n_jobs = n_jobs

    def _model(self) -> GaussianMixture:
        return GaussianMixture(
            **{key: value for key, value in self.get_params().items() if key not in _GRID_SETTINGS}
        )

    def _check_parameters(self) -> None:
        check_option(self.criterion, "criterion", CRITERIA)
        check_integer(self.verbose, "verbose", 0)
        self._model()._check_parameters()

    @names_missing_option
    def _fit(self, X: ArrayLike, sample_weight: ArrayLike | None) -> list[Warning]:
        self._check_parameters()
        table = self._read_table(X, reset=True, lazy=True)
        source = source_to_fit(table, sample_weight, self.missing, self.n_jobs)
        grid = grid_of(source, self.n_components, self.covariance_types, "covariance_types")
        template, columns = self._model(), profile_table(source, find_relations=True)
        template.random_state = as_seed(self.random_state)
        self._lend_columns(template)
        entries = fit_grid(template, source, columns, grid, self.criterion, self.verbose)
        rows, spikes = [entry.row for entry in entries], [entry.spikes for entry in entries]
        # Ties go to the first in the grid, so a winner is always one that was fitted as itself.
        self.best_index_ = min(range(len(rows)), key=lambda i: rank(rows[i], self.criterion))
        self.best_estimator_, problem, run, best, _ = entries[self.best_index_]
        self.best_estimator_.random_state = self.random_state
        self.results_ = {key: np.array([row[key] for row in rows]) for key in rows[0]}
        self.best_params_ = {
            key: rows[self.best_index_][key] for key in ("n_components", "covariance_type")
        }
        self.n_iter_ = self.best_estimator_.n_iter_
        findings = too_little_weight(source)
        if best["collapsed"]:
            findings.append("Every fit collapsed, so the simplest was chosen.")
        else:
            findings += self._sizes_ruled_out(np.array(spikes)) + self._at_the_edge()
        findings += self.best_estimator_._findings(problem, run, self).values()
        return as_warnings(self.best_estimator_._unconverged(), findings)

    @atomic
    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit every model to X, of shape (n_samples, n_features). Weights count as rows."""
        for warning in self._fit(X, sample_weight):
            warnings.warn(warning, stacklevel=3)
        return self

    def _at_the_edge(self) -> list[str]:
        """A sentence if the largest of several sizes has won."""
        sizes = self.results_["n_components"]
        if not sizes.min() < sizes[self.best_index_] == sizes.max():
            return []
        return [
            f"The best model has {sizes.max()} components, the largest size tried. "
            "Add larger sizes to n_components."
        ]

    def _sizes_ruled_out(self, spikes: Array) -> list[str]:
        """A sentence on any size that would have won, had not all its fits collapsed on a value.

        `spikes` says for each fit and column whether a component sits on one value there.
        """
        sizes, has_spike = self.results_["n_components"], spikes.any(axis=1)
        scores = self.results_[self.criterion] + self.results_["rounding_penalty"]
        is_lost = has_spike & ~np.isin(sizes, sizes[~self.results_["collapsed"]])
        is_lost &= scores < scores[self.best_index_]
        if not is_lost.any():
            return []
        names = getattr(self, "feature_names_in_", None)
        first = sizes[is_lost].min()
        columns = listing(
            "column", np.flatnonzero(spikes[is_lost & (sizes == first)].any(axis=0)), names
        )
        return [
            f"With {first} components the score is better, but the fits collapsed on one value "
            f"of {columns}, and could not win. {SPIKE_REMEDY}."
        ]

    def _best(self) -> GaussianMixture:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    def fit_predict(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Array:
        """`fit`, then `predict` on the same rows."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def predict(self, X: ArrayLike) -> Array:
        """The best model's most probable component for each row."""
        return self._best().predict(X)

    def predict_proba(self, X: ArrayLike) -> Array:
        """The best model's probabilities, of shape (n_samples, n_components)."""
        return self._best().predict_proba(X)

    def score_samples(self, X: ArrayLike) -> Array:
        """Each row's log-likelihood under the best model."""
        return self._best().score_samples(X)

    def score(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """The mean log-likelihood under the best model."""
        return self._best().score(X, sample_weight=sample_weight)

    def impute(self, X: ArrayLike, return_std: bool = False) -> Any:
        """The best model's `impute`: a copy of X with conditional means in place of NaN."""
        return self._best().impute(X, return_std)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[Array, Array]:
        """Rows drawn from the best model, and the component of each."""
        return self._best().sample(n_samples, random_state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "marginalize"
        return tags
