"""Densities, responsibilities, scores and labels for each row."""

from typing import Any, NoReturn

import numpy as np

from fastmix._data.checks import FLOAT32, as_float_rows, float_dtype
from fastmix._data.sources import ALL_ONES, RowBlock, rows_per_block
from fastmix._engine.elementary import LOWEST_EXPONENT
from fastmix._engine.memory import Array, strip_lanes
from fastmix._engine.threads import split
from fastmix._gaussian.covariance import CovarianceType
from fastmix._gaussian.layout import PackedModel, pack_model
from fastmix._gaussian.parameters import Gaussians
from fastmix._gaussian.plan import Plan, careful_plan, choose_plan
from fastmix._kernels.gaussian import passes
from fastmix._kernels.gaussian.workspace import workspace


def cycles_per_row(stages: CovarianceType, n_components: int, n_features: int) -> float:
    """A rough cost of one density stage and its responsibilities."""
    return (stages.n_parameters(n_components, n_features) + n_components * (n_features + 20)) / 6


def log_of(weights: Array) -> Array:
    """Logarithms of mixing weights, of which some may be 0."""
    return np.log(weights, out=np.full(len(weights), -np.inf), where=weights > 0)


def raise_for_overflow(block: RowBlock, means: Array) -> NoReturn:
    """Explain why a block's log densities are not finite in float64."""
    block.check_finite()
    row = block.row_numbers[np.abs(block.X - means[0]).max(axis=1).argmax()]
    raise ValueError(
        f"Row {row} of X is so far from every component that its log density overflows float64."
    )


def evaluate(
    X: Array,
    gaussians: Gaussians,
    log_weights: Array | float,
    n_jobs: int | None,
    *,
    by_component: bool = False,
    scores: bool = False,
    labels: bool = False,
    row_numbers: Any = None,
) -> passes.Output:
    """The results asked for. `by_component` is responsibilities with `scores`, else log densities."""
    (n_rows, n_features), n_components = X.shape, len(gaussians.means)
    dtype, row_numbers = float_dtype(X.dtype), range(n_rows) if row_numbers is None else row_numbers
    out = passes.Output(
        np.empty((n_rows * by_component, n_components), dtype),
        np.empty(n_rows * scores, dtype),
        np.empty(n_rows * labels, np.int64),
    )
    plan = choose_plan(gaussians, dtype)
    packed = pack_model(gaussians, log_weights, plan, n_jobs)
    step = rows_per_block(n_features, cycles_per_row(plan.stages, n_components, n_features))
    for start in range(0, n_rows, step):
        rows = slice(start, start + step)
        block = RowBlock(as_float_rows(X[rows]), ALL_ONES, row_numbers[rows])
        results = out if n_rows <= step else passes.Output(*(result[rows] for result in out))
        if _evaluate_block(block, plan, packed, results, n_jobs):
            continue
        block.check_finite()
        if plan.origin.dtype == FLOAT32:
            wide = careful_plan(gaussians.kind, n_features)
            repacked = pack_model(gaussians, log_weights, wide, n_jobs)
            if _evaluate_block(block, wide, repacked, results, n_jobs):
                continue
        raise_for_overflow(block, gaussians.means)
    return out


def _evaluate_block(
    block: RowBlock, plan: Plan, packed: PackedModel, out: passes.Output, n_jobs: int | None
) -> bool:
    """Fill `out`, and say whether all of it is valid."""
    (n_rows, n_features), n_components = block.X.shape, out.by_component.shape[1]
    dtype = plan.origin.dtype
    cost = cycles_per_row(plan.stages, n_components, n_features)
    division = split(n_rows, cost, n_jobs, multiple=strip_lanes(dtype))
    alarms = np.empty(division.n_parts)
    passes.evaluate(
        division,
        passes.Input(block.X, block.weights, plan.origin),
        packed.model,
        n_components,
        packed.shift,
        LOWEST_EXPONENT[dtype],
        workspace(division.n_workers, n_features, n_components, dtype),
        out,
        alarms,
    )
    return bool(np.isfinite(alarms).all())
