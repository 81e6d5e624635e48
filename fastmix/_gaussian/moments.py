"""Moments of weighted rows: the sums that a pass adds to, reading them, and merging them."""

from typing import Any, NamedTuple

import numpy as np

from fastmix._engine.memory import Array
from fastmix._engine.target import BLOCK
from fastmix._engine.threads import MAX_PARTS, round_up, split
from fastmix._gaussian.covariance import CovarianceType, ratio
from fastmix._gaussian.plan import Plan
from fastmix._kernels.gaussian.expanded import LinearSums, PooledSums
from fastmix._kernels.gaussian.gaps import GappyDiagonalSums, GappyFullSums
from fastmix._kernels.gaussian.moments import add_parts, centre_moments
from fastmix._kernels.gaussian.scatter import SECOND, DiagonalSums, FullSums
from fastmix._kernels.gaussian.workspace import padded_features

_TABLE_BYTES = 64 << 20
_ROWS_PER_TABLE = 1024  # fewer would not repay zeroing and merging a part's sums


class Moments(NamedTuple):
    mass: Array
    means: Array
    covariances: Array


def merge(kind: CovarianceType, a: Moments, b: Moments) -> Moments:
    """The moments of both sets of rows. Only differences of means enter, so nothing cancels."""
    mass = a.mass + b.mass
    share_of_b = ratio(b.mass, mass)
    # A side without mass has no mean, and must not round the other's.
    start = a.means.copy()
    start[a.mass == 0] = b.means[a.mass == 0]
    gap = (b.means - start) * (b.mass > 0)[:, None]
    covariances = (
        a.covariances * kind.shares(a.mass, mass)
        + b.covariances * kind.shares(b.mass, mass)
        + kind.outer(gap, a.mass * share_of_b, mass)
    )
    return Moments(mass, start + gap * share_of_b[:, None], covariances)


def most_parts(kind: CovarianceType, plan: Plan, n_components: int, n_rows: int) -> int:
    n_features = len(plan.origin)
    n_matrices = 0 if not kind.has_matrices else 1 if plan.is_expanded else n_components
    table_bytes = 8 * n_features * (n_matrices * n_features + 3 * n_components)
    return max(2, min(MAX_PARTS, _TABLE_BYTES // table_bytes, n_rows // _ROWS_PER_TABLE))


def _direct_sums(has_matrices: bool, references: Array, n_parts: int) -> Any:
    count, width = references.shape
    # Spare rows, here and below, keep each part off its neighbour's cache lines.
    tables = np.zeros((n_parts, count + 1, SECOND + (width if has_matrices else 1), width))
    return (FullSums if has_matrices else DiagonalSums)(references, tables)


def zero_sums(kind: CovarianceType, plan: Plan, references: Array, n_parts: int) -> Any:
    if not plan.is_expanded:
        return _direct_sums(kind.has_matrices, references, n_parts)
    n_features = len(plan.origin)
    n_terms = n_features + 1 if kind.has_matrices else kind.n_terms(n_features)
    tables = np.zeros((n_parts, round_up(len(references), BLOCK) + 4, padded_features(n_terms)))
    if kind.has_matrices:
        return PooledSums(tables, _direct_sums(True, np.zeros_like(references[:1]), n_parts))
    return LinearSums(tables)


def with_gaps(sums: Any, model: Any) -> Any:
    """The same sums, for rows whose missing cells the model fills."""
    return (GappyFullSums if isinstance(sums, FullSums) else GappyDiagonalSums)(sums, model)


def _read_direct(
    sums: FullSums | DiagonalSums, kind: CovarianceType, n_features: int, n_jobs: int | None
) -> Moments:
    count, tables = len(sums.references), sums.tables
    sizes = kind.sizes(count, n_features)
    if len(tables) > 1:
        add_parts(split(count, tables[:, 0].size, n_jobs), tables)
    mass, shifts = np.empty(count), np.empty((count, n_features))
    stack = np.empty((sizes.n_covariances, sizes.height, n_features))
    centre_moments(tables[0], mass, shifts, stack)
    return Moments(mass, shifts, kind.constrained(stack))


def read_sums(
    sums: Any, kind: CovarianceType, plan: Plan, references: Array, n_jobs: int | None
) -> Moments:
    """The moments in a pass's sums. Their means are relative to the references."""
    count, n_features = len(references), len(plan.origin)
    if not plan.is_expanded:
        return _read_direct(sums, kind, n_features, n_jobs)
    totals = sums.tables[:, :count].sum(axis=0)
    mass = totals[:, n_features].copy()
    averages = ratio(totals, mass[:, None])
    means = averages[:, :n_features]
    if kind.has_matrices:
        _, centre, overall = _read_direct(sums.all_rows, kind, n_features, n_jobs)
        covariances = overall - kind.outer(means - centre, mass, mass)
    else:
        squares = averages[:, None, n_features + 1 : kind.n_terms(n_features)]
        mean_squares = kind.constrained(squares) * (squares.shape[2] / n_features)
        covariances = mean_squares - kind.constrained((means * means)[:, None])
    return Moments(mass, (means - references[:, :n_features]) * (mass > 0)[:, None], covariances)
