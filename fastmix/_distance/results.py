"""Putting blocks of results together, and refusing those whose peak memory is too large."""

from collections.abc import Iterable, Sequence

import numpy as np

from fastmix._data.checks import check_output_size
from fastmix._distance.engines import shortlist_bytes
from fastmix._distance.index import BLOCK_CELLS
from fastmix._engine.memory import Array

# For each neighbour in the block being searched: its lists and the temporary copies of them.
_WORKING_BYTES = 80


def check_peak(result_bytes: int, n_neighbours: int, what: str) -> None:
    """Refuse a result that cannot fit beside the memory that finding its neighbours takes."""
    check_output_size(result_bytes + _WORKING_BYTES * min(n_neighbours, BLOCK_CELLS // 2), what)


def check_nearest_peak(
    n_queries: int, k: int, bytes_per_query: int, n_jobs: int | None, what: str | None = None
) -> None:
    """`check_peak` for a search of the k nearest."""
    n_bytes = n_queries * bytes_per_query + shortlist_bytes(n_queries, k, n_jobs)
    what = what or f"{k:,} neighbours for each of {n_queries:,} queries"
    check_peak(n_bytes, n_queries * k, what)


def gather_tables(
    blocks: Iterable[tuple[slice | Array, Sequence[Array]]], n_queries: int
) -> list[Array]:
    """Whole tables, from blocks that each give some rows of every table."""
    tables: list[Array] = []
    for rows, parts in blocks:
        if len(parts[0]) == n_queries:  # a block's rows are in order
            tables = list(parts)
            continue
        tables = tables or [np.empty((n_queries, *part.shape[1:]), part.dtype) for part in parts]
        for table, part in zip(tables, parts, strict=True):
            table[rows] = part
    return tables
