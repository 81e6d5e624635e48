"""Finding and explaining what is degenerate about a fit."""

from typing import Any

import numpy as np

from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import SPHERICAL, CovarianceType
from fastmix._gaussian.factors import NotPositiveDefiniteError
from fastmix._gaussian.parameters import Gaussians
from fastmix.mixture._columns import Columns
from fastmix.mixture._em import Mixture, Problem

_WELL_FILLED = 10  # rows, at the least
_LISTED = 8


def floor_directions(problem: Problem, gaussians: Gaussians, columns: Columns) -> Array:
    """In about how many directions each component's width is the floor's, and the data's is not."""
    kind, (count, n_features) = gaussians.kind, gaussians.means.shape
    loads = problem.floor.under(kind.diagonals(gaussians.covariances))
    loads = np.broadcast_to(
        loads * kind.precision_diagonals(gaussians.factors), (count, n_features)
    )
    n_flat = columns.is_constant.sum() + columns.is_dependent.sum() * kind.has_matrices
    return loads.sum(axis=1) - n_flat * (kind is not SPHERICAL)


def rows_needed(kind: CovarianceType, n_features: int) -> int:
    """Components with this many rows are well filled, whatever their width."""
    return max(_WELL_FILLED, 2 * (n_features + 1) * kind.has_matrices)


def find_collapsed(problem: Problem, mixture: Mixture, columns: Columns) -> Array:
    """Spikes: components with too few rows for their covariance, and as narrow as the floor."""
    kind, source = problem.kind, problem.source
    rows = mixture.moments.mass * max(source.n_rows, source.total_weight)
    spare_rows = rows.sum() - len(rows) + 1 if kind.is_shared else rows
    is_small = (spare_rows < rows_needed(kind, source.n_features)) & ~problem.is_starved(
        mixture.moments
    )
    if not is_small.any():
        return is_small
    return is_small & (floor_directions(problem, mixture.gaussians, columns) > 0.5)


def _listing(noun: str, mask: Array, names: Any = None) -> str:
    labels = [str(i) if names is None else repr(names[i]) for i in np.flatnonzero(mask)]
    more = f" and {len(labels) - _LISTED} more" if len(labels) > _LISTED else ""
    return f"{noun}{'s' * (len(labels) > 1)} {', '.join(labels[:_LISTED])}{more}"


def degeneracies(problem: Problem, mixture: Mixture, columns: Columns, names: Any) -> list[str]:
    """A sentence for each kind of degeneracy, with its likely cause."""
    collapsed, starved = (
        find_collapsed(problem, mixture, columns),
        problem.is_starved(mixture.moments),
    )
    n_varying = problem.source.n_features - columns.is_constant.sum() - columns.is_dependent.sum()
    on_a_point = np.zeros(len(starved), bool)
    if n_varying and not columns.steps.any():  # on rounded columns, one value is a fair cluster
        on_a_point = floor_directions(problem, mixture.gaussians, columns) > n_varying - 0.1
    findings = [
        ("column", columns.is_constant, "constant"),
        (
            "column",
            columns.is_dependent & problem.kind.has_matrices,
            "a linear function of earlier columns",
        ),
        (
            "component",
            collapsed,
            "too few rows for a covariance, likely from outliers or too high an n_components",
        ),
        ("component", on_a_point & ~collapsed & ~starved, "copies of a single row"),
        (
            "component",
            starved,
            "no rows, likely as X has fewer clusters or distinct rows than n_components",
        ),
    ]
    return [
        f"{_listing(noun, mask, names if noun == 'column' else None)}: {cause}"
        for noun, mask, cause in findings
        if mask.any()
    ]


def explain(error: NotPositiveDefiniteError, kind: CovarianceType) -> ValueError:
    owner = (
        "the shared covariance"
        if kind.is_shared
        else f"the covariance of component {error.component}"
    )
    return ValueError(
        f"Fitting failed: {owner} is not positive definite at column {error.feature}. The column "
        "may be constant, follow from others or overflow, or the component may have too few rows. "
        "Raise reg_covar, lower n_components or rescale X."
    )
