"""A fit to rows in memory: its struct, and the steps that its start and its run share."""

import numpy as np

from fastmix._engine.launch import run_job
from fastmix._engine.routine import call_object, subroutine
from fastmix._engine.struct import Nested, Struct, Table, number
from fastmix._engine.view import Vector
from fastmix._kernels.distance.small_kmeans import SmallTable, read_row
from fastmix._kernels.gaussian.columns import Columns
from fastmix._kernels.gaussian.degeneracy import Collapses
from fastmix._kernels.gaussian.iterate import fit_partition, iterate
from fastmix._kernels.gaussian.pack import pack
from fastmix._kernels.gaussian.shrinkage import is_thin, shrink
from fastmix._kernels.gaussian.state import Pass, Rule, Run, State
from fastmix._kernels.linalg import combine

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
    counts = Table("n_components")  # of the rows behind each component

    # For each column, a bound on the weight of any one of its values, or 0 if that is not known.
    heaviest_values = Table("n_features")

    rule = Nested(Rule)
    columns = Nested(Columns)
    table = Nested(SmallTable)
    terms = Table("n_terms", "span")
    products = Table("n_terms", "n_terms")
    rows = Nested(Pass)
    run = Nested(Run)
    collapses = Nested(Collapses)

    n_trials = number(int)  # of k-means++, or 0 if the host does k-means
    standard = Table("n_features", "span")
    deviations = Table("n_features")
    view = Nested(SmallTable)  # the rows in one metric
    matrices = Table(3, "n_whitened", "n_whitened")
    kmeans_tolerance = number(float)
    centres = Table("n_components", "n_features")
    seeds = Table("n_components", dtype=np.int64)

    # Unless all these starts fail, the search tries nothing else.
    n_borrowed = number(int)
    borrowed_mass = Table("n_borrowed", "n_components")
    borrowed_means = Table("n_borrowed", "n_components", "n_features")
    borrowed_covariances = Table("n_borrowed", "n_covariances", "height", "n_features")

    trial_tolerance = number(float)
    trial_steps = number(int)  # at the most
    patience = number(int)  # moves that may fail in a row
    passes_left = number(int)  # without which no move is begun
    saved_by_agreement = number(int)  # passes, if a second start finds the best optimum again
    margin = number(float)  # per row, by which a trial must beat the best
    merge_losses = Table(2, "n_components", "n_components")  # for the moves, and to spare

    best = Nested(State)  # of the trials so far, with thin components and spikes widened
    bound = number(float)  # its own less any handicap, or -inf if there is none
    is_sound = number(bool)  # it has no spike


@subroutine
def ask_host(fit: Fit, request: int) -> bool:
    """Have Python take a step, and say whether it succeeded."""
    fit.needs_host |= not fit.host
    return fit.host != 0 and call_object(fit.host, request) != 0


@subroutine
def run_from_current(fit: Fit) -> bool:
    """Run EM from the run's current state. False if it fails, as `iterate` can."""
    run = fit.run
    run.streak, run.n_bounds, run.is_converged = 0, 0, False
    run.last_gain, run.last_bound = 0.0, -np.inf
    return iterate(fit.rule, fit.rows, run) if fit.is_bound else ask_host(fit, RUN)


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
def shrink_current(fit: Fit) -> bool:
    """If the run's current mixture is thin, set `stepped` to it after shrinkage. Says if it did."""
    state, counts = fit.run.current, fit.counts
    combine(counts, fit.n_observations, state.mass, 0.0, state.mass)
    return is_thin(fit.rule, state, counts) and shrink(fit.rule, state, counts, fit.run.stepped)


@subroutine
def evaluate_rows(fit: Fit, state: State, log_weights: Vector) -> None:
    """Label and score the rows under the state's Gaussians, with these weights."""
    pack(log_weights, state.means, state.factors, fit.rows.model)
    run_job(fit.rows.evaluation, fit.rows.n_rows)
