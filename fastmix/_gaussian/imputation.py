"""Filling missing cells with their conditional means under a mixture."""

import numpy as np

from fastmix._data.checks import FLOAT64, check_finite, float_dtype
from fastmix._data.sources import ALL_ONES, RowBlock, rows_per_block
from fastmix._engine.elementary import LOWEST_EXPONENT
from fastmix._engine.memory import Array, read_only
from fastmix._gaussian.evaluation import evaluate, raise_for_overflow
from fastmix._gaussian.layout import cycles_per_row, pack_model, prepare_launch
from fastmix._gaussian.parameters import Gaussians
from fastmix._gaussian.plan import gappy_plan
from fastmix._gaussian.summary import NO_LABELS
from fastmix._kernels.gaussian import passes
from fastmix._kernels.gaussian.gaps import Imputation


def impute(X: Array, gaussians: Gaussians, log_weights: Array, n_jobs: int | None) -> Array:
    filled = np.array(X, float_dtype(X.dtype), order="C")
    plan, kind, count = gappy_plan(X.shape[1]), gaussians.kind, len(log_weights)
    model = pack_model(gaussians, log_weights, plan, n_jobs).model
    step = rows_per_block(max(X.shape[1], count), cycles_per_row(kind, plan, count))
    for start in range(0, len(X), step):
        rows = filled[start : start + step]
        check_finite(rows, "X", range(start, len(X)), allow_nan=True)
        gappy = np.flatnonzero(np.isnan(rows).any(axis=1))
        if not len(gappy):
            continue
        block = RowBlock(read_only(rows[gappy], FLOAT64), ALL_ONES, start + gappy, allows_nan=True)
        if kind.has_matrices:
            means = np.zeros(block.X.shape)
            division, data, work = prepare_launch(block, kind, plan, count, n_jobs)
            scores, cutoff = np.empty(division.n_parts), LOWEST_EXPONENT[FLOAT64]
            passes.expect_and_sum(
                division, data, model, NO_LABELS, cutoff, work, Imputation(means, model), scores
            )
            if not np.isfinite(scores).all():
                raise_for_overflow(block, gaussians.means)
        else:  # within a component, the known cells say nothing about the others
            found = evaluate(
                block.X,
                gaussians,
                log_weights,
                n_jobs,
                by_component=True,
                scores=True,
                row_numbers=block.row_numbers,
                allows_nan=True,
            )
            means = np.einsum("nc,cj->nj", found.by_component, gaussians.means)
        rows[gappy] = np.where(np.isnan(block.X), means, block.X)
    return filled
