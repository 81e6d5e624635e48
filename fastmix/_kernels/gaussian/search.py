"""`init_params="auto"`: a local search over the optima of EM. See docs/numerics.md."""

import math

from fastmix._engine.routine import long_routine, subroutine
from fastmix._engine.view import Matrix, head
from fastmix._kernels.gaussian.fit import Fit, run_from_current, shrink_current
from fastmix._kernels.gaussian.metrics import standardise
from fastmix._kernels.gaussian.moves import merge_losses
from fastmix._kernels.gaussian.spikes import has_spike, widen_spikes
from fastmix._kernels.gaussian.starts import (
    SEPARATING,
    start_from_borrowed,
    start_from_kmeans,
    start_from_move,
)
from fastmix._kernels.gaussian.state import State
from fastmix._kernels.linalg import copy

SAME = 1e-3  # per row: fits this close are at one optimum
_SPIKE_HANDICAP = 0.1  # per row: only rows that lie far apart gain more
_ONLY_SPIKES = 1e9  # the same, where no component has a usual width: such a trial ranks last
_SPARE_LOSS = 0.2  # per row of an average component: that of two which are 4 deviations apart
_GOLDEN = (5**0.5 - 1) / 2


@subroutine
def _score_stepped(fit: Fit) -> float:
    """Make the run's `stepped` mixture current, and return its bound."""
    run = fit.run
    run.current, run.stepped, run.most_bounds = run.stepped, run.current, 1
    if not run_from_current(fit):
        return -math.inf
    run.current, run.stepped = run.stepped, run.current  # back to before the step
    return run.last_bound


@subroutine
def _has_spare(fit: Fit, state: State) -> bool:
    """Whether two components overlap, so that one could be freed at little loss."""
    losses, has_spare = fit.merge_losses[1].flat, False
    merge_losses(fit.rule, state, fit.merge_losses[1])
    for pair in range(len(losses)):
        has_spare |= losses[pair] * len(state.mass) < _SPARE_LOSS
    return has_spare


@subroutine
def _run_trial(fit: Fit) -> bool:
    """Run EM from the current mixture, and keep the result if it is the best. Says if it is."""
    run = fit.run
    run.is_accelerated = run.is_trial = True
    run.tolerance, run.plateau_share, run.most_bounds = fit.trial_tolerance, 1.0, fit.trial_steps
    run.rival = fit.bound if fit.is_sound else -math.inf
    is_valid = run_from_current(fit)
    fit.passes_left -= run.n_bounds
    bound = run.last_bound + run.last_gain
    if not (is_valid & (bound > run.rival)):
        return False
    is_shrunk = shrink_current(fit)
    is_sound = not has_spike(fit, run.current, run.stepped if is_shrunk else run.current)
    if is_shrunk:
        bound = _score_stepped(fit)
    if not is_sound:  # a spike counts only for what it would gain at the usual width
        is_widened = widen_spikes(fit, run.current, run.stepped)
        bound = _score_stepped(fit) - _SPIKE_HANDICAP if is_widened else bound - _ONLY_SPIKES
    is_best = bound > fit.bound + fit.margin
    # A spike may have a spare component, but not one that a cluster needs.
    is_mixed = (is_sound != fit.is_sound) & (bound + fit.bound > -math.inf)
    if is_mixed and not _has_spare(fit, run.current if is_sound else fit.best):
        is_best = is_sound
    if is_best:
        run.current, fit.best = fit.best, run.current
        fit.bound, fit.is_sound = bound, is_sound
    return is_best


@long_routine
def search(fit: Fit, uniforms: Matrix) -> None:
    """Leave the best mixture that is found in `fit.best`. Each row of `uniforms` seeds a start."""
    table, view = fit.table, fit.view
    view.n_rows, fit.bound, fit.is_sound = table.n_rows, -math.inf, False
    for number in range(fit.n_borrowed):
        if start_from_borrowed(fit, number):
            _run_trial(fit)
    if fit.bound > -math.inf:
        return
    copy(view.weights, table.weights)
    standardise(table.columns, head(table.weights, table.n_rows), fit.standard, fit.deviations)
    metric = 0
    while metric < len(uniforms):
        is_tried = start_from_kmeans(fit, metric, uniforms[metric])
        is_best = is_tried and _run_trial(fit)
        if is_tried & (not is_best) & (math.fabs(fit.run.last_bound - fit.bound) < SAME):
            fit.passes_left -= fit.saved_by_agreement
            if fit.passes_left < 0:
                break
        # A better trial gives better scales.
        metric += not (is_best & (metric == SEPARATING) & (fit.passes_left > 0))
    n_failures, quantile = 0, uniforms[0, 0]
    while (n_failures < fit.patience) & (fit.passes_left > 0) & (fit.bound > -math.inf):
        quantile += _GOLDEN if quantile < 1 - _GOLDEN else _GOLDEN - 1
        is_better = start_from_move(fit, n_failures, quantile) and _run_trial(fit)
        n_failures = 0 if is_better else n_failures + 1
