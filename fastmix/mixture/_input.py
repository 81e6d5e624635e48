"""Reading what a fit is given: rows that may have gaps, and parameters to start from or to fix."""

import functools
import typing
from typing import Any

import numpy as np

from fastmix._data.checks import as_parameter, check_option
from fastmix._data.errors import ColumnError, NaNError
from fastmix._data.estimator import Method
from fastmix._data.reading import source_for
from fastmix._data.sources import RowSource
from fastmix._gaussian.covariance import CovarianceType
from fastmix._gaussian.parameters import as_mixing_weights, from_precisions
from fastmix.mixture._em import NOTHING, Given

MISSING_OPTIONS = ("error", "marginalize")
_START_OF = {"weights": "weights_init", "means": "means_init", "covariances": "precisions_init"}


def names_missing_option(method: Method) -> Method:
    """Add the remedy to an error about NaN, on the estimators that have it."""

    @functools.wraps(method)
    def explained(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(self, *args, **kwargs)
        except NaNError as error:
            owner = "" if "missing" in vars(self) else " on a GaussianMixture"
            error.args = (f'{error} To treat NaN as missing, set missing="marginalize"{owner}.',)
            raise

    return typing.cast(Method, explained)


def mixture_source(table: Any, sample_weight: Any, missing: str, n_jobs: int | None) -> RowSource:
    check_option(missing, "missing", MISSING_OPTIONS)
    return source_for(table, sample_weight, n_jobs, allow_nan=missing == "marginalize")


def check_no_empty_column(source: RowSource) -> None:
    if source.has_gaps:
        is_empty = source.reduce(lambda block: np.isnan(block.X).all(axis=0), np.logical_and, 1)
        if is_empty.any():
            column = int(is_empty.argmax())
            message = f"X holds only NaN in column {column}, so it cannot be fitted."
            raise ColumnError(message, "X", column)


def check_enough_to_fit(source: RowSource) -> None:
    if source.n_observations < 2:
        raise ValueError("X has 1 sample, and a mixture needs at least 2.")
    check_no_empty_column(source)


def source_to_fit(table: Any, sample_weight: Any, missing: str, n_jobs: int | None) -> RowSource:
    """A `mixture_source` that has enough to fit."""
    check_enough_to_fit(source := mixture_source(table, sample_weight, missing, n_jobs))
    return source


def fixed_names(fixed: Any) -> list[str]:
    """The parameters that `fixed` names."""
    is_several = isinstance(fixed, list | tuple | set | frozenset | np.ndarray)
    names = list(fixed) if is_several else [] if fixed is None else [fixed]
    for name in names:
        check_option(name, "fixed", _START_OF)
    return names


def fixed_part(given: Given, fixed: Any) -> Given:
    """The parameters that `fixed` names, which must all be given."""
    if not (names := fixed_names(fixed)):
        return NOTHING
    parts = dict(zip(_START_OF, given, strict=True))
    for name in names:
        if parts[name] is None:
            raise ValueError(f'fixed holds "{name}", so {_START_OF[name]} must be given.')
    kept: list[Any] = [part if name in names else None for name, part in parts.items()]
    return Given(*kept)


def read_given(
    kind: CovarianceType,
    shape: tuple[int, int],
    weights: Any,
    means: Any,
    precisions: Any,
    n_jobs: int | None,
) -> Given:
    if weights is None and means is None and precisions is None:
        return NOTHING
    return Given(
        None if weights is None else as_mixing_weights(weights, "weights_init", shape[0]),
        None if means is None else as_parameter(means, "means_init", shape),
        None
        if precisions is None
        else from_precisions(kind, np.zeros(shape), precisions, "precisions_init", n_jobs),
    )
