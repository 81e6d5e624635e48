"""Finding the few rows whose removal would change a component's variance severalfold."""

import functools
from typing import NamedTuple

import numpy as np

from fastmix._data.reductions import all_of, any_of
from fastmix._data.sources import RowBlock
from fastmix._engine.memory import Array
from fastmix._engine.threads import serial_blas
from fastmix._gaussian.plan import careful_plan, cycles_per_row
from fastmix._kernels.gaussian.degeneracy import (
    MOST_OUTLIERS,
    SEVERALFOLD,
    WELL_FILLED,
    outlier_reach,
)
from fastmix.mixture._em import Mixture, Problem

PREVIEW_ROWS = 2048
CYCLES_PER_CELL = 1000  # overstated, to keep each block's copies small
_FEWEST_PREVIEWED = 20
# Of a Gaussian's rows 48% lie beyond half its variance, and 16% if that is four times too wide.
_USUAL_SHARE = 0.3


class Outliers(NamedTuple):
    component: int
    column: int
    rows: Array  # their numbers in the caller's data
    n_unlisted: int  # further rows


class _Tail(NamedTuple):
    """One component's rows, as offsets from its mean, in some columns."""

    totals: Array  # of the weights, and of the weighted offsets and their squares
    offsets: Array  # each column's largest by size
    weights: Array


def cell_sums(labels: Array, n_components: int, *terms: Array) -> Array:
    """For each table of terms, its sums over each component's rows."""
    n_features = terms[0].shape[1]
    cells = (labels[:, None] * n_features + np.arange(n_features)).ravel()
    sums = [np.bincount(cells, each.ravel(), n_components * n_features) for each in terms]
    return np.reshape(sums, (len(terms), n_components, n_features))


def _farthest(tail: _Tail) -> _Tail:
    """Cut the tail down to one entry more than can be outliers, the farthest first.

    Of the copies of the farthest value, as of a fill value, one entry stands for all.
    """
    (totals, offsets, weights), columns = tail, np.arange(tail.offsets.shape[1])
    first = np.abs(offsets).argmax(axis=0), columns
    farthest = offsets[first]
    is_copy = offsets == farthest
    copies = (weights * is_copy).sum(axis=0)
    offsets, weights = offsets * ~is_copy, weights * ~is_copy
    offsets[first], weights[first] = farthest, copies
    sizes, count = -np.abs(offsets), min(MOST_OUTLIERS + 1, len(offsets))
    order = sizes.argpartition(count - 1, axis=0)[:count]
    order = order[sizes[order, columns].argsort(axis=0), columns]
    return _Tail(totals, *(part[order, columns] for part in (offsets, weights)))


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
            tails[c] = _farthest(_Tail(totals, offsets, weights))
    return tails


def _merge_tails(a: dict[int, _Tail], b: dict[int, _Tail]) -> dict[int, _Tail]:
    def merged(first: _Tail, second: _Tail) -> _Tail:
        rest = map(np.concatenate, zip(first[1:], second[1:], strict=True))
        return _farthest(_Tail(first.totals + second.totals, *rest))

    return a | b | {c: merged(a[c], b[c]) for c in a.keys() & b.keys()}


def _suspects(problem: Problem, mixture: Mixture, has_guests: bool) -> Array:
    """For each component and column, whether there is room for outliers.

    With `has_guests`, components are judged on rows that they were not fitted to.
    """
    source, means = problem.source, mixture.state.means
    if has_guests or source.n_rows <= PREVIEW_ROWS:
        return np.ones(means.shape, bool)
    variances = np.broadcast_to(problem.kind.diagonals(mixture.gaussians.covariances), means.shape)
    rows = source.preview(PREVIEW_ROWS)
    labels = mixture.labels(rows, source.sample_n_jobs)
    n_rows, reach = np.bincount(labels, minlength=len(means))[:, None], np.sqrt(variances / 2)
    is_beyond = np.abs(rows.X - means.take(labels, 0)) > reach.take(labels, 0)
    return (cell_sums(labels, len(means), is_beyond)[0] < _USUAL_SHARE * n_rows) | (
        n_rows < _FEWEST_PREVIEWED
    )


class _Group(NamedTuple):
    """A component's rows that lie at least `reach` from its mean in a column."""

    component: int
    column: int
    reach: float
    categories: Array  # the columns of flags and other few values
    slopes: Array  # of the column on those, within the component


class _Members(NamedTuple):
    numbers: Array  # of the first rows
    n_rows: int
    unexplained: float  # the largest share of a row's offset that the slopes leave


def _group(problem: Problem, mixture: Mixture, c: int, column: int, reach: float) -> _Group:
    is_category = (
        ~(problem.profile.has_many_values | problem.profile.is_constant) & problem.kind.has_matrices
    )
    is_category[column] = False
    if not len(others := np.flatnonzero(is_category)):
        return _Group(c, column, reach, others, np.empty(0))
    matrix = mixture.state.covariances[0 if problem.kind.is_shared else c]
    with serial_blas(len(others) ** 3):
        return _Group(
            c,
            column,
            reach,
            others,
            np.linalg.solve(matrix[np.ix_(others, others)], matrix[others, column]),
        )


@np.errstate(over="ignore", invalid="ignore")
def _members(
    mixture: Mixture, groups: list[_Group], n_jobs: int | None, block: RowBlock
) -> list[_Members]:
    """Rows are found by value, since a shuffled table has them elsewhere in each pass."""
    labels, means, found = mixture.labels(block, n_jobs), mixture.state.means, []
    for c, column, reach, categories, slopes in groups:
        (rows,) = (
            (np.abs(block.X[:, column] - means[c, column]) >= reach) & (labels == c)
        ).nonzero()
        offsets = block.X[rows] - means[c]
        predicted = (offsets[:, categories] * slopes).sum(axis=1)  # NaN where a category is missing
        unexplained = np.fmax.reduce(np.abs(1 - predicted / offsets[:, column]), initial=np.nan)
        found.append(_Members(block.numbers_at(rows[:MOST_OUTLIERS]), len(rows), unexplained))
    return found


def _merge_members(first: list[_Members], second: list[_Members]) -> list[_Members]:
    return [
        _Members(
            np.append(a.numbers, b.numbers)[:MOST_OUTLIERS],
            a.n_rows + b.n_rows,
            np.fmax(a.unexplained, b.unexplained),
        )
        for a, b in zip(first, second, strict=True)
    ]


def find_outliers(problem: Problem, mixture: Mixture) -> list[Outliers]:
    """The outliers of each component in each column.

    If a component is too small to judge its rows, each is judged in its next most probable one.
    """
    source, columns, hosts = problem.source, problem.profile, mixture
    is_small = mixture.state.mass * source.n_observations < WELL_FILLED
    if has_guests := any_of(is_small):
        if all_of(is_small):
            return []
        hosts = Mixture(mixture.kind, mixture.state.copy())
        hosts.log_weights[is_small] = -np.inf
    is_suspect = _suspects(problem, hosts, has_guests)
    if not (
        any_of(is_suspect)
        and any_of(is_suspect := is_suspect & ~is_small[:, None] & ~columns.is_constant)
    ):
        return []
    cost = (
        cycles_per_row(problem.kind, careful_plan(source.n_features), len(is_small))
        + CYCLES_PER_CELL * source.n_features
    )
    tails = source.reduce(
        functools.partial(_tails, hosts, is_suspect, source.n_jobs), _merge_tails, cost
    )
    groups, least = [], columns.steps**2 / 12 + problem.floor.added
    for c, tail in sorted(tails.items()):
        offsets, weights = tail.offsets.T.copy(), tail.weights.T.copy()
        for i, column in enumerate(np.flatnonzero(is_suspect[c]).tolist()):
            mass, first, second = tail.totals[:, i]
            if reach := outlier_reach(offsets[i], weights[i], mass, first, second, least[column]):
                groups.append(_group(problem, hosts, c, column, reach))
    if not groups:
        return []
    found = source.reduce(
        functools.partial(_members, hosts, groups, source.n_jobs), _merge_members, cost
    )
    return [
        Outliers(group.component, group.column, rows.numbers, rows.n_rows - len(rows.numbers))
        for group, rows in zip(groups, found, strict=True)
        if rows.n_rows and not rows.unexplained < 1 / SEVERALFOLD
    ]
