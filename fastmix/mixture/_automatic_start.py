"""`init_params="auto"`: starts from a sample, and the small clusters that it misses."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastmix._data.dense import ArraySource, in_memory, sample_of
from fastmix._data.reductions import any_of
from fastmix._data.sources import GOLDEN, RowBlock
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import NotPositiveDefiniteError
from fastmix._gaussian.evaluation import evaluate, impute
from fastmix._gaussian.moments import Moments
from fastmix._gaussian.plan import careful_plan, cycles_per_row, is_small_fit
from fastmix._kernels.gaussian.small_clusters import cheapest_merge, find_group, n_worst_rows
from fastmix._kernels.gaussian.starts import SHORT_STEPS, SHORT_TOL
from fastmix.cluster._small import small_table
from fastmix.mixture._diagnosis import has_collapsed, rows_needed
from fastmix.mixture._em import Mixture, Problem
from fastmix.mixture._floors import Floor
from fastmix.mixture._in_memory import FEWEST_CANDIDATES, Candidates
from fastmix.mixture._starts import partition, stand_ins

_SPARE_ROWS = 10  # beyond those needed, before a sample tells a component's shape

_SAMPLE_ROWS, _ROWS_PER_COMPONENT, _ROWS_PER_MEAN_ENTRY = 2048, 128, 6
# More rows make the final run dearer, and so make more candidates worth their cost.
_MOST_CANDIDATES, _SAMPLES_PER_CANDIDATE, _FINALISTS = 12, 4, 4
_NOISE_PER_PARAMETER = 3  # the most log-likelihood that one gains by chance


class _Rows(NamedTuple):
    scores: Array
    X: Array
    weights: Array

    def at(self, kept: Array) -> "_Rows":
        return _Rows(*(part[kept] for part in self))


class Proposal(NamedTuple):
    """A weighted sample that holds the small groups, and ways to give the new one a component."""

    rows: ArraySource
    partitions: list[Array]


def _joined(*parts: _Rows) -> _Rows:
    return _Rows(*map(np.concatenate, zip(*parts, strict=True)))


def _worst(count: int, rows: _Rows) -> _Rows:
    if len(rows.scores) <= count:
        return rows
    return rows.at(np.sort(rows.scores.argpartition(count)[:count]))


def _filled(mixture: Mixture, n_jobs: int | None, X: Array, has_gaps: bool) -> Array:
    """Only complete rows have scores and distances that can be compared."""
    return impute(X, mixture.gaussians, mixture.log_weights, n_jobs) if has_gaps else X


def _evaluate(mixture: Mixture, n_jobs: int | None, block: RowBlock, **wanted: bool) -> Any:
    if block.allows_nan:
        block.check_finite()
    X, gaussians = _filled(mixture, n_jobs, block.X, block.allows_nan), mixture.gaussians
    return evaluate(
        X, gaussians, mixture.log_weights, n_jobs, row_numbers=block.row_numbers, **wanted
    )


def _scored(
    mixture: Mixture, n_jobs: int | None, block: RowBlock, rates: Array
) -> tuple[_Rows, Array]:
    """The rows, and the rate of each one's component. No rates if all are 0."""
    _, scores, labels = _evaluate(mixture, n_jobs, block, scores=True, labels=any_of(rates))
    return _Rows(scores, block.X, block.all_weights()), rates[labels]


def _collect(
    mixture: Mixture, rates: Array, count: int, n_jobs: int | None, block: RowBlock
) -> tuple[_Rows, _Rows]:
    """The worst rows, and rows drawn from each component at its rate, weighted to stand for it."""
    rows, row_rates = _scored(mixture, n_jobs, block, rates)
    members = np.flatnonzero(row_rates)
    chances = np.minimum(row_rates[members] * rows.weights[members], 1)
    # Row numbers decide, so that the division into blocks does not.
    is_drawn = block.numbers_at(members) * GOLDEN % 1 < chances
    drawn = rows.at(members[is_drawn])
    return _worst(count, rows), drawn._replace(weights=drawn.weights / chances[is_drawn])


def _merge_collected(
    count: int, a: tuple[_Rows, _Rows], b: tuple[_Rows, _Rows]
) -> tuple[_Rows, _Rows]:
    return _worst(count, _joined(a[0], b[0])), _joined(a[1], b[1])


def thinly_sampled(problem: Problem, sample: ArraySource, mixture: Mixture) -> Array:
    """The components of which all the rows would say much more than the sample does."""
    enough = rows_needed(problem.kind, sample.n_features) + _SPARE_ROWS
    is_sampled = problem.source.n_rows > 2 * sample.n_rows
    return (mixture.moments.mass * sample.n_rows < enough) & is_sampled


def widened(problem: Problem, mixture: Mixture, is_thin: Array) -> Mixture:
    """Fitted to a few rows, a component is too narrow to claim the rest of its cluster."""
    if problem.kind.is_shared or not is_thin.any():
        return mixture
    covariances = mixture.moments.covariances.copy()
    covariances[is_thin] += problem.kind.pooled(covariances, mixture.moments.mass)
    return problem.build(mixture.moments._replace(covariances=covariances))


def _cheapest_merges(problem: Problem, mixture: Mixture, is_thin: Array) -> list[tuple[int, int]]:
    """The component to keep and the one to free, for each pair that is worth merging.

    The criterion overstates the loss for two halves of a large cluster, so the best large pair
    comes too.
    """
    mass, count = mixture.state.mass, problem.n_components
    pairs = [divmod(cheapest_merge(problem.rule, mixture.state, mass), count)]
    if is_thin[list(pairs[0])].any() and np.count_nonzero(~is_thin) > 1:
        pairs.append(
            divmod(
                cheapest_merge(problem.rule, mixture.state, np.where(is_thin, -1.0, mass)), count
            )
        )
    return pairs


def _rows_for_a_group(problem: Problem) -> int:
    return rows_needed(problem.kind, problem.source.n_features) // 2 + 1


def _best_group(problem: Problem, mixture: Mixture, worst: _Rows, typical: float) -> Array | None:
    """A mask of badly fitted rows that lie together, and would gain from a component."""
    source, count = problem.source, len(worst.X)
    table = small_table(_filled(mixture, source.n_jobs, worst.X, source.has_gaps), worst.weights)
    table.squares[:count] = worst.scores
    price = problem.kind.n_parameters(1, source.n_features) + source.n_features
    is_found = find_group(
        problem.rule,
        mixture.state,
        table,
        float(typical),
        source.n_rows,
        _rows_for_a_group(problem),
        price,
    )
    return table.labels[:count] > 0 if is_found else None


@np.errstate(over="ignore", invalid="ignore")
def propose_small_cluster(
    problem: Problem, sample: ArraySource, mixture: Mixture
) -> Proposal | None:
    """None unless there is a new group, or a component that the sample holds too little of."""
    source, n_jobs, weights = problem.source, sample.n_jobs, mixture.moments.mass
    if not (count := n_worst_rows(source.n_rows, source.n_features, _rows_for_a_group(problem))):
        return None
    is_thin = thinly_sampled(problem, sample, mixture)
    rates = is_thin * count / (source.n_rows * np.maximum(weights, 1 / sample.n_rows))
    ordinary, row_rates = _scored(mixture, n_jobs, sample.whole(), rates)
    if sample.n_rows == source.n_rows and sample.n_observations == source.n_observations:
        worst, drawn = _worst(count, ordinary), ordinary.at(np.arange(0))
    else:
        worst, drawn = source.reduce(
            functools.partial(_collect, mixture, rates, count, source.n_jobs),
            functools.partial(_merge_collected, count),
            cycles_per_row(problem.kind, careful_plan(source.n_features), len(weights)),
        )
    group = _best_group(problem, mixture, worst, np.sort(ordinary.scores)[sample.n_rows // 2])
    is_ordinary = ordinary.scores > worst.scores.max()
    is_ordinary[np.flatnonzero(row_rates)] = False
    if not is_ordinary.any() or (group is None and not is_thin.any()):
        return None

    rare = _joined(worst, drawn.at(drawn.scores > worst.scores.max()))
    rest = ordinary.at(is_ordinary)
    rest.weights[:] *= max(source.n_rows - rare.weights.sum(), 1) / rest.weights.sum()
    _, X, row_weights = _joined(rare, rest)
    rows = ArraySource(X, row_weights * source.weight_unit, n_jobs, allow_nan=source.has_gaps)
    rows.n_observations = source.n_observations
    if group is None:
        return Proposal(rows, [])
    labels, partitions = _evaluate(mixture, n_jobs, rows.whole(), labels=True).labels, []
    for kept, freed in _cheapest_merges(problem, mixture, is_thin):
        partitions.append(np.where(labels == freed, kept, labels))
        partitions[-1][np.flatnonzero(group)] = freed
    return Proposal(rows, partitions)


class Candidate(NamedTuple):
    mixture: Mixture
    bound: float
    is_sound: bool  # no component has collapsed


def _try(problem: Problem, start: Callable[[], Mixture]) -> Candidate | None:
    """The end of a short run, or None if a fixed floor cannot keep it positive definite."""
    try:
        run = problem.run_accelerated(start(), SHORT_TOL / SHORT_STEPS, SHORT_STEPS)
    except NotPositiveDefiniteError:
        return None
    return Candidate(run.mixture, run.bound, not has_collapsed(problem, run.mixture))


def _sound_moves(
    trial: Problem, partitions: list[Array], count: int, rng: np.random.RandomState
) -> list[Candidate]:
    filled = trial.replace(source=stand_ins(in_memory(trial.source), trial.profile, count, rng)[0])
    moves = (_try(trial, functools.partial(partition, filled, each)) for each in partitions)
    return [move for move in moves if move and move.is_sound]


def _winner(problem: Problem, n_sampled: int, rivals: list[Candidate]) -> Candidate:
    """A spare component fits a sample's noise, so all the rows judge those near the first rival."""
    source = problem.source
    if source.n_rows <= 2 * n_sampled:
        return max(rivals, key=lambda rival: rival.bound)

    def bound_on_all_rows(rival: Candidate) -> float:
        try:
            return problem.step(rival.mixture)[0]
        except NotPositiveDefiniteError:
            return -np.inf

    n_parameters = problem.kind.n_parameters(1, source.n_features) + source.n_features + 1
    least = rivals[0].bound - _NOISE_PER_PARAMETER * n_parameters / n_sampled
    near = [rival for rival in rivals if rival.bound >= least]
    return max(near, key=bound_on_all_rows) if len(near) > 1 else rivals[0]


def _with_small_clusters(
    problem: Problem, sample: ArraySource, best: Mixture, is_sound: bool, rng: np.random.RandomState
) -> Mixture:
    """Move spare components to groups of rows that the mixture fits badly, while that helps."""
    is_thin, count = thinly_sampled(problem, sample, best), len(best.weights)
    mixture = widened(problem, best, is_thin)
    is_rough = bool(any_of(is_thin))  # until those components have been fitted to their own rows
    for _ in range(count - 1 + is_rough):
        proposal = propose_small_cluster(problem, sample, mixture)
        if proposal is None or not (proposal.partitions or is_rough):
            break
        trial = problem.replace(source=proposal.rows)
        rivals = _sound_moves(trial, proposal.partitions, count, rng)
        unmoved = _try(trial, functools.partial(trial.build, mixture.moments))
        if unmoved and is_rough:
            mixture, is_sound = unmoved.mixture, unmoved.is_sound
        if unmoved and is_sound:
            rivals.insert(0, unmoved)
        if rivals and (winner := _winner(problem, sample.n_rows, rivals)) is not unmoved:
            mixture, is_sound = winner.mixture, True
        elif not is_rough:
            break
        is_rough = False
    return mixture


def sample_rows_for(count: int, n_features: int) -> int:
    """How many rows are enough to choose a start from."""
    return max(_SAMPLE_ROWS, count * max(_ROWS_PER_COMPONENT, _ROWS_PER_MEAN_ENTRY * n_features))


def _ranked_starts(problem: Problem, rng: np.random.RandomState) -> list[Moments]:
    """Starts found on a sample of the rows under the problem's own floor, the best first."""
    source, count = problem.source, problem.n_components
    is_whole = is_small_fit(
        source.n_rows, problem.kind, (count, source.n_features), source.has_gaps
    )
    sample = (
        in_memory(source)
        if is_whole
        else sample_of(source, sample_rows_for(count, source.n_features), rng)
    )
    sample.whole().check_finite()
    on_sample = problem.replace(source=sample)
    if source.has_gaps:
        completed = stand_ins(sample, problem.profile, count, rng)
        starts = [_ranked_starts(problem.replace(source=rows), rng)[0] for rows in completed]
        candidates = Candidates(on_sample, len(starts), rng)
        candidates.enter(starts)
        candidates.race(len(starts))
    elif count == 1:
        return [partition(on_sample, np.zeros(sample.n_rows, np.int32)).moments]
    else:
        affordable = source.n_rows // (_SAMPLES_PER_CANDIDATE * sample.n_rows)
        most = min(FEWEST_CANDIDATES + affordable, _MOST_CANDIDATES)
        candidates = Candidates(
            on_sample, most, rng, moves_components=sample.n_rows == source.n_rows
        )
        candidates.find()
        if affordable and candidates.fit.n_ranked > _FINALISTS:
            candidates.race(_FINALISTS)  # a short run says little where optima are many
    (best, is_sound), *others = candidates.ranked()
    if not candidates.fit.n_worst:  # else compiled code has looked at all the rows
        best = _with_small_clusters(problem, sample, on_sample.build(best), is_sound, rng).moments
    return [best, *(moments for moments, is_sound in others if is_sound or source.has_gaps)]


def automatic_starts(problem: Problem, rng: np.random.RandomState) -> Iterator[Mixture]:
    """The best start, then others to fall back on if it collapses on the way to convergence."""
    coarse = problem
    if problem.floor.rounding is not None:
        # Under a lower limit, setting a rare flag's rows apart would beat finding the clusters.
        coarse = problem.replace(
            floor=Floor.automatic(problem.profile, problem.kind, 1, gives_way=False)
        )
    return map(problem.build, _ranked_starts(coarse, rng))
