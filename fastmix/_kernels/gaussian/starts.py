"""`init_params="auto"`: k-means starts in several metrics, compared after short runs of EM."""

from fastmix._engine.jit import inline
from fastmix._engine.routine import long_routine, subroutine
from fastmix._engine.view import Matrix, head
from fastmix._kernels.distance.small_kmeans import LANES, choose_seeds, lloyd
from fastmix._kernels.gaussian.fit import (
    KMEANS,
    Fit,
    ask_host,
    evaluate_rows,
    restore,
    run_from_current,
    save,
    start_from_partition,
)
from fastmix._kernels.gaussian.metrics import invariant_coordinates, standardise
from fastmix._kernels.gaussian.small_clusters import cheapest_merge, find_group
from fastmix._kernels.linalg import combine, copy
from fastmix._kernels.selection import select

LLOYD_STEPS, _LLOYD_TOL = 8, 3e-3
SHORT_STEPS, SHORT_TOL, _FINAL_STEPS = 6, 3e-3, 30
N_SPARE_SLOTS = 2  # the last ones
_SAME = 1e-3  # per row: candidates this close have found one optimum, and the earlier one wins


@subroutine
def _try(fit: Fit, slot: int, n_steps: int) -> bool:
    """Save the end of a short run from the current mixture. False if the run fails."""
    run = fit.run
    run.is_accelerated = True
    run.tolerance = SHORT_TOL / n_steps
    run.plateau_share = 1.0
    run.most_bounds = n_steps
    if not run_from_current(fit):
        return False
    save(fit, slot)
    # AICc's addition to AIC (Hurvich and Tsai 1989), unless a prior or pooling protects components.
    mass, rule, optimism = fit.mass[slot], fit.rule, 0.0
    needed = 2 + fit.row_covariances.shape[2]
    for c in range(0 if rule.is_variational or rule.is_shared else len(mass)):
        spare = mass[c] * fit.n_observations - needed
        share = needed / spare if spare > 1 else 1.0 * needed
        optimism += share if share < 4 else 4.0
    fit.merits[slot] = fit.bounds[slot] - fit.n_parameters * optimism / fit.n_observations
    return True


@inline
def _beats(fit: Fit, slot: int, other: int) -> bool:
    if fit.is_sound[slot] != fit.is_sound[other]:
        return fit.is_sound[slot]
    return fit.merits[slot] - _SAME > fit.merits[other]


@subroutine
def _rank(fit: Fit, slot: int) -> bool:
    """Put a slot into the ranking. Says whether it has found the best one's optimum again."""
    ranking, place = fit.ranking, 0
    while place < fit.n_ranked and not _beats(fit, slot, ranking[place]):
        place += 1
    for later in range(fit.n_ranked, place, -1):
        ranking[later] = ranking[later - 1]
    ranking[place] = slot
    fit.n_ranked += 1
    return place > 0 and fit.is_sound[slot] and not _beats(fit, ranking[0], slot)


@long_routine
def race(fit: Fit, count: int) -> None:
    """Rank the first `count` again, after longer runs. If all of those fail, nothing changes."""
    n_ranked, fit.n_ranked = fit.n_ranked, 0
    for place in range(count):
        slot = fit.ranking[place]
        if restore(fit, slot) and _try(fit, slot, _FINAL_STEPS):
            _rank(fit, slot)
    fit.n_ranked = fit.n_ranked or n_ranked


@inline
def _fill_view(fit: Fit, number: int) -> float:
    """Put the rows into the view, in the metric of this candidate. Gives their mean variance."""
    standard = fit.standard
    view = fit.view
    deviations = fit.scales[0]
    units = fit.scales[1]
    n_features = len(fit.standard)
    # Isotropic components take the units as they are, so their start should too. Dividing by the
    # range suits columns of one kind, such as pixels, where rare values make a deviation small.
    is_isotropic, widest, variance = fit.rule.is_isotropic, 0.0, 0.0
    turn = number % (2 if is_isotropic else 3)
    for j in range(n_features):
        widest = deviations[j] if deviations[j] > widest else widest
    for j in range(n_features):
        scale = (
            deviations[j] / widest
            if is_isotropic and turn == 0 and widest
            else units[j]
            if turn == 2
            else 1.0
        )
        combine(view.columns[j], scale, standard[j], 0.0, standard[j])
    if turn == 1 and not is_isotropic and n_features < view.n_rows and fit.matrices.shape[1]:
        invariant_coordinates(standard, fit.matrices, fit.rule.vectors[0], view)
    for j in range(n_features):
        for row in range(view.n_rows):
            variance += view.weights[row] * view.columns[j, row] * view.columns[j, row]
    return variance / (view.n_rows * n_features)


@subroutine
def _move_a_component(fit: Fit) -> bool:
    """Give a component of the best start to a group of rows that it fits badly, if that helps."""
    best, moved, unmoved = fit.ranking[0], len(fit.bounds) - 1, len(fit.bounds) - 2
    table, worst, state, scores, count = fit.table, fit.view, fit.run.current, fit.rows.scores, 0
    if not restore(fit, best):
        return False
    evaluate_rows(fit, state.log_weights)
    spare, positions = table.scratch[0], table.scratch[1]
    copy(spare, scores)
    typical = select(spare, table.n_rows, table.n_rows // 2)
    highest = select(spare, table.n_rows // 2, fit.n_worst - 1)
    for is_tied in range(2):
        for row in range(table.n_rows):
            if count < fit.n_worst and (
                scores[row] == highest if is_tied else scores[row] < highest
            ):
                positions[count] = row
                worst.weights[count] = table.weights[row]
                worst.squares[count] = scores[row]
                for j in range(len(table.columns)):
                    worst.columns[j, count] = table.columns[j, row]
                count += 1
    for padding in range(count, count + LANES):
        worst.weights[padding] = worst.squares[padding] = 0.0
    worst.n_rows, fewest = count, fit.rows_needed // 2 + 1
    if not find_group(fit.rule, state, worst, typical, table.n_rows, fewest, fit.n_parameters):
        return False
    pair = cheapest_merge(fit.rule, state, state.mass)
    partition = fit.rows.partition
    labels = fit.rows.labels
    kept, freed = pair // len(state.mass), pair % len(state.mass)
    for row in range(table.n_rows):
        partition[row] = kept if labels[row] == freed else labels[row]
    for member in range(count):
        if worst.labels[member]:
            partition[int(positions[member])] = freed
    if not (start_from_partition(fit) and _try(fit, moved, SHORT_STEPS) and fit.is_sound[moved]):
        return False
    if fit.is_sound[best]:  # it gets as many steps more, if it does not win without them
        if fit.bounds[moved] <= fit.bounds[best]:
            return False
        if (
            restore(fit, best)
            and _try(fit, unmoved, SHORT_STEPS)
            and fit.bounds[moved] <= fit.bounds[unmoved]
        ):
            return False
    restore(fit, moved)
    fit.run.last_bound = fit.bounds[moved]
    save(fit, best)
    return True


@long_routine
def find_starts(fit: Fit, uniforms: Matrix) -> None:
    """Rank up to one candidate for each row of `uniforms`. Two that agree on the best end that."""
    table, view, partition, count = fit.table, fit.view, fit.rows.partition, len(fit.seeds)
    view.n_rows, fit.n_ranked = table.n_rows, 0
    copy(view.weights, table.weights)
    standardise(
        table.columns, head(table.weights, table.n_rows), fit.standard, fit.scales[0], fit.scales[1]
    )
    for slot in range(len(uniforms)):
        fit.tolerance = _LLOYD_TOL * _fill_view(fit, slot)
        if fit.n_trials:
            choose_seeds(view, uniforms[slot], fit.centres, fit.seeds)
            lloyd(view, fit.centres, LLOYD_STEPS, fit.tolerance, False)
            for row in range(table.n_rows):
                partition[row] = view.labels[row]
        else:
            ask_host(fit, KMEANS)
        if start_from_partition(fit) and _try(fit, slot, SHORT_STEPS) and _rank(fit, slot):
            break
    for _ in range(count - 1 if fit.n_worst and fit.n_ranked else 0):
        if not _move_a_component(fit):
            break
