"""Sparse graphs from lists of neighbours."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.sparse
from sklearn import get_config

from fastmix._distance.ragged import offsets_of
from fastmix._kernels.distance.lists import Neighbours

GRAPH_MODES = ("connectivity", "distance")


def _index_dtype(largest: int) -> type[np.integer[Any]]:
    return np.int32 if largest < 2**31 else np.int64  # much of SciPy needs the narrow one


def bytes_per_edge(n_points: int, n_edges: int) -> int:
    """The peak for each stored entry. Many edges among few points have their indices widened."""
    return 12 if max(n_points, n_edges) < 2**31 else 20


def gather_graph(runs: Iterable[Neighbours], mode: str, n_points: int, n_edges: int = 0) -> Any:
    """A CSR graph with each row in order of distance. Zero distances stay as stored entries.

    Its arrays start with room for `n_edges` and grow in place, so no second copy of them exists.
    """
    values, columns = np.empty(n_edges), np.empty(n_edges, _index_dtype(n_points))
    lengths, end = [], 0

    def resize(size: int) -> None:
        for array in (values, columns):
            array.resize(size, refcheck=False)  # no view of either outlives its statement

    for found in runs:
        start, end = end, end + len(found.indices)
        if end > len(values):
            resize(max(end, len(values) * 17 // 16))
        values[start:end] = found.distances if mode == "distance" else 1
        columns[start:end] = found.indices
        lengths.append(np.diff(found.offsets))
    resize(end)
    offsets, dtype = offsets_of(np.concatenate(lengths)), _index_dtype(max(n_points, end))
    wants_array = get_config().get("sparse_interface") == "sparray"
    container = scipy.sparse.csr_array if wants_array else scipy.sparse.csr_matrix
    arrays = values, columns.astype(dtype, copy=False), offsets.astype(dtype, copy=False)
    return container(arrays, shape=(len(offsets) - 1, n_points))
