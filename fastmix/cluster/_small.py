"""Tables on which k-means runs whole in compiled code, since preparing screens would cost more."""

import math

import numpy as np

from fastmix._data.dense import ArraySource
from fastmix._data.sources import RowSource
from fastmix._engine.memory import Array
from fastmix._engine.threads import round_up
from fastmix._kernels.distance.small_kmeans import (
    LANES,
    Shape,
    SmallTable,
    choose_seeds,
    lloyd,
    load_rows,
)

UNSORTED = np.empty(0, np.int64)
_MOST_PRODUCTS = 1 << 19  # in one iteration
_VARIANCE_RANGE = 1e200  # within it and its inverse, squares need no rescaling


def is_small(n_rows: int, n_features: int, n_clusters: int, leeway: int = 1) -> bool:
    """Whether the routines beat the screened passes, or would on `leeway` times fewer rows."""
    return n_rows * (n_features + 2) * (n_clusters + 1) <= leeway * _MOST_PRODUCTS


def small_table(X: Array, weights: Array) -> SmallTable:
    """Empty `weights` stands for all ones."""
    n_rows, n_features = X.shape
    # An odd number of vector pairs, so that columns do not compete for cache sets.
    table = SmallTable(Shape(n_features, round_up(n_rows, 2 * LANES) + LANES))
    load_rows(table, np.ascontiguousarray(X, np.float64), weights, UNSORTED)
    return table


def labels_of(table: SmallTable) -> Array:
    return table.labels[: table.n_rows].astype(np.int32)


def trials_per_seed(n_clusters: int) -> int:
    """scikit-learn's number for greedy k-means++."""
    return 2 + int(math.log(n_clusters))


def small_seeds(
    table: SmallTable, count: int, rng: np.random.RandomState, n_trials: int
) -> tuple[Array, Array]:
    """The seeds by greedy k-means++, and their positions."""
    seeds, positions = np.empty((count, table.sizes.n_features)), np.empty(count, np.int64)
    choose_seeds(table, rng.random_sample(1 + (count - 1) * n_trials), seeds, positions)
    return seeds, positions


class SmallSource(ArraySource):
    """Finite rows of ordinary size, also held as a `SmallTable`."""

    def __init__(self, source: ArraySource, table: SmallTable, mean_variance: float) -> None:
        self.__dict__ = vars(source) | {"table": table, "mean_variance": mean_variance}

    table: SmallTable
    mean_variance: float


def for_kmeans(source: RowSource, n_clusters: int) -> RowSource:
    """The source as a `SmallSource` if it can be one, and else as it is."""
    if type(source) is not ArraySource or not is_small(
        source.n_rows, source.n_features, n_clusters
    ):
        return source
    table = small_table(source.X, source.weights)
    lloyd(table, np.zeros((1, source.n_features)), 1, 0.0, False)
    variance = table.inertia / source.X.size
    is_ordinary = 1 / _VARIANCE_RANGE < variance < _VARIANCE_RANGE
    return SmallSource(source, table, variance) if is_ordinary else source
