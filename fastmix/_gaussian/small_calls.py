"""Calls on few rows, through buffers that each thread keeps with their kernels bound.

Each returns None unless its arguments are plain arrays with nothing wrong or unusual about them.
"""

from typing import Any

import numpy as np

from fastmix._data.checks import FLOAT32, FLOAT64
from fastmix._data.sources import ALL_ONES
from fastmix._engine.elementary import LOWEST_EXPONENT
from fastmix._engine.launch import bind
from fastmix._engine.memory import Array, read_only, reused
from fastmix._gaussian.covariance import CovarianceType
from fastmix._gaussian.packing import careful_input, careful_model
from fastmix._gaussian.plan import most_small_rows
from fastmix._kernels.gaussian import passes
from fastmix._kernels.gaussian.scatter import DiagonalSums, FullSums
from fastmix._kernels.gaussian.small_calls import Query, Weighing, answer, weigh

_NO_ROWS, _NO_VALUES, _NO_LABELS = np.empty((0, 0)), np.empty(0), np.empty(0, np.int64)


def _is_plain(values: Any, shape: tuple[int, ...]) -> bool:
    return type(values) is np.ndarray and values.shape == shape and values.dtype.char in "dfl"


def _assignable(kind: CovarianceType, stack: Array) -> Array:
    """A view of a stack to which values in scikit-learn's shape can be assigned."""
    return stack[:, 0].T if kind.is_isotropic else kind.from_stored(stack)


class _BoundQuery:
    def __init__(
        self,
        kind: CovarianceType,
        shape: tuple[int, int],
        span: int,
        has_gaps: bool,
        wanted: tuple[bool, bool, bool],
    ) -> None:
        self.shape, sizes = kind.shape(*shape), kind.sizes(*shape, has_gaps, span)
        query = self.query = Query(sizes)
        self.nbytes = query.nbytes
        self.spreads = [_assignable(kind, stack) for stack in (query.factors, query.covariances)]
        results = query.by_component, query.scores, query.labels
        out = passes.Output(
            *(
                result if is_wanted else result[:0]
                for result, is_wanted in zip(results, wanted, strict=True)
            )
        )
        data, work = careful_input(sizes, query.X, ALL_ONES, by_column=False)
        self.bound = bind(
            query.job,
            passes.evaluate,
            data,
            careful_model(query.model),
            0.0,
            LOWEST_EXPONENT[FLOAT64],
            work,
            out,
            query.alarms,
        )


_bound_query = reused(_BoundQuery)


def evaluate_small(
    X: Array,
    kind: CovarianceType,
    weights: Any,
    means: Any,
    spreads: Any,
    wanted: tuple[bool, bool, bool],
    form: int,
    *,
    has_covariances: bool = False,
    allows_nan: bool = False,
) -> tuple[Array, Array, Array] | None:
    """The `wanted` fields of `passes.Output`. `spreads` are factors, unless it `has_covariances`.

    `weights` have the given `form`. They may be one number for all.
    """
    if not (type(means) is np.ndarray and means.ndim == 2 and means.size):
        return None
    (n_rows, n_features), count = X.shape, len(means)
    span = most_small_rows(kind, means.shape)
    if n_rows > span or not _is_plain(means, (count, n_features)):
        return None
    own = _bound_query(kind.storage, means.shape, span, allows_nan, wanted)
    if not (
        _is_plain(spreads, own.shape) and (type(weights) is float or _is_plain(weights, (count,)))
    ):
        return None
    query = own.query
    query.X[:n_rows], query.weights[:], query.means[:] = X, weights, means
    own.spreads[has_covariances][:] = spreads
    if not answer(query, n_rows, form, has_covariances, wanted[1]):
        return None
    if X.dtype.char != "f":
        return _results(query, n_rows, wanted, FLOAT64)
    with np.errstate(over="ignore"):  # a log density may be -inf in float32
        return _results(query, n_rows, wanted, FLOAT32)


def _results(
    query: Query, n_rows: int, wanted: tuple[bool, bool, bool], dtype: np.dtype
) -> tuple[Array, Array, Array]:
    return (
        query.by_component[:n_rows].astype(dtype) if wanted[0] else _NO_ROWS,
        query.scores[:n_rows].astype(dtype) if wanted[1] else _NO_VALUES,
        query.labels[:n_rows].copy() if wanted[2] else _NO_LABELS,
    )


def _most_weighed_rows(kind: CovarianceType, shape: tuple[int, int]) -> int:
    """The general path for moments has more to prepare than that for densities."""
    return 3 * most_small_rows(kind, shape)


class _BoundWeighing:
    def __init__(self, kind: CovarianceType, shape: tuple[int, int], span: int) -> None:
        sizes = kind.sizes(*shape, span=span)
        own = self.weighing = Weighing(sizes)
        self.nbytes = own.nbytes
        data, work = careful_input(sizes, own.X, ALL_ONES, by_column=False)
        sums = (FullSums if kind.has_matrices else DiagonalSums)(own.references, own.tables)
        self.bound = bind(
            own.job,
            passes.sum_given,
            data,
            read_only(own.resp),
            np.zeros(shape[0]),
            work,
            sums,
            own.alarms,
        )


_bound_weighing = reused(_BoundWeighing)


def moments_of_small(
    X: Array, kind: CovarianceType, resp: Array
) -> tuple[Array, Array, Array] | None:
    """The fields of `Moments`, for tables of equal length."""
    n_rows, shape = len(X), (resp.shape[1], X.shape[1])
    if n_rows > (span := _most_weighed_rows(kind, shape)):
        return None
    own = _bound_weighing(kind, shape, span).weighing
    own.X[:n_rows], own.resp[:n_rows] = X, resp
    if not weigh(own, n_rows):
        return None
    return own.mass.copy(), own.means.copy(), kind.constrained(own.covariances).copy()
