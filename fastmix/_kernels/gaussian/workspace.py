"""Block sizes and scratch memory for the Gaussian kernels."""

from typing import NamedTuple

import numpy as np

from fastmix._engine.memory import Array, aligned_zeros, reused, strip_lanes
from fastmix._engine.target import BLOCK, CACHE_LINE
from fastmix._engine.threads import round_up

# The last one or two features get a short block instead of a padded one.
SHORT_BLOCK = 2

_TILE_ROW_BYTES = 2048
_TILE_BYTES = 640 * 1024  # most of a second-level cache


def padded_features(n_features: int) -> int:
    return round_up(n_features, BLOCK)


class Workspace(NamedTuple):
    """Scratch arrays. The first axis is the worker, and the last runs over a tile's rows."""

    tile_rows: int
    rows: Array  # row numbers
    tile: Array  # features, then any further terms
    centred: Array  # features, less one component's mean
    strip: Array  # the same for one strip, packed tightly
    weighted: Array  # one block of centred features, times responsibility
    resp: Array  # log densities, then responsibilities
    per_row: Array  # see the row numbers below
    # The rest are empty for complete data, and the last axis of the last two is the component.
    gaps: Array  # where the missing cells are
    solved: Array  # one row's conditional covariance, and two spare rows
    fills: Array  # each gap's conditional mean, and a spare place for each row


# Rows of Workspace.per_row.
WEIGHT, SCORE, PICKED_RESP, NOISE = range(4)


@reused
def workspace(
    n_workers: int,
    n_features: int,
    n_terms: int,
    n_components: int,
    dtype: np.dtype,
    has_gaps: bool,
) -> Workspace:
    height, width = padded_features(n_features), strip_lanes(dtype)
    tile_height = padded_features(max(n_features, n_terms))
    row_bytes = min(_TILE_ROW_BYTES, _TILE_BYTES // (2 * height + n_components))
    tile_rows = max(width, row_bytes // dtype.itemsize // width * width)
    # An odd number of cache lines, so that a tile's features do not compete for cache sets.
    line = CACHE_LINE // dtype.itemsize
    stride = (-(-tile_rows // line) | 1) * line

    n_cells = tile_rows * (n_features + 1) * has_gaps

    def table(n_rows: int, length: int = stride) -> Array:
        return aligned_zeros((n_workers, n_rows, length), dtype)

    return Workspace(
        tile_rows=tile_rows,
        rows=aligned_zeros((n_workers, stride), np.int64),
        tile=table(tile_height),
        centred=table(height),
        strip=table(height, width),
        weighted=table(BLOCK),
        resp=table(round_up(n_components, BLOCK if n_terms else 2)),
        per_row=table(4),
        gaps=np.empty((n_workers, 3, n_cells), np.int32),
        solved=aligned_zeros((n_workers, (n_features + 2) * has_gaps, n_features, BLOCK), dtype),
        fills=table(n_cells, BLOCK),
    )
