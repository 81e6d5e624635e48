"""Choosing the rows and columns to draw, without reading the others."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from fastmix._data.checks import check_integer
from fastmix._data.tables import as_table, in_memory_together
from fastmix._engine.memory import Array

Features = int | str | Sequence[int | str]


def take(values: Any, rows: Array) -> Any:
    """By position, from an array or from a pandas or Polars object, which keeps its type."""
    return getattr(values, "iloc", values)[rows]


def as_indexable(X: Any) -> Any:
    (X,) = in_memory_together(X)
    return X if hasattr(X, "columns") else as_table(X)


def sample_rows(n_rows: int, max_points: int) -> Array:
    """The same random rows on every call, in file order."""
    max_points = check_integer(max_points, "max_points", 1)
    return np.sort(np.random.default_rng(0).choice(n_rows, min(n_rows, max_points), replace=False))


def column_names(X: Any, fallback: Sequence[str] | None = None) -> list[str]:
    names = getattr(X, "columns", fallback)
    return [f"x{i}" for i in range(X.shape[1])] if names is None else list(map(str, names))


def column_numbers(features: Features, names: list[str]) -> list[int]:
    numbers = []
    for feature in np.atleast_1d(np.array(features, object)):
        if isinstance(feature, Integral) and -len(names) <= int(feature) < len(names):
            numbers.append(int(feature) % len(names))
        elif isinstance(feature, str) and feature in names:
            numbers.append(names.index(feature))
        else:
            shown = ", ".join(names[:10]) + ", ..." * (len(names) > 10)
            raise ValueError(
                f"features holds {feature!r}, which is neither a position below {len(names)} "
                f"nor a column name ({shown})."
            )
    if len(set(numbers)) < len(numbers):
        raise ValueError(f"features names a column twice: {features!r}.")
    return numbers


def bin_edges(values: Array, most: int) -> Array:
    """Histogram bins over the values that are not missing."""
    finite = values[np.isfinite(values)]
    return np.histogram_bin_edges(finite, int(np.clip(np.sqrt(len(finite)) * 1.5, 5, most)))
