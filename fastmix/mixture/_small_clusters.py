"""Looking in all the rows for a cluster that a sample, or k-means, has passed over."""

import functools
from typing import Any, NamedTuple

import numpy as np

from fastmix._data.dense import ArraySource
from fastmix._data.reductions import any_of
from fastmix._data.sources import GOLDEN, RowBlock
from fastmix._engine.memory import Array
from fastmix._gaussian.evaluation import evaluate, impute
from fastmix._gaussian.plan import careful_plan, cycles_per_row
from fastmix._kernels.gaussian.small_clusters import cheapest_merge, find_group, n_worst_rows
from fastmix.cluster._small import small_table
from fastmix.mixture._diagnosis import rows_needed
from fastmix.mixture._em import Mixture, Problem

_SPARE_ROWS = 10  # beyond those needed, before a sample tells a component's shape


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
