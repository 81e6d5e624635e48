"""Spikes in a search's trials: finding them, and giving them the usual width."""

import math

from fastmix._engine.routine import subroutine
from fastmix._engine.view import Vector, head
from fastmix._kernels.gaussian.cholesky import SUCCESS
from fastmix._kernels.gaussian.degeneracy import find_collapses, point_variances
from fastmix._kernels.gaussian.fit import Fit
from fastmix._kernels.gaussian.m_step import m_step
from fastmix._kernels.gaussian.state import State
from fastmix._kernels.linalg import combine, copy, set_all

_NARROW = 0.05  # of a column's scale
_FEWEST_STEPS = 2  # in a deviation: a narrower Gaussian has many ties of its own
FEWEST_ROWS = 2.5  # of fewer, one row is most
_MOST_STRAYS = 6.5  # rows


@subroutine
def _commonest_weight(values: Vector, weights: Vector, middle: float, reach: float) -> float:
    """The weight of the value that wins Boyer and Moore's majority vote within reach."""
    leader = lead = total = 0.0
    for t in range(len(values)):
        if math.fabs(values[t] - middle) <= reach:
            lead += weights[t] if values[t] == leader else -weights[t]
            if lead < 0:
                leader, lead = values[t], -lead
    for t in range(len(values)):
        total += weights[t] if values[t] == leader else 0.0
    return total if lead > 0 else 0.0


@subroutine
def has_spike(fit: Fit, state: State, shrunk: State) -> bool:
    """Whether some component is a spike. `shrunk` is the state after shrinkage.

    A spike has many of its rows on one value, or has only a few rows that cannot span its
    covariance, or stays collapsed after shrinkage.
    """
    table, columns, (count, height, n_features) = fit.table, fit.columns, state.covariances.shape
    points = table.row
    has_own_shape = (fit.rule.is_isotropic | fit.rule.constraint.shares_shape) == 0
    point_variances(columns, points)
    for c in range(len(state.mass)):
        is_stray = (
            (fit.counts[c] < fit.rule.own_rank + 0.5) & (fit.counts[c] < _MOST_STRAYS) & (count > 1)
        )
        for j in range(n_features):
            variance = state.row_covariances[c % count, j % height, j]
            deviation = math.sqrt(math.fabs(variance))
            is_on_one = is_stray | ((variance <= points[j]) & has_own_shape)
            is_narrow = _FEWEST_STEPS * columns.steps[j] < deviation < _NARROW * columns.scales[j]
            is_stretched = deviation > columns.scales[j]  # as by a fill value
            if (
                (is_narrow | is_stretched)
                & (not is_on_one)
                & (fit.rule.own_rank > 0)
                & (fit.counts[c] > FEWEST_ROWS)
            ):
                values, mean = head(table.columns[j], table.n_rows), state.means[c, j]
                least = state.mass[c] * table.n_rows / (2 if is_narrow else 4)
                is_ruled_out = 0 < fit.heaviest_values[j] <= least
                # Such a value lies within two deviations.
                for side in range(-1, -1 if is_ruled_out else 2, 2):
                    middle = mean + side * deviation
                    is_on_one |= _commonest_weight(values, table.weights, middle, deviation) > least
            fit.collapses.on_one_value[c, j] = is_on_one
    return find_collapses(
        fit.rule, columns, shrunk, fit.n_observations, fit.rows_needed, fit.collapses
    )


@subroutine
def widen_spikes(fit: Fit, state: State, out: State) -> bool:
    """Set `out` to the state with the others' mean covariance added to each spike's.

    Call it after `has_spike`. False if there are no others.
    """
    own, is_spike, usual = state.row_covariances, fit.collapses.in_any_way, fit.rule.matrices[0]
    others = 0.0
    set_all(usual.flat, 0.0)
    for c in range(len(own)):
        share = 0.0 if is_spike[c] else state.mass[c]
        combine(usual.flat, 1.0, usual.flat, share, own[c].flat)
        others += share
    if not ((others * fit.n_observations > 1) & (len(own) > 1)):
        return False
    copy(out.mass, state.mass)
    copy(out.row_means.flat, state.row_means.flat)
    for c in range(len(own)):
        share = 1 / others if is_spike[c] else 0.0
        combine(out.row_covariances[c].flat, 1.0, own[c].flat, share, usual.flat)
    return m_step(fit.rule, out, state) == SUCCESS
