"""Rows and parameters in the forms that the compiled passes take, under each plan."""

from typing import Any, NamedTuple

import numpy as np

from fastmix._data.checks import FLOAT32, FLOAT64
from fastmix._data.sources import ALL_ONES, RowBlock
from fastmix._engine.launch import bind
from fastmix._engine.memory import Array, read_only, strip_lanes
from fastmix._engine.target import BLOCK
from fastmix._engine.threads import MAX_PARTS, Split, round_up, serial_blas, split
from fastmix._gaussian.covariance import CovarianceType
from fastmix._gaussian.moments import with_gaps
from fastmix._gaussian.parameters import Box, Gaussians, upper_triangular
from fastmix._gaussian.plan import Plan, cycles_per_row
from fastmix._kernels.distance.small_kmeans import LANES
from fastmix._kernels.gaussian.density import DiagonalModel, FullModel
from fastmix._kernels.gaussian.expanded import LinearModel, TiedModel
from fastmix._kernels.gaussian.gaps import GappyDiagonalModel, GappyFullModel
from fastmix._kernels.gaussian.noise import LOG_VOLUME, LOG_WIDTHS
from fastmix._kernels.gaussian.pack import pack
from fastmix._kernels.gaussian.passes import NO_NOISE, Input, Output, evaluate, expect_and_sum
from fastmix._kernels.gaussian.scatter import DiagonalSums, FullSums
from fastmix._kernels.gaussian.state import Model, Pass, Sizes
from fastmix._kernels.gaussian.workspace import Workspace, padded_features, workspace

# A responsibility below exp(this) of a row's largest cannot change a sum, and is left out.
NEGLIGIBLE = {FLOAT32: -25.0, FLOAT64: -45.0}


def prepare_launch(
    block: RowBlock,
    kind: CovarianceType,
    plan: Plan,
    n_components: int,
    n_jobs: int | None,
    max_parts: int = MAX_PARTS,
    noise: Array = NO_NOISE,
) -> tuple[Split, Input, Workspace]:
    """`n_components` counts the Gaussians."""
    (n_rows, n_features), dtype = block.X.shape, plan.origin.dtype
    cost = cycles_per_row(kind, plan, n_components)
    n_terms = kind.n_terms(n_features) * plan.is_expanded
    division = split(n_rows, cost, n_jobs, multiple=strip_lanes(dtype), max_parts=max_parts)
    n_components += len(noise) > 0
    data = Input(block.X, block.weights, plan.origin, n_components, n_terms, -1, noise)
    work = workspace(division.n_workers, n_features, n_terms, n_components, dtype, plan.has_gaps)
    return division, data, work


class PackedModel(NamedTuple):
    """`shift` is taken out of every log density, so that float32 need not carry it."""

    model: Any
    shift: float
    noise: Array


def padded(values: Array, n_rows: int, n_features: int, dtype: np.dtype) -> Array:
    """A single column of `values` is repeated."""
    result = np.zeros((n_rows, padded_features(n_features)), dtype)
    result[: len(values), :n_features] = values
    return result


def careful_model(model: Model) -> Any:
    """The struct's arrays, as the passes take them under the careful plan."""
    if model.sizes.has_matrices:
        full = FullModel(model.offsets, model.means, model.panels)
        return GappyFullModel(full, model.gap_panels) if model.sizes.has_gaps else full
    diagonal = DiagonalModel(model.offsets, model.means, model.inverse_deviations)
    return GappyDiagonalModel(diagonal, model.gap_terms[:, 0]) if model.sizes.has_gaps else diagonal


def packed_noise(model: Model, box: Box | None) -> Array:
    """Put any box into the model, and return the array that the passes read it from."""
    if box is None:
        return NO_NOISE
    model.noise[LOG_VOLUME], model.noise[LOG_WIDTHS:] = box.log_volume, np.log(box.widths)
    return model.noise


def pack_model(gaussians: Gaussians, log_weights: Array, plan: Plan) -> PackedModel:
    kind, n_features, dtype = gaussians.kind, gaussians.means.shape[1], plan.origin.dtype
    model = Model(gaussians.sizes(plan.has_gaps))
    noise = packed_noise(model, gaussians.box)
    means = gaussians.means - plan.origin
    factors = kind.stored(gaussians.factors, n_features)
    if not pack(log_weights, means, factors, model) and np.tril(factors, -1).any():
        factors = upper_triangular(factors)
        pack(log_weights, means, factors, model)
    if plan.is_expanded:
        return PackedModel(_expanded_model(kind, means, factors, model, dtype), model.shift, noise)
    direct = careful_model(model)
    if not plan.is_careful:
        direct = type(direct)(*(part.astype(dtype) for part in direct))
    return PackedModel(direct, model.shift, noise)


def _expanded_model(
    kind: CovarianceType, means: Array, factors: Array, model: Model, dtype: np.dtype
) -> Any:
    count, n_features = means.shape
    precisions: Array | float
    if kind.has_matrices:
        precisions = 1.0
        with serial_blas(count * n_features**2):
            slopes = means @ factors[0] @ factors[0].T
    else:
        precisions = kind.precision_diagonals(kind.from_stored(factors))
        slopes = means * precisions
    coefficients = np.zeros((round_up(count, BLOCK), kind.n_terms(n_features)), dtype)
    coefficients[:count, :n_features] = slopes
    coefficients[:count, n_features] = model.offsets[:count] - 0.5 * (slopes * means).sum(axis=1)
    coefficients[:count, n_features + 1 :] = -0.5 * precisions
    if not kind.has_matrices:
        return LinearModel(coefficients)
    zeros = np.zeros(padded_features(n_features), dtype)
    return TiedModel(coefficients, model.panels.astype(dtype, copy=False), zeros)


def room_for(n_rows: int) -> int:
    """A size for buffers of rows. There are four for each doubling, so that tables share them."""
    return round_up(n_rows, max(LANES, 1 << max(n_rows.bit_length() - 3, 0))) + LANES


def careful_input(
    sizes: Sizes, X: Array, weights: Array, *, by_column: bool
) -> tuple[Input, Workspace]:
    """The rows and scratch memory for a bound pass. It is for the calling thread only."""
    count, n_features, first_column = sizes.n_weights, sizes.n_features, 0 if by_column else -1
    data = Input(read_only(X), read_only(weights), np.zeros(n_features), count, 0, first_column)
    return data, workspace(1, n_features, 0, count, FLOAT64, sizes.has_gaps)


def bind_e_step(
    rows: Pass, X: Array, weights: Array, box: Box | None = None, *, by_column: bool
) -> Any:
    """Bind the E-step under the careful plan. Keep the result for as long as it is run."""
    sizes = rows.sizes
    packed = rows.model
    data, work = careful_input(rows.sizes, X, weights, by_column=by_column)
    model = careful_model(packed)
    references = packed.means[: sizes.n_components]
    rows.partition[0] = -1
    sums = (FullSums if sizes.has_matrices else DiagonalSums)(references, rows.tables)
    target, labels = with_gaps(sums, model) if sizes.has_gaps else sums, read_only(rows.partition)
    return bind(
        rows.e_step,
        expect_and_sum,
        data._replace(noise=packed_noise(packed, box)),
        model,
        labels,
        NEGLIGIBLE[FLOAT64],
        work,
        target,
        rows.totals,
    )


def bind_evaluation(rows: Pass, columns: Array) -> Any:
    """The same for labels and scores, of rows that are stored by column."""
    data, work = careful_input(rows.sizes, columns, ALL_ONES, by_column=True)
    out = Output(np.empty((0, 0)), rows.scores, rows.labels)
    return bind(
        rows.evaluation,
        evaluate,
        data,
        careful_model(rows.model),
        0.0,
        NEGLIGIBLE[FLOAT64],
        work,
        out,
        np.empty(1),
    )
