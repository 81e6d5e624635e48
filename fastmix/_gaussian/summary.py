"""Reducing one block of rows to its moments."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastmix._data.checks import FLOAT32, FLOAT64, check_finite
from fastmix._data.reductions import all_finite, any_of, least
from fastmix._data.sources import RowBlock
from fastmix._engine.memory import Array, read_only
from fastmix._gaussian.covariance import CovarianceType
from fastmix._gaussian.evaluation import raise_for_overflow
from fastmix._gaussian.layout import PackedModel, pack_model, prepare_launch
from fastmix._gaussian.moments import Moments, merge
from fastmix._gaussian.parameters import Gaussians
from fastmix._gaussian.plan import Plan
from fastmix._gaussian.sums import most_parts, read_sums, zero_sums
from fastmix._kernels.gaussian import passes
from fastmix._kernels.gaussian.gaps import GappyDiagonalSums, GappyFullSums

# A responsibility below exp(this) of a row's largest cannot change a sum, and is left out.
_NEGLIGIBLE = {FLOAT32: -25.0, FLOAT64: -45.0}
NO_LABELS = read_only(np.empty(0, np.int32))


class Summary(NamedTuple):
    moments: Moments
    score: float  # the weighted sum of the rows' log-likelihoods


# Takes a plan and packed reference points. The block summaries' means are relative to those.
Summariser = Callable[[Plan, Array], Callable[[RowBlock], Summary]]
# Gives each of a block's rows its component.
Labeller = Callable[[RowBlock], Array]


def from_array(labels: Array) -> Labeller:
    """The labeller that reads `labels`, which has one for each row of the source."""
    return lambda block: labels[block.span]


def _prepare(
    block: RowBlock, kind: CovarianceType, plan: Plan, references: Array, n_jobs: int | None
) -> tuple[Any, ...]:
    limit = most_parts(kind, plan, len(references), len(block.X))
    division, data, work = prepare_launch(block, kind, plan, len(references), n_jobs, limit)
    return division, data, work, zero_sums(kind, plan, references, division.n_parts)


def _expect_block(
    gaussians: Gaussians,
    packed: PackedModel,
    labels_of: Labeller | None,
    plan: Plan,
    references: Array,
    n_jobs: int | None,
    block: RowBlock,
) -> Summary:
    division, data, work, sums = _prepare(block, gaussians.kind, plan, references, n_jobs)
    cutoff, scores = _NEGLIGIBLE[plan.origin.dtype], np.empty(division.n_parts)
    target = sums
    labels = NO_LABELS if labels_of is None else read_only(labels_of(block), np.int32)
    if plan.has_gaps:
        target = (GappyFullSums if gaussians.kind.has_matrices else GappyDiagonalSums)(
            sums, packed.model
        )
    passes.expect_and_sum(division, data, packed.model, labels, cutoff, work, target, scores)
    score = sum(scores.tolist())
    if not math.isfinite(score):
        block.check_finite()
        if plan.is_careful:
            raise_for_overflow(block, gaussians.means)
    moments = read_sums(sums, gaussians.kind, plan, references, n_jobs)
    return Summary(moments, score + packed.shift * sum(moments.mass.tolist()))


def expected(
    gaussians: Gaussians,
    log_weights: Array | float,
    n_jobs: int | None,
    labels_of: Labeller | None = None,
) -> Summariser:
    """Summarise rows under the responsibilities of a mixture."""

    def prepare(plan: Plan, references: Array) -> Any:
        packed = pack_model(gaussians, log_weights, plan, n_jobs)
        return functools.partial(
            _expect_block, gaussians, packed, labels_of, plan, references, n_jobs
        )

    return prepare


def labelled(
    kind: CovarianceType, labels_of: Labeller, references: Array, n_jobs: int | None
) -> Summariser:
    """Summarise rows that each belong to one component. It reuses the compiled pass of EM."""
    unit = kind.identity(*references.shape)
    return expected(Gaussians(kind, references, unit, unit), 0.0, n_jobs, labels_of)


def given(
    kind: CovarianceType, resp_of: Callable[[RowBlock], Array], n_jobs: int | None
) -> Summariser:
    """Summarise rows under the responsibilities that `resp_of` returns for each block."""

    def summarise(plan: Plan, references: Array, block: RowBlock) -> Summary:
        division, data, work, sums = _prepare(block, kind, plan, references, n_jobs)
        zeros, resp = np.zeros(len(references), plan.origin.dtype), read_only(resp_of(block))
        alarms = np.empty(division.n_parts, bool)
        passes.sum_given(division, data, resp, zeros, work, sums, alarms)
        # Rounding to float32 can hide a negative weight, and overflow can raise a false alarm.
        if (any_of(alarms) or resp.itemsize > zeros.itemsize) and not least(resp) >= 0:
            check_finite(resp, "resp", block.row_numbers)
            raise ValueError(f"resp is negative at row {block.row_numbers[resp.min(1).argmin()]}.")
        moments = read_sums(sums, kind, plan, references, n_jobs)
        if not all_finite(moments.means):
            block.check_finite()
        return Summary(moments, 0.0)

    return lambda plan, references: functools.partial(summarise, plan, references)


def merge_summaries(kind: CovarianceType, a: Summary, b: Summary) -> Summary:
    return Summary(merge(kind, a.moments, b.moments), a.score + b.score)
