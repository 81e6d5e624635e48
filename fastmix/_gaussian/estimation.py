"""Moments of a whole row source, taken again with more care if rounding could have hurt them."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmix._data.checks import FLOAT32, FLOAT64
from fastmix._data.sources import RowBlock, RowSource
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import CovarianceType, ratio
from fastmix._gaussian.factors import NotPositiveDefiniteError
from fastmix._gaussian.layout import cycles_per_row, padded
from fastmix._gaussian.moments import Moments
from fastmix._gaussian.parameters import Gaussians
from fastmix._gaussian.plan import Plan, careful_plan, fastest_plan, plan_after
from fastmix._gaussian.summary import Summariser, given, merge_summaries

# Moments are taken again if a mean is more deviations than this from its reference point.
_MAX_SHIFT = {FLOAT32: 8.0, FLOAT64: 100.0}
# Each repeat gains about 16 digits on the mean, which is enough for any finite variance.
_MAX_REPEATS = 24
_GUESS_ROWS = 256
# With less mass than this, a component's weighted squares could underflow float32.
_LEAST_FLOAT32_MASS = 1e-10


class Estimate(NamedTuple):
    """`gaussians` is what the caller made of `moments`, and `plan` suits them."""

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
    fit: Callable[[Moments], Gaussians],
) -> Estimate:
    """Take moments about `references`, and `fit` Gaussians to them.

    Whether a pass was accurate depends on the Gaussians that come out of it, so it is judged
    afterwards, and repeated about the new means or under a more careful plan if it was not.
    """
    n_components, n_features = references.shape
    for repeats_left in reversed(range(_MAX_REPEATS)):
        packed = padded(references - plan.origin, n_components, plan.origin.dtype)
        (mass, shifts, covariances), score = source.reduce(
            summariser(plan, packed),
            functools.partial(merge_summaries, kind),
            2 * cycles_per_row(kind, plan, n_components),
        )
        used, plan = plan, plan if plan.is_careful else careful_plan(n_features)
        if not used.is_careful and not math.isfinite(score + covariances.sum() + shifts.sum()):
            continue
        moments = Moments(mass, used.origin + (packed[:, :n_features] + shifts), covariances)
        # A shift too small to change the reference point cannot be improved on.
        moves = shifts * (moments.means != references) / _MAX_SHIFT[used.origin.dtype]
        references = moments.means
        try:
            gaussians = fit(moments)
        except NotPositiveDefiniteError:
            if repeats_left and not (
                used.is_careful and _within(moves, kind.diagonals(covariances))
            ):
                continue
            raise
        next_plan = plan_after(used, gaussians, source.dtype)
        if next_plan is None:
            continue
        if used.is_expanded or _within(moves, kind.diagonals(gaussians.covariances)):
            break
        plan = used
    return Estimate(moments, score, gaussians, next_plan or plan)


def _within(moves: Array, variances: Array) -> bool:
    return not (moves * moves > np.abs(variances)).any()


def moments_under(
    source: RowSource, kind: CovarianceType, resp_of: Callable[[RowBlock], Array]
) -> Moments:
    """Moments under the responsibilities that `resp_of` gives for each block. May be singular."""

    def unregularised(moments: Moments) -> Gaussians:
        factors = np.zeros(moments.covariances.shape)  # these vouch for no plan but the careful one
        is_heavy = moments.mass.min() > _LEAST_FLOAT32_MASS
        if is_heavy if source.dtype == FLOAT32 else kind.can_expand:
            with contextlib.suppress(NotPositiveDefiniteError):
                factors = kind.factorise(moments.covariances, source.n_jobs)
        return Gaussians(kind, moments.means, moments.covariances, factors)

    rows = source.head(_GUESS_ROWS)
    rows.check_finite()
    resp = resp_of(rows).astype(FLOAT64)
    with np.errstate(all="ignore"):
        offsets = np.einsum("nc,nj->cj", ratio(resp, resp.sum(axis=0)), rows.X - rows.X[0])
        guesses = rows.X[0] + np.nan_to_num(offsets, posinf=0, neginf=0)
        plan = fastest_plan(kind, guesses, source.dtype)
    summariser = given(kind, resp_of, source.n_jobs)
    return estimate(source, kind, summariser, plan, guesses, unregularised).moments
