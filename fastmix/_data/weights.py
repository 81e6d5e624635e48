"""Reading `sample_weight`."""

import math
from numbers import Real
from typing import Any

import numpy as np

from fastmix._data.checks import as_floats
from fastmix._data.reductions import largest, least
from fastmix._data.tables import in_memory_in_order
from fastmix._engine.memory import Array


def checked_row_weights(weights: Any, n_rows: int, first_row: int | None = 0) -> Array:
    """A finite, non-negative float64 for each row. `first_row` is None where it is not known."""
    if isinstance(weights, Real):
        weights = np.full(n_rows, float(weights))
    weights = as_floats(weights, "sample_weight", (n_rows,))
    if not (least(weights) >= 0 and largest(weights) < math.inf):
        row = int(np.argmin((weights >= 0) & (weights < math.inf)))
        problem = "is negative" if weights[row] < 0 else "contains NaN or infinity, or is masked,"
        place = f"{row} of a partition" if first_row is None else first_row + row
        raise ValueError(f"sample_weight {problem} at row {place}.")
    return weights


def as_row_weights(sample_weight: Any, n_rows: int) -> Array | None:
    """The checked weights of a whole table, of which some must be positive."""
    if sample_weight is None:
        return None
    weights = checked_row_weights(in_memory_in_order(sample_weight), n_rows)
    if not weights.any():
        raise ValueError("sample_weight must hold a non-zero weight, but all weights are zero.")
    return weights
