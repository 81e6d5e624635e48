"""The search's last move on a large table: seeding a component at the rows that are fitted worst.

A sample misses such rows, so all the rows are read for them, and all the rows judge the move.
"""

import contextlib
import functools
from typing import NamedTuple

import numpy as np

from fastmix._data.dense import ArraySource
from fastmix._data.sources import RowBlock
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import NotPositiveDefiniteError
from fastmix._gaussian.evaluation import evaluate
from fastmix._gaussian.imputation import impute
from fastmix._gaussian.plan import careful_plan, cycles_per_row
from fastmix._kernels.gaussian.moves import merge, merge_losses
from fastmix._kernels.gaussian.small_clusters import find_group, n_worst_rows
from fastmix.cluster._small import small_table
from fastmix.mixture._diagnosis import rows_needed, standing
from fastmix.mixture._em import Mixture, Problem, Run

_SPARE_ROWS = 10  # beyond those needed, before a sample tells a component's shape
_NOISE_PER_PARAMETER = 3  # the most log-likelihood that one gains by chance
_STEPS = 2  # on all the rows, for each rival


class _Rows(NamedTuple):
    scores: Array
    X: Array
    weights: Array


class _Group(NamedTuple):
    mean: Array
    mass: float  # its share of the table's
    gain: float  # per row of the table, from a component of its own


def _worst(count: int, rows: _Rows) -> _Rows:
    if len(rows.scores) <= count:
        return rows
    kept = np.sort(rows.scores.argpartition(count)[:count])
    return _Rows(*(part[kept] for part in rows))


def _worst_of_both(count: int, a: _Rows, b: _Rows) -> _Rows:
    return _worst(count, _Rows(*map(np.concatenate, zip(a, b, strict=True))))


def _scored(mixture: Mixture, n_jobs: int | None, block: RowBlock) -> _Rows:
    """The rows with their gaps filled: only complete ones have scores that can be compared."""
    X, gaussians, log_weights = block.X, mixture.gaussians, mixture.log_weights
    if block.allows_nan:
        block.check_finite()
        X = impute(X, gaussians, log_weights, n_jobs)
    found = evaluate(X, gaussians, log_weights, n_jobs, row_numbers=block.row_numbers, scores=True)
    return _Rows(found.scores, X, block.all_weights())


def _worst_in(mixture: Mixture, count: int, n_jobs: int | None, block: RowBlock) -> _Rows:
    return _worst(count, _scored(mixture, n_jobs, block))


def _n_parameters(problem: Problem) -> int:
    """Of one component's mean and covariance."""
    return problem.kind.n_parameters(1, problem.source.n_features) + problem.source.n_features


def _find_group(
    problem: Problem, mixture: Mixture, sampled: _Rows, n_worst: int, fewest: int
) -> _Group | None:
    """Badly fitted rows that lie together, and would gain from a component."""
    source = problem.source
    if len(sampled.X) == source.n_rows:
        worst = _worst(n_worst, sampled)
    else:
        worst = source.reduce(
            functools.partial(_worst_in, mixture, n_worst, source.n_jobs),
            functools.partial(_worst_of_both, n_worst),
            cycles_per_row(problem.kind, careful_plan(source.n_features), problem.n_components),
        )
    table, count = small_table(worst.X, worst.weights), len(worst.X)
    table.squares[:count] = worst.scores
    typical = float(np.sort(sampled.scores)[len(sampled.X) // 2])
    gain = find_group(
        problem.rule, mixture.state, table, typical, source.n_rows, fewest, _n_parameters(problem)
    )
    if not gain:
        return None
    weights = worst.weights * (table.labels[:count] > 0)
    mean = np.average(worst.X.astype(np.float64), axis=0, weights=weights)
    return _Group(mean, weights.sum() / source.n_rows, gain / source.n_rows)


def _moves(problem: Problem, mixture: Mixture, group: _Group) -> list[Mixture]:
    """Starts that free a component for the group: by the cheapest merge, and by the most alike.

    The estimate overstates the loss for two halves of a large cluster, which are most alike.
    """
    values, mass, count = mixture.state, mixture.state.mass, problem.n_components
    merge_losses(problem.rule, values, losses := np.empty((count, count)))
    pairs, moves = (losses.argmin(), (losses / (mass + mass[:, None])).argmin()), []
    for kept, freed in (divmod(int(pair), count) for pair in dict.fromkeys(pairs)):
        merge(values, kept, freed, moved := values.copy())
        if not problem.kind.is_shared:
            moved.row_covariances[freed] = np.tensordot(mass, values.row_covariances, 1)
        moved.mass[freed], moved.row_means[freed] = group.mass, group.mean
        moved.mass[:] /= moved.mass.sum()
        moves.append(problem.build(Mixture(problem.kind, moved).moments))
    return moves


def _stepped(problem: Problem, start: Mixture) -> Run:
    return problem.shrunk(problem.run(start, 0, _STEPS))


def _better(
    problem: Problem, sample: ArraySource, mixture: Mixture, n_worst: int, fewest: int
) -> Mixture | None:
    """The mixture with a component moved to a small cluster, or None if that does not help."""
    sampled = _scored(mixture, sample.n_jobs, sample.whole())
    if not (group := _find_group(problem, mixture, sampled, n_worst, fewest)):
        return None
    # A spare component fits the sample's noise, so the sample can rule a move out only by far.
    allowed = group.gain + _NOISE_PER_PARAMETER * (_n_parameters(problem) + 1) / sample.n_rows
    rivals = []
    for move in _moves(problem, mixture, group):
        losses = sampled.scores - _scored(move, sample.n_jobs, sample.whole()).scores
        if np.average(losses, weights=sampled.weights) < allowed:
            rivals.append(_stepped(problem, move))
    if not rivals:
        return None
    unmoved = _stepped(problem, mixture)
    best = max(unmoved, *rivals, key=functools.partial(standing, problem))
    return None if best is unmoved else best.mixture


@np.errstate(over="ignore", invalid="ignore")
def with_small_clusters(problem: Problem, sample: ArraySource, mixture: Mixture) -> Mixture:
    """Move spare components to groups of rows that the mixture fits badly, while that helps."""
    source = problem.source
    needed = rows_needed(problem.kind, source.n_features)
    fewest = needed // 2 + 1
    n_worst = n_worst_rows(source.n_rows, source.n_features, fewest)
    with contextlib.suppress(NotPositiveDefiniteError):  # which only a fixed floor allows
        # Fitted to a few sampled rows, a component is too narrow for the rest of its cluster.
        if (
            mixture.state.mass.min() * sample.n_rows < needed + _SPARE_ROWS
            and sample.n_rows < source.n_rows
        ):
            mixture = _stepped(problem, mixture).mixture
        for _ in range(problem.n_components - 1 if n_worst else 0):
            if not (better := _better(problem, sample, mixture, n_worst, fewest)):
                break
            mixture = better
    return mixture
