"""Finding the few rows whose removal would change a component's variance severalfold."""

import functools
from typing import NamedTuple

import numpy as np

from fastmix._data.sources import RowBlock
from fastmix._engine.memory import Array
from fastmix._engine.threads import serial_blas
from fastmix._gaussian.layout import cycles_per_row
from fastmix.mixture._collapse import CYCLES_PER_CELL, PREVIEW_ROWS, WELL_FILLED, profile_of
from fastmix.mixture._em import Mixture, Problem

_SEVERALFOLD = 4
_MOST_ROWS, _MOST_SHARE = 100, 0.05  # of a component, that can be its outliers
_LISTED_COPIES = 8
_DETACHED = 2  # times as far out as the next row, at the least
_FAR = 8  # deviations of the other rows, which few rows do not reach by chance
_FEWEST_PREVIEWED = 20
# Of a Gaussian's rows 48% lie beyond half its variance, and 16% if that is four times too wide.
_USUAL_SHARE = 0.3


class Outliers(NamedTuple):
    component: int
    column: int
    rows: Array  # their numbers in the caller's data
    n_unlisted: int  # further rows, with the same value as some of those


class _Tail(NamedTuple):
    """One component's rows, as offsets from its mean, in some columns."""

    totals: Array  # of the weights, and of the weighted offsets and their squares
    offsets: Array  # each column's largest by size
    weights: Array
    positions: Array
    counts: Array  # of the rows that each entry stands for


def _farthest(tail: _Tail) -> _Tail:
    """Cut the tail down to one entry more than can be outliers, the farthest first.

    Of the copies of the farthest value, as of a fill value, one entry stands for all but a few.
    """
    totals, offsets, weights, positions, counts = tail
    columns = np.arange(offsets.shape[1])
    is_copy = offsets == offsets[np.abs(offsets).argmax(axis=0), columns]
    if is_copy.sum(axis=0).max() > _LISTED_COPIES:
        ranks = is_copy.cumsum(axis=0) * is_copy
        is_spare, kept = ranks > _LISTED_COPIES, ((ranks == _LISTED_COPIES).argmax(axis=0), columns)
        spare = [(part * is_spare).sum(axis=0) for part in (weights, counts)]
        offsets, weights, counts = (part * ~is_spare for part in (offsets, weights, counts))
        weights[kept] += spare[0]
        counts[kept] += spare[1]
    sizes, count = -np.abs(offsets), min(_MOST_ROWS + 1, len(offsets))
    order = sizes.argpartition(count - 1, axis=0)[:count]
    order = order[sizes[order, columns].argsort(axis=0), columns]
    return _Tail(totals, *(part[order, columns] for part in (offsets, weights, positions, counts)))


@np.errstate(over="ignore", invalid="ignore")
def _tails(
    mixture: Mixture, is_suspect: Array, n_jobs: int | None, block: RowBlock
) -> dict[int, _Tail]:
    labels, tails = mixture.labels(block, n_jobs), {}
    for c in np.flatnonzero(is_suspect.any(axis=1)).tolist():
        if len(members := np.flatnonzero(labels == c)):
            offsets = block.X[members][:, is_suspect[c]] - mixture.gaussians.means[c, is_suspect[c]]
            is_known = offsets == offsets
            weights = block.all_weights()[members, None] * is_known
            offsets[~is_known] = 0
            totals = np.array([(weights * offsets**power).sum(axis=0) for power in range(3)])
            positions = np.broadcast_to(block.start + members[:, None], offsets.shape)
            tails[c] = _farthest(
                _Tail(totals, offsets, weights, positions, is_known.astype(np.int64))
            )
    return tails


def _merge_tails(a: dict[int, _Tail], b: dict[int, _Tail]) -> dict[int, _Tail]:
    def merged(first: _Tail, second: _Tail) -> _Tail:
        rest = map(np.concatenate, zip(first[1:], second[1:], strict=True))
        return _farthest(_Tail(first.totals + second.totals, *rest))

    return a | b | {c: merged(a[c], b[c]) for c in a.keys() & b.keys()}


@np.errstate(all="ignore")
def _count_outliers(tail: _Tail, least_variances: Array) -> Array:
    """For each column, how many of the farthest rows stand apart and make most of its variance."""
    (totals, offsets, weights, *_), powers = tail, np.arange(3)[:, None, None]
    mass, sums, squares = totals[:, None] - (weights * offsets**powers).cumsum(axis=1)[:, :-1]
    means = sums / mass
    variances = np.fmax(squares / mass - means**2, 0) + least_variances
    whole = totals[2] / totals[0] - (totals[1] / totals[0]) ** 2 + least_variances
    last_out, first_in = np.abs(offsets[:-1] - means), np.abs(offsets[1:] - means)
    is_few = mass >= (1 - _MOST_SHARE) * totals[0]
    is_few |= (offsets[:-1] == offsets[:1]) & (mass > totals[0] / 2)  # copies of one value
    deviations = np.sqrt(variances)
    holds = is_few & (whole >= _SEVERALFOLD * variances) & (last_out >= _FAR * deviations)
    # The heavier the tail of the rest, the wider the gap that sets rows apart from it.
    holds &= last_out >= _DETACHED * first_in * np.maximum(first_in / (_FAR * deviations), 1)
    # If the rest is one value, these rows are all the spread that there is, as for a rare flag.
    holds &= first_in**2 > least_variances
    return (holds * np.arange(1, len(offsets))[:, None]).max(axis=0, initial=0)


def _suspects(problem: Problem, mixture: Mixture) -> Array:
    """For each component and column, whether a preview leaves room for outliers."""
    kind, means, covariances, _ = mixture.gaussians
    variances = np.broadcast_to(kind.diagonals(covariances), means.shape)
    if problem.source.n_rows <= PREVIEW_ROWS:
        return np.ones(means.shape, bool)
    rows = problem.source.preview(PREVIEW_ROWS)
    labels = mixture.labels(rows, problem.source.sample_n_jobs)
    n_rows, reach = np.bincount(labels, minlength=len(means))[:, None], np.sqrt(variances / 2)
    is_beyond = np.abs(rows.X - means.take(labels, 0)) > reach.take(labels, 0)
    cells = labels[:, None] * means.shape[1] + np.arange(means.shape[1])
    n_beyond = np.bincount(cells.ravel(), is_beyond.ravel(), means.size).reshape(means.shape)
    return (n_beyond < _USUAL_SHARE * n_rows) | (n_rows < _FEWEST_PREVIEWED)


def _are_explained(problem: Problem, mixture: Mixture, c: int, column: int, X: Array) -> bool:
    """Whether component c's slopes on flags and other categories predict these rows' offsets."""
    (kind, means, covariances, _), columns = mixture.gaussians, profile_of(problem)
    others = np.flatnonzero(~(columns.has_many_values | columns.is_constant))
    others = others[others != column]
    if not (kind.has_matrices and len(others)):
        return False
    matrix, offsets = kind.as_matrices(covariances, *means.shape)[c], X - means[c]
    with serial_blas(len(others) ** 3):
        slopes = np.linalg.solve(matrix[np.ix_(others, others)], matrix[others, column])
    residuals = offsets[:, column] - offsets[:, others] @ slopes
    shares = np.abs(residuals / offsets[:, column])  # NaN where a category is missing
    return bool(np.fmax.reduce(shares) < 1 / _SEVERALFOLD)


def find_outliers(problem: Problem, mixture: Mixture) -> list[Outliers]:
    """The outliers of each component in each column.

    If a component is too small to judge its rows, each is judged in its next most probable one.
    """
    source, columns = problem.source, profile_of(problem)
    is_small = mixture.moments.mass * source.n_observations < WELL_FILLED
    if is_small.all():
        return []
    hosts = mixture._replace(log_weights=np.where(is_small, -np.inf, mixture.log_weights))
    is_suspect = _suspects(problem, hosts) | is_small.any()
    is_suspect &= ~is_small[:, None] & ~columns.is_constant
    if not is_suspect.any():
        return []
    tails = source.reduce(
        functools.partial(_tails, hosts, is_suspect, source.n_jobs),
        _merge_tails,
        cycles_per_row(problem.kind, mixture.plan, len(is_small))
        + CYCLES_PER_CELL * source.n_features,
    )
    found, least = [], columns.steps**2 / 12 + problem.floor.added
    for c, tail in sorted(tails.items()):
        features, counts = (
            np.flatnonzero(is_suspect[c]),
            _count_outliers(tail, least[is_suspect[c]]),
        )
        for i in np.flatnonzero(counts):
            rows = source.rows_at(np.sort(tail.positions[: counts[i], i]))
            if not _are_explained(problem, hosts, c, features[i], rows.X):
                n_unlisted = int(tail.counts[: counts[i], i].sum()) - rows.n_rows
                found.append(Outliers(c, int(features[i]), rows.row_numbers, n_unlisted))
    return found
