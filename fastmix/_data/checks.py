"""Turning what callers pass into arrays, or into errors that name the argument and the cause."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
import proclimits
from sklearn.utils import check_array, check_random_state

from fastmix._data.errors import ColumnError, NaNError
from fastmix._data.reductions import all_finite, all_of, largest, least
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


def is_frame(X: Any) -> bool:
    """Whether X is a pandas or Dask dataframe or series."""
    return hasattr(type(X), "loc")


def unwrapped(X: Any) -> Any:
    """The NumPy or Dask array inside an `xarray.DataArray`. Anything else stays as it is."""
    return X.data if hasattr(type(X), "coords") and hasattr(type(X), "variable") else X


def is_dask(X: Any) -> bool:
    return hasattr(type(unwrapped(X)), "__dask_graph__")  # a frame would search its column names


def in_memory_together(X: Any, *companions: Any) -> list[Any]:
    """X and its weights or labels, with any that are lazy computed so that their rows line up."""
    inputs = [unwrapped(each) for each in (X, *companions)]
    if any(map(is_dask, inputs)):
        from fastmix._data.dask_table import computed_together

        places = [i for i, each in enumerate(inputs) if not (each is None or np.isscalar(each))]
        for place, values in zip(
            places, computed_together(*(inputs[i] for i in places)), strict=True
        ):
            inputs[place] = values
    return inputs


def in_memory_in_order(X: Any) -> Any:
    """X, computed if it is lazy, for a call whose results refer to its rows by position."""
    if not is_dask(X):
        return unwrapped(X)
    from fastmix._data.dask_table import computed_in_order

    return computed_in_order(unwrapped(X))


def _is_temporal(dtype: Any) -> bool:
    """Whether a NumPy, pandas or Polars dtype holds dates or durations."""
    is_polars = hasattr(dtype, "is_temporal")
    return dtype.is_temporal() if is_polars else getattr(dtype, "kind", None) in ("m", "M")


def check_no_dates(X: Any, name: str) -> None:
    """Refuse dates and durations: as numbers they have no stated unit, and NaT is -9.2e18."""
    problem = "dates or durations. Convert them to numbers first."
    if not hasattr(X, "columns"):
        if _is_temporal(getattr(X, "dtype", None)):
            raise ValueError(f"{name} holds {problem}")
        return
    for column, dtype in enumerate(getattr(X, "dtypes", ())):
        if _is_temporal(dtype):
            error = ColumnError(f"In column {column}, {name} holds {problem}", name, column)
            error.add_name(X)
            raise error


def _place_of_text(X: Any) -> str:
    """Words that name a frame's first column that cannot be read as numbers."""
    for column, name in enumerate(getattr(X, "columns", ())):
        values = X.iloc[:, column] if is_frame(X) else X[name]
        try:
            check_array(values, ensure_2d=False, dtype=float, ensure_all_finite=False)
        except (TypeError, ValueError):
            return f": see column {column} ({name!r})"
    return ""


def nan_where_masked(values: Any) -> Any:
    """A masked array of numbers as floats with NaN. Anything else stays as it is."""
    if np.ma.isMaskedArray(values) and values.dtype.kind in "fiubO":
        return np.ma.filled(values.astype(float_dtype(values.dtype)), np.nan)
    return values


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
    X = nan_where_masked(in_memory_in_order(X))
    if not is_frame(X):  # pandas shows dates by giving no plain array, and its dtypes are slow
        check_no_dates(X, name)
    # Plain numeric frames. Sparse ones would become dense, so they go the long way if wanted.
    if (
        hasattr(X, "columns")
        and not (sparse and _starts_sparse(X))
        and is_plain_table(values := np.asarray(X))
    ):
        return values
    check_no_dates(X, name)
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
        place = _place_of_text(X) if 0 not in getattr(X, "shape", (0,)) else ""
        raise kind(f"{name} is not a table of numbers{place}. {error}") from error


def check_finite(
    X: Array, name: str = "X", row_numbers: Any = None, *, allow_nan: bool = False
) -> None:
    """Name the first cell that is NaN or inf. `row_numbers` maps X's rows to the caller's."""
    is_valid = ~np.isinf(X) if allow_nan else np.isfinite(X)
    if not all_of(is_valid):
        row, column = np.unravel_index(np.argmin(is_valid), X.shape)
        error, value = (NaNError, "NaN") if np.isnan(X[row, column]) else (ColumnError, "infinity")
        number = row if row_numbers is None else row_numbers[row]
        message = f"Input {name} contains {value} at row {number}, column {column}."
        raise error(message, name, int(column))


def _as_floats(values: Any, name: str, shape: tuple[int, ...] | None) -> Array:
    try:
        array = np.asarray(nan_where_masked(values))
        array = read_only(
            array.astype(float)
            if array.dtype == object
            else array.astype(float, casting="same_kind", copy=False)
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers. {error}") from error
    if shape is not None and array.shape != shape:
        raise ValueError(f"{name} should have the shape {shape}, but has {array.shape}.")
    return array


def as_parameter(values: Any, name: str, shape: tuple[int, ...] | None = None) -> Array:
    """A finite float64 array of model parameters."""
    array = _as_floats(values, name, shape)
    if not all_finite(array):
        raise ValueError(f"{name} contains NaN or infinity.")
    return array


def checked_row_weights(weights: Any, n_rows: int, first_row: int | None = 0) -> Array:
    """A finite, non-negative float64 for each row. `first_row` is None where it is not known."""
    if isinstance(weights, Real):
        weights = np.full(n_rows, float(weights))
    weights = _as_floats(weights, "sample_weight", (n_rows,))
    if not (least(weights) >= 0 and largest(weights) < math.inf):
        row = int(np.argmin((weights >= 0) & (weights < math.inf)))
        problem = "is negative" if weights[row] < 0 else "contains NaN or infinity, or is masked,"
        place = f"{row} of a partition" if first_row is None else first_row + row
        raise ValueError(f"sample_weight {problem} at row {place}.")
    return weights


def as_row_weights(sample_weight: Any, n_rows: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = checked_row_weights(in_memory_in_order(sample_weight), n_rows)
    if not weights.any():
        raise ValueError("sample_weight must hold a non-zero weight, but all weights are zero.")
    return weights


def as_random_state(random_state: Any) -> np.random.RandomState:
    try:
        return check_random_state(random_state)
    except ValueError as error:
        raise ValueError(f"random_state must be None, a seed or a RandomState. {error}") from error


def check_integer(value: Any, name: str, minimum: int) -> int:
    """The value as a Python integer, since arithmetic on a small NumPy one would overflow."""
    if not isinstance(value, Integral | np.bool_) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {value!r}.")
    return int(value)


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
