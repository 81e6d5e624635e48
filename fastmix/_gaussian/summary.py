"""Reducing one block of rows to its moments."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmix._data.checks import FLOAT32, FLOAT64
from fastmix._data.sources import RowBlock, RowSource
from fastmix._engine.memory import Array, read_only, strip_lanes
from fastmix._engine.threads import MAX_PARTS, Split, split
from fastmix._gaussian.covariance import CovarianceType
from fastmix._gaussian.evaluation import cycles_per_row, raise_for_overflow
from fastmix._gaussian.layout import (
    PackedModel,
    pack_model,
    pack_references,
    read_sums,
    table_bytes,
    zero_sums,
)
from fastmix._gaussian.moments import Moments, merge
from fastmix._gaussian.parameters import Gaussians
from fastmix._gaussian.plan import Plan, careful_plan, choose_plan
from fastmix._kernels.gaussian import passes
from fastmix._kernels.gaussian.workspace import workspace

# A responsibility below exp(this) of a row's largest cannot change a sum, and is left out.
_NEGLIGIBLE = {FLOAT32: -25.0, FLOAT64: -45.0}
_TABLE_BYTES = 64 << 20
_ROWS_PER_TABLE = 1024  # fewer would not repay zeroing and merging a part's sums


class Summary(NamedTuple):
    moments: Moments
    score: float  # the weighted sum of the rows' log-likelihoods


# Takes a plan and packed reference points. The block summaries' means are relative to those.
Summariser = Callable[[Plan, Array], Callable[[RowBlock], Summary]]


def _divide(block: RowBlock, plan: Plan, n_components: int, n_jobs: int | None) -> Split:
    n_rows, n_features = block.X.shape
    affordable = _TABLE_BYTES // table_bytes(plan.stages, n_components, n_features)
    return split(
        n_rows,
        2 * cycles_per_row(plan.stages, n_components, n_features),
        n_jobs,
        multiple=strip_lanes(plan.origin.dtype),
        max_parts=max(2, min(MAX_PARTS, affordable, n_rows // _ROWS_PER_TABLE)),
    )


def _expect_block(
    gaussians: Gaussians,
    packed: PackedModel,
    plan: Plan,
    references: Array,
    n_jobs: int | None,
    block: RowBlock,
) -> Summary:
    (n_components, n_features), dtype = gaussians.means.shape, plan.origin.dtype
    division = _divide(block, plan, n_components, n_jobs)
    sums, scores = zero_sums(plan.stages, references, division.n_parts), np.empty(division.n_parts)
    work = workspace(division.n_workers, n_features, n_components, dtype)
    data = passes.Input(block.X, block.weights, plan.origin)
    passes.expect_and_sum(division, data, packed.model, _NEGLIGIBLE[dtype], work, sums, scores)
    score = float(scores.sum())
    if not math.isfinite(score) and dtype == FLOAT64:
        raise_for_overflow(block, gaussians.means)
    moments = read_sums(sums, gaussians.kind, n_features, n_jobs)
    return Summary(moments, score + packed.shift * float(moments.mass.sum()))


def expected(gaussians: Gaussians, log_weights: Array, n_jobs: int | None) -> Summariser:
    """Summarise rows under the responsibilities of a mixture."""

    def prepare(plan: Plan, references: Array) -> Callable[[RowBlock], Summary]:
        packed = pack_model(gaussians, log_weights, plan, n_jobs)
        return functools.partial(_expect_block, gaussians, packed, plan, references, n_jobs)

    return prepare


def given(
    kind: CovarianceType, resp_of: Callable[[RowBlock], Array], n_jobs: int | None
) -> Summariser:
    """Summarise rows under the responsibilities that `resp_of` returns for each block."""

    def summarise(plan: Plan, references: Array, block: RowBlock) -> Summary:
        n_components, n_features = len(references), block.X.shape[1]
        division = _divide(block, plan, n_components, n_jobs)
        sums = zero_sums(plan.stages, references, division.n_parts)
        work = workspace(division.n_workers, n_features, n_components, plan.origin.dtype)
        data = passes.Input(block.X, block.weights, plan.origin)
        zeros = np.zeros(n_components, plan.origin.dtype)
        passes.sum_given(division, data, read_only(resp_of(block)), zeros, work, sums)
        moments = read_sums(sums, kind, n_features, n_jobs)
        if not np.isfinite(moments.means).all():
            block.check_finite()
        return Summary(moments, 0.0)

    return lambda plan, references: functools.partial(summarise, plan, references)


def merge_summaries(kind: CovarianceType, a: Summary, b: Summary) -> Summary:
    return Summary(merge(kind, a.moments, b.moments), a.score + b.score)
