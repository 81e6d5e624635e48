"""A fit to rows in memory: its struct, and the steps that its start and its run share."""

import numpy as np

from fastmix._engine.launch import run_job
from fastmix._engine.routine import call_object, subroutine
from fastmix._engine.struct import Nested, Struct, Table, number
from fastmix._engine.view import Vector
from fastmix._kernels.distance.small_kmeans import SmallTable, read_row
from fastmix._kernels.gaussian.cholesky import SUCCESS
from fastmix._kernels.gaussian.columns import Columns
from fastmix._kernels.gaussian.degeneracy import Collapses, find_collapses
from fastmix._kernels.gaussian.iterate import fit_partition, iterate
from fastmix._kernels.gaussian.m_step import m_step
from fastmix._kernels.gaussian.pack import pack
from fastmix._kernels.gaussian.state import Pass, Rule, Run
from fastmix._kernels.linalg import copy

# What a fit can ask of its host: to go on with the run, to fit the rows' partition, or to cluster
# the view.
RUN, PARTITION, KMEANS = range(3)


class Fit(Struct):
    """A table, and all the memory for finding starts on it and running EM from them."""

    # The `id` of a Python function for the steps that are large or irregular. It says if it
    # succeeded. Without one, such a step sets `needs_host`.
    host = number(int)
    needs_host = number(bool)
    is_bound = number(bool)  # whether the kernels of `rows` are

    n_observations = number(float)
    rows_needed = number(int)  # by a well-filled component
    n_parameters = number(int)  # of one component's mean and covariance

    rule = Nested(Rule)
    columns = Nested(Columns)
    table = Nested(SmallTable)
    terms = Table("n_terms", "span")
    products = Table("n_terms", "n_terms")
    rows = Nested(Pass)
    run = Nested(Run)
    collapses = Nested(Collapses)

    n_trials = number(int)  # of k-means++, or 0 if the host does k-means
    n_worst = number(int)  # rows to search for a small cluster, or 0
    standard = Table("n_features", "span")
    scales = Table(2, "n_features")
    view = Nested(SmallTable)  # the rows in one metric
    matrices = Table(3, "n_whitened", "n_whitened")
    tolerance = number(float)  # of k-means on the view
    centres = Table("n_components", "n_features")
    seeds = Table("n_components", dtype=np.int64)

    # Each slot holds one mixture's moments, and how it has done.
    mass = Table("n_slots", "n_components")
    row_means = Table("n_slots", "n_components", "n_features")
    row_covariances = Table("n_slots", "n_covariances", "height", "n_features")
    bounds = Table("n_slots")
    merits = Table("n_slots")  # the bound, less how much few rows flatter it
    is_sound = Table("n_slots", dtype=bool)  # no component has collapsed
    ranking = Table("n_slots", dtype=np.int64)  # of slots, the best first
    n_ranked = number(int)


@subroutine
def ask_host(fit: Fit, request: int) -> bool:
    """Have Python take a step, and say whether it succeeded."""
    fit.needs_host |= not fit.host
    return fit.host != 0 and call_object(fit.host, request) != 0


@subroutine
def run_from_current(fit: Fit) -> bool:
    """Run EM from the run's current state. False if a covariance is not positive definite."""
    run = fit.run
    run.streak, run.n_bounds, run.is_converged = 0, 0, False
    run.last_gain, run.last_bound = 0.0, -np.inf
    return (fit.is_bound and iterate(fit.rule, fit.rows, run)) or ask_host(fit, RUN)


@subroutine
def start_from_partition(fit: Fit) -> bool:
    """Make the mixture of the rows' `partition` current. A component without rows sits on row 0."""
    partition, members = fit.rows.partition, fit.seeds
    for c in range(len(members)):
        members[c] = 0
    for row in range(fit.table.n_rows):
        members[partition[row]] = row
    for c in range(len(members)):
        read_row(fit.table, members[c], fit.centres[c])
    first = partition[0]
    if fit.is_bound and fit_partition(fit.rule, fit.rows, fit.centres, fit.run.current):
        return True
    partition[0] = first
    is_done, partition[0] = ask_host(fit, PARTITION), -1
    return is_done


@subroutine
def save(fit: Fit, slot: int) -> None:
    """Put the current mixture's moments into a slot, with its bound and whether it is sound."""
    state = fit.run.current
    copy(fit.mass[slot], state.mass)
    copy(fit.row_means[slot].flat, state.row_means.flat)
    copy(fit.row_covariances[slot].flat, state.row_covariances.flat)
    fit.bounds[slot], rows_show = fit.run.last_bound, fit.collapses.on_one_value.flat
    for cell in range(len(rows_show)):
        rows_show[cell] = False
    fit.is_sound[slot] = not find_collapses(
        fit.rule, fit.columns, state, fit.n_observations, fit.rows_needed, fit.collapses
    )


@subroutine
def restore(fit: Fit, slot: int) -> bool:
    """Make the mixture of a slot's moments current. False if it is not positive definite."""
    state = fit.run.current
    copy(state.mass, fit.mass[slot])
    copy(state.row_means.flat, fit.row_means[slot].flat)
    copy(state.row_covariances.flat, fit.row_covariances[slot].flat)
    return m_step(fit.rule, state, state) == SUCCESS


@subroutine
def evaluate_rows(fit: Fit, log_weights: Vector) -> None:
    """Label and score the rows under the current Gaussians, with these weights."""
    pack(log_weights, fit.run.current.means, fit.run.current.factors, fit.rows.model)
    run_job(fit.rows.evaluation, fit.rows.n_rows)
