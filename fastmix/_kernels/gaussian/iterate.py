"""The EM loop: its convergence step, and the driver for rows in memory.

With `is_accelerated`, steps start from an extrapolation by Nesterov's momentum (1983), which
restarts whenever it fails (O'Donoghue and Candes 2015).
"""

import math

import numpy as np

from fastmix._engine.jit import inline
from fastmix._engine.launch import run_job
from fastmix._engine.routine import handle_signals, long_routine, routine, subroutine
from fastmix._engine.threads import LAUNCH_CYCLES
from fastmix._engine.view import Matrix
from fastmix._kernels.gaussian.axes import extrapolate_axes
from fastmix._kernels.gaussian.cholesky import SUCCESS
from fastmix._kernels.gaussian.fisher import squared_mahalanobis, whiten_covariance
from fastmix._kernels.gaussian.m_step import m_step, noise_mass
from fastmix._kernels.gaussian.moments import MAX_SHIFT, centre_moments
from fastmix._kernels.gaussian.pack import pack
from fastmix._kernels.gaussian.state import Pass, Rule, Run, State
from fastmix._kernels.gaussian.variational import variational_bound
from fastmix._kernels.linalg import combine, dot, set_all

_UNINTERRUPTED_CYCLES = int(LAUNCH_CYCLES / 4)
_NEGLIGIBLE = 1e-3  # of the tolerance: no growth within the horizon makes such a gain matter
_FAST = 0.05  # where gains shrink this fast, EM is at an optimum and momentum would only overshoot
_HORIZON = 20  # steps like its last, which a trial can expect to add to its bound
_ROUNDING = float(4 * np.finfo(np.float64).eps)  # of a covariance, from a pass


@subroutine
def _is_determined(rule: Rule, state: State) -> bool:
    """Whether a constrained M-step has an end, to which it may be on its way under settled moments.

    Too few rows leave some axes undetermined, or draw them on towards a spike.
    """
    has_enough = True
    for c in range(len(state.mass) if len(state.axes) else 0):
        has_enough &= state.mass[c] * rule.n_rows > rule.own_rank + 0.5
    return has_enough


@subroutine
def _squared_length(rule: Rule, start: State, end: State) -> float:
    """A step's squared length in the Fisher metric, which no unit affects, less its rounding noise.

    The step gains at most about this per row. Unlike a difference of likelihoods it needs no pass.
    """
    noise = noise_mass(end)
    change, stretch, moved = rule.matrices[0], 0.0, noise - noise_mass(start)
    length = moved * moved / (noise + 1e-16)
    follows_model = len(rule.constraint.volumes) > 0 and _is_determined(rule, end)
    before = start.covariances if follows_model else start.row_covariances
    after = end.covariances if follows_model else end.row_covariances
    for c in range(len(end.mass)):
        own = c if c < len(end.factors) else 0
        if own == c:
            combine(change.flat, 1.0, after[c].flat, -1.0, before[c].flat)
            whiten_covariance(rule, end.factors[c], change)
            error = 0.0  # thin directions magnify it
            for j in range(change.shape[1]):
                variance = end.covariances[c, j if len(change) > 1 else 0, j]
                error += _ROUNDING * variance * end.precision_diagonals[c, j]
            stretch = dot(change.flat, change.flat) / 2 - error * error
        squares = stretch + squared_mahalanobis(
            rule, end.factors[own], end.row_means[c], start.row_means[c]
        )
        moved = end.mass[c] - start.mass[c]
        length += end.mass[c] * (0.0 if squares < 0 else squares) + moved * moved / (
            end.mass[c] + 1e-16
        )
    return length


@subroutine
def _further_mass(now: float, before: float, momentum: float) -> float:
    mass = now + momentum * (now - before)
    return mass if mass > now / 4 else now / 4  # a fading component must not block the rest


@inline
def _extrapolate(rule: Rule, now: State, before: State, momentum: float, out: State) -> bool:
    """Move `now` further away from `before`. Says whether that gives a valid mixture."""
    total = _further_mass(noise_mass(now), noise_mass(before), momentum)
    for c in range(len(now.mass)):
        out.mass[c] = _further_mass(now.mass[c], before.mass[c], momentum)
        total += out.mass[c]
    combine(out.mass, 1 / total, out.mass, 0.0, out.mass)
    means, covariances = out.row_means.flat, out.row_covariances.flat
    combine(means, 1.0, now.row_means.flat, -1.0, before.row_means.flat)
    combine(means, momentum, means, 1.0, now.row_means.flat)
    combine(covariances, 1.0, now.row_covariances.flat, -1.0, before.row_covariances.flat)
    combine(covariances, momentum, covariances, 1.0, now.row_covariances.flat)
    if (len(now.axes) == 1) & (before.has_axes > 0):
        extrapolate_axes(now, before, momentum, out)
    return m_step(rule, out, now) == SUCCESS


@routine
def bound_of(rule: Rule, start: State, mean_score: float, end: State) -> float:
    """What a step reports, and EM raises: per row."""
    return variational_bound(rule, start, mean_score, end) if rule.is_variational else mean_score


@subroutine
def _has_overshot(rule: Rule, run: Run, gain: float) -> bool:
    """Whether the last step went against the whole move that it ends, by the law of cosines."""
    leap = _squared_length(rule, run.current, run.extrapolated)
    return _squared_length(rule, run.current, run.stepped) + gain < leap


@routine
def advance(rule: Rule, run: Run, bound: float) -> bool:
    """Judge the step into `run.stepped`, and prepare the next. Says whether it was accepted."""
    start, end = run.extrapolated if run.streak else run.current, run.stepped
    # Half a step's squared length is what the plain step is sure to gain.
    is_accepted = not run.streak or bound >= run.last_bound + run.last_gain / 2 - run.bound_error
    if not is_accepted:
        run.streak = 0
    else:
        if run.is_accelerated:
            gain, last = _squared_length(rule, start, end), run.last_gain
            limit = run.tolerance * (1.0 if gain < _FAST * last else run.plateau_share)
            run.is_converged = (gain < limit and gain < last) or gain < _NEGLIGIBLE * limit
            run.is_converged |= (run.is_trial > 0) & (bound + _HORIZON * gain < run.rival)
            streak, run.last_gain = run.streak + 1, gain
            goes_on = gain > _FAST * last and last > 0 and not run.is_converged
            if goes_on & (run.streak > 0) & (last < run.bound_error):  # the bound cannot tell
                goes_on = not _has_overshot(rule, run, gain)
            if not (
                goes_on
                and _extrapolate(rule, end, run.current, streak / (streak + 2), run.extrapolated)
            ):
                streak = 0
            run.streak = streak
        else:  # scikit-learn's rule
            run.is_converged = math.fabs(bound - run.last_bound) < run.tolerance
        run.current, run.stepped, run.last_bound = end, run.current, bound
    run.bounds[run.n_bounds] = run.last_bound
    run.n_bounds += 1
    return is_accepted


@subroutine
def _e_step(rows: Pass, references: Matrix, end: State) -> float:
    """Set the moments of `end` under the packed model, and return the rows' mean score."""
    set_all(rows.tables.flat, 0.0)
    run_job(rows.e_step, rows.n_rows)
    centre_moments(rows.tables[0], end.mass, end.row_means, end.row_covariances)
    combine(end.row_means.flat, 1.0, references.flat, 1.0, end.row_means.flat)
    total = rows.totals[0, 1]
    for c in range(len(end.mass)):
        total += end.mass[c]
    for c in range(len(end.mass)):
        end.mass[c] /= total
    return (rows.totals[0, 0] + rows.model.shift * total) / rows.n_rows


@subroutine
def _is_accurate(references: Matrix, end: State) -> bool:
    """Whether the means lie near enough to the points that their moments were taken about."""
    count, height, n_features = end.covariances.shape
    for c in range(len(references)):
        for j in range(n_features):
            move = (end.row_means[c, j] - references[c, j]) / MAX_SHIFT
            if not move * move <= end.covariances[c if c < count else 0, j if height > 1 else 0, j]:
                return False
    return True


@routine
def fit_partition(rule: Rule, rows: Pass, references: Matrix, end: State) -> bool:
    """Set `end` from the rows' partition, and drop that. False means the same as for `iterate`."""
    for c in range(len(references)):
        for j in range(references.shape[1]):
            rows.model.means[c, j] = references[c, j]
    _e_step(rows, references, end)
    rows.partition[0], end.has_axes = -1, False
    return m_step(rule, end, end) == SUCCESS and _is_accurate(references, end)


@long_routine
def iterate(rule: Rule, rows: Pass, run: Run) -> bool:
    """Step until the run has converged or holds its `most_bounds`.

    False means that the next step needs the general driver: something overflowed or is singular,
    or a mean moved so far that its moments must be taken again.
    """
    _, height, n_features = run.current.covariances.shape
    # At the most: the M-step may need eigenvectors.
    cycles = len(run.current.mass) * (n_features * height + 20) * (rows.n_rows // 4 + 30 * height)
    while run.n_bounds < run.most_bounds and not run.is_converged:
        rows.cycles += cycles
        if rows.cycles > _UNINTERRUPTED_CYCLES:
            rows.cycles = 0
            handle_signals()
        start, end = run.extrapolated if run.streak else run.current, run.stepped
        if not pack(start.log_weights, start.means, start.factors, rows.model):
            return False
        score = _e_step(rows, start.means, end)
        if not (
            score - score == 0
            and m_step(rule, end, start) == SUCCESS
            and (run.is_trial or _is_accurate(start.means, end))
        ):
            return False
        advance(rule, run, bound_of(rule, start, score, end))
    return True
