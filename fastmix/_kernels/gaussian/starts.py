"""The starts of the automatic search: k-means in several metrics, and moves from the best fit."""

import math

from fastmix._engine.jit import inline
from fastmix._engine.routine import subroutine
from fastmix._engine.view import Vector
from fastmix._kernels.distance.small_kmeans import choose_seeds, lloyd, read_row
from fastmix._kernels.gaussian.cholesky import SUCCESS
from fastmix._kernels.gaussian.fisher import squared_mahalanobis
from fastmix._kernels.gaussian.fit import (
    KMEANS,
    Fit,
    ask_host,
    evaluate_rows,
    start_from_partition,
)
from fastmix._kernels.gaussian.m_step import m_step
from fastmix._kernels.gaussian.metrics import invariant_coordinates
from fastmix._kernels.gaussian.moves import merge, merge_losses, seed, split
from fastmix._kernels.gaussian.pack import log_root_determinant
from fastmix._kernels.linalg import combine, copy

STANDARD, INVARIANT, SEPARATING, N_METRICS = range(4)
LLOYD_STEPS, _LLOYD_TOL = 8, 3e-3
_MOST_SEPARATION = 1e6  # in deviations
_RETRY_FACTOR = 3.0  # by which a merge counts as dearer each time that it has been tried
_SEED_SHARE, _SEED_NARROWING = 0.4, 0.95


@inline
def _separation(fit: Fit, j: int) -> float:
    """A column's deviation between the best mixture's components, over that within them."""
    best, within = fit.best, 0.0
    count, height, _ = best.covariances.shape
    for c in range(len(best.mass)):
        within += best.mass[c] * best.covariances[c % count, j % height, j]
    ratio = fit.deviations[j] / math.sqrt(within)
    ratio = ratio if ratio < _MOST_SEPARATION else _MOST_SEPARATION
    return math.sqrt(ratio * ratio - 1) if ratio > 1 else 0.0


@inline
def _fill_view(fit: Fit, metric: int) -> float:
    """Put the rows into the view, in this metric. Returns their mean variance."""
    standard, view, deviations = fit.standard, fit.view, fit.deviations
    n_features, widest, variance = len(deviations), 0.0, 0.0
    for j in range(n_features):
        widest = deviations[j] if deviations[j] > widest else widest
    for j in range(n_features):
        scale = 1.0
        if (metric == SEPARATING) & (fit.bound > -math.inf):
            scale = _separation(fit, j) + 1 / _MOST_SEPARATION
        elif (metric == STANDARD) & (fit.rule.is_isotropic > 0) & (widest > 0):
            scale = deviations[j] / widest  # such components take the units as they are
        combine(view.columns[j], scale, standard[j], 0.0, standard[j])
    can_whiten = (n_features < view.n_rows) & (fit.matrices.shape[1] > 0)
    if (metric == INVARIANT) & (fit.rule.is_isotropic == 0) & can_whiten:
        invariant_coordinates(standard, fit.matrices, fit.rule.vectors[0], view)
    for j in range(n_features):
        for row in range(view.n_rows):
            variance += view.weights[row] * view.columns[j, row] * view.columns[j, row]
    return variance / (view.n_rows * n_features)


@subroutine
def start_from_kmeans(fit: Fit, metric: int, uniforms: Vector) -> bool:
    """Make the mixture of a k-means partition current. False if it is not positive definite."""
    fit.kmeans_tolerance = _LLOYD_TOL * _fill_view(fit, metric)
    if fit.n_trials:
        choose_seeds(fit.view, uniforms, fit.centres, fit.seeds)
        lloyd(fit.view, fit.centres, LLOYD_STEPS, fit.kmeans_tolerance, False)
        for row in range(fit.table.n_rows):
            fit.rows.partition[row] = fit.view.labels[row]
    else:
        ask_host(fit, KMEANS)
    return start_from_partition(fit)


@subroutine
def start_from_borrowed(fit: Fit, number: int) -> bool:
    """Make one of the borrowed starts current. False if it is not positive definite."""
    state = fit.run.current
    copy(state.mass, fit.borrowed_mass[number])
    copy(state.row_means.flat, fit.borrowed_means[number].flat)
    copy(state.row_covariances.flat, fit.borrowed_covariances[number].flat)
    state.has_axes = False
    return m_step(fit.rule, state, state) == SUCCESS


@inline
def _row_at(fit: Fit, quantile: float) -> int:
    row, left, weights = 0, quantile * fit.table.n_rows, fit.table.weights
    while (row < fit.table.n_rows - 1) & (left > weights[row]):
        row, left = row + 1, left - weights[row]
    return row


@inline
def _worst_row(fit: Fit) -> int:
    evaluate_rows(fit, fit.best, fit.best.log_weights)
    worst, lowest, scores = 0, math.inf, fit.rows.scores
    for row in range(fit.table.n_rows):
        if scores[row] < lowest:
            worst, lowest = row, scores[row]
    return worst


@subroutine
def start_from_move(fit: Fit, number: int, quantile: float) -> bool:
    """Make a start near the best mixture current. False if it is not positive definite.

    `number` counts the moves from that mixture. Each frees a component by the cheapest merge. The
    first splits the widest other one. Later ones split the component of the row at `quantile`.
    The last seeds the freed component at the row that is fitted worst.
    """
    rule, best, state, row = fit.rule, fit.best, fit.run.current, fit.table.row
    count, losses, cheapest = len(best.mass), fit.merge_losses[0].flat, 0
    is_first, is_last = number == 0, (number == fit.patience - 1) & (fit.is_bound > 0)
    if is_first | is_last:
        merge_losses(rule, best, fit.merge_losses[0])
    for pair in range(len(losses)):
        cheapest = pair if losses[pair] < losses[cheapest] else cheapest
    losses[cheapest] *= _RETRY_FACTOR
    kept, freed = cheapest // count, cheapest % count
    merge(best, kept, freed, state)

    read_row(fit.table, _worst_row(fit) if is_last else _row_at(fit, quantile), row)
    host, highest, takes_widest = kept, -math.inf, is_first & (rule.is_shared == 0)
    for c in range(count):
        factor = best.factors[c % len(best.factors)]
        score = log_root_determinant(factor)
        if takes_widest:
            score = -math.inf if (c == kept) | (c == freed) else -score
        else:
            score += best.log_weights[c] - squared_mahalanobis(rule, factor, row, best.means[c]) / 2
        if score > highest:
            host, highest = kept if c == freed else c, score
    if is_last:
        # In many dimensions, a much narrower component would keep only its own row.
        seed(state, host, freed, row, _SEED_SHARE, 1 - _SEED_NARROWING / math.sqrt(len(row)))
    else:
        split(rule, state, host, freed, row, fit.deviations)
    return m_step(rule, state, best) == SUCCESS
