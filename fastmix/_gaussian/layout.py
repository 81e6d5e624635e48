"""Parameters in the padded layouts that the compiled stages read."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastmix._data.reductions import largest
from fastmix._data.sources import RowBlock
from fastmix._engine.memory import Array, strip_lanes
from fastmix._engine.target import BLOCK
from fastmix._engine.threads import MAX_PARTS, Split, round_up, serial_blas, split
from fastmix._gaussian.covariance import CovarianceType
from fastmix._gaussian.factors import as_panels, upper_triangular
from fastmix._gaussian.parameters import Gaussians
from fastmix._gaussian.plan import Plan
from fastmix._kernels.gaussian.density import DiagonalModel, FullModel
from fastmix._kernels.gaussian.expanded import LinearModel, TiedModel
from fastmix._kernels.gaussian.gaps import GappyDiagonalModel, GappyFullModel
from fastmix._kernels.gaussian.passes import Input
from fastmix._kernels.gaussian.workspace import Workspace, padded_features, workspace

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
_FEW_ROWS = 8
PLANNING_CYCLES = 100_000


def _density_cycles(n_matrices: int, n_components: int, n_features: int) -> float:
    products = n_matrices * n_features**2 / 2 + n_components * (2 * n_features + 20)
    return products / 6 + n_features


def cycles_per_row(kind: CovarianceType, plan: Plan, n_components: int) -> float:
    """A rough cost of one density stage and its responsibilities."""
    n_matrices = 0 if not kind.has_matrices else 1 if plan.is_expanded else n_components
    return _density_cycles(n_matrices, n_components, len(plan.origin)) * (6 if plan.has_gaps else 1)


def is_small_job(n_rows: int, kind: CovarianceType, shape: tuple[int, ...]) -> bool:
    """Whether, for means of this shape, choosing a fast plan would take longer than it saves."""
    if n_rows <= _FEW_ROWS and not kind.is_shared:
        return True
    return n_rows * _density_cycles(shape[0] * kind.has_matrices, *shape) < PLANNING_CYCLES


def prepare_launch(
    block: RowBlock,
    kind: CovarianceType,
    plan: Plan,
    n_components: int,
    n_jobs: int | None,
    max_parts: int = MAX_PARTS,
) -> tuple[Split, Input, Workspace]:
    (n_rows, n_features), dtype = block.X.shape, plan.origin.dtype
    cost = cycles_per_row(kind, plan, n_components)
    n_terms = kind.n_terms(n_features) * plan.is_expanded
    division = split(n_rows, cost, n_jobs, multiple=strip_lanes(dtype), max_parts=max_parts)
    data = Input(block.X, block.weights, plan.origin, n_components, n_terms)
    work = workspace(division.n_workers, n_features, n_terms, n_components, dtype, plan.has_gaps)
    return division, data, work


class PackedModel(NamedTuple):
    """`shift` is taken out of every log density, so that float32 need not carry it."""

    model: Any
    shift: float


def padded(values: Array, n_rows: int, n_features: int, dtype: np.dtype) -> Array:
    """A single column of `values` is repeated."""
    result = np.zeros((n_rows, padded_features(n_features)), dtype)
    result[: len(values), :n_features] = values
    return result


def pack_model(
    gaussians: Gaussians, log_weights: Array | float, plan: Plan, n_jobs: int | None
) -> PackedModel:
    kind, factors, dtype = gaussians.kind, gaussians.factors, plan.origin.dtype
    n_features, panels = gaussians.means.shape[1], None
    if kind.has_matrices:
        stack = factors.reshape(-1, n_features, n_features)
        panels = as_panels(stack, dtype, n_jobs)
        if panels is None:
            upper = gaussians._replace(factors=upper_triangular(stack).reshape(factors.shape))
            return pack_model(upper, log_weights, plan, n_jobs)
    offsets = gaussians.log_root_determinants() + log_weights
    highest = largest(offsets)
    pack = _pack_expanded if plan.is_expanded else _pack_direct
    model = pack(gaussians, gaussians.means - plan.origin, offsets - highest, panels, dtype)
    if plan.has_gaps:
        model = _allowing_gaps(model, gaussians)
    return PackedModel(model, highest - n_features * LOG_ROOT_TWO_PI)


def _pack_direct(
    gaussians: Gaussians, means: Array, offsets: Array, panels: Array | None, dtype: np.dtype
) -> Any:
    count, n_features = means.shape
    n_rows = round_up(count, 2) if panels is None else count  # the diagonal stage takes pairs
    packed_offsets = np.zeros(n_rows, dtype)
    packed_offsets[:count] = offsets
    packed_means = padded(means, n_rows, n_features, dtype)
    if panels is None:
        scales = padded(gaussians.kind.diagonals(gaussians.factors), n_rows, n_features, dtype)
        return DiagonalModel(packed_offsets, packed_means, scales)
    panels = panels.repeat(count, axis=0) if gaussians.kind.is_shared else panels
    return FullModel(packed_offsets, packed_means, panels)


def _allowing_gaps(model: Any, gaussians: Gaussians) -> Any:
    kind, shape = gaussians.kind, gaussians.means.shape
    if kind.has_matrices:
        return GappyFullModel(
            model, np.array(kind.as_matrices(kind.square(gaussians.factors), *shape), order="C")
        )
    absent = 2 * (np.log(kind.diagonals(gaussians.factors)) - LOG_ROOT_TWO_PI)
    return GappyDiagonalModel(model, np.array(np.broadcast_to(absent, shape), order="C"))


def _pack_expanded(
    gaussians: Gaussians, means: Array, offsets: Array, panels: Array | None, dtype: np.dtype
) -> Any:
    kind, factors, (count, n_features) = gaussians.kind, gaussians.factors, means.shape
    precisions: Array | float
    if panels is None:
        precisions = kind.precision_diagonals(factors)
        slopes = means * precisions
    else:
        precisions = 1.0
        with serial_blas(count * n_features**2):
            slopes = means @ factors @ factors.T
    coefficients = np.zeros((round_up(count, BLOCK), kind.n_terms(n_features)), dtype)
    coefficients[:count, :n_features] = slopes
    coefficients[:count, n_features] = offsets - 0.5 * (slopes * means).sum(axis=1)
    coefficients[:count, n_features + 1 :] = -0.5 * precisions
    if panels is None:
        return LinearModel(coefficients)
    return TiedModel(coefficients, panels, np.zeros(padded_features(n_features), dtype))
