"""A table's distinct rows, weighted so that a pass over them has the sums of all the rows."""

import math

import numpy as np

from fastmix._data.checks import is_affordable
from fastmix._data.dense import ArraySource
from fastmix._data.local import LocalSource
from fastmix._data.sources import joined
from fastmix._distance.groups import find_groups

_MOST_DISTINCT = 2 / 3  # of the rows: weights make each row a little dearer


def merging_cycles(n_features: int) -> float:
    """A rough cost for each row."""
    return 200 + 2 * n_features


def _sample_has_repeats(source: LocalSource) -> bool:
    """Where merging pays, 4 √n random rows are expected to hold five equal pairs or more."""
    rng = np.random.default_rng(0)
    positions = np.unique(rng.integers(source.n_rows, size=4 * math.isqrt(source.n_rows)))
    keys = np.einsum("ij,j->i", source.rows_at(positions).X, rng.random(source.n_features))
    return len(np.unique(keys)) < len(keys)


def distinct_rows(source: LocalSource) -> ArraySource | None:
    """Each block's distinct rows, or None if they are too many."""
    if not _sample_has_repeats(source):
        return None
    blocks, n_bytes = [], 0
    for block in source.blocks(merging_cycles(source.n_features)):
        if groups := find_groups(block.X, "X", source.n_jobs):
            weights = np.bincount(groups.of_row, block.all_weights())
            blocks.append(block.at(groups.first_rows())._replace(weights=weights))
        else:
            blocks.append(block._replace(weights=block.all_weights()))
        n_bytes, n_distinct = n_bytes + blocks[-1].X.nbytes, sum(each.n_rows for each in blocks)
        if n_distinct > _MOST_DISTINCT * block.span.stop or not is_affordable(2 * n_bytes):
            return None
    rows = joined(blocks)
    return ArraySource(rows.X, rows.weights, source.n_jobs).replace(row_numbers=rows.row_numbers)
