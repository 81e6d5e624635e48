"""`init_params="auto"`: a local search over the optima of EM. See docs/numerics.md."""

import math

from fastmix._engine.routine import long_routine, subroutine
from fastmix._engine.view import Matrix, head
from fastmix._kernels.gaussian.fit import Fit, run_from_current
from fastmix._kernels.gaussian.metrics import standardise
from fastmix._kernels.gaussian.shrinkage import is_thin, optimism, shrink
from fastmix._kernels.gaussian.spikes import has_spike, widen_spikes
from fastmix._kernels.gaussian.starts import start_from_kmeans, start_from_move
from fastmix._kernels.linalg import copy

SAME = 1e-3  # per row: fits this close are at one optimum
_SPIKE_HANDICAP = 0.1  # per row: only rows that lie far apart gain more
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
def _run_trial(fit: Fit) -> bool:
    """Run EM from the current mixture, and keep the result if it is the best. Says if it is."""
    run, rule = fit.run, fit.rule
    run.is_accelerated = run.is_trial = True
    run.tolerance, run.plateau_share, run.most_bounds = fit.trial_tolerance, 1.0, fit.trial_steps
    run.rival = fit.bound if fit.merit > -math.inf else -math.inf
    is_valid = run_from_current(fit)
    fit.passes_left -= run.n_bounds
    bound, flattery = run.last_bound + run.last_gain, 0.0
    if not (is_valid & (bound > run.rival)):
        return False
    is_shrunk = is_thin(rule, run.current, fit.most_rows) and shrink(
        rule, run.current, fit.most_rows, run.stepped
    )
    if fit.caution:
        shrunk = run.stepped if is_shrunk else run.current
        flattery = fit.caution * optimism(rule, run.current, shrunk, fit.most_rows)
    if is_shrunk:
        bound = _score_stepped(fit)
    is_sound = not has_spike(fit, run.current)
    if not is_sound:  # a spike counts only for what it would gain at the usual width
        if widen_spikes(fit, run.current, run.stepped):
            bound = _score_stepped(fit) - _SPIKE_HANDICAP
        else:
            flattery = math.inf
    merit = bound - flattery
    is_best = merit > fit.merit + fit.margin or (
        merit == fit.merit and bound > fit.bound + fit.margin
    )
    if is_best:
        run.current, fit.best = fit.best, run.current
        fit.bound, fit.merit, fit.is_sound = bound, merit, is_sound
    return is_best


@long_routine
def search(fit: Fit, uniforms: Matrix) -> None:
    """Leave the best mixture that is found in `fit.best`. Each row of `uniforms` seeds a start."""
    table, view = fit.table, fit.view
    view.n_rows, fit.bound, fit.merit, fit.is_sound = table.n_rows, -math.inf, -math.inf, False
    copy(view.weights, table.weights)
    standardise(table.columns, head(table.weights, table.n_rows), fit.standard, fit.deviations)
    for metric in range(len(uniforms)):
        is_tried = start_from_kmeans(fit, metric, uniforms[metric])
        if is_tried and not _run_trial(fit) and math.fabs(fit.run.last_bound - fit.bound) < SAME:
            fit.passes_left -= fit.saved_by_agreement
            if fit.passes_left < 0:
                break
    n_failures, quantile = 0, uniforms[0, 0]
    while (n_failures < fit.patience) & (fit.passes_left > 0) & (fit.bound > -math.inf):
        quantile += _GOLDEN if quantile < 1 - _GOLDEN else _GOLDEN - 1
        is_better = start_from_move(fit, n_failures, quantile) and _run_trial(fit)
        n_failures = 0 if is_better else n_failures + 1
