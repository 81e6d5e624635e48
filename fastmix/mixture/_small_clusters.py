"""Looking in all the rows for a cluster that a sample, or k-means, has passed over."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.spatial.distance
import scipy.special

from fastmix._data.sources import RowBlock, RowSource
from fastmix._engine.memory import Array
from fastmix._gaussian.evaluation import evaluate
from fastmix._gaussian.layout import cycles_per_row
from fastmix.mixture._diagnosis import rows_needed
from fastmix.mixture._em import Mixture, Problem

_WORST_ROWS, _WORST_ROWS_PER_FEATURE = 192, 4
_WORST_SHARE = 0.1


class _Misfits(NamedTuple):
    scores: Array
    X: Array
    weights: Array


class Proposal(NamedTuple):
    """A weighted sample that holds the whole group, and a partition that gives it a component."""

    rows: RowSource
    labels: Array


def _worst(count: int, *parts: _Misfits) -> _Misfits:
    scores, X, weights = (
        parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    )
    kept = np.sort(scores.argpartition(count)[:count]) if len(scores) > count else slice(None)
    return _Misfits(scores[kept], X[kept], weights[kept])


def _scored(mixture: Mixture, n_jobs: int | None, block: RowBlock) -> _Misfits:
    scores = evaluate(
        block.X,
        mixture.gaussians,
        mixture.log_weights,
        n_jobs,
        scores=True,
        row_numbers=block.row_numbers,
    ).scores
    return _Misfits(scores, block.X, block.all_weights())


def _whitener(mixture: Mixture, n_jobs: int | None) -> Callable[[Array], Array]:
    """Into the units of the average component."""
    kind, means, covariances, _ = mixture.gaussians
    factor = kind.factorise(kind.pooled(covariances, mixture.moments.mass), n_jobs)
    return lambda rows: kind.whiten(rows - means[0], factor)


def _squared_distances(points: Array) -> Array:
    return scipy.spatial.distance.cdist(points, points, "sqeuclidean")


def _cheapest_merge(weights: Array, white_means: Array) -> tuple[int, int]:
    """The two components that one would replace at least loss, by a criterion like Ward's."""
    totals = weights[:, None] + weights + 1e-300
    shares = weights[:, None] / totals
    spreading = np.log1p(shares * shares.T * _squared_distances(white_means)) / 2
    losses = totals * np.maximum(
        spreading - scipy.special.entr(shares) - scipy.special.entr(shares.T), spreading / 10
    )
    np.fill_diagonal(losses, np.inf)
    kept, freed = np.unravel_index(losses.argmin(), losses.shape)
    return int(kept), int(freed)


@np.errstate(over="ignore", invalid="ignore")
def propose_small_cluster(problem: Problem, sample: RowSource, mixture: Mixture) -> Proposal | None:
    """None unless some badly fitted rows lie together, and would gain from a component."""
    source, kind, n_jobs = problem.source, problem.kind, problem.source.n_jobs
    n_features, needed = source.n_features, rows_needed(kind, source.n_features) // 2 + 1
    count = min(
        max(_WORST_ROWS, _WORST_ROWS_PER_FEATURE * n_features), int(_WORST_SHARE * source.n_rows)
    )
    if count < 2 * needed:
        return None
    ordinary = _scored(mixture, n_jobs, sample.whole())
    if sample is source:
        worst = _worst(count, ordinary)
    else:
        worst = source.reduce(
            lambda block: _worst(count, _scored(mixture, n_jobs, block)),
            functools.partial(_worst, count),
            cycles_per_row(kind, mixture.plan, len(mixture.weights)),
        )
    # A typical row's score, but for its component's weight, is what a new component would give.
    weights = mixture.moments.mass
    typical = np.sort(ordinary.scores)[sample.n_rows // 2] + scipy.special.entr(weights).sum()
    shortfalls = typical - worst.scores
    if np.count_nonzero(shortfalls > math.log(source.n_rows / count)) < needed:
        return None
    whiten = _whitener(mixture, n_jobs)
    is_near = _squared_distances(whiten(worst.X)) < 2 * n_features + 4 * math.sqrt(2 * n_features)
    mass = np.einsum("ij,j->i", is_near, worst.weights)
    gains = np.einsum("ij,j->i", is_near, worst.weights * shortfalls) + mass * np.log(
        mass / source.n_rows
    )
    gains[is_near.sum(axis=1) < needed] = -np.inf
    if not gains.max() > (kind.n_parameters(1, n_features) + n_features):
        return None

    is_ordinary = ordinary.scores > worst.scores.max()
    if not is_ordinary.any():
        return None
    rest = ordinary.weights[is_ordinary]
    rest = rest * (max(source.n_rows - worst.weights.sum(), 1) / rest.sum())
    X = np.concatenate([worst.X, ordinary.X[is_ordinary]])
    rows = RowSource(X, np.concatenate([worst.weights, rest]) * source.weight_unit, n_jobs)
    labels = evaluate(X, mixture.gaussians, mixture.log_weights, n_jobs, labels=True).labels
    kept, freed = _cheapest_merge(weights, whiten(mixture.gaussians.means))
    labels[labels == freed] = kept
    labels[: len(worst.X)][is_near[gains.argmax()]] = freed
    return Proposal(rows, labels)
