"""Checks of parameters and values, with errors that name the argument and the cause."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
import proclimits

from fastmix._data.errors import ColumnError, NaNError
from fastmix._data.reductions import all_finite, all_of
from fastmix._engine.memory import Array, read_only

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_SURELY_FITS = 1 << 26


def float_dtype(dtype: np.dtype) -> np.dtype:
    """float32 stays float32, in either byte order. Every other number is read as float64."""
    return FLOAT32 if dtype.kind == "f" and dtype.itemsize == 4 else FLOAT64


def nan_where_masked(values: Any) -> Any:
    """A masked array of numbers as floats with NaN. Anything else stays as it is."""
    if np.ma.isMaskedArray(values) and values.dtype.kind in "fiubO":
        return np.ma.filled(values.astype(float_dtype(values.dtype)), np.nan)
    return values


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


def as_floats(values: Any, name: str, shape: tuple[int, ...] | None) -> Array:
    """A float64 array of the given shape, with NaN for masked cells."""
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
    array = as_floats(values, name, shape)
    if not all_finite(array):
        raise ValueError(f"{name} contains NaN or infinity.")
    return array


def check_integer(value: Any, name: str, minimum: int) -> int:
    """The value as a Python integer, since arithmetic on a small NumPy one would overflow."""
    if type(value) is int and value >= minimum:  # the general test is slow
        return value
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


def _usable_memory() -> float:
    """The container's limit or the machine's memory, in bytes."""
    budget = proclimits.get_memory_budget()
    return (budget.limit if budget else proclimits.get_machine_memory_bytes()) or math.inf


def is_affordable(n_bytes: float) -> bool:
    """Whether state that only saves time may be kept: it can have a quarter of the memory."""
    return n_bytes <= _SURELY_FITS or n_bytes <= _usable_memory() / 4


def check_output_size(n_bytes: int, what: str) -> None:
    """Raise MemoryError if `n_bytes` exceeds the container's limit or the machine's memory."""
    if n_bytes > _SURELY_FITS and n_bytes > (memory := _usable_memory()):
        raise MemoryError(
            f"{what} would take {n_bytes / 2**30:,.1f} GiB, "
            f"but this process may use {memory / 2**30:,.1f} GiB."
        )
