"""Finding and explaining what is degenerate about a fit."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastmix._data.sources import RowSource
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import SPHERICAL, CovarianceType
from fastmix._gaussian.factors import NotPositiveDefiniteError
from fastmix._gaussian.parameters import Gaussians
from fastmix.mixture._columns import Columns
from fastmix.mixture._em import Mixture, Problem
from fastmix.mixture._outliers import find_distorted

_WELL_FILLED = 10  # rows, at the least
_LISTED = 8


def profile_of(problem: Problem) -> Columns:
    assert problem.columns, "only automatic settings and searches look for degeneracy"
    return problem.columns


def floor_directions(problem: Problem, gaussians: Gaussians) -> Array:
    """In about how many directions each component's width is the floor's, and the data's is not."""
    kind, (count, n_features) = gaussians.kind, gaussians.means.shape
    loads = problem.floor.under(kind.diagonals(gaussians.covariances))
    loads = np.broadcast_to(
        loads * kind.precision_diagonals(gaussians.factors), (count, n_features)
    )
    columns = profile_of(problem)
    n_flat = columns.is_constant.sum() + columns.is_dependent.sum() * kind.has_matrices
    return loads.sum(axis=1) - n_flat * (kind is not SPHERICAL)


def rows_needed(kind: CovarianceType, n_features: int) -> int:
    """Components with this many rows are well filled, whatever their width."""
    return max(_WELL_FILLED, 2 * (n_features + 1) * kind.has_matrices)


def find_collapsed(problem: Problem, mixture: Mixture) -> Array:
    """Spikes: components with too few rows for their covariance, and as narrow as the floor."""
    kind, source = problem.kind, problem.source
    rows = mixture.moments.mass * source.n_observations
    spare_rows = rows.sum() - len(rows) + 1 if kind.is_shared else rows
    is_small = (spare_rows < rows_needed(kind, source.n_features)) & ~problem.is_starved(
        mixture.moments
    )
    if not is_small.any():
        return is_small
    return is_small & (floor_directions(problem, mixture.gaussians) > 0.5)


def too_little_weight(source: RowSource) -> list[str]:
    """Criteria and priors count weights as rows, so normalised weights make nonsense of them."""
    if source.total_weight >= min(_WELL_FILLED, source.n_rows / 2):
        return []
    return [
        f"sample_weight sums to {source.total_weight:.3g}, which counts as that many rows. "
        "Rescale it to sum to the number of observations."
    ]


def listing(noun: str, mask: Array, names: Any = None) -> str:
    labels = [str(i) if names is None else repr(names[i]) for i in np.flatnonzero(mask)]
    more = f" and {len(labels) - _LISTED} more" if len(labels) > _LISTED else ""
    return f"{noun}{'s' * (len(labels) > 1)} {', '.join(labels[:_LISTED])}{more}"


def degeneracies(problem: Problem, mixture: Mixture, names: Any) -> list[str]:
    """A sentence for each kind of degeneracy, with its likely cause."""
    collapsed, starved = (
        find_collapsed(problem, mixture),
        problem.is_starved(mixture.moments),
    )
    columns = profile_of(problem)
    n_varying = problem.source.n_features - columns.is_constant.sum() - columns.is_dependent.sum()
    on_a_point = np.zeros(len(starved), bool)
    if n_varying and not columns.steps.any():  # on rounded columns, one value is a fair cluster
        on_a_point = floor_directions(problem, mixture.gaussians) > n_varying - 0.1
    distorted = find_distorted(problem, columns, mixture, collapsed)
    outlying = listing("column", np.logical_or.reduce(distorted), names)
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
        (
            "component",
            np.logical_or.reduce(distorted, axis=1),
            f"distorted by extreme outliers in {outlying}, likely errors or fill values",
        ),
        ("component", on_a_point & ~collapsed & ~starved, "copies of a single row"),
        (
            "component",
            starved,
            "no rows, likely as X has fewer clusters or distinct rows than n_components",
        ),
    ]
    return [
        f"{listing(noun, mask, names if noun == 'column' else None)} ({cause})"
        for noun, mask, cause in findings
        if mask.any()
    ]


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
        raise ValueError(
            f"Fitting failed: the {owner} is not positive definite at column {error.feature}. The "
            "column may be constant, follow from others or overflow, or the component may have too "
            'few rows. Use reg_covar="auto" or a higher number, lower n_components, or rescale X.'
        ) from None
