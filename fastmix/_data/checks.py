"""Turning what callers pass into arrays, or into errors that name the argument and the cause."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
import proclimits
from sklearn.utils import check_array, check_random_state

from fastmix._data.reductions import all_finite, all_of
from fastmix._engine.memory import Array, read_only

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_SURELY_FITS = 1 << 26


def float_dtype(dtype: np.dtype) -> np.dtype:
    """float32 stays float32, in either byte order. Every other number is read as float64."""
    return FLOAT32 if dtype.kind == "f" and dtype.itemsize == 4 else FLOAT64


def is_plain_table(X: Any) -> bool:
    """Whether X needs none of scikit-learn's conversions, which cost more than a small query."""
    return (
        type(X) in (np.ndarray, np.memmap) and X.ndim == 2 and X.dtype.kind in "fiub" and X.size > 0
    )


def _starts_sparse(frame: Any) -> bool:
    """Asking the whole frame would look at every column."""
    return (
        hasattr(frame, "iloc")
        and len(frame.columns) > 0
        and hasattr(frame.iloc[:, 0].array, "sp_index")
    )


def as_table(X: Any, name: str = "X", *, sparse: bool = False) -> Any:
    """A non-empty 2-D numeric array of any dtype and order, or CSR if `sparse` allows.

    Values are not scanned here: kernels notice NaN and inf on their way, at no cost.
    """
    if is_plain_table(X):
        return X
    # Plain numeric frames. Sparse ones would become dense, so they go the long way if wanted.
    if (
        hasattr(X, "columns")
        and not (sparse and _starts_sparse(X))
        and is_plain_table(values := np.asarray(X))
    ):
        return values
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(float_dtype(X.dtype)), np.nan)
    if getattr(getattr(X, "dtype", None), "kind", None) in ("m", "M"):
        raise ValueError(f"{name} holds dates or durations. Convert them to numbers first.")
    try:
        return check_array(
            X,
            accept_sparse="csr" if sparse else False,
            dtype=[np.float64, np.float32],
            ensure_all_finite=False,
            input_name=name,
        )
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{name} is not a table of numbers. {error}") from error


class NaNError(ValueError):
    pass


def check_finite(
    X: Array, name: str = "X", row_numbers: Any = None, *, allow_nan: bool = False
) -> None:
    """Name the first cell that is NaN or inf. `row_numbers` maps X's rows to the caller's."""
    is_valid = ~np.isinf(X) if allow_nan else np.isfinite(X)
    if not all_of(is_valid):
        row, column = np.unravel_index(np.argmin(is_valid), X.shape)
        error, value = (NaNError, "NaN") if np.isnan(X[row, column]) else (ValueError, "infinity")
        number = row if row_numbers is None else row_numbers[row]
        raise error(f"Input {name} contains {value} at row {number}, column {column}.")


def as_parameter(values: Any, name: str, shape: tuple[int, ...] | None = None) -> Array:
    """A finite float64 array of model parameters."""
    try:
        array = np.asarray(values)
        array = read_only(
            array.astype(float)
            if array.dtype == object
            else array.astype(float, casting="same_kind", copy=False)
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers. {error}") from error
    if shape is not None and array.shape != shape:
        raise ValueError(f"{name} should have the shape {shape}, but has {array.shape}.")
    if not all_finite(array):
        raise ValueError(f"{name} contains NaN or infinity.")
    return array


def is_dask(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__")  # a data frame would search its column names


def shaped_row_weights(sample_weight: Any, n_rows: int) -> Any:
    """One weight for each row, or None. Large and lazy arrays are neither read nor copied."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, Real):
        return np.broadcast_to(float(sample_weight), n_rows)
    if not (is_dask(sample_weight) or type(sample_weight) in (np.ndarray, np.memmap)):
        sample_weight = as_parameter(sample_weight, "sample_weight")
    if sample_weight.shape != (n_rows,):
        raise ValueError(
            f"sample_weight should have the shape {(n_rows,)}, but has {sample_weight.shape}."
        )
    return sample_weight


def checked_row_weights(weights: Any, n_rows: int, first_row: int = 0) -> Array:
    weights = as_parameter(weights, "sample_weight", (n_rows,))
    if weights.min() < 0:
        raise ValueError(f"sample_weight is negative at row {first_row + np.argmax(weights < 0)}.")
    return weights


def as_row_weights(sample_weight: Any, n_rows: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = checked_row_weights(
        sample_weight if is_dask(sample_weight) else shaped_row_weights(sample_weight, n_rows),
        n_rows,
    )
    if not weights.any():
        raise ValueError("sample_weight must hold a non-zero weight, but all weights are zero.")
    return weights


def as_random_state(random_state: Any) -> np.random.RandomState:
    try:
        return check_random_state(random_state)
    except ValueError as error:
        raise ValueError(f"random_state must be None, a seed or a RandomState. {error}") from error


def check_integer(value: Any, name: str, minimum: int) -> None:
    if not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {value!r}.")


def check_non_negative(value: Any, name: str, *, finite: bool = True) -> None:
    if not isinstance(value, Real) or not float(value) >= 0 or (finite and math.isinf(value)):
        raise ValueError(f"{name} must be a non-negative number, got {value!r}.")


def check_option(value: Any, name: str, options: Collection[str]) -> None:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}.")


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def check_flag(value: Any, name: str) -> None:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, got {value!r}.")


def check_output_size(n_bytes: int, what: str) -> None:
    """Raise MemoryError if `n_bytes` exceeds the container's limit or the machine's memory."""
    if n_bytes <= _SURELY_FITS:
        return
    budget = proclimits.get_memory_budget()
    memory = budget.limit if budget else proclimits.get_machine_memory_bytes()
    if memory is not None and n_bytes > memory:
        raise MemoryError(
            f"{what} would take {n_bytes / 2**30:,.1f} GiB, "
            f"but this process may use {memory / 2**30:,.1f} GiB."
        )
