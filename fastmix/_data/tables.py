"""Turning the tables that callers pass into arrays, or into errors that name the cause."""

import contextlib
from typing import Any

import numpy as np
from sklearn.utils import check_array

from fastmix._data.checks import nan_where_masked
from fastmix._data.errors import ColumnError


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
    kind = type(unwrapped(X))  # a frame itself would search its column names
    return hasattr(kind, "__dask_graph__") and not hasattr(kind, "data_vars")


def in_memory_together(X: Any, *companions: Any) -> list[Any]:
    """X and its weights or labels, with any that are lazy computed so that their rows line up."""
    inputs = [unwrapped(each) for each in (X, *companions)]
    if any(map(is_dask, inputs)):
        from fastmix._data.dask_table import computed_together

        places = [i for i, each in enumerate(inputs) if not (each is None or np.isscalar(each))]
        computed = computed_together(*(inputs[i] for i in places))
        for place, values in zip(places, computed, strict=True):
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
    if getattr(dtype, "name", None) == "category":
        dtype = dtype.categories.dtype
    is_polars = hasattr(dtype, "is_temporal")
    return dtype.is_temporal() if is_polars else getattr(dtype, "kind", None) in ("m", "M")


def check_no_dates(X: Any, name: str) -> None:
    """Refuse dates and durations: as numbers they have no stated unit, and NaT is -9.2e18."""
    problem = "dates or durations. Convert them to numbers first."
    if not hasattr(X, "columns"):
        dtype = getattr(X, "dtype", None)
        cells = (
            set(map(type, X.flat)) if isinstance(X, np.ndarray) and X.dtype.kind == "O" else set()
        )
        if _is_temporal(dtype) or cells & {np.datetime64, np.timedelta64}:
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
    if hasattr(type(X), "data_vars") or hasattr(type(X), "collect"):
        step = "collect()" if hasattr(type(X), "collect") else "to_dataarray()"
        raise TypeError(f"{name} is a {type(X).__name__}, not a table. Call its {step} first.")
    X = nan_where_masked(in_memory_in_order(X))
    if isinstance(X, list | tuple):
        with contextlib.suppress(ValueError):  # rows of unequal lengths are reported below
            X = np.asarray(X)
            X = X.astype(float, copy=False) if X.dtype.kind == "f" else X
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
