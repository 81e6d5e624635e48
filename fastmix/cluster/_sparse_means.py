"""Means of sparse rows that are as exact as those of dense ones."""

import numpy as np

from fastmix._data.sparse import SparseSource
from fastmix._engine.memory import Array


def corrected_means(source: SparseSource, labels: Array, means: Array) -> Array:
    """`means` without the rounding of their sums, in the columns that a whole cluster stores.

    In any other column the cluster holds zeros too, so its spread dwarfs that rounding.
    """
    (starts, columns, values), weights = source.X, source.whole().all_weights()
    lengths = np.diff(starts)
    cells = labels.astype(np.int64).repeat(lengths) * source.n_features + columns[: starts[-1]]
    errors = (values[: starts[-1]] - means.ravel()[cells]) * weights.repeat(lengths)
    used, of_value, counts = np.unique(cells, return_inverse=True, return_counts=True)
    clusters = used // source.n_features
    shifts = np.bincount(of_value, errors) / np.bincount(labels, weights)[clusters]
    corrected = means.copy()
    corrected.ravel()[used] += shifts * (counts == np.bincount(labels)[clusters])
    return corrected
