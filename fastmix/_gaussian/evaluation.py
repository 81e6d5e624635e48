"""What a mixture says about each row: densities, responsibilities and labels."""

from typing import Any, NoReturn

import numpy as np

from fastmix._data.checks import check_output_size, float_dtype
from fastmix._data.conversion import as_float_rows
from fastmix._data.reductions import all_finite
from fastmix._data.sources import ALL_ONES, RowBlock, rows_per_block, rows_per_read
from fastmix._engine.elementary import LOWEST_EXPONENT
from fastmix._engine.memory import Array, read_only
from fastmix._gaussian.covariance import CovarianceType
from fastmix._gaussian.packing import PackedModel, pack_model, prepare_launch
from fastmix._gaussian.parameters import Gaussians
from fastmix._gaussian.plan import (
    Plan,
    careful_plan,
    choose_plan,
    cycles_per_row,
    most_small_rows,
)
from fastmix._gaussian.small_calls import evaluate_small
from fastmix._kernels.gaussian import passes
from fastmix._kernels.gaussian.small_calls import LOGARITHMS


def raise_for_overflow(block: RowBlock, means: Array) -> NoReturn:
    """Explain why a block's log densities are not finite in float64."""
    block.check_finite()
    row = block.row_numbers[np.nan_to_num(np.abs(block.X - means[0])).max(axis=1).argmax()]
    raise ValueError(
        f"Row {row} of X is so far from every component that its log density overflows float64."
    )


def evaluate(
    X: Array,
    gaussians: Gaussians,
    log_weights: Array,
    n_jobs: int | None,
    *,
    by_component: bool = False,
    scores: bool = False,
    labels: bool = False,
    row_numbers: Any = None,
    allows_nan: bool = False,
) -> passes.Output:
    """`by_component` gives responsibilities if `scores` are wanted too, else log densities."""
    wanted, (kind, means, _, factors, box) = (by_component, scores, labels), gaussians
    if not box and (
        found := evaluate_small(
            X, kind, log_weights, means, factors, wanted, LOGARITHMS, allows_nan=allows_nan
        )
    ):
        return passes.Output(*found)
    (n_rows, n_features), n_components = X.shape, len(log_weights)
    dtype, row_numbers = float_dtype(X.dtype), range(n_rows) if row_numbers is None else row_numbers
    check_output_size(n_rows * by_component * n_components * dtype.itemsize, "The result")
    out = passes.Output(
        np.empty((n_rows * by_component, n_components), dtype),
        np.empty(n_rows * scores, dtype),
        np.empty(n_rows * labels, np.int64),
    )
    is_small = n_rows <= most_small_rows(gaussians.kind, gaussians.means.shape)
    plan = careful_plan(n_features) if is_small else choose_plan(gaussians, dtype)
    packed = pack_model(gaussians, log_weights, plan)
    # Data frames are usually stored by column, which is the order of a tile: they need no copy.
    columns = read_only(X.T) if X.flags.fnc and X.flags.aligned and X.dtype == dtype else None
    cost = cycles_per_row(gaussians.kind, plan, n_components)
    step = rows_per_read(X, cost) if columns is None else rows_per_block(n_features, cost)
    for start in range(0, n_rows, step):
        rows = slice(start, start + step)
        block = RowBlock(
            as_float_rows(X[rows], n_jobs) if columns is None else X[rows],
            ALL_ONES,
            row_numbers[rows],
            start,
            allows_nan,
        )
        results = out if n_rows <= step else passes.Output(*(result[rows] for result in out))
        if not _evaluate_block(block, columns, gaussians.kind, plan, packed, results, n_jobs):
            block.check_finite()
            careful = careful_plan(n_features)._replace(has_gaps=allows_nan)
            repacked = pack_model(gaussians, log_weights, careful)
            if not _evaluate_block(
                block, columns, gaussians.kind, careful, repacked, results, n_jobs
            ):
                raise_for_overflow(block, gaussians.means)
    return out


def _evaluate_block(
    block: RowBlock,
    columns: Array | None,
    kind: CovarianceType,
    plan: Plan,
    packed: PackedModel,
    out: passes.Output,
    n_jobs: int | None,
) -> bool:
    """Fill `out`, and say whether all of it is valid."""
    count = out.by_component.shape[1] - (len(packed.noise) > 0)
    division, data, work = prepare_launch(block, kind, plan, count, n_jobs, noise=packed.noise)
    if columns is not None:
        data = data._replace(X=columns, first_column=block.start)
    cutoff, alarms = LOWEST_EXPONENT[plan.origin.dtype], np.empty(division.n_parts)
    passes.evaluate(division, data, packed.model, packed.shift, cutoff, work, out, alarms)
    return all_finite(alarms)
