"""Choosing the fastest arithmetic that is accurate for a model. See docs/numerics.md."""

from typing import NamedTuple

import numpy as np

from fastmix._data.checks import FLOAT32, FLOAT64
from fastmix._data.reductions import largest, least
from fastmix._engine.memory import Array
from fastmix._gaussian.covariance import CovarianceType
from fastmix._gaussian.parameters import Gaussians

# Limits on how many times a rounding error may be magnified.
_FLOAT32_INFLATION = 250
_FLOAT32_OFFSET = 1e4
_ROUGH_OFFSET, _ROUGH_EXPANDED_OFFSET = 1e8, 1e6
_EXPANDED_OFFSET = {FLOAT32: 1e2, FLOAT64: 1e5}
# Squares, summed over a tile, stay far from the dtype's limits.
_VARIANCE_RANGE = {FLOAT32: 1e20, FLOAT64: 1e280}
# A finished pass is accepted a little past the limits, so slow drift over one costs no repeat.
_LENIENCY = 4
_FEW_ROWS = 8
_GAPS_COST = 6  # times that of complete rows
PLANNING_CYCLES = 100_000  # to choose a plan, and to pack a model for it
_STEPPING_COST = 4  # times that: an EM step that Python drives


class Plan(NamedTuple):
    """`origin` is subtracted from every row first, and its dtype is that of the arithmetic."""

    origin: Array
    is_expanded: bool
    has_gaps: bool = False  # whether NaN marks a missing cell

    @property
    def is_careful(self) -> bool:
        return not self.is_expanded and self.origin.dtype == FLOAT64


def _density_cycles(n_matrices: int, n_components: int, n_features: int) -> float:
    products = n_matrices * n_features**2 / 2 + n_components * (2 * n_features + 20)
    return products / 6 + n_features


def cycles_per_row(kind: CovarianceType, plan: Plan, n_components: int) -> float:
    """A rough cost of one density stage and its responsibilities."""
    n_matrices = 0 if not kind.has_matrices else 1 if plan.is_expanded else n_components
    return _density_cycles(n_matrices, n_components, len(plan.origin)) * (
        _GAPS_COST if plan.has_gaps else 1
    )


def most_small_rows(kind: CovarianceType, shape: tuple[int, ...]) -> int:
    """Up to how many rows, for means of this shape, a fast plan would take longer than it saves."""
    n_rows = int(PLANNING_CYCLES / _density_cycles(shape[0] * kind.has_matrices, *shape))
    return n_rows if n_rows > _FEW_ROWS or kind.is_shared else _FEW_ROWS


def is_small_fit(
    n_rows: int, kind: CovarianceType, shape: tuple[int, ...], has_gaps: bool = False
) -> bool:
    """Whether an EM step gains less from fast plans and threads than Python's driving costs."""
    cycles = (
        n_rows
        * _density_cycles(shape[0] * kind.has_matrices, *shape)
        * (_GAPS_COST if has_gaps else 1)
    )
    return cycles < _STEPPING_COST * PLANNING_CYCLES


def careful_plan(n_features: int) -> Plan:
    """Direct float64 differences from each mean: right for any model."""
    return Plan(np.zeros(n_features), is_expanded=False)


def gappy_plan(n_features: int) -> Plan:
    return careful_plan(n_features)._replace(has_gaps=True)


def fastest_plan(kind: CovarianceType, means: Array, dtype: np.dtype) -> Plan:
    if dtype == FLOAT64 and not kind.can_expand:
        return careful_plan(means.shape[1])
    return Plan((means.sum(axis=0) / len(means)).astype(dtype), kind.can_expand)


class _Strain(NamedTuple):
    """How hard a model is on arithmetic. Any NaN fails every comparison."""

    inflation: float  # the largest ratio of a variance to the same given all other features
    offset: float  # the largest squared distance of a mean from the origin, in deviations
    variance_range: float

    def allows(self, plan: Plan, leniency: float = 1) -> bool:
        dtype = plan.origin.dtype
        most_offset = _EXPANDED_OFFSET[dtype] if plan.is_expanded else _FLOAT32_OFFSET
        return (
            self.offset < most_offset * leniency
            and self.variance_range < _VARIANCE_RANGE[dtype]
            and (dtype == FLOAT64 or self.inflation < _FLOAT32_INFLATION * leniency)
        )


def _strain(gaussians: Gaussians, origin: Array) -> _Strain:
    kind, offsets = gaussians.kind, gaussians.means - origin
    precisions = kind.precision_diagonals(gaussians.factors)
    inflations = precisions * kind.diagonals(gaussians.covariances)
    # Less than 1 means that the covariances do not belong to these factors.
    inflation = largest(inflations) if least(inflations) > 0.999 else np.inf
    offset = largest((offsets * offsets * precisions).sum(axis=1))
    return _Strain(inflation, offset, max(largest(precisions), 1 / (least(precisions) or 1e-320)))


def _has_stale_covariances(gaussians: Gaussians) -> bool:
    """An upper triangular factor starts with the inverse of the first feature's deviation."""
    if not gaussians.kind.has_matrices:
        return False
    products = gaussians.factors[..., 0, 0] ** 2 * gaussians.covariances[..., 0, 0]
    return not largest(np.abs(products - 1)) < 1e-3


@np.errstate(all="ignore")
def choose_plan(gaussians: Gaussians, dtype: np.dtype) -> Plan:
    fastest = fastest_plan(gaussians.kind, gaussians.means, dtype)
    if fastest.is_careful:
        return fastest
    strain = _strain(gaussians, fastest.origin)
    if dtype == FLOAT32 and _has_stale_covariances(gaussians):  # the caller assigned the factors
        strain = strain._replace(inflation=np.inf)
    # Direct differences for a shared covariance would cost as much as for full ones.
    if gaussians.kind.is_shared:
        second_best = Plan(fastest.origin.astype(FLOAT64), is_expanded=True)
    else:
        second_best = Plan(fastest.origin, is_expanded=False)
    for plan in (fastest, second_best):
        if not plan.is_careful and strain.allows(plan):
            return plan
    return careful_plan(len(fastest.origin))


@np.errstate(all="ignore")
def rough_plan(gaussians: Gaussians, plan: Plan) -> Plan:
    """The fastest plan that leaves the log densities within about 0.5. `plan` is accurate."""
    kind, origin = gaussians.kind, gaussians.means.mean(axis=0).astype(FLOAT32)
    strain = _strain(gaussians, origin)
    if plan.origin.dtype == FLOAT64:  # the rows may be rounded before the origin is subtracted
        reach = _strain(gaussians, 0 * origin).offset + strain.inflation
        is_in_range = strain.variance_range < _VARIANCE_RANGE[FLOAT32]
        if kind.is_shared or not (reach < _ROUGH_OFFSET and is_in_range):
            return plan
    return Plan(origin, kind.can_expand and strain.offset < _ROUGH_EXPANDED_OFFSET)


def plan_after(used: Plan, gaussians: Gaussians, dtype: np.dtype, plans_ahead: bool) -> Plan | None:
    """The plan for Gaussians that a pass produced, or None if `used` was too coarse for them."""
    is_fastest = used.origin.dtype == dtype and used.is_expanded == gaussians.kind.can_expand
    if not used.is_careful:
        strain = _strain(gaussians, used.origin)
        if not strain.allows(used, _LENIENCY):
            return None
        is_fastest = is_fastest and strain.allows(used)
    is_kept = is_fastest or used.has_gaps or not plans_ahead
    return used if is_kept else choose_plan(gaussians, dtype)
