"""Looking in all the rows for a cluster that a sample, or k-means, has passed over."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.spatial.distance
import scipy.special

from fastmix._data.dense import ArraySource
from fastmix._data.sources import GOLDEN, RowBlock
from fastmix._engine.memory import Array
from fastmix._gaussian.evaluation import evaluate
from fastmix._gaussian.imputation import impute
from fastmix._gaussian.layout import cycles_per_row
from fastmix.mixture._collapse import rows_needed
from fastmix.mixture._em import Mixture, Problem

_WORST_ROWS, _WORST_ROWS_PER_FEATURE = 192, 4
_WORST_SHARE = 0.1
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
    scores = _evaluate(mixture, n_jobs, block, scores=True).scores
    labels = _evaluate(mixture, n_jobs, block, labels=True).labels if rates.any() else slice(0)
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


def _whitener(mixture: Mixture, n_jobs: int | None) -> Callable[[Array], Array]:
    """Into the units of the average component."""
    kind, means, covariances, _ = mixture.gaussians
    factor = kind.factorise(kind.pooled(covariances, mixture.moments.mass), n_jobs)
    return lambda rows: kind.whiten(rows - means[0], factor)


def _squared_distances(points: Array) -> Array:
    return scipy.spatial.distance.cdist(points, points, "sqeuclidean")


def _cheapest_merges(weights: Array, white_means: Array, is_thin: Array) -> list[tuple[int, int]]:
    """The two components that one would replace at least loss, by a criterion like Ward's.

    It overstates the loss for two halves of a large cluster, so the best large pair comes too.
    """
    totals = weights[:, None] + weights + 1e-300
    shares = weights[:, None] / totals
    spreading = np.log1p(shares * shares.T * _squared_distances(white_means)) / 2
    losses = totals * np.maximum(
        spreading - scipy.special.entr(shares) - scipy.special.entr(shares.T), spreading / 10
    )
    np.fill_diagonal(losses, np.inf)
    pairs = [divmod(int(losses.argmin()), len(weights))]
    if is_thin[list(pairs[0])].any() and np.count_nonzero(~is_thin) > 1:
        losses[is_thin[:, None] | is_thin] = np.inf
        pairs.append(divmod(int(losses.argmin()), len(weights)))
    return pairs


def _rows_for_a_group(problem: Problem) -> int:
    return rows_needed(problem.kind, problem.source.n_features) // 2 + 1


def _best_group(problem: Problem, mixture: Mixture, worst: _Rows, typical: float) -> Array | None:
    """A mask of badly fitted rows that lie together, and would gain from a component."""
    source, needed = problem.source, _rows_for_a_group(problem)
    n_features, n_jobs = source.n_features, source.n_jobs
    # A typical row's score, but for its component's weight, is what a new component would give.
    shortfalls = typical + scipy.special.entr(mixture.moments.mass).sum() - worst.scores
    if np.count_nonzero(shortfalls > math.log(source.n_rows / len(shortfalls))) < needed:
        return None
    points = _whitener(mixture, n_jobs)(_filled(mixture, n_jobs, worst.X, source.has_gaps))
    squares = _squared_distances(points)
    is_near = squares < 2 * n_features + 4 * math.sqrt(2 * n_features)
    mass = np.einsum("ij,j->i", is_near, worst.weights)
    gains = np.einsum("ij,j->i", is_near, worst.weights * shortfalls)
    gains += mass * np.log(mass / source.n_rows)
    gains[is_near.sum(axis=1) < needed] = -np.inf
    best, price = gains.argmax(), problem.kind.n_parameters(1, n_features) + n_features
    if not gains[best] > price:
        return None
    # The tail of a large cluster is more scattered than a cluster, and would not score as one.
    group = is_near[best]
    scatter = max(squares[group][:, group].mean() / 2 - n_features, 0)
    return group if gains[best] - mass[best] * scatter / 2 > price else None


@np.errstate(over="ignore", invalid="ignore")
def propose_small_cluster(
    problem: Problem, sample: ArraySource, mixture: Mixture
) -> Proposal | None:
    """None unless there is a new group, or a component that the sample holds too little of."""
    source, n_jobs, weights = problem.source, sample.n_jobs, mixture.moments.mass
    count = max(_WORST_ROWS, _WORST_ROWS_PER_FEATURE * source.n_features)
    count = min(count, int(_WORST_SHARE * source.n_rows))
    if count < 2 * _rows_for_a_group(problem):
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
            cycles_per_row(problem.kind, mixture.plan, len(weights)),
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
    white_means = _whitener(mixture, n_jobs)(mixture.gaussians.means)
    for kept, freed in _cheapest_merges(weights, white_means, is_thin):
        partitions.append(np.where(labels == freed, kept, labels))
        partitions[-1][np.flatnonzero(group)] = freed
    return Proposal(rows, partitions)
