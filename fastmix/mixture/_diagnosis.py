"""Telling the user what is degenerate about a fit, and what would help."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastmix._data.errors import ColumnError
from fastmix._data.sources import RowSource
from fastmix._engine.memory import Array
from fastmix._gaussian.factors import NotPositiveDefiniteError
from fastmix.mixture._collapse import collapses
from fastmix.mixture._em import Mixture, Problem
from fastmix.mixture._outliers import find_outliers

SPIKE_REMEDY = "Model those rows apart, drop such a column, or set reg_covar to a real variance"
_LISTED = 8


class DegenerateFitWarning(ConvergenceWarning):
    """A mixture is valid, but outliers, spikes or too little evidence may make it misleading."""

    __module__ = "fastmix.mixture"


def warn_of(unconverged: list[str], degenerate: list[str]) -> None:
    """Give at most one warning of each class, on behalf of the caller of `fit`."""
    for findings, category in [
        (unconverged, ConvergenceWarning),
        (degenerate, DegenerateFitWarning),
    ]:
        if findings:
            warnings.warn(" ".join(findings), category, stacklevel=5)


def too_little_weight(source: RowSource) -> list[str]:
    """Criteria and priors count weights as rows, so normalised weights make nonsense of them."""
    if source.total_weight >= source.n_rows / 3:
        return []
    return [
        f"sample_weight sums to {source.total_weight:.3g}, which counts as that many rows. "
        "Rescale it to sum to the number of observations."
    ]


def listing(noun: str, numbers: Array, names: Any = None, n_unlisted: int = 0) -> str:
    """The noun and the first few numbers, or their names, and how many more there are."""
    labels = [str(i) if names is None else repr(names[i]) for i in numbers[:_LISTED]]
    n_more = len(numbers) - len(labels) + n_unlisted
    more = f" and {n_more} more" if n_more else ""
    return f"{noun}{'s' if len(numbers) > 1 else ''} {', '.join(labels)}{more}"


def degeneracies(problem: Problem, mixture: Mixture, names: Any) -> list[str]:
    """A sentence for each kind of degeneracy, and one on what would help."""
    collapsed, findings = collapses(problem, mixture, reads_rows=True), []

    def report(components: Array, fault: str, remedy: str) -> None:
        if len(components):
            findings.append(f"{listing('Component', components)}: {fault}. {remedy}.")

    simpler = 'covariance_type="diag", ' if problem.kind.has_matrices else ""
    report(
        np.flatnonzero(collapsed.on_few_rows),
        "too few rows for a covariance",
        f"Fit fewer parameters ({simpler}fewer features or fewer components), or regularise more "
        "with a number for reg_covar",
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
        np.flatnonzero(problem.is_starved(mixture.moments)),
        "no rows",
        "Lower n_components: X may have fewer clusters or distinct rows",
    )
    if outliers := find_outliers(problem, mixture):
        numbers = np.unique(np.concatenate([each.rows for each in outliers]))
        rows = listing("row", numbers, None, max(each.n_unlisted for each in outliers))
        columns = listing("column", np.unique([each.column for each in outliers]), names)
        hosts = listing("component", np.unique([each.component for each in outliers]))
        findings.append(
            f"Outliers in {columns}: with {rows}, the variance of {hosts} is several times what "
            "it is without. Check them for errors or fill values."
        )
    return findings


@contextlib.contextmanager
def explained_failure(problem: Problem) -> Iterator[None]:
    """Turn a failed factorisation into an error that names its cause."""
    try:
        yield
    except NotPositiveDefiniteError as error:
        problem.source.check_finite()
        owner = (
            "shared covariance"
            if problem.kind.is_shared
            else f"covariance of component {error.component}"
        )
        raise ColumnError(
            f"Fitting failed: the {owner} is not positive definite at column {error.feature}. The "
            "column may be constant, follow from others or overflow, or the component may have too "
            'few rows. Use reg_covar="auto" or a higher number, lower n_components, or rescale X.',
            "X",
            error.feature,
        ) from None
