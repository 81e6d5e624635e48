"""The mean and the deviation of each missing cell, given its row's other cells."""

import numpy as np

from fastmix._data.checks import FLOAT64, check_finite, float_dtype
from fastmix._data.reductions import all_finite
from fastmix._data.sources import ALL_ONES, RowBlock, rows_per_block
from fastmix._engine.elementary import LOWEST_EXPONENT
from fastmix._engine.memory import Array, read_only
from fastmix._gaussian.evaluation import evaluate, raise_for_overflow
from fastmix._gaussian.packing import pack_model, prepare_launch
from fastmix._gaussian.parameters import Gaussians
from fastmix._gaussian.plan import cycles_per_row, gappy_plan
from fastmix._kernels.gaussian import passes
from fastmix._kernels.gaussian.gaps import Imputation


def _under_matrices(
    block: RowBlock, gaussians: Gaussians, log_weights: Array, n_jobs: int | None
) -> tuple[Array, Array, Array]:
    """The arrays of an `Imputation`."""
    plan, shape = gappy_plan(block.X.shape[1]), block.X.shape
    model, _, noise = pack_model(gaussians, log_weights, plan)
    division, data, work = prepare_launch(
        block, gaussians.kind, plan, len(gaussians.means), n_jobs, noise=noise
    )
    sums = Imputation(np.zeros(shape[0]), np.zeros(shape), np.zeros(shape), model)
    totals, cutoff = np.empty((division.n_parts, 2)), LOWEST_EXPONENT[FLOAT64]
    passes.expect_and_sum(division, data, model, passes.NO_LABELS, cutoff, work, sums, totals)
    if not all_finite(totals):
        raise_for_overflow(block, gaussians.means)
    return sums[:3]


def _under_diagonals(
    block: RowBlock,
    gaussians: Gaussians,
    log_weights: Array,
    n_jobs: int | None,
    with_scatter: bool,
) -> tuple[Array, Array, Array]:
    """The same where, within a component, the known cells say nothing about the others."""
    kind, centres, _, factors, _ = gaussians
    resp = evaluate(
        block.X,
        gaussians,
        log_weights,
        n_jobs,
        by_component=True,
        scores=True,
        row_numbers=block.row_numbers,
        allows_nan=True,
    ).by_component[:, : len(centres)]
    mass, scatter = resp.sum(axis=1), np.zeros(block.X.shape)
    means = np.einsum("nc,cj->nj", resp / np.where(mass > 0, mass, 1)[:, None], centres)
    for c, variances in enumerate(kind.diagonals(factors) ** -2.0 if with_scatter else ()):
        scatter += resp[:, c, None] * (variances + (centres[c] - means) ** 2)
    return mass, means, scatter


def impute(
    X: Array,
    gaussians: Gaussians,
    log_weights: Array,
    n_jobs: int | None,
    deviations: Array | None = None,
) -> Array:
    """X as a new array, with each NaN replaced by its conditional mean.

    The same cells of any `deviations` get their conditional standard deviations.
    """
    filled = np.array(X, float_dtype(X.dtype), order="C")
    kind, box, count = gaussians.kind, gaussians.box, len(log_weights)
    step = rows_per_block(
        max(X.shape[1], count), cycles_per_row(kind, gappy_plan(X.shape[1]), count)
    )
    for start in range(0, len(X), step):
        rows = filled[start : start + step]
        check_finite(rows, "X", range(start, len(X)), allow_nan=True)
        gappy = np.flatnonzero(np.isnan(rows).any(axis=1))
        if not len(gappy):
            continue
        block = RowBlock(read_only(rows[gappy], FLOAT64), ALL_ONES, start + gappy, allows_nan=True)
        if kind.has_matrices:
            mass, means, variances = _under_matrices(block, gaussians, log_weights, n_jobs)
        else:
            mass, means, variances = _under_diagonals(
                block, gaussians, log_weights, n_jobs, deviations is not None
            )
        if box:
            share, moves = np.maximum(1 - mass, 0)[:, None], box.bounds.mean(axis=0) - means
            means += share * moves
            variances += share * (box.widths**2 / 12 + mass[:, None] * moves**2)
        is_gap = np.isnan(block.X)
        rows[gappy] = np.where(is_gap, means, block.X)
        if deviations is not None:
            deviations[start + gappy] = np.sqrt(np.where(is_gap, variances, 0))
    return filled
