"""Reading `y`."""

from typing import Any

import numpy as np
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from fastmix._data.reductions import largest, least
from fastmix._engine.memory import Array


def check_given(estimator: Any, y: Any) -> None:
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )


def check_length(targets: Array, n_rows: int) -> None:
    if len(targets) != n_rows:
        raise ValueError(f"Inconsistent numbers of samples: X has {n_rows}, y {len(targets)}.")


def unmasked(values: Any, name: str) -> Any:
    """Targets or weights without their mask, which must hide nothing."""
    if not np.ma.isMaskedArray(values):
        return values
    if np.ma.is_masked(values):
        raise ValueError(f"{name} is masked at row {np.argwhere(values.mask)[0, 0]}.")
    return values.data


def encode_labels(labels: Array) -> tuple[Array, Array]:
    """The classes in order, and each label's position among them."""
    if labels.dtype.kind == "i" and least(labels) >= 0 and largest(labels) < len(labels) // 2:
        is_used = np.bincount(labels) > 0  # such labels need neither a sort nor a check
        positions = np.cumsum(is_used, dtype=np.int64) - 1
        return np.flatnonzero(is_used).astype(labels.dtype), positions[labels]
    check_classification_targets(labels)
    return np.unique(labels, return_inverse=True)


def class_labels(estimator: Any, y: Any, n_rows: int, kept: Any) -> tuple[Array, Array]:
    """`encode_labels` of the `kept` rows of y, which must have one label for each row."""
    check_given(estimator, y)
    labels = check_array(unmasked(y, "y"), ensure_2d=False, dtype=None, input_name="y")
    check_length(labels := column_or_1d(labels, warn=True), n_rows)
    return encode_labels(labels if len(kept) == n_rows else labels[kept])
