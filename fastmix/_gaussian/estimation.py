"""Moments of a whole row source, taken again with more care if rounding could have hurt them."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmix._data.checks import FLOAT32, FLOAT64
from fastmix._data.reductions import all_finite, any_of, least
from fastmix._data.sources import RowBlock, RowSource
from fastmix._engine.memory import Array
from fastmix._engine.threads import serial_blas
from fastmix._gaussian.covariance import CovarianceType, ratio
from fastmix._gaussian.factors import NotPositiveDefiniteError
from fastmix._gaussian.layout import cycles_per_row, is_small_job, padded
from fastmix._gaussian.moments import Moments
from fastmix._gaussian.parameters import Gaussians
from fastmix._gaussian.plan import Plan, careful_plan, fastest_plan, plan_after
from fastmix._gaussian.summary import Summariser, given, merge_summaries

# Moments are taken again if a mean is more deviations than this from its reference point.
_MAX_SHIFT = {FLOAT32: 8.0, FLOAT64: 100.0}
# Each repeat gains about 16 digits on the mean, which is enough for any finite variance.
_MAX_REPEATS = 24
_GUESS_ROWS, _FEW_FEATURES = 256, 2
# With less mass than this, a component's weighted squares could underflow float32.
_LEAST_FLOAT32_MASS = 1e-10


class Estimate(NamedTuple):
    """`moments` and `gaussians` are what the caller made of a pass. `plan` is accurate for them."""

    moments: Moments
    score: float
    gaussians: Gaussians
    plan: Plan


@np.errstate(all="ignore")  # overflow is detected below
def estimate(
    source: RowSource,
    kind: CovarianceType,
    summariser: Summariser,
    plan: Plan,
    references: Array,
    fit: Callable[[Moments], tuple[Moments, Gaussians]],
    *,
    plans_ahead: bool,
) -> Estimate:
    """Take moments about `references`, and `fit` Gaussians to them.

    Whether a pass was accurate depends on the Gaussians that come out of it, so it is judged
    afterwards, and repeated about the new means or under a more careful plan if it was not.
    If it `plans_ahead`, the fastest plan for a further pass is chosen too.
    """
    n_components, n_features = references.shape
    for repeats_left in reversed(range(_MAX_REPEATS)):
        packed = padded(references - plan.origin, n_components, n_features, plan.origin.dtype)
        (mass, shifts, covariances), score = source.reduce(
            summariser(plan, packed),
            functools.partial(merge_summaries, kind),
            2 * cycles_per_row(kind, plan, n_components),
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
            moments, gaussians = fit(moments)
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
    return Estimate(moments, score, gaussians, next_plan or plan)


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
    if source.n_features > _FEW_FEATURES and not is_small_job(source.n_rows, kind, guesses.shape):
        with np.errstate(all="ignore"):
            plan = fastest_plan(kind, guesses, source.dtype)

    def unregularised(moments: Moments) -> tuple[Moments, Gaussians]:
        factors = np.zeros(moments.covariances.shape)  # these vouch for no plan but the careful one
        is_heavy = source.dtype == FLOAT64 or least(moments.mass) > _LEAST_FLOAT32_MASS
        if is_heavy and not plan.is_careful:
            with contextlib.suppress(NotPositiveDefiniteError):
                factors = kind.factorise(moments.covariances, source.n_jobs)
        return moments, Gaussians(kind, moments.means, moments.covariances, factors)

    summariser = given(kind, resp_of, source.n_jobs)
    return estimate(
        source, kind, summariser, plan, guesses, unregularised, plans_ahead=False
    ).moments
