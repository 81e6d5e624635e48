"""What is degenerate about a fit, and telling the user what would help."""

import functools
import operator
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastmix._data.errors import ColumnError
from fastmix._data.reductions import any_of
from fastmix._data.sources import RowBlock, RowSource
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import CovarianceType, NotPositiveDefiniteError
from fastmix._kernels.gaussian.degeneracy import (
    WELL_FILLED,
    Collapses,
    find_collapses,
    point_variances,
)
from fastmix.mixture._em import Mixture, Problem, Run
from fastmix.mixture._outliers import (
    CYCLES_PER_CELL,
    PREVIEW_ROWS,
    cell_sums,
    find_outliers,
)

SPIKE_REMEDY = "Model those rows apart, drop such a column, or set reg_covar to a real variance"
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


def rows_needed(kind: CovarianceType, n_features: int) -> int:
    """Components with this many rows are well filled, whatever their width."""
    return max(WELL_FILLED, 2 * (n_features + 1) * kind.has_matrices)


@np.errstate(over="ignore", invalid="ignore")
def _power_sums(mixture: Mixture, n_jobs: int | None, block: RowBlock) -> Array:
    """For each component and column: its known cells, and their offsets' sum and sum of squares."""
    labels, means = mixture.labels(block, n_jobs), mixture.gaussians.means
    offsets = block.X - means.take(labels, 0)
    is_known = offsets == offsets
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
        if find_collapses(
            rule, problem.profile, mixture.state, source.n_observations, needed, found
        )
        else None
    )


def has_collapsed(problem: Problem, mixture: Mixture) -> bool:
    """Whether any component has collapsed, as far as the parameters show."""
    return collapses(problem, mixture, reads_rows=False) is not None


def listing(noun: str, numbers: Array, names: Any = None, n_unlisted: int = 0) -> str:
    """The noun and the first few numbers, or their names, and how many more there are."""
    labels = [str(i) if names is None else repr(names[i]) for i in numbers[:_LISTED]]
    n_more = len(numbers) - len(labels) + n_unlisted
    more = f" and {n_more} more" if n_more else ""
    return f"{noun}{'s' if len(numbers) > 1 else ''} {', '.join(labels)}{more}"


def degeneracies(problem: Problem, run: Run, names: Any) -> list[str]:
    """A sentence for each kind of degeneracy, and one on what would help."""
    mixture, findings = run.mixture, []
    collapsed = collapses(problem, mixture, reads_rows=True) if run.may_have_collapsed else None

    def report(components: Array, fault: str, remedy: str) -> None:
        if len(components):
            findings.append(f"{listing('Component', components)}: {fault}. {remedy}.")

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
            report(
                np.flatnonzero(mask.any(axis=1)),
                f"{fault} {listing('column', np.flatnonzero(mask.any(axis=0)), names)}",
                SPIKE_REMEDY,
            )
    report(
        (mixture.state.mass < problem.rule.starved_mass).nonzero()[0],
        "no rows",
        "Lower n_components: X may have fewer clusters or distinct rows",
    )
    if run.may_have_findings and (outliers := find_outliers(problem, mixture)):
        numbers = np.unique(np.concatenate([each.rows for each in outliers]))
        n_unlisted = max(each.n_unlisted for each in outliers)
        rows = listing("row", numbers, None, n_unlisted)
        if problem.source.is_unordered:
            rows = f"{len(numbers) + n_unlisted} of the rows"
        columns = listing("column", np.unique([each.column for each in outliers]), names)
        hosts = listing("component", np.unique([each.component for each in outliers]))
        findings.append(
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
