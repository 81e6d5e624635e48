"""What fixed centres say about rows: labels, distances and inertia."""

import math
import operator
from typing import Any

import numpy as np

from fastmix._data.checks import check_finite, check_output_size, float_dtype
from fastmix._data.conversion import as_float_rows
from fastmix._data.reading import local_source_for
from fastmix._data.sources import RowBlock, RowSource
from fastmix._data.sparse import SparseSource
from fastmix._distance.packing import choose_frame
from fastmix._distance.pairwise import fill_pairwise
from fastmix._engine.memory import Array
from fastmix._engine.threads import split
from fastmix._kernels.distance.lloyd import label_few_rows
from fastmix.cluster._passes import Passes, sparse_squares
from fastmix.cluster._screens import frame_for, screen_for

# Up to these rows, and rows x centres x features, exact distances are faster than packing.
_FEW_ROWS, _FEW_CELLS = 32, 1 << 18


def passes_for(source: RowSource, centres: Array) -> Passes:
    """The passes that measure the source's rows against these fixed centres."""
    frame = frame_for(source) if source.is_sparse else choose_frame(centres, source.dtype)
    return Passes.prepare(source, centres, screen_for(source, len(centres), frame))


def nearest_centres(table: Any, centres: Array, n_jobs: int | None) -> Array:
    n_rows = table.shape[0]
    labels = np.empty(n_rows, np.int32)
    if (
        n_rows <= _FEW_ROWS
        and n_rows * centres.size <= _FEW_CELLS
        and isinstance(table, np.ndarray)
    ):
        check_finite(table)
        label_few_rows(split(n_rows, 0, 1), as_float_rows(table, n_jobs), centres, labels)
        return labels
    source = local_source_for(table, None, n_jobs)
    passes = passes_for(source, centres)
    for block in source.blocks(passes.cycles_per_row):
        passes.label(block, labels[block.span])
    return labels


def distances_to_centres(table: Any, centres: Array, n_jobs: int | None) -> Array:
    shape, dtype = (table.shape[0], len(centres)), float_dtype(table.dtype)
    check_output_size(math.prod(shape) * dtype.itemsize, f"A {shape[0]:,} x {shape[1]:,} matrix")
    distances = np.empty(shape, dtype)
    if isinstance(table, np.ndarray):
        narrow = centres.astype(dtype)
        fill_pairwise(
            table, narrow if np.array_equal(narrow, centres) else centres, 0.0, distances, n_jobs
        )
        return distances
    source = SparseSource(table, None, n_jobs)
    passes = passes_for(source, centres)
    for block in source.blocks(passes.cycles_per_row):
        np.sqrt(sparse_squares(block, passes.centres, n_jobs), out=distances[block.span])
    return distances


def inertia_of(source: RowSource, centres: Array) -> float:
    passes = passes_for(source, centres)

    def of_block(block: RowBlock) -> float:
        return passes.inertia(block, passes.label(block))

    return source.reduce(of_block, operator.add, passes.cycles_per_row) * source.weight_unit
