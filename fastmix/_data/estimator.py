"""What every estimator shares: reading input, failing cleanly and pickling."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Self, TypeVar, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from fastmix._data.errors import ColumnError
from fastmix._data.reading import as_any_table
from fastmix._data.tables import as_table, in_memory_in_order, is_dask, is_plain_table
from fastmix._engine.memory import Array
from fastmix._engine.threads import check_n_jobs

Method = TypeVar("Method", bound=Callable[..., Any])

FORMAT_VERSION = 2
_FORMAT_KEY = "_fastmix_format"


def atomic(method: Method) -> Method:
    """Leave the estimator as it was if the method fails or is interrupted."""

    @functools.wraps(method)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = dict(vars(self))
        try:
            return method(self, *args, **kwargs)
        except BaseException as error:
            self.__dict__ = before
            if isinstance(error, ColumnError):
                error.add_name_from_call(method, (self, *args), kwargs)
            raise

    return cast(Method, guarded)


def _lazy_results(estimator: Any, method: Callable[..., Any], X: Any, settings: dict) -> Any:
    from fastmix._data.dask_table import threads_per_task

    table = estimator._read_table(X, reset=False, lazy=True)
    # A snapshot: the results must not change if the estimator is fitted again or edited.
    model = estimator._for_plain_rows(threads_per_task(estimator.n_jobs))
    model.verbose = 0
    vars(model).pop("labels_", None)
    for name, value in vars(model).items():
        if name.endswith("_") and isinstance(value, np.ndarray):
            setattr(model, name, value.copy())
    by_row = {name: value for name, value in settings.items() if np.ndim(value)}
    call = functools.partial(method, **{**settings, **dict.fromkeys(by_row, 0)})
    # A trial gives the results' shapes and dtypes, and reports bad settings at once.
    trial_model, trial_row = model._trial(table.shape[1])
    example = call(trial_model, trial_row.astype(table.dtype))
    return table.map_rows(functools.partial(call, model), example, by_row)


def row_by_row(method: Method) -> Method:
    """Give a method whose results have one row for each row of X lazy results on Dask input.

    Any other argument that is an array must have one value for each row.
    """

    @functools.wraps(method)
    def lazy_on_dask(self: Any, X: Any = None, *args: Any, **kwargs: Any) -> Any:
        if is_dask(X):
            given = inspect.signature(method).bind(self, X, *args, **kwargs).arguments
            return _lazy_results(self, method, X, dict(list(given.items())[2:]))
        try:
            return method(self, X, *args, **kwargs)
        except ColumnError as error:
            error.add_name(X)
            raise

    return cast(Method, lazy_on_dask)


@functools.cache
def _defaults(constructor: Callable[..., None]) -> dict[str, Any]:
    parameters = inspect.signature(constructor).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}


class Estimator(BaseEstimator):
    n_jobs: int | None
    feature_names_in_: Array
    # Attributes that depend on the CPU or on private classes. Pickles leave them to `_derive`.
    _derived: tuple[str, ...] = ()

    def _derive(self) -> None:
        """Set the `_derived` attributes from the other fitted ones."""

    def _snapshot(self, **changes: Any) -> Self:
        """A copy that shares this estimator's arrays and index."""
        model = object.__new__(type(self))
        model.__dict__ = vars(self) | changes
        return model

    def _lend_columns(self, model: "Estimator") -> None:
        """Give an inner model this one's width and column names."""
        for name in {"n_features_in_", "feature_names_in_"} & set(vars(self)):
            setattr(model, name, getattr(self, name))

    def _for_plain_rows(self, n_jobs: int | None) -> Self:
        """A snapshot for rows whose column names have been checked and dropped."""
        model = self._snapshot(n_jobs=n_jobs)
        model.__dict__.pop("feature_names_in_", None)
        return model

    def _trial(self, n_features: int) -> tuple["Estimator", Array]:
        """A model with results of the same form, and one row for which it has a result."""
        return self, np.zeros((1, n_features))

    def _read_table(self, X: Any, *, reset: bool, sparse: bool = False, lazy: bool = False) -> Any:
        """Convert X, and record (`reset`) or check its width and column names.

        Dask input stays where it is if `lazy`, and is otherwise read into memory.
        """
        check_n_jobs(self.n_jobs)
        if is_plain_table(X) and not hasattr(self, "feature_names_in_"):
            if reset:
                self.n_features_in_ = X.shape[1]
            if X.shape[1] == getattr(self, "n_features_in_", X.shape[1]):
                return X
        if is_dask(X) and lazy:
            partitions = as_any_table(X)
            validate_data(self, partitions.header, reset=reset, skip_check_array=True)
            return partitions
        X = in_memory_in_order(X)
        table = as_table(X, sparse=sparse)
        names = list(getattr(X, "columns", ()))
        if set(map(type, names)) == {str} and len(set(names)) == len(names):
            self._match_names(X, names, reset)
        else:
            validate_data(self, X if names else table, reset=reset, skip_check_array=True)
        return table

    def _match_names(self, X: Any, names: list[str], reset: bool) -> None:
        """scikit-learn takes longer over this than a small fit does, so it only words errors."""
        if reset:
            self.feature_names_in_, self.n_features_in_ = np.array(names, object), len(names)
        elif names != list(getattr(self, "feature_names_in_", ())):
            validate_data(self, X, reset=False, skip_check_array=True)
            if hasattr(self, "feature_names_in_"):  # its older versions overlook Polars' names
                raise ValueError("X must have the columns that fit had, in the same order.")

    def _check_fitted(self, attribute: str) -> None:
        if not hasattr(self, attribute):  # scikit-learn's check is too slow for one-row calls
            check_is_fitted(self, attribute)

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: value for name, value in vars(self).items() if name not in self._derived}
        return {**kept, _FORMAT_KEY: FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        version = state[_FORMAT_KEY]
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This model was saved in format {version}, and this fastmix reads formats up to "
                f"{FORMAT_VERSION}. Upgrade fastmix."
            )
        self.__dict__.update(
            _defaults(type(self).__init__)
        )  # for parameters that came after the pickle
        self.__dict__.update({name: value for name, value in state.items() if name != _FORMAT_KEY})
        if "n_features_in_" in state:
            self._derive()
