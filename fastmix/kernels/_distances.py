"""Public distances and neighbours."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmix._data.checks import (
    FLOAT32,
    FLOAT64,
    check_finite,
    check_integer,
    check_option,
    check_output_size,
    float_dtype,
)
from fastmix._data.conversion import as_float_rows
from fastmix._data.errors import names_columns
from fastmix._data.tables import as_table
from fastmix._distance.cosine import unit_rows
from fastmix._distance.index import METRICS, Index, dense_block, query_blocks
from fastmix._distance.ownership import Ownership
from fastmix._distance.pairwise import fill_pairwise
from fastmix._distance.results import check_nearest_peak, gather_tables
from fastmix._engine.memory import Array
from fastmix._engine.threads import check_n_jobs

_SQUARE_FACTORS = {"euclidean": 0.0, "sqeuclidean": 1.0, "cosine": 0.5}


def _check_same_width(first: Array, first_name: str, second: Array, second_name: str) -> None:
    if first.shape[1] != second.shape[1]:
        raise ValueError(
            f"{first_name} has {first.shape[1]} features, but {second_name} has {second.shape[1]}."
        )


def _check_out(out: Any, shape: tuple[int, int], *inputs: Array) -> None:
    if not isinstance(out, np.ndarray) or out.shape != shape or out.dtype not in (FLOAT32, FLOAT64):
        raise ValueError(f"out must be a float32 or float64 array of the shape {shape}.")
    if not out.flags.writeable:
        raise ValueError("out is read-only.")
    if any(np.may_share_memory(out, table) for table in inputs):
        raise ValueError("out must not overlap X or Y.")
    for table, name in zip(inputs, "XY", strict=True):
        check_finite(table, name)  # before any of the caller's array is overwritten


@names_columns
def pairwise_distances(
    X: ArrayLike,
    Y: ArrayLike | None = None,
    metric: str = "euclidean",
    *,
    out: Array | None = None,
    n_jobs: int | None = None,
) -> Array:
    """The distance from each row of X to each row of Y.

    Accurate to a relative 1e-12 in float64 and 1e-5 in float32, for close pairs too. Equal rows
    give exactly 0, and X against itself is exactly symmetric. A cosine distance c comes from
    unit vectors in float64, whose rounding can add an error of 1e-15 sqrt(c).

    Parameters
    ----------
    X : array-like of shape (n_x, n_features)
    Y : array-like of shape (n_y, n_features), optional
        Defaults to X.
    metric : {"euclidean", "sqeuclidean", "cosine"}, default="euclidean"
        A row of zeros is at cosine distance 1 from every row, except from itself when Y is None.
    out : ndarray of shape (n_x, n_y), optional
        Where to write the result, such as a memory map. float32 or float64.
    n_jobs : int, optional
        Threads. None uses all usable cores, and -2 all but one.

    Returns
    -------
    ndarray of shape (n_x, n_y)
        `out` if given. Otherwise float32 if X and Y both are, else float64.
    """
    check_n_jobs(n_jobs)
    check_option(metric, "metric", _SQUARE_FACTORS)
    x = as_table(X)
    y = x if Y is None else as_table(Y, "Y")
    _check_same_width(x, "X", y, "Y")
    shape, dtype = (len(x), len(y)), np.promote_types(float_dtype(x.dtype), float_dtype(y.dtype))
    if out is not None:
        _check_out(out, shape, x, y)
        dtype = out.dtype
    if out is not None and out.flags.c_contiguous and out.flags.aligned:
        result = np.asarray(out)
    else:
        unit_bytes = 8 * (x.size + (0 if Y is None else y.size)) if metric == "cosine" else 0
        check_output_size(
            math.prod(shape) * dtype.itemsize + unit_bytes, f"A {shape[0]:,} x {shape[1]:,} matrix"
        )
        result = np.empty(shape, dtype)
    if metric == "cosine":
        x, x_is_zero = unit_rows(as_float_rows(x, n_jobs), "X", n_jobs)
        y, y_is_zero = (
            (x, x_is_zero) if Y is None else unit_rows(as_float_rows(y, n_jobs), "Y", n_jobs)
        )
    cap = 2.0 if metric == "cosine" else math.inf
    fill_pairwise(x, y, _SQUARE_FACTORS[metric], result, n_jobs, cap)
    if metric == "cosine":
        result[np.flatnonzero(x_is_zero)] = result[:, np.flatnonzero(y_is_zero)] = 1
        if Y is None:
            np.fill_diagonal(result, 0)
    if out is None:
        return result
    if not np.may_share_memory(out, result):
        out[...] = result
    return out


@names_columns
def nearest_neighbors(
    queries: ArrayLike,
    points: ArrayLike,
    k: int,
    *,
    metric: str = "euclidean",
    n_jobs: int | None = None,
) -> tuple[Array, Array]:
    """Each query's k exactly nearest points, ordered by distance and then by index.

    To query the same points again, fit a `NearestNeighbors` once instead.

    Parameters
    ----------
    queries : array-like of shape (n_queries, n_features)
    points : array-like of shape (n_points, n_features)
    k : int
        From 1 to n_points.
    metric : {"euclidean", "cosine"}, default="euclidean"
    n_jobs : int, optional
        Threads. None uses all usable cores, and -2 all but one.

    Returns
    -------
    distances : float64 ndarray of shape (n_queries, k)
    indices : ndarray of shape (n_queries, k)
    """
    check_n_jobs(n_jobs)
    check_option(metric, "metric", METRICS)
    check_integer(k, "k", 1)
    k = int(k)  # arithmetic on a small NumPy integer would overflow
    query_table, point_table = as_table(queries, "queries"), as_table(points, "points")
    _check_same_width(query_table, "queries", point_table, "points")
    if k > len(point_table):
        raise ValueError(f"k={k} is more than the {len(point_table)} points.")
    check_nearest_peak(len(query_table), k, 16 * k, n_jobs)
    index = Index(point_table, metric, "auto", n_jobs, Ownership.BORROW, "points")
    blocks = (
        (rows, index.nearest(dense_block(query_table, rows, "queries"), k, n_jobs))
        for rows in query_blocks(query_table, index.block_size(k))
    )
    distances, indices = gather_tables(blocks, len(query_table))
    return distances, indices
