"""Parameters and sums in the padded layouts that the compiled stages use."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastmix._engine.memory import Array
from fastmix._engine.threads import round_up, split
from fastmix._gaussian.covariance import DIAGONAL, FULL, TIED, CovarianceType
from fastmix._gaussian.factors import as_panels, upper_triangular
from fastmix._gaussian.moments import Moments
from fastmix._gaussian.parameters import Gaussians
from fastmix._gaussian.plan import Plan
from fastmix._kernels.gaussian.components import central_moments
from fastmix._kernels.gaussian.density import DiagonalModel, FullModel, SphericalModel, TiedModel
from fastmix._kernels.gaussian.scatter import SECOND, DiagonalSums, FullSums, PooledSums
from fastmix._kernels.gaussian.workspace import padded_features

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class PackedModel(NamedTuple):
    """`shift` is taken out of every log density, so that float32 need not carry it."""

    model: Any
    shift: float


def _padded(values: Array, n_rows: int, dtype: np.dtype) -> Array:
    shape = (n_rows, padded_features(values.shape[1])) if values.ndim == 2 else (n_rows,)
    padded = np.zeros(shape, dtype)
    padded[tuple(map(slice, values.shape))] = values
    return padded


def pack_model(
    gaussians: Gaussians, log_weights: Array | float, plan: Plan, n_jobs: int | None
) -> PackedModel:
    kind, factors, dtype = gaussians.kind, gaussians.factors, plan.origin.dtype
    count, n_features = gaussians.means.shape
    if kind.has_matrices:
        stack = factors.reshape(-1, n_features, n_features)
        panels = as_panels(stack, dtype, n_jobs)
        if panels is None:
            upper = gaussians._replace(factors=upper_triangular(stack).reshape(factors.shape))
            return pack_model(upper, log_weights, plan, n_jobs)
    diagonals = kind.diagonals(factors)
    offsets = np.log(diagonals).sum(axis=1) * (n_features // diagonals.shape[1]) + log_weights
    highest = float(offsets.max())
    n_rows = count if plan.stages is FULL else round_up(count, 2)  # other stages work in pairs
    packed_offsets = np.zeros(n_rows, dtype)
    packed_offsets[:count] = offsets - highest
    means = gaussians.means - plan.origin
    model: Any
    if plan.stages is FULL:
        panels = panels.repeat(count, axis=0) if kind.is_shared else panels
        model = FullModel(packed_offsets, _padded(means, n_rows, dtype), panels)
    elif plan.stages is TIED:
        whitened = np.einsum("ci,ij->cj", means, factors)
        model = TiedModel(packed_offsets, _padded(whitened, n_rows + 1, dtype), panels)
    elif plan.stages is DIAGONAL:
        scales = _padded(factors, n_rows, dtype)
        model = DiagonalModel(packed_offsets, _padded(means, n_rows, dtype), scales)
    else:
        slopes = _padded(-0.5 * factors * factors, n_rows, dtype)
        model = SphericalModel(packed_offsets, _padded(means, n_rows, dtype), slopes)
    return PackedModel(model, highest - n_features * _LOG_ROOT_TWO_PI)


def pack_references(references: Array, plan: Plan) -> Array:
    """The points that moments are taken about, relative to the origin and rounded to its dtype."""
    return _padded(references - plan.origin, len(references), plan.origin.dtype)


def _zero_tables(n_parts: int, references: Array, n_second_rows: int) -> Array:
    count, width = references.shape
    # The spare component keeps each part off its neighbour's cache lines.
    return np.zeros((n_parts, count + 1, SECOND + n_second_rows, width))


def zero_sums(stages: CovarianceType, references: Array, n_parts: int) -> Any:
    if stages is FULL:
        return FullSums(references, _zero_tables(n_parts, references, references.shape[1]))
    if stages is TIED:
        all_rows = zero_sums(FULL, np.zeros_like(references[:1]), n_parts)
        return PooledSums(references, _zero_tables(n_parts, references, 0), all_rows)
    return DiagonalSums(references, _zero_tables(n_parts, references, 1))


def table_bytes(stages: CovarianceType, n_components: int, n_features: int) -> int:
    """Roughly the memory of one part's sums."""
    second_moments = math.prod(stages.shape(n_components, n_features))
    return 8 * (second_moments + 3 * n_components * n_features)


def _central_moments(sums: Any, n_features: int, n_second_rows: int, n_jobs: int | None) -> Moments:
    count = len(sums.references)
    moments = Moments(
        np.empty(count), np.empty((count, n_features)), np.empty((count, n_second_rows, n_features))
    )
    central_moments(split(count, sums.tables[:, 0].size, n_jobs), sums.tables, *moments)
    return moments


def read_sums(sums: Any, kind: CovarianceType, n_features: int, n_jobs: int | None) -> Moments:
    """The moments in a pass's sums. Their means are relative to the references."""
    if isinstance(sums, PooledSums):
        mass, shifts, _ = _central_moments(sums, n_features, 0, n_jobs)
        _, centre, overall = _central_moments(sums.all_rows, n_features, n_features, n_jobs)
        between = kind.outer(sums.references[:, :n_features] - centre + shifts, mass, mass)
        return Moments(mass, shifts, overall[0] - between)
    n_rows = n_features if kind.has_matrices else 1
    mass, shifts, stack = _central_moments(sums, n_features, n_rows, n_jobs)
    return Moments(mass, shifts, kind.from_stack(stack if kind.has_matrices else stack[:, 0], mass))
