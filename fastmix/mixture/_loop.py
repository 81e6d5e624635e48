"""The one EM loop, over plain or accelerated steps."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from fastmix._data.progress import Advance, silent
from fastmix._data.sources import RowSource
from fastmix._gaussian.factors import NotPositiveDefiniteError
from fastmix._gaussian.moments import Moments
from fastmix.mixture._em import Mixture, Problem

# "auto" stops once this many more plain steps would add less than the larger of two allowances.
_HORIZON, _TOTAL_ALLOWANCE, _ROW_ALLOWANCE = 100, 0.05, 1e-5
_SAFETY = 3  # for gains that grow again, as they do near a saddle point
_NEGLIGIBLE = 1e-3  # of the tolerance: no growth within the horizon makes such a gain matter
_CAP_GROWTH = 4
_SHORTEST_JUMP = 1.2  # in steps: a shorter one is not worth its pass


class Step(NamedTuple):
    bound: float
    mixture: Mixture
    is_converged: bool


class Run(NamedTuple):
    mixture: Mixture
    bounds: list[float]  # one for each pass over the rows
    converged: bool

    @property
    def bound(self) -> float:
        return self.bounds[-1] if self.bounds else -math.inf


def plain_steps(
    problem: Problem, mixture: Mixture, tol: float, previous_bound: float = -math.inf
) -> Iterator[Step]:
    """scikit-learn's rule: converged once the bound changes by less than `tol`."""
    while True:
        bound, mixture = problem.step(mixture)
        yield Step(bound, mixture, abs(bound - previous_bound) < tol)
        previous_bound = bound


def automatic_tolerance(source: RowSource) -> float:
    """The gain of one plain step, per row, below which little is left to gain."""
    n_rows = max(source.n_rows, source.total_weight)  # small weights must not loosen it
    return max(_TOTAL_ALLOWANCE / n_rows, _ROW_ALLOWANCE) / (_HORIZON * _SAFETY)


def _difference(a: Moments, b: Moments) -> Moments:
    return Moments(a.mass - b.mass, a.means - b.means, a.covariances - b.covariances)


def _squared_length(change: Moments, at: Mixture) -> float:
    """In the Fisher metric, which no unit affects. An EM step gains at most about this per row.

    Unlike a difference of two likelihoods it has no rounding noise, and needs no further pass.
    """
    kind, weights = at.gaussians.kind, at.moments.mass
    lengths = kind.squared_change(at.gaussians.factors, change.means, change.covariances)
    return float((weights * lengths + change.mass**2 / (weights + 1e-16)).sum())


def _jump(
    problem: Problem, start: Mixture, step: Moments, bend: Moments, length: float
) -> Step | None:
    """A step from SQUAREM's extrapolation, or None if that is no valid model."""
    paths = zip(start.moments, step, bend, strict=True)
    moments = Moments(
        *(origin + 2 * length * first + length**2 * second for origin, first, second in paths)
    )
    starved = problem.is_starved(start.moments)
    moments.mass[starved] = start.moments.mass[starved]
    if not (moments.mass[~starved] > 0).all():
        return None
    try:
        return Step(*problem.step(problem.build(moments, start.gaussians)), False)
    except NotPositiveDefiniteError:
        return None


def accelerated_steps(problem: Problem, mixture: Mixture, tolerance: float) -> Iterator[Step]:
    """SQUAREM: two plain steps, then a jump along their curve, kept only if it does better."""
    cap = float(_CAP_GROWTH)
    while True:
        start = mixture
        bound, middle = problem.step(start)
        step = _difference(middle.moments, start.moments)
        first_gain = _squared_length(step, middle)
        yield Step(bound, middle, first_gain < _NEGLIGIBLE * tolerance)
        bound, mixture = problem.step(middle)
        next_step = _difference(mixture.moments, middle.moments)
        gain = _squared_length(next_step, middle)
        yield Step(
            bound,
            mixture,
            gain < tolerance and (gain < first_gain or gain < _NEGLIGIBLE * tolerance),
        )

        bend = _difference(next_step, step)
        length, jump = (
            min(math.sqrt(first_gain / (_squared_length(bend, middle) + 1e-300)), cap),
            None,
        )
        was_capped = length == cap
        while length >= _SHORTEST_JUMP and not (jump := _jump(problem, start, step, bend, length)):
            length /= 2
        if jump is None:
            continue
        if (
            jump.bound >= bound + gain / 2
        ):  # half the squared length is what the plain step is sure of
            mixture, cap = jump.mixture, cap * _CAP_GROWTH if was_capped else cap
            yield jump
        else:
            cap = max(2.0, length / _CAP_GROWTH)
            yield Step(bound, mixture, False)


def run_em(steps: Iterator[Step], start: Mixture, max_iter: int, advance: Advance = silent) -> Run:
    mixture, bounds = start, []
    for bound, mixture, is_converged in itertools.islice(steps, max_iter):
        bounds.append(bound)
        advance(log_likelihood=bound)
        if is_converged:
            return Run(mixture, bounds, converged=True)
    return Run(mixture, bounds, converged=False)
