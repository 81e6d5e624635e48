"""A default fit of a small table, in one call: its starts, its run, and a look for degeneracy."""

import math

from fastmix._engine.jit import stage
from fastmix._engine.routine import long_routine, subroutine
from fastmix._engine.turns import end_turn, wait_for_turn
from fastmix._engine.view import Matrix, as_matrix, as_stack, head
from fastmix._kernels.gaussian.cholesky import SUCCESS
from fastmix._kernels.gaussian.columns import (
    MOST_ROUNDING_LOAD,
    describe_columns,
    find_dependent,
    scaled_products,
)
from fastmix._kernels.gaussian.degeneracy import WELL_FILLED, outlier_reach, point_variances
from fastmix._kernels.gaussian.fit import Fit, evaluate_rows, run_from_current, shrink_current
from fastmix._kernels.gaussian.floor import automatic_floor
from fastmix._kernels.gaussian.m_step import m_step
from fastmix._kernels.gaussian.search import search
from fastmix._kernels.gaussian.spikes import has_spike
from fastmix._kernels.gaussian.volumes import EXACT, ROUGH
from fastmix._kernels.linalg import copy, set_all

# What `fit_whole` reports. The last two may be combined.
NEEDS_HOST, MAY_HAVE_COLLAPSED, MAY_HAVE_FINDINGS = -1, 1, 2


@subroutine
def _profile(fit: Fit, values: Matrix) -> bool:
    """Fill the columns and the floor, from each column's sorted values.

    False if a value is not finite, or if the floor must give way to the table's covariance.
    """
    table, columns, rule, (n_features, n_rows) = fit.table, fit.columns, fit.rule, values.shape
    if not describe_columns(values, as_matrix(values, 0, 0), table.scratch, columns):
        return False
    columns.has_gaps, columns.is_wide = False, n_rows <= n_features
    if rule.has_matrices and n_features > 1 and n_rows > n_features:
        terms, scratch = as_matrix(fit.terms, n_features + 1, n_rows), rule.matrices
        for j in range(n_features):
            copy(terms[j], table.columns[j])
        scaled_products(terms, head(values, 0), columns, fit.products)
        set_all(scratch[2].flat, 0.0)
        status = find_dependent(
            fit.products,
            as_stack(scratch[0]),
            as_stack(scratch[1]),
            as_stack(scratch[2]),
            1,
            columns,
        )
        if not (status == SUCCESS and columns.rounding_load < MOST_ROUNDING_LOAD):
            return False
    automatic_floor(columns, rule.has_matrices > 0, rule.is_isotropic > 0, True, rule.floor)
    return True


@subroutine
def _look_at_rows(fit: Fit) -> int:
    """Whether the rows may show collapses that pooling hides, or outliers."""
    table, state, rule, findings = fit.table, fit.run.current, fit.rule, 0
    log_weights = fit.run.stepped.log_weights
    is_pooled, points, labels = rule.is_shared | rule.is_isotropic, fit.deviations, fit.rows.labels
    members, offsets, weights = fit.rows.partition, table.scratch[0], table.scratch[1]
    for c in range(len(log_weights)):  # the rows of a tiny component are judged in their next best
        is_small = state.mass[c] * fit.n_observations < WELL_FILLED
        log_weights[c] = -math.inf if is_small else state.log_weights[c]
        findings |= (is_small & is_pooled) * MAY_HAVE_COLLAPSED | (
            state.mass[c] < rule.starved_mass
        ) * MAY_HAVE_FINDINGS
    evaluate_rows(fit, state, log_weights)
    point_variances(fit.columns, points)
    for c in range(len(log_weights)):
        count = 0
        for row in range(table.n_rows):
            members[count] = row
            count += labels[row] == c
        for j in range(len(points) if count else 0):
            mass = first = second = 0.0
            for t in range(count):
                offsets[t] = offset = table.columns[j, members[t]] - state.means[c, j]
                weights[t] = weight = table.weights[members[t]]
                mass = mass + weight
                first = first + weight * offset
                second = second + weight * offset * offset
            if (
                is_pooled
                and fit.columns.has_many_values[j]
                and not (second - first * first / mass) / mass > 2 * points[j]
            ):
                findings |= MAY_HAVE_COLLAPSED
            least = fit.columns.steps[j] * fit.columns.steps[j] / 12 + rule.floor.added[j]
            if outlier_reach(head(offsets, count), weights, mass, first, second, least):
                findings |= MAY_HAVE_FINDINGS
    members[0] = -1
    return findings


@stage
def _fit_whole(
    fit: Fit,
    values: Matrix,
    uniforms: Matrix,
    is_accelerated: bool,
    tolerance: float,
    plateau_share: float,
    max_iter: int,
) -> int:
    if len(values) and not _profile(fit, values):
        return NEEDS_HOST
    rule, run = fit.rule, fit.run
    # Under a lower limit, setting a rare flag's rows apart would beat finding the clusters.
    automatic_floor(
        fit.columns, rule.has_matrices > 0, rule.is_isotropic > 0, False, rule.other_floor
    )
    rule.floor, rule.other_floor, fit.needs_host = rule.other_floor, rule.floor, False
    is_variational, rule.is_variational = rule.is_variational, False
    search(fit, uniforms)
    rule.is_variational = is_variational
    rule.floor, rule.other_floor = rule.other_floor, rule.floor
    run.current, fit.best, run.is_trial = fit.best, run.current, False
    run.is_accelerated = is_accelerated
    rule.constraint.tolerance = ROUGH if is_accelerated else EXACT
    run.tolerance = tolerance
    run.plateau_share = plateau_share
    run.most_bounds = max_iter
    if fit.needs_host or not (
        fit.bound > -math.inf
        and m_step(rule, run.current, run.current) == SUCCESS
        and run_from_current(fit)
    ):
        return NEEDS_HOST
    is_shrunk = shrink_current(fit)
    is_sound = not has_spike(fit, run.current, run.stepped if is_shrunk else run.current)
    if fit.is_sound > is_sound:  # it collapsed only on the way, so another search may avoid that
        return NEEDS_HOST
    return _look_at_rows(fit) | (is_shrunk | (not is_sound)) * MAY_HAVE_COLLAPSED


@long_routine
def fit_whole(
    fit: Fit,
    values: Matrix,
    uniforms: Matrix,
    is_accelerated: bool,
    tolerance: float,
    plateau_share: float,
    max_iter: int,
) -> int:
    """Leave the best run in `fit.run`, and report what Python must still do.

    Unless `values` is empty, the columns and the floor are found from those first.
    """
    end_turn()
    report = _fit_whole(fit, values, uniforms, is_accelerated, tolerance, plateau_share, max_iter)
    wait_for_turn()
    return report
