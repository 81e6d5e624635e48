"""What is degenerate about a fit, and telling the user what would help."""

import functools
import operator
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastmix._data.errors import ColumnError
from fastmix._data.reductions import all_of, any_of
from fastmix._data.sources import RowBlock, RowSource
from fastmix._engine.memory import Array
from fastmix._engine.threads import serial_blas
from fastmix._gaussian.covariance import CovarianceType, NotPositiveDefiniteError
from fastmix._gaussian.plan import careful_plan, cycles_per_row
from fastmix._kernels.gaussian.degeneracy import (
    MOST_OUTLIERS,
    SEVERALFOLD,
    WELL_FILLED,
    Collapses,
    find_collapses,
    outlier_reach,
    point_variances,
)
from fastmix.mixture._em import Mixture, Problem, Run

PREVIEW_ROWS = 2048
CYCLES_PER_CELL = 1000  # overstated, to keep each block's copies small
_FEWEST_PREVIEWED, _PREVIEWED_EACH = 20, 100  # of one component, and of the average one
_MOST_NOISE = 0.95
# Of a Gaussian's rows 48% lie beyond half its variance, and 16% if that is four times too wide.
_USUAL_SHARE = 0.3

SPIKE_REMEDY = "Model those rows apart, drop such a column, or set reg_covar to a real variance"
OUTLIERS = "outliers"
_LISTED = 8


class DegenerateFitWarning(ConvergenceWarning):
    """A mixture is valid, but outliers, spikes or too little evidence may make it misleading."""

    __module__ = "fastmix.mixture"


def as_warnings(unconverged: list[str], degenerate: list[str]) -> list[Warning]:
    """At most one warning of each class, from these sentences."""
    pairs = (unconverged, ConvergenceWarning), (degenerate, DegenerateFitWarning)
    return [category(" ".join(sentences)) for sentences, category in pairs if sentences]


def too_little_weight(source: RowSource) -> list[str]:
    """Criteria and priors count weights as rows, so normalised weights make nonsense of them."""
    if source.total_weight >= source.n_rows / 3:
        return []
    return [
        f"sample_weight sums to {source.total_weight:.3g}, which counts as that many rows. "
        "Rescale it to sum to the number of observations."
    ]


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
    """Cut the tail down to one entry more than can be outliers.

    Of the copies of the farthest value, as of a fill value, one entry stands for all.
    """
    (totals, offsets, weights), columns = tail, np.arange(tail.offsets.shape[1])
    first = np.abs(offsets).argmax(axis=0), columns
    farthest = offsets[first]
    is_copy = offsets == farthest
    copies = (weights * is_copy).sum(axis=0)
    offsets, weights = offsets * ~is_copy, weights * ~is_copy
    offsets[first], weights[first] = farthest, copies
    if len(offsets) <= MOST_OUTLIERS + 1:
        return _Tail(totals, offsets, weights)
    order = (-np.abs(offsets)).argpartition(MOST_OUTLIERS, axis=0)[: MOST_OUTLIERS + 1]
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


def _guests_hosts(mixture: Mixture, hosts: Mixture, n_jobs: int | None, block: RowBlock) -> Array:
    """Which of the hosts get rows that belong to components that they lack."""
    guests = np.flatnonzero(hosts.log_weights[mixture.labels(block, n_jobs)] == -np.inf)
    labels = hosts.labels(block.at(guests), n_jobs) if len(guests) else guests
    return np.bincount(labels, minlength=len(hosts.log_weights)) > 0


def _suspects(problem: Problem, mixture: Mixture, hosts: Mixture, cost: float) -> Array:
    """For each of the hosts and each column, whether there is room for outliers.

    The hosts are the mixture, or some of its components, which then take the others' rows too.
    """
    source, means = problem.source, mixture.state.means
    n_previewed = max(PREVIEW_ROWS, _PREVIEWED_EACH * len(means))
    if source.n_rows <= n_previewed:
        return np.ones(means.shape, bool)
    variances = np.broadcast_to(problem.kind.diagonals(mixture.gaussians.covariances), means.shape)
    rows = source.preview(n_previewed)
    labels = hosts.labels(rows, source.sample_n_jobs)
    n_rows, reach = np.bincount(labels, minlength=len(means))[:, None], np.sqrt(variances / 2)
    is_beyond = np.abs(rows.X - means.take(labels, 0)) > reach.take(labels, 0)
    is_unknown = n_rows < _FEWEST_PREVIEWED
    if hosts is not mixture:
        summarise = functools.partial(_guests_hosts, mixture, hosts, source.n_jobs)
        is_unknown |= source.reduce(summarise, operator.or_, cost)[:, None]
    return (cell_sums(labels, len(means), is_beyond)[0] < _USUAL_SHARE * n_rows) | is_unknown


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
    if any_of(is_small):
        if all_of(is_small):
            return []
        hosts = mixture.copy()
        hosts.log_weights[is_small] = -np.inf
    cost = (
        cycles_per_row(problem.kind, careful_plan(source.n_features), len(is_small))
        + CYCLES_PER_CELL * source.n_features
    )
    is_suspect = _suspects(problem, mixture, hosts, cost)
    if not (
        any_of(is_suspect)
        and any_of(is_suspect := is_suspect & ~is_small[:, None] & ~columns.is_constant)
    ):
        return []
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


def rows_needed(kind: CovarianceType, n_features: int) -> int:
    """Components with this many rows are well filled, whatever their width."""
    return max(WELL_FILLED, 2 * (n_features + 1) * kind.has_matrices)


@np.errstate(over="ignore", invalid="ignore")
def _power_sums(mixture: Mixture, n_jobs: int | None, block: RowBlock) -> Array:
    """For each component and column: its known cells, and their offsets' sum and sum of squares."""
    labels, means = mixture.labels(block, n_jobs), mixture.gaussians.means
    is_noise, labels = labels == len(means), labels % len(means)
    offsets = block.X - means.take(labels, 0)
    is_known = (offsets == offsets) & ~is_noise[:, None]
    offsets[~is_known] = 0
    return cell_sums(labels, len(means), is_known, offsets, offsets**2)


@np.errstate(all="ignore")
def _narrow_in_rows(problem: Problem, mixture: Mixture, points: Array) -> Array:
    """Where a well-filled component's own rows vary by at most `points`. It reads the rows."""
    source = problem.source

    def judged(sums: Array) -> tuple[Array, Array]:
        return sums[2] / sums[0] - (sums[1] / sums[0]) ** 2 <= points, sums[0] >= WELL_FILLED

    preview, is_candidate = source.preview(PREVIEW_ROWS), problem.profile.has_many_values
    is_narrow, is_filled = judged(_power_sums(mixture, source.sample_n_jobs, preview))
    if preview.n_rows < source.n_rows and any_of((is_narrow | ~is_filled) & is_candidate):
        summarise = functools.partial(_power_sums, mixture, source.n_jobs)
        cost = (CYCLES_PER_CELL + len(is_narrow)) * source.n_features
        is_narrow, is_filled = judged(source.reduce(summarise, operator.add, cost))
    return is_narrow & is_filled


def collapses(problem: Problem, mixture: Mixture, *, reads_rows: bool) -> Collapses | None:
    """The components without a width of their own in some direction, or None if there are none.

    Without `reads_rows`, only what the parameters show is found.
    """
    kind, source, rule = problem.kind, problem.source, problem.rule
    found = Collapses(rule.sizes)
    if (
        reads_rows
        and (kind.is_shared or kind.is_isotropic)
        and problem.floor.own_share
        and not rule.fixes_covariances
    ):
        point_variances(problem.profile, points := np.empty(source.n_features))
        found.on_one_value[:] = _narrow_in_rows(problem, mixture, points)  # pooling hides that
    needed = rows_needed(kind, source.n_features)
    return (
        found
        if find_collapses(rule, problem.profile, mixture.state, problem.n_effective, needed, found)
        else None
    )


def has_collapsed(problem: Problem, run: Run) -> bool:
    """Whether the parameters show a component on one value, or collapsed despite shrinkage."""
    found = collapses(problem, run.unshrunk, reads_rows=False)
    if found and run.shrinkage and not any_of(found.on_one_value):
        found = collapses(problem, run.mixture, reads_rows=False)
    return found is not None


def standing(problem: Problem, run: Run) -> tuple[bool, float]:
    """A key by which a run without a collapse, and then the more likely one, is greater."""
    return not has_collapsed(problem, run), run.bound


def listing(noun: str, numbers: Array, names: Any = None, n_unlisted: int = 0) -> str:
    """The noun and the first few numbers, or their names, and how many more there are."""
    labels = [str(i) if names is None else repr(names[i]) for i in numbers[:_LISTED]]
    n_more = len(numbers) - len(labels) + n_unlisted
    more = f" and {n_more} more" if n_more else ""
    return f"{noun}{'s' if len(numbers) > 1 else ''} {', '.join(labels)}{more}"


def degeneracies(problem: Problem, run: Run, names: Any) -> dict[str, str]:
    """For each fault that is found, a sentence on it and one on what would help."""
    mixture, findings = run.mixture, {}
    collapsed = (
        collapses(problem, run.unshrunk, reads_rows=True) if run.may_have_collapsed else None
    )

    def report(components: Array, fault: str, remedy: str, place: str = "") -> None:
        if len(components):
            findings[fault] = f"{listing('Component', components)}: {fault}{place}. {remedy}."

    if collapsed:
        simpler = 'covariance_type="diag", ' if problem.kind.has_matrices else ""
        report(
            np.flatnonzero(collapsed.on_few_rows),
            "too few rows for a covariance",
            f"Fit fewer parameters ({simpler}fewer features or fewer components), or regularise "
            "more with a number for reg_covar",
        )
        for mask, fault in [
            (collapsed.on_one_value, "collapsed on one value of"),
            (collapsed.on_a_plane, "collapsed on an exact linear relation between"),
        ]:
            columns = listing("column", np.flatnonzero(mask.any(axis=0)), names)
            report(np.flatnonzero(mask.any(axis=1)), fault, SPIKE_REMEDY, f" {columns}")
    if problem.box and (share := 1 - mixture.weights.sum()) > _MOST_NOISE:
        return {
            "mostly noise": f"The noise has {share:.0%} of the rows. Unless they are clutter, "
            "standardise the columns or try another covariance_type."
        }
    report(
        (mixture.state.mass < problem.rule.starved_mass).nonzero()[0],
        "no rows",
        "Lower n_components: X may have fewer clusters or distinct rows",
    )
    if run.may_have_findings and not problem.box and (outliers := find_outliers(problem, mixture)):
        numbers = np.unique(np.concatenate([each.rows for each in outliers]))
        n_unlisted = max(each.n_unlisted for each in outliers)
        rows = listing("row", numbers, None, n_unlisted)
        if problem.source.is_unordered:
            rows = f"{len(numbers) + n_unlisted} of the rows"
        columns = listing("column", np.unique([each.column for each in outliers]), names)
        hosts = listing("component", np.unique([each.component for each in outliers]))
        findings[OUTLIERS] = (
            f"Outliers in {columns}: with {rows}, the variance of {hosts} is several times what "
            "it is without. Check them for errors or fill values."
        )
    return findings


def explained(
    error: NotPositiveDefiniteError, source: RowSource, kind: CovarianceType
) -> ColumnError:
    """An error that names the cause of a failed factorisation."""
    source.check_finite()
    owner = "shared covariance" if kind.is_shared else f"covariance of component {error.component}"
    return ColumnError(
        f"Fitting failed: the {owner} is not positive definite at column {error.feature}. The "
        "column may be constant, follow from others or overflow, or the component may have too "
        'few rows. Use reg_covar="auto" or a higher number, lower n_components, or rescale X.',
        "X",
        error.feature,
    )
