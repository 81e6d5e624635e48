"""The M-step of EM (Dempster, Laird and Rubin 1977), under floors, fixed parameters and priors."""

import math

import numpy as np

from fastmix._engine.jit import inline
from fastmix._engine.routine import routine, subroutine
from fastmix._engine.view import Matrix, as_matrix
from fastmix._kernels.gaussian.axes import constrain_matrices
from fastmix._kernels.gaussian.cholesky import SUCCESS, factorise
from fastmix._kernels.gaussian.fisher import add_outer_difference
from fastmix._kernels.gaussian.state import Rule, State
from fastmix._kernels.gaussian.variational import apply_prior
from fastmix._kernels.gaussian.volumes import fit_variances
from fastmix._kernels.linalg import FIRST, NEITHER, SECOND, combine, copy, dot, eigh, multiply

# Keeps a starved component's weight positive, as in scikit-learn.
_LEAST_MASS = float(10 * np.finfo(np.float64).eps)


@subroutine
def noise_mass(state: State) -> float:
    """The share that the Gaussians leave to a noise component, or 0 if there is none."""
    rest = 1.0
    for c in range(len(state.mass)):
        rest -= state.mass[c]
    return rest if (len(state.log_weights) > len(state.mass)) & (rest > 0) else 0.0


@subroutine
def _factorise(rule: Rule, state: State) -> int:
    status, factors = factorise(state.covariances, state.factors, rule.n_jobs), state.factors
    for c in range(len(factors)):
        for j in range(factors.shape[2]):
            if factors.shape[1] > 1:
                state.precision_diagonals[c, j] = dot(factors[c, j], factors[c, j])
            else:
                state.precision_diagonals[c, j] = factors[c, 0, j] * factors[c, 0, j]
    return status


@subroutine
def _widen(rule: Rule, covariance: Matrix, factor: Matrix) -> bool:
    """Raise each direction that is narrower than the limit to that width. Says if there was one.

    This is the most likely covariance within the limit, so EM still never loses likelihood.
    """
    size, n_features, scratch = rule.floor.n_rounded, len(covariance), rule.matrices
    root = as_matrix(rule.floor.root, size, n_features)
    rows = as_matrix(scratch[0], size, n_features)
    multiply(root, factor, NEITHER, rows)
    if not dot(rows.flat, rows.flat) > 1:  # no eigenvalue exceeds the trace
        return False
    precision, directions = as_matrix(scratch[1], size, size), as_matrix(scratch[2], size, size)
    multiply(rows, rows, SECOND, precision)  # in units of the limit
    excesses, count = rule.vectors[0], 0
    eigh(precision, excesses, directions)
    for i in range(size):
        if excesses[i] > 1:
            shortfall = math.sqrt(1 - 1 / excesses[i])
            combine(directions[count], shortfall, directions[i], 0.0, directions[i])
            count += 1
    rows = as_matrix(rows, count, n_features)
    multiply(as_matrix(directions, count, size), root, NEITHER, rows)
    multiply(rows, rows, FIRST, scratch[1])
    combine(covariance.flat, 1.0, covariance.flat, 1.0, scratch[1].flat)
    return count > 0


@subroutine
def _constrain(rule: Rule, state: State, previous: State) -> int:
    """Impose what the covariances share, within the floor's limit, and factorise them."""
    constraint, covariances = rule.constraint, state.covariances
    count, height, n_features = covariances.shape
    for c in range(count):
        trace = mean = 0.0
        if state.mass[c] < rule.starved_mass:
            copy(covariances[c].flat, previous.covariances[c].flat)
        for j in range(n_features):
            trace += previous.covariances[c, j % height, j]
            mean += covariances[c, j % height, j] / n_features
        # Noise can take all the rows.
        constraint.volumes[c], constraint.mass[c] = trace, state.mass[c] + _LEAST_MASS / rule.n_rows
        for j in range(n_features if height == 1 else 0):
            constraint.scatter[c, j] = mean if rule.is_isotropic else covariances[c, 0, j]
            constraint.limits[c, j] = rule.floor.rounding[j]
            constraint.floors[c, j] = rule.floor.added[j] if rule.floor.own_share else 0.0
    if height > 1:
        constrain_matrices(rule, state, previous)
    else:
        fit_variances(constraint)
        copy(covariances.flat, constraint.variances.flat)
    return _factorise(rule, state)


@inline
def _limit_and_factorise(rule: Rule, state: State) -> int:
    covariances, is_widened = state.covariances, False
    count, height, n_features = covariances.shape
    for c in range(count if height == 1 else 0):
        variances = covariances[c, 0]
        mean = 0.0
        for j in range(n_features):
            mean += variances[j] / n_features
        for j in range(n_features):
            variance = mean if rule.is_isotropic else variances[j]
            variances[j] = rule.floor.rounding[j] if variance < rule.floor.rounding[j] else variance
    status = _factorise(rule, state)
    for c in range(count if height > 1 and rule.floor.n_rounded and status == SUCCESS else 0):
        if rule.floor.has_root or dot(rule.floor.rounding, state.precision_diagonals[c]) > 1:
            is_widened |= _widen(rule, covariances[c], state.factors[c])
    return _factorise(rule, state) if is_widened else status


@subroutine
def _use_fixed_means(rule: Rule, state: State) -> None:
    """Move the covariances from the rows' means to the fixed ones."""
    is_shared, fixed = len(state.covariances) < len(state.mass), rule.fixed.means
    total = 1 - noise_mass(state) + _LEAST_MASS
    for c in range(len(state.mass)):
        share = state.mass[c] / total if is_shared else 1.0
        if state.mass[c]:
            add_outer_difference(
                state.covariances[0 if is_shared else c], share, state.means[c], fixed[c]
            )
    copy(state.means.flat, fixed.flat)


@subroutine
def _copy_covariance(state: State, other: State, c: int) -> None:
    copy(state.covariances[c].flat, other.covariances[c].flat)
    copy(state.factors[c].flat, other.factors[c].flat)
    copy(state.precision_diagonals[c], other.precision_diagonals[c])


@routine
def m_step(rule: Rule, state: State, previous: State) -> int:
    """Set the state's mixture from its moments, and return the status of the factorisation.

    A component that has lost its rows stays as in `previous`, which may be the state itself.
    """
    mass, covariances = state.mass, state.covariances
    count, height, n_features = covariances.shape
    copy(state.means.flat, state.row_means.flat)
    copy(covariances.flat, state.row_covariances.flat)
    if rule.fixes_means:
        _use_fixed_means(rule, state)
    for c in range(count):
        for j in range(n_features):
            i = j if height > 1 else 0
            covariances[c, i, j] += (
                rule.floor.own_share * covariances[c, i, j] + rule.floor.added[j]
            )
    if rule.is_variational:
        apply_prior(rule, state)
    else:
        least, total, noise = _LEAST_MASS / rule.n_rows, 0.0, noise_mass(state)
        for c in range(len(mass)):
            total += mass[c] + least
        for c in range(len(mass)):
            weight = rule.fixed.weights[c] if rule.fixes_weights else (mass[c] + least) / total
            state.weights[c] = weight = weight * (total if noise else 1.0)
            state.log_weights[c] = math.log(weight)
        if len(state.log_weights) > len(mass):
            state.log_weights[len(mass)] = math.log(noise + least)
    for c in range(count if rule.fixes_covariances else 0):
        _copy_covariance(state, rule.fixed, c)
    status, is_free = SUCCESS, (rule.fixes_covariances == 0) & (len(rule.constraint.volumes) == 0)
    if is_free:
        status = _limit_and_factorise(rule, state)
    elif not rule.fixes_covariances:
        status = _constrain(rule, state, previous)
    for c in range(len(mass)):
        if mass[c] < rule.starved_mass:
            copy(state.means[c], previous.means[c])
            if (count == len(mass)) & is_free:
                _copy_covariance(state, previous, c)
    return status
