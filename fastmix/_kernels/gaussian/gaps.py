"""Densities and moments of rows with missing (NaN) cells, through the stages for complete rows.

Under one component, a row's gaps are filled with their conditional means. The density of the known
cells is then that of the filled row, over that of the gaps at their mean. The expected moments are
those of the filled row, plus the conditional covariance of the gaps.
"""

import math
from typing import NamedTuple

from fastmix._engine.jit import inline
from fastmix._engine.memory import Array
from fastmix._engine.simd import fill, fma, lanes, load, store, total, where
from fastmix._engine.target import STRIP
from fastmix._kernels.gaussian.density import (
    DiagonalModel,
    FullModel,
    component_densities,
    log_densities,
)
from fastmix._kernels.gaussian.scatter import (
    FIRST,
    MASS,
    SECOND,
    DiagonalSums,
    FullSums,
    add_moments,
    add_scatter,
    total_mass,
)
from fastmix._kernels.gaussian.workspace import SCORE, Workspace

_LOG_TWO_PI = math.log(2 * math.pi)


class GappyFullModel(NamedTuple):
    complete: FullModel
    precisions: Array


class GappyDiagonalModel(NamedTuple):
    complete: DiagonalModel
    absent: Array  # stands in for a gap's whitened square, and cancels its normalising constant


class GappyFullSums(NamedTuple):
    complete: FullSums
    model: GappyFullModel


class GappyDiagonalSums(NamedTuple):
    complete: DiagonalSums
    model: GappyDiagonalModel


class Imputation(NamedTuple):
    """In place of sums: the moments of each gap over the Gaussians, by West's (1979) updates."""

    mass: Array  # for each row
    means: Array
    scatter: Array  # the variance times the mass
    model: GappyFullModel


@inline
def _list_gaps(tile: Array, n_features: int, span: int, gaps: Array) -> None:
    """`gaps[t]` gets the row's missing features, and their number in its last place."""
    for t in range(span):
        count = 0
        for j in range(n_features):
            gaps[t, count] = j
            count += math.isnan(tile[j, t])
        gaps[t, -1] = count


@inline
def _fill_row(
    mean: Array, precision: Array, missing: Array, tile: Array, t: int, solved: Array
) -> float:
    """Fill one row's gaps, leave their covariance in `solved`, and return -log of their density."""
    count, pulls = len(missing), solved[-1]
    for j in missing:
        tile[j, t] = mean[j]
    for a in range(count):
        pull = 0.0
        for j in range(len(precision)):
            pull += precision[missing[a], j] * (tile[j, t] - mean[j])
        pulls[a] = pull
        for b in range(count):
            solved[a, b] = precision[missing[a], missing[b]]
    log_determinant = 0.0
    # Gauss-Jordan inversion in place. Multiplying by the inverse afterwards would miss a thin axis.
    for a in range(count):
        log_determinant += math.log(solved[a, a])
        inverse, solved[a, a] = 1 / solved[a, a], 1
        pulls[a] *= inverse
        for b in range(count):
            solved[a, b] *= inverse
        for other in range(count):
            if other != a:
                factor, solved[other, a] = solved[other, a], 0
                pulls[other] -= factor * pulls[a]
                for b in range(count):
                    solved[other, b] -= factor * solved[a, b]
    for a in range(count):
        tile[missing[a], t] -= pulls[a]
    return (count * _LOG_TWO_PI - log_determinant) / 2


@log_densities.register(GappyFullModel)
def _full(model: GappyFullModel, work: Workspace, worker: int, n_features: int, span: int) -> None:
    tile, gaps, out = work.tile[worker], work.gaps[worker], work.resp[worker]
    corrections, solved = work.per_row[worker, SCORE], work.solved[worker]
    _list_gaps(tile, n_features, span, gaps)  # the later stages use these lists too
    for c in range(len(model.precisions)):
        mean, precision = model.complete.means[c], model.precisions[c]
        for t in range(span):
            count = gaps[t, -1]
            corrections[t] = (
                _fill_row(mean, precision, gaps[t, :count], tile, t, solved) if count else 0.0
            )
        component_densities(model.complete, c, tile, n_features, span, work.strip[worker], out)
        for t in range(span):
            out[c, t] += corrections[t]


@add_moments.register(GappyFullSums)
def _full_sums(
    sums: GappyFullSums, part: int, work: Workspace, worker: int, n_features: int, span: int
) -> None:
    tile, gaps, solved = work.tile[worker], work.gaps[worker], work.solved[worker]
    centred, weighted = work.centred[worker], work.weighted[worker]
    for c in range(len(sums.complete.references)):
        reference = sums.complete.references[c]
        mean, precision = sums.model.complete.means[c], sums.model.precisions[c]
        resp, table = work.resp[worker, c], sums.complete.tables[part, c]
        for t in range(span):
            missing = gaps[t, : gaps[t, -1]]
            if len(missing) and resp[t]:
                _fill_row(mean, precision, missing, tile, t, solved)
                for a in range(len(missing)):
                    for b in range(a + 1):  # one triangle alone may not be positive definite
                        covariance = (solved[a, b] + solved[b, a]) / 2
                        table[SECOND + missing[a], missing[b]] += resp[t] * covariance
        add_scatter(tile, resp, reference, n_features, span, centred, weighted, table)


@add_moments.register(Imputation)
def _impute(
    sums: Imputation, part: int, work: Workspace, worker: int, n_features: int, span: int
) -> None:
    tile, gaps, rows = work.tile[worker], work.gaps[worker], work.rows[worker]
    solved = work.solved[worker]
    for c in range(len(sums.model.precisions)):
        mean, precision = sums.model.complete.means[c], sums.model.precisions[c]
        resp = work.resp[worker, c]
        for t in range(span):
            missing = gaps[t, : gaps[t, -1]]
            if len(missing) and resp[t]:
                _fill_row(mean, precision, missing, tile, t, solved)
                row = rows[t]
                earlier, share = sums.mass[row], resp[t] / (sums.mass[row] + resp[t])
                sums.mass[row] += resp[t]
                for a in range(len(missing)):
                    j = missing[a]
                    move = tile[j, t] - sums.means[row, j]
                    sums.means[row, j] += share * move
                    sums.scatter[row, j] += resp[t] * solved[a, a] + earlier * share * move * move


@log_densities.register(GappyDiagonalModel)
def _diagonal(
    model: GappyDiagonalModel, work: Workspace, worker: int, n_features: int, span: int
) -> None:
    tile, (offsets, means, inverse_deviations) = work.tile[worker], model.complete
    width = lanes(tile, STRIP)
    for t in range(0, span, width):
        for c in range(len(model.absent)):
            squares = fill(tile, 0.0, 1, width)
            for j in range(n_features):
                values = load(tile, (j, t), 1, width)
                whitened = (values - means[c, j]) * inverse_deviations[c, j]
                squares += where(values <= math.inf, whitened * whitened, model.absent[c, j])
            store(work.resp, (worker, c, t), fma(squares, -0.5, offsets[c]))


@add_moments.register(GappyDiagonalSums)
def _diagonal_sums(
    sums: GappyDiagonalSums, part: int, work: Workspace, worker: int, n_features: int, span: int
) -> None:
    tile, model, width = work.tile[worker], sums.model.complete, lanes(work.tile, STRIP)
    for c in range(len(sums.complete.references)):
        reference = sums.complete.references[c]
        resp, table = work.resp[worker, c], sums.complete.tables[part, c]
        table[MASS, 0] += total_mass(resp, span)
        for j in range(n_features):
            first = second = fill(tile, 0.0, 1, width)
            variance = 1 / (model.inverse_deviations[c, j] * model.inverse_deviations[c, j])
            for t in range(0, span, width):
                values, shares = load(tile, (j, t), 1, width), load(resp, (t,), 1, width)
                differences = where(values <= math.inf, values, model.means[c, j]) - reference[j]
                products = differences * shares
                first += products
                second += fma(
                    products, differences, where(values <= math.inf, 0.0, shares * variance)
                )
            table[FIRST, j] += total(first)
            table[SECOND, j] += total(second)
