"""Choosing the number of components and the covariance type."""

import copy
import warnings
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from fastmix._data.checks import check_integer, check_option
from fastmix._data.estimator import Estimator, atomic
from fastmix._data.progress import progress
from fastmix._data.randomness import as_seed
from fastmix._data.sources import RowSource
from fastmix._engine.memory import Array
from fastmix._engine.tasks import map_on_threads
from fastmix._engine.threads import thread_count
from fastmix._gaussian.covariance import COVARIANCE_TYPES
from fastmix._kernels.gaussian.degeneracy import Collapses
from fastmix.mixture._diagnosis import (
    SPIKE_REMEDY,
    as_warnings,
    collapses,
    has_collapsed,
    listing,
    too_little_weight,
)
from fastmix.mixture._em import Problem, Run
from fastmix.mixture._gaussian_mixture import GaussianMixture
from fastmix.mixture._input import (
    names_missing_option,
    source_to_fit,
)
from fastmix.mixture._scoring import CRITERIA, rounding_penalty, weigh_evidence
from fastmix.mixture._slopes import profile_table

_GRID_SETTINGS = ("n_components", "covariance_types", "criterion", "verbose")
_MOST_BORROWING = 0.05  # of the rows, in components that owe their width to the others
_SMALL_CELLS = 1 << 18


class _Entry(NamedTuple):
    model: GaussianMixture
    problem: Problem
    run: Run
    row: dict[str, Any]  # of `results_`
    spikes: Array  # for each column, whether a component sits on one value there


def _as_list(values: Any, name: str) -> list[Any]:
    listed = list(values) if np.iterable(values) and not isinstance(values, str) else [values]
    if not listed:
        raise ValueError(f"{name} must not be empty.")
    return listed


class GaussianMixtureSearch(DensityMixin, Estimator):
    """Fit a Gaussian mixture for every size and covariance type, and keep the best.

    A collapsed fit, with a spike on one value or many rows in tiny components, cannot win.

    Parameters
    ----------
    n_components : int or sequence of int, default=1 to 9
        An integer is that one size. Sizes above the number of rows are skipped.
    covariance_types : str or sequence of str, default=all four
    criterion : {"bic", "aic", "icl"}, default="bic"
        Lower is better. "icl" adds to BIC a penalty for rows whose component is uncertain.
    tol, reg_covar, max_iter, n_init, init_params, missing, random_state, n_jobs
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
        covariance_types: Any = ("full", "tied", "diag", "spherical"),
        criterion: str = "bic",
        *,
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int = 1,
        init_params: str = "auto",
        missing: str = "error",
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
        self.random_state = random_state
        self.verbose = verbose
        self.n_jobs = n_jobs

    def _grid(self, source: RowSource) -> list[tuple[int, str]]:
        sizes = _as_list(self.n_components, "n_components")
        types = _as_list(self.covariance_types, "covariance_types")
        for size in sizes:
            check_integer(size, "n_components", 1)
        for name in types:
            check_option(name, "covariance_types", COVARIANCE_TYPES)
        source.check_enough_rows(min(sizes), "n_components")
        grid = ((int(size), str(name)) for name in types for size in sizes if size <= source.n_rows)
        return list(dict.fromkeys(grid))

    def _model(self) -> GaussianMixture:
        return GaussianMixture(
            **{key: value for key, value in self.get_params().items() if key not in _GRID_SETTINGS}
        )

    def _check_parameters(self) -> None:
        check_option(self.criterion, "criterion", CRITERIA)
        check_integer(self.verbose, "verbose", 0)
        self._model()._check_parameters()

    def _fit_grid(self, source: RowSource, grid: list[tuple[int, str]]) -> list[_Entry]:
        """A small table's models are fitted side by side. A large one's each have all threads."""
        columns, template = profile_table(source, find_relations=True), self._model()
        template.random_state = as_seed(self.random_state)
        is_small = source.is_resident and source.n_rows * source.n_features <= _SMALL_CELLS
        n_threads = thread_count(self.n_jobs) if is_small else 1
        if n_threads > 1:
            source = copy.copy(source)
            source.n_jobs = source.sample_n_jobs = 1

        def fit(cell: tuple[int, str]) -> _Entry:
            model = template._snapshot(n_components=cell[0], covariance_type=cell[1])
            problem, run = model._fit_source(source, columns)
            kept = problem.replace(columns=columns), run._replace(mixture=run.mixture.copy())
            entry = _entry(model, *kept)
            model.random_state = self.random_state
            advance()
            return entry

        # On one column, all the types that share no covariance are the same model.
        firsts: dict[tuple[int, Any], tuple[int, str]] = {}
        fitted_as = [
            firsts.setdefault(
                (size, name if source.n_features > 1 else COVARIANCE_TYPES[name].is_shared),
                (size, name),
            )
            for size, name in grid
        ]
        largest_first = sorted(firsts.values(), reverse=True)  # no thread ends on a long fit alone
        with progress(self.verbose, "Search", "models", len(firsts)) as advance:
            entries = dict(
                zip(largest_first, map_on_threads(fit, largest_first, n_threads), strict=True)
            )
        # Ties go to the first in the grid, so a winner is always one that was fitted as itself.
        return [
            entries[cell]._replace(row=entries[cell].row | {"covariance_type": name})
            for cell, (_, name) in zip(fitted_as, grid, strict=True)
        ]

    @names_missing_option
    def _fit(self, X: ArrayLike, sample_weight: ArrayLike | None) -> list[Warning]:
        self._check_parameters()
        table = self._read_table(X, reset=True, lazy=True)
        source = source_to_fit(table, sample_weight, self.missing, self.n_jobs)
        entries = self._fit_grid(source, self._grid(source))
        rows, spikes = [entry.row for entry in entries], [entry.spikes for entry in entries]
        self.best_index_ = min(range(len(rows)), key=lambda i: _rank(rows[i], self.criterion))
        self.best_estimator_, problem, run, best, _ = entries[self.best_index_]
        self.results_ = {key: np.array([row[key] for row in rows]) for key in rows[0]}
        self.best_params_ = {
            key: rows[self.best_index_][key] for key in ("n_components", "covariance_type")
        }
        for name in {"n_features_in_", "feature_names_in_"} & set(vars(self)):
            setattr(self.best_estimator_, name, getattr(self, name))
        self.n_iter_ = self.best_estimator_.n_iter_
        findings = too_little_weight(source)
        if best["collapsed"]:
            findings.append("Every fit collapsed, so the simplest was chosen.")
        else:
            findings += self._sizes_ruled_out(np.array(spikes))
        findings += self.best_estimator_._findings(problem, run, self)
        return as_warnings(self.best_estimator_._unconverged(), findings)

    @atomic
    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit every model to X, of shape (n_samples, n_features). Weights count as rows."""
        for warning in self._fit(X, sample_weight):
            warnings.warn(warning, stacklevel=3)
        return self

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

    def impute(self, X: ArrayLike) -> Array:
        """A copy of X with the best model's conditional means in place of NaN."""
        return self._best().impute(X)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[Array, Array]:
        """Rows drawn from the best model, and the component of each."""
        return self._best().sample(n_samples, random_state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "marginalize"
        return tags


def _rank(result: dict[str, Any], criterion: str) -> tuple[bool, float]:
    if result["collapsed"]:  # its criterion means nothing, so the simplest such fit is the best
        return True, result["n_parameters"]
    return False, result[criterion] + result["rounding_penalty"]


def _is_mended(problem: Problem, run: Run, collapsed: Collapses) -> bool:
    """Whether only a few stray rows had collapsed, to which shrinkage has given a width."""
    return bool(
        run.mixture.weights @ collapsed.on_few_rows <= _MOST_BORROWING
        and not collapsed.on_one_value.any()
        and not has_collapsed(problem, run)
    )


def _entry(model: GaussianMixture, problem: Problem, run: Run) -> _Entry:
    collapsed = (
        collapses(problem, run.unshrunk, reads_rows=True) if run.may_have_collapsed else None
    )
    mixture, n_parameters = run.mixture, model._n_parameters()
    evidence = weigh_evidence(
        problem.source, mixture.gaussians, mixture.log_weights, with_doubt=True
    )
    row = {
        "n_components": model.n_components,
        "covariance_type": model.covariance_type,
        "log_likelihood": evidence.log_likelihood,
        "n_parameters": n_parameters,
        **evidence.criteria(n_parameters),
        "rounding_penalty": rounding_penalty(
            mixture, problem.profile, evidence.n_rows, problem.source.n_jobs
        ),
        "converged": run.converged,
        "collapsed": collapsed is not None and not _is_mended(problem, run, collapsed),
        "n_iter": model.n_iter_,
    }
    spikes = collapsed.on_one_value if collapsed else np.zeros((1, problem.source.n_features), bool)
    return _Entry(model, problem, run, row, np.logical_or.reduce(spikes))
