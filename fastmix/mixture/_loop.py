"""The one EM loop, over plain or accelerated steps."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastmix._data.progress import Advance, silent
from fastmix._data.reductions import largest
from fastmix._engine.memory import Array
from fastmix._gaussian.factors import NotPositiveDefiniteError
from fastmix._gaussian.moments import Moments
from fastmix._gaussian.parameters import Gaussians
from fastmix.mixture._em import Mixture, Problem

# A step's gain per row at which "auto" stops: 100 more would add 1e-5, if gains grew tenfold as
# they can near a saddle point. Being per row, it does not depend on the scale of the weights.
AUTOMATIC_TOLERANCE = 1e-5 / (100 * 10)
_NEGLIGIBLE = 1e-3  # of the tolerance: no growth within the horizon makes such a gain matter
_FAST = 0.05  # where gains shrink this fast, EM is at an optimum and momentum would only overshoot
_ROUNDING = 4 * np.finfo(np.float64).eps  # of a covariance, from a pass
_QUIET, _NOISE_INTERVAL = 1e-16, 8  # noise that no tolerance notices, and steps between looks at it
_LEAST_PLATEAU_SHARE = 1e-3  # keeps the tolerance above float32's rounding noise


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


def _difference(a: Moments, b: Moments) -> Moments:
    return Moments(a.mass - b.mass, a.means - b.means, a.covariances - b.covariances)


def _noise(gaussians: Gaussians) -> Array:
    """The squared length that rounding alone gives a step. Thin directions magnify it."""
    kind, _, covariances, factors = gaussians
    precisions = kind.precision_diagonals(factors)
    return (_ROUNDING * (kind.diagonals(covariances) * precisions).sum(axis=1)) ** 2


def _squared_length(change: Moments, at: Mixture, is_noisy: bool) -> float:
    """In the Fisher metric, which no unit affects. An EM step gains at most about this per row.

    Unlike a difference of two likelihoods it needs no further pass, and has a known noise.
    """
    kind, weights = at.gaussians.kind, at.moments.mass
    lengths = kind.squared_change(at.gaussians.factors, change.means, change.covariances)
    if is_noisy:
        lengths = np.maximum(lengths - _noise(at.gaussians), 0)
    return float((weights * lengths + change.mass**2 / (weights + 1e-16)).sum())


def _carried_on(
    problem: Problem, mixture: Mixture, earlier: Mixture, momentum: float
) -> Mixture | None:
    """`mixture`, moved further away from `earlier`. None if that is no valid model."""
    pairs = zip(mixture.moments, earlier.moments, strict=True)
    mass, means, covariances = (now + momentum * (now - before) for now, before in pairs)
    mass = np.maximum(mass, mixture.moments.mass / 4)  # a fading component must not block the rest
    moments = Moments(mass / mass.sum(), means, covariances)
    try:
        return problem.build(moments, mixture.gaussians)
    except NotPositiveDefiniteError:
        return None


def _plateau_share(problem: Problem, count: int) -> float:
    """How much lower a plateau can lie where there are more parameters than rows.

    A component then bends towards a row of which it has a tiny share, and so gains more of it. The
    share that sets this off falls with the rows per parameter, and a gain goes as its square.
    """
    n_rows, n_features = problem.source.n_rows, problem.source.n_features
    n_parameters = problem.kind.n_parameters(count, n_features) + count * n_features
    return min(max((n_rows / n_parameters) ** 2, _LEAST_PLATEAU_SHARE), 1)


def accelerated_steps(
    problem: Problem, mixture: Mixture, tolerance: float, plateau_share: float = 1
) -> Iterator[Step]:
    """EM with Nesterov's momentum. An extrapolation is kept only if the plain step is no better.

    Gains that shrink slowly may be a plateau, and must fall to `plateau_share` of the tolerance.
    """
    leap, streak, last_gain, last_bound = None, 0, 0.0, -math.inf
    n_steps, is_noisy = 0, False
    while True:
        start = leap or mixture
        try:
            bound, after = problem.step(start)
        except NotPositiveDefiniteError:
            if leap is None:
                raise
            bound = -math.inf
        # Half a step's squared length is what the plain step is sure to gain.
        if leap and not bound >= last_bound + last_gain / 2:
            leap, streak = None, 0
            yield Step(last_bound, mixture, False)
            continue
        if n_steps % _NOISE_INTERVAL == 0 and problem.kind.has_matrices:
            is_noisy = largest(_noise(after.gaussians)) > _QUIET
        n_steps += 1
        gain = _squared_length(_difference(after.moments, start.moments), after, is_noisy)
        limit = tolerance if gain < _FAST * last_gain else plateau_share * tolerance
        yield Step(bound, after, gain < min(limit, last_gain) or gain < _NEGLIGIBLE * limit)
        streak = streak + 1 if gain > _FAST * last_gain > 0 else 0
        leap = _carried_on(problem, after, mixture, streak / (streak + 2)) if streak else None
        mixture, streak, last_gain, last_bound = after, streak if leap else 0, gain, bound


def run_em(steps: Iterator[Step], start: Mixture, max_iter: int, advance: Advance = silent) -> Run:
    mixture, bounds = start, []
    for bound, mixture, is_converged in itertools.islice(steps, max_iter):
        bounds.append(bound)
        advance(log_likelihood=bound)
        if is_converged:
            return Run(mixture, bounds, converged=True)
    return Run(mixture, bounds, converged=False)


def run_from(
    problem: Problem,
    start: Mixture,
    *,
    tol: float | str,
    max_iter: int,
    advance: Advance,
    previous_bound: float = -math.inf,
) -> Run:
    """Run with the meaning that the estimators give to `tol`."""
    if isinstance(tol, str):
        plateau_share = _plateau_share(problem, len(start.weights))
        steps = accelerated_steps(problem, start, AUTOMATIC_TOLERANCE, plateau_share)
    else:
        steps = plain_steps(problem, start, tol / problem.bound_unit, previous_bound)
    return run_em(steps, start, max_iter, advance)
