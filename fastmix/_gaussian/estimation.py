"""The E-step over a row source: moments of its blocks, taken again if rounding could have hurt."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastmix._data.checks import FLOAT32, FLOAT64, check_finite
from fastmix._data.reductions import all_finite, any_of, least
from fastmix._data.sources import RowBlock, RowSource
from fastmix._engine.memory import Array, read_only
from fastmix._engine.threads import serial_blas
from fastmix._gaussian.covariance import CovarianceType, NotPositiveDefiniteError, ratio
from fastmix._gaussian.evaluation import raise_for_overflow
from fastmix._gaussian.moments import Moments, merge, most_parts, read_sums, with_gaps, zero_sums
from fastmix._gaussian.packing import NEGLIGIBLE, PackedModel, pack_model, padded, prepare_launch
from fastmix._gaussian.parameters import Gaussians
from fastmix._gaussian.plan import (
    Plan,
    careful_plan,
    cycles_per_row,
    fastest_plan,
    most_small_rows,
    plan_after,
)
from fastmix._kernels.gaussian import passes
from fastmix._kernels.gaussian.moments import MAX_SHIFT

# Moments are taken again if a mean is more deviations than this from its reference point.
_MAX_SHIFT = {FLOAT32: 8.0, FLOAT64: MAX_SHIFT}
# Each repeat gains about 16 digits on the mean, which is enough for any finite variance.
_MAX_REPEATS = 24
_GUESS_ROWS, _FEW_FEATURES = 256, 2
# With less mass than this, a component's weighted squares could underflow float32.
_LEAST_FLOAT32_MASS = 1e-10


class Summary(NamedTuple):
    moments: Moments
    score: float  # the weighted sum of the rows' log-likelihoods
    noise_mass: float = 0.0


# Takes a plan and packed reference points. The block summaries' means are relative to those.
Summariser = Callable[[Plan, Array], Callable[[RowBlock], Summary]]
# Gives each of a block's rows its component.
Labeller = Callable[[RowBlock], Array]


def from_array(labels: Array) -> Labeller:
    """The labeller that reads `labels`, which has one for each row of the source."""
    return lambda block: labels[block.span]


def _prepare(
    block: RowBlock,
    kind: CovarianceType,
    plan: Plan,
    references: Array,
    n_jobs: int | None,
    noise: Array = passes.NO_NOISE,
) -> tuple[Any, ...]:
    limit = most_parts(kind, plan, len(references), len(block.X))
    division, data, work = prepare_launch(block, kind, plan, len(references), n_jobs, limit, noise)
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
    division, data, work, sums = _prepare(
        block, gaussians.kind, plan, references, n_jobs, packed.noise
    )
    cutoff, totals = NEGLIGIBLE[plan.origin.dtype], np.empty((division.n_parts, 2))
    target = with_gaps(sums, packed.model) if plan.has_gaps else sums
    labels = passes.NO_LABELS if labels_of is None else read_only(labels_of(block), np.int32)
    passes.expect_and_sum(division, data, packed.model, labels, cutoff, work, target, totals)
    score, noise_mass = map(sum, totals.T.tolist())
    if not math.isfinite(score):
        block.check_finite()
        if plan.is_careful:
            raise_for_overflow(block, gaussians.means)
    moments = read_sums(sums, gaussians.kind, plan, references, n_jobs)
    return Summary(
        moments, score + packed.shift * sum(moments.mass.tolist(), noise_mass), noise_mass
    )


def expected(
    gaussians: Gaussians,
    log_weights: Array,
    n_jobs: int | None,
    labels_of: Labeller | None = None,
) -> Summariser:
    """Summarise rows under the responsibilities of a mixture."""

    def prepare(plan: Plan, references: Array) -> Any:
        packed = pack_model(gaussians, log_weights, plan)
        return functools.partial(
            _expect_block, gaussians, packed, labels_of, plan, references, n_jobs
        )

    return prepare


def labelled(
    kind: CovarianceType, labels_of: Labeller, references: Array, n_jobs: int | None
) -> Summariser:
    """Summarise rows that each belong to one component. It reuses the compiled pass of EM."""
    unit = kind.identity(*references.shape)
    return expected(
        Gaussians(kind, references, unit, unit), np.zeros(len(references)), n_jobs, labels_of
    )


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
    return Summary(
        merge(kind, a.moments, b.moments), a.score + b.score, a.noise_mass + b.noise_mass
    )


class Estimate(NamedTuple):
    """`plan` is accurate for the Gaussians that the caller made of the moments."""

    moments: Moments
    score: float
    plan: Plan


@np.errstate(all="ignore")  # overflow is detected below
def estimate(
    source: RowSource,
    kind: CovarianceType,
    summariser: Summariser,
    plan: Plan,
    references: Array,
    fit: Callable[[Moments, float], Gaussians],
    *,
    plans_ahead: bool,
    cost: float | None = None,
) -> Estimate:
    """Take moments about `references`, and `fit` Gaussians to them and the noise's mass.

    Whether a pass was accurate depends on the Gaussians that come out of it, so it is judged
    afterwards, and repeated about the new means or under a more careful plan if it was not.
    If it `plans_ahead`, the fastest plan for a further pass is chosen too. A `cost` for each row
    fixes the source's blocks.
    """
    n_components, n_features = references.shape
    for repeats_left in reversed(range(_MAX_REPEATS)):
        packed = padded(references - plan.origin, n_components, n_features, plan.origin.dtype)
        (mass, shifts, covariances), score, noise_mass = source.reduce(
            summariser(plan, packed),
            functools.partial(merge_summaries, kind),
            cost or 2 * cycles_per_row(kind, plan, n_components),
        )
        used, plan = plan, plan if plan.is_careful else careful_plan(n_features)
        if not used.is_careful and not (
            math.isfinite(score) and all_finite(covariances) and all_finite(shifts)
        ):
            continue
        moments = Moments(mass, used.origin + (packed[:, :n_features] + shifts), covariances)
        # A shift too small to change the reference point cannot be improved on.
        moves = shifts * (moments.means != references) / _MAX_SHIFT[used.origin.dtype]
        references = moments.means
        try:
            gaussians = fit(moments, noise_mass)
        except NotPositiveDefiniteError:
            if repeats_left and not (
                used.is_careful and _within(moves, kind.diagonals(covariances))
            ):
                continue
            raise
        next_plan = plan_after(used, gaussians, source.dtype, plans_ahead)
        if next_plan is None:
            continue
        if used.is_expanded or _within(moves, kind.diagonals(gaussians.covariances)):
            break
        plan = used
    return Estimate(moments, score, next_plan or plan)


def _within(moves: Array, variances: Array) -> bool:
    return not any_of(moves * moves > np.abs(variances))


@np.errstate(all="ignore")  # the pass reports bad values, and any finite guess will do
def _guess_means(rows: RowBlock, resp: Array) -> Array:
    first = rows.X[0].astype(FLOAT64)
    with serial_blas(resp.size * len(first)):
        totals = resp.T @ (rows.X - first)
    guesses = first + ratio(totals, resp.sum(axis=0)[:, None])
    return guesses if all_finite(guesses) else np.where(np.isfinite(guesses), guesses, first)


def moments_under(
    source: RowSource, kind: CovarianceType, resp_of: Callable[[RowBlock], Array]
) -> Moments:
    """Moments under the responsibilities that `resp_of` gives for each block. May be singular."""
    rows = source.head(_GUESS_ROWS)
    rows.check_finite()
    guesses = _guess_means(rows, resp_of(rows).astype(FLOAT64))
    plan = careful_plan(source.n_features)
    # With few features the fast plans gain little, and often fail on well separated components.
    if source.n_features > _FEW_FEATURES and source.n_rows > most_small_rows(kind, guesses.shape):
        with np.errstate(all="ignore"):
            plan = fastest_plan(kind, guesses, source.dtype)

    def unregularised(moments: Moments, _: float) -> Gaussians:
        factors = np.zeros(moments.covariances.shape)  # these vouch for no plan but the careful one
        is_heavy = source.dtype == FLOAT64 or least(moments.mass) > _LEAST_FLOAT32_MASS
        if is_heavy and not plan.is_careful:
            with contextlib.suppress(NotPositiveDefiniteError):
                factors = kind.factorise(moments.covariances, source.n_jobs)
        return Gaussians(kind, moments.means, moments.covariances, factors)

    summariser = given(kind, resp_of, source.n_jobs)
    return estimate(
        source, kind, summariser, plan, guesses, unregularised, plans_ahead=False
    ).moments
